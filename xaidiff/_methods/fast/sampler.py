"""The fast sampler: diffuse only the edit, and let an unguided twin cancel the prior's errors.

docs/method.md walks through the numbered steps.
"""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.pixels import quantise
from xaidiff._methods.batches import per_image, ramp
from xaidiff._methods.fast.guide import Guide
from xaidiff._methods.fast.opening import by_lam, open_search
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.fast.survey import Survey
from xaidiff._methods.noise import Noise, noise_levels
from xaidiff._methods.problem import Context, Denoise, Margins, OnStep, Problem
from xaidiff._methods.samplers import DEFAULT_LAM, Sampler
from xaidiff._methods.views import random_views

_TWIN_PIXELS = 16 * 64 * 64  # in one batch of twin passes
_PURE_NOISE = 80.0
_PRUNINGS = 20  # in a run, at most: pruned after each of many small steps, no edit would grow
_FIRM = 2.0  # log-odds at the default λ; under them, small changes of view often undo a label
_COARSE_SIGMA = 0.8  # above it the noise decides shapes, and below it texture


def _twin(
    denoise: Denoise, problem: Problem, sigmas: list[float], coarse: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """At each level, the noisy photo and the detail that the prior fails to bring back from it.

    Neither depends on the edit, so the passes run in batches, and once for a whole sweep.
    `coarse` scales the noise that decides shapes: with less, a small prior draws more usual ones.
    """
    if len(set(problem.seeds)) == 1:
        problem = problem.without_repeats()
    x, stream = problem.x, Noise(problem.seeds, problem.x.device)

    def fresh(sigma: float) -> Tensor:
        scale = coarse[: len(x)] if sigma > _COARSE_SIGMA else 1
        return sigma * scale * stream.normal(*x.shape[1:])

    noise, levels = fresh(sigmas[0]), list(pairwise(sigmas))
    together = max(1, _TWIN_PIXELS // x[:, 0].numel())
    for start in range(0, len(levels), together):
        noisy = []
        for now, then in levels[start : start + together]:
            noisy.append(x + noise)
            kept = (then / now) ** 2
            noise = kept * noise + (1 - kept) ** 0.5 * fresh(then)
        batch_sigmas = x.new_tensor(sigmas[start : start + len(noisy)]).repeat_interleave(len(x))
        estimates = denoise(torch.cat(noisy), batch_sigmas).split(len(x))
        yield from ((one, x - estimate) for one, estimate in zip(noisy, estimates, strict=True))


def _kept(edit: Tensor, guide: Guide, sigma: float, step: int) -> tuple[Tensor, Tensor]:
    """Step 5: the share of the edit that closeness lets stay, and where the prior repaints."""
    settings, opening = guide.settings, guide.opening
    size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
    kept = (-settings.shrink / settings.steps * min(1, sigma) * (1 - guide.unmet)).exp()
    due = step * _PRUNINGS // settings.steps > (step - 1) * _PRUNINGS // settings.steps
    if guide.problem.distance == "l1" and due:
        kept = kept * ramp(size / settings.faint) * guide.attended()
    large = ramp(size / settings.repaint) * (1 - opening.textured)
    return opening.free.maximum(kept * opening.room), opening.erased.maximum(large)


@torch.no_grad()
def _attempt(
    denoise: Denoise,
    margins: Margins,
    problem: Problem,
    settings: FastSettings,
    on_step: OnStep,
    survey: Survey | None = None,
) -> Tensor:
    x, close = problem.x, problem.distance is not None
    if close and not problem.lam.any():
        return x
    first = settings.sigma_max if close else _PURE_NOISE
    sigmas = noise_levels(first, settings.sigma_min, settings.steps)
    opening = open_search(denoise, margins, problem, settings, survey)
    guide = Guide(margins, problem, settings, opening)
    gain = settings.gain / settings.steps * per_image(problem.lam / DEFAULT_LAM).clamp(max=1) ** 0.9
    x, edit, repainted, previous = opening.photo, opening.edit, opening.erased, None
    coarse = 1 - (1 - settings.erase_noise) * opening.cooled
    twin = _twin(denoise, replace(problem, x=x), sigmas, coarse)
    levels = zip(pairwise(sigmas), twin, strict=True)
    for step, ((now, then), (noisy_photo, detail)) in enumerate(levels, 1):
        guided = then > 0 and now > settings.unguided_below
        with torch.set_grad_enabled(guided):
            # Step 1: the edited image, as the prior expects it.
            noisy = (noisy_photo + edit).requires_grad_(guided)
            estimate = denoise(noisy, x.new_full((len(x),), now)) + (1 - repainted) * detail
            estimate = problem.confine(estimate.clamp(-1, 1))
            push = gain * now**0.5 * guide.push(estimate, noisy) if guided else 0
        if guided:
            estimate = estimate + opening.sharpening * (estimate - blur(estimate, settings.reach))
        # Step 4: a DDPM step on the edit, of second order where so few steps would blur.
        trend = 0 if previous is None or then == 0 else repainted * (estimate - previous) / 2
        edit, previous = edit.lerp(estimate + trend - x, 1 - (then / now) ** 2) + push, estimate
        if close:
            kept, repainted = _kept(edit, guide, now, step)
            edit = edit * kept
        on_step(step / settings.steps, estimate.detach())
    return problem.confine(x + edit * per_image(problem.lam > 0) if close else x + edit)


def _slack(margins: Margins, problem: Problem, images: Tensor, settings: FastSettings) -> Tensor:
    """The log-odds, over the sampler's views, of the weakest label that goes on.

    A label that goes off does not count: more push spoils a removal.
    """
    stream = Noise(problem.reseeded(0).seeds, images.device)
    views = random_views(quantise(images), settings.views, stream, problem.mirror)
    odds = margins(views).unflatten(0, (len(images), -1)).mean(1)
    return replace(problem.goal, signs=problem.goal.signs.clamp(min=0)).weakest(odds)


@torch.no_grad()
def fast_sample(
    denoise: Denoise,
    margins: Margins,
    problem: Problem,
    settings: FastSettings,
    on_step: OnStep,
    survey: Survey | None = None,
) -> Tensor:
    """A search that falls short goes on from where it got, unless a small λ asked for it.

    The attempt with the survey also firms up a label that has only just come on. The last one
    ignores the survey, in case this image has the label in an unusual place.
    """
    found = reached = _attempt(denoise, margins, problem, settings, on_step, survey)
    further = (survey, None) if survey and settings.survey else (None,)
    unlimited = torch.full_like(problem.lam, torch.inf)
    for number, known in enumerate(further, 2):
        met = problem.goal.met(margins(quantise(found)))
        slack = _slack(margins, problem, found, settings) if known else unlimited
        short = (~met | (slack < _FIRM * by_lam(problem)[:, 0])) & (problem.lam >= DEFAULT_LAM)
        if not short.any():
            break
        again = replace(problem.reseeded(number), x=reached.clamp(-1, 1))
        again = again.rows(short.nonzero()[:, 0].tolist())
        tried = _attempt(denoise, margins, again, settings, lambda *_: on_step(1.0, reached), known)
        better = ~met[short] | (_slack(margins, again, tried, settings) > slack[short])
        won = per_image(again.goal.met(margins(quantise(tried))) & better)
        found = found.index_put((short,), tried.where(won, found[short]))
    return found


def sample(context: Context, problem: Problem, steps: int, on_step: OnStep) -> Tensor:
    models, goal = (context.denoise, context.margins), problem.goal
    settings = replace(FastSettings.with_overrides(context.settings), steps=steps)
    # One of many classes is a whole image, not a thing in a place.
    yes_or_no = goal.multilabel or goal.signs.shape[1] == 2
    survey = Survey(*models, problem.mirror, context.cache) if yes_or_no else None
    return fast_sample(*models, problem, settings, on_step, survey)


SAMPLER = Sampler(
    "Fast",
    sample,
    lambda settings: FastSettings.with_overrides(settings).steps,
    keys=tuple(field.name for field in fields(FastSettings)),
    holds_others=True,
    quick=True,
)
