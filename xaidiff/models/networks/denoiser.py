"""The one interface through which samplers and metrics see a diffusion model."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resample
from xaidiff.images.zoom import shrink
from xaidiff.io.manifest import ModelFiles
from xaidiff.loaders.freezing import on_device

_ENOUGH = 200_000
_DETAIL = 0.06  # the usual size of what a photo loses at a prior's size
_LANCZOS_NOISE = 0.9  # its filter leaves so much of the noise that an average of pixels would
_LAYOUT_SIGMA = 1 / 6  # times the side: noise that leaves only the layout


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

    def denoise_any(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The same at any size. What is finer than this prior sees gets a Wiener filter."""
        if (size := noisy.shape[2:]) == (self.size, self.size):
            return self.denoise(noisy, sigma)
        small = resample(noisy, (self.size, self.size))
        left = min(1, _LANCZOS_NOISE * self.size / (size[0] * size[1]) ** 0.5)
        kept = _DETAIL**2 / (_DETAIL**2 + sigma.view(-1, 1, 1, 1) ** 2)
        shapes = resample(self.denoise(small, left * sigma), size)
        return shapes + kept * (noisy - resample(small, size))

    def error_against_blur(self, x: Tensor) -> float:
        """Its error in denoising one image, over that of the best plain blur.

        What a prior knows of its data lets it beat a blur clearly. On other images it misleads.
        """
        x, sigma = shrink(x, self.size), _LAYOUT_SIGMA * self.size
        noise = torch.randn(4, *x.shape[1:], generator=torch.Generator().manual_seed(1))
        noisy = x + sigma * noise.to(x.device)
        blurs = (blur(noisy, self.size / share) for share in (48, 32, 24, 16, 12, 8, 6, 4, 2, 1))
        error = (self.denoise(noisy, x.new_full((len(noisy),), sigma)) - x).norm()
        return float(error) / min(float((blurred - x).norm()) for blurred in blurs)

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
