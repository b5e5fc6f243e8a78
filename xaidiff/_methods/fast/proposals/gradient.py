"""Following the classifier's gradient wherever it leads."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.guidance import Guidance
from xaidiff._methods.fast.proposals import steered
from xaidiff._methods.fast.pruning import pruned
from xaidiff._methods.fast.scene import Candidate, Scene

NAME = "gradient"
_OVERSHOOT = 1.25  # times the default λ's log-odds, so that a larger λ has a path to go along
_PATIENCE = 0.5  # of the steps; by then, a search elsewhere must have come half the way


def follow(scene: Scene, start: Start, places: Mapping[int, Tensor] | None = None) -> Tensor:
    aim = _OVERSHOOT * scene.settings.log_odds
    return diffuse(scene, start, Guidance(scene, aim, places=places))


def propose(scene: Scene) -> list[Candidate]:
    if not scene.context.differentiable:
        return []
    return pruned(scene, NAME, follow(scene, Start(scene.x)))


def go_on(scene: Scene, name: str, reached: Tensor, attempt: int) -> list[Candidate]:
    """For a search that fell short: on new noise, from where it got."""
    if not scene.context.differentiable:
        return steered.steer(scene, boost=2.0 + 2 * attempt)
    again = replace(scene, problem=scene.problem.reseeded(2 + attempt))
    return pruned(scene, name, follow(again, Start(reached)))


def elsewhere(scene: Scene, found: Tensor) -> list[Candidate]:
    """Another cause, outside the region of an edit that was found.

    That edit is first reversed: a classifier that takes the stronger of two cues has no gradient
    for the weaker.
    """
    x, settings = scene.x, replace(scene.settings, steps=max(2, scene.settings.steps * 3 // 4))
    size = blur((found - x).abs().mean(1, keepdim=True), settings.reach)
    outside = (size < size.max() / 20).float()
    if not scene.context.differentiable or outside.mean() < 0.5:
        return []
    photo = (x - (found - x) / 2).clamp(-1, 1)
    other = replace(scene, problem=replace(scene.problem, x=photo), settings=settings)
    guidance = Guidance(other, settings.log_odds, outside)

    def gives_up(step: int) -> bool:
        gained = max(guidance.log_odds, default=other.start) - other.start
        return step >= _PATIENCE * settings.steps and gained < -scene.start / 2

    edited = diffuse(other, Start(photo), guidance, gives_up=gives_up)
    edited = torch.where(outside > 0, edited, x)
    return pruned(scene, NAME, edited) if scene.log_odds(edited) > 0 else []
