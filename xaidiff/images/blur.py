"""A Gaussian blur for tensors."""

import functools

import torch
from torch import Tensor

from xaidiff.images.resizing import constants_device


@functools.lru_cache(256)
def _matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        offsets = torch.arange(size) - torch.arange(size)[:, None]
        # The floor keeps products clear of subnormal numbers, which are slow.
        return (-(offsets**2) / (2 * sigma**2)).clamp(min=-30).softmax(1).to(device)


def blur(x: Tensor, sigma: float) -> Tensor:
    """Blur by `sigma` pixels. At these sizes two matrix products beat a kernel."""
    rows, columns = (
        _matrix(side, sigma, constants_device(x)).to(x.device) for side in x.shape[-2:]
    )
    return rows @ x @ columns.T
