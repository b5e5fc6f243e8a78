"""Scoring a classifier against true labels: each class's recall, and their mean.

The mean of the recalls is the balanced accuracy. Plain accuracy would hide a rare class, since a
model that never predicts it can still get 95%. The commands that check a classifier's preprocessing
and labels, train one, or repair one (fine-tune it to ignore something such as a watermark) all use
this module, so that their figures agree.

Predictions and true labels are tensors of signs, with a row for each image and a column for each
label: +1 for yes and -1 for no. A true label is 0 where it is unknown. In a multilabel classifier,
each label is an independent yes/no question, whose two answers count as two classes. Otherwise the
labels are competing classes, and each row has one +1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.target import describe_target

# The most recalls, or unscored labels, that the text of an `Accuracy` lists.
_MAX_LISTED = 12


@dataclass(frozen=True)
class Recall:
    """The share of one class's images that the classifier puts in that class.

    Attributes:
        name: The class's name, as users read it.
        label: The index of its label.
        sign: -1 if the class is the "no" of a yes/no label, and otherwise +1.
        value: The recall, from 0 to 1.
        images: The number of images that truly belong to the class.
    """

    name: str
    label: int
    sign: int
    value: float
    images: int

    def members(self, truth: Tensor) -> Tensor:
        """Return for each row of true labels whether that image belongs to the class."""
        return truth[:, self.label] == self.sign

    def __str__(self) -> str:
        return f"“{self.name}” {self.value:.0%} of {self.images}"


@dataclass(frozen=True)
class Accuracy:
    """A classifier's recalls on a set of images. Its `str` is a few sentences for the user.

    Attributes:
        recalls: One recall for each class that could be scored.
        unscored: The yes/no labels that could not be scored, because no image is truly "yes" or no
            image is truly "no".
        images: The number of images.
    """

    recalls: tuple[Recall, ...]
    unscored: tuple[str, ...]
    images: int

    @property
    def balanced(self) -> float:
        """The balanced accuracy, which is the mean of the recalls. There must be at least one."""
        return fmean(recall.value for recall in self.recalls)

    @property
    def worst(self) -> Recall:
        """The lowest recall."""
        return min(self.recalls, key=lambda recall: recall.value)

    def weights(self, truth: Tensor) -> Tensor:
        """Return what each entry of the true labels counts for in the balanced accuracy.

        The weights sum to 1, and `(weights * (predictions == truth)).sum()` is that accuracy.
        """
        weights = torch.zeros(truth.shape)
        for recall in self.recalls:
            weights[recall.members(truth), recall.label] = 1 / recall.images / len(self.recalls)
        return weights

    def _describe_recalls(self) -> str:
        title = "Recall"
        listed = list(self.recalls)
        if len(listed) > _MAX_LISTED:
            title = f"The lowest of {len(listed)} recalls"
            listed = sorted(listed, key=lambda recall: recall.value)[:_MAX_LISTED]
        return (
            f"It gets {self.balanced:.0%} of the true labels right, on {self.images} images "
            f"(balanced accuracy). {title}: {', '.join(map(str, listed))}."
        )

    def _describe_unscored(self) -> str:
        names = ", ".join(self.unscored[:_MAX_LISTED])
        if len(self.unscored) > _MAX_LISTED:
            names += f" and {len(self.unscored) - _MAX_LISTED} more"
        return f"Not scored, for lack of images with and without them: {names}."

    def __str__(self) -> str:
        sentences = []
        if self.recalls:
            sentences.append(self._describe_recalls())
        if self.unscored:
            sentences.append(self._describe_unscored())
        return " ".join(sentences)


class _ClassScore(NamedTuple):
    recall: float
    images: int


def _class_scores(true: Tensor, predicted: Tensor, classes: list[int]) -> dict[int, _ClassScore]:
    """Score each of these classes, from one true and one predicted class for each image."""
    from sklearn.metrics import precision_recall_fscore_support

    if not classes:
        return {}
    _, recalls, _, counts = precision_recall_fscore_support(
        true.numpy(), predicted.numpy(), labels=classes, zero_division=0
    )
    return {
        class_id: _ClassScore(float(recall), int(count))
        for class_id, recall, count in zip(classes, recalls, counts, strict=True)
    }


def _score_classes(predictions: Tensor, truth: Tensor, labels: Sequence[str]) -> Accuracy:
    is_known = (truth > 0).any(1)
    true_classes = truth[is_known].argmax(1)
    predicted_classes = predictions[is_known].argmax(1)
    scores = _class_scores(true_classes, predicted_classes, true_classes.unique().tolist())
    recalls = [
        Recall(labels[index], label=index, sign=1, value=recall, images=images)
        for index, (recall, images) in scores.items()
    ]
    return Accuracy(recalls=tuple(recalls), unscored=(), images=len(truth))


def _score_yes_no_labels(predictions: Tensor, truth: Tensor, labels: Sequence[str]) -> Accuracy:
    recalls = []
    unscored = []
    for index, label in enumerate(labels):
        true_signs = truth[:, index].long()
        predicted_signs = predictions[:, index].long()
        if not {-1, 1} <= set(true_signs.tolist()):
            unscored.append(label)
            continue
        for sign, (recall, images) in _class_scores(true_signs, predicted_signs, [1, -1]).items():
            # The name reads "smiling: yes" or "smiling: no".
            name = describe_target({label: sign > 0}, True)
            recalls.append(Recall(name, label=index, sign=sign, value=recall, images=images))
    return Accuracy(recalls=tuple(recalls), unscored=tuple(unscored), images=len(truth))


def score_predictions(
    predictions: Tensor, truth: Tensor, labels: Sequence[str], multilabel: bool
) -> Accuracy:
    """Compare a classifier's predictions with the true labels. A class with no images is left out.

    Args:
        predictions: The predicted signs, of shape (images, labels).
        truth: The true signs, of the same shape, with 0 where a label is unknown.
        labels: The name of each column.
        multilabel: Whether the labels are independent yes/no questions, and not classes.
    """
    if multilabel:
        return _score_yes_no_labels(predictions, truth, labels)
    return _score_classes(predictions, truth, labels)
