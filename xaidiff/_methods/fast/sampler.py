"""The fast sampler: the best of a few proposed edits, walked to the log-odds that λ asks for.

One search serves every λ. docs/method.md walks through it.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace

import torch
from torch import Tensor

from xaidiff._images.pixels import quantise
from xaidiff._methods.fast.adjustments import NAMES, adjusted
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.editing import drafts
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.fast.search import alternatives, search
from xaidiff._methods.fast.settings import RETIRED, FastSettings
from xaidiff._methods.fast.walk import Walk
from xaidiff._methods.problem import Context, OnStep, Problem, Sample
from xaidiff._methods.samplers import Sampler

_HIDES = "An adjustment of the whole picture may only hide what the classifier looks for."
_LET_GO = "The other labels could not all be held: they go with the target, for this classifier."


def _reporter(on_step: OnStep, row: int, rows: int, steps: int) -> Callable[[Tensor], None]:
    """How many rounds will run is not known, so each takes a share of what is left."""
    taken = itertools.count(1)
    return lambda estimate: on_step((row + 1 - 0.3 ** (next(taken) / steps)) / rows, estimate)


def _anew(scene: Scene) -> Sample:
    """Without closeness, nothing of the photo is kept."""
    weight = float(bool(scene.problem.lam > 0) and scene.context.differentiable)
    blank = scene.zoom.confine(0 * scene.photo)
    image = diffuse(scene, [Start("", blank, inpainted=1.0, weight=weight)])
    return Sample(image, "gradient" if weight else None)


def _notes(scene: Scene, walks: Sequence[Walk], image: Tensor) -> Iterator[str]:
    """About the image that is shown, at its own λ."""
    (winner, *others), problem = walks, scene.problem
    if winner.candidate.name in NAMES:
        yield f"No local edit came near this one. {_HIDES}"
    elif adjustment := next((walk for walk in others if walk.candidate.name in NAMES), None):
        other = adjustment.at(float(problem.lam))
        closer = winner.distance(other) < winner.distance(image)
        if closer and problem.goal.met(scene.margins_of(other)):
            yield f"With less change, {adjustment.candidate.name} wins the label too. {_HIDES}"
    margins = winner.margins if torch.equal(image, winner.image) else scene.margins_of(image)
    if (problem.held * margins < 0).any():
        yield _LET_GO


def _sample(scene: Scene) -> Sample:
    searches, problem, lam = scene.context.searches, scene.problem, float(scene.problem.lam)
    walks: list[Walk] = searches.get(scene.key, []) if lam else []
    if not walks or torch.equal(image := walks[0].at(lam), quantise(scene.photo)):
        return Sample(scene.photo)
    if problem.alternatives and (scene.key, "others") not in searches:
        searches[scene.key, "others"] = alternatives(walks[0].scene, walks)
    others = searches[scene.key, "others"] if problem.alternatives else ()
    return Sample(
        image,
        walks[0].candidate.name,
        tuple(Sample(walk.at(lam), walk.candidate.name) for walk in others),
        () if problem.is_way_back else tuple(_notes(scene, walks, image)),
    )


@torch.no_grad()
def sample(context: Context, problem: Problem, steps: int, on_step: OnStep) -> list[Sample]:
    settings = replace(FastSettings.with_overrides(context.settings), steps=steps)
    count = len(problem.x)
    scenes = [
        Scene(context, *row.shrunk(context), settings, _reporter(on_step, index, count, steps))
        for index, row in enumerate(problem.rows([i]) for i in range(count))
    ]
    if problem.distance is None:
        return [_anew(scene) for scene in scenes]
    unknown = (each for each in scenes if each.problem.lam > 0 and each.key not in context.searches)
    new = {each.key: each for each in unknown if not each.problem.goal.met(each.margins)}
    for (key, scene), draft in zip(new.items(), drafts(list(new.values())), strict=True):
        context.searches[key] = search(scene, draft)
    return [_sample(scene) for scene in scenes]


def sufficient_adjustments(context: Context, row: Problem) -> dict[str, float]:
    """The whole-image adjustments that reach the goal alone, and their distances."""
    settings = FastSettings.with_overrides(context.settings)
    walks = adjusted(Scene(context, *row.shrunk(context), settings, lambda _: None))
    return {walk.candidate.name: walk.distance(walk.image) for walk in walks if walk.usable}


SAMPLER = Sampler(
    "Fast",
    sample,
    lambda settings: FastSettings.with_overrides(settings).steps,
    keys=(*(field.name for field in fields(FastSettings)), *RETIRED),
    holds_others=True,
    quick=True,
    needs_gradient=False,
)
DIFFUSION = replace(
    SAMPLER,
    title="Guided diffusion",
    sample=lambda context, *rest: sample(replace(context, editor=None), *rest),
)
