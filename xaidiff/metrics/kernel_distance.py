"""The kernel distance between two sets of images, from a feature vector for each image.

It is the unbiased estimate of the squared maximum mean discrepancy, with the cubic kernel of the
Kernel Inception Distance (Bińkowski et al., 2018). For vectors x and y of d numbers:

    k(x, y) = (x·y / d + 1)³
    distance = mean k(x, x') + mean k(y, y') - 2 mean k(x, y)

The first two means leave out a vector's pair with itself. So two samples of one distribution are
expected to score 0, whatever their sizes, and the estimate can be negative.
"""

import math

import torch
from torch import Tensor

from xaidiff.metrics.intervals import Estimate, t_interval

# The fewest images that each set needs.
MIN_IMAGES = 4
# The kernel is computed for this many rows at a time, so that its matrix is never held whole.
_BLOCK = 256


def kernel_distance(first: Tensor, second: Tensor) -> Estimate:
    """Return the distance between two sets of vectors, each of shape (images, features).

    The interval is the jackknife's: it comes from how far the distance moves when one image of
    either set is left out.
    """
    first, second = first.double(), second.double()
    first_term, first_variance = _term_and_variance(first, second)
    second_term, second_variance = _term_and_variance(second, first)
    distance = first_term + second_term
    standard_error = math.sqrt(first_variance + second_variance)
    return Estimate(distance, t_interval(distance, standard_error, min(len(first), len(second))))


def _kernel(products: Tensor, features: int) -> Tensor:
    return (products / features + 1) ** 3


def _row_sums(x: Tensor, y: Tensor) -> Tensor:
    """Return the sum of k(x, y) over all y, for each x."""
    return torch.cat([_kernel(block @ y.T, x.shape[1]).sum(1) for block in x.split(_BLOCK)])


def _term_and_variance(x: Tensor, y: Tensor) -> tuple[float, float]:
    """Return `mean k(x, x') - mean k(x, y)`, and the distance's jackknife variance over x."""
    count = len(x)
    within = _row_sums(x, x) - _kernel(x.square().sum(1), x.shape[1])
    across = _row_sums(x, y) / len(y)
    term = within.sum() / (count * (count - 1)) - across.mean()

    # The parts of the distance that depend on x, with each x left out in turn.
    within_without = (within.sum() - 2 * within) / ((count - 1) * (count - 2))
    across_without = (across.sum() - across) / (count - 1)
    left_out = within_without - 2 * across_without
    return float(term), float((count - 1) * left_out.var(correction=0))
