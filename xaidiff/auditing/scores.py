"""An audited classifier's accuracy, in all and by class, and its confusion matrix.

`Answers` holds the predictions and true labels of a folder's images. An *answer* is a class, or the
yes or the no of a label if the classifier is *multilabel*. Here, each answer counts as a class. A
`Share` is a proportion with its 95% interval.
"""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from xaidiff.auditing.answers import Answers
from xaidiff.auditing.shares import Share


class ClassScore(NamedTuple):
    """The figures of one answer."""

    name: str
    given: int  # the number of images that get this answer, with or without a true label
    accuracy: Share | None  # on the images that truly have it; None if none is known to


class Confusion(NamedTuple):
    """A cell of the confusion matrix that lies off its diagonal."""

    true_label: str
    prediction: str
    images: int


class Matrix(NamedTuple):
    """A part of the confusion matrix that is small enough to show."""

    columns: list[str]
    # For each true class, a count for each column, and one more for all other predictions.
    rows: dict[str, list[int]]
    is_whole: bool


@dataclass(frozen=True)
class Scores:
    """How well a classifier does on a folder.

    Attributes:
        images: The number of images that were classified.
        labelled_images: How many of them have a true label.
        accuracy: The share of right answers, or None without true labels. For a multilabel
            classifier, that is the mean over the known labels.
        classes: The figures of every answer, in the classifier's order.
        confusion: By true answer and then by prediction, the number of images. Zeros are left out.
        guessing_accuracy: The accuracy of always giving the commonest true answer.
        known_labels: For each yes/no label whose truth is known, the names of its no and its yes.
            The label with the most mistakes comes first. Competing classes have no entry.
    """

    images: int
    labelled_images: int
    accuracy: Share | None
    classes: list[ClassScore]
    confusion: dict[str, dict[str, int]]
    guessing_accuracy: float | None
    known_labels: dict[str, tuple[str, str]]

    @property
    def accuracy_by_class(self) -> dict[str, Share]:
        """The accuracy on each class that has true images, the lowest first."""
        scored = [(each.name, each.accuracy) for each in self.classes if each.accuracy]
        # Of equal accuracies, the one that rests on more images comes first.
        return dict(sorted(scored, key=lambda pair: (pair[1].value, -pair[1].of)))

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean of the classes' accuracies."""
        accuracies = [share.value for share in self.accuracy_by_class.values()]
        return fmean(accuracies) if accuracies else None

    @property
    def confusions(self) -> list[Confusion]:
        """The kinds of mistake, the commonest first."""
        cells = [
            Confusion(true_label, prediction, images)
            for true_label, row in self.confusion.items()
            for prediction, images in row.items()
            if prediction != true_label
        ]
        return sorted(cells, key=lambda cell: cell.images, reverse=True)

    def matrix(self, max_classes: int) -> Matrix:
        """Return the confusion matrix, or its part for the classes that are confused most often."""
        confused = [name for cell in self.confusions for name in (cell.true_label, cell.prediction)]
        involved = list(dict.fromkeys([*confused, *self.confusion]))
        is_whole = len(involved) <= max_classes
        if is_whole:
            columns = [each.name for each in self.classes if each.name in involved]
        else:
            columns = involved[:max_classes]
        rows = {}
        for name in columns:
            if row := self.confusion.get(name):
                counts = [row.get(column, 0) for column in columns]
                rows[name] = [*counts, sum(row.values()) - sum(counts)]
        return Matrix(columns, rows, is_whole)


def score_answers(answers: Answers) -> Scores:
    """Compare the predictions with the true labels, where those are known."""
    names = answers.questions.answer_names
    tally = answers.tally
    right = tally.truly - tally.missed
    given = np.bincount(answers.predicted.ravel(), minlength=len(names))
    classes = [
        ClassScore(name, int(given[answer]), tally.share(right[answer], tally.truly[answer]))
        for answer, name in enumerate(names)
    ]

    # The matrix is sparse, since a classifier may have tens of thousands of classes.
    confusion: dict[str, dict[str, int]] = {}
    pair_counts = Counter(zip(*answers.known_pairs(), strict=True))
    for (true, predicted), count in sorted(pair_counts.items()):
        confusion.setdefault(names[true], {})[names[predicted]] = count

    total = tally.truly.sum()
    counts_by_question = tally.truly.reshape(answers.questions.count, -1)
    return Scores(
        images=len(answers.files),
        labelled_images=tally.images,
        accuracy=tally.share(right.sum(), total),
        classes=classes,
        confusion=confusion,
        guessing_accuracy=float(counts_by_question.max(1).sum() / total) if total else None,
        known_labels=_known_labels(answers) if answers.questions.multilabel else {},
    )


def _known_labels(answers: Answers) -> dict[str, tuple[str, str]]:
    names = answers.questions.answer_names
    is_known = answers.tally.truly.reshape(-1, 2).sum(1) > 0
    mistakes = answers.tally.missed.reshape(-1, 2).sum(1)
    return {
        answers.questions.labels[label]: (names[2 * label], names[2 * label + 1])
        for label in np.argsort(-mistakes, kind="stable")
        if is_known[label]
    }
