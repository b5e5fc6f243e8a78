"""Teaching an enlarger to restore images that were shrunk to half their side."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from xaidiff._data.dataset import Dataset
from xaidiff._device import fast_precision
from xaidiff._errors import InputError
from xaidiff._images.blur import blur
from xaidiff._images.pixels import from_bytes, to_image, to_tensor
from xaidiff._models.enlarger import FACTOR, coordinates
from xaidiff._training.loop import Task

_WIDTH, _BLOCKS = 48, 5
_PATCH = 24  # pixels of the small image
# A prior's pictures are softer than photos, so some inputs are blurred, by these many pixels.
_BLURS = (0, 0, 0.4, 0.55)
_VALIDATION_IMAGES = 32


def _shrunk(x: Tensor) -> Tensor:
    """As a photo is framed for a prior: with Lanczos, to 8 bits."""
    size = (x.shape[-1] // FACTOR,) * 2
    return torch.stack([to_tensor(to_image(i).resize(size, Image.Resampling.LANCZOS)) for i in x])


def _psnr(x: Tensor, truth: Tensor) -> float:
    return float(-10 * ((x.clamp(-1, 1) - truth) / 2).square().mean((1, 2, 3)).log10().mean())


@dataclass(frozen=True)
class EnlargerTask(Task):
    """The data sets hold the large images."""

    data: Dataset
    val: Dataset
    weights: Tensor | None = None  # how often each image is drawn

    @property
    def header(self) -> dict[str, Any]:
        _, channels, size, _ = self.data.pixels.shape
        if size % FACTOR:
            raise InputError(f"An enlarger's size must be a multiple of {FACTOR}, not {size}.")
        shape = {"size": size // FACTOR, "channels": channels, "width": _WIDTH, "blocks": _BLOCKS}
        return {"network": {"architecture": "enlarger", **shape}}

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        large = from_bytes(self.data.draw(batch, generator, self.weights)[0])
        small = _shrunk(large)
        for start, sigma in enumerate(_BLURS):
            if sigma:
                small[start :: len(_BLURS)] = blur(small[start :: len(_BLURS)], sigma)
        # On the small image's grid, one crop cuts the input, its coordinates and the answer.
        layers = [small, coordinates(small), F.pixel_unshuffle(large, FACTOR)]
        side = min(_PATCH, small.shape[-1])
        corners = torch.randint(small.shape[-1] - side + 1, (batch, 2), generator=generator)
        pairs = zip(torch.cat(layers, dim=1), corners.tolist(), strict=True)
        patches = torch.stack([each[:, i : i + side, j : j + side] for each, (i, j) in pairs])
        x, where, truth = patches.to(device).split([layer.shape[1] for layer in layers], dim=1)
        with fast_precision(device):
            enlarged = network(x, where)
        return F.l1_loss(enlarged.float(), F.pixel_shuffle(truth, FACTOR))

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Its peak signal-to-noise ratio in decibels, and that of bicubic interpolation."""
        large = from_bytes(self.val.pixels[:_VALIDATION_IMAGES])
        small = _shrunk(large)
        enlarged = torch.cat([network(part.to(device)).cpu() for part in small.split(8)])
        bicubic = F.interpolate(small, scale_factor=FACTOR, mode="bicubic")
        return {"psnr": _psnr(enlarged, large), "bicubic_psnr": _psnr(bicubic, large)}
