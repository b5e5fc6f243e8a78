"""Move a cue from some real images into others, and see whether a classifier's prediction flips.

An *answer* is a class, or the yes or the no of one label of a *multilabel* classifier (which has
independent yes/no labels). A *cue* is something that can be moved between images: a `Region`, whose
pixels are pasted, smooth `Shading`, fine `Stripes`, or a `Property` of the whole image, such as
blur. In a `Trial`, a cue is moved from *donors*, which get an answer, into *recipients*, which do
not. The *flip rate* is the share of the recipients that then get the answer. In the *control*, the
cue comes from images with the recipient's own answer, so it shows how often the mere act of moving
flips a prediction. `auditing.reasons.search` decides which trials to run.

Predictions are *signs*: (images, labels) tensors with +1 for each label that the classifier gives,
and -1 for the others. *Rows* are indices into the `ImageSet`, which holds the images in memory.
Images run from -1 to 1. A `Share` is a proportion (`value`) with its 95% interval (`low`, `high`),
measured on `of` images.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.auditing.reasons.config import REASON_SEARCH
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.regions import REGIONS, Border, Mark, Region
from xaidiff.auditing.reasons.shading import Shading
from xaidiff.auditing.reasons.stripes import Stripes
from xaidiff.auditing.shares import Share
from xaidiff.images.pixels import quantise

Cue = Region | Shading | Stripes | Property
Located = Region | Shading  # the cues that have a mask
Overlay = Mark | Shading | Stripes  # the cues that lie over a photo, and hold none of its content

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
    excluded: Sequence[Located] = ()  # the move leaves the pixels of these untouched
    held: Sequence[Shading | Stripes] = ()  # each recipient keeps these as it has them
    flipped: Tensor = _NOT_RUN  # for each recipient, whether it then got the answer
    control: Share = _NO_CONTROL  # the control's flip rate, once the trial has passed the test

    @property
    def flip_rate(self) -> Share:
        """The share of the recipients that got the answer, with its 95% interval."""
        return Share.from_hits(self.flipped)

    @property
    def is_small(self) -> bool:
        """Whether the cue's area is no larger than a logo's. A property's area is 0."""
        return self.area <= REGIONS.small_area


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials in one set of images, which is split into two halves."""

    images: ImageSet
    predict: Callable[[Tensor], Tensor]  # the classifier: a batch of images -> signs
    predictions: Tensor  # its signs for `images`
    multilabel: bool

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

    def is_ubiquitous(self, has_cue: Tensor, answer: Answer) -> bool:
        """Return whether nearly all images have a cue, whether or not they get the answer."""
        has_answer = answer.matches(self.predictions)
        shares = [has_cue[side].float().mean() for side in (has_answer, ~has_answer)]
        return bool(min(shares) > REASON_SEARCH.ubiquitous_share)

    def move_cue(self, trial: Trial, sources: Tensor) -> Tensor:
        """Return the trial's recipients, with the cue moved in from the rows `sources`.

        The sources are the trial's donors, or the images that the control takes pixels from. Either
        way, a region's mask is that of the trial's donors, so the control changes exactly the same
        pixels.
        """
        recipients = self.images[trial.recipients]
        if isinstance(trial.cue, Region):
            replacement = self.images[sources]
            alpha = trial.cue.mask(self.images, trial.donors)
        else:
            # `transfer` gives the cue to each recipient whose source has it.
            replacement = trial.cue.transfer(recipients, self.images[sources])
            alpha = torch.ones(())
        for overlay in trial.held:
            restore = overlay.match if isinstance(overlay, Shading) else overlay.transfer
            replacement = restore(replacement, recipients)
        for region in trial.excluded:
            in_recipients = region.mask(self.images, trial.recipients)
            in_sources = region.mask(self.images, sources)
            alpha = alpha * (1 - in_recipients.maximum(in_sources))
        return quantise(recipients.lerp(replacement, alpha))  # rounded to 8 bits

    def flips(self, trial: Trial, sources: Tensor) -> Tensor:
        """Return, for each recipient, whether it gets the trial's answer after `move_cue`."""
        return trial.answer.matches(self.predict(self.move_cue(trial, sources)))

    def run_trial(
        self, cue: Cue, answer: Answer, half: Half, known: Sequence[Trial] = ()
    ) -> Trial | None:
        """Try a cue in one half. Return None if it is too rare or too large, or has no recipient.

        `known` holds the reasons that were accepted already. The cue must not get the credit for
        flips that come from carrying those along, or from destroying them.
        """
        has_answer = answer.matches(self.predictions)
        donors = self.rows_in(half, has_answer & cue.is_present(self.images))
        if half == Half.DISCOVERY and not isinstance(cue, Overlay):  # overlays are few
            max_recipients = REASON_SEARCH.discovery_recipients
        else:
            max_recipients = REASON_SEARCH.test_recipients
        recipients = self.rows_in(half, ~has_answer)[:max_recipients]
        is_rare = len(donors) <= REASON_SEARCH.min_prevalence * len(self.rows_in(half, has_answer))
        if is_rare or not len(recipients):
            return None
        donors = donors[torch.arange(len(recipients)) % len(donors)]

        area = float(cue.mask(self.images, donors).mean()) if isinstance(cue, Located) else 0
        if isinstance(cue, Region) and area > REASON_SEARCH.max_area:
            return None
        trial = _sparing(Trial(cue, answer, recipients, donors, area), known)
        return replace(trial, flipped=self.flips(trial, donors))

    def test_candidate(self, candidate: Trial, known: Sequence[Trial]) -> Trial | None:
        """Try a candidate and its control in the test half. Return that trial if it passes."""
        trial = self.run_trial(candidate.cue, candidate.answer, Half.TEST, known)
        if trial is None:
            return None
        control = Share.from_hits(self.flips(trial, self._control_sources(trial)))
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


def _sparing(trial: Trial, known: Sequence[Trial]) -> Trial:
    """Return the trial, set up so that its move leaves the known reasons as they are.

    - Pasting would cover marks and small regions, and bring along the donor's shading and stripes.
    - Shading would darken or lighten marks.
    - A zoom would crop away or displace marks, shading and borders. It does not spare the
      photo's own parts, because moving those is what a real zoom does.
    - Any property, such as blur, might weaken stripes.
    """
    cues = [reason.cue for reason in known]
    held: list[Shading | Stripes] = [cue for cue in cues if isinstance(cue, Stripes)]
    excluded: list[Located] = []
    if isinstance(trial.cue, Region):
        held += [cue for cue in cues if isinstance(cue, Shading)]
        for reason in known:
            if isinstance(reason.cue, Region) and (reason.is_small or isinstance(reason.cue, Mark)):
                excluded.append(reason.cue)
    elif isinstance(trial.cue, Shading):
        excluded += [cue for cue in cues if isinstance(cue, Mark)]
    elif trial.cue.kind == "framing":  # the zoom
        excluded += [cue for cue in cues if isinstance(cue, Mark | Shading | Border)]
    return replace(trial, excluded=excluded, held=held)
