"""The paper's adversarial example: gradient ascent on the pixels, with no prior."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import unit
from xaidiff.images.pixels import quantise
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class AttackConfig:
    # L2 length, on the -1..1 scale; a larger image takes several at once
    step_length: float = 0.2
    reference_side: int = 64
    max_steps: int = 100
    # after this many steps, each one is longer than the last
    patience: int = 20
    # at 1.1, the steps outgrow the target and jump over it
    growth: float = 1.05
    # stop at 95%
    target_log_odds: float = 3.0


ATTACK = AttackConfig()


def ascended(x: Tensor, gradient: Tensor, length: Tensor | float) -> Tensor:
    """One step of this length, among the pixels that can still move."""
    can_move = ((gradient > 0) & (x < 1)) | ((gradient < 0) & (x > -1))
    return (x + length * unit(gradient * can_move)).clamp(-1, 1)


def attack_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """The same 8-bit image for every λ.

    The paper follows the gradient of p, which vanishes on a confident classifier; this follows
    that of log p. Each step is judged after rounding, so the result is valid as a PNG.
    A hesitant classifier is taken only to half of its typical log-odds on real images.
    """
    if not models.classifier.differentiable:
        return problem.unchanged
    goal, exact = problem.goal, problem.x
    if models.classifier.channels == 1 and (exact == exact[:, :1]).all():
        exact = exact[:, :1]  # a grey photo stays grey
    several = max(1, math.sqrt(exact[0, 0].numel()) / ATTACK.reference_side)
    enough = min(models.typical(goal.signs) / 2, ATTACK.target_log_odds)
    for step in range(ATTACK.max_steps):
        with torch.enable_grad():
            image = quantise(exact).requires_grad_()
            now = models.classifier.guiding_log_odds(image)
            if goal.weakest(now) >= enough:
                break
            (gradient,) = torch.autograd.grad(goal.log_probability(now).sum(), image)
        length = (
            several * ATTACK.step_length * ATTACK.growth ** max(0, step - ATTACK.patience / several)
        )
        exact = ascended(exact, gradient * (1 if problem.mask is None else problem.mask), length)
    return Solution("attack", lambda _: quantise(exact).expand_as(problem.x))
