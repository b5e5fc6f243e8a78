"""Teaching a frozen prior a classifier's own answers: what `xaidiff fit` does."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from xaidiff._data.dataset import Dataset
from xaidiff._errors import InputError
from xaidiff._images.pixels import from_bytes
from xaidiff._images.zoom import shrink
from xaidiff._models.bundle import Bundle, signature
from xaidiff._models.edm import output_scale
from xaidiff._models.steering import SteeredPrior, site_shapes
from xaidiff._training.loop import Task

_LOG_SIGMA_STD = 1.1
_SIGMA_A_PIXEL = 1 / 32  # times the side: the noise at which shapes are decided
_VALIDATION_IMAGES = 32


class SteeringTask(Task):
    def __init__(self, bundle: Bundle, data: Dataset, val: Dataset) -> None:
        if not bundle.prior.steering_sites():
            raise InputError("This kind of prior cannot be fitted.")
        self._bundle, self.data, self._val = bundle, data, val.pixels[:_VALIDATION_IMAGES]
        self._steered: dict[torch.device, SteeredPrior] = {}
        self._margins = self._answers(data.pixels)
        # Rare answers are drawn more often.
        said = (self._margins > 0).float()
        shares = torch.where(said > 0, said.mean(0), 1 - said.mean(0))
        self._weights = shares.rsqrt().amax(1)

    @property
    def header(self) -> dict[str, Any]:
        labels, shapes = len(self._bundle.classifier.labels), site_shapes(self._bundle.prior)
        return {"network": {"architecture": "adapter", "labels": labels, "shapes": shapes}}

    @property
    def notes(self) -> dict[str, Any]:
        return {"fitted_to": signature(self._bundle.classifier, self._bundle.prior)}

    @torch.no_grad()
    def _answers(self, pixels: Tensor) -> Tensor:
        parts = tqdm(pixels.split(32), "Asking the classifier", leave=False, disable=None)
        return torch.cat([self._bundle.classifier.margins(from_bytes(part)) for part in parts])

    def _errors(
        self,
        network: nn.Module,
        x: Tensor,
        margins: Tensor,
        known: Tensor,
        generator: torch.Generator,
    ) -> Tensor:
        device, count = x.device, len(x)
        if device not in self._steered:
            self._steered[device] = SteeredPrior(self._bundle.prior.to(device))
        quantiles = (torch.arange(count) + torch.rand(count, generator=generator)) / count
        normal = torch.special.ndtri(quantiles.clamp(1e-3, 1 - 1e-3))
        sigma = (math.log(_SIGMA_A_PIXEL * x.shape[-1]) + _LOG_SIGMA_STD * normal).exp().to(device)
        noisy = x + sigma.view(-1, 1, 1, 1) * torch.randn(x.shape, generator=generator).to(device)
        conditions = margins.to(device), known.to(device)
        error = self._steered[device].denoise(network, noisy, sigma, *conditions) - x
        return error.square().mean((1, 2, 3)).sqrt() / output_scale(sigma)

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        chosen = torch.multinomial(self._weights, batch, replacement=True, generator=generator)
        margins = self._margins[chosen]
        known = (torch.rand(margins.shape, generator=generator) < 0.8).float()
        x = shrink(from_bytes(self.data.pixels[chosen]), self._bundle.prior.size).to(device)
        return self._errors(network, x, margins, known, generator).mean()

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """The denoising error under the classifier's answers, over that under their opposites."""
        x = shrink(from_bytes(self._val), self._bundle.prior.size).to(device)
        margins = self._answers(self._val)
        right, wrong = (
            self._errors(network, x, m, torch.ones_like(m), torch.Generator().manual_seed(0)).mean()
            for m in (margins, -margins)
        )
        return {"error_ratio": float(right / wrong)}
