"""The fast sampler's guidance."""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.fast_settings import FastSettings
from xaidiff._methods.search import (
    Margins,
    Noise,
    Search,
    derive_seed,
    per_image,
    ramp,
    unit,
)
from xaidiff._methods.views import random_views
from xaidiff._settings import DEFAULT_LAM

_USUAL_LOG_ODDS = 5.0
_SAFE_LOG_ODDS = 3.5  # 97%: enough for a label that is only held
_ERASED_LOG_ODDS = 2.0  # enough where erasure has done the work
_SATISFIED = 0.02  # the weight below which a step needs no gradient


class Guide:
    """Steps 2 and 3: the direction in which the classifier would like the noisy image to move."""

    def __init__(
        self, margins: Margins, search: Search, settings: FastSettings, erased: Tensor
    ) -> None:
        self.margins, self.search, self.settings = margins, search, settings
        self.sides = search.goal.sides + search.held
        self.stream = Noise([derive_seed(seed, 1) for seed in search.seeds], search.x.device)
        sureness = margins(search.x).abs()
        # A label that the classifier is very sure of needs more to become plain to a person.
        aims = settings.log_odds * (sureness / _USUAL_LOG_ODDS).clamp(0.8, 1.6)
        aims = torch.where(erased[:, None], _ERASED_LOG_ODDS, aims)
        aims = aims * (search.lam[:, None] / DEFAULT_LAM) ** 0.4
        holding = (sureness - 2).clamp(max=_SAFE_LOG_ODDS) - 1
        self.aims = torch.where(search.goal.named, aims, holding)
        self.velocity = torch.zeros_like(search.x)
        self.attention = torch.zeros_like(search.x[:, :1])
        self.unmet = torch.ones_like(self.attention[..., :1, :1])

    def push(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        search, settings = self.search, self.settings
        seen = estimate.detach().requires_grad_()
        views = random_views(seen, settings.views, self.stream, search.mirror)
        odds = self.sides * self.margins(views).unflatten(0, (len(seen), -1)).mean(1)
        weights = (self.aims - odds.detach()).sigmoid() * (self.sides != 0)
        self.unmet = per_image((weights * search.goal.named).amax(1))
        total, place = torch.zeros_like(noisy), search.goal.named.cumsum(1) * search.goal.named
        # Each target label gets a direction of its own, or the easiest would drown the others.
        for number in range(1, int(place.max()) + 1):
            mine = place == number
            shares = weights * (mine | (search.held != 0)) * mine.any(1, keepdim=True)
            urgency = per_image(shares.amax(1))
            urgency = urgency * (urgency > _SATISFIED)
            if not urgency.any():
                continue
            (wish,) = torch.autograd.grad((shares * odds).sum(), seen, retain_graph=True)
            wish = wish.mean(1, keepdim=True).lerp(wish, settings.colour)
            # Through the denoiser, which keeps the part of the wish that real images can follow.
            (gradient,) = torch.autograd.grad(estimate, noisy, wish, retain_graph=True)
            total += urgency * unit(gradient if search.mask is None else gradient * search.mask)
        self.velocity = settings.momentum * self.velocity + unit(total)
        self.attention += blur(total.abs().mean(1, keepdim=True), 1.5 * settings.reach)
        return per_image(total.flatten(1).norm(dim=1)) * unit(self.velocity)

    def attended(self) -> Tensor:
        """1 where the classifier has asked for change, and 0 where only the prior has."""
        peak = self.attention.amax((2, 3), keepdim=True)
        return ramp((self.attention + 1e-12) / (self.settings.focus * peak + 1e-13))
