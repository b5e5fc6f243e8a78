"""The method `diffusion`: a counterfactual from the best of a few guided diffusions.

A counterfactual is a realistic image, close to a photo, that a classifier labels differently. This
method needs only the classifier's gradient and the prior, an unconditional diffusion model. So it
serves the models and targets that no more specialised method does.

1. Several short diffusions run, each from a `Start`: the photo under guidance of different weights,
   and the photo with the evidence against the target erased. `twin.py` has the sampler.
2. Each result is pruned, which undoes the parts of its edit that the classifier ignores.
3. The results are ranked by their labels, and then by closeness and realism.
4. If the best falls short, another round runs, with that best among its starts.
5. The winner is the result at the default λ. λ runs from 0 (stay close to the photo) to 1
   (convince the classifier), and other values of it scale the winner's edit.

Held labels are those outside the target that should keep their answers. Images have the shape
(1, channels, height, width) and the scale -1..1. `models.settings` holds the constants that each
model may set for itself.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.parts import find_plain_background
from xaidiff.images.zoom import resize_and_quantise
from xaidiff.methods.erasing import erased_start
from xaidiff.methods.noise import Noise
from xaidiff.methods.problem import (
    OnStep,
    Problem,
    Rank,
    Solution,
    fraction_beyond_default,
    line_search,
)
from xaidiff.methods.pruning import Pruner, finish_image, make_pruner
from xaidiff.methods.twin import Start, diffuse
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM

# What a result reports as its `found_by`, if guidance alone has drawn it.
_GUIDED = "gradient"


@dataclass(frozen=True)
class DiffusionConfig:
    """Which diffusions are run, and how their results are ranked."""

    # The most rounds of diffusions.
    rounds: int = 3
    # The starts from the photo take these weights in turn. Weak guidance spares the rest of the
    # image, and strong guidance draws a whole thing.
    guidance_weights: tuple[float, ...] = (1, 4, 1, 2)
    # The factor on the winner's edit at λ = 1.
    max_strength: float = 1.3
    # The noise levels at which realism is measured, for each pixel of the prior's side. They hide
    # small shapes.
    realism_sigmas: tuple[float, ...] = (1 / 128, 1 / 64)
    # The weight of the added denoising error, against the logarithm of the distance.
    realism_weight: float = 12.0
    # Distances under this one are all about as good. It is on the -1..1 scale.
    distance_floor: float = 0.002
    # From this added denoising error, the prior would undo most of an edit, so it is rejected.
    max_added_error: float = 0.5


DIFFUSION = DiffusionConfig()


class _Attempt(NamedTuple):
    """The result of one diffusion."""

    found_by: str
    unpruned: Tensor
    prune: Pruner
    image: Tensor  # It is pruned.
    rank: Rank  # How well it has the wanted labels. An unrealistic image counts as not valid.
    score: float  # How close and realistic it is. This breaks ties of the rank, and more is better.


def _added_error(models: Models, x: Tensor, image: Tensor) -> float:
    """Measure how unrealistic the edit from `x` to `image` is, from 0 to 1.

    The prior denoises both images under the same noise. It restores a realistic edit, so its error
    does not rise, and the result is 0. It removes an unrealistic edit along with the noise, so its
    error rises by the edit's own squared size, and the result is 1.
    """
    side = models.prior.size
    sigmas = side * x.new_tensor(DIFFUSION.realism_sigmas)
    before = resize_and_quantise(x, side)
    after = resize_and_quantise(image, side)
    noise = per_image(sigmas) * Noise(range(len(sigmas)), x.device).normal(*before.shape[1:])

    def denoising_error(clean: Tensor) -> Tensor:
        return (models.prior.denoise(clean + noise, sigmas) - clean).square().mean()

    # added error = (error(after) - error(before)) / mean((after - before)²)
    rise = denoising_error(after) - denoising_error(before)
    edit_size = (after - before).square().mean().clamp(min=1e-12)
    return float((rise / edit_size).clamp(0, 1))


def _distance(models: Models, problem: Problem, image: Tensor) -> Tensor:
    """Return the mean L1 or the root-mean-square distance of an image from `problem.x`."""
    change = image - problem.x
    if models.settings.additions:
        # A thing that is added on the plain background destroys nothing, so it costs no distance.
        # Only their realism then tells such additions apart.
        change = (1 - find_plain_background(problem.x)) * change
    return change.square().mean().sqrt() if problem.distance == "l2" else change.abs().mean()


def _prune_and_rate(models: Models, problem: Problem, found_by: str, unpruned: Tensor) -> _Attempt:
    """Prune the result of one diffusion, and rate it by validity, closeness and realism."""
    prune = make_pruner(models, problem, unpruned, fade_at_mask=False)
    image = prune(unpruned)
    added_error = _added_error(models, problem.x, image)
    rank = problem.rank(models, image)
    rank = rank._replace(is_valid=rank.is_valid and added_error < DIFFUSION.max_added_error)

    # score = -log(distance + distance_floor) - realism_weight * added_error
    log_distance = math.log(_distance(models, problem, image) + DIFFUSION.distance_floor)
    score = -log_distance - DIFFUSION.realism_weight * added_error
    return _Attempt(found_by, unpruned=unpruned, prune=prune, image=image, rank=rank, score=score)


def _photo_starts(models: Models, problem: Problem) -> list[Start]:
    """Return the starts from the photo itself, which differ in the weight of their guidance."""
    weights = DIFFUSION.guidance_weights
    return [
        Start(_GUIDED, problem.x, guidance_weight=weights[index % len(weights)])
        for index in range(models.settings.draws)
    ]


def _addition_starts(models: Models, problem: Problem) -> list[Start]:
    """Return the starts that draw a new thing on the plain background.

    There are some only if the model's settings ask for them, and the goal turns a label on.
    """
    if not models.settings.additions or not (problem.goal.signs > 0).any():
        return []
    background = find_plain_background(resize_and_quantise(problem.x, models.prior.size))
    start = Start(
        name=_GUIDED,
        photo=problem.x,
        inpaint_mask=background,
        allowed_mask=background,
        guidance_weight=max(DIFFUSION.guidance_weights),
    )
    return [start] * models.settings.additions


def _search(models: Models, problem: Problem, on_step: OnStep) -> _Attempt:
    """Run rounds of diffusions until one result is good enough, and return the best of all.

    The guidance ignores the held labels at first. If the goal is won and a held label has flipped,
    one last round guides those labels too.
    """
    photo_starts = _photo_starts(models, problem)
    starts = list(photo_starts)
    erased = erased_start(models, problem)
    if erased is not None:
        starts.append(erased)
    starts += _addition_starts(models, problem)

    attempts = []
    guides_held_labels = False
    for round_index in range(DIFFUSION.rounds):
        held = problem.held if guides_held_labels else torch.zeros_like(problem.held)
        round_problem = replace(problem.reseeded(round_index), held=held)
        images = diffuse(models, round_problem, starts, on_step)
        for start, image in zip(starts, images, strict=True):
            attempts.append(_prune_and_rate(models, problem, start.name, image[None]))
        best = max(attempts, key=lambda attempt: (attempt.rank, attempt.score))

        is_won = best.rank.is_valid and best.rank.is_confident
        if guides_held_labels or (is_won and best.rank.holds_others):
            break
        guides_held_labels = is_won
        starts = [*photo_starts[1:], Start(best.found_by, best.image)]
    return best


def _path_without_closeness(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Sample a new image from pure noise, for the ablation that need not resemble the photo."""

    def at(lam: float) -> Tensor:
        is_guided = lam > 0 and models.classifier.differentiable
        start = Start(
            name=_GUIDED,
            photo=problem.confine(0 * problem.x),
            inpaint_mask=1.0,
            guidance_weight=1.0 if is_guided else 0.0,
        )
        return finish_image(models, problem, diffuse(models, problem, [start], on_step))

    return Solution(_GUIDED, at)


def diffusion_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Solve a problem by guided diffusion, and return an image for every λ.

    The solution is the unchanged image if the classifier has no gradient, or if no diffusion gives
    a realistic image that meets the goal.
    """
    if problem.distance is None:
        return _path_without_closeness(models, problem, on_step)
    if not models.classifier.differentiable:
        return problem.unchanged
    best = _search(models, problem, on_step)
    if not best.rank.is_valid:
        return problem.unchanged

    def draw(strength: float) -> Tensor:
        return best.prune(problem.x.lerp(best.unpruned, strength).clamp(-1, 1))

    strongest_log_odds = problem.goal_log_odds(models, draw(DIFFUSION.max_strength))
    stronger_is_better = strongest_log_odds > problem.goal_log_odds(models, best.image)

    def at(lam: float) -> Tensor:
        if lam < DEFAULT_LAM:
            return line_search(models, problem, draw, lam)
        if not stronger_is_better:
            return best.image
        return draw(1 + (DIFFUSION.max_strength - 1) * fraction_beyond_default(lam))

    return Solution(best.found_by, at)
