"""A start in which the evidence against the target is erased, for the prior to inpaint.

Gradients are good at drawing a thing and bad at removing one: they bend it, and a ghost stays.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.blur import blur
from xaidiff.methods.problem import Problem
from xaidiff.methods.twin import Start
from xaidiff.models.on_device import Models

_ROUNDS, _PATH_POINTS = 5, 4
_VAGUE_SIGMA = 0.5  # times the image's side: noise that hides all but the layout
_PEAK_SHARE = 0.3  # of the strongest evidence, from which a place is erased
_REACH = 1 / 28  # of the side
_LARGEST = 0.45  # of the image
_BOLD = 0.9  # a contrast so strong, beside the region, is the rest of the erased thing
_WEIGHT, _NOISE = 0.4, 0.5  # more guidance would spoil what erasing has done


def _evidence(log_odds: Callable[[Tensor], Tensor], now: Tensor, vague: Tensor) -> Tensor:
    """Integrated gradients (Sundararajan et al., 2017): what each pixel's erasure would gain."""
    along = (torch.arange(_PATH_POINTS, device=now.device) + 0.5) / _PATH_POINTS
    with torch.enable_grad():
        more = torch.zeros_like(now[:, :1]).requires_grad_()
        gained = log_odds(now + (per_image(along) + more) * (vague - now))
        return torch.autograd.grad(gained.sum(), more)[0].clamp(min=0)


def _toned(vague: Tensor, x: Tensor, region: Tensor, reach: float) -> Tensor:
    """The vague picture, shifted to the photo's colour along the region's rim."""
    rim = (region < 0.5) & (blur(region, reach) > 0.2)
    gaps = (x - vague).masked_fill(~rim, torch.nan).flatten(2).cpu()  # MPS has no nanmedian
    shift = gaps.nanmedian(2).values.nan_to_num()[..., None, None]
    return (vague + shift.to(x.device)).clamp(-1, 1)


def erased(models: Models, problem: Problem) -> list[Start]:
    """The region grows until it is enough, or too large. It must go half of the way."""
    zoom, side = problem.zoom(models), models.prior.size
    x, reach, start = zoom.small, _REACH * side, problem.goal_log_odds(models, problem.x)

    def log_odds(images: Tensor) -> Tensor:
        return problem.goal.weakest(models.classifier.guiding_log_odds(zoom.rough(images)))

    vague = models.prior.denoise(x, x.new_full((1,), _VAGUE_SIGMA * side)).clamp(-1, 1)
    region, fill, reached = torch.zeros_like(x[:, :1]), vague, start
    for _ in range(_ROUNDS):
        evidence = blur(_evidence(log_odds, x.lerp(fill, region), fill), reach)
        core = (evidence > _PEAK_SHARE * evidence.max()).float()
        if (grown := region.maximum((10 * blur(core, reach) - 0.5).clamp(0, 1))).mean() > _LARGEST:
            break
        region, fill = grown, _toned(vague, x, grown, reach)
        if (reached := float(log_odds(x.lerp(fill, region)))) >= 0:
            break
    if reached <= start / 2:
        return []
    rest = ((x - fill).abs().amax(1, keepdim=True) > _BOLD) & (blur(region, 2 * reach) > 0.1)
    region = region.maximum((6 * blur(rest.float(), reach) - 0.5).clamp(0, 1))
    rim = region.maximum((4 * blur(region, reach)).clamp(max=1))  # to tidy what it missed
    return [Start("repaint", zoom.fine(x.lerp(fill, region)), region, rim, _WEIGHT, _NOISE)]
