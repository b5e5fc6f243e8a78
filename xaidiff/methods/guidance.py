"""Classifier guidance through the denoiser."""

import torch
from torch import Tensor

from xaidiff.images.batches import per_image, ramp, unit
from xaidiff.images.blur import blur
from xaidiff.images.zoom import Zoom
from xaidiff.methods.noise import Noise
from xaidiff.methods.problem import Problem
from xaidiff.models.on_device import Models

_VIEWS, _SHIFT, _NOISE = 4, 3 / 64, 0.03  # the shift is a share of the image's side
_HELD = 1.0  # the log-odds that a non-target label keeps
_SATISFIED = 0.05  # the weight below which a step needs no gradient
_FOCUS = 0.15  # changes go where the gradient has had this share of its peak


def random_views(x: Tensor, noise: Noise, mirror: bool) -> Tensor:
    """Shifted and noisy views of each image, in one batch. No pixel pattern works in them all."""
    n, channels, height, width = x.shape
    reach = max(1, round(_SHIFT * min(height, width)))
    shifts = (noise.uniform(_VIEWS, 2, 1) * (2 * reach + 1)).long() - reach
    rows, columns = (
        (torch.arange(side, device=x.device) + shift).clamp(0, side - 1)
        for side, shift in zip((height, width), shifts.unbind(2), strict=True)
    )
    if mirror:
        columns[:, 1::2] = columns[:, 1::2].flip(-1)
    index = (rows[..., None] * width + columns[..., None, :]).view(n, 1, -1)
    views = x.flatten(2).gather(2, index.expand(-1, channels, -1))
    views = views.view(n, channels, _VIEWS, height, width).transpose(1, 2)
    return (views + _NOISE * noise.normal(_VIEWS, channels, height, width)).flatten(0, 1)


class Guidance:
    """The directions in which the classifier would like a batch of noisy images to move."""

    def __init__(self, models: Models, problem: Problem, zoom: Zoom, allowed: Tensor) -> None:
        """`zoom` holds the rows' photos. Outside `allowed` nothing is pushed."""
        self.classifier, self.settings = models.classifier, models.settings
        self.problem, self.zoom, self.allowed = problem, zoom, allowed
        self.noise = problem.reseeded(1).noise(len(allowed))
        # A non-target label may lose some of its margin, as long as it keeps its side.
        self.wanted = (models.log_odds(problem.x).abs() - 2).clamp(max=_HELD)
        self.wanted[problem.goal.named] = self.settings.log_odds
        self.velocity, self.attention = torch.zeros_like(zoom.small), torch.zeros_like(allowed)
        self.unmet = allowed.new_ones(len(allowed), 1, 1, 1)  # of the weakest label, 0 to 1

    def step(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        problem, settings = self.problem, self.settings
        seen, named = estimate.detach().requires_grad_(), problem.goal.named[0]
        views = random_views(self.zoom.rough(seen), self.noise, self.classifier.mirror)
        signs = problem.goal.signs + problem.held
        odds = signs * self.classifier.guiding_log_odds(views).unflatten(0, (-1, _VIEWS)).mean(1)
        weights = (self.wanted - odds.detach()).sigmoid() * (signs != 0)
        self.unmet = per_image(weights[:, named].amax(1))
        total, columns = torch.zeros_like(noisy), torch.arange(len(named), device=odds.device)
        # Each target label gets a direction of its own, or the easiest would drown the others.
        for label in named.nonzero()[:, 0].tolist():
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
