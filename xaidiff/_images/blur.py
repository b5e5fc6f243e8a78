"""Gaussian blur for tensors."""

import functools

import torch
from torch import Tensor


@functools.cache
def _matrix(size: int, sigma: float) -> Tensor:
    with torch.inference_mode(False):
        offsets = torch.arange(size) - torch.arange(size)[:, None]
        return (-(offsets**2) / (2 * sigma**2)).clamp(min=-50).softmax(1)


def blur(x: Tensor, sigma: float) -> Tensor:
    """Blur square images by `sigma` pixels. At these sizes two matrix products beat a kernel."""
    matrix = _matrix(x.shape[-1], sigma).to(x.device)
    return matrix @ x @ matrix.T
