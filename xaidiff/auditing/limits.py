"""The limits with which an audit can fail a build: a lowest accuracy, and a largest gap.

An *audit* tests a classifier on a folder of images. A `Grouping` splits those images by a column of
the label table, such as sex, and has each group's false-positive and false-negative rate for each
*positive* answer: a class, or a label's yes. `Scores` has the accuracy. A `Share` is a proportion
with its 95% interval, and `of` is its number of images.

A limit applies to the measured figure, whether or not chance could explain it. So a small folder
does not pass for lack of evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from xaidiff.auditing.groups import GROUPS, RATE_NAMES, Grouping, is_comparable
from xaidiff.auditing.scores import Scores
from xaidiff.auditing.shares import Share
from xaidiff.errors import InputError

# A figure is rounded to this many decimals, so that 0.4 - 0.3 meets a limit of 0.1.
_DECIMALS = 9
# The most rates that a message names as left out.
_LISTED_RATES = 3


class LimitCheck(NamedTuple):
    """Whether one limit is met. The field names are keys in `summary.json`."""

    limit: str  # "min_accuracy" or "max_gap"
    column: str | None  # for a gap, the column whose groups were compared
    allowed: float
    measured: float | None  # None if too few images could be read; the limit is then not met
    met: bool
    words: str


class _RateByGroup(NamedTuple):
    """One kind of rate, for each group of a column that has it."""

    name: str  # such as "false-positive rate for “makeup”"
    compared: dict[str, Share]  # by the group's value, if it rests on enough images
    left_out: list[str]  # the other groups' values

    def extremes(self) -> tuple[str, str]:
        """Return the groups with the highest and with the lowest rate."""
        ranked = sorted(self.compared, key=lambda value: self.compared[value].value)
        return ranked[-1], ranked[0]

    def gap(self) -> float:
        highest, lowest = self.extremes()
        return round(self.compared[highest].value - self.compared[lowest].value, _DECIMALS)


@dataclass(frozen=True)
class Limits:
    """What the user demands of the classifier. None sets no limit.

    Attributes:
        min_accuracy: The lowest accuracy that passes.
        max_gap: The largest difference that passes between two groups of one column, in a
            false-positive rate or in a false-negative rate.
    """

    min_accuracy: float | None = None
    max_gap: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 <= value <= 1):
                raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")

    def require_groups(self, groupings: Sequence[Grouping]) -> None:
        """Raise an `InputError` if `max_gap` is set, and the groups are missing or too small."""
        if self.max_gap is None:
            return
        if not groupings:
            raise InputError(
                "--max-gap (max_gap=) compares groups of images. Name the label table's column "
                "for them with --groups (groups=)."
            )
        for grouping in groupings:
            check = _check_gap(grouping, self.max_gap)
            if check.measured is None:
                raise InputError(check.words)

    def check(self, scores: Scores, groupings: Sequence[Grouping]) -> list[LimitCheck]:
        """Return a result for the accuracy and for each column's gap, if they have a limit."""
        checks = []
        if self.min_accuracy is not None:
            checks.append(_check_accuracy(scores.accuracy, float(self.min_accuracy)))
        if self.max_gap is not None:
            checks += [_check_gap(grouping, float(self.max_gap)) for grouping in groupings]
        return checks


def _check_accuracy(accuracy: Share | None, allowed: float) -> LimitCheck:
    if accuracy is None:
        words = "The accuracy cannot be checked: no image with a true label could be read."
        return LimitCheck("min_accuracy", None, allowed, None, met=False, words=words)
    met = round(accuracy.value, _DECIMALS) >= allowed
    words = (
        f"The accuracy is {_in_percent(accuracy.value, allowed)}%, and must be at least "
        f"{100 * allowed:g}%."
    )
    return LimitCheck("min_accuracy", None, allowed, accuracy.value, met, words)


def _check_gap(grouping: Grouping, allowed: float) -> LimitCheck:
    rates = list(_rates_by_group(grouping))
    comparable = [rate for rate in rates if len(rate.compared) > 1]
    if not comparable:
        words = (
            f"The gap cannot be checked for the column {grouping.column!r}: it needs two groups "
            f"that each have {GROUPS.min_compared_images} images of the same true class."
        )
        return LimitCheck("max_gap", grouping.column, allowed, None, met=False, words=words)

    widest = max(comparable, key=_RateByGroup.gap)
    ends = [
        f"{widest.compared[value].percent} of {widest.compared[value].of:,} images "
        f"with {grouping.describe(value)}"
        for value in widest.extremes()
    ]
    words = (
        f"The largest gap is {_in_percent(widest.gap(), allowed)} points, and may be at most "
        f"{100 * allowed:g}. The {widest.name} is {ends[0]}, and {ends[1]}."
    )
    left_out = [
        f"the {rate.name} with {grouping.describe(value)}"
        for rate in rates
        for value in rate.left_out
    ]
    if left_out:
        words += f" Not compared, for lack of images: {'; '.join(left_out[:_LISTED_RATES])}"
        unlisted = len(left_out) - _LISTED_RATES
        words += f"; and {unlisted:,} more." if unlisted > 0 else "."
    met = widest.gap() <= allowed
    return LimitCheck("max_gap", grouping.column, allowed, widest.gap(), met, words)


def _rates_by_group(grouping: Grouping) -> Iterator[_RateByGroup]:
    """Yield both rates for each positive answer, or the pooled rates if there are many classes."""
    for answer in [None] if grouping.is_pooled_only else grouping.positives:
        for index, rate_name in enumerate(RATE_NAMES):
            name = f"pooled {rate_name}" if answer is None else f"{rate_name} for “{answer}”"
            rate = _RateByGroup(name, compared={}, left_out=[])
            for group in grouping.groups:
                share = (group.rates if answer is None else group.rates_by_answer[answer])[index]
                if share and is_comparable(share):
                    rate.compared[group.value] = share
                else:
                    rate.left_out.append(group.value)
            yield rate


def _in_percent(value: float, limit: float) -> str:
    """Write 100 times a value, with as many decimals as tell it from its limit."""
    decimals = 1
    while decimals < _DECIMALS and round(100 * value, decimals) == round(100 * limit, decimals):
        decimals += 1
    return f"{round(100 * value, decimals):.10g}"
