"""The one interface through which everything else sees a classifier."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.errors import InputError, first_line
from xaidiff.images.framing import Framing
from xaidiff.images.pixels import luma, per_channel
from xaidiff.images.resizing import resize as resized
from xaidiff.io.files import PathLike
from xaidiff.loaders.description import checked_labels, checked_size, checked_values, input_channels
from xaidiff.loaders.freezing import folded, frozen_copy, on_device
from xaidiff.loaders.function import FunctionNetwork
from xaidiff.loaders.model_file import read_model_file
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.loaders.outputs import (
    OUTPUTS,
    autograd_step,
    endings,
    read_scores,
    scores_name,
    scores_to_log_odds,
    tensors_in,
)
from xaidiff.loaders.pretrained import read_pretrained
from xaidiff.utils.shell import join_names

_PROBES = 6
_CERTAIN = 1e4  # stands for an infinite logit
BY_CHANCE = (
    "The classifier's answers vary by chance: two passes over the same images differ. Turn off "
    "its dropout, noise and augmentation, and call model.eval() before you export it."
)


def probes(channels: int, size: tuple[int, int]) -> Tensor:
    """Fixed images to try a classifier on: black, white, and random ones from coarse to fine."""
    generator = torch.Generator().manual_seed(0)
    grids = [torch.full((1, channels, 1, 1), level) for level in (-1.0, 1.0)]
    for index in range(_PROBES - 2):
        grids.append(torch.randn(1, channels, 3 * 2**index, 3 * 2**index, generator=generator))
    return torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids]).clamp(-1, 1)


def alike(first: Tensor, second: Tensor) -> bool:
    """Whether two passes gave the same scores, but for rounding."""
    return first.allclose(second, rtol=1e-3, atol=1e-3, equal_nan=True)


class Classifier:
    """A frozen copy of a network, which takes images on the -1..1 scale and gives log-odds.

    `xaidiff.Classifier` describes the arguments. `header` and `card` are those of the checkpoint
    that it came from, if any. `output` names the network's scores, and `alone` is set if it must
    get one image at a time. Until that is known, the network is tried on a few images.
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
        align: bool | str = False,
        crop: bool = False,
        resize: int | Sequence[int] | None = None,
        interpolation: str = "bilinear",
        floor: bool = False,
        bgr: bool = False,
        outputs: str | None = None,
        output: str | None = None,
        alone: bool | None = None,
        header: Mapping[str, Any] | None = None,
        card: str = "",
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"A classifier is a torch.nn.Module, not {type(module).__name__}.")
        if outputs not in (None, *OUTPUTS):
            raise InputError(f"outputs must be 'logits' or 'probabilities', not {outputs!r}.")
        self.labels, self.size = checked_labels(labels), checked_size(size)
        if len(self.labels) == 1 and multilabel is False:
            raise InputError("One label is a yes/no decision: pass multilabel=True.")
        self.channels = input_channels(module) if channels is None else channels
        if self.channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}.")
        self.mean = checked_values("mean", mean, self.channels)
        self.std = checked_values("std", std, self.channels)
        if min(self.std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        if resize is not None:
            sides = checked_size(resize, "resize")
            resize = sides if isinstance(resize, Sequence) else sides[0]
        kind = align if isinstance(align, str) else "face" if align else "resize"
        self.header, self.card = header or {}, card
        # What `xaidiff train` made has only seen photos as our own loader reads them.
        self.trained_here = "images" in self.header or bool(self.header.get("trained_here"))
        crop, as_stored = bool(crop or resize), not self.trained_here
        self.framing = Framing(self.size, kind, crop, resize, interpolation, floor, as_stored)
        self.mirror, self.bgr = bool(mirror), bool(bgr)
        self.network, self.device = frozen_copy(module), torch.device("cpu")
        self.differentiable = not isinstance(module, FunctionNetwork | OnnxNetwork)
        self.storable = not isinstance(module, FunctionNetwork)
        self.output, self.alone = output, bool(alone)
        self.output_kind, self.multilabel = outputs or "logits", bool(multilabel)
        if alone is None:
            self._try_out(outputs, multilabel)
        self.multilabel |= len(self.labels) == 1

    @classmethod
    def from_pretrained(cls, name: PathLike, **options: Any) -> "Classifier":
        """A timm or transformers model by hub id or folder, or "torchvision/resnet18".

        Its labels come from its config, and its input from its processor. The constructor's
        keyword arguments can add to that, rename the labels, or give another size.
        """
        return read_pretrained(name, options, cls)

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> "Classifier":
        """A TorchScript, `torch.export` (.pt2) or ONNX file. Opening one can run code.

        The constructor's keyword arguments fill in what the file does not state.
        ONNX needs the `onnx` extra, and has no gradient. For images other than faces, call
        `Explainer.fit` first.
        """
        return read_model_file(Path(path).expanduser(), options, cls)

    @classmethod
    def from_function(
        cls, function: Callable[[np.ndarray], Any], *, labels: Sequence[str], **options: Any
    ) -> "Classifier":
        """A classifier with no gradient, such as an ONNX, scikit-learn or quantised model.

        `function` maps a uint8 array (images, height, width, channels) to scores. The other
        arguments are the constructor's, less `mean` and `std`. For images other than faces, call
        `Explainer.fit` before explaining it. It gets no adversarial example.
        """
        if not callable(function):
            raise InputError(f"from_function needs a function, not {type(function).__name__}.")
        if {"mean", "std"} & options.keys():
            raise InputError("A function gets pixels in 0-255, and applies mean and std itself.")
        labels = checked_labels(labels)
        return cls(FunctionNetwork(function, len(labels)), labels=labels, **options)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _try_out(self, outputs: str | None, multilabel: bool | None) -> None:
        """Find how the network must be run and read, or fail with the cause."""
        x = probes(self.channels, self.size)
        with torch.random.fork_rng(devices=[]):
            self.output = scores_name(self._run(x[-1:], self.network), len(self.labels))
            together, self.alone = self.outputs(x), True
            self.alone = not alike(together, scores := self.outputs(x))
            if self.alone and not alike(scores, self.outputs(x)):
                raise InputError(BY_CHANCE)
        if not len(scores := scores[scores.isfinite().all(1)]):
            raise InputError(self._not_finite())
        ends = self._endings(x[-1:]) if scores.min() > -1e-3 else set()
        self.output_kind, self.multilabel = read_scores(scores, ends, outputs, multilabel)
        self.multilabel |= len(self.labels) == 1
        self._to_log_odds(scores)

    @torch.enable_grad()
    def _endings(self, x: Tensor) -> set[str]:
        if isinstance(self.network, OnnxNetwork):
            return self.network.endings(str(self.output))
        try:
            with torch.jit.optimized_execution(False):  # which would fuse the last steps
                last = self.outputs(x.clone().requires_grad_()).grad_fn
        except InputError:  # a model that calls NumPy still predicts
            return set()
        return endings(last, autograd_step) if last else set()

    def arguments(self) -> dict[str, Any]:
        """The constructor's keyword arguments, as JSON."""
        return {
            "labels": list(self.labels),
            "multilabel": self.multilabel,
            "size": list(self.size),
            "channels": self.channels,
            "mean": list(self.mean),
            "std": list(self.std),
            "mirror": self.mirror,
            "align": self.framing.kind,
            "crop": self.framing.crop,
            "resize": self.framing.resize,
            "interpolation": self.framing.interpolation,
            "floor": self.framing.floor,
            "bgr": self.bgr,
            "outputs": self.output_kind,
            "output": self.output,
            "alone": self.alone,
        }

    def flags(self) -> list[str]:
        """The options with which the command line opens an exported copy of the network."""
        resize = self.framing.resize
        values = {
            "classes": join_names(self.labels),
            "mean": ",".join(f"{value:.8g}" for value in self.mean),
            "std": ",".join(f"{value:.8g}" for value in self.std),
            "resize": "x".join(map(str, resize)) if isinstance(resize, tuple) else resize,
            "interpolation": self.framing.interpolation,
            "outputs": self.output_kind,
        }
        switches = {
            "multilabel": self.multilabel,
            "align": self.framing.kind == "face",
            "crop": self.framing.crop,
            "bgr": self.bgr,
            "no-mirror": not self.mirror,
        }
        named = [f"--{name}={value}" for name, value in values.items() if value]
        return named + [f"--{name}" for name, is_on in switches.items() if is_on]

    def aligning(self, align: bool | None) -> "Classifier":
        """A copy that aligns faces, or that aligns nothing. None leaves it as it is."""
        changed = copy.copy(self)
        changed.framing = replace(self.framing, kind=self.framing.kind_for(align))
        return changed

    def to(self, device: torch.device) -> "Classifier":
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
        x = resized(luma(x) if self.channels == 1 else x, self.size)
        x = ((x + 1) / 2).expand(-1, self.channels, -1, -1)
        mean, std = (per_channel(x, values) for values in (self.mean, self.std))
        return ((x.flip(1) if self.bgr else x) - mean) / std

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

    def scores_in(self, output: Any) -> Tensor:
        found = tensors_in(output)
        return found.get(str(self.output), next(iter(found.values())))

    def outputs(self, x: Tensor, network: nn.Module | None = None) -> Tensor:
        """The network's scores for images on the -1..1 scale, one row an image."""
        if self.alone and len(x) > 1:
            return torch.cat([self.outputs(one, network) for one in x.split(1)])
        scores = self.scores_in(self._run(x, self.network if network is None else network))
        if not scores.numel() or scores.numel() % len(x):
            raise InputError("The classifier must return a tensor of logits, one row an image.")
        return scores.reshape(len(x), -1).float()

    def _not_finite(self) -> str:
        remedy = " Check mean and std, and any division in the model." * self.differentiable
        return f"The classifier returned NaN or infinity.{remedy}"

    def log_odds(self, x: Tensor) -> Tensor:
        """The log-odds of each label: their sigmoid is its probability, for either kind."""
        scores = self.outputs(x)
        if (scores.isnan() | scores.isposinf()).any():
            raise InputError(self._not_finite())
        return self._to_log_odds(scores)

    def guiding_log_odds(self, x: Tensor) -> Tensor:
        """The same from a faster, folded network. Nothing that is reported comes from it."""
        if x.requires_grad:  # a gradient that is not finite says nothing, and would spread
            (x := x.view_as(x)).register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        return self._to_log_odds(self.outputs(x, self.folded_network))

    def _to_log_odds(self, scores: Tensor) -> Tensor:
        scores = scores.nan_to_num(0, _CERTAIN, -_CERTAIN)
        return scores_to_log_odds(scores, self.labels, self.output_kind, self.multilabel)

    def probabilities(self, margins: Tensor) -> dict[str, float]:
        return dict(zip(self.labels, margins.flatten().sigmoid().tolist(), strict=True))
