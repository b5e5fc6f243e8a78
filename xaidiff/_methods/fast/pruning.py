"""Undoing the parts of an edit that the classifier does not care about.

A prior, and an editor's critic, also draw what merely goes with a label.
"""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.parts import connected_parts
from xaidiff._images.resizing import stretch
from xaidiff._methods.fast.scene import Scene

_SIDE, _MOST_PARTS = 64, 6  # an edit is cut into parts at this size
_BOLD = 0.15  # of the largest change; what lies under it is one faint part
_ALWAYS_BOLD = 0.05  # in pixel values
_NOTHING = 0.1  # of the log-odds gained
_CORE, _HEAVY = 2, 0.15  # times as bold as a part; and the share of the squared change that is much
_SPREAD_OUT = 0.3  # the share of the absolute change, from which a faint rest is no mere edge


def _parts(edit: Tensor, bolder: float = 1, always: float = _ALWAYS_BOLD) -> Tensor:
    """A soft mask for each of the edit's largest connected regions, and one for the rest."""
    coarse = stretch(edit.abs().mean(1, keepdim=True), [min(n, _SIDE) for n in edit.shape[2:]])
    spread = max(coarse.shape[2:]) / _SIDE
    size = blur(coarse, spread).cpu()
    regions = connected_parts(size > bolder * min(always, _BOLD * float(size.max())))
    regions = regions[(regions * size).sum((1, 2, 3)).argsort(descending=True)[:_MOST_PARTS]]
    masks = regions.maximum((3 * blur(regions, spread)).clamp(max=1))
    masks = stretch((masks / masks.sum(0).clamp(min=1)).to(edit.device), edit.shape[2:])
    return torch.cat([masks, (1 - masks.sum(0, keepdim=True)).clamp(min=0)])


def _needed(
    scene: Scene, edited: Tensor, parts: Tensor, least: float, halves: bool = False
) -> Tensor:
    """The parts that earn this share of the log-odds, alone or as the last, or hold a label.

    Of two `halves`, one alone is the edit without the other.
    """
    x, problem, edit = scene.photo, scene.problem, edited - scene.photo
    signs = problem.goal.signs + problem.held
    trials = [edited, x + parts * edit, *[edited - parts * edit] * (not halves)]
    odds = signs * scene.margins_of(torch.cat(trials))
    before, full, alone = signs * scene.margins, odds[:1], odds[1 : 1 + len(parts)]
    without = alone.flip(0) if halves else odds[1 + len(parts) :]
    earned, wanted = (alone - before).maximum(full - without), problem.goal.named & (before <= 0)
    holds = (problem.held != 0) & (full > 0) & (without < 0)
    return ((wanted & (earned >= least * (full - before))) | holds).any(1)


def earning_mask(scene: Scene, edited: Tensor) -> Tensor:
    """1 on the parts of an edit that earn something. A part stays whole."""
    everything = torch.ones_like(edited[:, :1])
    if not (edit := edited - scene.photo).any():
        return everything
    needed = _needed(scene, edited, parts := _parts(edit), _NOTHING, halves=len(parts) == 2)
    return parts[needed].sum(0, keepdim=True).clamp(max=1) if needed.any() else everything


def idle_rest(scene: Scene, edited: Tensor) -> Tensor:
    """1 around an edit's boldest parts, if much has changed there to no effect.

    A long fit on a small folder drifts toward such a change all over the image.
    """
    size = (edited - scene.photo).abs()
    rest = _parts(size, always=torch.inf)[-1:]
    if (rest * size).sum() <= _SPREAD_OUT * size.sum():
        return 0 * rest
    bold, faint = _needed(scene, edited, torch.cat([1 - rest, rest]), _NOTHING, halves=True)
    return rest * (bold & ~faint)


def idle_cores(scene: Scene, edited: Tensor) -> Tensor:
    """1 on bold, large changes that earn nothing. A faint change can tie them to a useful part."""
    if not (edit := edited - scene.photo).any():
        return edit[:, :1]
    cores = _parts(edit, _CORE)[:-1]
    cores = cores[(cores * edit**2).sum((1, 2, 3)) > _HEAVY * (edit**2).sum()]
    idle = cores[~_needed(scene, edited, cores, _NOTHING / 2)] if len(cores) else cores
    return idle.sum(0, keepdim=True).clamp(max=1)
