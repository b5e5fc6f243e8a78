"""A share of images, with its 95% Wilson interval."""

from dataclasses import dataclass

from scipy.stats import binomtest
from torch import Tensor


@dataclass(frozen=True, order=True)
class Share:
    value: float
    low: float
    high: float
    of: int

    @classmethod
    def among(cls, hits: Tensor) -> "Share":
        low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        return cls(int(hits.sum()) / len(hits), float(low), float(high), len(hits))
