"""Wiping out the evidence for the present label, where it is one compact thing.

Gradients are good at drawing a thing and bad at removing one: they bend sunglasses or recolour
a ball, and a ghost stays. So the fast sampler first tries to replace the evidence with the
prior's vaguest guess at the picture, and then lets the prior paint that place anew.
"""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.search import Denoiser, Margins, Search, per_image

_ROUNDS = 6
_PATH_POINTS = 8
_VAGUE_SIGMA = 0.5  # times the image's side: noise that hides all but the layout
_PEAK_SHARE = 0.4  # of the strongest evidence, from which a place is erased


def _evidence(margins: Margins, search: Search, now: Tensor, vague: Tensor) -> Tensor:
    """Integrated gradients (Sundararajan et al., 2017): what each pixel's erasure would gain."""
    along = (torch.arange(_PATH_POINTS, device=now.device) + 0.5) / _PATH_POINTS
    with torch.enable_grad():
        more = torch.zeros_like(now[:, :1]).requires_grad_()
        path = now + (along.view(-1, 1, 1, 1, 1) + more) * (vague - now)
        gained = search.goal.weakest(margins(path.flatten(0, 1)).unflatten(0, path.shape[:2]))
        return torch.autograd.grad(gained.sum(), more)[0].clamp(min=0)


def erase_evidence(
    denoise: Denoiser, margins: Margins, search: Search, reach: float, enough: float, largest: float
) -> tuple[Tensor, Tensor]:
    """Return a soft region, and the picture to put there.

    The region grows until the target's log-odds reach `enough`, by `reach` pixels beyond the
    evidence. It is empty if they never do, or if it covers more than the share `largest`.
    """
    x, goal = search.x, search.goal
    vague = search.confine(
        denoise(x, x.new_full((len(x),), _VAGUE_SIGMA * x.shape[-1])).clamp(-1, 1)
    )
    region, found = torch.zeros_like(x[:, :1]), x.new_zeros(len(x), dtype=torch.bool)
    trying = (goal.weakest(margins(vague)) > 0) & (largest > 0)
    for _ in range(_ROUNDS):
        if not trying.any():
            break
        evidence = blur(_evidence(margins, search, x.lerp(vague, region), vague), reach / 2)
        core = evidence > _PEAK_SHARE * evidence.amax((2, 3), keepdim=True)
        grown = (blur(core.float(), reach) * 10 - 0.5).clamp(0, 1)
        region = region.maximum(grown * per_image(trying))
        trying &= region.mean((1, 2, 3)) <= largest
        found |= trying & (goal.weakest(margins(x.lerp(vague, region))) > enough)
        trying &= ~found
    return region * per_image(found), vague
