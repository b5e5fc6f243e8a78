"""The one interface through which samplers and metrics see a diffusion model."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from xaidiff._errors import InputError
from xaidiff._models.freezing import on_device
from xaidiff._models.manifest import ModelFiles

_ENOUGH = 200_000


class Denoiser(ABC):
    """An unconditional diffusion model of square images. `priors.py` lists its kinds."""

    from_fit = False  # whether `fit` made it, for images at a classifier's own size
    images = 0  # that it was trained on, if that is known

    def __init__(self, network: nn.Module, size: int, channels: int) -> None:
        self.network, self.size, self.channels = network, size, channels

    @property
    def is_brief(self) -> bool:
        """Whether `fit` has yet to show it enough images to trust it."""
        return self.from_fit and self.images < _ENOUGH

    @classmethod
    @abstractmethod
    def read(cls, path: Path) -> Self:
        """From the file or folder that `files` filled in a bundle."""

    @classmethod
    def find(cls, files: ModelFiles) -> Self | None:
        """From a folder or hub id that is no bundle, if that holds this kind."""
        return None

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Its files by their paths in a bundle, which start with its key in the table."""

    @abstractmethod
    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """D(x + n; sigma): the expected clean image, on the -1..1 scale, one sigma an image."""

    def steering_sites(self) -> list[nn.Module]:
        """The layers to whose outputs a bundle's adapter adds, if it has one."""
        return []

    def to(self, device: torch.device) -> Self:
        """This prior on a device. The original stays where it is."""
        if (network := on_device(self.network, device)) is self.network:
            return self
        moved = copy.copy(self)
        moved.network = network
        return moved

    def same_as(self, other: "Denoiser") -> bool:
        mine, theirs = self.network.state_dict(), other.network.state_dict()
        return mine.keys() == theirs.keys() and all(
            map(torch.equal, mine.values(), theirs.values())
        )


class NoPrior(Denoiser):
    """Stands in until `fit` has trained one. It has the shape that this one will have."""

    from_fit = True
    MISSING = (
        "There is no prior yet. Run Explainer.fit or 'xaidiff fit' on a folder of images first, or "
        "name a prior."
    )

    def __init__(self, side: int, channels: int) -> None:
        super().__init__(nn.Identity(), min(64, max(16, side // 8 * 8)), channels)

    @classmethod
    def read(cls, path: Path) -> Self:
        raise InputError(cls.MISSING)

    def files(self) -> dict[str, bytes]:
        return {}

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        raise InputError(self.MISSING)
