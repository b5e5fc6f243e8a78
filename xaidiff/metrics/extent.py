"""Two tests of the change between two images, which need only their pixels.

The verdict on an edited image says whether it is a robust change of label, or only fools the
classifier. `verdict.py` decides that, and takes two facts from here:

- `is_too_far`: the edit has replaced the image, so it explains nothing about the original.
- `is_visible_shape`: people would see the change as a thing, and not as noise.

Images have the shape (1, channels, height, width) and the scale -1..1, on which `GREY_LEVEL` is one
step of 255. Both tests return a boolean tensor and have no branch, because `xaidiff.web` traces
them into an ONNX graph for the browser.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, VISIBLE_CHANGE, luma
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class ExtentConfig:
    """The thresholds of the two tests, which were chosen on validation images."""

    # Two pixels that differ by this much are simply different, and more adds no distance.
    difference_cap: float = 16 * GREY_LEVEL
    # An image is far from another beyond this share of the distance to an unrelated image.
    far_share: float = 0.8
    # In pixels. Edges are compared at no more than this side, at which grain no longer counts.
    edge_side: int = 64
    # A step in brightness that is well under this counts as no edge.
    faint_edge: float = 2 * GREY_LEVEL
    # An image has lost its edges if it keeps less than this share of them.
    min_edges_kept: float = 0.45
    # A change is smooth if a blur of one pixel leaves this share of it. Of noise, far less is left.
    smooth_share: float = 0.9


EXTENT = ExtentConfig()


def _capped_distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs().clamp(max=EXTENT.difference_cap).mean()


def _distance_to_unrelated(x: Tensor) -> Tensor:
    """Estimate how far an unrelated image of the same kind would be from `x`.

    The image itself stands in for that one, shifted down or across by a quarter of its side. It
    then has the same colours and textures in other places, so no data set is needed.
    """
    distances = []
    for axis in (2, 3):
        shifted = x.roll(x.shape[axis] // 4, axis)
        distances.append(_capped_distance(x, shifted))
    return torch.stack(distances).mean()


def _edge_signs(x: Tensor) -> Tensor:
    """Return a soft sign of the step in brightness between every two neighbouring pixels."""
    grey = resize_antialiased(luma(x), [min(side, EXTENT.edge_side) for side in x.shape[2:]])
    steps_down = grey[:, :, 1:] - grey[:, :, :-1]
    steps_across = grey[..., 1:] - grey[..., :-1]
    steps = torch.cat([steps_down.flatten(), steps_across.flatten()])
    # sign = step / sqrt(step² + faint_edge²)
    return steps / (steps.square() + EXTENT.faint_edge**2).sqrt()


def is_too_far(before: Tensor, after: Tensor) -> Tensor:
    """Tell whether `after` is about as far from `before` as an unrelated image, with other edges.

    Dyed hair or another light can be as far too. But they keep the image's edges, and so pass.
    """
    is_far = _capped_distance(before, after) > EXTENT.far_share * _distance_to_unrelated(before)
    old_edges = _edge_signs(before)
    new_edges = _edge_signs(after)
    # share of edges kept = sum(old * new) / sum(old²)
    agreement = (old_edges * new_edges).sum()
    has_lost_edges = agreement < EXTENT.min_edges_kept * old_edges.square().sum()
    return is_far & has_lost_edges


def is_visible_shape(before: Tensor, after: Tensor) -> Tensor:
    """Tell whether the change is smooth, and somewhere reaches `VISIBLE_CHANGE` grey levels."""
    change = after - before
    blurred = blur(change, 1).abs()
    is_smooth = blurred.sum() >= EXTENT.smooth_share * change.abs().sum()
    is_visible = blurred.max() >= VISIBLE_CHANGE * GREY_LEVEL
    return is_smooth & is_visible
