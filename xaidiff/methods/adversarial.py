"""The adversarial example: a tiny change of the pixels that wins the target label.

The target label is the one that the user wants the classifier to give. An explanation shows this
example beside the counterfactual, an edit that gets the same label with a realistic change. The
contrast tells a meaningful change from one that only fools the classifier. So this module uses no
generative model. It is plain gradient ascent, with steps of a set L2 length:

    x <- clip(x + length * g / |g|),   g = gradient of log p(target | round(x))

Vaeth et al., 2024 (arXiv:2410.20890) follow the gradient of p, which vanishes on a confident
classifier. This module follows the gradient of log p. The classifier sees each step rounded to 8
bits, so the result keeps its label when it is saved as a PNG.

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
    # In pixels. On an image with n times this side, steps are n times as long, and `patience` is
    # divided by n.
    reference_side: int = 64
    # The attack gives up after this many gradients.
    max_steps: int = 100
    # After this many steps of `step_length`, each step is longer than the last.
    patience: int = 20
    # The factor by which each such step is longer than the last. At 1.1, the steps grow so long
    # that they jump over the region that has the target label.
    growth: float = 1.05
    # The attack stops at these log-odds, which are a probability of 95%.
    target_log_odds: float = 3.0
    # Some classifiers are never that confident. So the attack also stops at this share of the
    # classifier's median log-odds on real images with the target label, if those are known.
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

    `models` holds the classifier. `problem.x` is the photo, `problem.goal` holds the target labels,
    and `problem.mask` is 1 where a pixel may change. `on_step` is the progress callback that every
    editing algorithm gets, and is unused here.

    Returns:
        A `Solution`: a function from λ to an image (its "path"), and a name for what made it. λ is
        the user's trade-off between staying close and convincing the classifier. The attack ignores
        it, and gives the same 8-bit image for every λ. The image is the last step's, even if the
        attack failed. If the classifier has no gradient, it is the unchanged image.
    """
    classifier = models.classifier
    if not classifier.differentiable:
        return problem.unchanged
    goal = problem.goal
    # `goal.signs` is +1 for a wanted label, -1 for an unwanted one, and 0 for any other.
    typical_log_odds = models.typical_log_odds(goal.signs)
    stopping_log_odds = min(ATTACK.typical_share * typical_log_odds, ATTACK.target_log_odds)

    # The steps add up in an unrounded image, since one step may be too small to show in 8 bits.
    unrounded = problem.x
    if classifier.channels == 1 and (unrounded == unrounded[:, :1]).all():
        unrounded = unrounded[:, :1]  # With one channel to attack, a grey photo stays grey.

    for step in range(ATTACK.max_steps):
        with torch.enable_grad():
            image = quantise(unrounded).requires_grad_()
            log_odds = classifier.guiding_log_odds(image)  # from a faster copy of the network
            # Each target label has a wanted answer, yes or no. `weakest` is the lowest log-odds
            # among those answers.
            if goal.weakest(log_odds) >= stopping_log_odds:
                break
            (gradient,) = torch.autograd.grad(goal.log_probability(log_odds).sum(), image)
        if problem.mask is not None:
            gradient = gradient * problem.mask
        unrounded = ascent_step(unrounded, gradient, _step_length(step, unrounded))
    return Solution("attack", lambda _: quantise(unrounded).expand_as(problem.x))
