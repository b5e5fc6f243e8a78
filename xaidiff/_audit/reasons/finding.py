"""From an audit's edits to its reasons. Half of the edits suggest them, and half test them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._audit.reasons import causes, trials
from xaidiff._audit.reasons.causes import Background, Cause, Foreground, Place, Texture, Thing, Tone
from xaidiff._audit.reasons.edits import Edits, by_label, decisions
from xaidiff._audit.reasons.record import METHOD, Reason
from xaidiff._audit.reasons.trials import Share
from xaidiff._audit.reasons.wording import sentence
from xaidiff._audit.store import AuditStore, Item
from xaidiff._engine.engine import Engine
from xaidiff._images.pixels import to_image

_MOST, _SHOWN = 5, 6
_LEAST = 0.1  # the share of decisions that a reason must flip
_APART = 2  # times as many as the rest of the image flips, for the background to be one


def _swapped(engine: Engine, cause: Cause, test: Edits, x: Tensor, said: Tensor) -> Share | None:
    """What real pixels of it flip, where it has a place. `said` are the decisions on `x`."""
    moved = None
    if isinstance(cause, Place):
        moved = trials.swapped(test, x, said, cause.region)
    elif isinstance(cause, Thing):
        moved = trials.transplanted(test, cause.real_masks(test), cause.side())
    return moved and trials.flips(engine, *moved)


def _tested(engine: Engine, edits: Edits, method: int = METHOD) -> Iterator[Reason]:
    """Narrow causes come first, and each later one gets only what they have left."""
    found, test = edits.rows(slice(0, None, 2)), edits.tested
    taken, label = torch.zeros_like(edits.evidence[:1]), engine.classifier.labels[edits.label]

    def trial(cause: Cause) -> list[Reason]:
        other = trials.control(part := cause.part(test))
        # A model that reads the background is upset by a scrambled one too.
        if isinstance(cause, Background) and method > 1:
            other = trials.elsewhere(other, cause.mask(test))
        flips, control = (trials.flips(engine, test, each) for each in (part, other))
        if flips.value < _LEAST or flips.low <= control.high:
            return []
        swapped = _swapped(engine, cause, test, edits.x, -edits.signs)
        return [Reason(0, "", label, cause, edits, flips, control, swapped)]

    for place in causes.places(found):
        for reason in trial(place):
            taken = taken.maximum(place.region)
            yield reason
    moving = trial(Thing(found, taken).settled())
    if ground := trial(Background(found, taken)):
        rest = trials.flips(engine, test, (1 - taken) * test.change - ground[0].cause.part(test))
        rivals = [_APART * rest.value, *(thing.flips_alone for thing in moving)]
        moving = ground if ground[0].flips_alone >= max(rivals) else moving
    if not (moving or taken.any()) and (front := trial(Foreground(found, taken))):
        whole = (trials.flips(engine, test, k(found, taken).part(test)) for k in (Tone, Texture))
        moving = front if all(front[0].flips_alone > each.value for each in whole) else []
    yield from moving
    for kind in (Tone, Texture):
        yield from trial(kind(found, taken, moving[0].cause if moving else None))


def find_reasons(
    engine: Engine, store: AuditStore, items: Sequence[Item], method: int = METHOD
) -> list[Reason]:
    """Strongest first: by real pixels where there are any, since those cannot be adversarial.

    A stored audit names its `method`, so that its reasons come out as they did then.
    """
    labels = by_label(engine, store, items)
    passed = [each for edits in labels for each in _tested(engine, edits, method)]
    ranked = sorted(passed, key=lambda reason: -(reason.swapped or reason.flips).value)[:_MOST]
    return [
        replace(reason, number=number, words=sentence(reason.cause, engine.bundle, method))
        for number, reason in enumerate(ranked, 1)
    ]


def on_real_images(engine: Engine, reason: Reason, x: Tensor, truth: Tensor | None) -> Reason:
    """Add what the folder's own images say. `truth` has their signs, one row an image."""
    cause, label = reason.cause, reason.edits.label
    said, presence = decisions(engine, x)[:, label], cause.presence(x)
    order = presence.argsort(descending=True, stable=True).tolist()
    shown = min(_SHOWN, len(x) // 2)
    most, least = ([to_image(x[i]) for i in rows] for rows in (order[:shown], order[-shown:]))
    reason = replace(reason, most=most, least=least)
    if truth is not None:
        has = presence > trials.threshold(presence)
        accuracy = trials.groups(said == truth[:, label], truth[:, label], has)
        reason = replace(reason, accuracy=accuracy)
    # The edits of one direction had no image with the other answer among them.
    swapped = reason.swapped or _swapped(engine, cause, reason.edits.tested, x, said)
    return replace(reason, swapped=swapped)
