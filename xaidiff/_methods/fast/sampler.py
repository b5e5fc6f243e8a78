"""The fast sampler: the editor's edit, or else the best of several proposals, walked back to λ.

One search serves every λ. docs/method.md walks through it.
"""

import itertools
from collections.abc import Callable
from dataclasses import fields, replace

import torch
from torch import Tensor

from xaidiff._images.pixels import quantise
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.choice import Choice, alternatives, search
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.editing import drafts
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


def _key(scene: Scene) -> tuple[object, ...]:
    return *replace(scene.problem, x=scene.zoom.large).key, *scene.problem.seeds


def _origin(scene: Scene, row: Problem) -> Scene:
    """Where the search starts. A diffusion is slow, so the rows of a sweep share their anchor's."""
    context = scene.context
    if context.editor or row.anchors is None or row.goal.met(context.margins(row.anchors)):
        return scene
    return _scene(context, replace(row, x=row.anchors), scene.settings, scene.on_estimate)


def _sample(scene: Scene, origin: Scene) -> Sample:
    searches, key = scene.context.searches, _key(origin)
    choice: Choice = searches[key]
    winner, image = choice.winner, _from(scene, choice.winner).at(float(scene.problem.lam))
    unchanged = torch.equal(quantise(image), quantise(scene.zoom.large))
    found = Sample(
        image, None if unchanged else winner.candidate.name, (), choice.notes, winner.image
    )
    if not scene.problem.alternatives:
        return found
    if (key, "alternatives") not in searches:
        searches[key, "alternatives"] = alternatives(origin, choice)
    others = (Sample(walk.image, walk.candidate.name) for walk in searches[key, "alternatives"])
    return replace(found, alternatives=tuple(others))


@torch.no_grad()
def sample(context: Context, problem: Problem, steps: int, on_step: OnStep) -> list[Sample]:
    settings = replace(FastSettings.with_overrides(context.settings), steps=steps)
    rows = [problem.rows([index]) for index in range(len(problem.x))]
    scenes = [
        _scene(context, row, settings, _reporter(on_step, index, len(rows), steps))
        for index, row in enumerate(rows)
    ]
    if problem.distance is None:
        return [_anew(scene) for scene in scenes]
    origins = {
        index: _origin(scene, row)
        for index, (scene, row) in enumerate(zip(scenes, rows, strict=True))
        if row.lam > 0 and not row.goal.met(scene.margins)
    }
    new = {key: each for each in origins.values() if (key := _key(each)) not in context.searches}
    for (key, origin), draft in zip(new.items(), drafts(list(new.values())), strict=True):
        context.searches[key] = search(origin, draft)
    return [
        _sample(scenes[index], origins[index]) if index in origins else Sample(row.x, anchor=row.x)
        for index, row in enumerate(rows)
    ]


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
DIFFUSION = replace(
    SAMPLER,
    title="Guided diffusion",
    sample=lambda context, *rest: sample(replace(context, editor=None), *rest),
)
