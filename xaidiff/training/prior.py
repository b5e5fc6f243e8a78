"""Teaching a prior to denoise."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.images.pixels import GREY_LEVEL, from_bytes
from xaidiff.models.networks.edm import denoise, output_scale
from xaidiff.training.loop import TrainingTask

# ln(sigma) is normal, and centred on the levels at which the samplers draw shapes.
_LOG_SIGMA_MEAN, _LOG_SIGMA_STD = -0.4, 1.4
_FLAT_SHARE = 0.4  # of pure black or white, from which the network gets its direct output
# For images up to each size: the patch, the widths and the blocks.
_SHAPES: dict[float, tuple[int, tuple[int, ...], tuple[int, ...]]] = {
    16: (1, (32, 64, 96), (2, 2, 2)),
    32: (1, (48, 96, 160), (2, 3, 4)),
    64: (2, (48, 96, 160), (2, 3, 4)),
    math.inf: (4, (48, 96, 128), (2, 2, 2)),
}
_MOST_BLOCKS, _WIDEST = 256, 65536
_VALIDATION_SIGMAS = (0.03, 0.2, 1.0, 3.0)
_VALIDATION_IMAGES = 64


def _emphasis(size: int, centre: float) -> Tensor:
    """Pixel weights of mean 1. They leave the best denoiser as it is, and steer a small one."""
    bell = (-((torch.linspace(-1, 1, size) / 0.6) ** 4)).exp()
    weights = 1 + (centre - 1) * bell[:, None] * bell
    return weights / weights.mean()


@dataclass(frozen=True)
class PriorTask(TrainingTask):
    data: Dataset
    val: Dataset
    weights: Tensor | None = None  # how often each image is drawn
    widths: tuple[int, ...] | None = None
    blocks: tuple[int, ...] | None = None
    centre: float = 1.0  # how many times an error in the middle counts

    @property
    def header(self) -> dict[str, Any]:
        _, channels, size, _ = self.data.pixels.shape
        patch, widths, blocks = next(shape for top, shape in _SHAPES.items() if size <= top)
        widths, blocks = self.widths or widths, self.blocks or blocks
        if len(widths) != len(blocks):
            raise InputError(f"{len(widths)} widths need as many block counts, not {len(blocks)}.")
        if max(blocks) > _MOST_BLOCKS or max(widths) > _WIDEST:
            raise InputError(f"A level has at most {_MOST_BLOCKS} blocks and {_WIDEST} channels.")
        if widths[-1] % 32:
            raise InputError(f"The last width must be a multiple of 32, not {widths[-1]}.")
        if size % (multiple := patch * 2 ** (len(widths) - 1)):
            raise InputError(f"The size must be a multiple of {multiple}, not {size}.")
        recipe = {
            "architecture": "lean_unet",
            "size": size,
            "channels": channels,
            "widths": list(widths),
            "blocks": list(blocks),
            "patch": patch,
        }
        sample = self.data.pixels[:256]
        flat = ((sample == 0) | (sample == 255)).float().mean() > _FLAT_SHARE
        return {"network": {**recipe, "direct": True} if flat else recipe}

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        x = from_bytes(self.data.draw(batch, generator, self.weights)[0]).to(device)
        # One level from each of `batch` equal slices of the distribution steadies the gradient.
        quantiles = (torch.arange(batch) + torch.rand(batch, generator=generator)) / batch
        normal = torch.special.ndtri(quantiles.clamp(1e-4, 1 - 1e-4))
        sigma = (_LOG_SIGMA_MEAN + _LOG_SIGMA_STD * normal).exp().to(device)
        noise = torch.randn(x.shape, generator=generator).to(device)
        error = denoise(network, x + sigma.view(-1, 1, 1, 1) * noise, sigma) - x
        squares = error.square() * _emphasis(x.shape[-1], self.centre).to(device)
        # The root keeps the lowest levels, whose error is mostly irreducible, from dominating.
        return (squares.mean((1, 2, 3)).sqrt() / output_scale(sigma)).mean()

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """The denoiser's RMS error in grey levels."""
        x = from_bytes(self.val.pixels[:_VALIDATION_IMAGES]).to(device)
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(device)
        scores = {}
        for sigma in _VALIDATION_SIGMAS:
            error = denoise(network, x + sigma * noise, x.new_full((len(x),), sigma)) - x
            scores[f"rmse@{sigma:g}"] = error.square().mean().sqrt().item() / GREY_LEVEL
        return scores


@dataclass(frozen=True)
class SmallPriorTask(PriorTask):
    """The prior that `fit` makes in a few minutes."""

    widths: tuple[int, ...] | None = (32, 64, 96)
    blocks: tuple[int, ...] | None = (1, 2, 2)

    @property
    def notes(self) -> dict[str, Any]:
        return {"from_fit": True}
