"""From model-ready images to measured examples, a batch at a time."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff._engine.placement import Models
from xaidiff._errors import InputError
from xaidiff._images.pixels import quantise, to_image
from xaidiff._methods.adversarial import attack
from xaidiff._methods.definitions import DEFINITIONS, Solvers
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Context, Problem
from xaidiff._methods.samplers import find_sampler
from xaidiff._metrics.meter import Meter
from xaidiff._results import Example, OnProgress, Progress
from xaidiff._settings import Settings

_SAMPLING_SHARE = 0.9  # of the progress bar


@dataclass(frozen=True)
class Case:
    """One explanation to make. Cases in a batch may differ in image, target, λ and seed."""

    x: Tensor
    settings: Settings


def pose(models: Models, cases: Sequence[Case], mask: Tensor | None, mirror: bool) -> Problem:
    x, shared = torch.stack([case.x for case in cases]).to(models.device), cases[0].settings
    goal = Goal.of([case.settings.target for case in cases], models.classifier, models.device)
    return Problem(
        x,
        goal,
        held=goal.others(models.margins(x)) * bool(shared.hold_others),
        lam=x.new_tensor([case.settings.lam for case in cases]),
        seeds=[case.settings.seed for case in cases],
        distance=shared.distance,
        mask=None if mask is None else mask.to(models.device),
        mirror=mirror,
    )


def generate(
    models: Models,
    context: Context,
    problem: Problem,
    settings: Settings,
    kinds: Sequence[str],
    on_progress: OnProgress | None,
) -> dict[str, Tensor]:
    """The 8-bit images of each kind, one row a case. Kinds come in the order of a result."""
    sampled = [kind for kind in kinds if kind not in ("original", "adversarial")]

    def report(kind: str, done: float, images: Tensor) -> None:
        if on_progress:
            fraction = _SAMPLING_SHARE * (sampled.index(kind) + done) / len(sampled)
            on_progress(Progress(kind, fraction, to_image(images[0])))

    def sample(kind: str, problem: Problem) -> Tensor:
        assert settings.steps is not None
        sampler, on_step = find_sampler(settings.method), functools.partial(report, kind)
        images = sampler.sample(context, problem, settings.steps, on_step)
        if not images.isfinite().all():
            raise InputError("The classifier's gradient is NaN or infinite. Try 'xaidiff check'.")
        on_step(1.0, images)
        return quantise(images)

    found, pixel_attack = (
        {"original": problem.x},
        functools.partial(attack, models.classifier.margins),
    )
    for kind in kinds:
        if kind != "original":
            solvers = Solvers(functools.partial(sample, kind), pixel_attack, models.margins)
            found[kind] = DEFINITIONS[kind](solvers, problem, found)
    return found


def measure(
    models: Models,
    cases: Sequence[Case],
    images: Mapping[str, Tensor],
    on_progress: OnProgress | None,
) -> list[dict[str, Example]]:
    """The examples of each case, from the images that `generate` made for it."""
    meter, measured = Meter(models.classifier, models.prior), []
    for row, case in enumerate(cases):
        mine = {kind: batch[row].to(models.device) for kind, batch in images.items()}
        goal = Goal.of([case.settings.target], models.classifier, models.device)
        measured.append(meter.examples(mine, goal, case.settings.distance))
        if on_progress:
            left = (1 - _SAMPLING_SHARE) * (1 - (row + 1) / len(cases))
            on_progress(Progress("measuring", 1 - left, None))
    return measured
