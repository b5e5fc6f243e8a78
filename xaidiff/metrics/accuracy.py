"""The one way in which a classifier is scored: each class's recall, and their mean.

Plain accuracy hides a rare class: a model that never predicts it can still get 95%.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from xaidiff.target import describe

_LISTED = 12  # recalls in a sentence; of more classes, only the lowest are named


@dataclass(frozen=True)
class Recall:
    """How many of a class's images are found. A yes/no label has two classes."""

    name: str
    label: int
    sign: int  # -1 for a label's "no"
    value: float
    images: int

    def members(self, truth: Tensor) -> Tensor:
        """Which images truly belong to the class."""
        return truth[:, self.label] == self.sign

    def __str__(self) -> str:
        return f"“{self.name}” {self.value:.0%} of {self.images}"


@dataclass(frozen=True)
class Accuracy:
    recalls: tuple[Recall, ...]
    unscored: tuple[str, ...]  # yes/no labels for which the images have only one of the answers
    images: int

    @property
    def balanced(self) -> float:
        """The mean of the recalls. There must be at least one."""
        return fmean(recall.value for recall in self.recalls)

    @property
    def worst(self) -> Recall:
        return min(self.recalls, key=lambda recall: recall.value)

    def weights(self, truth: Tensor) -> Tensor:
        """What each image counts for in the balanced accuracy, for each label. They sum to 1."""
        weights = torch.zeros(truth.shape)
        for recall in self.recalls:
            weights[recall.members(truth), recall.label] = 1 / recall.images / len(self.recalls)
        return weights

    def __str__(self) -> str:
        sentences = []
        if self.recalls:
            title, listed = "Recall", list(self.recalls)
            if len(listed) > _LISTED:
                title = f"The lowest of {len(listed)} recalls"
                listed = sorted(listed, key=lambda recall: recall.value)[:_LISTED]
            sentences.append(
                f"It gets {self.balanced:.0%} of the true labels right, on {self.images} images "
                "(balanced accuracy)."
            )
            sentences.append(f"{title}: {', '.join(map(str, listed))}.")
        if self.unscored:
            more = f" and {len(self.unscored) - _LISTED} more" * (len(self.unscored) > _LISTED)
            names = ", ".join(self.unscored[:_LISTED]) + more
            sentences.append(f"Not scored, for lack of images with and without them: {names}.")
        return " ".join(sentences)


def score(said: Tensor, truth: Tensor, labels: Sequence[str], multilabel: bool) -> Accuracy:
    """Both tensors have a row an image and a column a label, with +1 for yes and -1 for no.

    `truth` is 0 where it is not known. A class with no images is left out.
    """
    from sklearn.metrics import precision_recall_fscore_support

    def recalls_of(true: Tensor, predicted: Tensor, classes: list[int]) -> list[tuple[float, int]]:
        _, values, _, counts = precision_recall_fscore_support(
            true.numpy(), predicted.numpy(), labels=classes, zero_division=0
        )
        return [(float(value), int(count)) for value, count in zip(values, counts, strict=True)]

    if not multilabel:
        known = (truth > 0).any(1)
        present = truth[known].argmax(1).unique().tolist()
        found = (
            recalls_of(truth[known].argmax(1), said[known].argmax(1), present) if present else []
        )
        pairs = zip(present, found, strict=True)
        return Accuracy(
            tuple(Recall(labels[index], index, 1, *each) for index, each in pairs), (), len(truth)
        )
    recalls, unscored = [], []
    for index, label in enumerate(labels):
        true, predicted = truth[:, index].long(), said[:, index].long()
        if not {-1, 1} <= set(true.tolist()):
            unscored.append(label)
            continue
        for sign, each in zip((1, -1), recalls_of(true, predicted, [1, -1]), strict=True):
            recalls.append(Recall(describe({label: sign > 0}, True), index, sign, *each))
    return Accuracy(tuple(recalls), tuple(unscored), len(truth))
