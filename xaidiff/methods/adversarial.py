"""The adversarial example: a tiny change of the pixels that wins the target label.

An explanation shows it beside the counterfactual, which wins the same label with a realistic
change. The contrast tells a meaningful change from one that only fools the classifier. So this
method uses no generative model. It is plain gradient ascent, with steps of a set L2 length:

    x <- clip(x + length * g / |g|),   g = gradient of log p(target | round(x))

Vaeth et al., 2024 (arXiv:2410.20890) follow the gradient of p, which vanishes on a confident
classifier. This follows that of log p. The classifier sees each step rounded to 8 bits, so the
result keeps its label when it is saved as a PNG.

Images have the shape (1, channels, height, width) and the scale -1..1.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import normalise_l2
from xaidiff.images.pixels import quantise
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class AttackConfig:
    """The step lengths of the attack, and when it stops."""

    # The L2 length of a step, on the -1..1 scale.
    step_length: float = 0.2
    # In pixels. An image with n times this side takes n steps at once.
    reference_side: int = 64
    # The attack gives up after this many gradients.
    max_steps: int = 100
    # After this many steps of `step_length`, each step is longer than the last.
    patience: int = 20
    # The factor by which it is longer. At 1.1, the steps outgrow the target and jump over it.
    growth: float = 1.05
    # The attack stops at these log-odds, which are a probability of 95%.
    target_log_odds: float = 3.0
    # It stops sooner at this share of a low-confidence classifier's log-odds on real images.
    typical_share: float = 0.5


ATTACK = AttackConfig()


def ascent_step(x: Tensor, gradient: Tensor, length: Tensor | float) -> Tensor:
    """Take one step of the given L2 length along the gradient, and clip to -1..1.

    A pixel that is at the end of its range, and is pushed further out, gets no share of the step.
    """
    can_move = ((gradient > 0) & (x < 1)) | ((gradient < 0) & (x > -1))
    return (x + length * normalise_l2(gradient * can_move)).clamp(-1, 1)


def _step_length(step: int, image: Tensor) -> float:
    """Return the L2 length of the step with this index."""
    height, width = image.shape[2:]
    steps_at_once = max(1, math.sqrt(height * width) / ATTACK.reference_side)
    steps_past_patience = max(0, step - ATTACK.patience / steps_at_once)
    return steps_at_once * ATTACK.step_length * ATTACK.growth**steps_past_patience


def attack_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Attack `problem.x` until the classifier is confident of the labels in `problem.goal`.

    Returns:
        A solution with the same 8-bit image for every λ, since the attack does not trade closeness
        against confidence. The image is the last step's, even if the attack failed. If the
        classifier has no gradient, it is the unchanged image.
    """
    classifier = models.classifier
    if not classifier.differentiable:
        return problem.unchanged
    goal = problem.goal
    typical_log_odds = models.typical_log_odds(goal.signs)
    stopping_log_odds = min(ATTACK.typical_share * typical_log_odds, ATTACK.target_log_odds)

    # The steps add up in an unrounded image, since one alone may be under a grey level.
    unrounded = problem.x
    if classifier.channels == 1 and (unrounded == unrounded[:, :1]).all():
        unrounded = unrounded[:, :1]  # With one channel to attack, a grey photo stays grey.

    for step in range(ATTACK.max_steps):
        with torch.enable_grad():
            image = quantise(unrounded).requires_grad_()
            log_odds = classifier.guiding_log_odds(image)
            if goal.weakest(log_odds) >= stopping_log_odds:
                break
            (gradient,) = torch.autograd.grad(goal.log_probability(log_odds).sum(), image)
        if problem.mask is not None:
            gradient = gradient * problem.mask
        unrounded = ascent_step(unrounded, gradient, _step_length(step, unrounded))
    return Solution("attack", lambda _: quantise(unrounded).expand_as(problem.x))
