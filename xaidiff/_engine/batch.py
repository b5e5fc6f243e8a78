"""From model-ready images to samples, a batch at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._engine.placement import Models
from xaidiff._errors import InputError
from xaidiff._images.pixels import luma, quantise, to_image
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
    alternatives: bool = False  # whether to look for them
    given: Sample | None = None  # a counterfactual that was found earlier, in place of a search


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


def _finished(sample: Sample, grey: bool) -> Sample:
    image = quantise(luma(sample.image).expand_as(sample.image) if grey else sample.image)
    others = tuple(_finished(other, grey) for other in sample.alternatives)
    return replace(sample, image=image, alternatives=others)


def generate(
    models: Models,
    context: Context,
    problem: Problem,
    cases: Sequence[Case],
    kinds: Sequence[str],
    on_progress: OnProgress | None,
) -> dict[str, list[Sample]]:
    """The 8-bit images of each kind, one row a case. Kinds come in the order of a result."""
    # A grey classifier sees no colour, so whatever colour a grey photo gets is the prior's.
    grey = models.classifier.channels == 1 and bool((problem.x == problem.x[:, :1]).all())
    settings = cases[0].settings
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
        return [_finished(each, grey) for each in samples]

    def pixel_attack(problem: Problem) -> Tensor:
        if not context.differentiable:
            return problem.x
        if (key := ("attack", *problem.key)) not in context.searches:
            seen = replace(problem, x=problem.x[:, :1]) if grey else problem
            context.searches[key] = attack(context.margins, seen, context.typical(problem.goal))
        return context.searches[key]

    found = {"original": [Sample(x) for x in problem.x.split(1)]}
    if given := [case.given for case in cases if case.given]:
        found["counterfactual"] = [replace(s, image=s.image.to(models.device)) for s in given]
    for kind in kinds:
        if kind not in found:
            solvers = Solvers(functools.partial(sample, kind), pixel_attack, models.margins)
            found[kind] = DEFINITIONS[kind](solvers, problem, found)
    return found


def on_cpu(sample: Sample) -> Sample:
    others = tuple(map(on_cpu, sample.alternatives))
    return replace(sample, image=sample.image.cpu(), alternatives=others)
