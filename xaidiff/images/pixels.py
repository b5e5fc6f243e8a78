"""Conversions between the forms of an image, and a few basic operations on them.

The package uses three forms:

- A Pillow image, in the mode "RGB" or "L" (grey). Users give and get these.
- A uint8 tensor, from 0 to 255. Data sets are held in this form.
- A float tensor, from -1 (black) to 1 (white), usually called `x`. All the maths uses these.

A tensor has the shape (channels, height, width) for one image, and
(images, channels, height, width) for a batch. A *grey level* is one step of the 0..255 scale.
"""

import hashlib
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# One grey level on the -1..1 scale.
GREY_LEVEL = 2 / 255
# An edit that is faint on average counts as visible only if some pixel changes by at least this
# many grey levels. `xaidiff.metrics` uses this threshold.
VISIBLE_CHANGE = 32
# The weights of red, green and blue in brightness (ITU-R BT.601).
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def from_uint8(pixels: Tensor) -> Tensor:
    """Convert a uint8 tensor to floats from -1 to 1."""
    return pixels.float() / 127.5 - 1


def to_uint8(x: Tensor) -> Tensor:
    """Convert floats from -1 to 1 to a uint8 tensor, by rounding and clipping."""
    return ((x.detach() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def quantise(x: Tensor) -> Tensor:
    """Round a float tensor to the nearest values that an 8-bit image can hold."""
    return from_uint8(to_uint8(x))


def image_to_uint8(image: Image.Image) -> Tensor:
    """Convert a Pillow image to a uint8 tensor of shape (channels, height, width)."""
    channels_last = np.atleast_3d(np.array(image))
    return torch.from_numpy(channels_last).permute(2, 0, 1).contiguous()


def to_tensor(image: Image.Image) -> Tensor:
    """Convert a Pillow image to a float tensor of shape (channels, height, width)."""
    return from_uint8(image_to_uint8(image))


def to_image(x: Tensor) -> Image.Image:
    """Convert a float tensor of shape (channels, height, width) to a Pillow image."""
    channels_last = to_uint8(x).permute(1, 2, 0).squeeze(2)
    return Image.fromarray(channels_last.cpu().numpy())


def png_bytes(image: Image.Image) -> bytes:
    """Return the content of a PNG file that holds the image."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def per_channel(x: Tensor, values: Sequence[float]) -> Tensor:
    """Return one value per channel as a (channels, 1, 1) tensor with the type and device of `x`."""
    return torch.stack([x.new_full((1, 1), value) for value in values])


def luma(x: Tensor) -> Tensor:
    """Return the brightness of a batch of images, as one channel."""
    if x.shape[1] == 1:
        return x
    return (x * per_channel(x, _LUMA_WEIGHTS)).sum(1, keepdim=True)


def pixel_key(x: Tensor) -> bytes:
    """Return a hash of a tensor's shape and values, for use as the key of a cache."""
    shape = f"{x.shape}".encode()
    return hashlib.sha256(shape + x.cpu().numpy().tobytes()).digest()


def has_colour(image: Image.Image) -> bool:
    """Whether a pixel's channels differ by more than one grey level, on average over the image.

    The threshold is not 0, since JPEG leaves faint traces of colour even in a grey picture.
    """
    range_over_channels = np.ptp(np.atleast_3d(np.asarray(image)), axis=2)
    return float(range_over_channels.mean()) > 1


def scale_longer_side(
    image: Image.Image, side: int, resample: Image.Resampling = Image.Resampling.BICUBIC
) -> Image.Image:
    """Scale an image so that its longer side is `side`. The shorter keeps at least one pixel."""
    longer_side = max(image.size)
    width = max(1, round(image.width * side / longer_side))
    height = max(1, round(image.height * side / longer_side))
    return image.resize((width, height), resample)
