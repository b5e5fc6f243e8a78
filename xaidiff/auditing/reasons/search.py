"""Search real images for a classifier's reasons, and test each one against a control.

An *answer* is a class, or the yes or the no of one label of a *multilabel* classifier (which has
independent yes/no labels). A *cue* is something that can be moved between images: a `Region`, whose
pixels are pasted, or a `Property` of the whole image, such as blur. A region is a `Part` (a kind of
content, wherever it lies), a place (fixed pixels) or a `Border` (lines of one colour at the edges).
A cue is a *reason* for an answer if moving it from *donors*, which get that answer, into
*recipients*, which do not, makes the recipients get it.

`auditing.audit` runs the search, to tell a user what their classifier relies on. The images are
split in two, so that no cue is tested on the images that suggested it:

1. On the discovery half, collect candidate cues for each answer, and try each on a few recipients.
2. Order the candidates by `flip_rate / sqrt(area)`. The *flip rate* is the share of the recipients
   that get the answer, and the *area* is the share of an image that the cue covers.
3. On the test half, try the best of them once more, skipping any that overlaps an accepted reason.
   In the *control*, the same pixels or property come from an image with the recipient's own answer,
   so it shows how often the mere act of pasting flips a prediction. A candidate passes if its flip
   rate is high enough, and its 95% interval lies wholly above the control's.
4. Rank the reasons by `flip rate - control's flip rate - area`.

Predictions are *signs*: (images, labels) tensors with +1 for each label that the classifier gives,
and -1 for the others. *Rows* are indices into the `ImageSet`, which holds the images in memory.
Images run from -1 to 1. A `Share` is a proportion (`value`) with its 95% interval (`low`, `high`),
measured on `of` images. A *mark* is a small region, such as a watermark.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.properties import Property, find_properties
from xaidiff.auditing.reasons.regions import REGIONS, Border, Part, Region, find_parts, find_places
from xaidiff.auditing.shares import Share
from xaidiff.images.pixels import quantise
from xaidiff.utils.progress import progress

Cue = Region | Property

# (a label's index, some rows) -> a (height, width) heat map of the pixels that mattered when a
# generative network edited those images to change that label, or None if there are no such edits.
# The map only suggests places, which are then tested.
EvidenceSource = Callable[[int, Sequence[int]], Tensor | None]


@dataclass(frozen=True)
class ReasonSearchConfig:
    """The sizes and the thresholds of the search."""

    # An answer is searched only if this many images get it, and as many do not.
    min_images_per_side: int = 8
    # The most answers that are searched.
    max_answers: int = 14
    # The most images with an answer, and the most without, that are compared to find candidates.
    compared_images: int = 96
    # The most recipients on which a candidate is tried in the discovery half.
    discovery_recipients: int = 16
    # The most recipients in the test half.
    test_recipients: int = 60
    # A candidate must be present in more than this share of the images with its answer.
    min_prevalence: float = 0.2
    # The largest share of an image that a region may cover. Pasting a larger region would simply
    # replace the image.
    max_area: float = 0.7
    # The share of its recipients that a candidate must flip, in either half.
    min_flip_rate: float = 0.1
    # A factor that lowers the priority of a `Part`. A place or a border with the same result is
    # then tested first, which is better because it covers the whole of a mark.
    part_priority: float = 0.75
    # The most candidates that one call of `_test_in_order` tests.
    max_tests: int = 14
    # The most reasons that are reported.
    max_reasons: int = 6


REASON_SEARCH = ReasonSearchConfig()

_NOT_RUN = torch.zeros(0)
_NO_CONTROL = Share(value=0, low=0, high=1, of=0)


class Half(IntEnum):
    """The two halves of the images."""

    DISCOVERY = 0
    TEST = 1


class Answer(NamedTuple):
    """A class, or the yes or the no of a label."""

    label: int  # the label's index
    sign: int  # -1 for a label's no, and else +1

    def matches(self, signs: Tensor) -> Tensor:
        """Return, for each row of (images, labels) signs, whether it has this answer."""
        return signs[:, self.label] == self.sign


@dataclass(frozen=True)
class Trial:
    """One experiment: a cue is moved from each donor into the recipient at the same index."""

    cue: Cue
    answer: Answer  # the donors get it, and the recipients do not
    recipients: Tensor  # rows
    donors: Tensor  # rows, with repeats if there are fewer donors than recipients
    area: float  # the mean share of an image that the cue covers; 0 for a property
    excluded: Sequence[Region]  # regions that the move leaves untouched
    flipped: Tensor = _NOT_RUN  # for each recipient, whether it then got the answer
    control: Share = _NO_CONTROL  # the control's flip rate, once the trial has passed the test

    @property
    def flip_rate(self) -> Share:
        """The share of the recipients that got the answer, with its 95% interval."""
        return Share.from_hits(self.flipped)

    @property
    def is_small(self) -> bool:
        """Whether the cue's area is no larger than a mark's. A property's area is 0."""
        return self.area <= REGIONS.small_area


def _priority(trial: Trial) -> float:
    """Return flip_rate / sqrt(area), by which candidates are ordered for the test.

    Of two candidates that overlap, the first to pass is kept, so needless area must cost something.
    The area has a floor, so properties and tiny regions all count as equally large.
    """
    weight = REASON_SEARCH.part_priority if isinstance(trial.cue, Part) else 1
    return weight * trial.flip_rate.value / max(trial.area, REGIONS.small_area / 2) ** 0.5


@dataclass(frozen=True)
class ReasonSearch:
    """The search in one set of images. `find_reasons` runs it."""

    images: ImageSet
    predict: Callable[[Tensor], Tensor]  # the classifier: a batch of images -> signs
    predictions: Tensor  # its signs for `images`
    multilabel: bool

    def find_reasons(
        self, answers: Sequence[Answer], centres: Tensor | None, evidence: EvidenceSource
    ) -> list[Trial]:
        """Return the passed test of each reason, strongest first.

        A large reason may hold both a proper cue and a spurious one: for the label "smiling", a
        face holds the smile, but also a man's eyes. So if fewer than `max_reasons` were found, the
        small candidate regions inside a large reason are tested too. Those that pass come last in
        the list.

        Args:
            answers: The answers to find reasons for, from `testable_answers`.
            centres: The k-means centres of a pretrained network's features of image patches. A part
                is a group of these clusters. With None, no parts are tried.
            evidence: A source of heat maps that suggest places.
        """
        promising = self._screen_candidates(answers, centres, evidence)
        reasons = self._test_in_order(promising, known=[])
        if len(reasons) < REASON_SEARCH.max_reasons:
            large_reasons = [reason for reason in reasons if not reason.is_small]
            small_reasons = [reason for reason in reasons if reason.is_small]
            pieces = []
            for trial in promising:
                is_small_region = trial.area > 0 and trial.is_small
                if is_small_region and self._repeats_any(trial, large_reasons):
                    pieces.append(trial)
            reasons += self._test_in_order(pieces, known=small_reasons)
        return reasons[: REASON_SEARCH.max_reasons]

    def testable_answers(self, labels: Sequence[int]) -> list[Answer]:
        """Return those answers of the labels that enough images get, and enough do not get.

        The answers that split the images most evenly come first.
        """
        signs = (1, -1) if self.multilabel else (1,)
        smaller_side = {}
        for label in labels:
            for sign in signs:
                answer = Answer(label, sign)
                count = int(answer.matches(self.predictions).sum())
                smaller_side[answer] = min(count, len(self.predictions) - count)
        minimum = REASON_SEARCH.min_images_per_side
        testable = [answer for answer, count in smaller_side.items() if count >= minimum]
        testable.sort(key=lambda answer: -smaller_side[answer])
        return testable[: REASON_SEARCH.max_answers]

    def predicted_answers(self, label: int) -> list[Answer]:
        """Return each image's yes or no for a label if `multilabel`, and otherwise its class."""
        if self.multilabel:
            return [Answer(label, int(sign)) for sign in self.predictions[:, label]]
        return [Answer(index, 1) for index in self.predictions.argmax(1).tolist()]

    def rows_in(self, half: Half, condition: Tensor | None = None) -> Tensor:
        """Return the rows of one half, or those of them for which a boolean vector is true.

        Images with the same prediction go to the halves in turn, so that a rare prediction occurs
        in both halves.
        """
        _, groups = self.predictions.unique(dim=0, return_inverse=True)
        rows = groups.argsort(stable=True)[half::2].sort().values
        return rows if condition is None else rows[condition[rows]]

    def move_cue(self, trial: Trial, sources: Tensor) -> Tensor:
        """Return the trial's recipients, with the cue moved in from the rows `sources`.

        The sources are the trial's donors, or the images that the control takes pixels from. Either
        way, a region's mask is that of the trial's donors, so the control changes exactly the same
        pixels.
        """
        recipients = self.images[trial.recipients]
        if isinstance(trial.cue, Property):
            # `transfer` gives the property to each recipient whose source has clearly more of it.
            replacement = trial.cue.transfer(recipients, self.images[sources])
            alpha = torch.ones(())
        else:
            replacement = self.images[sources]
            alpha = trial.cue.mask(self.images, trial.donors)
        for region in trial.excluded:
            in_recipients = region.mask(self.images, trial.recipients)
            in_sources = region.mask(self.images, sources)
            alpha = alpha * (1 - in_recipients.maximum(in_sources))
        return quantise(recipients.lerp(replacement, alpha))  # rounded to 8 bits

    def _flips(self, trial: Trial, sources: Tensor) -> Tensor:
        """Return, for each recipient, whether it gets the trial's answer after `move_cue`."""
        return trial.answer.matches(self.predict(self.move_cue(trial, sources)))

    def _run_trial(
        self, cue: Cue, answer: Answer, half: Half, known: Sequence[Trial] = ()
    ) -> Trial | None:
        """Try a cue in one half. Return None if it is too rare or too large, or has no recipient.

        `known` holds the reasons that were accepted already. When a region is pasted, the small
        regions among them are left untouched. Otherwise the new region would get the credit for
        flips that come from covering those.
        """
        has_answer = answer.matches(self.predictions)
        donors = self.rows_in(half, has_answer & cue.is_present(self.images))
        if half == Half.DISCOVERY:
            max_recipients = REASON_SEARCH.discovery_recipients
        else:
            max_recipients = REASON_SEARCH.test_recipients
        recipients = self.rows_in(half, ~has_answer)[:max_recipients]
        is_rare = len(donors) <= REASON_SEARCH.min_prevalence * len(self.rows_in(half, has_answer))
        if is_rare or not len(recipients):
            return None
        donors = donors[torch.arange(len(recipients)) % len(donors)]

        area = 0.0
        excluded = []
        if isinstance(cue, Region):
            area = float(cue.mask(self.images, donors).mean())
            excluded = [old.cue for old in known if isinstance(old.cue, Region) and old.is_small]
        if area > REASON_SEARCH.max_area:
            return None
        trial = Trial(cue, answer, recipients, donors, area=area, excluded=excluded)
        return replace(trial, flipped=self._flips(trial, donors))

    def _cues_from_comparison(self, answer: Answer, evidence: EvidenceSource) -> Iterator[Cue]:
        """Yield the properties and the places in which images with an answer differ from others."""
        has_answer = answer.matches(self.predictions)
        positives = self.rows_in(Half.DISCOVERY, has_answer)[: REASON_SEARCH.compared_images]
        negatives = self.rows_in(Half.DISCOVERY, ~has_answer)[: REASON_SEARCH.compared_images]
        if len(positives) < 2 or len(negatives) < 2:
            return  # the comparisons need a variance
        heat_map = evidence(answer.label, [*positives.tolist(), *negatives.tolist()])
        yield from find_properties(self.images[positives], self.images[negatives])
        yield from find_places(self.images[positives], self.images[negatives], heat_map)

    def _screen_candidates(
        self, answers: Sequence[Answer], centres: Tensor | None, evidence: EvidenceSource
    ) -> list[Trial]:
        """Try every candidate in the discovery half. Return those that flip enough, best first."""
        common_cues: list[Cue] = [Border()]  # these are candidates for every answer
        if centres is not None:
            common_cues.extend(find_parts(self.images, centres))
        candidates = []
        for answer in answers:
            for cue in [*common_cues, *self._cues_from_comparison(answer, evidence)]:
                candidates.append((cue, answer))

        promising = []
        for cue, answer in progress(candidates, "Trying candidates"):
            trial = self._run_trial(cue, answer, Half.DISCOVERY)
            if trial and trial.flip_rate.value >= REASON_SEARCH.min_flip_rate:
                promising.append(trial)
        return sorted(promising, key=_priority, reverse=True)

    def _test_in_order(self, candidates: Sequence[Trial], known: Sequence[Trial]) -> list[Trial]:
        """Test candidates in order, and return the new reasons, best first.

        A candidate is skipped if it is the same thing as a `known` reason or an accepted one.
        """
        accepted = list(known)
        test_count = 0
        for candidate in candidates:
            if test_count == REASON_SEARCH.max_tests:
                break
            if self._repeats_any(candidate, accepted):
                continue
            test_count += 1
            passed = self.test_candidate(candidate, accepted)
            if passed:
                accepted.append(passed)
        new_reasons = accepted[len(known) :]
        return sorted(new_reasons, key=lambda reason: -self._strength(reason, accepted))

    def test_candidate(self, candidate: Trial, known: Sequence[Trial]) -> Trial | None:
        """Try a candidate and its control in the test half. Return that trial if it passes."""
        trial = self._run_trial(candidate.cue, candidate.answer, Half.TEST, known)
        if trial is None:
            return None
        control = Share.from_hits(self._flips(trial, self._control_sources(trial)))
        flip_rate = trial.flip_rate
        if flip_rate.value >= REASON_SEARCH.min_flip_rate and flip_rate.low > control.high:
            return replace(trial, control=control)
        return None

    def _control_sources(self, trial: Trial) -> Tensor:
        """Return, for each recipient, the row of the next image that has the recipient's answer."""
        answers = self.predicted_answers(trial.answer.label)
        wrapped = answers + answers  # so that the search goes on from the start
        rows = [wrapped.index(answers[row], row + 1) for row in trial.recipients.tolist()]
        return torch.tensor(rows) % len(answers)

    def _repeats_any(self, candidate: Trial, reasons: Sequence[Trial]) -> bool:
        return any(self._repeats(candidate, reason) for reason in reasons)

    def _repeats(self, candidate: Trial, reason: Trial) -> bool:
        """Return whether two cues are the same thing.

        Two properties are the same if they have the same `kind`, such as "colour". Two regions are
        the same if more than half of the smaller one lies in the other. Cues for two different
        yes/no labels are never the same.
        """
        if self.multilabel and candidate.answer.label != reason.answer.label:
            return False
        if isinstance(candidate.cue, Property) or isinstance(reason.cue, Property):
            return type(candidate.cue) is type(reason.cue) and candidate.cue.kind == reason.cue.kind
        count = REASON_SEARCH.discovery_recipients
        rows = torch.cat([candidate.donors[:count], reason.donors[:count]])
        candidate_mask = candidate.cue.mask(self.images, rows)
        reason_mask = reason.cue.mask(self.images, rows)
        intersection = candidate_mask.minimum(reason_mask).sum()
        return bool(intersection > min(candidate_mask.sum(), reason_mask.sum()) / 2)

    def _strength(self, reason: Trial, all_reasons: Sequence[Trial]) -> float:
        """Return the score by which reasons are ranked.

            strength = flip rate - control's flip rate - area - credit due to a property

        Any large region flips some predictions, so the area is subtracted. Pasted pixels also bring
        the donor's properties along, so a region may flip predictions only because of a property.
        To measure that, each property among the reasons is applied only outside the region. The
        highest flip rate that results, minus that property's control, is the credit that is
        subtracted. A property that works only inside the region therefore takes no credit.
        """
        strength = reason.flip_rate.value - reason.control.value - reason.area
        if isinstance(reason.cue, Property):
            return strength
        has_two_classes = self.predictions.shape[1] == 2 and not self.multilabel
        property_credit = 0.0
        for other in all_reasons:
            is_same_question = has_two_classes or other.answer.label == reason.answer.label
            if is_same_question and isinstance(other.cue, Property):
                outside = replace(other, excluded=[reason.cue])
                flip_rate = Share.from_hits(self._flips(outside, outside.donors))
                property_credit = max(property_credit, flip_rate.value - other.control.value)
        return strength - property_credit
