"""The judge of realism: a small network that tells, patch by patch, spoiled images from real ones.

It only scores finished results. No sampler and no editor ever sees its answer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._errors import InputError
from xaidiff._images.pixels import GREY_LEVEL
from xaidiff._images.resizing import resample

REALISM = "realism.safetensors"
CELLS = 8  # patches a side
_CHANGED = 3 * GREY_LEVEL  # the mean change from which a patch counts as edited
_RISE = 1.0  # log-odds; by less, an odd patch of the original would count against any edit
_TRUSTED = 0.75  # the share of held-out spoiled images to catch, and of real ones to pass


def _layer(channels: int, width: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU())


class PatchNetwork(nn.Module):
    """It knows where a patch lies, since an eye is real only in some places."""

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        self.size = size
        steps = [_layer(channels, 24, 2), _layer(24, 32), _layer(32, 48, 2), _layer(48, 48)]
        self.stem = nn.Sequential(*steps, _layer(48, 80, size // (4 * CELLS)))
        self.position = nn.Parameter(torch.zeros(1, 80, CELLS, CELLS))
        self.head = nn.Sequential(_layer(80, 80), _layer(80, 80), nn.Conv2d(80, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """The log-odds that each patch is spoiled."""
        return self.head(self.stem(x) + self.position).float()


def patch_changes(edited: Tensor, original: Tensor) -> Tensor:
    size = (edited - original).abs().mean(1, keepdim=True)
    return F.avg_pool2d(size, size.shape[-1] // CELLS)


def damage(network: Any, edited: Tensor, original: Tensor) -> Tensor:
    """For each edit, its worst patch's log-odds, less what the original had there already."""
    edited, original = (resample(each, (network.size,) * 2) for each in (edited, original))
    now, before = network(torch.cat([edited, original])).chunk(2)
    added = now - (before + _RISE).relu()
    return added.masked_fill(patch_changes(edited, original) < _CHANGED, -9).amax((1, 2, 3))


@dataclass(frozen=True, eq=False)
class RealismJudge:
    network: nn.Module
    header: Mapping[str, Any]

    @classmethod
    def of(cls, network: nn.Module, header: Mapping[str, Any], path: Path) -> Self:
        if not isinstance(network, PatchNetwork):
            raise InputError(f"The checkpoint {path} is not a judge of realism.")
        return cls(network, header)

    @property
    def trusted(self) -> bool:
        """One that was trained too briefly would call anything realistic, or nothing."""
        scores = self.header.get("validation", {})
        return min(scores.get("caught", 0), scores.get("passed", 0)) >= _TRUSTED
