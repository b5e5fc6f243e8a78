"""The method `diffusion`: a counterfactual from the best of a few guided diffusions.

A counterfactual is a realistic image, close to a photo, that a classifier labels differently. This
method needs only the classifier's gradient and the prior, an unconditional diffusion model. So it
is the fallback when two other methods do not apply: drawing changes such as a smile on a face, and
running a network that was trained to edit such images. The *goal*, or target, is the set of labels
that the user wants. *Guidance* is the push of the classifier's gradient toward the goal. *Held
labels* are labels outside the goal that should keep their answers. Only a classifier that answers
yes or no for each label separately has them.

1. Several short diffusions run, each from a `Start`, which is an image with options for the
   sampler. Most starts are the photo itself, with different weights on the guidance. One more is
   the photo after erasing the region that most hinders the goal. `twin.py` has the sampler.
2. Each result is pruned, which undoes the parts of its edit that the classifier ignores.
3. The results are ranked by how well they meet the goal, and then by distance from the photo and
   realism.
4. If the best result is not good enough, another round runs, with that result among its starts.
5. The winner is the result at the default λ. λ runs from 0 (stay close to the photo) to 1
   (convince the classifier), and other values of it scale the winner's edit.

`Models` holds the classifier and the prior. `models.settings` holds the sampler's constants, which
can be saved with a prior. A `Problem` holds the photo `x`, the goal and the user's options. A
`Solution` gives an image for each λ, which together are called a path. `on_step` is a progress
callback. Images have the shape (1, channels, height, width) and the scale -1..1.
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

# A result's `found_by` tells the user how it was made. This is its value if nothing was erased.
_GUIDED = "gradient"


@dataclass(frozen=True)
class DiffusionConfig:
    """Which diffusions are run, and how their results are ranked."""

    # The most rounds of diffusions.
    rounds: int = 3
    # The starts from the photo take these weights in turn. Weak guidance spares the rest of the
    # image, and strong guidance can draw a whole new object.
    guidance_weights: tuple[float, ...] = (1, 4, 1, 2)
    # An edit's *strength* is the factor on its difference from the photo. This is the winner's
    # strength at λ = 1.
    max_strength: float = 1.3
    # Realism is measured under noise whose standard deviation is each of these numbers times the
    # side of the prior's images in pixels. Such noise hides small shapes.
    realism_sigmas: tuple[float, ...] = (1 / 128, 1 / 64)
    # In the ranking, the weight of `_added_error` against the logarithm of the distance.
    realism_weight: float = 12.0
    # Distances under this one are all about as good. It is on the -1..1 scale.
    distance_floor: float = 0.002
    # An edit is rejected if its `_added_error` reaches this, since the prior would undo most of it.
    max_added_error: float = 0.5


DIFFUSION = DiffusionConfig()


class _Attempt(NamedTuple):
    """The result of one diffusion."""

    found_by: str
    unpruned: Tensor
    prune: Pruner  # The function that prunes this edit, at any strength.
    image: Tensor  # The pruned image.
    # A tuple that prefers images that meet the goal (`is_valid`), then those that do so by a safe
    # margin (`is_confident`), then those that keep the held labels (`holds_others`). An unrealistic
    # image counts as not valid.
    rank: Rank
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
        # `additions` is the number of starts that draw a new object on the plain background: the
        # area that has the photo's median colour, away from any object. Such a new object destroys
        # nothing, so it costs no distance, and only realism ranks those results.
        change = (1 - find_plain_background(problem.x)) * change
    return change.square().mean().sqrt() if problem.distance == "l2" else change.abs().mean()


def _prune_and_rate(models: Models, problem: Problem, found_by: str, unpruned: Tensor) -> _Attempt:
    """Prune the result of one diffusion, and rate it by its labels, distance and realism."""
    # A diffusion already draws within the user's mask of editable pixels, so the edit needs no fade
    # at that mask's edge.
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
        for index in range(models.settings.draws)  # the number of starts from the photo
    ]


def _addition_starts(models: Models, problem: Problem) -> list[Start]:
    """Return the starts that draw a new thing on the plain background.

    The list is empty unless `models.settings.additions` asks for such starts, and the goal wants a
    label to be given (the sign +1) and not only to be withheld (-1).
    """
    if not models.settings.additions or not (problem.goal.signs > 0).any():
        return []
    background = find_plain_background(resize_and_quantise(problem.x, models.prior.size))
    start = Start(
        name=_GUIDED,
        photo=problem.x,
        inpaint_mask=background,  # where the prior draws freely
        allowed_mask=background,  # where pixels may change at all
        guidance_weight=max(DIFFUSION.guidance_weights),
    )
    return [start] * models.settings.additions


def _search(models: Models, problem: Problem, on_step: OnStep) -> _Attempt:
    """Run rounds of diffusions until one result is good enough, and return the best of all.

    The guidance ignores the held labels at first. If the goal is met by a safe margin (`is_won`)
    but a held label has flipped, one last round guides the held labels too.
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
        # `held` is +1 or -1 for a label that should stay "yes" or "no", and 0 for any other.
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
    """Sample a new image from pure noise, with no pull toward the photo.

    This is an ablation, which shows the user what happens without the requirement to stay close. It
    is asked for with `problem.distance = None`.
    """

    def at(lam: float) -> Tensor:
        is_guided = lam > 0 and models.classifier.differentiable
        start = Start(
            name=_GUIDED,
            # Mid grey, except where the user's mask protects the photo's pixels.
            photo=problem.confine(0 * problem.x),
            inpaint_mask=1.0,
            guidance_weight=1.0 if is_guided else 0.0,
        )
        # Finishing denoises the image lightly, and rounds it to 8 bits.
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
            # Bisect for the strength whose log-odds correspond to this λ.
            return line_search(models, problem, draw, lam)
        if not stronger_is_better:
            return best.image
        # The fraction runs from 0 at the default λ to 1 at λ = 1.
        return draw(1 + (DIFFUSION.max_strength - 1) * fraction_beyond_default(lam))

    return Solution(best.found_by, at)
