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


def _parts(edit: Tensor) -> Tensor:
    """A soft mask for each of the edit's largest connected regions, and one for the rest."""
    coarse = stretch(edit.abs().mean(1, keepdim=True), [min(n, _SIDE) for n in edit.shape[2:]])
    spread = max(coarse.shape[2:]) / _SIDE
    size = blur(coarse, spread).cpu()
    regions = connected_parts(size > min(_ALWAYS_BOLD, _BOLD * float(size.max())))
    regions = regions[(regions * size).sum((1, 2, 3)).argsort(descending=True)[:_MOST_PARTS]]
    masks = regions.maximum((3 * blur(regions, spread)).clamp(max=1))
    masks = stretch((masks / masks.sum(0).clamp(min=1)).to(edit.device), edit.shape[2:])
    return torch.cat([masks, (1 - masks.sum(0, keepdim=True)).clamp(min=0)])


def earning_mask(scene: Scene, edited: Tensor) -> Tensor:
    """1 on the parts of an edit that earn something, alone or as the last. A part stays whole."""
    x, problem, everything = scene.photo, scene.problem, torch.ones_like(edited[:, :1])
    if not (edit := edited - x).any():
        return everything
    parts, signs = _parts(edit), problem.goal.signs + problem.held
    odds = signs * scene.margins_of(torch.cat([edited, x + parts * edit, edited - parts * edit]))
    before, full, (alone, without) = signs * scene.margins, odds[:1], odds[1:].chunk(2)
    earned, wanted = (alone - before).maximum(full - without), problem.goal.named & (before <= 0)
    holds = (problem.held != 0) & (full > 0) & (without < 0)
    needed = ((wanted & (earned >= _NOTHING * (full - before))) | holds).any(1)
    return parts[needed].sum(0, keepdim=True).clamp(max=1) if needed.any() else everything
