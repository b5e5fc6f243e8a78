"""The paper's adversarial example: gradient ascent on the pixels, with no prior."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from xaidiff._images.pixels import quantise
from xaidiff._methods.batches import per_image, unit
from xaidiff._methods.problem import Margins, Problem

_STEP, _SIDE = 0.2, 64  # L2 length, on the -1..1 scale; a larger image takes several at once
_STEPS = 100
_PATIENCE = 20  # after this many steps, each one is longer than the last
_GROWTH = 1.05  # at 1.1, the steps outgrow the target and jump over it
_LOG_ODDS = 3.0  # stop at 95%


def attack(margins: Margins, problem: Problem, typical: Sequence[float] = (math.inf,)) -> Tensor:
    """Return 8-bit images.

    The paper follows the gradient of p, which vanishes on a confident classifier; this follows
    that of log p. Each step is judged after rounding, so the result is valid as a PNG.
    A hesitant classifier is taken only to half of its `typical` log-odds on real images.
    """
    goal, exact = problem.goal, problem.x
    several = max(1, math.sqrt(exact[0, 0].numel()) / _SIDE)
    enough = (exact.new_tensor(typical) / 2).clamp(max=_LOG_ODDS)
    for step in range(_STEPS):
        with torch.enable_grad():
            image = quantise(exact).requires_grad_()
            now = margins(image)
            unfinished = goal.weakest(now) < enough
            if not unfinished.any():
                break
            (gradient,) = torch.autograd.grad(goal.log_probability(now).sum(), image)
        can_move = ((gradient > 0) & (exact < 1)) | ((gradient < 0) & (exact > -1))
        direction = unit(gradient * can_move * (1 if problem.mask is None else problem.mask))
        length = several * _STEP * _GROWTH ** max(0, step - _PATIENCE / several)
        exact = (exact + length * per_image(unfinished) * direction).clamp(-1, 1)
    return quantise(exact)
