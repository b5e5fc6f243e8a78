"""Teaching an enlarger to restore images that were shrunk to half their side.

As in SRGAN (Ledig et al., 2017), the loss has pixels, features and a critic.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.images.blur import blur
from xaidiff.images.pixels import from_bytes, quantise
from xaidiff.images.resizing import resample
from xaidiff.models.networks.discriminator import (
    Backbone,
    DetailDiscriminator,
    frozen,
    iterate_norms,
)
from xaidiff.models.networks.enlarger import FACTOR, coordinates
from xaidiff.training import terms
from xaidiff.training.loop import TrainingTask
from xaidiff.training.places import Window
from xaidiff.utils.device import fast_precision

_WIDTH, _BLOCKS = 48, 5
_PATCH = 32  # pixels of the small image
_FEATURES, _CRITIC = 0.15, 0.025  # weights, beside the pixels' 1
_BLUR, _NOISE = 0.7, 0.01  # at most: a network's pictures are softer and rougher than photos
_VALIDATION_IMAGES = 32


def _shrunk(x: Tensor) -> Tensor:
    """As a photo is framed: with Lanczos, to 8 bits."""
    return quantise(resample(x, [side // FACTOR for side in x.shape[2:]]))


def _psnr(x: Tensor, truth: Tensor) -> float:
    return float(-10 * ((x.clamp(-1, 1) - truth) / 2).square().mean((1, 2, 3)).log10().mean())


@dataclass
class EnlargerTask(TrainingTask):
    """The data sets hold the large images."""

    data: Dataset
    val: Dataset
    weights: Tensor  # how often each image is drawn
    momentum = 0.8

    @property
    def header(self) -> dict[str, Any]:
        _, channels, size, _ = self.data.pixels.shape
        if size % FACTOR**2:
            raise InputError(f"An enlarger's size must be a multiple of {FACTOR**2}, not {size}.")
        shape = {"size": size // FACTOR, "channels": channels, "width": _WIDTH, "blocks": _BLOCKS}
        return {"network": {"architecture": "enlarger", **shape}}

    def adversary(self, device: torch.device) -> nn.Module:
        critic: Any = DetailDiscriminator(self.data.pixels.shape[1])
        self._backbone = Backbone().to(device)
        self._critic = critic.to(device, memory_format=torch.channels_last)
        return self._critic

    def _patches(self, batch: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Small ones, where they lie, and their large ones. Half are of images shrunk once more."""

        def random(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator)

        images = from_bytes(self.data.draw(max(2, batch), generator, self.weights)[0])
        side, patches = min(_PATCH, images.shape[2] // FACTOR**2), []
        for large in (images[::2], _shrunk(images[1::2])):
            small = _shrunk(large)
            small = small.lerp(blur(small, _BLUR), random(len(small), 1, 1, 1).square())
            small = small + _NOISE * random(len(small), 1, 1, 1) * (2 * random(*small.shape) - 1)
            # On the small image's grid, one crop cuts the input, its coordinates and the answer.
            layers = torch.cat([small, coordinates(small), F.pixel_unshuffle(large, FACTOR)], 1)
            patches.append(Window.anywhere(layers, side, generator)(layers))
        channels = images.shape[1]
        x, where, truth = torch.cat(patches).split([channels, 2, channels * FACTOR**2], dim=1)
        return x, where, F.pixel_shuffle(truth, FACTOR)

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """The enlarger's loss and the critic's, each of which reaches only its own weights."""
        x, where, truth = (each.to(device) for each in self._patches(batch, generator))
        iterate_norms(self._critic)
        with fast_precision(device):
            z = network(x, where).float()
            features = terms.distance(self._backbone(z)[:2], self._backbone(truth)[:2])
            fooling = frozen(self._critic, z, x)
            real, drawn = self._critic(truth, x), self._critic(z.detach(), x)
        wrong = (F.softplus(-real) + F.softplus(drawn)).mean()
        found_out = F.softplus(-fooling).mean()
        return F.l1_loss(z, truth) + _FEATURES * features + _CRITIC * found_out + wrong

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Its peak signal-to-noise ratio in decibels, and that of bicubic interpolation."""
        large = from_bytes(self.val.pixels[:_VALIDATION_IMAGES])
        small = _shrunk(large)
        enlarged = torch.cat([network(part.to(device)).cpu() for part in small.split(8)])
        bicubic = F.interpolate(small, scale_factor=FACTOR, mode="bicubic")
        return {"psnr": _psnr(enlarged, large), "bicubic_psnr": _psnr(bicubic, large)}
