"""Reading a mask: the region in which an image may change, or in which its object lies."""

import numpy as np
from PIL import Image
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.framing import Framed
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import cut

_DARK, _LIGHT = 63, 191
_MOST_CLASSES = 32  # a soft edge has more levels
_REMEDY = "Save it in white on black."


def _opaque(source: ImageLike) -> np.ndarray:
    """Its grey levels. Where it is transparent, it is the opposite of what was drawn."""
    on_black, on_white = (load_image(source, ground) for ground in ("black", "white"))
    black, white = (np.asarray(each.convert("L")) for each in (on_black, on_white))
    drawn = white - black < _DARK
    if drawn.all() or not drawn.any():
        return black
    if black[drawn].min() > _LIGHT - _DARK:
        return black
    if np.asarray(on_black)[drawn].max() <= _DARK:
        return white
    raise InputError(f"It is partly transparent, and not plain white or black elsewhere. {_REMEDY}")


def _two_tone(grey: np.ndarray) -> Image.Image:
    """A map of class numbers may mean any of them, and often uses 255 for "ignore"."""
    levels = np.unique(grey)
    if len(levels) == 2 and levels[0] == 0:
        return Image.fromarray(grey > 0).convert("L")
    corner = grey[1:, 1:]
    areas = corner[
        (corner == grey[:-1, 1:]) & (corner == grey[1:, :-1]) & (corner == grey[:-1, :-1])
    ]
    if len(levels) <= _MOST_CLASSES and np.isin(levels[1:-1][levels[1:-1] < 128], areas).any():
        listed = ", ".join(map(str, levels[:6])) + ", …" * (len(levels) > 6)
        raise InputError(
            f"It has several classes (grey levels {listed}), and any could be meant. {_REMEDY}"
        )
    return Image.fromarray(grey)


def load_mask(source: ImageLike, framed: Framed) -> Image.Image:
    """A black and white image at the model's size, white where the source marks a region.

    The source is drawn over the photo, or over the model's view of it at a whole multiple of
    the model's size.
    """
    if isinstance(source, np.ndarray) and source.dtype in (bool, np.uint8) and source.size:
        source = source.astype(np.uint8) * (255 if source.max() <= 1 else 1)
    try:
        drawn = _two_tone(_opaque(source))
    except InputError as error:
        raise InputError(f"The mask cannot be used. {error}") from error
    photo, (width, height) = framed.photo, framed.image.size
    factor = drawn.width // width
    if drawn.size == photo.size != (width, height) and framed.region is not None:
        fitted = cut(drawn, framed.region, (height, width))
    elif drawn.size == (factor * width, factor * height):
        fitted = drawn.reduce(factor)
    else:
        on_photo = f"{photo.width}x{photo.height} like the photo, or " if framed.region else ""
        raise InputError(
            f"The mask is {drawn.width}x{drawn.height}. "
            f"It must be {on_photo}{width}x{height} like the model's view."
        )
    mask = fitted.point(lambda level: 255 * (level > 127))
    if mask.getbbox() is None:
        raise InputError("The mask marks nothing, so it lets nothing change. White marks a region.")
    return mask


def mask_tensor(mask: Image.Image | None) -> Tensor | None:
    """Return a loaded mask as a batch of one, which is 1 where the picture may change."""
    return None if mask is None else (to_tensor(mask)[None] + 1) / 2
