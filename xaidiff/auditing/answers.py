"""A folder's predictions and true labels in one compact form, for classes and for yes/no labels.

A classifier answers one or more *questions* about an image. With competing classes there is one
question, and each class is an *answer*. A *multilabel* classifier has a question for each label,
with the answers "no" and "yes". All of a classifier's answers are numbered: a class by its index,
and the "no" and "yes" of label i as 2i and 2i + 1. So an image of a 1000-class model takes one
number, and the same counting serves both kinds of classifier.

The rest of xaidiff uses *signs*: a vector with +1 for each label that an image has, -1 for each
that it lacks, and 0 where that is unknown.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xaidiff.auditing.shares import Share
from xaidiff.target import describe_target

UNKNOWN = -1  # stands for a true answer that is not known


class Tally(NamedTuple):
    """Counts over the images whose true answer is known. Each array has an entry per answer."""

    images: int  # the images that have any true answer
    truly: np.ndarray  # how often the answer is the true one
    missed: np.ndarray  # how often it is the true one, and is not given
    wrongly_given: np.ndarray  # how often it is given, and is not the true one

    def share(self, count: int, total: int) -> Share | None:
        """Return a proportion of these images' answers, or None if the total is 0."""
        return Share.from_counts(int(count), int(total), self.images) if total else None


@dataclass(frozen=True)
class Questions:
    """What a classifier is asked, and how its answers are numbered."""

    labels: Sequence[str]
    multilabel: bool

    @property
    def count(self) -> int:
        """The number of questions."""
        return len(self.labels) if self.multilabel else 1

    @functools.cached_property
    def answer_names(self) -> list[str]:
        """Each answer's name, such as "cat" or "smiling: yes"."""
        if not self.multilabel:
            return list(self.labels)
        return [
            describe_target({label: yes}, True) for label in self.labels for yes in (False, True)
        ]

    def encode(self, signs: Tensor) -> np.ndarray:
        """Convert (images, labels) signs into (images, questions) answers."""
        is_yes = signs.numpy() > 0
        if self.multilabel:
            answers = 2 * np.arange(len(self.labels)) + is_yes
            is_known = signs.numpy() != 0
        else:
            answers = is_yes.argmax(1, keepdims=True)
            # A table with a column for each class may give an image no class, or several.
            is_known = is_yes.sum(1, keepdims=True) == 1
        return np.where(is_known, answers, UNKNOWN).astype(np.int32)

    def decode(self, answers: np.ndarray) -> Tensor:
        """Convert (images, questions) answers, all of them known, into (images, labels) signs."""
        is_yes = answers % 2 == 1 if self.multilabel else answers == np.arange(len(self.labels))
        return torch.where(torch.from_numpy(is_yes), 1.0, -1.0)

    def true_answers(self, files: Sequence[str], signs_by_file: Mapping[str, Tensor]) -> np.ndarray:
        """Return the files' (images, questions) true answers. A file may have no signs."""
        answers = np.full((len(files), self.count), UNKNOWN, dtype=np.int32)
        for row, file in enumerate(files):
            if file in signs_by_file:
                answers[row] = self.encode(signs_by_file[file][None])[0]
        return answers

    def describe(self, answers: np.ndarray) -> str:
        """Write one image's known answers: "cat", or "smiling: yes, hat: no"."""
        return ", ".join(self.answer_names[answer] for answer in answers if answer != UNKNOWN)


@dataclass(frozen=True)
class Answers:
    """What a classifier says about some files, and what is true of them."""

    questions: Questions
    files: Sequence[str]
    predicted: np.ndarray  # (images, questions)
    true: np.ndarray  # the same shape, with `UNKNOWN` where there is no true label

    def subset(self, rows: Sequence[int]) -> "Answers":
        """Return the answers for the images with these indices."""
        files = [self.files[row] for row in rows]
        return replace(self, files=files, predicted=self.predicted[rows], true=self.true[rows])

    def known_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector of all the known true answers, and one of the predictions for them."""
        is_known = self.true != UNKNOWN
        return self.true[is_known], self.predicted[is_known]

    @functools.cached_property
    def tally(self) -> Tally:
        """How often each answer is true, missed and wrongly given."""
        from sklearn.metrics import multilabel_confusion_matrix

        answer_count = len(self.questions.answer_names)
        true, predicted = self.known_pairs()
        # For each answer, a 2 by 2 table of whether it is true (rows) and is given (columns).
        tables = np.zeros((answer_count, 2, 2), dtype=int)
        if len(true):
            tables = multilabel_confusion_matrix(true, predicted, labels=np.arange(answer_count))
        return Tally(
            images=int((self.true != UNKNOWN).any(1).sum()),
            truly=tables[:, 1].sum(1),
            missed=tables[:, 1, 0],
            wrongly_given=tables[:, 0, 1],
        )
