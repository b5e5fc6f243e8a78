"""Wiping out the evidence for the present label, where it is one compact thing.

Gradients are good at drawing a thing and bad at removing one: they bend sunglasses or recolour
a ball, and a ghost stays. So the fast sampler first tries to replace the evidence with the
prior's vaguest guess at the picture, and then lets the prior paint that place anew.
"""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import mean_under, per_image, ramp
from xaidiff._methods.fast.survey import Habit
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Denoise, Margins, Problem

_ROUNDS = 6
_PATH_POINTS = 8
_VAGUE_SIGMA = 0.5  # times the image's side: noise that hides all but the layout
_PEAK_SHARE = 0.3  # of the strongest evidence, from which a place is erased
_BOLD = 0.2  # the contrast from which a thing would show through the noise
_LEAST_DEPTH = 0.55  # under a faint thing, the rest of the photo's detail stays
_SLACK = 2.0  # log-odds: the vague picture may itself lean toward the label


def _evidence(margins: Margins, goal: Goal, now: Tensor, vague: Tensor) -> Tensor:
    """Integrated gradients (Sundararajan et al., 2017): what each pixel's erasure would gain."""
    along = (torch.arange(_PATH_POINTS, device=now.device) + 0.5) / _PATH_POINTS
    with torch.enable_grad():
        more = torch.zeros_like(now[:, :1]).requires_grad_()
        path = now + (along.view(-1, 1, 1, 1, 1) + more) * (vague - now)
        gained = goal.weakest(margins(path.flatten(0, 1)).unflatten(0, path.shape[:2]))
        return torch.autograd.grad(gained.sum(), more)[0].clamp(min=0)


def _toned(vague: Tensor, x: Tensor, region: Tensor, reach: float) -> Tensor:
    """The vague picture, shifted to the photo's colour along the region's rim."""
    rim = (region < 0.5) & (blur(region, reach / 2) > 0.2)
    gaps = (x - vague).masked_fill(~rim, torch.nan).flatten(2).cpu()  # MPS has no nanmedian
    return (vague + gaps.nanmedian(2).values.nan_to_num()[..., None, None].to(x.device)).clamp(
        -1, 1
    )


def _vague(denoise: Denoise, problem: Problem) -> Tensor:
    sigma = problem.x.new_full((len(problem.x),), _VAGUE_SIGMA * problem.x.shape[-1])
    return problem.confine(denoise(problem.x, sigma).clamp(-1, 1))


def erase_place(
    denoise: Denoise, margins: Margins, problem: Problem, habits: list[Habit], reach: float
) -> tuple[Tensor, Tensor, float] | None:
    """For one image: the labels' usual places, the picture to put there, and how deeply to erase.

    A bold thing, such as dark lenses, is covered fully and with a wide margin. None means that
    this image has its evidence elsewhere.
    """
    x, place = problem.x, torch.stack([habit.place for habit in habits]).amax(0)
    fill = problem.confine(_toned(_vague(denoise, problem), x, place, reach))
    pattern = torch.stack([habit.direction for habit in habits]).sum(0)
    pattern = pattern / mean_under(place, pattern.square()).mean().sqrt().clamp(min=1e-12)
    bold = float(ramp(mean_under(place, (x - fill) * pattern).mean() / _BOLD))
    grown = (1 + 3 * bold) * blur(place, reach / 4 * (1 + 2 * round(bold, 1))) - 0.2
    region = place.maximum(grown.clamp(max=1))
    before, after = problem.goal.weakest(margins(torch.cat([x, x.lerp(fill, region)])))
    if not after > max(before / 2 - _SLACK, before + _SLACK / 4):
        return None
    return region, x.lerp(fill, bold), _LEAST_DEPTH + (1 - _LEAST_DEPTH) * bold


def erase_evidence(
    denoise: Denoise,
    margins: Margins,
    problem: Problem,
    reach: float,
    enough: float,
    largest: float,
) -> tuple[Tensor, Tensor]:
    """Where a label has no usual place: a soft region, and the picture to put there.

    The region reaches `reach` pixels beyond the evidence. It grows until the target's log-odds
    are `enough`, or it would cover more than the share `largest` of the image. It is empty if
    that wins less than half the way to the boundary, or if the goal switches no label off.
    """
    x, goal = problem.x, problem.goal
    region = torch.zeros_like(x[:, :1])
    removal = Goal(goal.signs.clamp(max=0), goal.multilabel)
    before = after = removal.weakest(margins(x))
    growing = (before < 0) & (largest > 0)
    if not growing.any():
        return region, x
    vague = fill = _vague(denoise, problem)
    for _ in range(_ROUNDS):
        evidence = blur(_evidence(margins, removal, x.lerp(fill, region), fill), reach / 2)
        core = evidence > _PEAK_SHARE * evidence.amax((2, 3), keepdim=True)
        larger = region.maximum((blur(core.float(), reach) * 10 - 0.5).clamp(0, 1))
        toned = problem.confine(_toned(vague, x, larger, reach))
        odds = removal.weakest(margins(x.lerp(toned, larger)))
        growing &= larger.mean((1, 2, 3)) <= largest
        region, fill = (
            larger.where(per_image(growing), region),
            toned.where(per_image(growing), fill),
        )
        after = odds.where(growing, after)
        growing &= after < enough
        if not growing.any():
            break
    return region * per_image(after > before / 2), fill
