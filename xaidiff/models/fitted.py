"""Reading the networks that `xaidiff fit` trained, and telling which classifier they are for.

That command trains on a user's images, and makes two kinds of network that this module reads. The
*editor* edits an image toward a wanted label in one pass. It learns from one classifier's answers,
so it works only with that classifier. The *fine prior* is a small denoiser for low noise levels,
which helps to measure how realistic an image is. It works with any classifier.

A classifier may be a plain function, with no weights to compare. So it is identified by a
*signature*: its log-odds on a few fixed test images (`probe_images`). An editor's checkpoint stores
the signature of its classifier under `fitted_to`. `xaidiff audit`, which explains a whole folder of
images, saves a signature with its findings too, to record which classifier they are about.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xaidiff.classifier import Classifier, probe_images
from xaidiff.errors import InputError
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.networks.weights import read_checksum

EDITOR_FILE = "editor.safetensors"


@dataclass(frozen=True)
class SignatureConfig:
    """How exactly a signature is stored and compared."""

    # The decimal places to which the log-odds are rounded.
    decimals: int = 3
    # Two signatures match if their log-odds differ by at most this share...
    relative_tolerance: float = 0.02
    # ...plus this many log-odds.
    absolute_tolerance: float = 0.1


SIGNATURE = SignatureConfig()


@torch.no_grad()
def classifier_signature(
    classifier: Classifier, channels: int, size: tuple[int, int]
) -> dict[str, Any]:
    """Return a classifier's signature as JSON, for test images of these channels and this size.

    Its `outputs` is the number of labels, and its `answers` has a row of log-odds for each image.
    """
    # `guiding_log_odds` runs a faster copy of the network, which is equal to it up to rounding.
    log_odds = classifier.guiding_log_odds(probe_images(channels, size))
    return {
        "outputs": len(classifier.labels),
        "answers": log_odds.double().round(decimals=SIGNATURE.decimals).tolist(),
    }


def signatures_match(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """Return whether two signatures match. The stored one may cover only the first labels."""
    if stored.get("outputs") != current["outputs"]:
        return False
    stored_log_odds = torch.tensor(stored["answers"])
    current_log_odds = torch.tensor(current["answers"])[:, : stored_log_odds.shape[1]]
    return torch.allclose(
        stored_log_odds,
        current_log_odds,
        rtol=SIGNATURE.relative_tolerance,
        atol=SIGNATURE.absolute_tolerance,
    )


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    """An editor or a fine prior, with what its checkpoint says about it."""

    network: nn.Module
    header: Mapping[str, Any]  # the checkpoint's metadata; its `network` entry has the architecture
    checksum: str | None = None  # of the weights, if they were read from a file

    @classmethod
    def read(cls, path: Path) -> "FittedNetwork | None":
        """Read an editor if the file has an editor's name, and otherwise a fine prior.

        Returns:
            The network, or None if there is no such file.

        Raises:
            InputError: If the file is damaged, or holds another kind of network.
        """
        if not path.exists():
            return None
        network, header = read_network(path)
        if path.name == EDITOR_FILE:
            is_right_kind = "fitted_to" in header and header["network"]["architecture"] == "editor"
        else:
            is_right_kind = isinstance(network, FinePrior)
        if not is_right_kind:
            raise InputError(f"The checkpoint {path} was not made by 'xaidiff fit'.")
        return cls(network, header, read_checksum(path))

    def was_fitted_to(self, classifier: Classifier, prior: Denoiser) -> bool:
        """Return whether this editor was fitted to `classifier`, and has the channels of `prior`.

        `prior` is the unconditional diffusion model of the images that would be used together with
        the editor. Its image size need not match the editor's.
        """
        stored_signature = self.header["fitted_to"]
        config = self.header["network"]
        if config.get("channels", prior.channels) != prior.channels:
            return False
        if len(classifier.labels) != stored_signature["outputs"]:
            return False
        size = tuple(config.get("size", [prior.size, prior.size]))
        return signatures_match(
            stored_signature, classifier_signature(classifier, prior.channels, size)
        )
