"""Teaching a judge of realism to find the spoiled place in an image."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._data.dataset import Dataset
from xaidiff._device import fast_precision
from xaidiff._images.pixels import GREY_LEVEL, from_bytes, quantise, to_bytes
from xaidiff._images.resizing import resample
from xaidiff._models.realism_judge import damage, patch_changes
from xaidiff._training.loop import Task
from xaidiff._training.spoiling import Spoiler

# A patch's mean change, in grey levels. Between the two it is not taught either way.
_INTACT, _SPOILED = 1.5, 10.0
_ALIKE = 4  # images that are spoiled in the same way
_SPOILED_WEIGHT = 4.0  # most patches are intact


def judged_size(side: int) -> int:
    return 32 if side <= 40 else 64


def _small(pixels: Tensor, size: int) -> Tensor:
    parts = (to_bytes(resample(from_bytes(part), (size, size))) for part in pixels.split(256))
    return torch.cat(list(parts))


class RealismTask(Task):
    def __init__(self, data: Dataset, val: Dataset, edits: Tensor, size: int) -> None:
        """`edits` are changes that a sampler made to such images. There may be none."""
        self.data, self._size = data, size
        self._pixels, self._val = _small(data.pixels, size), _small(val.pixels[:200], size)
        self._edits = resample(edits, (size, size)).half() if len(edits) else edits

    @property
    def header(self) -> dict[str, Any]:
        shape = {"size": self._size, "channels": self._pixels.shape[1]}
        return {"network": {"architecture": "realism", **shape}}

    def _pairs(self, x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        spoiler = Spoiler(generator, self._edits)
        real = spoiler.varied(x)
        return quantise(real), quantise(torch.cat([*map(spoiler.spoiled, real.split(_ALIKE))]))

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        chosen = torch.randint(len(self._pixels), (batch,), generator=generator)
        real, spoiled = self._pairs(from_bytes(self._pixels[chosen]), generator)
        spoiled[: batch // 4] = real[: batch // 4]
        change = (patch_changes(spoiled, real) / GREY_LEVEL).to(device)
        with fast_precision(device):
            odds = network(spoiled.to(device))
        wrong = _SPOILED_WEIGHT * (change > _SPOILED) * F.softplus(-odds)
        return (wrong + (change < _INTACT) * F.softplus(odds)).mean()

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """The shares of held-out spoiled images that it catches, and of real ones that pass."""
        x = from_bytes(self._val).repeat(1 + 64 // len(self._val), 1, 1, 1)
        real, spoiled = self._pairs(x, torch.Generator().manual_seed(0))
        shows = patch_changes(spoiled, real).amax((1, 2, 3)) > _SPOILED * GREY_LEVEL
        caught, failed = (
            damage(network, each.to(device), x.to(device)).cpu() > 0 for each in (spoiled, real)
        )
        return {
            "caught": float((caught & shows).sum() / shows.sum().clamp(min=1)),
            "passed": 1 - float(failed.float().mean()),
        }
