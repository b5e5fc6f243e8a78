"""Any image classifier, behind one interface."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._errors import InputError, first_line
from xaidiff._files import PathLike
from xaidiff._images.resizing import resize
from xaidiff._memory import require_memory
from xaidiff._models.freezing import folded, frozen_copy, on_device
from xaidiff._models.outputs import (
    candidates,
    class_margins,
    find_squash,
    is_bounded,
    logits_in,
    unsquash,
)
from xaidiff._models.pretrained import find_pretrained

_LUMA = (0.299, 0.587, 0.114)
_PROBES = 6


def _checked_labels(labels: Sequence[str], multilabel: bool) -> tuple[str, ...]:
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


def _checked_size(size: int | Sequence[int]) -> tuple[int, int]:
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


def _input_channels(module: nn.Module) -> int:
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


class Classifier:
    """A network to explain, with what is needed to feed it and read it.

    `module` maps a batch of images to logits, one for each of `labels`. With `multilabel`, each
    is a yes/no decision of its own; otherwise they are competing classes. A single logit may
    also stand for two classes, the second being positive.

    Images are resized to `size` and normalised as (pixels in 0-1 - `mean`) / `std`. `channels`
    is 1 or 3, by default that of the first convolution. Set `mirror=False` if a mirror image
    can have another label, as with text or digits.

    The module is copied, so yours keeps its mode, weights, statistics, gradients and device.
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
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"A classifier is a torch.nn.Module, not {type(module).__name__}.")
        self.labels = _checked_labels(labels, multilabel is not False)
        self.multilabel = len(self.labels) == 1 if multilabel is None else bool(multilabel)
        self.mirror = bool(mirror)
        self._size = _checked_size(size)
        self._channels = _input_channels(module) if channels is None else channels
        if self._channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}.")
        self._mean = _per_channel("mean", mean, self._channels)
        self._std = _per_channel("std", std, self._channels)
        if min(self._std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        self._network = frozen_copy(module)
        self._widths = (len(self.labels), *[1] * (len(self.labels) == 2 and not self.multilabel))
        self._header: dict[str, Any] = {}  # of the checkpoint it came from, if any
        self._card = ""  # the model card, with the terms of use
        self._device = torch.device("cpu")

    @classmethod
    def from_pretrained(cls, name: PathLike, **overrides: Any) -> "Classifier":
        """A timm or transformers model by hub id or folder, or "torchvision/resnet18".

        Labels, size and normalisation come from its config. Any of the constructor's keyword
        arguments overrides them.
        """
        module, settings = find_pretrained(name)
        return cls(module, **settings | overrides)

    def _settings(self) -> dict[str, Any]:
        """The constructor's keyword arguments, as JSON."""
        return {
            "labels": list(self.labels),
            "multilabel": self.multilabel,
            "size": list(self._size),
            "channels": self._channels,
            "mean": list(self._mean),
            "std": list(self._std),
            "mirror": self.mirror,
        }

    def _to(self, device: torch.device) -> "Classifier":
        if device == self._device:
            return self
        moved = copy.copy(self)
        moved._network, moved._device = on_device(self._network, device), device
        if "_folded" in vars(self):
            moved._folded = on_device(self._folded, device)
        return moved

    @functools.cached_property
    def _folded(self) -> nn.Module:
        return folded(self._network)

    def _prepare(self, x: Tensor) -> Tensor:
        if x.shape[1] > self._channels:
            x = (x * x.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        x = resize(x, self._size)
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self._mean, self._std))
        return (((x + 1) / 2).expand(-1, self._channels, -1, -1) - mean) / std

    def _run(self, x: Tensor, network: nn.Module) -> Any:
        inputs = self._prepare(x).contiguous()
        try:
            return network(inputs)
        except Exception as error:  # whatever the model's own code raises
            cause = first_line(error)
            if "Half" in cause or "BFloat16" in cause:
                cause += ". xaidiff runs a copy in float32, so remove casts from the forward pass."
            raise InputError(
                f"The classifier failed on a batch of shape {tuple(inputs.shape)}: {cause}"
            ) from error

    def _outputs(self, x: Tensor, network: nn.Module | None = None) -> Tensor:
        """What the network returns for images on the -1..1 scale, one row an image."""
        output = logits_in(
            self._run(x, self._network if network is None else network), self._widths
        )
        if not output.numel() or output.numel() % len(x):
            raise InputError("The classifier must return a tensor of logits, one row an image.")
        return output.reshape(len(x), -1).float()

    @functools.cached_property
    @torch.inference_mode(False)
    def _output_kind(self) -> tuple[str | None, str]:
        """How the outputs were squashed, if at all, and what the user should know about them."""
        x = probes(self._channels, self._size).to(self._device)
        try:
            outputs = self._outputs(x.clone().requires_grad_())
        except InputError:  # a model that calls NumPy still predicts
            outputs = self._outputs(x)
        remedy = "Remove the final sigmoid or softmax: xaidiff needs logits."
        if squash := find_squash(outputs):
            return squash, (
                f"The classifier ends in a {squash}, so its outputs are read as probabilities. "
                f"Where they round to 0 or 1, a search has no gradient. {remedy}"
            )
        if is_bounded(outputs.detach()):
            return None, (
                "The classifier's outputs lie between 0 and 1, and are read as logits. If they "
                f"are probabilities, every answer is wrong. {remedy}"
            )
        if len(found := candidates(self._run(x[:1], self._network), self._widths)) > 1:
            return None, (
                f"The classifier returns {len(found)} tensors that could be its logits, and the "
                f"first ({next(iter(found))}) is used. Return only the logits."
            )
        return None, ""

    @property
    def _output_note(self) -> str:
        return self._output_kind[1]

    def _margins(self, x: Tensor, guiding: bool = False) -> Tensor:
        """The log-odds of each label: their sigmoid is its probability, for either kind of model.

        Guidance uses the faster, folded network. Everything reported comes from the exact one.
        """
        logits = self._outputs(x, self._folded if guiding else None)
        if squash := self._output_kind[0]:
            logits = unsquash(logits, competing=squash == "softmax" and not self.multilabel)
        if not self.multilabel and (logits.shape[1], len(self.labels)) == (1, 2):
            return torch.cat([-logits, logits], dim=1)
        if logits.shape[1] != len(self.labels):
            raise InputError(
                f"The classifier has {logits.shape[1]} outputs but {len(self.labels)} labels. "
                "List one label for each output, in the model's order."
            )
        if not guiding and not logits.isfinite().all():
            raise InputError("The classifier returned NaN or infinity. Check mean and std.")
        return logits if self.multilabel else class_margins(logits)

    def _probabilities(self, margins: Tensor) -> dict[str, float]:
        return dict(zip(self.labels, margins.flatten().sigmoid().tolist(), strict=True))
