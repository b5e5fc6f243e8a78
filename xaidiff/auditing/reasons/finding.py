"""From real images to a model's reasons. Half of the images suggest them, and half test them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.auditing.reasons.images import Images
from xaidiff.auditing.reasons.properties import Property, properties
from xaidiff.auditing.reasons.regions import SMALL, Border, Part, Region, parts, places
from xaidiff.auditing.shares import Share
from xaidiff.images.pixels import quantise
from xaidiff.utils.progress import progress

Cue = Region | Property
Evidence = Callable[[int, Sequence[int]], Tensor | None]  # a label and rows -> their edits' map

FEWEST = 8  # images with an answer, and as many with another
MOST_ANSWERS = 14  # that are looked at
_COMPARED = 96  # images that describe each
_SWAPS = (16, 60)  # of a candidate, in each half
_TESTS, _REASONS = 14, 6
_COMMON = 0.2  # the share of a side's images that must show a candidate
_LARGEST = 0.7  # of the area: with more, the image is simply another one
_PART_WEIGHT = 0.75
_LEAST = 0.1  # the share of decisions that a reason must flip
_NONE, _UNKNOWN = torch.zeros(0), Share(0, 0, 1, 0)


class Side(NamedTuple):
    """An answer: a class, or the yes or the no of a label."""

    label: int
    sign: int

    def of(self, signs: Tensor) -> Tensor:
        return signs[:, self.label] == self.sign


@dataclass(frozen=True)
class Trial:
    """A cue moved from donors on its side into images that are not."""

    cue: Cue
    side: Side
    rows: Tensor
    donors: Tensor
    area: float  # its mean share of the image; 0 for a property
    spared: Sequence[Region]
    flipped: Tensor = _NONE  # for each swap, whether it gave the side's answer
    control: Share = _UNKNOWN

    @property
    def flips(self) -> Share:
        return Share.among(self.flipped)


def _promise(trial: Trial) -> float:
    """The order of the tests. The first of two that overlap wins, so a needless rest must cost.

    A place or a border goes before a part that does as well: it has the whole of a mark.
    """
    weight = _PART_WEIGHT if isinstance(trial.cue, Part) else 1
    return weight * trial.flips.value / max(trial.area, SMALL / 2) ** 0.5


@dataclass(frozen=True)
class ReasonSearch:
    images: Images
    decisions: Callable[[Tensor], Tensor]  # images -> +1 or -1 for each label
    said: Tensor  # the decisions on the images
    multilabel: bool

    def half(self, which: int, wanted: Tensor | None = None) -> Tensor:
        """Images with one answer go to the halves in turn, so that a rare answer is in both."""
        answers = self.said.unique(dim=0, return_inverse=True)[1]
        rows = answers.argsort(stable=True)[which::2].sort().values
        return rows if wanted is None else rows[wanted[rows]]

    def moved(self, trial: Trial, sources: Tensor) -> Tensor:
        """The trial's images with the cue, or the donors' place, as it is in the sources."""
        cue, images, x = trial.cue, self.images, self.images[trial.rows]
        if isinstance(cue, Property):
            new, mask = cue.moved(x, images[sources]), torch.ones(())
        else:
            new, mask = images[sources], cue.mask(images, trial.donors)
        for other in trial.spared:
            mask = mask * (1 - other.mask(images, trial.rows).maximum(other.mask(images, sources)))
        return quantise(x.lerp(new, mask))

    def flips(self, trial: Trial, sources: Tensor) -> Tensor:
        return trial.side.of(self.decisions(self.moved(trial, sources)))

    def trial(self, cue: Cue, side: Side, half: int, known: Sequence[Trial] = ()) -> Trial | None:
        """None if the side seldom shows it. A region gets no credit for covering a small reason."""
        on_side = side.of(self.said)
        donors = self.half(half, on_side & cue.has(self.images))
        rows = self.half(half, ~on_side)[: _SWAPS[half]]
        if not len(rows) or len(donors) <= _COMMON * len(self.half(half, on_side)):
            return None
        donors = donors[torch.arange(len(rows)) % len(donors)]
        area, spared = 0.0, []
        if isinstance(cue, Region):
            area = float(cue.mask(self.images, donors).mean())
            spared = [old.cue for old in known if isinstance(old.cue, Region) and old.area <= SMALL]
        if area > _LARGEST:
            return None
        trial = Trial(cue, side, rows, donors, area, spared)
        return replace(trial, flipped=self.flips(trial, donors))

    def answers(self, label: int) -> list[Side]:
        """Each image's answer to the question that a label belongs to."""
        if self.multilabel:
            return [Side(label, int(sign)) for sign in self.said[:, label]]
        return [Side(index, 1) for index in self.said.argmax(1).tolist()]

    def sides(self, labels: Sequence[int]) -> list[Side]:
        """The answers that enough images get, and enough do not."""
        signs = (1, -1) if self.multilabel else (1,)
        every = [Side(label, sign) for label in labels for sign in signs]
        counts = {side: int(side.of(self.said).sum()) for side in every}
        rarer = {side: min(count, len(self.said) - count) for side, count in counts.items()}
        testable = [side for side in every if rarer[side] >= FEWEST]
        return sorted(testable, key=lambda side: -rarer[side])[:MOST_ANSWERS]

    def candidates(self, side: Side, evidence: Evidence) -> Iterator[Cue]:
        """Those that come from comparing a side with the other images."""
        on_side = side.of(self.said)
        ours, others = (self.half(0, each)[:_COMPARED] for each in (on_side, ~on_side))
        if min(len(ours), len(others)) > 1:
            heat = evidence(side.label, [*ours.tolist(), *others.tolist()])
            yield from properties(self.images[ours], self.images[others])
            yield from places(self.images[ours], self.images[others], heat)

    def repeats(self, new: Trial, known: Trial) -> bool:
        """Whether a candidate is mostly a known reason, or the other way round."""
        if self.multilabel and new.side.label != known.side.label:
            return False
        if isinstance(new.cue, Property) or isinstance(known.cue, Property):
            return type(new.cue) is type(known.cue) and new.cue.kind == known.cue.kind
        rows = torch.cat([new.donors[: _SWAPS[0]], known.donors[: _SWAPS[0]]])
        first, second = new.cue.mask(self.images, rows), known.cue.mask(self.images, rows)
        return bool(first.minimum(second).sum() > min(first.sum(), second.sum()) / 2)

    def tested(self, screened: Trial, known: Sequence[Trial]) -> Trial | None:
        """The one test. The control takes from the next image with the same answer."""
        if not (trial := self.trial(screened.cue, screened.side, 1, known)):
            return None
        twice = 2 * self.answers(trial.side.label)
        alike = torch.tensor([twice.index(twice[row], row + 1) for row in trial.rows.tolist()])
        control = Share.among(self.flips(trial, alike % len(self.said)))
        has_passed = trial.flips.value >= _LEAST and trial.flips.low > control.high
        return replace(trial, control=control) if has_passed else None

    def strength(self, trial: Trial, found: Sequence[Trial]) -> float:
        """A region flips more the larger it is, and brings the donor's properties along.

        So it loses what they flip without it. One that works only through the region takes nothing.
        """
        excess = trial.flips.value - trial.control.value - trial.area
        if isinstance(trial.cue, Property):
            return excess
        is_pair = self.said.shape[1] == 2 and not self.multilabel
        rivals = [each for each in found if is_pair or each.side.label == trial.side.label]
        outside = [replace(e, spared=[trial.cue]) for e in rivals if isinstance(e.cue, Property)]
        carried = [Share.among(self.flips(e, e.donors)).value - e.control.value for e in outside]
        return excess - max([0, *carried])

    def passing(self, promising: Sequence[Trial], known: Sequence[Trial]) -> list[Trial]:
        """The candidates that pass and repeat no other, strongest first."""
        found = list(known)
        new = (each for each in promising if not any(self.repeats(each, old) for old in found))
        for trial in itertools.islice(new, _TESTS):
            if passed := self.tested(trial, found):
                found.append(passed)
        return sorted(found[len(known) :], key=lambda each: -self.strength(each, found))

    def reasons(
        self, sides: Sequence[Side], centres: Tensor | None, evidence: Evidence
    ) -> list[Trial]:
        """A large one may hold wanted and unwanted parts, so those follow if there is room."""
        shared = [Border(), *(() if centres is None else parts(self.images, centres))]
        pairs = [(cue, s) for s in sides for cue in (*shared, *self.candidates(s, evidence))]
        tried = (self.trial(cue, side, 0) for cue, side in progress(pairs, "Trying candidates"))
        promising = [each for each in tried if each and each.flips.value >= _LEAST]
        promising.sort(key=_promise, reverse=True)
        found = self.passing(promising, ())
        if len(found) < _REASONS:
            large = [each for each in found if each.area > SMALL]
            small = (each for each in promising if 0 < each.area <= SMALL)
            inner = [each for each in small if any(self.repeats(each, whole) for whole in large)]
            found += self.passing(inner, [each for each in found if each.area <= SMALL])
        return found[:_REASONS]
