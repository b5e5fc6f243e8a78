"""Validating and merging the arguments that describe a classifier: labels, size and normalisation.

These are the keyword arguments of `xaidiff.Classifier`, the wrapper around a user's model. They
have two sources. A model *states* some of them, in its file's metadata or its config, and the user
passes others as *options*. The code that opens a model combines the two with `merge_arguments`. An
option that contradicts the model is refused, and does not silently override it. `Classifier`
validates the result with the `parse_` functions.

`mean` and `std` always apply to pixels from 0 to 1, and a size is (height, width) in pixels.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from torch import nn

from xaidiff.errors import InputError
from xaidiff.utils.memory import require_memory

# The metadata keys under which exporters store class names. Of several, the last one counts.
_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
# The values of ONNX's standard `Image.NominalPixelRange`, each as a (mean, std).
_ONNX_PIXEL_RANGES = {
    "nominalrange_0_255": (0, 1 / 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (0.5, 0.5),
    "nominalrange_16_235": (-16 / 219, 1 / 219),
}


@dataclass(frozen=True)
class DescriptionConfig:
    """The limits with which a classifier's arguments are checked."""

    # A size is refused unless there are this many bytes of memory for each pixel of the input.
    bytes_per_pixel: int = 100
    # A user's mean or std agrees with the model's own within this relative tolerance...
    normalisation_rtol: float = 1e-3
    # ...plus this absolute one.
    normalisation_atol: float = 1e-5
    # How many of the model's labels an error message lists.
    labels_in_message: int = 10


DESCRIPTION = DescriptionConfig()


def parse_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Return the labels as a tuple of names, or fail unless they are distinct and not empty."""
    if isinstance(labels, str | Mapping) or not hasattr(labels, "__iter__"):
        raise InputError(f"labels must be a list of names, not {labels!r}.")
    names = tuple(str(label) for label in labels)
    if not names or not all(name.strip() for name in names):
        raise InputError("labels must hold at least one name, and no empty one.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The label {repeated!r} appears more than once.")
    return names


def parse_size(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    """Return one side or a pair as (height, width), or fail if it is invalid or too large.

    `name` is what an error message calls the argument.
    """
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise InputError(f"{name} must be a number of pixels or (height, width), not {size!r}.")
    height, width = map(int, sides)
    needed_bytes = DESCRIPTION.bytes_per_pixel * height * width
    require_memory(needed_bytes, f"Images of size {size}", "Give a smaller size.")
    return height, width


def parse_per_channel(
    name: str, value: float | Sequence[float], channels: int
) -> tuple[float, ...]:
    """Return a mean or a std as finite numbers: one for all channels, or one for each.

    `name` is what an error message calls the argument.
    """
    try:
        values = tuple(np.asarray(value, dtype=float).flatten().tolist())
    except (TypeError, ValueError, RuntimeError):
        values = ()
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise InputError(f"{name} must be one number or {channels}, one a channel, not {value!r}.")
    return values


def input_channels(module: nn.Module) -> int:
    """Guess the channels of a network's input: 1 if its first convolution takes one, or else 3."""
    layer: Any
    for layer in module.modules():
        # TorchScript replaces a layer's class, and keeps its name in `original_name`.
        if isinstance(layer, nn.Conv2d) or getattr(layer, "original_name", "") == "Conv2d":
            channels = layer.weight.shape[1] * getattr(layer, "groups", 1)
            return 1 if channels == 1 else 3
    return 3


def unique_labels(names: Mapping[Any, Any] | Sequence[Any]) -> list[str]:
    """Return distinct labels from a model's class names, as a list or as a map from indices.

    A repeated name gets its index: ImageNet's second "crane" becomes "crane (517)".
    """
    if isinstance(names, Mapping):
        names = [names[key] for key in sorted(names, key=int)]
    labels = []
    seen = set()
    for index, name in enumerate(map(str, names)):
        labels.append(f"{name} ({index})" if name in seen else name)
        seen.add(name)
    return labels


def _parse_literal(value: Any) -> Any:
    """Return the Python literal that a string spells, or None. Any other value passes through."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return None


def arguments_from_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that a file's metadata states, by ONNX's or Ultralytics' conventions."""
    entries = {key.lower(): value for key, value in metadata.items()}
    stated: dict[str, Any] = {}

    for key in _LABEL_KEYS:
        names = _parse_literal(entries.get(key))
        is_index_map = isinstance(names, dict) and (0 in names or "0" in names)
        if isinstance(names, list) or is_index_map:
            stated["labels"] = unique_labels(names)

    # ONNX's standard image metadata.
    pixel_format = entries.get("image.bitmappixelformat")
    if pixel_format:
        stated["bgr"] = pixel_format.lower().startswith("bgr")
    pixel_range = entries.get("image.nominalpixelrange", "").lower()
    if pixel_range in _ONNX_PIXEL_RANGES:
        stated["mean"], stated["std"] = _ONNX_PIXEL_RANGES[pixel_range]

    # The metadata of Ultralytics, the YOLO library. Its classifiers take a photo's centre, which is
    # what the argument `crop` asks for.
    if entries.get("task") == "classify":
        stated["crop"] = True
    size = _parse_literal(entries.get("imgsz"))
    if size:
        stated["size"] = size
    return stated


def _option_agrees(key: str, stated: Any, option: Any) -> bool:
    """Return whether the user's value for one argument is compatible with the model's own."""
    if key == "labels":
        # The user may rename labels. But a name that the model also has must keep its index.
        stated_index = {name.casefold(): index for index, name in enumerate(stated)}
        return all(
            stated_index.get(name.casefold(), index) == index
            for index, name in enumerate(parse_labels(option))
        )
    if key in ("mean", "std"):
        return np.allclose(
            stated,
            parse_per_channel(key, option, channels=3),
            rtol=DESCRIPTION.normalisation_rtol,
            atol=DESCRIPTION.normalisation_atol,
        )
    if key == "size":
        return parse_size(stated) == parse_size(option)
    return np.array_equal(stated, option)


def merge_arguments(
    model_name: str, stated: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments that a model states, completed by the user's options.

    Args:
        model_name: What an error message calls the model.
        stated: The arguments that the model states about itself.
        options: The user's arguments. One that is None counts as not given.

    Raises:
        InputError: If an option contradicts what the model states.
    """
    options = {key: value for key, value in options.items() if value is not None}
    for key, option in options.items():
        if stated.get(key) is None or _option_agrees(key, stated[key], option):
            continue
        stated_value = stated[key]
        flag = key
        if key == "labels":
            stated_value = ",".join(stated_value[: DESCRIPTION.labels_in_message])
            flag = "classes"  # the command line's name for `labels`
        raise InputError(
            f"{model_name} states {key}={stated_value}, which contradicts the {key} that was "
            f"given. Leave out {key}= or --{flag}."
        )
    return {**stated, **options}
