"""What kind of change lies between two images, as far as the verdict needs to know.

The thresholds were chosen on validation images. docs/figures.md says how well they do.
"""

import torch
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, VISIBLE, luma
from xaidiff.images.resizing import stretch

# Two pixels that differ by this much are simply different: more says nothing further.
_DIFFERENCE_CAP = 16 * GREY_LEVEL
_FAR = 0.8  # of the distance to an unrelated image
_EDGE_SIDE = 64  # pixels; edges are compared at this size, at which grain no longer counts
_FAINT_EDGE = 2 * GREY_LEVEL
_FEW_EDGES_KEPT = 0.45
_SMOOTH = 0.9  # the share of a change that is left after a blur; of noise, far less is


def _capped_distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs().clamp(max=_DIFFERENCE_CAP).mean()


def _distance_to_unrelated(x: Tensor) -> Tensor:
    """The image stands in for an unrelated one when it is shifted by a quarter of its side.

    It then has the same colours and textures, in other places. So no data set is needed.
    """
    shifted = (x.roll(x.shape[axis] // 4, axis) for axis in (2, 3))
    return torch.stack([_capped_distance(x, each) for each in shifted]).mean()


def _edges(x: Tensor) -> Tensor:
    """For each two neighbouring pixels: near 1 if the brightness rises, and -1 if it falls."""
    grey = stretch(luma(x), [min(side, _EDGE_SIDE) for side in x.shape[2:]])
    down, across = grey[:, :, 1:] - grey[:, :, :-1], grey[..., 1:] - grey[..., :-1]
    steps = torch.cat([down.flatten(), across.flatten()])
    return steps / (steps.square() + _FAINT_EDGE**2).sqrt()


def is_too_far(before: Tensor, after: Tensor) -> Tensor:
    """Whether `after` is about as far from `before` as an unrelated image would be.

    Dyed hair or another light can be as far too. But they keep the image's edges, and so pass.
    """
    is_far = _capped_distance(before, after) > _FAR * _distance_to_unrelated(before)
    old, new = _edges(before), _edges(after)
    has_lost_edges = (old * new).sum() < _FEW_EDGES_KEPT * old.square().sum()
    return is_far & has_lost_edges


def is_visible_shape(before: Tensor, after: Tensor) -> Tensor:
    """Whether the change is one that people see as a thing, and not as noise."""
    change = after - before
    blurred = blur(change, 1).abs()
    is_smooth = blurred.sum() >= _SMOOTH * change.abs().sum()
    return is_smooth & (blurred.max() >= VISIBLE * GREY_LEVEL)
