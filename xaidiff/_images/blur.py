"""Blurs for tensors: a Gaussian one, and one that stops at an image's edges."""

import functools

import torch
from torch import Tensor


@functools.lru_cache(256)
def _matrix(size: int, sigma: float) -> Tensor:
    with torch.inference_mode(False):
        offsets = torch.arange(size) - torch.arange(size)[:, None]
        return (-(offsets**2) / (2 * sigma**2)).clamp(min=-50).softmax(1)


def blur(x: Tensor, sigma: float) -> Tensor:
    """Blur by `sigma` pixels. At these sizes two matrix products beat a kernel."""
    rows, columns = (_matrix(side, sigma).to(x.device) for side in x.shape[-2:])
    return rows @ x @ columns.T


def blur_within(values: Tensor, x: Tensor, reach: float, likeness: float) -> Tensor:
    """A bilateral filter of one map: its mean over the near pixels of `x` with a like colour.

    `reach` is in pixels and `likeness` in pixel values. Memory grows with the side's fourth power.
    """
    smooth = blur(x, 1.2)
    grey = smooth.mean(1, keepdim=True)
    line = torch.arange(x.shape[-1], device=x.device) / reach
    where = torch.stack(torch.meshgrid(line, line, indexing="ij"))[None]
    features = torch.cat([grey / likeness, 2 * (smooth - grey) / likeness, where], dim=1)[0]
    # Every other pixel is a hub; values flow to the like hubs, and back.
    distances = torch.cdist(features.flatten(1).T, features[:, ::2, ::2].flatten(1).T)
    weights = distances.square_().mul_(-0.5).clamp_(min=-30).softmax(1)
    sums = torch.cat([values, torch.ones_like(values)]).flatten(1) @ weights @ weights.T
    return (sums[0] / sums[1]).view_as(values)
