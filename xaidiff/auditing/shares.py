"""A proportion of images with its confidence interval.

An *audit* finds what a classifier relies on, and a *repair* fine-tunes the classifier to stop
relying on it. Both often measure a rate, such as an accuracy, on only a few dozen images. So every
rate that they report carries a 95% Wilson score interval.
"""

from dataclasses import dataclass

from scipy.stats import binomtest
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
        count = int(hits.sum())
        total = len(hits)
        low, high = binomtest(count, total).proportion_ci(method="wilson")
        return cls(value=count / total, low=float(low), high=float(high), of=total)
