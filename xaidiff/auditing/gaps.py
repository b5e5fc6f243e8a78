"""Test whether a classifier really treats some group of images worse than the others.

A `Grouping` splits the images by a column of the label table, such as sex. Any two groups differ
by chance, and also if one has more images of a hard class. A *gap* is a difference that neither
explains. So each group is compared with the column's other images, within the true classes:

- For each true class, the share of its images that the classifier gets wrong. With two classes, or
  a yes/no label, those are the false-positive and the false-negative rate.
- The error rate over all classes, if each image has one known answer. This finds a gap that is
  spread thinly over many classes.

Both are exact conditional tests: Fisher's for one class, and its stratified form for several. A gap
must pass at the 1% level after a Bonferroni correction for all the comparisons of all the columns.
So a classifier that treats the groups alike gets a gap in at most one audit of a hundred.

An *answer* is a class, or a label's yes or no. A `Tally` counts, for each answer, how often it is
the true one (`truly`), and how often it is then `missed`. A `Share` is a proportion with its
interval.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xaidiff.auditing.answers import Answers
from xaidiff.auditing.groups import GROUPS, Grouping
from xaidiff.auditing.shares import Share

# Stricter than the usual 5%, because a claim of bias goes into a review, and models are audited
# again and again.
_SIGNIFICANCE = 0.01


class Gap(NamedTuple):
    """A difference between one group's error rate and that of the column's other images."""

    column: str
    value: str  # the group's
    other_value: str | None  # the other group's, if there is only one other
    true_label: str | None  # the class whose images are compared, or None for all images
    error_rate: Share
    other_error_rate: Share
    p_value: float

    @property
    def is_worse(self) -> bool:
        """Whether the group has the higher error rate."""
        return self.error_rate.value > self.other_error_rate.value


def find_gaps(answers: Answers, groupings: Sequence[Grouping]) -> list[Gap]:
    """Return the gaps that the data support, the surest first, with corrected p-values."""
    compared = [gap for grouping in groupings for gap in _compare_groups(answers, grouping)]
    corrected = [gap._replace(p_value=gap.p_value * len(compared)) for gap in compared]
    supported = [gap for gap in corrected if gap.p_value < _SIGNIFICANCE]
    # If one group is worse than the rest, the others seem better for that reason alone.
    explained = {(gap.column, gap.true_label) for gap in supported if gap.is_worse}
    gaps = [
        gap for gap in supported if gap.is_worse or (gap.column, gap.true_label) not in explained
    ]
    return sorted(gaps, key=lambda gap: (not gap.is_worse, gap.p_value))


def _compare_groups(answers: Answers, grouping: Grouping) -> Iterator[Gap]:
    """Yield every comparison for one column, with its uncorrected p-value."""
    groups = [group for group in grouping.groups if group.tally.images]
    if len(groups) < 2:
        return
    # Both are (groups, answers).
    images = np.stack([group.tally.truly for group in groups])
    errors = np.stack([group.tally.missed for group in groups])

    for true_label, classes in _compared_classes(answers, grouping).items():
        all_images = images[:, classes].sum(0)
        all_errors = errors[:, classes].sum(0)
        rows = np.flatnonzero(images[:, classes].sum(1))
        comparisons = []
        for row in rows:
            own_images = images[row, classes]
            own_errors = errors[row, classes]
            count = int(own_images.sum())
            other_count = int(all_images.sum()) - count
            if min(count, other_count) < GROUPS.min_compared_images:
                continue
            error_count = int(own_errors.sum())
            other_error_count = int(all_errors.sum()) - error_count
            other_rows = rows[rows != row]
            gap = Gap(
                grouping.column,
                groups[row].value,
                other_value=groups[other_rows[0]].value if len(other_rows) == 1 else None,
                true_label=true_label,
                error_rate=Share.from_counts(error_count, count),
                other_error_rate=Share.from_counts(other_error_count, other_count),
                p_value=1.0,
            )
            # The test looks in the direction that the plain rates show. If the mix of classes
            # reverses that direction (Simpson's paradox), the classes' own tests tell the story.
            tail = _tail_probability(error_count, own_images, all_images, all_errors, gap.is_worse)
            comparisons.append(gap._replace(p_value=2 * tail))
        if len(rows) == 2:  # the two comparisons are one, so keep that of the worse group
            comparisons = sorted(comparisons, key=lambda gap: gap.is_worse)[-1:]
        yield from comparisons


def _compared_classes(answers: Answers, grouping: Grouping) -> dict[str | None, np.ndarray]:
    """Return the sets of true answers within which groups are compared. None names all of them."""
    true_answers = np.flatnonzero(answers.tally.truly)
    sets: dict[str | None, np.ndarray] = {}
    # An image's answers to several labels are not independent, as the test would assume.
    if answers.tally.truly.sum() == answers.tally.images and len(true_answers) > 1:
        sets[None] = true_answers
    if not grouping.is_pooled_only:
        names = answers.questions.answer_names
        sets |= {names[answer]: np.array([answer]) for answer in true_answers}
    return sets


def _tail_probability(
    observed: int, own_images: np.ndarray, all_images: np.ndarray, all_errors: np.ndarray, up: bool
) -> float:
    """Return the chance that a group has at least (`up`) or at most the observed number of errors.

    The arrays have an entry for each class. If groups do not matter, a group's images of a class
    are a random draw from all of that class, so its errors there are hypergeometric. Its total is
    the sum over the classes, whose distribution is the convolution of theirs.
    """
    from scipy.stats import hypergeom

    distributions = [
        np.exp(hypergeom.logpmf(np.arange(min(drawn, wrong) + 1), total, wrong, drawn))
        for drawn, total, wrong in zip(own_images, all_images, all_errors, strict=True)
        if drawn and wrong
    ]
    probabilities = functools.reduce(np.convolve, distributions, np.ones(1))
    return float((probabilities[observed:] if up else probabilities[: observed + 1]).sum())
