"""Opening a classifier's file: TorchScript, `torch.export` or ONNX.

`xaidiff.Classifier` is the wrapper through which xaidiff runs a user's model. Its keyword arguments
give the labels, the input size and the preprocessing. `read_model_file` does the work of
`Classifier.from_file`:

1. It tells the format from the file's content, and names a remedy for what it cannot read.
2. It collects the arguments of `xaidiff.Classifier` that the file *states*, in its input's shape
   and its metadata. The arguments that the user passes, the *options*, fill in the rest.
3. It turns the file into a module that can be saved again without any code. Both PyTorch formats
   become a `GraphNetwork`, which replays a list of tensor operations and has a gradient. An ONNX
   file becomes an `OnnxNetwork`, which has no gradient.

On the way, a network is a `StoredNetwork`: its constructor's arguments (`config`), and its weights
(`tensors`).
"""

import json
import re
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from xaidiff.errors import InputError, first_line
from xaidiff.loaders import torch_files
from xaidiff.loaders.description import (
    arguments_from_metadata,
    input_channels,
    merge_arguments,
    parse_labels,
    parse_size,
)
from xaidiff.loaders.graph import StoredNetwork, build_graph_network
from xaidiff.loaders.onnx_network import OnnxNetwork, read_onnx
from xaidiff.loaders.unreadable import archive_file_names, refuse_other_file, refuse_other_folder
from xaidiff.utils.memory import require_room_for

T = TypeVar("T")

_CAN_RUN_CODE = "A model file can run code when it is opened. Open only files that you trust."
_NEEDS_EXPORT = (
    "holds bare weights or a pickled module, which need the model's own code. Build the model in "
    "Python, load this file into it, and export it, with your model's input shape: "
    "torch.export.save(torch.export.export(model.eval(), (torch.zeros(1, 3, 224, 224),)), "
    '"model.pt2")'
)
_PICKLE_SIGNATURE = b"\x80"
_GPU_DEVICE_NAME = re.compile(rb'"(cuda|mps)[":]')


class _OpenedModel(NamedTuple):
    network: nn.Module
    network_config: dict[str, Any]  # saved with the weights, in order to build the network again
    arguments: dict[str, Any]  # the keyword arguments of `Classifier`


def _detect_format(path: Path) -> str:
    """Return "onnx", "script" or "exported", or fail with what is wrong with the path.

    "script" is TorchScript, and "exported" is `torch.export`. Those two are told apart by their
    content, since people give both the extension .pt.
    """
    if path.is_dir():
        # The `refuse_other_` functions raise a more helpful error for formats such as Keras's.
        refuse_other_folder(path)
        raise InputError(
            f"{path} is a folder, not a model file. For a timm or transformers folder, use "
            "Classifier.from_pretrained."
        )
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    refuse_other_file(path)
    require_room_for(path)  # it fails if the file would not fit in memory

    if path.suffix.lower() == ".onnx":
        return "onnx"
    if zipfile.is_zipfile(path):
        names = archive_file_names(path)
        if "constants.pkl" in names:
            return "script"
        if "data.pkl" not in names:  # an archive with data.pkl is from `torch.save`
            return "exported"
    elif path.suffix.lower() != ".safetensors":
        with path.open("rb") as file:
            is_pickle = file.read(1) == _PICKLE_SIGNATURE
        if not is_pickle:
            raise InputError(
                f"{path.name} cannot be read as a model: it is no TorchScript, torch.export "
                "or ONNX file, or is cut short."
            )
    raise InputError(f"{path.name} {_NEEDS_EXPORT}")


def _read_from_archive(path: Path, *suffixes: str) -> list[bytes]:
    """Return the content of each file in a zip archive whose name has one of these endings."""
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(suffixes)]


def _input_size(path: Path, fixed_sides: Sequence[Any], size: Any) -> tuple[int, int]:
    """Return the input's height and width.

    Args:
        path: The model's file.
        fixed_sides: The height and width that the network takes, with None where any will do.
        size: The size from the user or from the metadata, or None.
    """
    if size is None:
        if None in fixed_sides:
            raise InputError(
                f"{path.name} does not say its images' size. Give it: size=, or --size."
            )
        size = list(fixed_sides)
    height, width = parse_size(size)
    fixed_height, fixed_width = fixed_sides
    if fixed_height not in (None, height) or fixed_width not in (None, width):
        raise InputError(
            f"{path.name} takes images {fixed_height or 'any'} high and {fixed_width or 'any'} "
            f"wide, not {height} and {width}. Leave the size out."
        )
    return height, width


def _classifier_arguments(
    path: Path,
    image_shape: Sequence[int | None],
    stated: Mapping[str, Any],
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the arguments of `Classifier`, or fail if the labels or the size are not known.

    Args:
        path: The model's file.
        image_shape: The channels, height and width that it takes, with None where any will do.
        stated: The arguments in its metadata.
        options: The user's arguments.
    """
    channels, *fixed_sides = image_shape
    if channels not in (None, 1, 3):
        raise InputError(f"{path.name} must take grey or RGB images, channels first.")
    arguments = merge_arguments(path.name, {"channels": channels, **stated}, options)
    if "labels" not in arguments:
        raise InputError(
            f"{path.name} does not name its outputs. List them in the model's order: labels=, or "
            "--classes."
        )
    arguments["size"] = _input_size(path, fixed_sides, arguments.get("size"))
    return arguments


def _example_batch(batch_size: int, arguments: Mapping[str, Any]) -> torch.Tensor:
    return torch.zeros(batch_size, arguments["channels"] or 3, *arguments["size"])


def _graph_model(graph: StoredNetwork, arguments: dict[str, Any]) -> _OpenedModel:
    config = graph.config | {"architecture": "graph"}
    return _OpenedModel(build_graph_network(graph), config, arguments)


def _open_onnx(path: Path, options: Mapping[str, Any]) -> _OpenedModel:
    file = read_onnx(path)
    arguments = _classifier_arguments(path, file.image_shape, file.stated, options)
    network = OnnxNetwork(**file.network.config)
    network.load_state_dict(file.network.tensors)
    return _OpenedModel(network, file.network.config | {"architecture": "onnx"}, arguments)


def _open_exported(path: Path, options: Mapping[str, Any]) -> _OpenedModel:
    program, input_shape = torch_files.read_exported(path)
    fixed_batch_size, *image_shape = input_shape
    arguments = _classifier_arguments(path, image_shape, stated={}, options=options)
    graph = torch_files.exported_to_graph(
        path.name,
        program,
        example=_example_batch(fixed_batch_size or 2, arguments),
        label_count=len(parse_labels(arguments["labels"])),
        has_fixed_batch=bool(fixed_batch_size),
    )
    return _graph_model(graph, arguments)


def _open_script(path: Path, options: Mapping[str, Any]) -> _OpenedModel:
    module = torch_files.read_script(path)
    channels = options.get("channels") or input_channels(module)
    stated = {}
    for metadata in _read_from_archive(path, "extra/config.txt"):  # the YOLO library's metadata
        stated = arguments_from_metadata(json.loads(metadata)) if metadata.startswith(b"{") else {}
    # TorchScript does not record the size of its input.
    arguments = _classifier_arguments(path, [channels, None, None], stated, options)
    graph = torch_files.script_to_graph(
        path.name,
        module,
        example=_example_batch(1, arguments),
        label_count=len(parse_labels(arguments["labels"])),
    )
    return _graph_model(graph, arguments)


_OPENERS = {"onnx": _open_onnx, "exported": _open_exported, "script": _open_script}


def _names_a_gpu(path: Path) -> bool:
    """Return whether the graph or the code inside a PyTorch archive names a GPU as a device."""
    contents = _read_from_archive(path, ".json", ".py")
    return any(_GPU_DEVICE_NAME.search(content) for content in contents)


@torch.inference_mode(False)
def read_model_file(path: Path, options: Mapping[str, Any], build: Callable[..., T]) -> T:
    """Open a model file, and return `build(network, **arguments)`.

    Args:
        path: A TorchScript, `torch.export` or ONNX file.
        options: The user's keyword arguments for `Classifier`.
        build: The class `Classifier`. It imports this module, so it is passed in.

    Raises:
        InputError: If the file cannot be read, or if the options contradict it or do not suffice.
    """
    file_format = _detect_format(path)
    print(f"Opening {path.name}. {_CAN_RUN_CODE}", file=sys.stderr)
    try:
        model = _OPENERS[file_format](path, options)
        # `header` is the metadata that is saved with the classifier's weights.
        return build(model.network, **model.arguments, header={"network": model.network_config})
    except Exception as error:  # each library has errors of its own
        began_in_library = not isinstance(error, InputError) or error.__cause__ is not None
        if began_in_library and file_format != "onnx" and _names_a_gpu(path):
            raise InputError(
                f"{path.name} was made on a GPU, and names it. Export it again on the CPU, with "
                "model.cpu() and an example on the CPU."
            ) from error
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path.name} cannot be read as a model: {first_line(error)}") from error
