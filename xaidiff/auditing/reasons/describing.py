"""Turn a reason that passed its test into statistics, pictures and files for an audit's report.

An *audit* finds what a classifier relies on. A *cue* is a region of pixels, shading, stripes, or a
property of the whole image such as blur. The first two are `Located`: they have a mask. A *reason*
is a cue that the classifier was shown to rely on. A `ReasonSearch` hands over each reason's test as
a `Trial`. In a trial, the cue was moved from *donor* images, which get some *answer* (a class, or
yes or no for a label), into *recipient* images, which did not. A recipient *flips* if it then gets
the donors' answer. For each trial, a `ReasonDescriber` makes:

- A `Reason` record: a sentence, how often recipients flipped, how common the cue is, and the
  classifier's accuracy with and without the cue.
- Files for the folder `reasons/NUMBER/`: the tensors that define the cue, the edited recipients,
  and the masks of a region. With those files, users can train a classifier to ignore the reason in
  their own code.
- `ReasonPictures`, which the template `viz/templates/reasons.html` shows.

*Rows* are indices into the search's images. Image tensors run from -1 to 1, and masks from 0 to 1.

A trial's `flip_rate` is the share of its recipients that flipped. Its `control` is the same rate
when the cue comes from images that have the recipient's own answer. Both are a `Share`: a
proportion with its 95% interval. Its `area` is the mean share of an image that the cue covers.

A *multilabel* classifier answers yes or no for each label independently, and does not choose among
competing classes. An `Answer` has a label's index, and a `sign` that is -1 for the answer no and
otherwise +1. `search.predictions` holds the classifier's answers as signs, by image and label.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from xaidiff.auditing.reasons.record import Reason, serialise_cue
from xaidiff.auditing.reasons.regions import Border, Part
from xaidiff.auditing.reasons.search import ReasonSearch
from xaidiff.auditing.reasons.stripes import Stripes
from xaidiff.auditing.reasons.trials import Answer, Half, Located, Trial
from xaidiff.auditing.reasons.wording import describe_reason
from xaidiff.auditing.shares import Share
from xaidiff.auditing.store import REASONS_FOLDER, hash_name
from xaidiff.images.pixels import png_bytes, scale_longer_side, to_image
from xaidiff.viz.drawing import evidence_map

_SHOWN_DONORS = 6
_SHOWN_MOVES = 3
_THUMBNAIL_SIDE = 160  # pixels
_PATTERN_SIDE = 40  # the pixels of an image that the picture of stripes shows
_OUTLINE_COLOUR = "#ffc400"
_MAX_NAME_BYTES = 250  # a file system allows 255, and ".png" is added


class MoveExample(NamedTuple):
    """One recipient whose prediction the cue flipped."""

    file: str  # the recipient's name
    donor: Image.Image
    before: Image.Image
    after: Image.Image
    answer_before: str


class ReasonPictures(NamedTuple):
    """What a report shows of one reason."""

    answer: str  # the name of the answer that the cue makes the classifier give
    donors: list[Image.Image]  # images that have the cue, with a region highlighted
    moves: list[MoveExample]
    location: Image.Image | None  # for a cue with a mask, a heat map of where it lies on average
    pattern: Image.Image | None  # for stripes, a magnified piece of them alone, at full contrast


def _thumbnail(image: Tensor) -> Image.Image:
    return scale_longer_side(to_image(image).convert("RGB"), _THUMBNAIL_SIDE)


def _mask_image(mask: Tensor) -> Image.Image:
    """Draw a (1, height, width) mask, with 0 as black and 1 as white."""
    return to_image(2 * mask - 1)


def _highlight(image: Tensor, mask: Tensor) -> Image.Image:
    """Return a thumbnail in which a region is outlined in yellow, and the rest is mid-grey.

    Both a white and a black region stand out from that.
    """
    thumbnail = _thumbnail(image)
    soft_mask = _thumbnail(2 * mask - 1).convert("L")
    inside = soft_mask.point(lambda level: 255 if level > 127 else 0)
    backdrop = ImageOps.grayscale(thumbnail).point(lambda level: 85 + level // 3).convert("RGB")
    # Paint a dilated copy of the mask in yellow. The region is then pasted on top, which leaves
    # only a yellow outline.
    backdrop.paste(_OUTLINE_COLOUR, mask=inside.filter(ImageFilter.MaxFilter(5)))
    return Image.composite(thumbnail, backdrop, inside)


def _pattern_picture(stripes: Tensor) -> Image.Image:
    """Draw the middle of a (channels, height, width) pattern, at full contrast."""
    height, width = stripes.shape[1:]
    top, left = (max(0, side - _PATTERN_SIDE) // 2 for side in (height, width))
    middle = stripes[:, top : top + _PATTERN_SIDE, left : left + _PATTERN_SIDE]
    picture = to_image(middle / middle.abs().max().clamp(min=1e-6)).convert("RGB")
    return scale_longer_side(picture, _THUMBNAIL_SIDE, Image.Resampling.NEAREST)


@dataclass(frozen=True)
class ReasonDescriber:
    """Describes the trials of one search."""

    search: ReasonSearch
    labels: Sequence[str]  # the classifier's
    files: Sequence[str]  # the names of the search's images
    true_signs: Tensor  # (images, labels): +1 for a true label, -1 for a false one, 0 if unknown

    def describe(self, number: int, trial: Trial) -> tuple[Reason, dict[str, bytes]]:
        """Return a reason's record, and its files by their paths in the audit's folder.

        `number` is the reason's rank, from 1.
        """
        cue = trial.cue
        folder = f"{REASONS_FOLDER}/{number}"
        has_cue = cue.is_present(self.search.images)
        ubiquitous = self.search.is_ubiquitous(has_cue, trial.answer)
        accuracy = {} if ubiquitous else self._accuracy_by_group(has_cue, trial.answer.label)
        # The groups that are split by true label too, such as "with, yes".
        subgroups = [name for name in accuracy if "," in name]

        files = {
            f"{folder}/{name}": png_bytes(image)
            for name, image in self._exported_images(trial, has_cue)
        }
        tensors_path = f"{folder}/cue.safetensors"
        cue_entry, tensors_content = serialise_cue(cue, tensors_path)
        files[tensors_path] = tensors_content

        has_mask = isinstance(cue, Located)
        reason = Reason(
            number=number,
            words=describe_reason(trial, self.search.images, self._answer_name(trial.answer)),
            kind=cue.kind,  # the cue's family, such as "brightness"
            label=self.labels[trial.answer.label],
            sign=trial.answer.sign,
            flips=trial.flip_rate,
            control=trial.control,
            cue=cue_entry,
            area=trial.area if has_mask else None,
            where=f"{folder}/mask.png" if has_mask else None,
            shares=self._prevalence_by_answer(has_cue, trial.answer.label),
            accuracy=accuracy,
            worst_group=min(subgroups, key=lambda name: accuracy[name].value, default=None),
            ubiquitous=ubiquitous,
        )
        return reason, files

    def pictures(self, trial: Trial) -> ReasonPictures:
        """Draw the first donors, and the first recipients whose prediction flipped.

        They are taken in order, and not picked for their looks.
        """
        images = self.search.images
        # `move_cue` returns the recipients, with the cue moved in from the donors.
        edited = self.search.move_cue(trial, trial.donors)
        answers_before = self.search.predicted_answers(trial.answer.label)
        moves = []
        for index in trial.flipped.nonzero()[:_SHOWN_MOVES, 0]:
            recipient = trial.recipients[index]
            move = MoveExample(
                file=self.files[int(recipient)],
                donor=self._donor_picture(trial, trial.donors[index]),
                before=_thumbnail(images[recipient]),
                after=_thumbnail(edited[index]),
                answer_before=self._answer_name(answers_before[int(recipient)]),
            )
            moves.append(move)

        location = None
        if isinstance(trial.cue, Located):
            mean_mask = trial.cue.mask(images, trial.donors).mean((0, 1))
            location = evidence_map(mean_mask.numpy(), to_image(images[trial.donors].mean(0)))
        pattern = None
        if isinstance(trial.cue, Stripes):
            pattern = _pattern_picture(trial.cue.extract(images[trial.donors[0]]))
        donor_rows = trial.donors.unique()[:_SHOWN_DONORS]
        return ReasonPictures(
            answer=self._answer_name(trial.answer),
            donors=[self._donor_picture(trial, row) for row in donor_rows],
            moves=moves,
            location=location,
            pattern=pattern,
        )

    def _donor_picture(self, trial: Trial, row: Tensor) -> Image.Image:
        images = self.search.images
        if isinstance(trial.cue, Located):
            return _highlight(images[row], trial.cue.mask(images, row[None])[0])
        return _thumbnail(images[row])

    def _answer_name(self, answer: Answer) -> str:
        """Return a class's name, or a yes/no label's name followed by ": yes" or ": no"."""
        name = self.labels[answer.label]
        if not self.search.multilabel:
            return name
        return f"{name}: yes" if answer.sign > 0 else f"{name}: no"

    def _prevalence_by_answer(self, has_cue: Tensor, label: int) -> dict[str, Share]:
        """Return, for each answer, the share of the images with that answer that have the cue.

        Only the test half counts: the half of the images that was not used to suggest cues. The
        answers are the label's yes and no for a multilabel classifier, and otherwise the classes.
        An answer is left out unless it is testable: enough images get it, and enough do not.
        """
        search = self.search
        labels = [label] if search.multilabel else range(len(self.labels))
        prevalence = {}
        for answer in search.testable_answers(labels):
            rows = search.rows_in(Half.TEST, answer.matches(search.predictions))
            if len(rows):
                prevalence[self._answer_name(answer)] = Share.from_hits(has_cue[rows])
        return prevalence

    def _accuracy_by_group(self, has_cue: Tensor, label: int) -> dict[str, Share]:
        """Return the accuracy for one label, in each group of images that is not empty.

        The groups are "with" and "without" the cue, and each of those split by the true label, as
        in "with, yes" and "with, no". Images with no true label are in no group.
        """
        true_sign = self.true_signs[:, label]
        groups = {}
        for name, is_member in (("with", has_cue), ("without", ~has_cue)):
            groups[name] = is_member & (true_sign != 0)
            groups[f"{name}, yes"] = is_member & (true_sign > 0)
            groups[f"{name}, no"] = is_member & (true_sign < 0)
        is_correct = self.search.predictions[:, label] == true_sign
        return {
            name: Share.from_hits(is_correct[is_member])
            for name, is_member in groups.items()
            if is_member.any()
        }

    def _exported_images(self, trial: Trial, has_cue: Tensor) -> Iterator[tuple[str, Image.Image]]:
        """Yield the pictures to store, each with its path in the reason's folder."""
        images = self.search.images
        cue = trial.cue
        edited = self.search.move_cue(trial, trial.donors)
        for row, image in zip(trial.recipients, edited, strict=True):
            yield f"edited/{self._export_name(row)}", to_image(image)
        if not isinstance(cue, Located):
            return
        yield "mask.png", _mask_image(cue.mask(images, trial.donors).mean(0))
        if isinstance(cue, Part | Border):  # any other mask is the same in every image
            for row in has_cue.nonzero():
                yield f"masks/{self._export_name(row)}", _mask_image(cue.mask(images, row)[0])

    def _export_name(self, row: Tensor) -> str:
        """Return an image's own path with ".png" added, or a hash if the name would be too long."""
        file = self.files[int(row)]
        if len(os.fsencode(os.path.basename(file))) > _MAX_NAME_BYTES:
            file = hash_name(file)
        return f"{file}.png"
