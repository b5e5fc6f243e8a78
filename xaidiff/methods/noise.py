"""Seeded noise, and schedules of noise levels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def noise_levels(first: float, last: float, steps: int, rho: float = 3) -> list[float]:
    """Falling levels, evenly spaced in their `rho`-th root, and then 0."""
    return [*(torch.linspace(first ** (1 / rho), last ** (1 / rho), steps) ** rho).tolist(), 0.0]


def derive_seed(*key: int) -> int:
    """A seed unrelated to that of any other key."""
    return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])


class Noise:
    """One random stream for each row, so that a row does not depend on its batch.

    The numbers are drawn on the CPU, so that every device gets the same ones.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        rows = [torch.randn(shape, generator=each) for each in self.generators]
        return torch.stack(rows).to(self.device)

    def uniform(self, *shape: int) -> Tensor:
        rows = [torch.rand(shape, generator=each) for each in self.generators]
        return torch.stack(rows).to(self.device)
