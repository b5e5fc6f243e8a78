"""The paper's sampler: a DDPM from pure noise, with Adam in the guidance."""

from itertools import pairwise

import torch
from torch import Tensor

from xaidiff.images.resizing import resize
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.methods.pruning import finished
from xaidiff.models.on_device import Models

TIMESTEPS = 1000
_BETAS = (1e-4, 0.02)


class AdamDirection:
    """The function nu of equation 13: Adam's step for a gradient, at a step size of 1."""

    def __init__(self) -> None:
        self.first: Tensor | float = 0.0
        self.second: Tensor | float = 0.0
        self.steps = 0

    def __call__(self, gradient: Tensor) -> Tensor:
        self.steps += 1
        self.first = first = 0.9 * self.first + 0.1 * gradient
        self.second = second = 0.999 * self.second + 0.001 * gradient**2
        return first / (1 - 0.9**self.steps) / ((second / (1 - 0.999**self.steps)).sqrt() + 1e-8)


def alpha_bars(steps: int) -> list[float]:
    """Alpha-bar at each visited timestep, noisiest first, then 1 for the clean image.

    Timesteps are spaced as diffusers spaces them, so 400 steps start from t = 798.
    """
    kept = (1 - torch.linspace(*_BETAS, TIMESTEPS, dtype=torch.float64)).cumprod(0)
    return [*kept[:: TIMESTEPS // steps][:steps].flip(0).tolist(), 1.0]


def _distance(difference: Tensor, kind: str | None) -> Tensor:
    if kind == "l2":
        return (difference.square().mean() + 1e-12).sqrt()
    return difference.abs().mean() * (kind == "l1")


def paper_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Each λ is a diffusion of its own, on the same noise."""
    zoom = problem.zoom(models)
    goal = Goal(problem.goal.signs + problem.held, problem.goal.multilabel)
    x, side = zoom.small, models.prior.size
    free = torch.ones_like(x) if problem.mask is None else resize(problem.mask, (side, side))

    def at(lam: float) -> Tensor:
        noise, nu = problem.noise(), AdamDirection()
        x_t = noise.normal(*x.shape[1:])
        for step, (now, then) in enumerate(pairwise(alpha_bars(problem.steps)), 1):
            sigma = x.new_full((1,), (1 / now - 1) ** 0.5)
            with torch.enable_grad():
                estimate = models.prior.denoise(x_t.requires_grad_() / now**0.5, sigma)
                estimate = estimate.clamp(-1, 1).where(free > 0.25, x)
                # The bracket of equation 13. Both terms are means, as in the authors' settings.
                objective = -_distance(estimate - x, problem.distance)
                if lam:
                    margins = models.classifier.guiding_log_odds(zoom.rough(estimate))
                    objective = objective + lam * goal.log_probability(margins)
                (g,) = torch.autograd.grad(objective, x_t)
            x_t, estimate, beta = x_t.detach(), estimate.detach(), 1 - now / then
            mean = (then**0.5 * beta * estimate + (1 - beta) ** 0.5 * (1 - then) * x_t) / (1 - now)
            variance = beta * (1 - then) / (1 - now)
            # Equation 13.
            x_t = mean + variance * nu(g) + variance**0.5 * noise.normal(*x.shape[1:])
            on_step(step / problem.steps, estimate)
        return finished(models, problem, zoom.fine(x_t))

    return Solution("paper", at)
