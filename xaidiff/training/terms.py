"""The terms of an editor's loss that need no model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.images.resizing import stretch
from xaidiff.models.networks.editor import Layers
from xaidiff.utils.device import fast_precision

_CLOSE, _CLOSE_DETAIL, _OPAQUE, _IN_RANGE = 1.5, 5.0, 0.6, 3.0
_ERASED, _WILD, _SUNK = 6.0, 0.5, 0.03
_FADING = 0.25  # so far a tint may flatten the photo, as it must to lighten what is dark
_LOWEST_OPACITY = -7.0  # as a logarithm


def adversarial(fooling: Tensor, both: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    """The editor's logistic loss and the critic's, by channel. Patches count where edited.

    `both` scores the real images, and then the edited ones.
    """
    weights = stretch(place, fooling.shape[2:]) + GREY_LEVEL
    weights = weights / weights.mean((2, 3), keepdim=True)
    real, edited = both.chunk(2)
    found_out, wrong = F.softplus(-fooling), F.softplus(-real) + F.softplus(edited)
    return (weights * found_out).mean((0, 2, 3)), (weights * wrong).mean((0, 2, 3))


def distance(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], place: Tensor | None = None
) -> Tensor:
    """The mean absolute difference of features, within a place."""
    gaps = [(a.float() - b).abs().mean(1, keepdim=True) for a, b in zip(ours, theirs, strict=True)]
    if place is not None:
        gaps = [gap * stretch(place, gap.shape[2:]) for gap in gaps]
    return torch.stack([gap.mean() for gap in gaps]).mean()


def detail_of(change: Tensor) -> Tensor:
    with fast_precision(change.device):
        return change - blur(change, max(change.shape[2:]) / 32)


def _excess(colours: Tensor) -> Tensor:
    return F.softshrink(colours, 1).abs()


def closeness(z: Tensor, change: Tensor, detail: Tensor, opacity: Tensor) -> Tensor:
    """New detail and paint cost more than a tint, which keeps the texture."""
    cost = _CLOSE * change.abs() + _CLOSE_DETAIL * detail.abs() + _IN_RANGE * _excess(z)
    return (cost + _OPAQUE * opacity).mean()


def misuse(layers: Layers) -> Tensor:
    """Left alone, an editor erases with its coarse tint and draws with faint paint of wild colours.

    That leaves ghosts. And an opacity that has sunk very low no longer learns.
    """
    lesser = layers.offset - (layers.offset + layers.gain).relu()  # of the offset and the fading
    erased = (lesser - _FADING).relu()
    sunk = (_LOWEST_OPACITY - (layers.opacity + 1e-12).log()).relu()
    return _ERASED * erased.mean() + _WILD * _excess(layers.paint).mean() + _SUNK * sunk.mean()
