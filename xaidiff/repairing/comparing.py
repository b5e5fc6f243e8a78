"""Compare a classifier's accuracy before and after a repair, and put the result into words.

An *audit* finds the things that a classifier relies on, such as a watermark, and lists them as
numbered *reasons*. A *repair* fine-tunes the classifier to ignore the unwanted reasons, which are
its shortcuts. Plain accuracy would be a poor measure of a repair, since a model can gain on average
while it fails a rare class. So `repairing.outcome` uses this module to compare:

- The balanced accuracy, which is the mean of the classes' recalls. Both models see the same images,
  so a paired test tells whether a difference could be chance.
- The recall of each class. It is also measured separately on the class's images that show each
  unwanted reason, and on those that do not.

A *multilabel* classifier has independent yes/no labels. Each label's yes and its no count as two
classes. Predictions and true labels are (images, labels) *signs*: +1 for yes, -1 for no, and 0 for
an unknown true label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from torch import Tensor

from xaidiff.auditing.reasons.config import REASON_SEARCH
from xaidiff.auditing.shares import Share
from xaidiff.metrics.accuracy import Accuracy, score_predictions

_Z_95 = 1.96  # the standard deviations that bound a two-sided 95% interval


class Trend(Enum):
    """The result of a paired test."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"  # chance could explain the difference


def _paired_trend(gains: Tensor) -> Trend:
    """Test whether the sum of the gains differs from 0 by more than chance would explain.

    An image's gain is its score after the repair, minus its score before. The statistic is:

        z = sum(gains) / sqrt(sum(gains²))

    For gains of +1, 0 and -1, that is McNemar's test.
    """
    total = float(gains.sum())
    standard_deviation = float(gains.square().sum().sqrt())
    if abs(total) <= _Z_95 * standard_deviation:
        return Trend.UNCLEAR
    return Trend.BETTER if total > 0 else Trend.WORSE


class Group(NamedTuple):
    """One true class's images, or only those of them that do, or do not, show a reason."""

    name: str
    correct_before: Tensor  # for each image, 1.0 if the original model found its class, else 0.0
    correct_after: Tensor  # the same for the repaired model

    @property
    def recall_before(self) -> float:
        """The original model's recall."""
        return float(self.correct_before.mean())

    @property
    def recall_after(self) -> float:
        """The repaired model's recall."""
        return float(self.correct_after.mean())

    @property
    def share_before(self) -> Share:
        """The original model's recall with its confidence interval, for the report."""
        return Share.from_hits(self.correct_before)

    @property
    def share_after(self) -> Share:
        """The repaired model's recall with its confidence interval, for the report."""
        return Share.from_hits(self.correct_after)

    @property
    def trend(self) -> Trend:
        """Whether the recall changed by more than chance."""
        return _paired_trend(self.correct_after - self.correct_before)


@dataclass(frozen=True)
class Comparison:
    """The two models' results on one set of images."""

    before: Accuracy
    after: Accuracy
    trend: Trend  # of the balanced accuracy
    classes: Sequence[Group]
    subgroups: Sequence[Group]  # the classes, split by each unwanted reason

    @property
    def harmed_groups(self) -> list[Group]:
        """The groups that the repair harmed.

        A group is harmed if it lost over half of its recall, or if its recall is now below the
        lowest recall that any group had before the repair.

        Smaller losses are expected, because the repaired model does worse on the images where the
        shortcut used to help.
        """
        groups = [*self.classes, *self.subgroups]
        worst_before = min((group.recall_before for group in groups), default=0)
        return [
            group
            for group in groups
            if group.recall_after < max(worst_before, group.recall_before / 2)
        ]

    @property
    def conclusion(self) -> str:
        """A sentence, without its full stop, on whether the repair helped on the test images."""
        if self.trend is Trend.BETTER:
            if self.harmed_groups:
                return "The repair helped on average on your test images, but harmed some groups"
            return "The model got better on your test images"
        has_clear_harm = any(group.trend is Trend.WORSE for group in self.harmed_groups)
        if self.trend is Trend.WORSE or has_clear_harm:
            return "The repair did harm on your test images"
        return "Your test images cannot tell whether the model got better"

    def describe_accuracy(self, images_name: str) -> str:
        """Return the balanced accuracies and the worst recall, in a sentence or two.

        `images_name` is a phrase such as "the test images".
        """
        if not self.classes:
            return f"No accuracy is known on {images_name}: no label has both answers there."
        change = f"from {self.before.balanced:.0%} to {self.after.balanced:.0%}"
        if self.trend is Trend.UNCLEAR:
            change += ", which may be chance"

        worst = min(self.harmed_groups or self.classes, key=lambda group: group.recall_after)
        if self.harmed_groups:
            fall = f"from {worst.recall_before:.0%} to {worst.recall_after:.0%}"
            detail = f"The recall of {worst.name} fell {fall}."
        else:
            detail = f"The lowest recall there is {worst.recall_after:.0%}, for {worst.name}."
        return f"On {images_name}, balanced accuracy went {change}. {detail}"


def compare_predictions(
    predictions_before: Tensor,
    predictions_after: Tensor,
    true_signs: Tensor,
    labels: Sequence[str],
    multilabel: bool,
    has_reason: Mapping[int, Tensor],
) -> Comparison:
    """Compare two models' predictions on the same images.

    Args:
        predictions_before: The original model's signs.
        predictions_after: The repaired model's signs.
        true_signs: The true labels.
        labels: The labels' names.
        multilabel: Whether the labels are independent, and not competing classes.
        has_reason: For each unwanted reason's number, whether each image has that reason.
    """
    accuracy_before = score_predictions(predictions_before, true_signs, labels, multilabel)
    accuracy_after = score_predictions(predictions_after, true_signs, labels, multilabel)
    correct_before = (predictions_before == true_signs).float()
    correct_after = (predictions_after == true_signs).float()

    def make_group(name: str, is_member: Tensor, label: int) -> Group:
        return Group(name, correct_before[is_member, label], correct_after[is_member, label])

    classes = []
    subgroups = []
    for recall in accuracy_before.recalls:  # one for each class
        # For each image, whether it truly belongs to this class.
        in_class = recall.members(true_signs)
        class_name = f"“{recall.name}”"
        classes.append(make_group(class_name, in_class, recall.label))
        for number, has_it in has_reason.items():
            for word, is_member in (("with", in_class & has_it), ("without", in_class & ~has_it)):
                # A subgroup must be large enough to measure, and smaller than the whole class. The
                # minimum size is the one that an audit uses.
                if REASON_SEARCH.min_images_per_side <= is_member.sum() < in_class.sum():
                    name = f"{class_name} {word} unwanted reason {number}"
                    subgroups.append(make_group(name, is_member, recall.label))

    # What each image contributes to the change in balanced accuracy. `weights` gives what each of
    # its true labels counts for in that accuracy.
    gains = (accuracy_before.weights(true_signs) * (correct_after - correct_before)).sum(1)
    return Comparison(
        before=accuracy_before,
        after=accuracy_after,
        trend=_paired_trend(gains),
        classes=classes,
        subgroups=subgroups,
    )
