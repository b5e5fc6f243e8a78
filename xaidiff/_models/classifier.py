"""The one interface through which samplers and metrics see a classifier."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._errors import InputError, first_line
from xaidiff._images.pixels import luma
from xaidiff._images.resizing import resize
from xaidiff._memory import require_memory
from xaidiff._models.freezing import folded, frozen_copy, on_device
from xaidiff._models.function import FunctionNetwork
from xaidiff._models.onnx_network import OnnxNetwork
from xaidiff._models.outputs import (
    candidates,
    class_margins,
    find_squash,
    is_bounded,
    logits_in,
    unsquash,
)

_PROBES = 6
_CERTAIN = 1e4  # stands for an infinite logit


def checked_labels(labels: Sequence[str], multilabel: bool) -> tuple[str, ...]:
    if isinstance(labels, str | Mapping) or not hasattr(labels, "__iter__"):
        raise InputError(f"labels must be a list of names, not {labels!r}.")
    names = tuple(str(label) for label in labels)
    if not names or not all(name.strip() for name in names):
        raise InputError("labels must hold at least one name, and no empty one.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The label {repeated!r} appears more than once.")
    if len(names) == 1 and not multilabel:
        raise InputError("One label is a yes/no decision: pass multilabel=True.")
    return names


def checked_size(size: int | Sequence[int]) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise InputError(f"size must be a number of pixels or (height, width), not {size!r}.")
    height, width = map(int, sides)
    require_memory(_PROBES * 12 * height * width, f"Images of size {size}", "Give a smaller size.")
    return height, width


def _per_channel(name: str, value: float | Sequence[float], channels: int) -> tuple[float, ...]:
    try:
        values = tuple(torch.as_tensor(value, dtype=torch.float64).flatten().tolist())
    except (TypeError, ValueError, RuntimeError):
        values = ()
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise InputError(f"{name} must be one number or {channels}, one a channel, not {value!r}.")
    return values


def input_channels(module: nn.Module) -> int:
    layer: Any
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) or getattr(layer, "original_name", "") == "Conv2d":
            return 1 if layer.weight.shape[1] * getattr(layer, "groups", 1) == 1 else 3
    return 3


def probes(channels: int, size: tuple[int, int]) -> Tensor:
    """Fixed images to try a classifier on: black, white, and random ones from coarse to fine."""
    generator = torch.Generator().manual_seed(0)
    grids = [torch.full((1, channels, 1, 1), level) for level in (-1.0, 1.0)]
    for index in range(_PROBES - 2):
        grids.append(torch.randn(1, channels, 3 * 2**index, 3 * 2**index, generator=generator))
    return torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids]).clamp(-1, 1)


class OutputKind(NamedTuple):
    squash: str | None  # "sigmoid" or "softmax", if the network ends in one
    note: str  # what the user should know about its outputs


class TorchClassifier:
    """A frozen copy of a network, which takes images on the -1..1 scale and gives log-odds.

    `xaidiff.Classifier` describes the arguments. `header` and `card` are those of the checkpoint
    that it came from, if any.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        labels: Sequence[str],
        size: int | Sequence[int],
        multilabel: bool | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        channels: int | None = None,
        mirror: bool = True,
        header: Mapping[str, Any] | None = None,
        card: str = "",
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"A classifier is a torch.nn.Module, not {type(module).__name__}.")
        self.labels = checked_labels(labels, multilabel is not False)
        self.multilabel = len(self.labels) == 1 if multilabel is None else bool(multilabel)
        self.mirror = bool(mirror)
        self.size = checked_size(size)
        self.channels = input_channels(module) if channels is None else channels
        if self.channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}.")
        self._mean = _per_channel("mean", mean, self.channels)
        self._std = _per_channel("std", std, self.channels)
        if min(self._std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        self.network = frozen_copy(module)
        self.widths = (len(self.labels), *[1] * (len(self.labels) == 2 and not self.multilabel))
        self.differentiable = not isinstance(module, FunctionNetwork | OnnxNetwork)
        self.storable = not isinstance(module, FunctionNetwork)
        self.header, self.card = header or {}, card
        self.device = torch.device("cpu")

    def arguments(self) -> dict[str, Any]:
        """The constructor's keyword arguments, as JSON."""
        return {
            "labels": list(self.labels),
            "multilabel": self.multilabel,
            "size": list(self.size),
            "channels": self.channels,
            "mean": list(self._mean),
            "std": list(self._std),
            "mirror": self.mirror,
        }

    def to(self, device: torch.device) -> "TorchClassifier":
        if device == self.device:
            return self
        moved = copy.copy(self)
        moved.network, moved.device = on_device(self.network, device), device
        if "folded_network" in vars(self):
            moved.folded_network = on_device(self.folded_network, device)
        return moved

    @functools.cached_property
    def folded_network(self) -> nn.Module:
        return folded(self.network)

    def prepare(self, x: Tensor) -> Tensor:
        x = resize(luma(x) if self.channels == 1 else x, self.size)
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self._mean, self._std))
        return (((x + 1) / 2).expand(-1, self.channels, -1, -1) - mean) / std

    def _run(self, x: Tensor, network: nn.Module) -> Any:
        inputs = self.prepare(x).contiguous()
        try:
            return network(inputs)
        except InputError:
            raise
        except Exception as error:  # whatever the model's own code raises
            cause = first_line(error)
            if "Half" in cause or "BFloat16" in cause:
                cause += ". xaidiff runs a copy in float32, so remove casts from the forward pass."
            raise InputError(
                f"The classifier failed on a batch of shape {tuple(inputs.shape)}: {cause}"
            ) from error

    def outputs(self, x: Tensor, network: nn.Module | None = None) -> Tensor:
        """What the network returns for images on the -1..1 scale, one row an image."""
        output = logits_in(self._run(x, self.network if network is None else network), self.widths)
        if not output.numel() or output.numel() % len(x):
            raise InputError("The classifier must return a tensor of logits, one row an image.")
        return output.reshape(len(x), -1).float()

    @functools.cached_property
    @torch.inference_mode(False)
    def output_kind(self) -> OutputKind:
        x = probes(self.channels, self.size).to(self.device)
        try:
            outputs = self.outputs(x.clone().requires_grad_())
        except InputError:  # a model that calls NumPy still predicts
            outputs = self.outputs(x)
        if not self.differentiable:
            return OutputKind(self._function_squash(outputs), self._several(x))
        remedy = "Remove the final sigmoid or softmax: xaidiff needs logits."
        if squash := find_squash(outputs):
            return OutputKind(
                squash,
                f"The classifier ends in a {squash}, so its outputs are read as probabilities. "
                f"Where they round to 0 or 1, a search has no gradient. {remedy}",
            )
        if is_bounded(outputs.detach()):
            return OutputKind(
                None,
                "The classifier's outputs lie between 0 and 1, and are read as logits. If they "
                f"are probabilities, every answer is wrong. {remedy}",
            )
        return OutputKind(None, self._several(x))

    def _several(self, x: Tensor) -> str:
        if len(found := candidates(self._run(x[:1], self.network), self.widths)) < 2:
            return ""
        return (
            f"The classifier returns {len(found)} tensors that could be its logits, and the "
            f"first ({next(iter(found))}) is used. Return only the logits."
        )

    def _function_squash(self, outputs: Tensor) -> str | None:
        """A function's outputs have no history, so only a sum of 1 gives probabilities away."""
        stated, bounded = self.network.outputs, outputs.min() >= 0 and outputs.max() <= 1
        if stated == "probabilities" and (outputs.min() < -1e-3 or outputs.max() > 1.001):
            raise InputError(
                f"The function's outputs run from {outputs.min():.3g} to {outputs.max():.3g}, so "
                "they are not probabilities."
            )
        if stated == "probabilities":
            return "sigmoid" if self.multilabel or outputs.shape[1] == 1 else "softmax"
        if stated is None and bounded and not find_squash(outputs):
            raise InputError(
                "The function's outputs lie between 0 and 1, so they could be probabilities or "
                "logits. Say which: from_function(..., outputs='probabilities') or 'logits'."
            )
        return None if stated else find_squash(outputs)

    def margins(self, x: Tensor) -> Tensor:
        """The log-odds of each label: their sigmoid is its probability, for either kind."""
        return self._log_odds(self.outputs(x))

    def require_finite(self, x: Tensor) -> None:
        """For a user's images. One that xaidiff made up may be strange enough to give anything."""
        if not self.outputs(x).isfinite().all():
            remedy = " Check mean and std." * self.differentiable
            raise InputError(f"The classifier returned NaN or infinity.{remedy}")

    def guiding_margins(self, x: Tensor) -> Tensor:
        """The same from a faster, folded network. Nothing that is reported comes from it."""
        if x.requires_grad:  # a gradient that is not finite says nothing, and would spread
            (x := x.view_as(x)).register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        return self._log_odds(self.outputs(x, self.folded_network))

    def _log_odds(self, logits: Tensor) -> Tensor:
        logits = logits.nan_to_num(0, _CERTAIN, -_CERTAIN)
        if squash := self.output_kind.squash:
            logits = unsquash(logits, competing=squash == "softmax" and not self.multilabel)
        if not self.multilabel and (logits.shape[1], len(self.labels)) == (1, 2):
            return torch.cat([-logits, logits], dim=1)
        if logits.shape[1] != len(self.labels):
            raise InputError(
                f"The classifier has {logits.shape[1]} outputs but {len(self.labels)} labels. "
                "List one label for each output, in the model's order."
            )
        return logits if self.multilabel else class_margins(logits)

    def probabilities(self, margins: Tensor) -> dict[str, float]:
        return dict(zip(self.labels, margins.flatten().sigmoid().tolist(), strict=True))
