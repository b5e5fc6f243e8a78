"""Framing: cropping, aligning and resizing a photo into the image that a classifier takes.

xaidiff explains a classifier's decision by editing the classifier's input. That is only right if
the input is the same as the one that the classifier's own preprocessing would make. So each
classifier has a `Framing`, which describes that preprocessing. It is of one of three kinds:

- "resize" squashes the photo to the input's size, or resizes it and crops its centre.
- "face" finds a face, and cuts out a rotated square, so that the eyes and the mouth lie where they
  do in our training crops of the CelebA data set.
- "digit" finds a written digit, and makes it look like one of the MNIST data set.

`frame` applies a framing. Its result, a `Framed`, also records where the input lies in the photo,
so that an edit can be put back there. That place is a `Region`: a rotated rectangle whose corner
and sides (`right` and `down`) are complex numbers x + iy, in pixels. Our sizes are
(height, width), while Pillow's are (width, height).

To *align* is to use the kind "face" or "digit". `find_faces` returns the square of each face, and
`cut_region` cuts a region out as an upright image. `InputError` is xaidiff's exception for unusable
input, and its message is meant for the user.
"""

import math
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from PIL import Image, ImageChops, ImageOps, ImageStat

from xaidiff.errors import InputError
from xaidiff.images.face_detector import DETECTOR, find_faces
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.images.pixels import scale_longer_side
from xaidiff.images.region import Region, cut_region
from xaidiff.utils.words import note

Size = tuple[int, int]  # height and width

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")


@dataclass(frozen=True)
class FramingConfig:
    """The constants of all framings. A `Framing` holds what differs between classifiers."""

    # The fraction of the image's side that a digit fills. MNIST fits it into 20 of 28 pixels.
    digit_box: float = 20 / 28
    # A digit's photo is blank if no pixel differs from the background by this many grey levels (of
    # 255).
    faintest_ink: int = 24
    # The longer side, in pixels, to which a photo is scaled while its digit is found.
    digit_search_side: int = 224
    # The ink's contrast is raised by this fraction, so that shadows and the background's grain go
    # black.
    ink_contrast: float = 0.25
    # A pixel counts for the digit's size and centre if its contrast with the background is above
    # this value, on a scale from 0 to 1.
    ink_threshold: float = 0.2
    # The fraction of a face's crop that may lie outside the photo before the user gets a note.
    max_outside: float = 0.25
    # That fraction is estimated on a grid with this many points a side.
    outside_samples: int = 20
    # For the kind "resize", a photo need not be decoded larger than this multiple of the input's
    # side. More pixels would hardly change the input.
    useful_detail: int = 4


FRAMING = FramingConfig()


@dataclass(frozen=True)
class Framing:
    """One classifier's preprocessing, from a photo to an image of its input size.

    The JavaScript of xaidiff's web page reads these fields by name.

    Attributes:
        size: The input's (height, width).
        kind: "resize", "face" or "digit". The next four fields matter only for "resize".
        crop: Whether the centre is cropped. Otherwise the whole photo is squashed to `size`.
        resize: The photo's size before the crop: its shorter side, or (height, width).
        interpolation: The resizing filter, one of `INTERPOLATIONS`.
        floor: How the crop's offset is rounded if it falls on half a pixel. True rounds down, as in
            the library transformers. False uses `round`, as in torchvision.
        as_stored: Whether transparency and colour profiles are ignored, as by Pillow's
            `convert("RGB")`. Otherwise the photo is read as a viewer would show it, on white.
    """

    size: Size
    kind: str = "resize"
    crop: bool = False
    resize: int | Size | None = None
    interpolation: str = "lanczos"
    floor: bool = False
    as_stored: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("resize", "face", "digit"):
            # Users choose the kind through an argument that is called `align`.
            raise InputError(f"align must be True or False, not {self.kind!r}.")
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(
                f"interpolation is one of {', '.join(INTERPOLATIONS)}, not {self.interpolation!r}."
            )

    @property
    def useful_side(self) -> int | None:
        """The side, in pixels, beyond which a larger photo would hardly change the input.

        It is None for a face or a digit, which may be any small part of the photo.
        """
        if self.kind != "resize":
            return None
        return FRAMING.useful_detail * max(self.size)

    def load(self, source: ImageLike, quickly: bool = False) -> Image.Image:
        """Read a photo. With `quickly`, a large JPEG may be decoded at a fraction of its size."""
        return load_image(
            source,
            background=None if self.as_stored else "white",
            min_side=self.useful_side if quickly else None,
        )

    def kind_for(self, align: bool | None) -> str:
        """Return the kind of framing under the user's choice of `align`.

        None keeps this framing's kind. False only resizes. True aligns a face, unless this
        framing is for digits.
        """
        if align not in (None, True, False):
            raise InputError(f"align must be True, False or None, not {align!r}.")
        if align is False:
            return "resize"
        if align and self.kind == "resize":
            return "face"
        return self.kind


@dataclass(frozen=True)
class Framed:
    """A photo, together with the classifier's input that was made from it.

    Attributes:
        photo: The whole photo, in RGB.
        image: The classifier's input.
        region: Where `image` lies in the photo. It is None for a digit, whose colours have been
            changed, so that an edit cannot be put back.
        notes: Remarks for the user, such as that no face was found.
        faces: The crops of all faces in the photo, largest first, if faces were looked for.
        framing: The framing that was used, if it was of the kind "resize".
    """

    photo: Image.Image
    image: Image.Image
    region: Region | None
    notes: tuple[str, ...] = ()
    faces: tuple[Region, ...] = ()
    framing: Framing | None = None


def frame(
    photo: Image.Image,
    framing: Framing,
    channels: int,
    align: bool | None = None,
    face: int | None = None,
) -> Framed:
    """Make a classifier's input from a photo.

    A photo that already has the input's size is assumed to be preprocessed, so it is not
    aligned unless `align` is True. If `align` is False, such a photo is not cropped either.

    Args:
        photo: An RGB image.
        framing: The classifier's preprocessing.
        channels: 1 for a grey input, or 3 for RGB.
        align: The user's choice, as `Framing.kind_for` reads it.
        face: Which face to use, counting from 1 for the largest. It implies `align=True`.

    Raises:
        InputError: If the chosen face does not exist, if a face is chosen while the kind is not
            "face", or if a digit's photo is blank.
    """
    if face is not None and (not isinstance(face, Integral) or face < 1):
        raise InputError(f"face counts from 1, the largest, so it cannot be {face!r}.")
    if face is not None and align is None:
        align = True
    kind = framing.kind_for(align)

    has_input_size = (photo.height, photo.width) == framing.size
    skips_alignment = not align and kind != "resize"
    if has_input_size and (align is False or skips_alignment):
        kind = "resize"
        framing = Framing(framing.size)
    if face is not None and kind != "face":
        raise InputError("A face can only be chosen when faces are aligned.")

    if kind == "face":
        framed = _frame_face(photo, framing.size, face)
    elif kind == "digit":
        framed = _frame_digit(photo, framing.size)
    else:
        image, region = resize_and_crop(photo, framing)
        framed = Framed(photo, image, region, framing=framing)
    return replace(framed, image=framed.image.convert("L" if channels == 1 else "RGB"))


def frame_like(other: Image.Image, framed: Framed) -> Image.Image:
    """Frame another photo of the same size just as `framed` was, so that their pixels match.

    A digit has no region, so the other photo's digit is found anew.
    """
    size = (framed.image.height, framed.image.width)
    if framed.framing:
        image, _ = resize_and_crop(other, framed.framing)
    elif framed.region:
        image = cut_region(other, framed.region, size)
    else:
        image = _frame_digit(other, size).image
    return image.convert(framed.image.mode)


def frame_edit(edited: Image.Image, framed: Framed) -> Image.Image:
    """Return the classifier's input for an edit that any tool has made of `framed`.

    The edit is either of the whole photo, or of the classifier's input, as xaidiff's own edits are.
    Its size tells which.

    Raises:
        InputError: If it has neither size, or if it is the whole photo shrunk to the input's size.
    """
    photo = framed.photo
    if edited.size == photo.size:
        return frame_like(edited, framed)
    if edited.size == framed.image.size and not _shows_whole_photo(edited, framed):
        return edited.convert(framed.image.mode)
    raise InputError(
        f"The original is {photo.width}x{photo.height} pixels and the edited image "
        f"{edited.width}x{edited.height}. Save both at the same size, with the same crop."
    )


def _shows_whole_photo(image: Image.Image, framed: Framed) -> bool:
    """Tell whether an image of the input's size is nearer to the photo than to its cropped part."""
    if framed.region == Region.whole(framed.photo):
        return False

    def distance_to(other: Image.Image) -> float:
        return ImageStat.Stat(ImageChops.difference(image.convert("L"), other.convert("L"))).mean[0]

    return distance_to(framed.photo.resize(image.size)) < distance_to(framed.image)


def high_resolution_view(framed: Framed, size: Size) -> Image.Image | None:
    """Return the part of the photo that the classifier sees, at a larger size.

    The result is None for a digit. It is also None if that part of the photo has no more pixels
    than the input.
    """
    region = framed.region
    if region is None:
        return None
    if abs(region.right) <= framed.image.width and abs(region.down) <= framed.image.height:
        return None
    if region == Region.whole(framed.photo):
        view, _ = resize_and_crop(framed.photo, Framing(size))
    else:
        view = cut_region(framed.photo, region, size)
    return view.convert(framed.image.mode)


def resize_and_crop(photo: Image.Image, framing: Framing) -> tuple[Image.Image, Region]:
    """Resize a photo and crop its centre, like torchvision's `Resize` and `CenterCrop`.

    Returns:
        The image, and the region of the photo that it shows.
    """
    height, width = framing.size
    scaled_height, scaled_width = _size_before_crop(photo, framing)
    to_whole_pixels = math.floor if framing.floor else round
    margin_top = to_whole_pixels((scaled_height - height) / 2)
    margin_left = to_whole_pixels((scaled_width - width) / 2)

    # The crop's edges in the photo's own pixels, so that only this box need be resized.
    left = margin_left * photo.width / scaled_width
    right = (margin_left + width) * photo.width / scaled_width
    top = margin_top * photo.height / scaled_height
    bottom = (margin_top + height) * photo.height / scaled_height

    interpolation = Image.Resampling[framing.interpolation.upper()]
    image = photo.resize((width, height), interpolation, box=(left, top, right, bottom))
    return image, Region(complex(left, top), right=right - left, down=(bottom - top) * 1j)


def _size_before_crop(photo: Image.Image, framing: Framing) -> Size:
    """Return the size to which the whole photo is scaled. It is never smaller than the crop."""
    height, width = framing.size
    if not framing.crop:
        return height, width
    if isinstance(framing.resize, tuple):
        return max(height, framing.resize[0]), max(width, framing.resize[1])
    shorter_side = framing.resize or 0
    scale = max(shorter_side / min(photo.size), height / photo.height, width / photo.width)
    # The 1e-6 keeps a rounding error from taking a whole number down by one.
    return int(scale * photo.height + 1e-6), int(scale * photo.width + 1e-6)


def _frame_face(photo: Image.Image, size: Size, number: int | None) -> Framed:
    """Cut out the face with this number, or else the largest, or else the photo's centre."""
    faces = tuple(find_faces(photo))
    if number is not None and number > len(faces):
        if len(faces) == DETECTOR.max_faces:
            raise InputError(
                f"At most {DETECTOR.max_faces} faces of a photo can be chosen. Crop it first."
            )
        raise InputError(f"There is no face {number}: the photo has {len(faces)}.")
    if not faces:
        centre = Region.square(complex(photo.width, photo.height) / 2, min(photo.size))
        remark = "No face was found, so the centre of the photo is used."
        return Framed(photo, cut_region(photo, centre, size), centre, notes=(remark,))

    number = number or 1
    region = faces[number - 1]
    notes = []
    if len(faces) > 1:
        which = "the largest" if number == 1 else f"face {number}, counting from the largest,"
        notes.append(f"{len(faces)} faces were found, and {which} is used.")
    share_outside = _share_outside(photo, region)
    if share_outside > FRAMING.max_outside:
        # `note` looks up a remark's text by its key. This remark says how much of the crop lies
        # outside the photo.
        notes.append(note("cut_off", share=f"{share_outside:.0%}"))
    return Framed(photo, cut_region(photo, region, size), region, notes=tuple(notes), faces=faces)


def _share_outside(photo: Image.Image, region: Region) -> float:
    """Estimate the fraction of a region's area that lies outside the photo."""
    steps = (np.arange(FRAMING.outside_samples) + 0.5) / FRAMING.outside_samples
    points = region.corner + steps * region.right + steps[:, None] * region.down
    is_beside = abs(points.real / photo.width - 0.5) > 0.5
    is_above_or_below = abs(points.imag / photo.height - 0.5) > 0.5
    return float((is_beside | is_above_or_below).mean())


def _frame_digit(photo: Image.Image, size: Size) -> Framed:
    """Redraw a digit as in MNIST: white on black, of a fixed size, and centred on its mass."""
    ink = _ink_strength(photo)
    rows, columns = np.nonzero(ink > FRAMING.ink_threshold)
    digit_side = max(np.ptp(rows), np.ptp(columns)) + 1
    crop_side = float(digit_side / FRAMING.digit_box)
    mean_index = complex(np.average(columns + 1j * rows, weights=ink[rows, columns]))
    centre_of_mass = mean_index + 0.5 + 0.5j  # a pixel's centre is half a pixel beyond its index

    # `cut_region` repeats the image's edge outward, so that edge must be black.
    border = 2
    padded = ImageOps.expand(Image.fromarray((255 * ink).astype(np.uint8)), border)
    crop = Region.square(centre_of_mass + complex(border, border), crop_side)
    return Framed(photo, cut_region(padded, crop, size), region=None)


def _ink_strength(photo: Image.Image) -> np.ndarray:
    """Return a map that is 0 on blank paper and 1 on the strongest ink, whether dark or light."""
    grey = np.asarray(
        scale_longer_side(photo.convert("L"), FRAMING.digit_search_side), dtype=np.float32
    )
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    paper = np.median(border)
    is_dark_ink = paper - grey.min() > grey.max() - paper
    ink = paper - grey if is_dark_ink else grey - paper
    if ink.max() < FRAMING.faintest_ink:
        raise InputError("The image is blank: there is no digit in it.")
    return (ink / ink.max() * (1 + FRAMING.ink_contrast) - FRAMING.ink_contrast).clip(0, 1)
