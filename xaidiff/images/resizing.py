"""Resizing batches of images, with a gradient that is quick on every device.

xaidiff edits an image along a classifier's gradient, and that gradient often passes through a
resize. So the resize must be differentiable on the CPU, CUDA and Apple's MPS. A resize is linear
and separable, so we write it as two matrix products, `row_weights @ x @ column_weights.T`, and
cache the matrices.

- `resize_antialiased` is bilinear, and antialiased when it reduces.
- `resize` is the same filter, but calls `F.interpolate` if neither side shrinks.
- `resize_lanczos` is Pillow's Lanczos filter, with which photos are reduced to a classifier's
  input.

A batch has the shape (images, channels, height, width), and a size is (height, width). Each of the
three returns `x` itself if it has that size already.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def resize_antialiased(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize with an antialiased bilinear filter, always by matrix products."""
    if tuple(x.shape[2:]) == tuple(size):
        return x
    old_height, old_width = x.shape[2:]
    new_height, new_width = size
    row_weights = _bilinear_matrix(old_height, new_height, constants_device(x)).to(x)
    column_weights = _bilinear_matrix(old_width, new_width, constants_device(x)).to(x)
    return row_weights @ x.contiguous() @ column_weights.T


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize bilinearly. If neither side shrinks, `F.interpolate` does the work."""
    if x.shape[2:] == size:
        return x
    if size[0] >= x.shape[2] and size[1] >= x.shape[3]:
        return F.interpolate(x, size, mode="bilinear")
    return resize_antialiased(x, size)


def resize_lanczos(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize with Pillow's Lanczos filter, but with no rounding or clipping."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    old_height, old_width = x.shape[-2:]
    new_height, new_width = size
    row_weights = _lanczos_matrix(old_height, new_height, constants_device(x)).to(x.device)
    column_weights = _lanczos_matrix(old_width, new_width, constants_device(x)).to(x.device)
    return row_weights @ x @ column_weights.T


def interpolation_weights(positions: Tensor, length: int, radius: Tensor | float = 1.0) -> Tensor:
    """Return the weights that interpolate a line of pixels, under a triangle filter.

    Args:
        positions: Where to read the line, in pixels. The first pixel's centre is 0.5.
        length: The number of pixels in the line.
        radius: The filter's half width, in pixels. 1 is linear interpolation, and more antialiases.

    Returns:
        A tensor of shape (*positions.shape, length), which sums to 1 along its last dimension.
    """
    # weight ∝ max(0, 1 - distance / radius)
    pixel_centres = torch.arange(length, device=positions.device) + 0.5
    distances = (positions.clamp(0.5, length - 0.5)[..., None] - pixel_centres).abs()
    weights = (1 - distances / radius).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)


def constants_device(x: Tensor) -> torch.device:
    """Return the device on which to cache a filter for `x`.

    If `x` is on a CUDA device, the filter is cached there, which spares a copy for each use.
    Otherwise it is cached on the CPU.
    """
    return x.device if x.is_cuda else torch.device("cpu")


@functools.cache
def _bilinear_matrix(old_length: int, new_length: int, device: torch.device) -> Tensor:
    """Return the (new_length, old_length) matrix that resizes a line of pixels bilinearly."""
    # A tensor that was cached under inference mode could not be used with gradients later.
    with torch.inference_mode(False):
        step = old_length / new_length
        positions = (torch.arange(new_length, device=device) + 0.5) * step
        return interpolation_weights(positions, old_length, radius=max(1.0, step))


@functools.lru_cache(32)
def _lanczos_matrix(old_length: int, new_length: int, device: torch.device) -> Tensor:
    """Return the (new_length, old_length) matrix of Lanczos, by resizing the identity in Pillow."""
    identity = Image.fromarray(np.eye(old_length, dtype=np.float32))
    with torch.inference_mode(False):
        weights = np.array(identity.resize((old_length, new_length), Image.Resampling.LANCZOS))
        return torch.tensor(weights, device=device)
