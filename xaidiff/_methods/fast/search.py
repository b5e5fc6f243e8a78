"""Proposing edits, round by round, until one is good."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.resizing import resize
from xaidiff._methods.fast import editing
from xaidiff._methods.fast.adjustments import adjusted
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.erasing import erased
from xaidiff._methods.fast.pruning import earning_mask
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.fast.walk import Walk

_ROUNDS, _ALTERNATIVES = 3, 2
_FAINTER, _BOLD = (0.4, 1.3), 2  # strengths; and the boldest edit to fade, times `repaint`
_ALIKE = 0.5  # the cosine of two edits' sizes, from which they change the same thing
_FARTHEST = 1.8  # an alternative's score above the winner's


def _guide(scene: Scene) -> str:
    return "steered" if scene.context.steer else "gradient"


def _diffused(scene: Scene, starts: Sequence[Start], attempt: int, hold: bool) -> list[Walk]:
    problem = replace(scene.problem.reseeded(attempt), held=scene.problem.held * hold)
    images = diffuse(replace(scene, problem=problem), starts).split(1)
    walks = []
    for start, image in zip(starts, images, strict=True):
        edit = scene.straight(start.name, scene.photo.lerp(image, earning_mask(scene, image)))
        walks.append(whole := Walk(scene, edit))
        # Guidance overshoots, so less of an edit competes too. But less of a new shape is a ghost.
        if start.photo is scene.photo and _size(whole).max() < _BOLD * scene.settings.repaint:
            walks.append(Walk(scene, replace(edit, strengths=_FAINTER)))
    return walks


def _stands(walk: Walk) -> bool:
    """Finished, a wide edit of the editor's would pay for its width what it pays as fragile."""
    return walk.candidate.name == editing.NAME and walk.usable and walk.holds and walk.width == 1


def _rounds(scene: Scene, draft: Tensor | None, walks: list[Walk]) -> Iterator[list[Walk]]:
    """Each round sees the `walks` so far. Other labels are held once that proves necessary."""
    if draft is not None:
        yield from ([walk] for walk in editing.attempts(scene, draft))
        if any(map(_stands, walks)):
            return
    edited, guide, erasing_tried = any(walk.robust for walk in walks), _guide(scene), False
    for attempt in range(_ROUNDS if scene.context.differentiable or scene.context.steer else 0):
        hold = any(walk.robust for walk in walks)
        best = max(walks, key=lambda walk: (walk.robust, walk.log_odds), default=None)
        near = best is not None and best.log_odds > scene.start / 2
        # An editor's edit that has gone half of the way is finished before any is begun anew.
        anew = not edited and (attempt > 0 or not near)
        starts = [Start(guide, scene.photo)] * scene.settings.draws * anew
        if anew and not erasing_tried:
            starts, erasing_tried = starts + erased(scene), True
        if best and (attempt or near):
            name = " and ".join(dict.fromkeys([*best.candidate.name.split(" and "), guide]))
            starts.append(Start(name, best.image))
        yield _diffused(scene, starts, attempt, hold)
        if hold:
            return


def search(scene: Scene, draft: Tensor | None = None) -> list[Walk]:
    """The usable edits, best first. `draft` is the editor's first pass, if it serves."""
    walks: list[Walk] = []
    for more in _rounds(scene, draft, walks):
        walks += more
        if any(walk.robust and walk.holds for walk in more):
            break
    edits = [walk for walk in walks if walk.candidate.name.startswith(editing.NAME)]
    if not any(walk.robust or _stands(walk) for walk in edits):
        walks += adjusted(scene)
    return sorted((walk for walk in walks if walk.usable), key=lambda walk: walk.score)


def _size(walk: Walk) -> Tensor:
    change = (walk.image - walk.scene.photo).abs().mean(1, keepdim=True)
    return blur(change, max(change.shape[2:]) / 32)


def _elsewhere(scene: Scene, found: Walk) -> list[Walk]:
    """Another cause, outside the region of an edit.

    That edit is first reversed: a classifier that takes the stronger of two cues has no gradient
    for the weaker.
    """
    outside = (_size(found) < _size(found).max() / 20).float()
    if not scene.context.differentiable or outside.mean() < 0.5:
        return []
    photo = scene.photo.lerp(found.image, -0.5).clamp(-1, 1)
    allowed = resize(outside, (scene.problem.x.shape[-1],) * 2)
    image = diffuse(scene, [Start("", photo, allowed=allowed)])
    kept = earning_mask(scene, image := scene.photo.lerp(image, outside))
    return [Walk(scene, scene.straight(_guide(scene), scene.photo.lerp(image, kept)))]


def alternatives(scene: Scene, walks: Sequence[Walk]) -> list[Walk]:
    """Robust edits that change something else. Beside the editor's, the best without it is one."""
    winner, *others = walks
    if winner.candidate.name.startswith(editing.NAME):
        kept = [walk for walk in search(scene)[:1] if walk.robust]
        others = adjusted(scene)
    else:
        kept, others = [], others + _elsewhere(scene, winner)
    for walk in sorted((each for each in others if each.robust), key=lambda each: each.score):
        sizes = (_size(each).flatten() for each in (winner, *kept))
        alike = any(torch.cosine_similarity(_size(walk).flatten(), s, 0) > _ALIKE for s in sizes)
        if not alike and walk.score < winner.score + _FARTHEST:
            kept.append(walk)
    return sorted(kept[:_ALTERNATIVES], key=lambda walk: walk.distance(walk.image))
