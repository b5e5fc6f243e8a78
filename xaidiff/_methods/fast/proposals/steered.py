"""Classifier-free guidance by a prior that was fitted to the classifier. It needs no gradient."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import ramp
from xaidiff._methods.fast.diffusion import twin
from xaidiff._methods.fast.pruning import pruned
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.noise import noise_levels

NAME = "steered"
_FIRST_SIGMA = 0.14  # times the side
_WEIGHTS = (1.5, 5.0)  # of the guidance, once the target is met and until then
_SURE = 8.0  # log-odds


def propose(scene: Scene) -> list[Candidate]:
    more = (scene.problem.reseeded(10 + draw) for draw in range(1, scene.settings.draws))
    return [each for one in (scene.problem, *more) for each in steer(replace(scene, problem=one))]


def steer(scene: Scene, boost: float = 1.0) -> list[Candidate]:
    """`boost` multiplies the weight of the guidance."""
    if (steered := scene.context.steer) is None:
        return []
    x, problem, settings, goal = scene.x, scene.problem, scene.settings, scene.problem.goal
    wanted = torch.where(goal.named, _SURE * goal.signs, scene.margins)
    if not goal.multilabel and (goal.signs > 0).any():
        wanted = torch.where(goal.named, wanted, -_SURE)
    answers = torch.cat([scene.margins, wanted])
    known = (goal.named | (problem.held != 0) | (not goal.multilabel)).float()

    def denoise(noisy: Tensor, sigma: Tensor) -> Tensor:
        return steered(
            noisy, sigma, *(each.expand(len(noisy), -1) for each in (scene.margins, known))
        )

    sigmas = noise_levels(_FIRST_SIGMA * x.shape[-1], 2 * settings.sigma_min, settings.steps)
    edit, unmet = torch.zeros_like(x), 0.5
    levels = zip(pairwise(sigmas), twin(scene, denoise, x, sigmas), strict=True)
    for (now, then), (noisy_photo, detail) in levels:
        noisy = (noisy_photo + edit).expand(2, -1, -1, -1)
        was, target = steered(noisy, x.new_full((2,), now), answers, known.expand(2, -1)).split(1)
        size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
        weight = _WEIGHTS[0] + unmet * (boost * _WEIGHTS[1] - _WEIGHTS[0])
        estimate = was.lerp(target, weight) + (1 - ramp(size / settings.repaint)) * detail
        estimate = problem.confine(estimate.clamp(-1, 1))
        unmet = float((scene.aim(estimate) - scene.log_odds(estimate)).sigmoid())
        edit = edit.lerp(estimate - x, 1 - (then / now) ** 2)
        scene.on_estimate(estimate)
    size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
    return pruned(scene, NAME, x + edit * ramp(size / (size.max() / 4 + 1e-12)))
