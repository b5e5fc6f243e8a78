"""Naming a model file or folder that we cannot read for what it is, with the remedy."""

import zipfile
from collections.abc import Collection
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.io.manifest import MANIFEST
from xaidiff.utils.shell import option, shell_line

SUFFIXES = (".pt", ".pt2", ".pth", ".ts", ".torchscript", ".onnx", ".ckpt", ".safetensors", ".pkl")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_KERAS = (
    "a Keras model, which is not read. Load it in Keras and convert it to ONNX: "
    'model.export("model.onnx", format="onnx")'
)
_KERAS_FILES = ("model.weights.h5", "tf_model.h5", "keras_model.h5")


def _tensorflow(kind: str, flag: str, path: Path) -> str:
    command = shell_line("python", "-m", "tf2onnx.convert", flag, path, "--output", "model.onnx")
    return f"a TensorFlow {kind}, which is not read. Convert it to ONNX with tf2onnx: {command}"


def _archive_kind(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if {"model.weights.h5", "config.json"} <= names:
        return _KERAS
    # What PyTorch's own archives hold: a pickle, or the marks of `torch.export`.
    if names & {"data.pkl", "archive_format", "serialized_exported_program.json"}:
        return ""
    return "a zip archive, and no model. Unpack it, and name the model's file or folder."


def refuse_other_file(path: Path) -> None:
    """Fail if a file is of a kind that people often bring, and that we do not read."""
    with path.open("rb") as file:
        start = file.read(len(_HDF5))
    kind = ""
    if start == _HDF5:
        kind = _KERAS
    elif start[4:] == b"TFL3":
        kind = _tensorflow("Lite model", "--tflite", path)
    elif path.name == "saved_model.pb":
        kind = _tensorflow("SavedModel", "--saved-model", path.parent)
    elif path.name == "model.json":
        kind = _tensorflow("model for JavaScript", "--tfjs", path)
    elif start.startswith(b"PK") and zipfile.is_zipfile(path):
        kind = _archive_kind(path)
    if kind:
        raise InputError(f"{path.name} is {kind}")


def _folder_kind(folder: Path, names: Collection[str]) -> str:
    if "saved_model.pb" in names:
        return _tensorflow("SavedModel", "--saved-model", folder)
    if any(name in _KERAS_FILES or name.endswith(".keras") for name in names):
        return _KERAS
    if "model.json" in names:
        return _tensorflow("model for JavaScript", "--tfjs", folder / "model.json")
    if MANIFEST in names:
        return f"a bundle. Open it with xaidiff.load, or with {option('--model', folder)}"
    inner = [name for name in names if (folder / name / "config.json").is_file()]
    files = [name for name in names if name.lower().endswith((*SUFFIXES, ".tflite", ".h5"))]
    if "config.json" not in names and (models := sorted(files + inner)):
        named = option("--classifier", folder / models[0])
        return f"a folder, with no config.json. Name the model that is in it, as with {named}"
    return ""


def refuse_other_folder(folder: Path) -> None:
    """For a folder that holds no timm or transformers model: fail if we can say what it holds."""
    if kind := _folder_kind(folder, [path.name for path in folder.iterdir()]):
        raise InputError(f"{folder} is {kind}")
