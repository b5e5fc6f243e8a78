"""Two tests of the change between two images, which need only their pixels.

xaidiff edits a photo until a classifier labels it differently. The *verdict* on the edited image
says whether that change of label is robust, or only fools the classifier as an adversarial attack
does. `verdict.py` decides that, and takes two facts from here:

- `is_too_far`: the edit has replaced the image, so it explains nothing about the original.
- `is_visible_shape`: people would see the change as a thing, and not as noise.

Images have the shape (1, channels, height, width) and the scale -1..1, on which `GREY_LEVEL` is one
step of 255. Both tests return a boolean tensor and have no branch, because they are traced into an
ONNX graph for the version of xaidiff that runs in a browser.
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

    # The difference between two pixels is capped at this value before it enters a distance.
    difference_cap: float = 16 * GREY_LEVEL
    # Two images are far apart if their distance exceeds this share of the distance between the
    # first one and an unrelated image.
    far_share: float = 0.8
    # In pixels. Images are reduced to at most this side before their edges are compared, so that
    # fine grain does not count.
    edge_side: int = 64
    # A step in brightness that is well under this counts as no edge.
    faint_edge: float = 2 * GREY_LEVEL
    # An image has lost its edges if it keeps less than this share of them.
    min_edges_kept: float = 0.45
    # A change is smooth if a blur of one pixel keeps this share of its absolute sum. The same blur
    # keeps far less of noise.
    smooth_share: float = 0.9


EXTENT = ExtentConfig()


def _capped_distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs().clamp(max=EXTENT.difference_cap).mean()


def _distance_to_unrelated(x: Tensor) -> Tensor:
    """Estimate how far an unrelated image of the same kind would be from `x`.

    A copy of `x`, shifted down or across by a quarter of its side, stands in for the unrelated
    image. The copy has the same colours and textures in other places, so no data set is needed.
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
    """Tell whether `after` is as far from `before` as an unrelated image, and lacks its edges.

    Dyed hair or a change of lighting can move the pixels just as far. But such edits keep the
    image's edges, and so they do not count as too far.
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
