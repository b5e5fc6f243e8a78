"""The fast sampler: propose edits, walk each back to λ's aim, and choose one.

One search serves every λ. docs/method.md walks through it.
"""

import itertools
from collections.abc import Callable
from dataclasses import fields, replace

import torch
from torch import Tensor

from xaidiff._images.pixels import quantise
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.choice import Choice, search
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.guidance import Guidance
from xaidiff._methods.fast.proposals import adjust
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.fast.walk import Walk
from xaidiff._methods.problem import Context, OnStep, Problem, Sample
from xaidiff._methods.samplers import Sampler


def _scene(
    context: Context, row: Problem, settings: FastSettings, on_estimate: Callable[[Tensor], None]
) -> Scene:
    return Scene(context, *row.shrunk(context), settings, on_estimate)


def _reporter(on_step: OnStep, row: int, rows: int, steps: int) -> Callable[[Tensor], None]:
    """How many proposals will run is not known, so each takes a share of what is left."""
    taken = itertools.count(1)
    return lambda estimate: on_step((row + 1 - 0.3 ** (next(taken) / steps)) / rows, estimate)


def _anew(scene: Scene) -> Sample:
    """Without closeness, nothing of the photo is kept."""
    start = Start(scene.x, edit=-scene.x, inpainted=1.0, weight=float(scene.problem.lam > 0))
    if not scene.context.differentiable:
        start = replace(start, weight=0)
    image = diffuse(scene, start, Guidance(scene, 2 * scene.settings.log_odds))
    return Sample(scene.zoom.anew(image), "gradient" if start.weight else None)


def _from(scene: Scene, walk: Walk) -> Walk:
    """The walk of a search that began at a nearby image, so that it ends where that one does."""
    offset, candidate = scene.zoom.large - walk.scene.zoom.large, walk.candidate

    def path(strengths: Tensor) -> Tensor:
        return candidate.path(strengths) + per_image((1 - strengths).clamp(min=0)) * offset

    return Walk(scene, replace(candidate, path=path)) if offset.any() else walk


def _sample(scene: Scene, choice: Choice) -> Sample:
    winner, image = choice.winner, _from(scene, choice.winner).at(float(scene.problem.lam))
    others = tuple(Sample(walk.image, walk.candidate.name) for walk in choice.alternatives)
    name = (
        None if torch.equal(quantise(image), quantise(scene.zoom.large)) else winner.candidate.name
    )
    return Sample(image, name, others, choice.notes, anchor=winner.image)


@torch.no_grad()
def sample(context: Context, problem: Problem, steps: int, on_step: OnStep) -> list[Sample]:
    settings = replace(FastSettings.with_overrides(context.settings), steps=steps)
    choices: dict[tuple[object, ...], Choice] = {}
    samples = []
    for index in range(len(problem.x)):
        row, on_estimate = problem.rows([index]), _reporter(on_step, index, len(problem.x), steps)
        scene = _scene(context, row, settings, on_estimate)
        if problem.distance is None:
            samples.append(_anew(scene))
        elif row.lam == 0 or row.goal.met(scene.margins):
            samples.append(Sample(row.x, anchor=row.x))
        else:
            unmet = row.anchors is not None and not row.goal.met(context.margins(row.anchors))
            anchor = row.anchors if unmet and row.anchors is not None else row.x
            key = *row.seeds, *(t.cpu().numpy().tobytes() for t in (anchor, row.goal.signs))
            if key not in choices:
                start = _scene(context, replace(row, x=anchor), settings, on_estimate)
                choices[key] = search(start)
            samples.append(_sample(scene, choices[key]))
    return samples


def sufficient_adjustments(context: Context, row: Problem) -> dict[str, float]:
    """The whole-image adjustments that reach the goal alone, and their distances."""
    scene = _scene(context, row, FastSettings.with_overrides(context.settings), lambda _: None)
    walks = (Walk(scene, candidate) for candidate in adjust.propose(scene))
    return {walk.candidate.name: walk.distance for walk in walks if walk.valid}


SAMPLER = Sampler(
    "Fast",
    sample,
    lambda settings: FastSettings.with_overrides(settings).steps,
    keys=tuple(field.name for field in fields(FastSettings)),
    holds_others=True,
    quick=True,
    needs_gradient=False,
)
