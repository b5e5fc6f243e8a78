"""Loading a classifier by name: from torchvision, timm or transformers, or from a user's function.

`xaidiff.Classifier` is the wrapper through which xaidiff runs a user's model, and `read_pretrained`
does the work of `Classifier.from_pretrained`. It builds the network with the model's own library.
It also collects the arguments of `Classifier` that the model *states* about itself: its labels, its
preprocessing, and its model card. The arguments that the user passes, the *options*, fill in the
rest. `infer_preprocessing` finds the size, crop and normalisation by running the library's own
image transform on test images.

A SigLIP or CLIP model has no labels of its own, and is passed on to `zero_shot`. `hub_models` has
the steps that both modules share.

A downloaded model must not be able to run code. So timm and transformers weights must be
safetensors, remote code is never trusted, and torchvision's pickles may hold only tensors.

`call_factory` serves the command line's `--classifier module:function`, which does run the user's
own code.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import nn

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import PathLike
from xaidiff.io.manifest import ModelFiles
from xaidiff.loaders.description import merge_arguments, parse_size, unique_labels
from xaidiff.loaders.hub_models import (
    WEIGHTS_FILE,
    import_optional,
    load_transformers_model,
    loading,
    model_card,
    read_config,
    transformers_preprocessing,
)
from xaidiff.loaders.processors import infer_preprocessing
from xaidiff.loaders.zero_shot import is_text_image_model, read_zero_shot

T = TypeVar("T")

# With one of these among its `model_args`, a timm config could load weights from elsewhere.
_TIMM_WEIGHT_ARGUMENTS = {
    "checkpoint_path",
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
}
# Whether a transformers `problem_type` means independent yes/no labels, not competing classes.
_IS_MULTILABEL = {"multi_label_classification": True, "single_label_classification": False}


class _LoadedModel(NamedTuple):
    network: nn.Module
    stated: dict[str, Any]  # the arguments of `Classifier` that the model states


@contextlib.contextmanager
def _unpickle_only_tensors(weights: Any) -> Iterator[None]:
    """Make a torchvision `weights` object load its file with `weights_only=True`, for a while.

    torchvision's `get_model` must be given the `weights` object itself, or it does not set options
    such as `transform_input`. But `get_model` has no argument for how the file is unpickled. So the
    method that it calls, `weights.get_state_dict`, is replaced on that one object.
    """
    weights.get_state_dict = functools.partial(weights.get_state_dict, weights_only=True)
    try:
        yield
    finally:
        del weights.get_state_dict


def _load_torchvision(name: str) -> _LoadedModel:
    from torchvision import models

    if name not in models.list_models(module=models):
        raise InputError(f"torchvision has no classifier called {name!r}.")
    weights = models.get_model_weights(name).DEFAULT
    with _unpickle_only_tensors(weights):
        network = models.get_model(name, weights=weights)
    preprocessing = infer_preprocessing(weights.transforms(), channels=3)
    # `unique_labels` adds its index to any repeated name.
    labels = unique_labels(weights.meta["categories"])
    return _LoadedModel(network, {"labels": labels, **preprocessing})


def _load_timm(files: ModelFiles, config: dict[str, Any]) -> _LoadedModel:
    timm = import_optional("timm")
    names_other_weights = _TIMM_WEIGHT_ARGUMENTS & set(config.get("model_args") or {})
    if not timm.is_model(config["architecture"]) or names_other_weights:
        raise InputError(f"{files.name} does not describe a plain timm model.")
    pooling = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
    folder = files.require(WEIGHTS_FILE).parent
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, **pooling)
    labels = _timm_labels(network, config)
    return _LoadedModel(network, {"labels": labels, **_timm_preprocessing(network)})


def _timm_labels(network: Any, config: dict[str, Any]) -> list[str]:
    """Return the class names in a timm config, or else ImageNet's, or else the classes' indices."""
    names = config.get("label_names") or config.get("labels")
    if names:
        return unique_labels(names)
    timm_data = import_optional("timm").data
    indices = range(network.num_classes)
    subset = timm_data.infer_imagenet_subset(network)
    if not subset:
        return unique_labels(indices)
    imagenet = timm_data.ImageNetInfo(subset)
    return unique_labels([imagenet.index_to_description(index) for index in indices])


def _timm_preprocessing(network: nn.Module) -> dict[str, Any]:
    timm_data = import_optional("timm").data
    data_config = timm_data.resolve_model_data_config(network)
    transform = timm_data.create_transform(**data_config)
    return infer_preprocessing(transform, channels=data_config["input_size"][0])


def _load_transformers(files: ModelFiles, options: Mapping[str, Any]) -> _LoadedModel:
    network = load_transformers_model(files, "AutoModelForImageClassification")
    config = network.config
    if hasattr(network, "timm_model"):  # transformers' wrapper around a timm model
        stated = _timm_preprocessing(network.timm_model)
    else:
        stated = transformers_preprocessing(files, config, options)
    if config.problem_type in _IS_MULTILABEL and config.num_labels > 1:
        stated["multilabel"] = _IS_MULTILABEL[config.problem_type]
    return _LoadedModel(network, {"labels": unique_labels(config.id2label), **stated})


def _load_from_files(
    files: ModelFiles, config: dict[str, Any], options: Mapping[str, Any]
) -> _LoadedModel:
    """Load a model with the library that its config points to."""
    is_timm = "architecture" in config and "model_type" not in config
    model = _load_timm(files, config) if is_timm else _load_transformers(files, options)
    model.stated["card"] = model_card(files)
    return model


def _with_size(stated: dict[str, Any], size: Any) -> dict[str, Any]:
    """Return a model's arguments for another input size. Most of these networks take any size.

    `stated["resize"]` is the size to which a photo is scaled before its centre is cropped, or None.
    It is scaled by the same factor as the input, so that the crop keeps its share of the photo.
    """
    scale = min(parse_size(size)) / min(stated["size"])
    resize = stated["resize"]
    if resize:
        resize = np.round(scale * np.array(resize)).astype(int).tolist()
    return stated | {"size": size, "resize": resize}


def read_pretrained(name: PathLike, options: Mapping[str, Any], build: Callable[..., T]) -> T:
    """Load a pretrained model, and return `build(network, **arguments)`.

    Args:
        name: The hub id or folder of a timm or transformers model, or "torchvision/NAME".
        options: The user's keyword arguments for `Classifier`.
        build: The class `Classifier`. It imports this module, so it is passed in.

    Raises:
        InputError: If the model cannot be loaded, or if an option contradicts it.
    """
    with loading(name):
        if isinstance(name, str) and name.startswith("torchvision/") and not Path(name).is_dir():
            network, stated = _load_torchvision(name.removeprefix("torchvision/"))
        else:
            files = ModelFiles(name)
            config = read_config(files)
            if is_text_image_model(config):
                return read_zero_shot(name, options, build)
            network, stated = _load_from_files(files, config, options)
    if options.get("size"):
        stated = _with_size(stated, options["size"])
    arguments = merge_arguments(str(name), stated | {"outputs": "logits"}, options)
    return build(network, **arguments)


def _import_user_module(name: str) -> ModuleType:
    """Import a .py file by its path, or a module by its name from the working directory."""
    path = Path(name)
    if path.suffix == ".py":
        sys.path.insert(0, str(path.resolve().parent))
        return importlib.import_module(path.stem)
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


def call_factory(reference: str) -> object:
    """Call `module:function` or `path/to/file.py:function`, and return its result.

    This runs whatever code the reference names, so only the command line calls it.
    """
    module_name, _, function_name = reference.rpartition(":")
    try:
        factory = getattr(_import_user_module(module_name), function_name)
        return factory()
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(
            f"{reference} failed: {type(error).__name__}: {first_line(error)}"
        ) from error
