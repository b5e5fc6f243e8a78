"""Undoing the parts of an edit that the classifier does not care about."""

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.resizing import stretch
from xaidiff._methods.batches import ramp
from xaidiff._methods.fast.scene import Candidate, Scene

_PATH_POINTS = 4
_IGNORED = 0.06  # of the gradient's peak
_WORTH = 0.25  # of what the best part earns for each grey level
_MOST_PARTS = 6
_BOLD = 0.4  # of the largest change
_FOREIGN = 0.3  # the strain under which an erasure has taken away what no real image has
_EARNING = 0.15  # of the strongest evidence
_PART_SIDE, _PART_FAINT, _PART_SHARE = 64, 0.1, 0.15  # how an editor's change is cut into parts
_NOTHING = 0.1  # of the log-odds gained
_NEARLY = 0.93  # of the log-odds gained


def _gradients(scene: Scene, edited: Tensor) -> Tensor:
    """The classifier's, at a few points along the edit."""
    along = (torch.arange(_PATH_POINTS, device=edited.device) + 0.5) / _PATH_POINTS
    with torch.enable_grad():
        path = torch.lerp(scene.x, edited, along.view(-1, 1, 1, 1)).requires_grad_()
        gained = (scene.problem.goal.signs * scene.margins_of(path)).sum()
        return torch.autograd.grad(gained, path)[0]


def _sensitivity(scene: Scene, edited: Tensor) -> Tensor:
    """The size of the classifier's gradient along the edit, as a share of its peak."""
    size = _gradients(scene, edited).abs().mean((0, 1), keepdim=True)
    size = blur(size, scene.settings.reach / 2)
    return size / size.max().clamp(min=1e-30)


def _parts(edit: Tensor, reach: float, faint: float, share: float = 0.25) -> Tensor:
    """A soft mask for each of the edit's largest connected regions."""
    size = blur(edit.abs().mean(1, keepdim=True), reach / 2).cpu()
    inside = size > min(faint / 2, share * float(size.max()))
    names = torch.arange(1.0, size.numel() + 1).view_as(size) * inside
    while not torch.equal(names, grown := F.max_pool2d(names, 5, 1, 2) * inside):
        names = grown
    regions = (names == names[inside].unique().view(-1, 1, 1, 1)).float()
    largest = (regions * size).sum((1, 2, 3)).argsort(descending=True)[:_MOST_PARTS]
    masks = regions[largest].maximum((3 * blur(regions[largest], reach / 2)).clamp(max=1))
    return (masks / masks.sum(0).clamp(min=1)).to(edit.device)


def _earned(scene: Scene, images: Tensor) -> Tensor:
    return (scene.problem.goal.signs * scene.margins_of(images)).sum(1)


def _kept(scene: Scene, edited: Tensor, sizes: Tensor, share: float) -> Tensor | None:
    """The edit where `sizes` has this share of its peak, if that earns as much."""
    x, size = scene.x, blur(sizes, scene.settings.reach / 2)
    bold = F.max_pool2d((size > share * size.max()).float(), 3, 1, 1)
    core = x.lerp(edited, bold.maximum(blur(bold, scene.settings.reach / 4)))
    before, kept, full = _earned(scene, torch.cat([x, core, edited])).tolist()
    return core if kept - before >= _NEARLY * (full - before) else None


def _core(scene: Scene, edited: Tensor) -> Tensor:
    """Only the boldest of the edit, if that earns as much and looks as real."""
    core = _kept(scene, edited, (edited - scene.x).abs().mean(1, keepdim=True), _BOLD)
    if core is None or _NEARLY**3 * scene.critic(core).strain > scene.critic(edited).strain:
        return edited
    return core


def _without_margin(scene: Scene, erased: Tensor) -> Tensor:
    """A thing that the prior has never seen, such as a sticker, has no shadow or rim to take."""
    if scene.critic(erased).strain > _FOREIGN:
        return erased
    evidence = (_gradients(scene, erased) * (erased - scene.x)).sum((0, 1), keepdim=True).abs()
    core = _kept(scene, erased, evidence, _EARNING)
    return core if core is not None and scene.critic(core).strain <= _FOREIGN else erased


def pruned(scene: Scene, name: str, edited: Tensor, whole: bool = False) -> list[Candidate]:
    """The edit less what earns little. If several of its parts are each enough, each of them.

    A part of a `whole` edit stays or goes as one.
    """
    x, problem, settings, whole = scene.x, scene.problem, scene.settings, whole or scene.flat
    enough = min(float(scene.log_odds(edited)), scene.aim(edited)) - 0.5
    longest = 1 if whole else 1.25

    def suffices(images: Tensor) -> Tensor:
        margins = scene.margins_of(x + longest * (images - x))
        holds = (problem.held * margins >= 0).all(1)
        return holds & (problem.goal.weakest(margins) >= enough)

    if scene.context.differentiable and not whole:
        focused = x.lerp(edited, ramp(_sensitivity(scene, edited) / _IGNORED))
        edited = focused if suffices(focused) else edited
    edits, edit = [edited], edited - x
    if edit.any() and len(parts := _parts(edit, settings.reach, settings.faint) * edit) > 1:
        # What each part earns on its own or as the last, whichever is more.
        earned = _earned(scene, torch.cat([x, edited, x + parts, edited - parts]))
        alone, last = earned[2 : 2 + len(parts)] - earned[0], earned[1] - earned[2 + len(parts) :]
        rates = alone.maximum(last) / parts.abs().sum((1, 2, 3))
        kept = parts[rates >= _WORTH * rates.max()]
        if len(kept) > 1 and (sufficient := suffices(x + kept)).any():
            edits = list((x + kept[sufficient]).split(1))
        elif suffices(lean := x + kept.sum(0)):
            edits = [lean]
    cores = edits if scene.flat or problem.held.any() else [_core(scene, each) for each in edits]
    if whole and not scene.flat and scene.context.differentiable:
        cores = [_without_margin(scene, each) for each in cores]
    return [scene.straight(name, each, whole) for each in cores]


def earning_mask(scene: Scene, edited: Tensor) -> Tensor:
    """1 on the parts of an edit that earn something, alone or as the last. A part stays whole.

    A critic also asks for what merely goes with a label, such as a watermark on smiling faces.
    """
    x, signs, size = scene.zoom.large, scene.problem.goal.signs, edited.shape[2:]
    edit, everything = edited - x, torch.ones_like(x[:, :1])
    if not edit.any():
        return everything
    coarse = stretch(edit.abs(), [min(side, _PART_SIDE) for side in size])
    parts = stretch(_parts(coarse, max(coarse.shape[2:]) / 32, _PART_FAINT, _PART_SHARE), size)
    parts = torch.cat([parts, (1 - parts.sum(0, keepdim=True)).clamp(min=0)])  # and the faint rest
    odds = signs * scene.margins_of(torch.cat([edited, x + parts * edit, edited - parts * edit]))
    before, full, (alone, without) = signs * scene.margins, odds[:1], odds[1:].chunk(2)
    earned, gained = (alone - before).maximum(full - without), full - before
    wanted = (signs != 0) & (before <= 0)
    idle = ((earned < _NOTHING * gained) | ~wanted).all(1)
    return everything if idle.all() else parts[~idle].sum(0, keepdim=True).clamp(max=1)
