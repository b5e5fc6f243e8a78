"""Slightly different views of one image.

An edit that must convince the classifier in all of them cannot rest on a pixel pattern.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._methods.noise import Noise

_SHIFT = 3 / 64  # of the image's side
_NOISE = 0.03
_CORNERS = ((1, 0), (0, 3), (3, 4), (4, 1))


def random_views(x: Tensor, count: int, noise: Noise, mirror: bool) -> Tensor:
    """`count` shifted and noisy views of each image, in one batch; every other mirrored."""
    n, channels, height, width = x.shape
    reach = max(1, round(_SHIFT * min(height, width)))
    shifts = (noise.uniform(count, 2, 1) * (2 * reach + 1)).long() - reach
    rows, columns = (
        (torch.arange(side, device=x.device) + shift).clamp(0, side - 1)
        for side, shift in zip((height, width), shifts.unbind(2), strict=True)
    )
    if mirror:
        columns[:, 1::2] = columns[:, 1::2].flip(-1)
    index = (rows[..., None] * width + columns[..., None, :]).view(n, 1, -1)
    views = x.flatten(2).gather(2, index.expand(-1, channels, -1))
    views = views.view(n, channels, count, height, width).transpose(1, 2)
    return (views + _NOISE * noise.normal(count, channels, height, width)).flatten(0, 1)


def shifted_views(x: Tensor) -> Tensor:
    """One image moved by a pixel or two toward each corner. Nothing else about it changes."""
    height, width = x.shape[-2:]
    padded = F.pad(x, (2,) * 4, mode="replicate")
    return torch.cat([padded[..., i : i + height, j : j + width] for i, j in _CORNERS])
