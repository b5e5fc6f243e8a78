"""Train the enlarger: a super-resolution network that doubles the side of an image.

xaidiff explains a classifier by editing an image until the prediction changes. It edits at the
classifier's small input size, and uses the enlarger to show the edit at a higher resolution. The
command `xaidiff train enlarger` passes an `EnlargerTask` to the shared training loop.

The network learns to restore patches of real images that were shrunk by `SCALE_FACTOR`, which is 2.
It is also given the coordinates of each pixel in its image. As in SRGAN (Ledig et al., 2017), the
loss has three terms: the L1 distance of the pixels, the L1 distance of the features of a frozen,
pretrained ResNet-18 (the *backbone*), and a GAN loss. The discriminator sees a large image together
with its small version.

Images are (batch, channels, height, width), from -1 to 1.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.images.blur import blur
from xaidiff.images.pixels import from_uint8, quantise
from xaidiff.images.resizing import resize_lanczos
from xaidiff.models.networks.discriminator import (
    Backbone,
    DetailDiscriminator,
    call_frozen,
    update_spectral_norms,
)
from xaidiff.models.networks.enlarger import SCALE_FACTOR, coordinates
from xaidiff.training.editor_losses import l1_distance
from xaidiff.training.loop import TrainingTask
from xaidiff.training.windows import Window
from xaidiff.utils.device import fast_precision

_NETWORK_WIDTH = 48  # channels
_NETWORK_BLOCKS = 5
_VALIDATION_BATCH_SIZE = 8


@dataclass(frozen=True)
class EnlargerTrainingConfig:
    """The settings of the enlarger's training."""

    # The optimisers' momentum.
    momentum: float = 0.8
    # The side of a training patch, in pixels of the small image.
    patch_side: int = 32
    # The weight of the feature distance, where the pixel distance has weight 1.
    feature_weight: float = 0.15
    # How many of the backbone's stages the feature distance compares, from the first.
    feature_stages: int = 2
    # The weight of the generator's GAN loss.
    gan_weight: float = 0.025
    # The sigma, in pixels, of the strongest blur on an input. After training, the inputs are
    # images that a network has generated, and those are both softer and noisier than photos.
    max_blur: float = 0.7
    # The amplitude of the strongest uniform noise on an input, on the -1 to 1 scale.
    max_noise: float = 0.01
    # How many held-out images validation enlarges.
    validation_images: int = 32


ENLARGER_TRAINING = EnlargerTrainingConfig()


class _Patches(NamedTuple):
    """A training batch."""

    small: Tensor  # the network's input
    positions: Tensor  # two channels: where each pixel of `small` lay in its image
    large: Tensor  # the true output


def _shrink(images: Tensor) -> Tensor:
    """Shrink by `SCALE_FACTOR` with a Lanczos filter, and round the result to 8 bits.

    Photos are shrunk for a classifier in the same way.
    """
    return quantise(resize_lanczos(images, [side // SCALE_FACTOR for side in images.shape[2:]]))


def _degrade(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blur each image and add noise to it, both by a random amount."""
    per_image_shape = (len(images), 1, 1, 1)
    blur_share = torch.rand(per_image_shape, generator=generator).square()
    images = images.lerp(blur(images, ENLARGER_TRAINING.max_blur), blur_share)
    amplitude = ENLARGER_TRAINING.max_noise * torch.rand(per_image_shape, generator=generator)
    noise = 2 * torch.rand(images.shape, generator=generator) - 1
    return images + amplitude * noise


def _psnr(images: Tensor, references: Tensor) -> float:
    """Return the mean peak signal-to-noise ratio, in decibels."""
    error = (images.clamp(-1, 1) - references) / 2  # as a share of the range
    mean_square = error.square().mean((1, 2, 3))
    return float(-10 * mean_square.log10().mean())


@dataclass
class EnlargerTask(TrainingTask):
    """The loss and the validation of an enlarger. The data sets hold the large images."""

    data: Dataset
    val: Dataset
    sampling_weights: Tensor  # how often each training image is drawn, relative to the others

    momentum = ENLARGER_TRAINING.momentum

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata. Its "network" entry is the config that builds the network."""
        _, channels, size, _ = self.data.pixels.shape
        if size % SCALE_FACTOR**2:  # half of the training images are shrunk twice
            raise InputError(
                f"An enlarger's size must be a multiple of {SCALE_FACTOR**2}, not {size}."
            )
        network_config = {
            "architecture": "enlarger",
            "size": size // SCALE_FACTOR,
            "channels": channels,
            "width": _NETWORK_WIDTH,
            "blocks": _NETWORK_BLOCKS,
        }
        return {"network": network_config}

    def build_auxiliary(self, device: torch.device) -> nn.Module:
        """Create the discriminator, and load the backbone."""
        discriminator: Any = DetailDiscriminator(self.data.pixels.shape[1])
        self._backbone = Backbone().to(device)
        self._discriminator = discriminator.to(device, memory_format=torch.channels_last)
        return self._discriminator

    def _draw_patches(self, batch_size: int, generator: torch.Generator) -> _Patches:
        """Draw a batch at two scales: half of its images are shrunk once more beforehand."""
        pixels, _ = self.data.draw(max(2, batch_size), generator, self.sampling_weights)
        images = from_uint8(pixels)
        _, channels, size, _ = images.shape
        side = min(ENLARGER_TRAINING.patch_side, size // SCALE_FACTOR**2)

        crops = []
        for large in (images[::2], _shrink(images[1::2])):
            small = _degrade(_shrink(large), generator)
            # With the large image folded into channels, one crop cuts all three tensors alike.
            stacked = torch.cat(
                [small, coordinates(small), F.pixel_unshuffle(large, SCALE_FACTOR)], 1
            )
            # `crop` is a function that cuts a random square out of each image.
            crop = Window.random_crop(stacked, side, generator)
            crops.append(crop(stacked))
        small, positions, folded = torch.cat(crops).split(
            [channels, 2, channels * SCALE_FACTOR**2], 1
        )
        return _Patches(small, positions, F.pixel_shuffle(folded, SCALE_FACTOR))

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """Return the enlarger's loss plus the discriminator's. Each trains only its own network."""
        patches = self._draw_patches(batch_size, generator)
        small, positions, large = (tensor.to(device) for tensor in patches)
        # Take one step of power iteration in the discriminator's spectral normalisation.
        update_spectral_norms(self._discriminator)
        stages = ENLARGER_TRAINING.feature_stages
        with fast_precision(device):  # bfloat16 where that is faster
            enlarged = network(small, positions).float()
            feature_distance = l1_distance(
                self._backbone(enlarged)[:stages], self._backbone(large)[:stages]
            )
            # `call_frozen` lets the gradient reach the inputs, but not the discriminator's weights.
            generator_logits = call_frozen(self._discriminator, enlarged, small)
            real_logits = self._discriminator(large, small)
            enlarged_logits = self._discriminator(enlarged.detach(), small)
        discriminator_loss = (F.softplus(-real_logits) + F.softplus(enlarged_logits)).mean()
        generator_loss = F.softplus(-generator_logits).mean()
        enlarger_loss = (
            F.l1_loss(enlarged, large)
            + ENLARGER_TRAINING.feature_weight * feature_distance
            + ENLARGER_TRAINING.gan_weight * generator_loss
        )
        return enlarger_loss + discriminator_loss

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the network's PSNR on held-out images, and that of bicubic interpolation."""
        large = from_uint8(self.val.pixels[: ENLARGER_TRAINING.validation_images])
        small = _shrink(large)
        batches = small.split(_VALIDATION_BATCH_SIZE)
        enlarged = torch.cat([network(batch.to(device)).cpu() for batch in batches])
        bicubic = F.interpolate(small, scale_factor=SCALE_FACTOR, mode="bicubic")
        return {"psnr": _psnr(enlarged, large), "bicubic_psnr": _psnr(bicubic, large)}
