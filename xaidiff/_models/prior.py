"""The one interface through which samplers and metrics see a diffusion model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff._errors import InputError
from xaidiff._models.edm import denoise
from xaidiff._models.freezing import on_device
from xaidiff._models.networks import read_network
from xaidiff._models.weights import encode, halved


class Prior(ABC):
    """An unconditional diffusion model of square images. Get one from `xaidiff.load_prior`."""

    def __init__(self, network: nn.Module, size: int, channels: int) -> None:
        self._network = network
        self.size, self.channels = size, channels
        # What a bundle knows about its data travels with its prior.
        self._framing = "resize"
        self._sampler: Mapping[str, Any] = {}
        self._examples: tuple[Path, ...] = ()
        self._card = ""  # the model card, with the terms of use

    @abstractmethod
    def _denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """D(x + n; sigma): the expected clean image, on the -1..1 scale, one sigma an image."""

    def _to(self, device: torch.device) -> "Prior":
        """This prior on a device. The original stays where it is."""
        if (network := on_device(self._network, device)) is self._network:
            return self
        moved = copy.copy(self)
        moved._network = network
        return moved

    def _same_as(self, other: "Prior") -> bool:
        mine, theirs = self._network.state_dict(), other._network.state_dict()
        return mine.keys() == theirs.keys() and all(
            map(torch.equal, mine.values(), theirs.values())
        )

    @abstractmethod
    def _files(self) -> dict[str, bytes]:
        """Its files in a bundle, by their paths there: one file, or all in one folder."""


class LeanPrior(Prior):
    """A prior from `xaidiff train`."""

    def __init__(self, path: Path) -> None:
        network, self._header = read_network(path)
        recipe: dict[str, Any] = self._header["network"]
        if recipe["architecture"] != "lean_unet":
            raise InputError(f"The checkpoint {path} is not a prior.")
        super().__init__(network, recipe["size"], recipe["channels"])

    def _denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return denoise(self._network, noisy, sigma)

    def _files(self) -> dict[str, bytes]:
        return {"prior.safetensors": encode(halved(self._network.state_dict()), self._header)}
