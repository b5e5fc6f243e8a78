"""Resizing tensors, with a gradient on every device."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


@functools.cache
def _matrix(before: int, after: int) -> Tensor:
    with torch.inference_mode(False):
        pixels = torch.eye(before)[None, None]
        return F.interpolate(pixels, (after, before), mode="bilinear", antialias=True)[0, 0]


def stretch(x: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear and antialiased, as two products: quick to differentiate, even on MPS."""
    if tuple(x.shape[2:]) == tuple(size):
        return x
    rows, columns = (_matrix(*sides).to(x) for sides in zip(x.shape[2:], size, strict=True))
    return rows @ x.contiguous() @ columns.T


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    """The same, by PyTorch's own interpolation where there is nothing to antialias."""
    if x.shape[2:] == size:
        return x
    if size[0] >= x.shape[2] and size[1] >= x.shape[3]:
        return F.interpolate(x, size, mode="bilinear")
    return stretch(x, size)


@functools.cache
def _lanczos(before: int, after: int) -> Tensor:
    pixels = Image.fromarray(np.eye(before, dtype=np.float32))
    with torch.inference_mode(False):
        return torch.tensor(np.array(pixels.resize((before, after), Image.Resampling.LANCZOS)))


def resample(x: Tensor, size: Sequence[int]) -> Tensor:
    """With Pillow's Lanczos filter, by which photos are framed."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    pairs = zip(x.shape[-2:], size, strict=True)
    rows, columns = (_lanczos(*sides).to(x.device) for sides in pairs)
    return rows @ x @ columns.T
