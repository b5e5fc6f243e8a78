"""The error rates of groups of images, such as those of women and those of men.

The user names a column of the label table, and each of its values is a *group*. `Answers` holds the
images' predictions and true labels. An *answer* is a class, or the yes or the no of a label if the
classifier is *multilabel*. A `Share` is a proportion with its 95% interval.

False positives and false negatives are counted for a *positive* answer:

- of two classes, the second is the positive one;
- of a yes/no label, it is "yes";
- of more classes, each true class is the positive one in turn, against all the others.

With several positive answers, a group also has *pooled* rates, from the sums of their counts.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xaidiff.auditing.answers import Answers, Tally
from xaidiff.auditing.shares import Share
from xaidiff.errors import InputError


@dataclass(frozen=True)
class GroupsConfig:
    """Which rates are measured and compared."""

    # A column with more values is taken for an identifier or a measurement, and is refused.
    max_groups: int = 1000
    # With more true classes, only the pooled rates are given. A class then has so few images in
    # each group that the largest of the classes' gaps would be noise.
    max_separate_classes: int = 20
    # A rate on fewer images is shown, but is compared with no other.
    min_compared_images: int = 5


GROUPS = GroupsConfig()


class Rates(NamedTuple):
    """The two kinds of error. A rate is None if there is no image to measure it on."""

    false_positive: Share | None  # the share of the negative images that get the positive answer
    false_negative: Share | None  # the share of the positive images that do not get it


RATE_NAMES = ("false-positive rate", "false-negative rate")  # in the order of `Rates`


class Group(NamedTuple):
    """The figures of the images that have one value in a column."""

    value: str
    images: int  # with or without a true label
    error_rate: Share | None
    rates: Rates  # pooled, if there are several positive answers
    rates_by_answer: dict[str, Rates]  # by positive answer; empty if there are too many classes
    tally: Tally  # for each answer, how often it is true and how often it is missed


class Grouping(NamedTuple):
    """The groups of one column."""

    column: str
    groups: list[Group]  # the highest error rate first
    ungrouped_images: int  # those with no value in the column
    positives: list[str]  # the names of the positive answers
    is_pooled_only: bool  # whether there are too many classes for rates by answer

    def describe(self, value: str) -> str:
        """Name a group for people, as in "sex = F"."""
        return f"{self.column} = {value}"


def group_answers(answers: Answers, column: str, value_by_file: Mapping[str, str]) -> Grouping:
    """Measure the error rates for each value of a column.

    Raises:
        InputError: The column has too many values.
    """
    rows_by_value = defaultdict(list)
    for row, file in enumerate(answers.files):
        if file in value_by_file:
            rows_by_value[value_by_file[file]].append(row)
    if len(rows_by_value) > GROUPS.max_groups:
        raise InputError(
            f"The column {column!r} has {len(rows_by_value)} different values, and at most "
            f"{GROUPS.max_groups} groups can be compared. Add a column that sorts them into ranges."
        )

    positives = _positive_answers(answers)
    is_pooled_only = (
        not answers.questions.multilabel and len(positives) > GROUPS.max_separate_classes
    )
    groups = [
        _measure_group(value, answers.subset(rows), positives, is_pooled_only)
        for value, rows in sorted(rows_by_value.items())
    ]
    groups.sort(key=_worst_first)
    return Grouping(
        column,
        groups,
        ungrouped_images=len(answers.files) - sum(group.images for group in groups),
        positives=[answers.questions.answer_names[answer] for answer in positives],
        is_pooled_only=is_pooled_only,
    )


def is_comparable(rate: Share | None) -> bool:
    """Whether a rate rests on enough images to be compared with another."""
    return rate is not None and rate.of >= GROUPS.min_compared_images


def _worst_first(group: Group) -> tuple[bool, float]:
    """Return a sort key that puts high error rates first, and tiny groups last."""
    error_rate = group.error_rate.value if group.error_rate else 0
    return not is_comparable(group.error_rate), -error_rate


def _positive_answers(answers: Answers) -> list[int]:
    truly = answers.tally.truly
    if answers.questions.multilabel:
        known_labels = np.flatnonzero(truly.reshape(-1, 2).sum(1))
        return (2 * known_labels + 1).tolist()
    if len(truly) == 2:
        return [1]
    return np.flatnonzero(truly).tolist()


def _measure_group(
    value: str, answers: Answers, positives: Sequence[int], is_pooled_only: bool
) -> Group:
    tally = answers.tally
    # For each answer, the number of images whose true answer to the same question is another.
    by_question = tally.truly.reshape(answers.questions.count, -1)
    negatives = (by_question.sum(1, keepdims=True) - by_question).ravel()

    def rates(chosen: Sequence[int]) -> Rates:
        return Rates(
            false_positive=tally.share(tally.wrongly_given[chosen].sum(), negatives[chosen].sum()),
            false_negative=tally.share(tally.missed[chosen].sum(), tally.truly[chosen].sum()),
        )

    names = answers.questions.answer_names
    separate = [] if is_pooled_only else positives
    return Group(
        value,
        images=len(answers.files),
        error_rate=tally.share(tally.missed.sum(), tally.truly.sum()),
        rates=rates(positives),
        rates_by_answer={names[answer]: rates([answer]) for answer in separate},
        tally=tally,
    )
