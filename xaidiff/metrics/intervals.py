"""95% confidence intervals, for figures that are measured on a sample of images."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

_UPPER_QUANTILE = 0.975


class Estimate(NamedTuple):
    """A figure with the two ends of its interval, which is None if the images are too few."""

    value: float
    interval: tuple[float, float] | None


def estimate_share(hits: int, total: int) -> Estimate:
    """Return hits / total, with Wilson's score interval."""
    z = NormalDist().inv_cdf(_UPPER_QUANTILE)
    centre = (hits + z**2 / 2) / (total + z**2)
    margin = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    # At no hits or no misses, rounding could leave the share itself just outside.
    low = 0.0 if hits == 0 else centre - margin
    high = 1.0 if hits == total else centre + margin
    return Estimate(hits / total, (low, high))


def estimate_mean(
    values: Sequence[float], lowest: float = -math.inf, highest: float = math.inf
) -> Estimate:
    """Return the mean with Student's t interval, cut to the range that the values can have."""
    mean = fmean(values)
    if len(values) < 2:
        return Estimate(mean, None)
    low, high = t_interval(mean, stdev(values) / math.sqrt(len(values)), len(values))
    return Estimate(mean, (max(low, lowest), min(high, highest)))


def t_interval(value: float, standard_error: float, count: int) -> tuple[float, float]:
    """Return Student's t interval for a figure from `count` images."""
    margin = t_quantile(count) * standard_error
    return value - margin, value + margin


def t_quantile(count: int) -> float:
    """Return how many standard errors Student's t interval reaches to each side."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, _UPPER_QUANTILE))
