"""Train the fine prior: a small convolutional denoiser for low noise levels.

xaidiff explains a classifier by editing images. It rates how realistic an edited image is by a
diffusion model's evidence lower bound (ELBO). The main diffusion model, the *prior*, learns shapes.
It knows little about noise that is as faint as a few of the 255 grey levels, which is the size of
an adversarial perturbation. The fine prior covers such faint noise, from `LOWEST_SIGMA` to
`HIGHEST_SIGMA`. It is trained on patches, and works at any image size. The commands `xaidiff fit`
and `xaidiff train fine` pass a `FinePriorTask` to the shared training loop.

The network is given `image + sigma * noise` and `sigma`, and predicts the noise. Images and sigma
are on the -1 to 1 scale.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.images.pixels import from_uint8
from xaidiff.models.networks.fine_prior import HIGHEST_SIGMA, LOWEST_SIGMA
from xaidiff.training.loop import TrainingTask

_NETWORK_WIDTH = 48  # channels
_NETWORK_BLOCKS = 3


@dataclass(frozen=True)
class FinePriorTrainingConfig:
    """The settings of the fine prior's training."""

    # The side of a patch, in pixels. A smaller image is used whole.
    patch_side: int = 32
    # How many held-out patches validation denoises.
    validation_patches: int = 256


FINE_PRIOR_TRAINING = FinePriorTrainingConfig()


def _draw_patches(data: Dataset, count: int, generator: torch.Generator) -> Tensor:
    """Return one random patch from each of `count` random images."""
    side = FINE_PRIOR_TRAINING.patch_side
    pixels, _ = data.draw(count, generator)
    height, width = pixels.shape[2:]
    tops = torch.randint(max(0, height - side) + 1, (count,), generator=generator).tolist()
    lefts = torch.randint(max(0, width - side) + 1, (count,), generator=generator).tolist()
    patches = [
        image[:, top : top + side, left : left + side]
        for image, top, left in zip(pixels, tops, lefts, strict=True)
    ]
    return from_uint8(torch.stack(patches))


def _noise_prediction_error(
    network: nn.Module, data: Dataset, count: int, generator: torch.Generator, device: torch.device
) -> Tensor:
    """Return the mean squared error of the predicted noise on `count` random patches.

    The noise levels are uniform in log(sigma). The ELBO is an integral of this error over
    log(sigma), so training on it optimises the ELBO.
    """
    patches = _draw_patches(data, count, generator)
    # Stratified sampling: one noise level from each of `count` equal slices of the range.
    quantiles = (torch.arange(count) + torch.rand(count, generator=generator)) / count
    sigma = LOWEST_SIGMA * (HIGHEST_SIGMA / LOWEST_SIGMA) ** quantiles
    noise = torch.randn(patches.shape, generator=generator)
    noisy = patches + sigma.view(-1, 1, 1, 1) * noise
    predicted_noise = network(noisy.to(device), sigma.to(device))
    return (predicted_noise - noise.to(device)).square().mean()


@dataclass(frozen=True)
class FinePriorTask(TrainingTask):
    """The loss and the validation of a fine prior, on training and on held-out images."""

    data: Dataset
    val: Dataset

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata. Its "network" entry is the config that builds the network."""
        network_config = {
            "architecture": "fine_prior",
            "channels": self.data.pixels.shape[1],
            "width": _NETWORK_WIDTH,
            "blocks": _NETWORK_BLOCKS,
        }
        return {"network": network_config}

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        return _noise_prediction_error(network, self.data, batch_size, generator, device)

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the loss on fixed held-out patches. Always predicting no noise would give 1."""
        generator = torch.Generator().manual_seed(0)
        count = FINE_PRIOR_TRAINING.validation_patches
        error = _noise_prediction_error(network, self.val, count, generator, device)
        return {"error": error.item()}
