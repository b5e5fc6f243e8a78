"""What a training run keeps on disk, and how it picks that up again.

The checkpoint holds the averaged weights in fp16 and is what gets shared. The state file, in
`.training/` beside it, adds the raw weights, the optimisers and any adversary. It is several times
larger, so a run can also resume from the checkpoint alone, with those made anew.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from xaidiff.errors import InputError
from xaidiff.models.networks.weights import fill, halved, read_tensors, write_tensors
from xaidiff.training.muon import MOMENTUM, make_optimisers

_AVERAGE_SPAN = 0.03  # the average looks back over this share of all the images seen
_LONGEST_SPAN = 100_000


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


class TrainingState:
    def __init__(
        self,
        network: nn.Module,
        header: Mapping[str, Any],
        path: Path,
        notes: Mapping[str, Any],
        momentum: float = MOMENTUM,
        adversary: nn.Module | None = None,
    ) -> None:
        self.network = network
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimisers = make_optimisers(network, momentum)
        self._networks = {"network": network, "average": self.average}
        if adversary is not None:
            self._networks["adversary"] = adversary
            self.optimisers += make_optimisers(adversary, momentum / 2)
        self.header, self.notes = dict(header), notes
        self.path = path
        self.state_path = path.parent / ".training" / path.name
        self.images = 0
        self.steps = 0  # since the optimisers were fresh

    def resume(self) -> None:
        if self.state_path.exists():
            read_tensors(self.state_path)  # refuses a file that is not ours to replace
        if not self.path.exists():
            return
        weights, header = read_tensors(self.path)
        for key, wanted in self.header.items():
            if header.get(key) != wanted:
                raise InputError(
                    f"{self.path} was trained with another {key} ({header.get(key)}, not "
                    f"{wanted}). Repeat those settings to resume, or choose another --out."
                )
        fill(self.network, weights, self.path)
        fill(self.average, weights, self.path)
        self.images = header.get("images", 0)
        if self.state_path.exists():
            tensors, progress = read_tensors(self.state_path)
            # Else it belongs to other weights, or to an adversary of another shape.
            if progress["images"] == self.images and self._weights().keys() <= tensors.keys():
                self._restore(tensors)
                self.steps = progress["steps"]

    def _weights(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, network in self._networks.items():
            tensors |= _prefixed(name, network.state_dict())
        return tensors

    def _restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, network in self._networks.items():
            fill(network, _under(name, tensors), self.state_path)
        for number, optimiser in enumerate(self.optimisers):
            content = optimiser.state_dict()
            for index in content["param_groups"][0]["params"]:
                content["state"][index] = _under(f"optimiser{number}/{index}", tensors)
            optimiser.load_state_dict(content)

    @torch.no_grad()
    def advance(self, images: int) -> None:
        """Count one optimiser step and fold its weights into the average."""
        self.images += images
        self.steps += 1
        share = min(1.0, images / min(_AVERAGE_SPAN * self.images, _LONGEST_SPAN))
        # Read anew each time: preparing the network for several processes replaces its tensors.
        kept, new = (
            [each for each in network.state_dict().values() if each.is_floating_point()]
            for network in (self.average, self.network)
        )
        get_ema_multi_avg_fn(1 - share)(kept, new, None)

    def save(self, scores: Mapping[str, float]) -> None:
        tensors = self._weights()
        for number, optimiser in enumerate(self.optimisers):
            for index, entry in optimiser.state_dict()["state"].items():
                tensors |= _prefixed(f"optimiser{number}/{index}", entry)
        write_tensors(self.state_path, tensors, {"images": self.images, "steps": self.steps})
        record = {**self.header, **self.notes, "images": self.images, "validation": dict(scores)}
        write_tensors(self.path, halved(self.average.state_dict()), record)
