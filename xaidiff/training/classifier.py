"""Teaching a classifier, or the judge that checks explanations of one."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import from_bytes
from xaidiff.methods.goal import decide
from xaidiff.metrics.accuracy import Accuracy, score
from xaidiff.models.networks.architectures import TimmNetwork
from xaidiff.training.loop import TrainingTask
from xaidiff.utils.device import fast_precision, memory_format


@torch.no_grad()
def accuracy(network: nn.Module, data: Dataset, device: torch.device) -> Accuracy:
    logits = torch.cat([network(from_bytes(p).to(device)).cpu() for p in data.pixels.split(100)])
    truth = torch.where(data.targets, 1, -1)
    return score(decide(logits, data.multilabel), truth, data.labels, data.multilabel)


def _shifted(x: Tensor, reach: int, generator: torch.Generator) -> Tensor:
    size = x.shape[-1]
    corners = torch.randint(2 * reach + 1, (len(x), 2), generator=generator).tolist()
    padded = F.pad(x, (reach,) * 4, mode="replicate")
    return torch.stack(
        [padded[n, :, i : i + size, j : j + size] for n, (i, j) in enumerate(corners)]
    )


@dataclass(frozen=True)
class ClassifierTask(TrainingTask):
    data: Dataset
    val: Dataset
    weights: Tensor | None = None  # how often each image is drawn
    architecture: str = "mobilenet_v3_small"
    noise: float = 0.0  # the strongest pixel noise; it makes a judge hard to fool
    shift: int | None = None  # the longest random shift; by default 1/16 of the side

    @property
    def header(self) -> dict[str, Any]:
        _, channels, size, _ = self.data.pixels.shape
        recipe: dict[str, Any] = {
            "architecture": self.architecture,
            "channels": channels,
            "outputs": len(self.data.labels),
        }
        if self.architecture.startswith("timm/"):
            recipe |= {"architecture": "timm", "name": self.architecture.removeprefix("timm/")}
        if self.architecture == "cnn" and size <= 32:
            recipe |= {"widths": [32, 64], "grid": 2}
        interface = {
            "labels": list(self.data.labels),
            "multilabel": self.data.multilabel,
            "size": size,
            "channels": channels,
            "mean": 0.5,
            "std": 0.5,
            "mirror": self.data.mirror,
        }
        return {"network": recipe, "classifier": interface}

    def initialise(self, network: nn.Module) -> None:
        if isinstance(network, TimmNetwork):
            recipe = self.header["network"]
            try:
                start = TimmNetwork(recipe["name"], recipe["channels"], recipe["outputs"], True)
            except Exception as error:  # whatever the hub's client raises
                raise InputError(
                    f"Cannot fetch {self.architecture}: {first_line(error)}"
                ) from error
            network.load_state_dict(start.state_dict())

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        pixels, targets = self.data.draw(batch, generator, self.weights)
        reach = round(pixels.shape[-1] / 16) if self.shift is None else self.shift
        if reach >= pixels.shape[-1]:
            raise InputError(f"--shift must be under the images' size, {pixels.shape[-1]}.")
        x = _shifted(from_bytes(pixels), reach, generator)
        if self.noise:
            strength = self.noise * torch.rand(batch, 1, 1, 1, generator=generator)
            x = x + strength * torch.randn(x.shape, generator=generator)
        with fast_precision(device):
            logits = network(x.to(device, memory_format=memory_format(device)))
        criterion = F.binary_cross_entropy_with_logits if self.data.multilabel else F.cross_entropy
        return criterion(logits.float(), targets.float().to(device))

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        found = accuracy(network, self.val, device)
        if not found.recalls:
            return {}
        return {"balanced accuracy": found.balanced, "lowest recall": found.worst.value}
