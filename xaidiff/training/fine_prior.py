"""Teaching the fine prior to find low noise in patches of real images."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.images.pixels import from_bytes
from xaidiff.models.networks.fine_prior import HIGHEST_SIGMA, LOWEST_SIGMA
from xaidiff.training.loop import TrainingTask

_WIDTH, _BLOCKS = 48, 3
_PATCH = 32  # pixels
_VALIDATION_PATCHES = 256


def _error(
    network: nn.Module, data: Dataset, count: int, generator: torch.Generator, device: torch.device
) -> Tensor:
    """The bound's integrand: the squared error in the noise, at levels even in log sigma."""
    images = data.draw(count, generator)[0]
    tops, lefts = (
        torch.randint(max(0, side - _PATCH) + 1, (count,), generator=generator).tolist()
        for side in images.shape[2:]
    )
    rows = zip(images, tops, lefts, strict=True)
    x = from_bytes(torch.stack([each[:, i : i + _PATCH, j : j + _PATCH] for each, i, j in rows]))
    quantiles = (torch.arange(count) + torch.rand(count, generator=generator)) / count
    sigma = LOWEST_SIGMA * (HIGHEST_SIGMA / LOWEST_SIGMA) ** quantiles
    noise = torch.randn(x.shape, generator=generator)
    noisy = x + sigma.view(-1, 1, 1, 1) * noise
    return (network(noisy.to(device), sigma.to(device)) - noise.to(device)).square().mean()


@dataclass(frozen=True)
class FinePriorTask(TrainingTask):
    data: Dataset
    val: Dataset

    @property
    def header(self) -> dict[str, Any]:
        shape = {"channels": self.data.pixels.shape[1], "width": _WIDTH, "blocks": _BLOCKS}
        return {"network": {"architecture": "fine_prior", **shape}}

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        return _error(network, self.data, batch, generator, device)

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Guessing no noise at all gives 1."""
        generator = torch.Generator().manual_seed(0)
        return {"error": _error(network, self.val, _VALIDATION_PATCHES, generator, device).item()}
