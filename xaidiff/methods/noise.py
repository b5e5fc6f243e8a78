"""Seeded random numbers for editing images, and the noise schedule of the diffusion samplers.

xaidiff explains a classifier by editing an image until it gets another label. A user's seed must
give the same edit on any device and in any batch. So the editing algorithms never use torch's
global generator. They draw from a `Noise`, and `derive_seed` turns one seed into many.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def noise_levels(first: float, last: float, steps: int, rho: float = 3) -> list[float]:
    """Return the noise levels that a diffusion sampler visits, followed by 0 for the clean image.

    This is the schedule of EDM (Karras et al., 2022). A level is the noise's standard deviation.

    Args:
        first: The highest level.
        last: The lowest level above 0.
        steps: The number of levels from `first` to `last`, both included.
        rho: At 1 the levels are evenly spaced. A larger value puts more of them at low noise.
    """
    # sigma_i = (first^(1/rho) + i / (steps - 1) * (last^(1/rho) - first^(1/rho)))^rho
    roots = torch.linspace(first ** (1 / rho), last ** (1 / rho), steps)
    return [*(roots**rho).tolist(), 0.0]


def derive_seed(*key: int) -> int:
    """Hash some integers into a 64-bit seed, so that similar keys give unrelated seeds."""
    return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])


class Noise:
    """A source of random batches, with one generator for each row of the batch.

    A row's numbers depend on its own seed only, and not on the size of the batch. They are drawn
    on the CPU and then moved, so that every device gets the same ones.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        """Draw standard normal numbers, in a tensor of shape (rows, *shape)."""
        rows = [torch.randn(shape, generator=generator) for generator in self.generators]
        return torch.stack(rows).to(self.device)

    def uniform(self, *shape: int) -> Tensor:
        """Draw uniform numbers from 0 to 1, in a tensor of shape (rows, *shape)."""
        rows = [torch.rand(shape, generator=generator) for generator in self.generators]
        return torch.stack(rows).to(self.device)
