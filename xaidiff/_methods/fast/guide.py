"""The fast sampler's guidance."""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import per_image, ramp, unit
from xaidiff._methods.fast.opening import Opening
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Margins, Problem
from xaidiff._methods.views import random_views

_SAFE_LOG_ODDS = 3.5  # 97%: enough for a label that is only held
_SATISFIED = 0.02  # the weight below which a step needs no gradient


class Guide:
    """Steps 2 and 3: the direction in which the classifier would like the noisy image to move."""

    def __init__(
        self, margins: Margins, problem: Problem, settings: FastSettings, opening: Opening
    ) -> None:
        self.margins, self.problem, self.settings = margins, problem, settings
        self.opening = opening
        self.signs = problem.goal.signs + problem.held
        self.stream = Noise(problem.reseeded(1).seeds, problem.x.device)
        holding = (margins(problem.x).abs() - 2).clamp(max=_SAFE_LOG_ODDS) - 1
        self.aims = torch.where(problem.goal.named, opening.aims, holding)
        self.hue = settings.colour * (1 - opening.textured / 2)  # dye has seen to the colour
        self.velocity = torch.zeros_like(problem.x)
        self.attention = torch.zeros_like(problem.x[:, :1])
        self.unmet = torch.ones_like(self.attention)  # where a label still falls short of its aim

    def push(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        problem, settings = self.problem, self.settings
        seen = estimate.detach().requires_grad_()
        views = random_views(seen, settings.views, self.stream, problem.mirror)
        odds = self.signs * self.margins(views).unflatten(0, (len(seen), -1)).mean(1)
        weights = (self.aims - odds.detach()).sigmoid() * (self.signs != 0)
        self.unmet = torch.zeros_like(self.attention)
        total, columns = torch.zeros_like(noisy), torch.arange(odds.shape[1], device=odds.device)
        # Each target label gets a direction of its own, or the easiest would drown the others.
        for label, place in self.opening.places.items():
            mine = problem.goal.named & (columns == label)
            wanted = per_image((weights * mine).amax(1))
            self.unmet = self.unmet.maximum(wanted * (4 * place).clamp(max=1))
            shares = weights * (mine | (problem.held != 0)) * mine.any(1, keepdim=True)
            urgency = per_image(shares.amax(1))
            urgency = urgency * (urgency > _SATISFIED)
            if not urgency.any():
                continue
            (wish,) = torch.autograd.grad((shares * odds).sum(), seen, retain_graph=True)
            wish = wish.mean(1, keepdim=True).lerp(wish, self.hue)
            # Through the denoiser, which keeps the part of the wish that real images can follow.
            (gradient,) = torch.autograd.grad(estimate, noisy, wish, retain_graph=True)
            allowed = unit(gradient * (place if problem.mask is None else problem.mask))
            total += per_image(self.opening.efforts[:, label]) * urgency * allowed
        self.velocity = settings.momentum * self.velocity + unit(total)
        self.attention += blur(total.abs().mean(1, keepdim=True), 1.5 * settings.reach)
        return per_image(total.flatten(1).norm(dim=1)) * unit(self.velocity)

    def attended(self) -> Tensor:
        """1 where the classifier has asked for change, and 0 where only the prior has."""
        peak = self.attention.amax((2, 3), keepdim=True)
        return ramp((self.attention + 1e-12) / (self.settings.focus * peak + 1e-13))
