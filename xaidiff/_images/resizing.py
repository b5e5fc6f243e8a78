"""Resizing tensors, with a gradient on every device."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor


@functools.cache
def _matrix(before: int, after: int) -> Tensor:
    with torch.inference_mode(False):
        pixels = torch.eye(before)[None, None]
        return F.interpolate(pixels, (after, before), mode="bilinear", antialias=True)[0, 0]


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear and antialiased. MPS cannot differentiate PyTorch's antialiasing, but a product."""
    if x.shape[2:] == size:
        return x
    if size[0] >= x.shape[2] and size[1] >= x.shape[3]:
        return F.interpolate(x, size, mode="bilinear")
    rows, columns = (_matrix(*sides).to(x.device) for sides in zip(x.shape[2:], size, strict=True))
    return rows @ x @ columns.T
