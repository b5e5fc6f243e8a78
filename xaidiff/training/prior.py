"""Train the prior: an unconditional diffusion model of the images.

The prior knows what the images look like, and nothing of their labels. xaidiff explains a
classifier by editing images. It uses the prior to keep those edits realistic, and to measure how
realistic they are.

A *task* gives the shared training loop a loss and a validation. The command `xaidiff train prior`
runs `PriorTask`. The command `xaidiff fit`, which trains all the networks that are needed to
explain a classifier, runs `SmallPriorTask` if there is no prior yet.

The network is a U-Net under the preconditioning of EDM (Karras et al., 2022): `denoise` estimates
a clean image from `image + sigma * noise`, and `output_scale` is that paper's c_out(sigma). Images
are square, and they and sigma are on the -1 to 1 scale.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.images.pixels import GREY_LEVEL, from_uint8
from xaidiff.models.networks.edm import denoise, output_scale
from xaidiff.training.loop import TrainingTask


@dataclass(frozen=True)
class PriorTrainingConfig:
    """The settings of the prior's training."""

    # The mean of ln(sigma), which is normally distributed. It is centred on the noise levels at
    # which diffusion sampling decides an image's shapes.
    log_sigma_mean: float = -0.4
    # The standard deviation of ln(sigma).
    log_sigma_std: float = 1.4
    # The radius of the area that `PriorTask.centre_weight` favours, as a share of half the side.
    centre_radius: float = 0.6
    # Above this share of pure black or white values in the data, the network gets an extra output
    # that predicts the clean image directly (the config's "direct"). On a flat background, it is
    # easier to output the colour than to cancel the noise exactly.
    flat_share: float = 0.4
    # How many training images that share is estimated from.
    flat_sample_images: int = 256
    # The noise levels at which validation measures the error.
    validation_sigmas: tuple[float, ...] = (0.03, 0.2, 1.0, 3.0)
    # How many held-out images validation denoises.
    validation_images: int = 64


PRIOR_TRAINING = PriorTrainingConfig()


class _UNetShape(NamedTuple):
    """The default architecture for images up to a size."""

    max_size: float  # in pixels a side
    patch: int  # the side of the pixel blocks that the U-Net's finest level treats as one cell
    widths: tuple[int, ...]  # the channels of each level, finest first
    blocks: tuple[int, ...]  # the residual blocks of each level


_DEFAULT_SHAPES = (
    _UNetShape(max_size=16, patch=1, widths=(32, 64, 96), blocks=(2, 2, 2)),
    _UNetShape(max_size=32, patch=1, widths=(48, 96, 160), blocks=(2, 3, 4)),
    _UNetShape(max_size=64, patch=2, widths=(48, 96, 160), blocks=(2, 3, 4)),
    _UNetShape(max_size=math.inf, patch=4, widths=(48, 96, 128), blocks=(2, 2, 2)),
)
_MAX_BLOCKS = 256
_MAX_WIDTH = 65536


def _check_shape(size: int, patch: int, widths: tuple[int, ...], blocks: tuple[int, ...]) -> None:
    """Raise an `InputError` unless a U-Net of this shape can be built for images of this size."""
    if len(widths) != len(blocks):
        raise InputError(f"{len(widths)} widths need as many block counts, not {len(blocks)}.")
    if max(blocks) > _MAX_BLOCKS or max(widths) > _MAX_WIDTH:
        raise InputError(f"A level has at most {_MAX_BLOCKS} blocks and {_MAX_WIDTH} channels.")
    if widths[-1] % 32:
        raise InputError(f"The last width must be a multiple of 32, not {widths[-1]}.")
    total_stride = patch * 2 ** (len(widths) - 1)
    if size % total_stride:
        raise InputError(f"The size must be a multiple of {total_stride}, not {size}.")


def _pixel_weights(size: int, centre_weight: float) -> Tensor:
    """Return (size, size) loss weights of mean 1, `centre_weight` times as high in the centre.

    Weighting the pixels does not change which denoiser is optimal. It only tells a small network
    where to spend its capacity.
    """
    axis = torch.linspace(-1, 1, size)
    plateau = (-((axis / PRIOR_TRAINING.centre_radius) ** 4)).exp()
    weights = 1 + (centre_weight - 1) * plateau[:, None] * plateau
    return weights / weights.mean()


def _draw_sigmas(count: int, generator: torch.Generator) -> Tensor:
    """Draw one log-normal noise level from each of `count` equally likely slices.

    Such stratified sampling gives a steadier gradient than independent draws.
    """
    quantiles = (torch.arange(count) + torch.rand(count, generator=generator)) / count
    standard_normal = torch.special.ndtri(quantiles.clamp(1e-4, 1 - 1e-4))
    return (PRIOR_TRAINING.log_sigma_mean + PRIOR_TRAINING.log_sigma_std * standard_normal).exp()


@dataclass(frozen=True)
class PriorTask(TrainingTask):
    """The loss and the validation of a prior, on training and on held-out images."""

    data: Dataset
    val: Dataset
    sampling_weights: Tensor | None = None  # how often each image is drawn; by default, equally
    widths: tuple[int, ...] | None = None  # in place of the default for the images' size
    blocks: tuple[int, ...] | None = None  # likewise
    centre_weight: float = 1.0  # how many times as much an error in the image's centre counts

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata. Its "network" entry is the config that builds the network."""
        _, channels, size, _ = self.data.pixels.shape
        default = next(shape for shape in _DEFAULT_SHAPES if size <= shape.max_size)
        widths = self.widths or default.widths
        blocks = self.blocks or default.blocks
        _check_shape(size, default.patch, widths, blocks)
        network_config = {
            "architecture": "lean_unet",  # xaidiff's own small U-Net
            "size": size,
            "channels": channels,
            "widths": list(widths),
            "blocks": list(blocks),
            "patch": default.patch,
        }
        sample = self.data.pixels[: PRIOR_TRAINING.flat_sample_images]
        is_black_or_white = (sample == 0) | (sample == 255)
        if is_black_or_white.float().mean() > PRIOR_TRAINING.flat_share:
            network_config["direct"] = True
        return {"network": network_config}

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """Return a batch's mean of (the denoiser's RMS error / c_out(sigma))."""
        pixels, _ = self.data.draw(batch_size, generator, self.sampling_weights)
        images = from_uint8(pixels).to(device)
        sigma = _draw_sigmas(batch_size, generator).to(device)
        noise = torch.randn(images.shape, generator=generator).to(device)
        error = denoise(network, images + sigma.view(-1, 1, 1, 1) * noise, sigma) - images
        squares = error.square() * _pixel_weights(images.shape[-1], self.centre_weight).to(device)
        # Taking the square root keeps low noise levels, whose error is mostly irreducible, from
        # dominating.
        rms_error = squares.mean((1, 2, 3)).sqrt()
        return (rms_error / output_scale(sigma)).mean()

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the denoiser's RMS error at a few noise levels, in grey levels of 255."""
        images = from_uint8(self.val.pixels[: PRIOR_TRAINING.validation_images]).to(device)
        noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0)).to(device)
        scores = {}
        for sigma in PRIOR_TRAINING.validation_sigmas:
            sigmas = images.new_full((len(images),), sigma)
            error = denoise(network, images + sigma * noise, sigmas) - images
            scores[f"rmse@{sigma:g}"] = error.square().mean().sqrt().item() / GREY_LEVEL
        return scores


@dataclass(frozen=True)
class SmallPriorTask(PriorTask):
    """A prior that is small enough for `xaidiff fit` to train in a few minutes."""

    widths: tuple[int, ...] | None = (32, 64, 96)
    blocks: tuple[int, ...] | None = (1, 2, 2)

    @property
    def extra_header(self) -> dict[str, Any]:
        """Mark the checkpoint, so that `xaidiff fit` knows that it may train this prior again."""
        return {"from_fit": True}
