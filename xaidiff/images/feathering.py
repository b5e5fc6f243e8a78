"""Softening the edge of a user's mask, so that an edit leaves no line along that edge.

A mask divides a picture into *free* pixels (1), which an edit may change, and *locked* pixels (0),
which must stay exactly as they are. A blur would leak into the locked pixels, so the fade lies
wholly inside the free region, and follows each pixel's distance from the nearest locked one.

The code that edits images multiplies its change of the pixels by the softened mask. This module is
also exported to ONNX for xaidiff's web page, so it must not branch on a tensor's values.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.blur import blur


@dataclass(frozen=True)
class FeatheringConfig:
    """How wide the fade is."""

    # The widest fade, as a fraction of the picture's longer side.
    widest_fade: float = 1 / 10
    # The fade covers at most this fraction of the way from a region's edge to its middle.
    faded_share: float = 0.6


FEATHERING = FeatheringConfig()


def feather_mask(mask: Tensor) -> Tensor:
    """Return the fraction of an edit that each pixel gets, from 0 to 1.

    It is 0 on locked pixels and on their neighbours, and rises smoothly from there. A narrow region
    gets a narrow fade, so that its middle still takes the whole edit. There is no fade along the
    picture's own border.

    Args:
        mask: Of shape (1, 1, height, width), and 1 where a pixel may change.
    """
    longer_side = max(mask.shape[2:])
    max_distance = max(1, round(longer_side * FEATHERING.widest_fade / FEATHERING.faded_share))
    distance = _distance_from_locked(mask, max_distance)
    # The distance peaks in the middle of a free region, where it is half the region's width. So the
    # largest distance near a pixel estimates that half width.
    half_width = blur(_dilate(distance, max_distance), max_distance / 4)
    fade_width = (FEATHERING.faded_share * half_width).clamp(min=1)
    # smoothstep(t) = (3 - 2t) t²
    t = (distance / fade_width).clamp(max=1)
    return (3 - 2 * t) * t.square()


def _dilate(values: Tensor, radius: int) -> Tensor:
    """Return the largest value in the square of this radius around each pixel."""
    side = 2 * radius + 1
    along_rows = torch.max_pool2d(values, (1, side), stride=1, padding=(0, radius))
    return torch.max_pool2d(along_rows, (side, 1), stride=1, padding=(radius, 0))


def _distance_from_locked(mask: Tensor, max_distance: int) -> Tensor:
    """Count the free pixels between each pixel and the nearest locked one, up to `max_distance`."""
    locked = 1 - mask
    distance = torch.zeros_like(mask)
    for _ in range(max_distance):
        locked = torch.max_pool2d(locked, 3, stride=1, padding=1)  # grows by one pixel
        distance = distance + (1 - locked)
    return distance
