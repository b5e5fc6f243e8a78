"""Reading a user's mask, and fitting it to the classifier's input.

xaidiff explains a classifier's decision by editing the image. A mask marks a region in white:
either where such an edit may change the image, or where the object to be classified lies. People
save masks in many ways: black and white, 0 and 1, or strokes on a transparent layer. We accept
those whose meaning is clear, and refuse the others rather than guess.

The mask must then be cropped and resized just as its photo was. A `Framed` records how the photo
was cropped. It holds the `photo`, the classifier's input `image`, and the `region`: the rotated
rectangle of the photo that this input shows. `cut_region` cuts the region out. Error messages call
the classifier's input the "model's view". The region is None for a handwritten digit, which is
redrawn rather than cropped. Grey levels run from 0 to 255.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.framing import Framed
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import cut_region


@dataclass(frozen=True)
class MaskConfig:
    """The thresholds by which a mask's meaning is judged."""

    # The mask is laid once on black and once on white. A pixel is opaque if the two results differ
    # by fewer grey levels than this.
    opaque_tolerance: int = 63
    # Strokes on a transparent layer are white if they are all above this grey level.
    white_strokes: int = 128
    # They are black if none of their colour channels is above this level.
    black_strokes: int = 63
    # An image with more distinct grey levels than this is not a segmentation map of class numbers.
    # Its levels come from soft edges.
    max_classes: int = 32


MASKS = MaskConfig()

# The lowest grey level that counts as marked.
_MARKED = 128
# The number of grey levels that an error message lists.
_LISTED_LEVELS = 6
_REMEDY = "Save it in white on black."


def load_mask(source: ImageLike, framed: Framed) -> Image.Image:
    """Return a mask as a black and white image, at the size of the classifier's input.

    Args:
        source: The mask, as a path, an image, an array or a tensor. It has the size of the photo,
            or a whole multiple of the size of the classifier's input.
        framed: The photo that the mask belongs to, with that input.

    Raises:
        InputError: If the mask is unreadable, ambiguous, of another size, or marks nothing.
    """
    if isinstance(source, Tensor) and source.numel() and source.max() <= 1:
        source = source.float()  # so that True and 1 are white, whatever their type
    if isinstance(source, np.ndarray) and source.dtype in (bool, np.uint8) and source.size:
        is_zero_or_one = source.max() <= 1
        source = source.astype(np.uint8) * (255 if is_zero_or_one else 1)
    try:
        drawing = _to_white_on_black(_flatten_transparency(source))
    except InputError as error:
        raise InputError(f"The mask cannot be used. {error}") from error
    mask = _fit_to_input(drawing, framed).point(lambda level: 255 if level >= _MARKED else 0)
    if mask.getbbox() is None:
        raise InputError("The mask marks nothing, so it lets nothing change. White marks a region.")
    return mask


def mask_tensor(mask: Image.Image | None) -> Tensor | None:
    """Return a loaded mask as a tensor of shape (1, 1, height, width): 1 where marked, else 0."""
    if mask is None:
        return None
    return (to_tensor(mask)[None] + 1) / 2  # `to_tensor` gives -1 to 1


def _flatten_transparency(source: ImageLike) -> np.ndarray:
    """Return a mask's grey levels. Its transparent pixels become the opposite of its strokes."""
    on_black = load_image(source, background="black")
    on_white = load_image(source, background="white")
    grey_on_black = np.asarray(on_black.convert("L"))
    grey_on_white = np.asarray(on_white.convert("L"))
    is_opaque = grey_on_white - grey_on_black < MASKS.opaque_tolerance
    if is_opaque.all() or not is_opaque.any():
        return grey_on_black
    if grey_on_black[is_opaque].min() > MASKS.white_strokes:
        return grey_on_black
    if np.asarray(on_black)[is_opaque].max() <= MASKS.black_strokes:
        return grey_on_white
    raise InputError(f"It is partly transparent, and not plain white or black elsewhere. {_REMEDY}")


def _to_white_on_black(grey: np.ndarray) -> Image.Image:
    """Return the mask as an image. If it has only black and one other level, that becomes white.

    A segmentation map with several class numbers is refused. Any of its classes could be meant,
    and its 255 often stands for "ignore".
    """
    levels = np.unique(grey)
    if len(levels) == 2 and levels[0] == 0:
        return Image.fromarray(grey > 0).convert("L")
    if _is_class_map(grey, levels):
        listed = ", ".join(map(str, levels[:_LISTED_LEVELS]))
        if len(levels) > _LISTED_LEVELS:
            listed += ", …"
        raise InputError(
            f"It has several classes (grey levels {listed}), and any could be meant. {_REMEDY}"
        )
    return Image.fromarray(grey)


def _is_class_map(grey: np.ndarray, levels: np.ndarray) -> bool:
    """Whether the image looks like a segmentation map with several classes.

    Such a map has few levels. One of them is dark, is neither the lowest nor the highest, and fills
    at least a 2x2 block. That tells a class, which fills an area, from the levels of a soft edge,
    which form thin lines.
    """
    if len(levels) > MASKS.max_classes:
        return False
    pixels = grey[1:, 1:]
    is_flat = (pixels == grey[:-1, 1:]) & (pixels == grey[1:, :-1]) & (pixels == grey[:-1, :-1])
    inner_levels = levels[1:-1]
    dark_levels = inner_levels[inner_levels < _MARKED]
    return bool(np.isin(dark_levels, pixels[is_flat]).any())


def _fit_to_input(drawing: Image.Image, framed: Framed) -> Image.Image:
    """Bring a mask to the size of the classifier's input.

    The mask's own size tells whether it was drawn over the photo or over the input.
    """
    photo = framed.photo
    width, height = framed.image.size
    lies_over_photo = drawing.size == photo.size and photo.size != (width, height)
    if lies_over_photo and framed.region is not None:
        return cut_region(drawing, framed.region, (height, width))
    factor = drawing.width // width
    if drawing.size == (factor * width, factor * height):
        return drawing.reduce(factor)
    photo_size = f"{photo.width}x{photo.height} like the photo, or " if framed.region else ""
    raise InputError(
        f"The mask is {drawing.width}x{drawing.height}. "
        f"It must be {photo_size}{width}x{height} like the model's view."
    )
