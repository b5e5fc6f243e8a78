"""`Denoiser`: the base class through which methods and metrics use any diffusion model.

xaidiff explains a classifier by editing an image until it gets another label. Its *prior* is an
unconditional diffusion model of the images. The *methods* (the editing algorithms) use the prior to
keep an edit realistic, and the *metrics* use it to measure how realistic the result is. Both need
only the denoising function, so that is all that a subclass must compute. A subclass must also read
and write itself in a *bundle*, the folder that holds a classifier and its prior.

`xaidiff fit` is the command that trains a small prior on a user's images. Until it has run,
`NoPrior` stands in.

Images are float tensors of shape (images, channels, height, width), with black at -1 and white at
1. A noisy image is x + sigma * N(0, 1), with x not scaled down, as in Karras et al. (2022).
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize_lanczos
from xaidiff.images.zoom import resize_and_quantise
from xaidiff.io.manifest import ModelFiles
from xaidiff.loaders.freezing import copy_to_device


@dataclass(frozen=True)
class DenoiserConfig:
    """The numbers that all kinds of prior share."""

    # A prior from `xaidiff fit` is trusted once its training has seen this many images.
    enough_training_images: int = 200_000
    # The usual standard deviation, on the -1..1 scale, of the detail that a photo loses when it is
    # shrunk to a prior's size.
    detail_std: float = 0.06
    # (The noise left after shrinking with Lanczos) / (the noise left after averaging pixels).
    lanczos_noise_ratio: float = 0.9
    # In `error_against_blur`, sigma = this * the prior's side in pixels. Only an image's coarse
    # layout stays visible under so much noise.
    test_sigma_per_side: float = 1 / 6
    # The number of noisy copies in that test.
    test_copies: int = 4
    # The blurs that the prior competes with in that test have a standard deviation of
    # (the prior's side) / divisor pixels, for each of these divisors.
    test_blur_divisors: tuple[int, ...] = (48, 32, 24, 16, 12, 8, 6, 4, 2, 1)
    # The side of a prior that `fit` trains is a multiple of this many pixels...
    fitted_side_step: int = 8
    # ...from this many...
    smallest_fitted_side: int = 16
    # ...to this many.
    largest_fitted_side: int = 64


DENOISER = DenoiserConfig()


class Denoiser(ABC):
    """The base class of priors: unconditional diffusion models of square images.

    To add a kind of prior, implement `denoise`, `read` and `files`, and pass the class to
    `xaidiff.register_prior`. Images have the shape (images, channels, height, width), and both they
    and their noise are on the -1..1 scale.

    Args:
        network: The module that holds all of the model's weights, so that xaidiff can move and
            compare them. A model with none can pass `torch.nn.Identity()`.
        size: The side of the images that it models, in pixels.
        channels: 1 for grey images, or 3 for colour.

    Attributes:
        network (nn.Module): The module with the weights. Run this attribute in `denoise`, since
            `to` replaces it with a copy on another device.
        size (int): The side of the images, in pixels.
        channels (int): 1 or 3.
        from_fit (bool): Whether the command `xaidiff fit` trained it on a user's images.
        images (int): How many images it was trained on, or 0 if that is not known.

    Example:
        >>> class Gaussian(Denoiser):  # each pixel is N(0, std^2)
        ...     def __init__(self, std):
        ...         super().__init__(torch.nn.Identity(), size=32, channels=3)
        ...         self.std = std
        ...
        ...     def denoise(self, noisy, sigma):
        ...         return noisy * self.std**2 / (self.std**2 + sigma.view(-1, 1, 1, 1) ** 2)
        ...
        ...     def files(self):
        ...         return {"gaussian.json": json.dumps(self.std).encode()}
        ...
        ...     @classmethod
        ...     def read(cls, path):
        ...         return cls(json.loads(path.read_text()))
        >>> xaidiff.register_prior("gaussian.json", Gaussian)
    """

    from_fit = False
    images = 0

    def __init__(self, network: nn.Module, size: int, channels: int) -> None:
        self.network = network
        self.size = size
        self.channels = channels

    @abstractmethod
    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Return the expected clean images x, given `noisy` = x + sigma * N(0, 1).

        It must be differentiable with respect to `noisy`, since the classifier's gradient is passed
        back through it.

        Args:
            noisy: Images of shape (images, channels, size, size), on the network's device.
            sigma: The noise's standard deviation in each image, of shape (images,).

        Returns:
            A tensor of the same shape as `noisy`.
        """

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Return the files that store this prior in a bundle.

        Returns:
            Each file's content, by its path in the bundle's folder. The path is the name under
            which the class is registered, or lies in a folder of that name.
        """

    @classmethod
    @abstractmethod
    def read(cls, path: Path) -> Self:
        """Read a prior that `files` stored in a bundle.

        Args:
            path: The file or folder in the bundle that has the class's registered name.

        Returns:
            The prior, on the CPU.

        Raises:
            InputError: If the files are missing or damaged.
        """

    @classmethod
    def find(cls, files: ModelFiles) -> Self | None:
        """Read a prior of this kind from a folder or a Hugging Face Hub id that is no bundle.

        Override this to let `xaidiff.load_prior` open a format of your own. By default it finds
        nothing.

        Args:
            files: The model's files. `files.get(name)` returns a file's local path, downloading it
                if need be, or None if there is no such file.

        Returns:
            The prior, or None if the files are not of this kind.

        Raises:
            InputError: If they are of this kind, but cannot be used.
        """
        return None

    @property
    def is_undertrained(self) -> bool:
        """Whether this prior is from `xaidiff fit`, and has seen too few images to be trusted."""
        return self.from_fit and self.images < DENOISER.enough_training_images

    def denoise_any(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Denoise images of any size.

        The prior denoises a copy at its own size. The finer detail, which that copy has lost, goes
        through a Wiener filter.

        Args:
            noisy: Images of shape (images, channels, height, width).
            sigma: The noise's standard deviation in each image, of shape (images,).

        Returns:
            The expected clean images, of the same shape.
        """
        size = noisy.shape[2:]
        if size == (self.size, self.size):
            return self.denoise(noisy, sigma)
        small = resize_lanczos(noisy, (self.size, self.size))
        # Shrinking by a factor k averages k^2 pixels, and so leaves about 1 / k of the noise.
        mean_side = (size[0] * size[1]) ** 0.5
        noise_share = min(1, DENOISER.lanczos_noise_ratio * self.size / mean_side)
        # The Wiener filter keeps detail_std^2 / (detail_std^2 + sigma^2) of the noisy detail.
        detail_variance = DENOISER.detail_std**2
        detail_share = detail_variance / (detail_variance + sigma.view(-1, 1, 1, 1) ** 2)
        coarse_estimate = resize_lanczos(self.denoise(small, noise_share * sigma), size)
        noisy_detail = noisy - resize_lanczos(small, size)
        return coarse_estimate + detail_share * noisy_detail

    def error_against_blur(self, x: Tensor) -> float:
        """Test whether an image is of the kind that this prior knows.

        The image gets strong noise, which the prior and several plain blurs then remove. On
        images like its training data, the prior beats every blur clearly. On other images, what it
        has learned misleads it.

        Args:
            x: One image of any size, of shape (1, channels, height, width).

        Returns:
            (The prior's error) / (the best blur's error). Above 1, the image is unlike the prior's
            training data.
        """
        x = resize_and_quantise(x, self.size)  # to a square of 8-bit values, as in training
        sigma = DENOISER.test_sigma_per_side * self.size
        generator = torch.Generator().manual_seed(1)
        noise = torch.randn(DENOISER.test_copies, *x.shape[1:], generator=generator)
        noisy = x + sigma * noise.to(x.device)
        estimate = self.denoise(noisy, x.new_full((len(noisy),), sigma))
        prior_error = float((estimate - x).norm())
        blur_errors = [
            float((blur(noisy, self.size / divisor) - x).norm())
            for divisor in DENOISER.test_blur_divisors
        ]
        return prior_error / min(blur_errors)

    def to(self, device: torch.device) -> Self:
        """Return this prior on a device. The original stays where it is.

        Args:
            device: The device for the weights.

        Returns:
            The prior itself if it is there already, and otherwise a copy with its own `network`.
        """
        network = copy_to_device(self.network, device)
        if network is self.network:
            return self
        result = copy.copy(self)
        result.network = network
        return result

    def has_same_weights(self, other: "Denoiser") -> bool:
        """Compare the weights of two priors.

        Args:
            other: A prior on the same device.

        Returns:
            Whether both networks have exactly the same weights.
        """
        weights = self.network.state_dict()
        other_weights = other.network.state_dict()
        if weights.keys() != other_weights.keys():
            return False
        return all(map(torch.equal, weights.values(), other_weights.values()))


class NoPrior(Denoiser):
    """A placeholder for a prior that `fit` has yet to train. Denoising with it is an error.

    It has the size and the channels that the trained prior will have.

    Args:
        side: The longer side of the classifier's images, in pixels.
        channels: The classifier's channels.
    """

    from_fit = True
    MISSING = (
        "There is no prior yet. Run Explainer.fit or 'xaidiff fit' on a folder of images first, or "
        "name a prior."
    )

    def __init__(self, side: int, channels: int) -> None:
        size = side // DENOISER.fitted_side_step * DENOISER.fitted_side_step
        size = min(DENOISER.largest_fitted_side, max(DENOISER.smallest_fitted_side, size))
        super().__init__(nn.Identity(), size, channels)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        raise InputError(self.MISSING)

    def files(self) -> dict[str, bytes]:
        return {}

    @classmethod
    def read(cls, path: Path) -> Self:
        raise InputError(cls.MISSING)
