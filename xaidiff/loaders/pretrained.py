"""Other libraries' classifiers by name: torchvision, timm, transformers, or a function."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar
from unittest import mock

import numpy as np
import torch
from torch import nn

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import PathLike, read_json
from xaidiff.io.manifest import ModelFiles
from xaidiff.io.model_cards import CARD, read_card
from xaidiff.loaders.description import checked_size, described, listed_labels
from xaidiff.loaders.processors import follow_processor
from xaidiff.loaders.unreadable import refuse_other_folder

T = TypeVar("T")
Found = tuple[nn.Module, dict[str, Any]]  # a network, and `Classifier`'s arguments for it

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_MULTILABEL = {"multi_label_classification": True, "single_label_classification": False}


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This model needs {name}: pip install {name}") from error


def _torchvision(name: str) -> Found:
    from torchvision import models

    if name not in models.list_models(module=models):
        raise InputError(f"torchvision has no classifier called {name!r}.")
    weights = models.get_model_weights(name).DEFAULT
    # Only given its weights does a builder set options such as `transform_input`, and it has no
    # argument for how they are unpickled.
    safely = functools.partial(weights.get_state_dict, weights_only=True)
    with mock.patch.object(weights, "get_state_dict", safely):
        network = models.get_model(name, weights=weights)
    settings = follow_processor(weights.transforms(), 3)
    return network, {"labels": listed_labels(weights.meta["categories"]), **settings}


def _timm(files: ModelFiles, config: dict[str, Any]) -> Found:
    timm = _library("timm")
    other_weights = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}
    arguments = config.get("model_args") or {}
    if not timm.is_model(config["architecture"]) or other_weights & set(arguments):
        raise InputError(f"{files.name} does not describe a plain timm model.")
    pooling = {key: config[key] for key in ("global_pool",) if key in config}
    folder = files.require(_WEIGHTS[0]).parent
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, **pooling)
    labels = config.get("label_names") or config.get("labels")
    if not labels and (subset := timm.data.infer_imagenet_subset(network)):
        describe = timm.data.ImageNetInfo(subset).index_to_description
        labels = [describe(index) for index in range(network.num_classes)]
    labels = listed_labels(labels or range(network.num_classes))
    return network, {"labels": labels, **_timm_input(network)}


def _timm_input(network: nn.Module) -> dict[str, Any]:
    data = _library("timm").data
    preset = data.resolve_model_data_config(network)
    return follow_processor(data.create_transform(**preset), preset["input_size"][0])


def _processor_input(files: ModelFiles, config: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """How a transformers model is fed. A Trainer's checkpoint may lack its processor."""
    channels = getattr(config, "num_channels", 3)
    if files.get("preprocessor_config.json"):
        processor = _library("transformers").AutoImageProcessor.from_pretrained(
            files.folder or files.name, trust_remote_code=False
        )
        return follow_processor(
            lambda image: processor(image, return_tensors="pt")["pixel_values"][0], channels
        )
    size = given.get("size") or getattr(config, "image_size", None)
    if size is None or given.get("mean") is None or given.get("std") is None:
        raise InputError(
            f"{files.name} was saved without its image processor, as a Trainer's checkpoint often "
            "is. Add it with processor.save_pretrained(folder), or give the --size, --mean and "
            "--std that it was trained with."
        )
    return {"size": checked_size(size), "channels": channels, "resize": None}


def _transformers(files: ModelFiles, given: Mapping[str, Any]) -> Found:
    network, report = _library("transformers").AutoModelForImageClassification.from_pretrained(
        files.folder or files.name,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := [key for key in report["missing_keys"] if "num_batches_tracked" not in key]:
        raise InputError(f"{files.name} is not a trained classifier: it has no {min(missing)}.")
    config = network.config
    if hasattr(network, "timm_model"):
        settings = _timm_input(network.timm_model)
    else:
        settings = _processor_input(files, config, given)
    if config.problem_type in _MULTILABEL and config.num_labels > 1:
        settings["multilabel"] = _MULTILABEL[config.problem_type]
    return network, {"labels": listed_labels(config.id2label), **settings}


def _checked_config(files: ModelFiles) -> dict[str, Any]:
    """The model's config, unless its files show that it is no classifier that we can read."""
    if files.optional("adapter_config.json"):
        raise InputError(
            f"{files.name} holds a PEFT adapter, such as LoRA, which is not read. Merge it into "
            "its base model, and save that: model.merge_and_unload().save_pretrained(folder)"
        )
    if files.folder and not (files.get("config.json") and any(map(files.get, _WEIGHTS))):
        refuse_other_folder(files.folder)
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
    if not any(map(files.get, _WEIGHTS)):
        raise InputError(
            f"{files.name} has no {_WEIGHTS[0]}, and pickled weights are not loaded. Load it in "
            "its own library and save it again as safetensors, or convert it to ONNX."
        )
    return config


def _find(name: PathLike, given: Mapping[str, Any]) -> Found:
    if isinstance(name, str) and name.startswith("torchvision/") and not Path(name).is_dir():
        return _torchvision(name.removeprefix("torchvision/"))
    config = _checked_config(files := ModelFiles(name))
    is_timm = "architecture" in config and "model_type" not in config
    network, stated = _timm(files, config) if is_timm else _transformers(files, given)
    card = files.optional(CARD)  # it has the model's licence, which goes wherever the weights go
    return network, stated | {"card": read_card(card) if card else ""}


def read_pretrained(name: PathLike, given: Mapping[str, Any], build: Callable[..., T]) -> T:
    try:
        with torch.random.fork_rng(devices=[]):
            network, stated = _find(name, given)
    except InputError:
        raise
    except Exception as error:  # three libraries, their downloads, and no common error type
        raise InputError(f"Cannot load the classifier {name}: {first_line(error)}") from error
    if size := given.get("size"):  # most of these networks take any, and the crop keeps its share
        scale = min(checked_size(size)) / min(stated["size"])
        resize = (
            stated["resize"] and np.round(scale * np.array(stated["resize"])).astype(int).tolist()
        )
        stated |= {"size": size, "resize": resize}
    return build(network, **described(str(name), stated | {"outputs": "logits"}, given))


def _module(name: str) -> ModuleType:
    path = Path(name)
    sys.path.insert(0, str(path.resolve().parent) if path.suffix == ".py" else os.getcwd())
    return importlib.import_module(path.stem if path.suffix == ".py" else name)


def call_factory(reference: str) -> object:
    """Run `module:function` or `path/to/file.py:function`. Only the command line calls this."""
    module, _, function = reference.rpartition(":")
    try:
        return getattr(_module(module), function)()
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(
            f"{reference} failed: {type(error).__name__}: {first_line(error)}"
        ) from error
