"""Train an image classifier on labelled data, for `xaidiff train classifier` and `train judge`.

xaidiff explains a classifier by editing images until the prediction changes. The *judge* is a
second, independent classifier. It takes no part in making an edit, and only checks whether an edit
that convinced the first classifier convinces another one too. Both are trained with
`ClassifierTask`, which gives a loss and a validation to the generic loop in `training/loop.py`. The
judge is trained under pixel noise, which makes it hard to fool.

A *multilabel* data set has independent yes/no labels, and gets binary cross-entropy. Any other data
set has competing classes. A `Dataset` has uint8 `pixels`, the names of its `labels`, and `targets`
that are True where an image has a label. The networks take square images from -1 to 1, and return
logits.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import from_uint8
from xaidiff.methods.goal import predict_signs
from xaidiff.metrics.accuracy import Accuracy, score_predictions
from xaidiff.models.networks.architectures import TimmNetwork
from xaidiff.training.loop import TrainingTask
from xaidiff.utils.device import fast_precision, memory_format

SMALL_IMAGE_SIDE = 32  # images up to this many pixels a side get a shallower network
_DEFAULT_SHIFT = 1 / 16  # the longest random shift of a training image, as a share of its side
_EVALUATION_BATCH_SIZE = 100
_TIMM_PREFIX = "timm/"


@torch.no_grad()
def measure_accuracy(network: nn.Module, data: Dataset, device: torch.device) -> Accuracy:
    """Return the recall of each class on a data set, and the balanced accuracy."""
    batches = data.pixels.split(_EVALUATION_BATCH_SIZE)
    logits = torch.cat([network(from_uint8(batch).to(device)).cpu() for batch in batches])
    # Both have +1 where an image has a label, and -1 where it does not.
    predicted_signs = predict_signs(logits, data.multilabel)
    true_signs = torch.where(data.targets, 1, -1)
    return score_predictions(predicted_signs, true_signs, data.labels, data.multilabel)


def _shift_randomly(images: Tensor, max_shift: int, generator: torch.Generator) -> Tensor:
    """Shift each image by up to `max_shift` pixels along each axis. Edge pixels repeat."""
    size = images.shape[-1]
    corners = torch.randint(2 * max_shift + 1, (len(images), 2), generator=generator).tolist()
    padded = F.pad(images, (max_shift,) * 4, mode="replicate")
    crops = [
        image[:, top : top + size, left : left + size]
        for image, (top, left) in zip(padded, corners, strict=True)
    ]
    return torch.stack(crops)


@dataclass(frozen=True)
class ClassifierTask(TrainingTask):
    """The loss and the validation of a classifier, on training and on held-out images."""

    data: Dataset
    val: Dataset
    sampling_weights: Tensor | None = None  # how often each image is drawn; by default, equally
    architecture: str = "mobilenet_v3_small"  # or "cnn", or "timm/NAME" for a pretrained network
    max_noise: float = 0.0  # the largest standard deviation of the pixel noise
    max_shift: int | None = None  # the longest random shift in pixels, in place of the default

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata.

        Its "network" entry is the config from which the network is built. Its "classifier" entry
        describes the network's inputs and outputs, for whoever loads it.
        """
        _, channels, size, _ = self.data.pixels.shape
        network_config: dict[str, Any] = {
            "architecture": self.architecture,
            "channels": channels,
            "outputs": len(self.data.labels),
        }
        if self.architecture.startswith(_TIMM_PREFIX):
            network_config["architecture"] = "timm"
            network_config["name"] = self.architecture.removeprefix(_TIMM_PREFIX)
        if self.architecture == "cnn" and size <= SMALL_IMAGE_SIDE:
            # Two stages with these channel counts. Their output is pooled to a 2 by 2 grid.
            network_config |= {"widths": [32, 64], "grid": 2}
        interface = {
            "labels": list(self.data.labels),
            "multilabel": self.data.multilabel,
            "size": size,
            "channels": channels,
            # These normalise pixels from 0 to 1 into the range -1 to 1.
            "mean": 0.5,
            "std": 0.5,
            "mirror": self.data.mirror,  # whether a horizontal flip keeps the labels
        }
        return {"network": network_config, "classifier": interface}

    def initialise(self, network: nn.Module) -> None:
        """Start a timm network from its pretrained weights."""
        if not isinstance(network, TimmNetwork):
            return
        config = self.header["network"]
        try:
            pretrained = TimmNetwork(
                config["name"], config["channels"], config["outputs"], pretrained=True
            )
        except Exception as error:  # whatever the hub's client raises
            raise InputError(f"Cannot fetch {self.architecture}: {first_line(error)}") from error
        network.load_state_dict(pretrained.state_dict())

    def _augment(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Shift the images, and add Gaussian noise of a random strength to each."""
        size = images.shape[-1]
        max_shift = round(size * _DEFAULT_SHIFT) if self.max_shift is None else self.max_shift
        if max_shift >= size:
            raise InputError(f"--shift must be under the images' size, {size}.")
        images = _shift_randomly(images, max_shift, generator)
        if self.max_noise:
            strength = self.max_noise * torch.rand(len(images), 1, 1, 1, generator=generator)
            images = images + strength * torch.randn(images.shape, generator=generator)
        return images

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """Return the cross-entropy of an augmented batch."""
        pixels, targets = self.data.draw(batch_size, generator, self.sampling_weights)
        images = self._augment(from_uint8(pixels), generator)
        with fast_precision(device):  # bfloat16 where that is faster
            logits = network(images.to(device, memory_format=memory_format(device)))
        criterion = F.binary_cross_entropy_with_logits if self.data.multilabel else F.cross_entropy
        return criterion(logits.float(), targets.float().to(device))

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the balanced accuracy and lowest recall, or nothing if no class can be scored."""
        accuracy = measure_accuracy(network, self.val, device)
        if not accuracy.recalls:
            return {}
        return {"balanced accuracy": accuracy.balanced, "lowest recall": accuracy.worst.value}
