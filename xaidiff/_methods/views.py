"""Slightly different views of one image.

An edit that must convince the classifier in all of them cannot rest on a pixel pattern.
"""

import torch
from torch import Tensor

from xaidiff._methods.noise import Noise

_SHIFT = 3 / 64  # of the image's side
_NOISE = 0.03


def random_views(x: Tensor, count: int, noise: Noise, mirror: bool) -> Tensor:
    """`count` shifted and noisy views of each image, in one batch; every other mirrored."""
    n, channels, size, _ = x.shape
    reach = max(1, round(_SHIFT * size))
    shifts = (noise.uniform(count, 2, 1) * (2 * reach + 1)).long() - reach
    rows, columns = (torch.arange(size, device=x.device) + shifts).clamp(0, size - 1).unbind(2)
    if mirror:
        columns[:, 1::2] = columns[:, 1::2].flip(-1)
    index = (rows[..., None] * size + columns[..., None, :]).view(n, 1, -1)
    views = x.flatten(2).gather(2, index.expand(-1, channels, -1))
    views = views.view(n, channels, count, size, size).transpose(1, 2)
    return (views + _NOISE * noise.normal(count, channels, size, size)).flatten(0, 1)
