"""Fields: small images that are laid over a face, and the maths for building and sampling them.

The face renderer draws edits, such as a smile or a beard, on a photo of a face. It describes an
edit (a warp, a change of colour, a mask) by fields rather than by a photo's pixels, so that it can
draw the same edit on a picture of any size and any crop.

- The *face frame* is the coordinate system that runs from -1 to 1 across the square that a face
  detector puts around the face, with x to the right and y down. The eyes lie level at about
  (-0.26, 0) and (0.26, 0).
- A *field* is a tensor (1, channels, side, side) that covers -SPAN to SPAN of the face frame.
- *Places* are a grid of (x, y) coordinates with the shape (1, height, width, 2), as
  `grid_sample` takes them.

These functions are also traced to ONNX for xaidiff's web page, so they use only simple operations.
"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.images.blur import blur

SPAN = 1.25  # half the side of a field, in the face frame
# `interpolate_scattered` adds this to its denominator. Far from all given points it dominates, and
# so an interpolated field fades to zero there.
_FADE_WEIGHT = 0.4

Ramp = tuple[float, float]  # the `start` and the `end` of a `smoothstep`


def pixel_centres(count: int, span: float = SPAN) -> Tensor:
    """Return the centres of `count` pixels that cover -span to span."""
    return ((torch.arange(count) + 0.5) * (2 / count) - 1) * span


def pixel_grid(side: int, span: float = SPAN) -> Tensor:
    """Return the places of the pixels of a square image that covers -span to span."""
    centres = pixel_centres(side, span)
    return torch.stack(torch.meshgrid(centres, centres, indexing="xy"), 2)[None]


def split_xy(places: Tensor) -> tuple[Tensor, ...]:
    """Return the x and the y of some places, each as an image (1, 1, height, width)."""
    return places[:, None].unbind(-1)


def as_places(image: Tensor) -> Tensor:
    """Turn an image whose two channels are x and y into the layout of places."""
    return image.permute(0, 2, 3, 1)


@functools.cache
def fixed_noise(*shape: int) -> Tensor:
    """Return standard normal noise that is the same in every call.

    It is rounded to sixteenths, so that it takes little space in an exported ONNX graph.
    """
    with torch.inference_mode(False):  # a cached tensor must be usable outside inference mode too
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        return (16 * noise).round() / 16


def sample(field: Tensor, places: Tensor, span: float = SPAN, mode: str = "bilinear") -> Tensor:
    """Sample an image that covers -span to span. Beyond its edge, the border pixels repeat."""
    normalised = places if span == 1 else places / span
    return F.grid_sample(field, normalised, mode, padding_mode="border", align_corners=False)


def interpolate_scattered(
    points: Tensor, values: Tensor, side: int, sigmas: Sequence[float], weights: Tensor | float = 1
) -> Tensor:
    """Return smooth fields that come close to the given values at scattered points.

    The fields are built from coarse to fine. Let r_i be the error that the earlier passes have left
    at the point p_i. Each pass adds a Gaussian kernel regression of these errors, at every pixel q:

        field(q) += sum_i k(q, p_i) w_i r_i / (sum_i k(q, p_i) w_i + _FADE_WEIGHT)

    The kernel k is separable, so a pass is a matrix product. It needs no triangulation and no
    linear solver.

    Args:
        points: (1, points, 2), in the face frame.
        values: (fields, points, channels).
        side: The side of each field, in pixels.
        sigmas: The kernel's standard deviation in each pass, in the face frame, widest first.
        weights: The w above, as (fields, points, 1). A point with the weight 0 is ignored.

    Returns:
        A tensor (fields, channels, side, side).
    """
    count, _, channels = values.shape
    squared_distances = (points[..., None] - pixel_centres(side)).square()  # along x, and along y
    field = values.new_zeros(count, channels, side, side)
    for sigma in sigmas:
        at_points = sample(field, points[:, None].expand(count, -1, -1, -1))
        residuals = values - at_points[:, :, 0].transpose(1, 2)
        # The floor keeps the kernel clear of subnormal numbers, which are slow.
        kernel = (squared_distances / (-2 * sigma**2)).clamp(min=-20).exp()
        kernel_x, kernel_y = kernel.unbind(2)
        # An extra channel of ones gives the denominator in the same product.
        weighted = (F.pad(residuals, (0, 1), value=1) * weights).transpose(1, 2)
        by_row = weighted.contiguous()[:, :, None] * kernel_y[0].T.contiguous()
        sums = by_row @ kernel_x[0]
        field = field + sums[:, :-1] / (sums[:, -1:] + _FADE_WEIGHT)
    return field


def polyline_y(points: Tensor, x: Tensor) -> Tensor:
    """Return the y at each x of the polyline through (x, y) points that run from left to right.

    Beyond the first and the last point, the line is level.
    """
    run, rise = (points[1:] - points[:-1]).unbind(1)
    share_passed = ((x[..., None] - points[:-1, 0]) / run.clamp(min=1e-4)).clamp(0, 1)
    return points[0, 1] + (share_passed * rise).sum(-1)


def smoothstep(x: Tensor, start: Tensor | float, end: Tensor | float) -> Tensor:
    """Return a soft threshold that is 0 where x is `start`, and 1 where x is `end`.

    `start` may be the larger of the two, and the result then falls as x rises.
    """
    t = ((x - start) / (end - start)).clamp(0, 1)
    return (3 - 2 * t) * t.square()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return each channel's mean under a soft mask, with the shape (1, channels, 1, 1)."""
    return (values * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True)


def masked_blur(values: Tensor, mask: Tensor, sigma: float) -> Tensor:
    """Blur by `sigma` pixels under a soft mask, so that nothing outside the mask bleeds in."""
    # blur(values * mask) / blur(mask)
    blurred = blur(torch.cat([values * mask, mask], 1), sigma)
    return blurred[:, :-1] / blurred[:, -1:].clamp(min=1e-8)
