"""The steps of loading a model that is laid out as on the Hugging Face Hub, with a config.json.

`pretrained` uses them for timm and transformers classifiers, and `zero_shot` for SigLIP and CLIP.
Both end in an `xaidiff.Classifier`, the wrapper through which xaidiff runs a user's model. The
*options* are the user's keyword arguments for it.

`ModelFiles` gives a model's files from a folder or from the Hugging Face Hub. Its `get` returns a
file's local path, or None if the file is missing. `require` raises an error for a missing file, and
`optional` returns None even if a download fails.

A downloaded model must not be able to run code. So its weights must be safetensors, and remote code
is never trusted.
"""

import contextlib
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import PathLike, read_json
from xaidiff.io.manifest import ModelFiles
from xaidiff.io.model_cards import CARD, read_card
from xaidiff.loaders.description import parse_size
from xaidiff.loaders.processors import infer_preprocessing
from xaidiff.loaders.unreadable import refuse_other_folder

WEIGHTS_FILE = "model.safetensors"
_SHARDED_WEIGHTS_INDEX = "model.safetensors.index.json"


@contextlib.contextmanager
def loading(name: PathLike) -> Iterator[None]:
    """Run a block that loads the named model, and turn whatever it raises into an `InputError`."""
    try:
        with torch.random.fork_rng(devices=[]):  # initialisation must not move the caller's seed
            yield
    except InputError:
        raise
    except Exception as error:  # three libraries, their downloads, and no common error type
        raise InputError(f"Cannot load the classifier {name}: {first_line(error)}") from error


def import_optional(name: str) -> Any:
    """Import a package that xaidiff does not require, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This model needs {name}: pip install {name}") from error


def _has_safetensors(files: ModelFiles) -> bool:
    return bool(files.get(WEIGHTS_FILE) or files.get(_SHARDED_WEIGHTS_INDEX))


def read_config(files: ModelFiles) -> dict[str, Any]:
    """Return a model's config.json, or fail if its files show that we cannot explain it."""
    if files.optional("adapter_config.json"):
        raise InputError(
            f"{files.name} holds a PEFT adapter, such as LoRA, which is not read. Merge it into "
            "its base model, and save that: model.merge_and_unload().save_pretrained(folder)"
        )
    if files.folder and not (files.get("config.json") and _has_safetensors(files)):
        refuse_other_folder(files.folder)  # a more helpful error for a Keras model and the like
    if not files.get("config.json"):
        raise InputError(
            f"{files.name} has no config.json, so it is no timm or transformers model. Name a "
            "TorchScript, .pt2 or ONNX file instead."
        )
    config = read_json(files.require("config.json"))
    if config.get("problem_type") == "regression":
        raise InputError(
            f"{files.name} is a regression model: its outputs are quantities, and not labels. To "
            "explain a decision such as 'over 40', wrap a module that returns its output less "
            "that threshold in xaidiff.Classifier."
        )
    if not _has_safetensors(files):
        raise InputError(
            f"{files.name} has no {WEIGHTS_FILE}, and pickled weights are not loaded. Load it in "
            "its own library and save it again as safetensors, or convert it to ONNX."
        )
    return config


def transformers_preprocessing(
    files: ModelFiles, config: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a transformers model's preprocessing, as arguments of `Classifier`.

    If the model was saved without its image processor, the options must give a mean and a std.
    """
    channels = getattr(config, "num_channels", 3)
    if files.get("preprocessor_config.json"):
        processor = import_optional("transformers").AutoImageProcessor.from_pretrained(
            files.folder or files.name, trust_remote_code=False
        )
        return infer_preprocessing(
            lambda image: processor(image, return_tensors="pt")["pixel_values"][0], channels
        )
    size = options.get("size") or getattr(config, "image_size", None)
    if size is None or options.get("mean") is None or options.get("std") is None:
        raise InputError(
            f"{files.name} was saved without its image processor, as a Trainer's checkpoint often "
            "is. Add it with processor.save_pretrained(folder), or give the --size, --mean and "
            "--std that it was trained with."
        )
    return {"size": parse_size(size), "channels": channels, "resize": None}


def load_transformers_model(files: ModelFiles, auto_class: str, **options: Any) -> Any:
    """Load a model with the named `Auto…` class of transformers, and fail if it lacks weights."""
    network, report = getattr(import_optional("transformers"), auto_class).from_pretrained(
        files.folder or files.name,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        **options,
    )
    # transformers fills missing weights at random, such as the head of a bare backbone.
    missing = [key for key in report["missing_keys"] if "num_batches_tracked" not in key]
    if missing:
        raise InputError(f"{files.name} is not a trained classifier: it has no {min(missing)}.")
    return network


def model_card(files: ModelFiles) -> str:
    """Return the model's card, or "". It has the licence, which goes wherever the weights go."""
    path = files.optional(CARD)
    return read_card(path) if path else ""
