"""What `xaidiff fit` learned, and telling whether that was from this classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xaidiff._errors import InputError
from xaidiff._models.classifier import TorchClassifier, probes
from xaidiff._models.denoiser import Denoiser
from xaidiff._models.networks import read_network
from xaidiff._models.weights import digest

EDITOR = "editor.safetensors"
STEERING = "steering.safetensors"  # an adapter of the prior, which release 0.3 fitted


@torch.no_grad()
def signature(classifier: TorchClassifier, channels: int, size: tuple[int, int]) -> dict[str, Any]:
    """A classifier is told by its answers, since a function has no weights to compare."""
    answers = classifier.guiding_margins(probes(channels, size))[:, :8]
    return {"outputs": len(classifier.labels), "answers": answers.tolist()}


def same_answers(then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Of two signatures."""
    if then.get("outputs") != now["outputs"]:
        return False
    old, new = (torch.tensor(each["answers"]) for each in (then, now))
    return torch.allclose(old, new, rtol=0.02, atol=0.1)


@dataclass(frozen=True, eq=False)
class Fitted:
    network: nn.Module
    header: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Fitted | None":
        if not path.exists():
            return None
        network, header = read_network(path)
        kind = "editor" if path.name == EDITOR else "adapter"
        if "fitted_to" not in header or header["network"]["architecture"] != kind:
            raise InputError(f"The checkpoint {path} was not made by 'xaidiff fit'.")
        return cls(network, header)

    def suits(self, classifier: TorchClassifier, prior: Denoiser) -> bool:
        """An adapter belongs to one prior too. An editor serves any with its channels."""
        then, shape = self.header["fitted_to"], self.header["network"]
        if "prior" in then and then["prior"] != digest(prior.network.state_dict()):
            return False
        same_channels = shape.get("channels", prior.channels) == prior.channels
        if not same_channels or len(classifier.labels) != then["outputs"]:
            return False
        size = tuple(shape.get("size", [prior.size] * 2))
        return same_answers(then, signature(classifier, prior.channels, size))
