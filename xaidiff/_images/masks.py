"""Reading the region in which an image may change."""

import numpy as np
from PIL import Image

from xaidiff._errors import InputError
from xaidiff._images.framing import Framed
from xaidiff._images.loading import ImageLike, load_image
from xaidiff._images.region import cut


def load_mask(source: ImageLike, framed: Framed) -> Image.Image:
    """A black and white image at the model's size, white where pixels may change.

    The source is drawn over the photo, or over the model's view of it at a whole multiple of
    the model's size.
    """
    if isinstance(source, np.ndarray) and source.dtype in (bool, np.uint8) and source.size:
        source = source.astype(np.uint8) * (255 if source.max() <= 1 else 1)
    try:
        drawn = load_image(source).convert("L")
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
        raise InputError("The mask lets nothing change. White marks the pixels that may.")
    return mask
