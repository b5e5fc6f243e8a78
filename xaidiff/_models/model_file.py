"""Opening a model file: TorchScript, `torch.export` or ONNX."""

import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from xaidiff._errors import InputError, first_line
from xaidiff._models import torch_files
from xaidiff._models.classifier import (
    TorchClassifier,
    checked_labels,
    checked_size,
    input_channels,
    probes,
)
from xaidiff._models.networks import build_network
from xaidiff._models.onnx_network import read_onnx

SUFFIXES = (".pt", ".pt2", ".pth", ".ts", ".torchscript", ".onnx", ".ckpt", ".safetensors", ".pkl")
CAN_RUN_CODE = "A model file can run code when it is opened. Open only files that you trust."
_EXPORT = (
    "holds bare weights or a pickled module, which need the model's own code. Build the model in "
    "Python, load this file into it, and export it, with your model's input shape:\n"
    "  example = (torch.zeros(1, 3, 224, 224),)\n"
    '  torch.export.save(torch.export.export(model.eval(), example), "model.pt2")'
)


def _kind(path: Path) -> str:
    """By its content, since people end all of PyTorch's formats in .pt."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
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
                raise ValueError("it is no TorchScript, torch.export or ONNX file, or is cut short")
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


def _read(path: Path, size: Any, channels: int | None, widths: list[int]) -> dict[str, Any]:
    """The classifier's arguments that come from the file."""
    kind, batch = _kind(path), None
    shape: list[int | None]
    print(f"Opening {path.name}. {CAN_RUN_CODE}", file=sys.stderr)
    if kind == "onnx":
        recipe, tensors, shape = read_onnx(path)
    elif kind == "exported":
        program, (batch, *shape) = torch_files.read_exported(path)
    else:
        module = torch_files.read_script(path)
        shape = [channels or input_channels(module), None, None]
    if (channels := shape[0] or channels or 3) not in (1, 3):
        raise InputError(f"{path.name} must take grey or RGB images, channels first.")
    size = _size(path, shape[1:], size)
    if kind != "onnx":
        x = torch.zeros(batch or 2, channels, *size)
        if kind == "script":
            _try(path, module, x)
            recipe, tensors = torch_files.script_graph(path, module, x, widths)
        else:
            recipe, tensors = torch_files.exported_graph(path, program, x, bool(batch), widths)
        recipe = {"architecture": "graph", **recipe}
    (network := build_network(recipe)).load_state_dict(tensors)
    return {"module": network, "size": size, "channels": channels, "header": {"network": recipe}}


def _try(path: Path, module: torch.nn.Module, x: torch.Tensor) -> None:
    try:
        with torch.no_grad(), torch.jit.optimized_execution(False):
            module(x)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]  # after TorchScript's own traceback
        raise InputError(
            f"{path.name} failed on a batch of shape {tuple(x.shape)}. Check the size. {cause}"
        ) from error


@torch.inference_mode(False)
def read_model_file(
    path: Path, labels: Sequence[str] | None, size: Any, channels: int | None, **options: Any
) -> TorchClassifier:
    if labels is None:
        raise InputError(
            f"{path.name} does not name its outputs. List them in the model's order: labels=, or "
            "--classes."
        )
    labels = checked_labels(labels, options.get("multilabel") is not False)
    try:
        found = _read(path, size, channels, [len(labels), 1])
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(f"{path.name} cannot be read as a model: {first_line(error)}") from error
    classifier = TorchClassifier(**found, labels=labels, **options)
    classifier.margins(probes(classifier.channels, classifier.size)[-1:])  # fails now, if at all
    return classifier
