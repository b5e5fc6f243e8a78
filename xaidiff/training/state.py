"""Everything that changes during a training run, and how it is saved and resumed.

The training loop (`training.loop`) keeps one `TrainingState`. Each save writes two safetensors
files, each with a JSON *header* of metadata:

- The **checkpoint** holds the moving average of the weights, in half precision. It is the file that
  is used and shared.
- The **state file** has the same name, in the folder `.training/` beside the checkpoint. It holds
  all that an exact resumption needs, under these prefixes: `network/` for the raw weights,
  `average/` for their average, `adversary/` for the *auxiliary* module (any module that only
  training needs, such as a discriminator), and `optimiser<number>/<index of the weight>/` for the
  optimisers.

The state file is several times larger, so a run can also resume from the checkpoint alone. The
optimisers and the discriminator then start afresh.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from xaidiff.errors import InputError
from xaidiff.models.networks.weights import (
    load_weights,
    read_tensors,
    to_half_precision,
    write_tensors,
)
from xaidiff.training.muon import make_optimisers


@dataclass(frozen=True)
class WeightAverageConfig:
    """How far back the exponential moving average of the weights looks."""

    # Its time constant, as a share of all the images that the network has trained on.
    span_share: float = 0.03
    # The longest time constant, in images.
    max_span: int = 100_000


WEIGHT_AVERAGE = WeightAverageConfig()


def _add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names have a prefix, with that prefix removed."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): tensor
        for name, tensor in tensors.items()
        if name.startswith(start)
    }


def _float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class TrainingState:
    """A network in training, with its moving average, its optimisers and its progress.

    Args:
        network: The network to train.
        path: The checkpoint's path.
        header: Metadata that an existing checkpoint must match in order to be resumed.
        extra_header: More metadata to store, which need not match.
        momentum: The optimisers' momentum. The auxiliary module's optimisers get half of it.
        auxiliary: A module that is trained too, but left out of the checkpoint.

    Attributes:
        images: The images trained on, in all runs.
        steps: The optimiser steps since the optimisers last started without a saved state.
    """

    def __init__(
        self,
        network: nn.Module,
        path: Path,
        *,
        header: Mapping[str, Any],
        extra_header: Mapping[str, Any],
        momentum: float,
        auxiliary: nn.Module | None,
    ) -> None:
        self.network = network
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.auxiliary = auxiliary
        self.optimisers = make_optimisers(network, momentum)
        self._modules_by_prefix = {"network": network, "average": self.average}
        if auxiliary is not None:
            self._modules_by_prefix["adversary"] = auxiliary
            self.optimisers += make_optimisers(auxiliary, momentum / 2)
        self._header = dict(header)
        self._extra_header = extra_header
        self.path = path
        self._state_path = path.parent / ".training" / path.name
        self.images = 0
        self.steps = 0

    def resume(self) -> None:
        """Load the checkpoint if there is one, and then the state file of the same save.

        Raises:
            InputError: The checkpoint has other settings, or either file was not written by
                xaidiff.
        """
        if self._state_path.exists():
            # This raises if xaidiff did not write the file, so that no save overwrites it.
            read_tensors(self._state_path)
        if not self.path.exists():
            return
        weights, stored_header = read_tensors(self.path)
        for key, wanted in self._header.items():
            if stored_header.get(key) != wanted:
                raise InputError(
                    f"{self.path} was trained with another {key} ({stored_header.get(key)}, not "
                    f"{wanted}). Repeat those settings to resume, or choose another --out."
                )
        load_weights(self.network, weights, self.path)
        load_weights(self.average, weights, self.path)
        self.images = stored_header.get("images", 0)
        if self._state_path.exists():
            self._resume_from_state_file()

    def _resume_from_state_file(self) -> None:
        """Restore all modules and optimisers, unless the file does not match the checkpoint."""
        tensors, progress = read_tensors(self._state_path)
        if progress["images"] != self.images:
            return  # the state file is from another save than the checkpoint
        if not self._module_tensors().keys() <= tensors.keys():
            return  # the saved auxiliary module has another architecture
        for prefix, module in self._modules_by_prefix.items():
            load_weights(module, _select_prefix(prefix, tensors), self._state_path)
        for number, optimiser in enumerate(self.optimisers):
            state_dict = optimiser.state_dict()
            for index in state_dict["param_groups"][0]["params"]:
                state_dict["state"][index] = _select_prefix(f"optimiser{number}/{index}", tensors)
            optimiser.load_state_dict(state_dict)
        self.steps = progress["steps"]

    def _module_tensors(self) -> dict[str, Tensor]:
        """Return the weights and buffers of all the modules, by their names in the state file."""
        tensors: dict[str, Tensor] = {}
        for prefix, module in self._modules_by_prefix.items():
            tensors |= _add_prefix(prefix, module.state_dict())
        return tensors

    @torch.no_grad()
    def advance(self, images: int) -> None:
        """Count one optimiser step on this many images, and update the moving average."""
        self.images += images
        self.steps += 1
        # average += (images / span) * (weights - average)
        span = min(WEIGHT_AVERAGE.span_share * self.images, WEIGHT_AVERAGE.max_span)
        update_average = get_ema_multi_avg_fn(decay=1 - min(1.0, images / span))
        # The lists are not cached: preparing a network for several processes replaces its tensors.
        update_average(_float_tensors(self.average), _float_tensors(self.network), None)

    def save(self, scores: Mapping[str, float]) -> None:
        """Write the state file, and then the checkpoint with its validation scores."""
        tensors = self._module_tensors()
        for number, optimiser in enumerate(self.optimisers):
            for index, weight_state in optimiser.state_dict()["state"].items():
                tensors |= _add_prefix(f"optimiser{number}/{index}", weight_state)
        write_tensors(self._state_path, tensors, {"images": self.images, "steps": self.steps})

        header = {
            **self._header,
            **self._extra_header,
            "images": self.images,
            "validation": dict(scores),
        }
        write_tensors(self.path, to_half_precision(self.average.state_dict()), header)
