"""What `xaidiff fit` learned, and telling whether that was from this classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xaidiff.classifier import Classifier, probes
from xaidiff.errors import InputError
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.networks.weights import stated_checksum

EDITOR = "editor.safetensors"


@torch.no_grad()
def signature(classifier: Classifier, channels: int, size: tuple[int, int]) -> dict[str, Any]:
    """A classifier is told by its answers, since a function has no weights to compare."""
    answers = classifier.guiding_log_odds(probes(channels, size))
    return {
        "outputs": len(classifier.labels),
        "answers": answers.double().round(decimals=3).tolist(),
    }


def same_answers(then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Of two signatures. A stored one may hold only the first labels' answers."""
    if then.get("outputs") != now["outputs"]:
        return False
    old, new = (torch.tensor(each["answers"]) for each in (then, now))
    return torch.allclose(old, new[:, : old.shape[1]], rtol=0.02, atol=0.1)


@dataclass(frozen=True, eq=False)
class Fitted:
    network: nn.Module
    header: Mapping[str, Any]
    checksum: str | None = None  # of the weights, if they were read from a file

    @classmethod
    def read(cls, path: Path) -> "Fitted | None":
        if not path.exists():
            return None
        network, header = read_network(path)
        is_editor = "fitted_to" in header and header["network"]["architecture"] == "editor"
        if not (is_editor if path.name == EDITOR else isinstance(network, FinePrior)):
            raise InputError(f"The checkpoint {path} was not made by 'xaidiff fit'.")
        return cls(network, header, stated_checksum(path))

    def suits(self, classifier: Classifier, prior: Denoiser) -> bool:
        """An editor serves any with its channels."""
        then, shape = self.header["fitted_to"], self.header["network"]
        same_channels = shape.get("channels", prior.channels) == prior.channels
        if not same_channels or len(classifier.labels) != then["outputs"]:
            return False
        size = tuple(shape.get("size", [prior.size] * 2))
        return same_answers(then, signature(classifier, prior.channels, size))
