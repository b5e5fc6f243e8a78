"""Search real images for a classifier's reasons, and test each one against a control.

An *answer* is a class, or the yes or the no of one label of a *multilabel* classifier (which has
independent yes/no labels). A *cue* is something that can be moved between images. It is a *reason*
for an answer if moving it from *donors*, which get that answer, into *recipients*, which do not,
makes the recipients get it. The cues are:

- *Overlays*, which lie over a photo and hold none of its content: a painted `Mark`, smooth
  `Shading`, and fine `Stripes`.
- The other *regions*, whose pixels are pasted: a `Part` (a kind of content, wherever it lies), a
  `Place` (fixed pixels) or a `Border` (lines of one colour at the edges).
- A `Property` of the whole image, such as blur or zoom.

`auditing.audit` runs the search, to tell a user what their classifier relies on. The images are
split in two, so that no cue is tested on the images that suggested it:

1. On the discovery half, collect candidate cues for each answer, and try each on a few recipients.
   Join the pieces that occur in the same images.
2. Order the candidates by `flip_rate / sqrt(area)`. The *flip rate* is the share of the recipients
   that get the answer, and the *area* is the share of an image that the cue covers.
3. On the test half, try the best of them once more, skipping any that overlaps an accepted reason.
   In the *control*, the cue comes from an image with the recipient's own answer. A candidate passes
   if its flip rate is high enough, and its 95% interval lies wholly above the control's.
4. Rank the reasons by `flip rate - control's flip rate - area`.

The overlays go through steps 1 to 3 first. Those that pass stay as they are in all later trials, so
that no other cue gets the credit for containing them, or for destroying them.

A `Trial` is one such experiment, and `auditing.reasons.trials` runs it. *Rows* are indices into the
images. Images run from -1 to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff.auditing.reasons.config import REASON_SEARCH
from xaidiff.auditing.reasons.joining import join_pieces
from xaidiff.auditing.reasons.overlays import find_overlays, without_overlays
from xaidiff.auditing.reasons.properties import Property, find_properties
from xaidiff.auditing.reasons.regions import (
    REGIONS,
    Border,
    Mark,
    Part,
    Region,
    find_parts,
    find_places,
)
from xaidiff.auditing.reasons.shading import Shading
from xaidiff.auditing.reasons.trials import (
    Answer,
    Cue,
    Half,
    Located,
    Overlay,
    Trial,
    TrialRunner,
)
from xaidiff.utils.progress import progress

# (a label's index, some rows) -> a (height, width) heat map of the pixels that mattered when a
# generative network edited those images to change that label, or None if there are no such edits.
# The map only suggests places, which are then tested.
EvidenceSource = Callable[[int, Sequence[int]], Tensor | None]


def _priority(trial: Trial) -> float:
    """Return flip_rate / sqrt(area), by which candidates are ordered for the test.

    Of two candidates that overlap, the first to pass is kept, so needless area must cost something.
    The area has a floor, so properties and tiny regions all count as equally large. An overlay has
    no needless area.
    """
    weight = REASON_SEARCH.part_priority if isinstance(trial.cue, Part) else 1
    area = 0 if isinstance(trial.cue, Overlay) else trial.area
    return weight * trial.flip_rate.value / max(area, REGIONS.small_area / 2) ** 0.5


def _is_large_region(trial: Trial) -> bool:
    """Return whether a trial pastes much of the donor's content."""
    return not trial.is_small and not isinstance(trial.cue, Overlay)


class ReasonSearch(TrialRunner):
    """The search in one set of images. `find_reasons` runs it."""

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
        # The comparisons need a variance, and so at least two images on each side.
        answers = [answer for answer in answers if min(map(len, self._compared_rows(answer))) > 1]
        overlays: list[tuple[Cue, Answer]] = []
        for answer in answers:
            positives, negatives = self._compared_rows(answer)
            found = find_overlays(self.images[positives], self.images[negatives])
            overlays += [(cue, answer) for cue in found]
        genuine = [each for each in self._screen(overlays, []) if not self._is_imitation(each)]
        reasons = self._test_in_order(genuine, known=[])

        common_cues: list[Cue] = [Border()]  # these are candidates for every answer
        if centres is not None:
            common_cues.extend(find_parts(self.images, centres))
        others = []
        for answer in answers:
            for cue in [*common_cues, *self._cues_from_comparison(answer, evidence, reasons)]:
                others.append((cue, answer))
        # Shading may flip too few because it is a poor likeness, so its pixels are tried as well.
        others += [(cue.as_place(), answer) for cue, answer in overlays if isinstance(cue, Shading)]
        promising = self._screen(others, known=reasons)
        reasons += self._test_in_order(promising, known=reasons)
        reasons = self._ranked(reasons, reasons)

        if len(reasons) < REASON_SEARCH.max_reasons:
            reasons += self._inner_reasons(promising, reasons)
        return reasons[: REASON_SEARCH.max_reasons]

    def _inner_reasons(self, candidates: Sequence[Trial], reasons: Sequence[Trial]) -> list[Trial]:
        """Test the small candidate regions that lie in a large reason. Return those that pass."""
        large_reasons = [reason for reason in reasons if _is_large_region(reason)]
        known = [reason for reason in reasons if not _is_large_region(reason)]
        inner = []
        for trial in candidates:
            is_small_region = isinstance(trial.cue, Region) and trial.is_small
            min_outer_area = trial.area / REASON_SEARCH.max_inner_share
            outer = [reason for reason in large_reasons if reason.area >= min_outer_area]
            if is_small_region and self._repeats_any(trial, outer):
                inner.append(trial)
        return self._ranked(self._test_in_order(inner, known), known)

    def _compared_rows(self, answer: Answer) -> tuple[Tensor, Tensor]:
        """Return some rows of the discovery half that have an answer, and some that do not."""
        has_answer = answer.matches(self.predictions)
        positives = self.rows_in(Half.DISCOVERY, has_answer)[: REASON_SEARCH.compared_images]
        negatives = self.rows_in(Half.DISCOVERY, ~has_answer)[: REASON_SEARCH.compared_images]
        return positives, negatives

    def _cues_from_comparison(
        self, answer: Answer, evidence: EvidenceSource, known: Sequence[Trial]
    ) -> list[Cue]:
        """Return the properties and places in which the images with an answer differ from others.

        The overlays among the `known` reasons are taken off the images first.
        """
        positives, negatives = self._compared_rows(answer)
        heat_map = evidence(answer.label, [*positives.tolist(), *negatives.tolist()])
        cues = [reason.cue for reason in known]
        bare = without_overlays(cues, self.images[positives], self.images[negatives])
        return [*find_properties(*bare), *find_places(*bare, heat_map)]

    def _screen(
        self, candidates: Sequence[tuple[Cue, Answer]], known: Sequence[Trial]
    ) -> list[Trial]:
        """Try the candidates in the discovery half. Return those that flip enough, best first."""
        trials = []
        for cue, answer in progress(candidates, "Trying candidates"):
            trial = self.run_trial(cue, answer, Half.DISCOVERY, known)
            if trial:
                trials.append(trial)
        trials = join_pieces(self, trials, known)
        promising = [each for each in trials if each.flip_rate.value >= REASON_SEARCH.min_flip_rate]
        return sorted(promising, key=_priority, reverse=True)

    def _is_imitation(self, trial: Trial) -> bool:
        """Return whether an overlay only approximates something that another cue describes better.

        A mark may be a plain border, whose width can differ between images. Shading may be the
        average of real content, such as a bright sky. Pasting that content then flips more.
        """
        cue = trial.cue
        if isinstance(cue, Mark):
            core = cue.where == 1
            on_border = (Border().mask(self.images, trial.donors) * core).mean(0).sum()
            return bool(on_border >= REASON_SEARCH.min_border_share * core.sum())
        if isinstance(cue, Shading):
            pasting = replace(trial, cue=cue.as_place())
            pasted_rate = self.flips(pasting, trial.donors).float().mean()
            return bool(trial.flip_rate.value < REASON_SEARCH.min_shading_share * pasted_rate)
        return False

    def _test_in_order(self, candidates: Sequence[Trial], known: Sequence[Trial]) -> list[Trial]:
        """Test candidates in order, and return the new reasons.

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
        return accepted[len(known) :]

    def _ranked(self, reasons: Sequence[Trial], all_reasons: Sequence[Trial]) -> list[Trial]:
        return sorted(reasons, key=lambda reason: -self._strength(reason, all_reasons))

    def _repeats_any(self, candidate: Trial, reasons: Sequence[Trial]) -> bool:
        return any(self._repeats(candidate, reason) for reason in reasons)

    def _repeats(self, candidate: Trial, reason: Trial) -> bool:
        """Return whether two cues are the same thing.

        Two cues with no mask are the same if they have the same `kind`, such as "colour". Two
        regions are the same if more than half of the smaller one lies in the other. An overlay is
        spared when a region around it is tried, so it is the same only as what mostly lies in it.
        Cues for two different yes/no labels are never the same.
        """
        if self.multilabel and candidate.answer.label != reason.answer.label:
            return False
        if not isinstance(candidate.cue, Located) or not isinstance(reason.cue, Located):
            return type(candidate.cue) is type(reason.cue) and candidate.cue.kind == reason.cue.kind
        count = REASON_SEARCH.discovery_recipients
        rows = torch.cat([candidate.donors[:count], reason.donors[:count]])
        candidate_mask = candidate.cue.mask(self.images, rows)
        reason_mask = reason.cue.mask(self.images, rows)
        intersection = candidate_mask.minimum(reason_mask).sum()
        if isinstance(reason.cue, Overlay):
            return bool(intersection > candidate_mask.sum() / 2)
        return bool(intersection > min(candidate_mask.sum(), reason_mask.sum()) / 2)

    def _strength(self, reason: Trial, all_reasons: Sequence[Trial]) -> float:
        """Return the score by which reasons are ranked.

            strength = flip rate - control's flip rate - area - credit due to a property

        Any large region flips some predictions, so the area is subtracted. Pasted pixels also bring
        the donor's properties along, so a region may flip predictions only because of a property.
        To measure that, each property among the reasons is applied only outside the region. If it
        flips there, it would flip inside too. The flips that it loses come from inside the region.
        The larger of those two rates, less the property's control, is the credit.

        An overlay brings none of the donor's content along, so nothing is subtracted for it. It is
        no part of what the photos show, so it matters more to the user, and has a higher weight.
        """
        strength = reason.flip_rate.value - reason.control.value
        if isinstance(reason.cue, Overlay):
            return REASON_SEARCH.overlay_weight * strength
        if isinstance(reason.cue, Property):
            return strength
        has_two_classes = self.predictions.shape[1] == 2 and not self.multilabel
        property_credit = 0.0
        for other in all_reasons:
            is_same_question = has_two_classes or other.answer.label == reason.answer.label
            if is_same_question and isinstance(other.cue, Property):
                outside = replace(other, excluded=[*other.excluded, reason.cue])
                outside_rate = float(self.flips(outside, outside.donors).float().mean())
                carried = max(outside_rate, other.flip_rate.value - outside_rate)
                property_credit = max(property_credit, carried - other.control.value)
        return strength - reason.area - property_credit
