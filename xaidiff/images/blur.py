"""A differentiable Gaussian blur for tensors, used throughout the package.

A Gaussian is separable, so the blur is two matrix products: one mixes the rows, and one the
columns. At our image sizes, that is faster than a convolution. There is no padding: near the
border, the weights that fall inside the image are normalised to sum to 1.
"""

import functools

import torch
from torch import Tensor

from xaidiff.images.resizing import constants_device

# The floor of a weight's logarithm. It keeps products clear of subnormal numbers, which are slow.
_LOWEST_LOG_WEIGHT = -30


def blur(x: Tensor, sigma: float) -> Tensor:
    """Blur the last two dimensions of `x`, with a standard deviation of `sigma` pixels."""
    height, width = x.shape[-2:]
    # The device on which the matrices are cached: that of `x` under CUDA, and otherwise the CPU.
    cache_device = constants_device(x)
    row_weights = _blur_matrix(height, sigma, cache_device).to(x.device)
    column_weights = _blur_matrix(width, sigma, cache_device).to(x.device)
    return row_weights @ x @ column_weights.T


@functools.lru_cache(256)
def _blur_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    """Return the (size, size) matrix that blurs a line of pixels."""
    # A tensor that was cached under inference mode could not be used with gradients later.
    with torch.inference_mode(False):
        # weight[i, j] ∝ exp(-(j - i)² / (2 sigma²)), and each row sums to 1.
        offsets = torch.arange(size) - torch.arange(size)[:, None]
        log_weights = -(offsets**2) / (2 * sigma**2)
        return log_weights.clamp(min=_LOWEST_LOG_WEIGHT).softmax(1).to(device)
