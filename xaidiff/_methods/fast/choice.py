"""Choosing among candidates by equation 11: the closest that is valid and realistic."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.fast.proposals import PROPOSALS, gradient, repaint, spot, steered
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.fast.walk import Walk

_EASIER = 0.9  # of the closer one's strain, under which a larger candidate wins for realism
_SIMPLER = 1.5  # times the distance, within which one number beats a painted edit
_ALIKE = 0.5  # the cosine of two edits' sizes, from which they change the same thing
_ALTERNATIVES, _RETRIES = 2, 3
_LET_GO = "The other labels could not all be held: they go with the target, for this classifier."


@dataclass(frozen=True)
class Choice:
    winner: Walk
    closer: Walk | None = None  # a closer one that it beat
    notes: tuple[str, ...] = ()
    alternatives: tuple[Walk, ...] = ()


def _beats(winner: Walk, closer: Walk, reason: str) -> Choice:
    note = (
        f"The “{closer.candidate.name}” proposal is closer ({closer.distance:.1f} against "
        f"{winner.distance:.1f} grey levels), but “{winner.candidate.name}” {reason}. The closer "
        "one is kept as an alternative."
    )
    return Choice(winner, closer, (note,))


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
            reason = "is one plain adjustment of the whole image"
            return Choice(other) if other is closest else _beats(other, closest, reason)
    for other in painted[1:]:
        near = other.distance <= other.scene.settings.farthest * painted[0].distance
        if near and _more_realistic(other, winner):
            winner = other
    if winner.candidate.solid:  # a sticker is close and never realistic: it is the last resort
        drawn = (w for w in painted if not w.candidate.solid and w.realism.plausible)
        winner = next(drawn, winner)
    return Choice(winner) if winner is closest else _beats(winner, closest, "is more realistic")


def _alike(one: Walk, other: Walk) -> bool:
    spots = one.candidate.solid and other.candidate.solid  # their colours tell them apart
    if spots or one.candidate.everywhere or other.candidate.everywhere:
        a, b = one.change, other.change
    else:
        side = max(one.image.shape[-2:])
        a, b = (blur(walk.change.abs().mean(1), side / 32) for walk in (one, other))
    return _cosine(a, b) > _ALIKE


def _alternatives(choice: Choice, walks: list[Walk]) -> tuple[Walk, ...]:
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


def _finished(scene: Scene, walks: list[Walk]) -> list[Walk]:
    """If nothing is both valid and realistic, go on from an erasure that fell short."""
    begun = [w for w in walks if w.candidate.name == repaint.NAME and not w.robust]
    painted = (w for w in walks if not w.candidate.everywhere)
    if not begun or any(w.robust and w.realism.plausible for w in painted):
        return []
    rest = scene.after(begun[0].image)
    ends = _walked(rest, [*gradient.propose(rest), *steered.propose(rest)])
    joined = {f"{repaint.NAME} and {end.candidate.name}": end.image for end in ends}
    return _walked(scene, [scene.straight(*each, whole=True) for each in joined.items()])


def search(scene: Scene) -> Choice:
    """Propose, walk back and choose. The other labels are held only once that proves necessary."""
    problem = scene.problem
    free = replace(scene, problem=replace(problem, held=0 * problem.held))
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
    choice = choose(walks)
    if choice.winner.valid and not choice.winner.holds(problem.held):
        choice = _holding(scene, choice, walks)
    if not (problem.alternatives and choice.winner.valid):
        return choice
    others = (walk.candidate.name for walk in _alternatives(replace(choice, closer=None), walks))
    if not choice.winner.candidate.everywhere and gradient.NAME not in others:
        walks += _walked(free, gradient.elsewhere(free, choice.winner.small))
    return replace(choice, alternatives=_alternatives(choice, walks))
