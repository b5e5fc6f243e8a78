"""The kernel distance and its interval, against the definition and against simulation."""

import pytest
import torch
from scipy import stats

from xaidiff.metrics.kernel_distance import kernel_distance


def by_definition(x, y):
    def mean_kernel(first, second):
        values = (first.double() @ second.double().T / x.shape[1] + 1) ** 3
        return (
            values[~torch.eye(len(first), dtype=bool)].mean() if first is second else values.mean()
        )

    return float(mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y))


def test_the_distance_and_its_jackknife_follow_their_definitions():
    x, y = torch.randn(7, 5), torch.randn(9, 5) + 1

    def jackknife_variance(sample, other):
        left_out = [torch.cat([sample[:i], sample[i + 1 :]]) for i in range(len(sample))]
        distances = torch.tensor([by_definition(rest, other) for rest in left_out])
        return (len(sample) - 1) * distances.var(correction=0)

    error = (jackknife_variance(x, y) + jackknife_variance(y, x)).sqrt()
    distance, interval = kernel_distance(x, y)
    assert distance == pytest.approx(by_definition(x, y))
    assert interval == pytest.approx(stats.t.interval(0.95, 6, distance, error), rel=1e-4)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_interval_covers_the_true_distance(shift):
    def sample(count):
        return kernel_distance(torch.randn(count, 16), torch.randn(count, 16) + shift)

    truth = sample(4000).value if shift else 0
    intervals = [sample(60).interval for _ in range(200)]
    assert sum(low <= truth <= high for low, high in intervals) >= 180
