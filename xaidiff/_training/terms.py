"""The terms of an editor's loss that need no model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._device import fast_precision
from xaidiff._images.blur import blur
from xaidiff._images.pixels import GREY_LEVEL
from xaidiff._images.resizing import stretch
from xaidiff._models.editor import Layers

_CLOSE, _CLOSE_DETAIL, _OPAQUE, _IN_RANGE = 1.5, 5.0, 0.6, 3.0
_ERASED, _WILD, _SUNK = 6.0, 0.5, 0.03
_GRID, _BLOCK = 60.0, 8  # a weight, and pixels a side
_FADING = 0.25  # so far a tint may flatten the photo, as it must to lighten what is dark
_LOWEST_OPACITY = -7.0  # as a logarithm


def adversarial(scores: Sequence[Tensor], places: Sequence[Tensor], real: bool) -> Tensor:
    """Each score's logistic losses for calling images real, or not. Patches count where edited."""
    losses = []
    for score, place in zip(scores, places, strict=True):
        weights = stretch(place, score.shape[2:]) + GREY_LEVEL
        weights = weights / weights.mean((2, 3), keepdim=True)
        losses.append((weights * F.softplus(-score if real else score)).mean((0, 2, 3)))
    return torch.stack(losses)


def mistaken(scores: Sequence[Tensor], places: Sequence[Tensor]) -> Tensor:
    """The critic's losses, on real images that are followed by as many edited ones."""
    of_real, of_edited = zip(*(each.chunk(2) for each in scores), strict=True)
    return adversarial(of_real, places, True) + adversarial(of_edited, places, False)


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
    """New detail and paint cost more than a tint, which keeps the photo's own texture."""
    cost = _CLOSE * change.abs().mean() + _CLOSE_DETAIL * detail.abs().mean()
    return cost + _IN_RANGE * _excess(z).mean() + _OPAQUE * opacity.mean()


def _alternation(x: Tensor) -> Tensor:
    """How far each block's even rows, even columns and black squares differ from the others."""
    rows, columns = (1 - 2 * (torch.arange(n, device=x.device) % 2) for n in x.shape[2:])
    signs = rows[:, None], columns, rows[:, None] * columns
    return torch.cat([F.avg_pool2d(x * each, _BLOCK) for each in signs], dim=1).abs()


def grid(x: Tensor, z: Tensor) -> Tensor:
    """A pattern that repeats every second pixel, as the editor's last layer tends to draw."""
    return _GRID * (_alternation(z) - _alternation(x)).relu().mean()


def misuse(layers: Layers) -> Tensor:
    """Left alone, an editor erases with its coarse tint and draws with faint paint of wild colours.

    That leaves ghosts. And an opacity that has sunk very low no longer learns.
    """
    lesser = layers.offset - (layers.offset + layers.gain).relu()  # of the offset and the fading
    erased = (lesser - _FADING).relu()
    sunk = (_LOWEST_OPACITY - (layers.opacity + 1e-12).log()).relu()
    return _ERASED * erased.mean() + _WILD * _excess(layers.paint).mean() + _SUNK * sunk.mean()
