"""Recognising models that xaidiff cannot read, so that the error says what to do about it.

People often bring a Keras or TensorFlow model, a zip archive, or the folder around the file that
they mean. The code that opens a model calls `refuse_other_file` or `refuse_other_folder` before it
tries to read a path. Those raise an `InputError` that names the format and the remedy, such as the
command that converts the model to ONNX. If they do not recognise the path, they return, and loading
goes on. `shell_line` and `option` quote a suggested command or flag for the user's shell.

Each `_describe` function returns the end of the sentence "PATH is ...", or None.
"""

import zipfile
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.io.manifest import MANIFEST
from xaidiff.utils.shell import option, shell_line

# A file with one of these endings is taken for a model, whether or not xaidiff can read it.
MODEL_SUFFIXES = (
    ".pt",
    ".pt2",
    ".pth",
    ".ts",
    ".torchscript",
    ".onnx",
    ".ckpt",
    ".safetensors",
    ".pkl",
)
_TENSORFLOW_SUFFIXES = (".tflite", ".h5")

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"  # the first 8 bytes of a Keras .h5 file
_TFLITE_SIGNATURE = b"TFL3"  # bytes 4 to 7 of a TensorFlow Lite file
_ZIP_SIGNATURE = b"PK"

_KERAS_FILES = ("model.weights.h5", "tf_model.h5", "keras_model.h5")
# PyTorch's own archives hold one of these files. The last two are from `torch.export`.
_PYTORCH_ARCHIVE_FILES = {"data.pkl", "archive_format", "serialized_exported_program.json"}

_KERAS_DESCRIPTION = (
    "a Keras model, which is not read. Load it in Keras and convert it to ONNX: "
    'model.export("model.onnx", format="onnx")'
)


def archive_file_names(path: Path) -> set[str]:
    """Return the names of the files in a zip archive, without their folders."""
    with zipfile.ZipFile(path) as archive:
        return {name.rpartition("/")[2] for name in archive.namelist()}


def _describe_tensorflow(kind: str, flag: str, path: Path) -> str:
    """Describe a TensorFlow model, which tf2onnx takes under `flag`."""
    command = shell_line("python", "-m", "tf2onnx.convert", flag, path, "--output", "model.onnx")
    return f"a TensorFlow {kind}, which is not read. Convert it to ONNX with tf2onnx: {command}"


def _describe_archive(path: Path) -> str | None:
    names = archive_file_names(path)
    if {"model.weights.h5", "config.json"} <= names:
        return _KERAS_DESCRIPTION
    if names & _PYTORCH_ARCHIVE_FILES:
        return None
    return "a zip archive, and no model. Unpack it, and name the model's file or folder."


def _describe_file(path: Path) -> str | None:
    with path.open("rb") as file:
        first_bytes = file.read(len(_HDF5_SIGNATURE))
    if first_bytes == _HDF5_SIGNATURE:
        return _KERAS_DESCRIPTION
    if first_bytes[4:] == _TFLITE_SIGNATURE:
        return _describe_tensorflow("Lite model", "--tflite", path)
    if path.name == "saved_model.pb":
        return _describe_tensorflow("SavedModel", "--saved-model", path.parent)
    if path.name == "model.json":
        return _describe_tensorflow("model for JavaScript", "--tfjs", path)
    if first_bytes.startswith(_ZIP_SIGNATURE) and zipfile.is_zipfile(path):
        return _describe_archive(path)
    return None


def _describe_folder(folder: Path) -> str | None:
    names = [path.name for path in folder.iterdir()]
    if "saved_model.pb" in names:
        return _describe_tensorflow("SavedModel", "--saved-model", folder)
    if any(name in _KERAS_FILES or name.endswith(".keras") for name in names):
        return _KERAS_DESCRIPTION
    if "model.json" in names:
        return _describe_tensorflow("model for JavaScript", "--tfjs", folder / "model.json")
    # `MANIFEST` is bundle.json. It marks a bundle: the folder in which xaidiff saves a classifier
    # with the networks that explain it. The command line takes a bundle as `--model`, and a
    # classifier on its own as `--classifier`.
    if MANIFEST in names:
        return f"a bundle. Open it with xaidiff.load, or with {option('--model', folder)}"

    # A folder with a config.json is a model as timm or transformers saves it, which we can read.
    model_folders = [name for name in names if (folder / name / "config.json").is_file()]
    model_files = [
        name for name in names if name.lower().endswith(MODEL_SUFFIXES + _TENSORFLOW_SUFFIXES)
    ]
    models = model_files + model_folders
    if models and "config.json" not in names:
        suggestion = option("--classifier", folder / min(models))
        return f"a folder, with no config.json. Name the model that is in it, as with {suggestion}"
    return None


def refuse_other_file(path: Path) -> None:
    """Raise `InputError` if a file is in a format that we recognise and do not read."""
    description = _describe_file(path)
    if description:
        raise InputError(f"{path.name} is {description}")


def refuse_other_folder(folder: Path) -> None:
    """Raise `InputError` if a folder is recognisably not a timm or transformers model."""
    description = _describe_folder(folder)
    if description:
        raise InputError(f"{folder} is {description}")
