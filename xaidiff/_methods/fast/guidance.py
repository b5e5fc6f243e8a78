"""Classifier guidance, through the denoiser."""

from collections.abc import Mapping

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import ramp, unit
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.noise import Noise
from xaidiff._methods.views import random_views

_HELD = 1.0  # log-odds
_SATISFIED = 0.05  # the weight below which a step needs no gradient


class Guidance:
    """The direction in which the classifier would like the noisy image to move."""

    def __init__(
        self,
        scene: Scene,
        aim: float,
        mask: Tensor | None = None,
        places: Mapping[int, Tensor] | None = None,
    ) -> None:
        """Outside `mask` nothing changes. `places` say where single labels, by column, may push."""
        self.places = places or {}
        self.scene, self.mask, problem = scene, mask, scene.problem
        self.signs = problem.goal.signs + problem.held
        self.stream = Noise(problem.reseeded(1).seeds, scene.x.device)
        # A held label may lose some of its margin, as long as it keeps its side.
        self.aim, self.holding = aim, (scene.margins[0].abs() - 2).clamp(max=_HELD)
        self.velocity = torch.zeros_like(scene.x)
        self.attention = torch.zeros_like(scene.x[:, :1])
        self.unmet = 1.0  # how far the weakest label still falls short of its aim, from 0 to 1
        self.log_odds: list[float] = []  # of the weakest label, at each step

    def step(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        problem, settings = self.scene.problem, self.scene.settings
        seen, named = estimate.detach().requires_grad_(), problem.goal.named[0]
        views = random_views(
            self.scene.zoom.rough(seen), settings.views, self.stream, problem.mirror
        )
        odds = (self.signs * self.scene.context.margins(views).mean(0))[0]
        aim = self.aim * float(self.scene.share(seen.detach()))
        weights = (torch.where(named, aim, self.holding) - odds.detach()).sigmoid() * (
            self.signs[0] != 0
        )
        self.unmet = float(weights[named].max())
        self.log_odds.append(float(odds.detach()[named].min()))
        total, columns = torch.zeros_like(noisy), torch.arange(len(odds), device=odds.device)
        # Each target label gets a direction of its own, or the easiest would drown the others.
        for label in named.nonzero()[:, 0].tolist():
            shares = weights * ((columns == label) | (problem.held[0] != 0))
            if (urgency := shares.max()) < _SATISFIED:
                continue
            (gradient,) = torch.autograd.grad((shares * odds).sum(), seen, retain_graph=True)
            gradient = gradient.mean(1, keepdim=True).lerp(gradient, settings.colour)
            # The denoiser's Jacobian keeps the part of the gradient that real images can follow.
            (gradient,) = torch.autograd.grad(estimate, noisy, gradient, retain_graph=True)
            for mask in (self.mask, problem.mask, self.places.get(label)):
                gradient = gradient if mask is None else gradient * mask
            total += urgency * unit(gradient)
        self.velocity = settings.momentum * self.velocity + unit(total)
        self.attention += blur(total.abs().mean(1, keepdim=True), 1.5 * settings.reach)
        return total.norm() * unit(self.velocity)

    def attended(self) -> Tensor:
        """1 where the classifier has asked for change, and 0 where only the prior has."""
        least = self.scene.settings.focus * self.attention.max()
        return ramp((self.attention + 1e-12) / (least + 1e-13))
