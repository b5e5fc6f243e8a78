"""The description of a classifier's input and outputs: from its file first, then from its user."""

import ast
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from torch import nn

from xaidiff.errors import InputError
from xaidiff.utils.memory import require_memory

_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
# ONNX's standard image metadata, as the mean and std of pixels in 0-1.
_RANGES = {
    "nominalrange_0_255": (0, 1 / 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (0.5, 0.5),
    "nominalrange_16_235": (-16 / 219, 1 / 219),
}


def checked_labels(labels: Sequence[str]) -> tuple[str, ...]:
    if isinstance(labels, str | Mapping) or not hasattr(labels, "__iter__"):
        raise InputError(f"labels must be a list of names, not {labels!r}.")
    names = tuple(str(label) for label in labels)
    if not names or not all(name.strip() for name in names):
        raise InputError("labels must hold at least one name, and no empty one.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The label {repeated!r} appears more than once.")
    return names


def checked_size(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise InputError(f"{name} must be a number of pixels or (height, width), not {size!r}.")
    height, width = map(int, sides)
    require_memory(100 * height * width, f"Images of size {size}", "Give a smaller size.")
    return height, width


def checked_values(name: str, value: float | Sequence[float], channels: int) -> tuple[float, ...]:
    try:
        values = tuple(np.asarray(value, dtype=float).flatten().tolist())
    except (TypeError, ValueError, RuntimeError):
        values = ()
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise InputError(f"{name} must be one number or {channels}, one a channel, not {value!r}.")
    return values


def listed_labels(names: Mapping[Any, Any] | Sequence[Any]) -> list[str]:
    """From a list, or a map of indices. A second "crane" becomes "crane (517)"."""
    if isinstance(names, Mapping):
        names = [names[key] for key in sorted(names, key=int)]
    first: dict[str, int] = {}
    labels = enumerate(map(str, names))
    return [name if first.setdefault(name, i) == i else f"{name} ({i})" for i, name in labels]


def _literal(value: Any) -> Any:
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        return None


def stated_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What a file's metadata says, by the conventions of ONNX and of Ultralytics."""
    entries, stated = {key.lower(): value for key, value in metadata.items()}, dict[str, Any]()
    for key in _LABEL_KEYS:
        names = _literal(entries.get(key))
        if isinstance(names, list) or (isinstance(names, dict) and {0, "0"} & names.keys()):
            stated["labels"] = listed_labels(names)
    if pixels := entries.get("image.bitmappixelformat"):
        stated["bgr"] = pixels.lower().startswith("bgr")
    if span := _RANGES.get(entries.get("image.nominalpixelrange", "").lower()):
        stated["mean"], stated["std"] = span
    if entries.get("task") == "classify":
        stated["crop"] = True
    if size := _literal(entries.get("imgsz")):
        stated["size"] = size
    return stated


def _agree(key: str, stated: Any, given: Any) -> bool:
    if key == "labels":  # they may be renamed, but not moved
        places = {name.casefold(): index for index, name in enumerate(stated)}
        return all(places.get(n.casefold(), i) == i for i, n in enumerate(checked_labels(given)))
    if key in ("mean", "std"):
        return np.allclose(stated, checked_values(key, given, 3), rtol=1e-3, atol=1e-5)
    if key == "size":
        return checked_size(stated) == checked_size(given)
    return np.array_equal(stated, given)


def described(name: str, stated: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier's arguments. The user's fill in what the model does not state."""
    given = {key: value for key, value in given.items() if value is not None}
    for key, value in given.items():
        if stated.get(key) is not None and not _agree(key, stated[key], value):
            own = ",".join(stated[key][:10]) if key == "labels" else stated[key]
            raise InputError(
                f"{name} states {key}={own}, which contradicts the {key} that was given. Leave "
                f"out {key}= or --{'classes' if key == 'labels' else key}."
            )
    return {**stated, **given}


def input_channels(module: nn.Module) -> int:
    layer: Any
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) or getattr(layer, "original_name", "") == "Conv2d":
            return 1 if layer.weight.shape[1] * getattr(layer, "groups", 1) == 1 else 3
    return 3
