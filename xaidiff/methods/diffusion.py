"""Guided diffusion's path: the best of a few diffused edits, scaled by λ."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.parts import plain_ground
from xaidiff.images.zoom import shrink
from xaidiff.methods.erasing import erased
from xaidiff.methods.noise import Noise
from xaidiff.methods.problem import OnStep, Problem, Solution, line_search
from xaidiff.methods.pruning import finished, pruner
from xaidiff.methods.twin import Start, diffuse
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM

_ROUNDS = 3
_WEIGHTS = (1, 4, 1, 2)  # of the draws' guidance: weak spares the rest, and strong draws a whole
_STRONGEST = 1.3  # times the edit, at λ = 1
_SHAPE_SIGMAS = (1 / 128, 1 / 64)  # times the side: noise that hides small shapes
_BETA = 12  # the weight of the added denoising error, against the logarithm of the distance
_NEAREST = 0.002  # a distance, under which all are about as good
_UNDONE = 0.5  # the added error from which the prior would undo most of an edit


def _added_error(models: Models, x: Tensor, image: Tensor) -> float:
    """The denoising error that an edit adds, over its own squared size, from 0 to 1."""
    sigmas = models.prior.size * x.new_tensor(_SHAPE_SIGMAS)
    before, after = (shrink(each, models.prior.size) for each in (x, image))
    noise = per_image(sigmas) * Noise(range(len(sigmas)), x.device).normal(*before.shape[1:])
    was, now = (
        (models.prior.denoise(z + noise, sigmas) - z).square().mean() for z in (before, after)
    )
    return float(((now - was) / (after - before).square().mean().clamp(min=1e-12)).clamp(0, 1))


def _rank(models: Models, problem: Problem, image: Tensor, counted: Tensor) -> tuple[float, ...]:
    """Equation 11, with the prior's part made explicit. It starts with whether it is usable."""
    change, added = counted * (image - problem.x), _added_error(models, problem.x, image)
    distance = change.square().mean().sqrt() if problem.distance == "l2" else change.abs().mean()
    valid, *merit = problem.merit(models, image)
    return valid and added < _UNDONE, *merit, -math.log(distance + _NEAREST) - _BETA * added


def _anew(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Without closeness, nothing of the photo is kept."""

    def at(lam: float) -> Tensor:
        guided = lam > 0 and models.classifier.differentiable
        blank = Start("", problem.confine(0 * problem.x), inpainted=1.0, weight=float(guided))
        return finished(models, problem, diffuse(models, problem, [blank], on_step))

    return Solution("gradient", at)


def diffusion_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Each further round goes on from the best so far. Other labels are held once one moves."""
    if problem.distance is None:
        return _anew(models, problem, on_step)
    if not models.classifier.differentiable:
        return problem.unchanged
    x, hold, found = problem.x, False, []
    fresh = [Start("gradient", x, weight=_WEIGHTS[n % 4]) for n in range(models.settings.draws)]
    starts = fresh + erased(models, problem)
    # Additions destroy nothing, so only the prior tells them apart.
    counted = 1 - plain_ground(x) if models.settings.additions else torch.ones_like(x)
    if models.settings.additions and (problem.goal.signs > 0).any():
        ground = plain_ground(shrink(x, models.prior.size))
        starts += models.settings.additions * [Start("gradient", x, ground, ground, max(_WEIGHTS))]
    for attempt in range(_ROUNDS):
        posed = replace(problem.reseeded(attempt), held=problem.held * hold)
        for start, draft in zip(starts, diffuse(models, posed, starts, on_step), strict=True):
            prune = pruner(models, problem, draft[None], feathers=False)
            image = prune(draft[None])
            rank = _rank(models, problem, image, counted)
            found.append((rank, start.name, image, draft[None], prune))
        (usable, firmness, holds, _), name, whole, draft, prune = max(found, key=lambda f: f[0])
        if hold or (usable and firmness == 0 and holds):
            break
        hold, starts = bool(usable and firmness == 0), [*fresh[1:], Start(name, whole)]
    if not usable:
        return problem.unchanged

    def scaled(strength: float) -> Tensor:
        return prune(x.lerp(draft, strength).clamp(-1, 1))

    gains = problem.goal_log_odds(models, scaled(_STRONGEST)) > problem.goal_log_odds(models, whole)

    def at(lam: float) -> Tensor:
        if lam < DEFAULT_LAM:
            return line_search(models, problem, scaled, lam)
        further = (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM)
        return scaled(1 + (_STRONGEST - 1) * further) if gains else whole

    return Solution(name, at)
