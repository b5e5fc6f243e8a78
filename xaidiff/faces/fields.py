"""The face's frame, and fields over it.

The *face's frame* has the coordinates -1 to 1 across the square that the detector gives, with the
eyes level at about (-0.26, 0) and (0.26, 0). A *field* is a small image that covers this square and
a margin. An edit is described by fields, so it can be drawn on a picture of any size.
"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.images.blur import blur

SPAN = 1.25  # a field covers -SPAN to SPAN
# Far from all points their weights sum to less than this, and so the interpolation fades to zero.
_LEAST_WEIGHT = 0.4


def steps(count: int, span: float = SPAN) -> Tensor:
    """Return the centres of `count` pixels between -span and span."""
    return ((torch.arange(count) + 0.5) * (2 / count) - 1) * span


def grid(side: int, span: float = SPAN) -> Tensor:
    """Return the (x, y) of a square's pixels, with the shape (1, side, side, 2)."""
    return torch.stack(torch.meshgrid(steps(side, span), steps(side, span), indexing="xy"), 2)[None]


@functools.cache
def fixed_noise(*shape: int) -> Tensor:
    """Return the same normal noise every time. It has few digits, so that it exports small."""
    with torch.inference_mode(False):
        return (16 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).round() / 16


def read(field: Tensor, at: Tensor, span: float = SPAN, mode: str = "bilinear") -> Tensor:
    """Read a field at the places `at`. Beyond the field, its border goes on."""
    return F.grid_sample(field, at if span == 1 else at / span, mode, "border", align_corners=False)


def interpolate(
    points: Tensor, values: Tensor, side: int, widths: Sequence[float], weights: Tensor | float = 1
) -> Tensor:
    """Return smooth fields that take the given values at scattered points.

    Each pass is a Gaussian kernel regression of what the wider passes left over. The kernel is
    separable, so a pass is a matrix product. It needs no triangles and no linear solver.

    Args:
        points: (1, points, 2), the places in the face's frame.
        values: (fields, points, channels).
        side: the size of each field, in pixels.
        widths: the kernels' standard deviations, widest first.
        weights: (fields, points, 1); a point with the weight 0 is ignored.
    """
    count, _, channels = values.shape
    squared = (points[..., None] - steps(side)).square()
    field = values.new_zeros(count, channels, side, side)
    for width in widths:
        reached = read(field, points[:, None].expand(count, -1, -1, -1))
        missing = values - reached[:, :, 0].transpose(1, 2)
        # The floor keeps the weights clear of subnormal numbers, which are slow.
        across, down = (squared / (-2 * width**2)).clamp(min=-20).exp().unbind(2)
        weighted = (F.pad(missing, (0, 1), value=1) * weights).transpose(1, 2)
        rows = weighted.contiguous()[:, :, None] * down[0].T.contiguous()
        sums = rows @ across[0]
        field = field + sums[:, :-1] / (sums[:, -1:] + _LEAST_WEIGHT)
    return field


def polyline(points: Tensor, x: Tensor) -> Tensor:
    """Return the y at each x of the line through points that run from left to right."""
    run, rise = (points[1:] - points[:-1]).unbind(1)
    passed = ((x[..., None] - points[:-1, 0]) / run.clamp(min=1e-4)).clamp(0, 1)
    return points[0, 1] + (passed * rise).sum(-1)


def ramp(x: Tensor, start: Tensor | float, end: Tensor | float) -> Tensor:
    """Rise smoothly from 0 where x is `start` to 1 where x is `end`."""
    share = ((x - start) / (end - start)).clamp(0, 1)
    return (3 - 2 * share) * share.square()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return each channel's mean under a soft mask, with the shape (1, channels, 1, 1)."""
    return (values * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True)


def masked_blur(values: Tensor, mask: Tensor, sigma: float) -> Tensor:
    """Blur what lies under a soft mask, and let nothing from outside it bleed in."""
    blurred = blur(torch.cat([values * mask, mask], 1), sigma)
    return blurred[:, :-1] / blurred[:, -1:].clamp(min=1e-8)
