"""Turning a photo into the picture that a classifier sees, as its owner's code would."""

import math
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from PIL import Image, ImageOps

from xaidiff.errors import InputError
from xaidiff.images.face_detector import DETECTOR, find_faces
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.images.pixels import contained
from xaidiff.images.region import Region, cut
from xaidiff.utils.words import note

Size = tuple[int, int]  # height and width

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")


@dataclass(frozen=True)
class FramingConfig:
    # MNIST fits the ink into 20 of its 28 pixels
    digit_box: float = 20 / 28
    faintest_ink: int = 24
    # the share of a face's square that may lie beyond the photo, with no note
    max_outside: float = 0.25
    # a side of that square, at which this is checked
    outside_samples: int = 20


FRAMING = FramingConfig()


@dataclass(frozen=True)
class Framing:
    """A classifier's own way from a photo to a picture of its size."""

    size: Size
    kind: str = "resize"  # or what is found and aligned: "face" or "digit"
    crop: bool = False  # whether it takes the centre, and does not squash the whole
    resize: int | Size | None = None  # before the crop: the shorter side, or both
    interpolation: str = "lanczos"
    floor: bool = False  # an odd margin is halved downward, as in transformers, or else rounded
    as_stored: bool = False  # whether transparency and colour profiles are ignored, as in Pillow

    def __post_init__(self) -> None:
        if self.kind not in ("resize", "face", "digit"):
            raise InputError(f"align must be True or False, not {self.kind!r}.")
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(
                f"interpolation is one of {', '.join(INTERPOLATIONS)}, not {self.interpolation!r}."
            )

    @property
    def detail(self) -> int | None:
        """The side beyond which a photo adds next to nothing. A face may be any part of it."""
        return 4 * max(self.size) if self.kind == "resize" else None

    def load(self, source: ImageLike, quickly: bool = False) -> Image.Image:
        """Read a photo. With `quickly`, a large JPEG is decoded at a fraction of its size."""
        ground = None if self.as_stored else "white"
        return load_image(source, ground, self.detail if quickly else None)

    def kind_for(self, align: bool | None) -> str:
        if align not in (None, True, False):
            raise InputError(f"align must be True, False or None, not {align!r}.")
        if align is False:
            return "resize"
        return "face" if align and self.kind == "resize" else self.kind


@dataclass(frozen=True)
class Framed:
    photo: Image.Image
    image: Image.Image
    region: Region | None  # where the image lies in the photo, if an edit can be laid back
    notes: tuple[str, ...] = ()
    faces: tuple[Region, ...] = ()
    framing: Framing | None = None  # if the photo was only resized and cropped


def _scaled_size(photo: Image.Image, framing: Framing) -> Size:
    """That of the whole photo before the crop, which it always covers."""
    height, width = framing.size
    if not framing.crop:
        return height, width
    if isinstance(framing.resize, tuple):
        return max(height, framing.resize[0]), max(width, framing.resize[1])
    scale = max((framing.resize or 0) / min(photo.size), height / photo.height, width / photo.width)
    return int(scale * photo.height + 1e-6), int(scale * photo.width + 1e-6)


def resized(photo: Image.Image, framing: Framing) -> tuple[Image.Image, Region]:
    """The pixels of torchvision's `Resize` and `CenterCrop`, and where they lie in the photo."""
    (height, width), scaled = framing.size, _scaled_size(photo, framing)
    halve = math.floor if framing.floor else round
    top, left = halve((scaled[0] - height) / 2), halve((scaled[1] - width) / 2)
    ys = [y * photo.height / scaled[0] for y in (top, top + height)]
    xs = [x * photo.width / scaled[1] for x in (left, left + width)]
    interpolation = Image.Resampling[framing.interpolation.upper()]
    image = photo.resize((width, height), interpolation, (xs[0], ys[0], xs[1], ys[1]))
    return image, Region(complex(xs[0], ys[0]), xs[1] - xs[0], (ys[1] - ys[0]) * 1j)


def _share_outside(photo: Image.Image, region: Region) -> float:
    steps = (np.arange(FRAMING.outside_samples) + 0.5) / FRAMING.outside_samples
    places = region.corner + steps * region.right + steps[:, None] * region.down
    across, down = abs(places.real / photo.width - 0.5), abs(places.imag / photo.height - 0.5)
    return float((np.maximum(across, down) > 0.5).mean())


def _face(photo: Image.Image, size: Size, number: int | None) -> Framed:
    faces = tuple(find_faces(photo))
    if number is not None and number > len(faces):
        if len(faces) == DETECTOR.max_faces:
            raise InputError(
                f"At most {DETECTOR.max_faces} faces of a photo can be chosen. Crop it first."
            )
        raise InputError(f"There is no face {number}: the photo has {len(faces)}.")
    if not faces:
        centre = Region.square(complex(*photo.size) / 2, min(photo.size))
        remark = "No face was found, so the centre of the photo is used."
        return Framed(photo, cut(photo, centre, size), centre, (remark,))
    region = faces[(number or 1) - 1]
    which = "the largest" if number in (None, 1) else f"face {number}, counting from the largest,"
    notes = [f"{len(faces)} faces were found, and {which} is used."] if len(faces) > 1 else []
    if (share := _share_outside(photo, region)) > FRAMING.max_outside:
        notes.append(note("cut_off", share=f"{share:.0%}"))
    return Framed(photo, cut(photo, region, size), region, tuple(notes), faces)


def _digit(photo: Image.Image, size: Size) -> Framed:
    """White ink on black, scaled to MNIST's box and centred on its centre of mass."""
    grey = np.asarray(contained(photo.convert("L"), 224), dtype=np.float32)
    paper = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    ink = paper - grey if paper - grey.min() > grey.max() - paper else grey - paper
    if ink.max() < FRAMING.faintest_ink:
        raise InputError("The image is blank: there is no digit in it.")
    ink = (ink / ink.max() * 1.25 - 0.25).clip(0, 1)  # shadows and the paper's grain go black
    rows, columns = np.nonzero(ink > 0.2)
    side = (max(np.ptp(rows), np.ptp(columns)) + 1) / FRAMING.digit_box
    mass = complex(np.average(columns + 1j * rows, weights=ink[rows, columns])) + 0.5 + 0.5j
    padded = ImageOps.expand(Image.fromarray((255 * ink).astype(np.uint8)), 2)
    return Framed(photo, cut(padded, Region.square(mass + 2 + 2j, float(side)), size), None)


def frame(
    photo: Image.Image,
    framing: Framing,
    channels: int,
    align: bool | None = None,
    face: int | None = None,
) -> Framed:
    """A photo that already has the model's size is not aligned, unless `align` is True.

    If `align` is False, such a photo is not cropped either.
    """
    size = framing.size
    if face is not None and (not isinstance(face, Integral) or face < 1):
        raise InputError(f"face counts from 1, the largest, so it cannot be {face!r}.")
    align = True if face and align is None else align
    kind = framing.kind_for(align)
    if photo.size == size[::-1] and not align and (align is False or kind != "resize"):
        kind, framing = "resize", Framing(size)
    if face is not None and kind != "face":
        raise InputError("A face can only be chosen when faces are aligned.")
    if kind == "face":
        framed = _face(photo, size, face)
    elif kind == "digit":
        framed = _digit(photo, size)
    else:
        framed = Framed(photo, *resized(photo, framing), framing=framing)
    return replace(framed, image=framed.image.convert("L" if channels == 1 else "RGB"))


def framed_alike(other: Image.Image, framed: Framed) -> Image.Image:
    """The same view of another photo of the same size. A digit is framed by its own ink."""
    size = framed.image.height, framed.image.width
    if framed.framing:
        view = resized(other, framed.framing)[0]
    else:
        view = cut(other, framed.region, size) if framed.region else _digit(other, size).image
    return view.convert(framed.image.mode)


def sharp_view(framed: Framed, size: Size) -> Image.Image | None:
    """The model's view at a larger size, unless the photo has no more detail than that view."""
    photo, region, image = framed.photo, framed.region, framed.image
    if region is None or (abs(region.right) <= image.width and abs(region.down) <= image.height):
        return None
    whole = region == Region.whole(photo)
    view = resized(photo, Framing(size))[0] if whole else cut(photo, region, size)
    return view.convert(image.mode)
