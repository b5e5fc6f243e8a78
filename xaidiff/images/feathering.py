"""Fading a mask out inside its own edge, so that an edit leaves no line along that edge."""

import torch
from torch import Tensor

from xaidiff.images.blur import blur

_WIDEST_FADE = 1 / 10  # of the picture's longer side
_FADED_SHARE = 0.6  # of the way from a region's edge to its middle, at most


def _grown(values: Tensor, steps: int) -> Tensor:
    """Return the largest value within `steps` pixels, across and down."""
    across = torch.max_pool2d(values, (1, 2 * steps + 1), 1, (0, steps))
    return torch.max_pool2d(across, (2 * steps + 1, 1), 1, (steps, 0))


def _depth(mask: Tensor, deepest: int) -> Tensor:
    """Count the free pixels between each pixel and the nearest locked one, up to `deepest`."""
    locked, depth = 1 - mask, torch.zeros_like(mask)
    for _ in range(deepest):
        locked = torch.max_pool2d(locked, 3, 1, 1)
        depth = depth + (1 - locked)
    return depth


def feathered(mask: Tensor) -> Tensor:
    """Return the share of an edit that each pixel gets, from 0 to 1.

    `mask` has the shape (1, 1, height, width), and is 1 where a pixel may change. The share is 0
    on locked pixels and on their neighbours, and rises smoothly from there. A narrow region gets a
    narrow fade, so that its middle still takes the whole edit. The picture's border is no edge.

    A site exports this as a graph, so it must not branch on a tensor's values.
    """
    deepest = max(1, round(max(mask.shape[2:]) * _WIDEST_FADE / _FADED_SHARE))
    depth = _depth(mask, deepest)
    middle = blur(_grown(depth, deepest), deepest / 4)
    share = (depth / (_FADED_SHARE * middle).clamp(min=1)).clamp(max=1)
    return (3 - 2 * share) * share.square()
