"""Making a photo look like a model's training data: the picture that the model sees."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from PIL import Image, ImageOps

from xaidiff._errors import InputError
from xaidiff._images.faces import find_faces
from xaidiff._images.loading import Photo
from xaidiff._images.region import Region, cut

Size = tuple[int, int]  # height and width

_DIGIT_BOX = 20 / 28  # MNIST fits the ink into 20 of its 28 pixels
_FAINTEST_INK = 24


@dataclass(frozen=True)
class Framed:
    photo: Image.Image
    image: Image.Image
    region: Region | None  # where the image lies in the photo, if an edit can be laid back
    notes: tuple[str, ...] = ()
    faces: tuple[Region, ...] = ()
    photo_notes: tuple[str, ...] = ()  # those of `notes` that are about reading the file


def _resized(photo: Image.Image, size: Size) -> Framed:
    image = photo.resize(size[::-1], Image.Resampling.LANCZOS)
    return Framed(photo, image, Region.whole(photo))


def _face(photo: Image.Image, size: Size, number: int | None) -> Framed:
    faces = tuple(find_faces(photo))
    if number is not None and number > len(faces):
        raise InputError(f"There is no face {number}: the photo has {len(faces)}.")
    if not faces:
        centre = Region.square(complex(*photo.size) / 2, min(photo.size))
        note = "No face was found, so the centre of the photo is used."
        return Framed(photo, cut(photo, centre, size), centre, (note,))
    region = faces[(number or 1) - 1]
    which = "the largest" if number in (None, 1) else f"face {number}, counting from the largest,"
    notes = (f"{len(faces)} faces were found, and {which} is used.",) if len(faces) > 1 else ()
    return Framed(photo, cut(photo, region, size), region, notes, faces)


def _digit(photo: Image.Image, size: Size) -> Framed:
    """White ink on black, scaled to MNIST's box and centred on its centre of mass."""
    grey = np.asarray(ImageOps.contain(photo.convert("L"), (224, 224)), dtype=np.float32)
    paper = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    ink = paper - grey if paper - grey.min() > grey.max() - paper else grey - paper
    if ink.max() < _FAINTEST_INK:
        raise InputError("The image is blank: there is no digit in it.")
    ink = (ink / ink.max() * 1.25 - 0.25).clip(0, 1)  # shadows and the paper's grain go black
    rows, columns = np.nonzero(ink > 0.2)
    side = (max(np.ptp(rows), np.ptp(columns)) + 1) / _DIGIT_BOX
    mass = complex(np.average(columns + 1j * rows, weights=ink[rows, columns])) + 0.5 + 0.5j
    padded = ImageOps.expand(Image.fromarray((255 * ink).astype(np.uint8)), 2)
    return Framed(photo, cut(padded, Region.square(mass + 2 + 2j, float(side)), size), None)


def frame(
    source: Photo,
    framing: str,
    size: int | Size,
    channels: int,
    align: bool | None = None,
    face: int | None = None,
) -> Framed:
    """A photo that already has the model's size is left as it is, unless `align` is True."""
    photo, size = source.image, (size, size) if isinstance(size, int) else size
    if align not in (None, True, False):
        raise InputError(f"align must be True, False or None, not {align!r}.")
    if face is not None and (not isinstance(face, Integral) or face < 1):
        raise InputError(f"face counts from 1, the largest, so it cannot be {face!r}.")
    if align is False:
        framing = "resize"
    elif (align or face) and framing == "resize":
        framing = "face"
    elif not (align or face) and photo.size == size[::-1]:
        framing = "resize"
    if face is not None and framing != "face":
        raise InputError("A face can only be chosen when faces are aligned.")
    if framing == "face":
        framed = _face(photo, size, face)
    else:
        framed = _digit(photo, size) if framing == "digit" else _resized(photo, size)
    image = framed.image.convert("L" if channels == 1 else "RGB")
    return replace(framed, image=image, notes=source.notes + framed.notes, photo_notes=source.notes)


def framed_alike(other: Image.Image, framed: Framed) -> Image.Image:
    """The same view of another photo of the same size. A digit is framed by its own ink."""
    size, region = (framed.image.height, framed.image.width), framed.region
    if region is None:
        return _digit(other, size).image.convert(framed.image.mode)
    whole = region == Region.whole(other)
    view = _resized(other, size).image if whole else cut(other, region, size)
    return view.convert(framed.image.mode)


def sharp_view(framed: Framed, size: Size) -> Image.Image | None:
    """The model's view at a larger size, unless the photo has no more detail than that view."""
    photo, region, image = framed.photo, framed.region, framed.image
    if region is None or (abs(region.right) <= image.width and abs(region.down) <= image.height):
        return None
    whole = region == Region.whole(photo)
    return (_resized(photo, size).image if whole else cut(photo, region, size)).convert(image.mode)
