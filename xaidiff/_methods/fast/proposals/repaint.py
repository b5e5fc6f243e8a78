"""Erasing the evidence for the present label, where it is one compact thing, and inpainting.

Gradients are good at drawing a thing and bad at removing one: they bend sunglasses or recolour
a ball, and a ghost stays.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import mean_under, ramp
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.guidance import Guidance
from xaidiff._methods.fast.proposals.gradient import follow
from xaidiff._methods.fast.pruning import pruned
from xaidiff._methods.fast.saliency import Saliency, usual
from xaidiff._methods.fast.scene import Candidate, Scene

NAME = "repaint"
_ROUNDS = 6
_PATH_POINTS = 6
_VAGUE_SIGMA = 0.5  # times the image's side: noise that hides all but the layout
_PEAK_SHARE = 0.3  # of the strongest evidence, from which a place is erased
_BOLD = 0.2  # the contrast from which a thing would show through the noise
_LEAST_DEPTH = 0.55  # under a faint thing, the rest of the photo's detail stays
_WEIGHT = 0.4  # of the guidance: more would spoil what erasing has done
_SLACK = 2.0  # log-odds: the vague picture may itself lean toward the label


def _evidence(scene: Scene, now: Tensor, vague: Tensor) -> Tensor:
    """Integrated gradients (Sundararajan et al., 2017): what each pixel's erasure would gain."""
    along = (torch.arange(_PATH_POINTS, device=now.device) + 0.5) / _PATH_POINTS
    with torch.enable_grad():
        more = torch.zeros_like(now[:, :1]).requires_grad_()
        gained = scene.log_odds(now + (along.view(-1, 1, 1, 1) + more) * (vague - now))
        return torch.autograd.grad(gained.sum(), more)[0].clamp(min=0)


def _toned(vague: Tensor, x: Tensor, region: Tensor, reach: float) -> Tensor:
    """The vague picture, shifted to the photo's colour along the region's rim."""
    rim = (region < 0.5) & (blur(region, reach / 2) > 0.2)
    gaps = (x - vague).masked_fill(~rim, torch.nan).flatten(2).cpu()  # MPS has no nanmedian
    return (vague + gaps.nanmedian(2).values.nan_to_num()[..., None, None].to(x.device)).clamp(
        -1, 1
    )


def _erase_usual(
    scene: Scene, vague: Tensor, found: list[Saliency], least_bold: float = 0
) -> Start | None:
    """Where the labels usually show. A bold thing, such as dark lenses, gets a wide margin."""
    x, reach = scene.x, scene.settings.erase_reach
    mask = torch.stack([saliency.mask for saliency in found]).amax(0)
    fill = scene.problem.confine(_toned(vague, x, mask, reach))
    pattern = torch.stack([saliency.direction for saliency in found]).sum(0)
    pattern = pattern / mean_under(mask, pattern.square()).mean().sqrt().clamp(min=1e-12)
    bold = max(least_bold, float(ramp(mean_under(mask, (x - fill) * pattern).mean() / _BOLD)))
    grown = (1 + 3 * bold) * blur(mask, reach / 4 * (1 + 2 * round(bold, 1))) - 0.2
    region = mask.maximum(grown.clamp(max=1))
    if scene.log_odds(x.lerp(fill, region)) <= max(scene.start / 2 - _SLACK, scene.start + 0.5):
        return None
    depth = _LEAST_DEPTH + (1 - _LEAST_DEPTH) * bold
    return Start(x, region * bold * (fill - x), region * depth, region, _WEIGHT * depth)


def _erase_evidence(
    scene: Scene, vague: Tensor, share: float, least: float, scattered: bool = False
) -> Start | None:
    """Where this image has its evidence. The region grows until that is enough, or too large.

    It may cover this `share` of the image, and must reach the `least` log-odds. `scattered`
    evidence gets a narrow margin where the usual one would not fit.
    """
    x, settings, reach = scene.x, scene.settings, scene.settings.erase_reach
    region, fill, reached = torch.zeros_like(x[:, :1]), vague, scene.start
    margins = (reach, reach / 3)[: 1 + scattered]
    for _ in range(_ROUNDS):
        evidence = blur(_evidence(scene, x.lerp(fill, region), fill), reach / 2)
        core = evidence > _PEAK_SHARE * evidence.max()
        grown = (region.maximum((blur(core.float(), r) * 10 - 0.5).clamp(0, 1)) for r in margins)
        if (larger := next((each for each in grown if each.mean() <= share), None)) is None:
            break
        region, fill = larger, scene.problem.confine(_toned(vague, x, larger, reach))
        if (reached := float(scene.log_odds(x.lerp(fill, region)))) >= settings.erase_log_odds:
            break
    if reached <= least or not region.any():
        return None
    rim = region.maximum((4 * blur(region, settings.reach)).clamp(max=1))  # to tidy what it missed
    return Start(x, region * (fill - x), region, rim, _WEIGHT)


def _inpainted(scene: Scene, start: Start, adds: bool) -> Tensor:
    if adds:  # the labels that go on need their room
        return follow(scene, replace(start, weight=1))
    settings, mask = scene.settings, torch.zeros_like(scene.x[:, :1]) + start.free
    guidance = Guidance(scene, settings.log_odds / 2, mask)
    return diffuse(scene, replace(start, noise_scale=settings.erase_noise), guidance)


def propose(scene: Scene) -> list[Candidate]:
    x, problem, settings = scene.x, scene.problem, scene.settings
    goal = problem.goal
    # Among classes, what must go is the one that the image has.
    signs = goal.signs.clamp(max=0) if goal.multilabel else -goal.as_found(scene.margins).signs
    removal = replace(scene, problem=replace(problem, goal=replace(goal, signs=signs)))
    off = removal.unmet
    if not (off and settings.erase_share and scene.context.differentiable):
        return []
    sigma = x.new_full((1,), _VAGUE_SIGMA * x.shape[-1])
    vague = problem.confine(scene.context.denoise(x, sigma).clamp(-1, 1))
    found = [each for label in off if (each := usual(scene, label)) and each.compact]
    start: Start | None
    if usually := found and _erase_usual(removal, vague, found):
        # This image's own evidence is preferred where far less of it is enough.
        share = float(torch.as_tensor(usually.free).mean()) / 2
        start = _erase_evidence(removal, vague, share, settings.erase_log_odds) or usually
    elif goal.multilabel:
        start = _erase_evidence(removal, vague, settings.erase_share, removal.start / 2)
    else:  # a blank place is no other class yet, so only the inpainting can tell
        start = _erase_evidence(removal, vague, 1.5 * settings.erase_share, -math.inf, True)
    if not start:
        return []
    adds = goal.multilabel and len(off) < len(scene.unmet)
    edited = _inpainted(scene, start, adds)
    is_short = start is usually and removal.log_odds(edited) < 0
    if is_short and (deeper := _erase_usual(removal, vague, found, least_bold=1)):
        edited = _inpainted(scene, deeper, adds)
    return pruned(scene, NAME, edited, whole=True)
