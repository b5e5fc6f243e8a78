"""A proportion of images with its confidence interval.

An *audit* finds what a classifier relies on, and a *repair* fine-tunes the classifier to stop
relying on it. Both often measure a rate, such as an accuracy, on only a few dozen images. So every
rate that they report carries a 95% Wilson score interval.
"""

from dataclasses import dataclass

from torch import Tensor

from xaidiff.metrics.intervals import estimate_share


@dataclass(frozen=True, order=True)
class Share:
    """A proportion from 0 to 1. The field names are keys in an audit's JSON results."""

    value: float
    low: float  # the lower end of the interval
    high: float  # its upper end
    of: int  # the number of images

    @property
    def percent(self) -> str:
        """The proportion for people, as in "86%"."""
        return format_share(self.value, self._is_precise)

    @property
    def interval(self) -> str:
        """The interval for people, as in "83% to 89%"."""
        return " to ".join(format_share(end, self._is_precise) for end in (self.low, self.high))

    @property
    def _is_precise(self) -> bool:
        """Whether the interval is so narrow that whole percentages would hide it."""
        return self.high - self.low < 0.02

    @classmethod
    def from_hits(cls, hits: Tensor) -> "Share":
        """Return the proportion of true or 1 entries in a vector that is not empty."""
        return cls.from_counts(int(hits.sum()), len(hits))

    @classmethod
    def from_counts(cls, count: int, total: int, images: int | None = None) -> "Share":
        """Return the proportion `count / total`.

        If one image may add several times to the total, as with several labels, give the number of
        `images`. An image's answers are not independent, so the interval counts the image once.
        """
        value = count / total
        independent = total if images is None else min(total, images)
        interval = estimate_share(round(value * independent), independent).interval
        assert interval is not None
        low, high = interval
        return cls(value=value, low=min(low, value), high=max(high, value), of=independent)


def format_share(value: float, is_precise: bool = False) -> str:
    """Write a proportion as a percentage, with a decimal if it `is_precise` or is near an end."""
    distance = round(min(value, 1 - value), 9)
    if 0 < distance < 0.001:
        return "<0.1%" if value < 0.5 else ">99.9%"
    has_decimal = distance > 0 and (is_precise or distance < 0.01)
    return f"{value:.1%}" if has_decimal else f"{value:.0%}"
