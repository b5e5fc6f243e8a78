"""Opening a model file: TorchScript, `torch.export` or ONNX."""

import json
import re
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from xaidiff.errors import InputError, first_line
from xaidiff.loaders import torch_files
from xaidiff.loaders.description import (
    checked_labels,
    checked_size,
    described,
    input_channels,
    stated_in,
)
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.loaders.onnx_network import OnnxNetwork, read_onnx
from xaidiff.loaders.unreadable import refuse_other_file, refuse_other_folder
from xaidiff.utils.memory import require_room_for

T = TypeVar("T")
CAN_RUN_CODE = "A model file can run code when it is opened. Open only files that you trust."
_GPU = re.compile(rb'"(cuda|mps)[":]')
_EXPORT = (
    "holds bare weights or a pickled module, which need the model's own code. Build the model in "
    "Python, load this file into it, and export it, with your model's input shape: "
    "torch.export.save(torch.export.export(model.eval(), (torch.zeros(1, 3, 224, 224),)), "
    '"model.pt2")'
)


def _kind(path: Path) -> str:
    """By its content, since people end all of PyTorch's formats in .pt."""
    if path.is_dir():
        refuse_other_folder(path)
        raise InputError(
            f"{path} is a folder, not a model file. For a timm or transformers folder, use "
            "Classifier.from_pretrained."
        )
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    refuse_other_file(path)
    require_room_for(path)
    if path.suffix.lower() == ".onnx":
        return "onnx"
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
        if "constants.pkl" in names:
            return "script"
        if "data.pkl" not in names:
            return "exported"
    elif path.suffix.lower() != ".safetensors":
        with path.open("rb") as file:
            if file.read(1) != b"\x80":  # with which a pickle starts
                raise InputError(
                    f"{path.name} cannot be read as a model: it is no TorchScript, torch.export "
                    "or ONNX file, or is cut short."
                )
    raise InputError(f"{path.name} {_EXPORT}")


def _size(path: Path, stated: Sequence[int | None], size: Any) -> tuple[int, int]:
    if size is None and None in stated:
        raise InputError(f"{path.name} does not say its images' size. Give it: size=, or --size.")
    wanted = checked_size(list(stated) if size is None else size)  # type: ignore[arg-type]
    if any(side not in (None, given) for side, given in zip(stated, wanted, strict=True)):
        raise InputError(
            "{} takes images {} high and {} wide, not {} and {}. Leave the size out.".format(
                path.name, *(side or "any" for side in stated), *wanted
            )
        )
    return wanted


def _members(path: Path, *endings: str) -> list[bytes]:
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(endings)]


def _read(path: Path, kind: str, given: Mapping[str, Any], build: Callable[..., T]) -> T:
    print(f"Opening {path.name}. {CAN_RUN_CODE}", file=sys.stderr)
    batch, stated = None, dict[str, Any]()
    if kind == "onnx":
        recipe, tensors, shape, stated = read_onnx(path)
    elif kind == "exported":
        program, (batch, *shape) = torch_files.read_exported(path)
    else:
        module, batch = torch_files.read_script(path), 1
        shape = [given.get("channels") or input_channels(module), None, None]
        for config in _members(path, "extra/config.txt"):  # as Ultralytics writes it
            stated = stated_in(json.loads(config)) if config.startswith(b"{") else {}
    if shape[0] not in (None, 1, 3):
        raise InputError(f"{path.name} must take grey or RGB images, channels first.")
    options = described(path.name, {"channels": shape[0], **stated}, given)
    if "labels" not in options:
        raise InputError(
            f"{path.name} does not name its outputs. List them in the model's order: labels=, or "
            "--classes."
        )
    options["size"] = _size(path, shape[1:], options.get("size"))
    if kind != "onnx":
        x = torch.zeros(batch or 2, options["channels"] or 3, *options["size"])
        labels = len(checked_labels(options["labels"]))
        if kind == "script":
            recipe, tensors = torch_files.script_graph(path.name, module, x, labels)
        else:
            recipe, tensors = torch_files.exported_graph(path.name, program, x, bool(batch), labels)
    network = OnnxNetwork(**recipe) if kind == "onnx" else GraphNetwork(**recipe)
    network.load_state_dict(tensors)
    recipe["architecture"] = "onnx" if kind == "onnx" else "graph"
    return build(network, **options, header={"network": recipe})


@torch.inference_mode(False)
def read_model_file(path: Path, given: Mapping[str, Any], build: Callable[..., T]) -> T:
    """`given` are the user's arguments for the classifier."""
    kind = _kind(path)
    try:
        return _read(path, kind, given, build)
    except Exception as error:  # each library has errors of its own
        is_own = isinstance(error, InputError) and error.__cause__ is None
        if not is_own and kind != "onnx" and any(map(_GPU.search, _members(path, ".json", ".py"))):
            raise InputError(
                f"{path.name} was made on a GPU, and names it. Export it again on the CPU, with "
                "model.cpu() and an example on the CPU."
            ) from error
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path.name} cannot be read as a model: {first_line(error)}") from error
