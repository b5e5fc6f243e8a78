"""The paper's sampler: a DDPM from pure noise, with Adam in the guidance."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from xaidiff._errors import InputError
from xaidiff._methods.goal import Goal
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Context, Margins, OnStep, Problem, Sample
from xaidiff._methods.samplers import Sampler

TIMESTEPS = 1000
STEPS = 400  # the authors' setting for CelebA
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


def _objective(estimate: Tensor, margins: Margins, problem: Problem) -> Tensor:
    """The bracket of equation 13. Both terms are means, as in the authors' settings."""
    goal = Goal(problem.goal.signs + problem.held, problem.goal.multilabel)
    value = estimate.new_zeros(len(estimate))
    if problem.lam.any():
        value = problem.lam * goal.log_probability(margins(estimate))
    difference = (estimate - problem.x).flatten(1)
    if problem.distance == "l1":
        return value - difference.abs().mean(1)
    if problem.distance == "l2":
        return value - (difference.square().mean(1) + 1e-12).sqrt()
    return value


def _diffuse(context: Context, problem: Problem, steps: int, on_step: OnStep) -> Tensor:
    noise = Noise(problem.seeds, problem.x.device)
    shape = problem.x.shape[1:]
    x_t, nu, schedule = noise.normal(*shape), AdamDirection(), alpha_bars(steps)
    for step, (now, then) in enumerate(pairwise(schedule)):
        sigma = x_t.new_full((len(x_t),), (1 / now - 1) ** 0.5)
        with torch.enable_grad():
            x_t.requires_grad_()
            estimate = problem.confine(context.denoise(x_t / now**0.5, sigma).clamp(-1, 1))
            objective = _objective(estimate, context.margins, problem).sum()
            g = torch.autograd.grad(objective, x_t)[0] if objective.requires_grad else 0 * x_t
        x_t, estimate, g = x_t.detach(), estimate.detach(), g.detach()
        beta = 1 - now / then
        mean = (then**0.5 * beta * estimate + (1 - beta) ** 0.5 * (1 - then) * x_t) / (1 - now)
        variance = beta * (1 - then) / (1 - now)
        # Equation 13
        x_t = mean + variance * nu(g) + variance**0.5 * noise.normal(*shape)
        on_step((step + 1) / steps, estimate)
    return problem.confine(x_t)


def sample(context: Context, problem: Problem, steps: int, on_step: OnStep) -> list[Sample]:
    small, zooms = zip(
        *(problem.rows([i]).shrunk(context) for i in range(len(problem.x))), strict=True
    )

    def margins(images: Tensor) -> Tensor:
        pairs = zip(zooms, images.split(1), strict=True)
        return context.margins(torch.cat([zoom.rough(image) for zoom, image in pairs]))

    shrunk = replace(problem, x=torch.cat([row.x for row in small]), mask=small[0].mask)
    images = _diffuse(replace(context, margins=margins), shrunk, steps, on_step).split(1)
    return [Sample(zoom.fine(image), "paper") for zoom, image in zip(zooms, images, strict=True)]


def _default_steps(settings: Mapping[str, Any]) -> int:
    if (steps := settings.get("paper_steps", STEPS)) not in range(2, TIMESTEPS + 1):
        raise InputError("The bundle's sampler setting paper_steps must be from 2 to 1000.")
    return steps


SAMPLER = Sampler("The paper's", sample, _default_steps, keys=("paper_steps",))
