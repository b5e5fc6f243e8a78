"""From model-ready images to samples, a batch at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._engine.placement import Models
from xaidiff._errors import InputError
from xaidiff._images.pixels import quantise, to_image
from xaidiff._methods.adversarial import attack
from xaidiff._methods.definitions import DEFINITIONS, Solvers
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Context, Problem, Sample
from xaidiff._methods.samplers import find_sampler
from xaidiff._results import OnProgress, Progress
from xaidiff._settings import Settings

SAMPLING_SHARE = 0.9  # of the progress bar


@dataclass(frozen=True)
class Case:
    """One explanation to make. Cases in a batch may differ in image, target, λ and seed."""

    x: Tensor
    settings: Settings
    alternatives: bool = True  # whether to look for them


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
        alternatives=cases[0].alternatives,
    )


def generate(
    models: Models,
    context: Context,
    problem: Problem,
    settings: Settings,
    kinds: Sequence[str],
    on_progress: OnProgress | None,
) -> dict[str, list[Sample]]:
    """The 8-bit images of each kind, one row a case. Kinds come in the order of a result."""
    sampled = [kind for kind in kinds if kind not in ("original", "adversarial")]

    def report(kind: str, done: float, images: Tensor) -> None:
        if on_progress:
            fraction = SAMPLING_SHARE * (sampled.index(kind) + done) / len(sampled)
            on_progress(Progress(kind, fraction, to_image(images[0])))

    def sample(kind: str, problem: Problem) -> list[Sample]:
        assert settings.steps is not None
        sampler, on_step = find_sampler(settings.method), functools.partial(report, kind)
        samples = sampler.sample(context, problem, settings.steps, on_step)
        if not all(each.image.isfinite().all() for each in samples):
            raise InputError("The classifier's gradient is NaN or infinite. Try 'xaidiff check'.")
        on_step(1.0, samples[0].image)
        return [replace(each, image=quantise(each.image)) for each in samples]

    def pixel_attack(problem: Problem) -> Tensor:
        return attack(models.classifier.margins, problem) if context.differentiable else problem.x

    found = {"original": [Sample(x) for x in problem.x.split(1)]}
    for kind in kinds:
        if kind != "original":
            solvers = Solvers(functools.partial(sample, kind), pixel_attack, models.margins)
            found[kind] = DEFINITIONS[kind](solvers, problem, found)
    return found


def on_cpu(sample: Sample) -> Sample:
    others = tuple(map(on_cpu, sample.alternatives))
    return replace(sample, image=sample.image.cpu(), alternatives=others, anchor=None)
