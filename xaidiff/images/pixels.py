"""Moving between 8-bit images and the -1..1 tensors that all the maths uses."""

import hashlib
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

GREY_LEVEL = 2 / 255
VISIBLE = 32  # grey levels by which a pixel must change, for a small edit to be seen
_LUMA = (0.299, 0.587, 0.114)


def from_bytes(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


def to_bytes(x: Tensor) -> Tensor:
    return ((x.detach() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def quantise(x: Tensor) -> Tensor:
    """Round to the nearest image that a PNG can hold."""
    return from_bytes(to_bytes(x))


def per_channel(x: Tensor, values: Sequence[float]) -> Tensor:
    """One value a channel, in the type of `x` and on its device."""
    return torch.stack([x.new_full((1, 1), value) for value in values])


def pixel_key(x: Tensor) -> bytes:
    """What tells images apart in a cache."""
    return hashlib.sha256(f"{x.shape}".encode() + x.cpu().numpy().tobytes()).digest()


def luma(x: Tensor) -> Tensor:
    return x if x.shape[1] == 1 else (x * per_channel(x, _LUMA)).sum(1, keepdim=True)


def image_bytes(image: Image.Image) -> Tensor:
    """An RGB or L image as a uint8 tensor of shape (channels, height, width)."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()


def has_colour(image: Image.Image) -> bool:
    """More than the traces that JPEG leaves in a grey picture."""
    return float(np.ptp(np.atleast_3d(np.asarray(image)), axis=2).mean()) > 1


def to_tensor(image: Image.Image) -> Tensor:
    return from_bytes(image_bytes(image))


def to_image(x: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(x).permute(1, 2, 0).squeeze(2).cpu().numpy())


def contained(
    image: Image.Image, side: int, resample: Image.Resampling = Image.Resampling.BICUBIC
) -> Image.Image:
    """The image with its longer side scaled to `side`. The other keeps at least one pixel."""
    width, height = (max(1, round(each * side / max(image.size))) for each in image.size)
    return image.resize((width, height), resample)


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
