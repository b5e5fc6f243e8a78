"""Choosing among candidates by equation 11: the closest that is valid and realistic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.fast import editing
from xaidiff._methods.fast.proposals import PROPOSALS, gradient, repaint, spot, steered
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.fast.walk import Walk

_EASIER = 0.9  # of the closer one's strain, under which a larger candidate wins for realism
_SIMPLER = 1.5  # times the distance, within which one number beats a painted edit
_ALIKE = 0.5  # the cosine of two edits' sizes, from which they change the same thing
_ALTERNATIVES, _RETRIES = 2, 3
_PLAINER = "one plain adjustment of the whole picture does as much"
_HIDES = "it adjusts the whole picture, which may only hide what the classifier looks for"
_SHAPES = "its shapes are less like real ones. Fidelity mostly measures fine grain, and may differ"
_LET_GO = "The other labels could not all be held: they go with the target, for this classifier."


@dataclass(frozen=True)
class Choice:
    winner: Walk
    closer: Walk | None = None  # a closer one that it beat
    notes: tuple[str, ...] = ()
    walks: tuple[Walk, ...] = ()  # all that guided diffusion and the adjustments gave, if they ran


def _beats(winner: Walk, closer: Walk, reason: str) -> Choice:
    return Choice(winner, closer, (f"A closer edit was passed over, because {reason}.",))


def _more_realistic(walk: Walk, than: Walk) -> bool:
    this, that = walk.realism, than.realism
    if walk.scene.flat:  # the prior makes no error on a plain ground, so a ratio says nothing
        return this.rejected < _EASIER * that.rejected
    if walk.candidate.gentle != than.candidate.gentle:
        # A new colour strains the prior however real it looks, and a smear often does not.
        gentle, other = (this, that) if walk.candidate.gentle else (that, this)
        if not other.plausible or gentle.disturbance < other.disturbance:
            return walk.candidate.gentle
    calmer = not that.plausible and that.strain > _EASIER and this.disturbance < that.disturbance
    return calmer or this.strain < _EASIER * that.strain


def _cosine(a: Tensor, b: Tensor) -> float:
    return float(torch.cosine_similarity(a.flatten(), b.flatten(), dim=0))


def _is_the_cause(adjusted: Walk, painted: Walk) -> bool:
    """Whether the classifier reads what was adjusted, and has not just lost sight of the image.

    Then the adjustment is far closer than painting, or the painting is a patchy copy of it.
    """
    if adjusted.scene.flat and _more_realistic(painted, adjusted):
        return False  # no drawing has a grey ground or soft edges
    ratio = adjusted.distance / max(painted.distance, 1e-9)
    return ratio <= 1 / _SIMPLER or (
        ratio <= _SIMPLER and _cosine(adjusted.change, painted.change) > _ALIKE / 2
    )


def choose(walks: list[Walk]) -> Choice:
    good = [walk for walk in walks if walk.valid and walk.robust]
    if not good:  # the nearest miss, unless that only got there by wrecking the whole image
        return Choice(max(walks, key=lambda w: (w.valid, not w.candidate.everywhere, w.log_odds)))
    good.sort(key=lambda walk: walk.distance)
    painted = [walk for walk in good if not walk.candidate.everywhere]
    # An adjustment that falls short of the aim is not as close as it seems.
    adjusted = [walk for walk in good if walk.candidate.everywhere and walk.decisive]
    if not painted:
        return Choice((adjusted or good)[0])
    winner, closest = painted[0], min([painted[0], *adjusted], key=lambda walk: walk.distance)
    for other in adjusted:
        if _is_the_cause(other, winner):
            return Choice(other) if other is closest else _beats(other, closest, _PLAINER)
    for other in painted[1:]:
        near = other.distance <= other.scene.settings.farthest * painted[0].distance
        if near and _more_realistic(other, winner):
            winner = other
    if winner.candidate.solid:  # a sticker is close and never realistic: it is the last resort
        drawn = (w for w in painted if not w.candidate.solid and w.realism.plausible)
        winner = next(drawn, winner)
    reason = _HIDES if closest.candidate.everywhere else _SHAPES
    return Choice(winner) if winner is closest else _beats(winner, closest, reason)


def _alike(one: Walk, other: Walk) -> bool:
    spots = one.candidate.solid and other.candidate.solid  # their colours tell them apart
    if spots or one.candidate.everywhere or other.candidate.everywhere:
        a, b = one.change, other.change
    else:
        side = max(one.image.shape[-2:])
        a, b = (blur(walk.change.abs().mean(1), side / 32) for walk in (one, other))
    return _cosine(a, b) > _ALIKE


def _different(choice: Choice, walks: Sequence[Walk]) -> tuple[Walk, ...]:
    winner, kept = choice.winner, [choice.closer] if choice.closer else []
    for walk in sorted(walks, key=lambda each: each.distance):
        limit = walk.scene.settings.farthest * (1 if walk.candidate.everywhere else 2)
        far = walk.distance > limit * winner.distance
        new = not far and not any(walk is each or _alike(walk, each) for each in (winner, *kept))
        if len(kept) < _ALTERNATIVES and new and walk.valid and walk.robust:
            kept.append(walk)
    return tuple(sorted(kept, key=lambda walk: walk.distance))


def _holding(scene: Scene, choice: Choice, walks: list[Walk]) -> Choice:
    """Held labels may cost some closeness, but not a wrecked picture."""
    free = choice.winner

    def holding(among: list[Walk]) -> list[Walk]:
        near = (w for w in among if w.distance <= scene.settings.farthest * free.distance)
        kept = (w for w in near if w.valid and w.robust and w.holds(scene.problem.held))
        fair = (w for w in kept if not w.candidate.everywhere)
        return [w for w in fair if w.realism.plausible or not _more_realistic(free, w)]

    found = holding(walks) or holding(_walked(scene, gradient.propose(scene)))
    return choose(found) if found else replace(choice, notes=(*choice.notes, _LET_GO))


def _walked(scene: Scene, candidates: list[Candidate]) -> list[Walk]:
    return [Walk(scene, candidate) for candidate in candidates]


def _proposed(scene: Scene) -> list[Candidate]:
    found = [candidate for propose in PROPOSALS for candidate in propose(scene)]
    return found or [scene.straight("nothing", scene.x)]


def _gone_on(scene: Scene, begun: Walk) -> list[Walk]:
    rest = scene.after(begun.image)
    ends = _walked(rest, [*gradient.propose(rest), *steered.propose(rest)])
    joined = {f"{begun.candidate.name} and {end.candidate.name}": end.image for end in ends}
    return _walked(scene, [scene.straight(*each, whole=True) for each in joined.items()])


def _finished(scene: Scene, walks: list[Walk]) -> list[Walk]:
    """If nothing is both valid and realistic, go on from an erasure that fell short."""
    begun = [w for w in walks if w.candidate.name == repaint.NAME and not w.robust]
    painted = (w for w in walks if not w.candidate.everywhere)
    if not begun or any(w.robust and w.realism.plausible for w in painted):
        return []
    return _gone_on(scene, begun[0])


def _unheld(scene: Scene) -> Scene:
    return replace(scene, problem=replace(scene.problem, held=0 * scene.problem.held))


def _held(scene: Scene, choice: Choice, walks: list[Walk]) -> Choice:
    """The other labels are held only once that proves necessary."""
    moved = choice.winner.valid and not choice.winner.holds(scene.problem.held)
    return _holding(scene, choice, walks) if moved else choice


def search(scene: Scene, draft: Tensor | None = None) -> Choice:
    """The editor's edit if it is good. Otherwise guided diffusion finishes or replaces it."""
    if draft is None:
        return _diffused(scene)
    walks = []
    for walk in editing.attempts(scene, draft):
        if walk.sound and walk.holds(scene.problem.held):
            return Choice(walk)
        walks.append(walk)
    best = max(walks, key=lambda walk: walk.log_odds)
    if not any(walk.sound for walk in walks) and best.log_odds > scene.start / 2:
        walks += _gone_on(_unheld(scene), best)
    if good := [walk for walk in walks if walk.sound]:
        return _held(scene, Choice(good[0]), walks)
    return _diffused(scene, [best] * best.valid)


def _diffused(scene: Scene, rivals: Sequence[Walk] = ()) -> Choice:
    """Propose, walk back and choose."""
    free = _unheld(scene)
    walks = _walked(free, _proposed(free))
    walks += _finished(free, walks)
    for attempt in range(_RETRIES):
        painted = [walk for walk in walks if not walk.candidate.everywhere]
        done = any(w.valid and (w.robust or attempt == _RETRIES - 1) for w in painted)
        adjusted = any(w.decisive and w.robust for w in walks if w.candidate.everywhere)
        if done or not painted or (adjusted and attempt):
            break
        if attempt == 0:
            walks += _walked(free, spot.propose(free))
        best = max(painted, key=lambda walk: walk.log_odds)
        walks += _walked(free, gradient.go_on(free, best.candidate.name, best.small, attempt))
    return replace(_held(scene, choose([*walks, *rivals]), walks), walks=tuple(walks))


def alternatives(scene: Scene, choice: Choice) -> tuple[Walk, ...]:
    """Other valid edits. Beside the editor's, the first is what guided diffusion finds alone."""
    if not choice.winner.valid:
        return ()
    if not choice.walks:
        other = _diffused(scene)
        good = other.winner.valid and other.winner.robust
        return _different(replace(choice, closer=other.winner if good else None), other.walks)
    walks, free = list(choice.walks), _unheld(scene)
    others = (walk.candidate.name for walk in _different(replace(choice, closer=None), walks))
    if not choice.winner.candidate.everywhere and gradient.NAME not in others:
        walks += _walked(free, gradient.elsewhere(free, choice.winner.small))
    return _different(choice, walks)
