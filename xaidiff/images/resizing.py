"""Resizing tensors, with a gradient on every device."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def sampling(at: Tensor, length: int, reach: Tensor | float = 1.0) -> Tensor:
    """The weights that read a line of pixels at these places, under a triangle filter."""
    line = torch.arange(length, device=at.device) + 0.5
    weights = (1 - (at.clamp(0.5, length - 0.5)[..., None] - line).abs() / reach).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)


@functools.cache
def _matrix(before: int, after: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        at = (torch.arange(after, device=device) + 0.5) * (before / after)
        return sampling(at, before, max(1.0, before / after))


def constants_device(x: Tensor) -> torch.device:
    """Where a filter for `x` is kept: on a CUDA device, that spares a copy for each use."""
    return x.device if x.is_cuda else torch.device("cpu")


def stretch(x: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear and antialiased, as two products: quick to differentiate, even on MPS."""
    if tuple(x.shape[2:]) == tuple(size):
        return x
    pairs = zip(x.shape[2:], size, strict=True)
    rows, columns = (_matrix(*sides, constants_device(x)).to(x) for sides in pairs)
    return rows @ x.contiguous() @ columns.T


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    """The same, by PyTorch's own interpolation where there is nothing to antialias."""
    if x.shape[2:] == size:
        return x
    if size[0] >= x.shape[2] and size[1] >= x.shape[3]:
        return F.interpolate(x, size, mode="bilinear")
    return stretch(x, size)


@functools.lru_cache(32)
def _lanczos(before: int, after: int, device: torch.device) -> Tensor:
    pixels = Image.fromarray(np.eye(before, dtype=np.float32))
    with torch.inference_mode(False):
        weights = np.array(pixels.resize((before, after), Image.Resampling.LANCZOS))
        return torch.tensor(weights, device=device)


def resample(x: Tensor, size: Sequence[int]) -> Tensor:
    """With Pillow's Lanczos filter, by which photos are framed."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    pairs = zip(x.shape[-2:], size, strict=True)
    rows, columns = (_lanczos(*sides, constants_device(x)).to(x.device) for sides in pairs)
    return rows @ x @ columns.T
