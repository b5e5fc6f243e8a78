"""The paper's adversarial example: gradient ascent on the pixels, with no prior."""

import torch
from torch import Tensor

from xaidiff._images.pixels import quantise
from xaidiff._methods.batches import per_image, unit
from xaidiff._methods.problem import Margins, Problem

_STEP = 0.2  # L2 length, on the -1..1 scale
_STEPS = 100
_PATIENCE = 20  # after this many steps, each one is longer than the last
_GROWTH = 1.05  # at 1.1, the steps outgrow the target and jump over it
_LOG_ODDS = 3.0  # stop at 95%


def attack(margins: Margins, problem: Problem) -> Tensor:
    """Return 8-bit images.

    The paper follows the gradient of p, which vanishes on a confident classifier; this follows
    that of log p. Each step is judged after rounding, so the result is valid as a PNG.
    """
    goal, exact = problem.goal, problem.x
    for step in range(_STEPS):
        with torch.enable_grad():
            image = quantise(exact).requires_grad_()
            now = margins(image)
            unfinished = goal.weakest(now) < _LOG_ODDS
            if not unfinished.any():
                break
            (gradient,) = torch.autograd.grad(goal.log_probability(now).sum(), image)
        can_move = ((gradient > 0) & (exact < 1)) | ((gradient < 0) & (exact > -1))
        direction = unit(gradient * can_move * (1 if problem.mask is None else problem.mask))
        length = _STEP * _GROWTH ** max(0, step - _PATIENCE) * per_image(unfinished)
        exact = (exact + length * direction).clamp(-1, 1)
    return quantise(exact)
