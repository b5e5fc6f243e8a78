"""A proportion of images with its confidence interval.

An *audit* finds what a classifier relies on, and a *repair* fine-tunes the classifier to stop
relying on it. Both often measure a rate, such as an accuracy, on only a few dozen images. So every
rate that they report carries a 95% Wilson score interval.
"""

import functools
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, order=True)
class Share:
    """A proportion from 0 to 1. The field names are keys in an audit's JSON results."""

    value: float
    low: float  # the lower end of the interval
    high: float  # its upper end
    of: int  # the number of images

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
        low, high = _wilson_interval(round(value * independent), independent)
        return cls(value=value, low=min(low, value), high=max(high, value), of=independent)


@functools.lru_cache(maxsize=4096)  # many small groups have the same counts
def _wilson_interval(count: int, total: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)


def format_share(value: float) -> str:
    """Write a proportion as a whole percentage, or with decimals where it is near 0% or 100%."""
    distance = min(value, 1 - value)
    if distance == 0 or distance >= 0.01:
        return f"{value:.0%}"
    if distance >= 0.001:
        return f"{value:.1%}"
    return "<0.1%" if value < 0.5 else ">99.9%"
