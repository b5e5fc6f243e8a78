"""Classifier guidance through the denoiser, and classifier-free guidance by a bundle's adapter."""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.zoom import Zoom
from xaidiff._methods.batches import per_image, ramp, unit
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.noise import Noise
from xaidiff._methods.views import random_views

_VIEWS = 4
_HELD, _SURE = 1.0, 8.0  # log-odds: what a held label keeps, and what an adapter is told
_SATISFIED = 0.05  # the weight below which a step needs no gradient
_FOCUS = 0.15  # changes go where the gradient has had less than this share of its peak
_STEERING = (1.5, 5.0)  # an adapter's weight once the target is met, and until then


class Guidance:
    """The directions in which the classifier would like a batch of noisy images to move."""

    def __init__(self, scene: Scene, zoom: Zoom, allowed: Tensor) -> None:
        """`zoom` holds the rows' photos. Outside `allowed` nothing is pushed."""
        self.scene, self.zoom, self.allowed, problem = scene, zoom, allowed, scene.problem
        self.signs = problem.goal.signs + problem.held
        self.stream = Noise([*problem.reseeded(1).seeds] * len(allowed), allowed.device)
        # A held label may lose some of its margin, as long as it keeps its side.
        self.holding = (scene.margins.abs() - 2).clamp(max=_HELD)
        self.velocity, self.attention = torch.zeros_like(zoom.small), torch.zeros_like(allowed)
        self.unmet = allowed.new_ones(len(allowed), 1, 1, 1)  # of the weakest label, 0 to 1

    def steering(self, noisy: Tensor, sigma: Tensor) -> Tensor | float:
        """What being told the target adds to the prior's estimate. It needs no gradient."""
        if (steered := self.scene.context.steer) is None:
            return 0.0
        goal, now, rows = self.scene.problem.goal, self.scene.margins, len(noisy)
        rivals = not goal.multilabel and (goal.signs > 0).any()
        wanted = (_SURE * goal.signs).where(goal.named, -_SURE if rivals else now)
        known = ((self.signs != 0) | (not goal.multilabel)).float().expand(2 * rows, -1)
        answers = torch.cat([now, wanted]).repeat_interleave(rows, 0)
        was, target = steered(torch.cat([noisy] * 2), sigma.repeat(2), answers, known).chunk(2)
        least, most = _STEERING
        return (least + self.unmet * (most - least)) * (target - was) * self.allowed

    def step(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        scene, problem, settings = self.scene, self.scene.problem, self.scene.settings
        seen, named = estimate.detach().requires_grad_(), problem.goal.named[0]
        large = self.zoom.rough(seen)
        margins = scene.context.margins(random_views(large, _VIEWS, self.stream, problem.mirror))
        odds = self.signs * margins.unflatten(0, (-1, _VIEWS)).mean(1)
        wanted = settings.log_odds * scene.share(large.detach())[:, None]
        weights = (wanted.where(named, self.holding) - odds.detach()).sigmoid() * (self.signs != 0)
        self.unmet = per_image(weights[:, named].amax(1))
        total, columns = torch.zeros_like(noisy), torch.arange(len(named), device=odds.device)
        # Each target label gets a direction of its own, or the easiest would drown the others.
        for label in named.nonzero()[:, 0].tolist() if scene.context.differentiable else ():
            shares = weights * ((columns == label) | (problem.held != 0))
            if (urgency := shares.amax(1) * (shares.amax(1) >= _SATISFIED)).any():
                (gradient,) = torch.autograd.grad((shares * odds).sum(), seen, retain_graph=True)
                gradient = gradient.mean(1, keepdim=True).lerp(gradient, settings.colour)
                # The denoiser's Jacobian keeps the part that real images can follow.
                (gradient,) = torch.autograd.grad(estimate, noisy, gradient, retain_graph=True)
                total += per_image(urgency) * unit(gradient * self.allowed)
        self.velocity = settings.momentum * self.velocity + unit(total)
        self.attention += blur(total.abs().mean(1, keepdim=True), 1.5 * settings.reach)
        return per_image(total.flatten(1).norm(dim=1)) * unit(self.velocity)

    def attended(self) -> Tensor:
        """1 where the classifier has asked for change, and 0 where only the prior has."""
        least = _FOCUS * self.attention.amax((2, 3), keepdim=True)
        return ramp((self.attention + 1e-12) / (least + 1e-13))
