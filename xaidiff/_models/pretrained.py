"""Other libraries' classifiers by name: torchvision, timm, transformers, or a function."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from xaidiff._errors import InputError, first_line
from xaidiff._files import PathLike, read_json
from xaidiff._models.manifest import ModelFiles

Found = tuple[nn.Module, dict[str, Any]]  # a network, and `Classifier`'s arguments for it

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This model needs {name}: pip install {name}") from error


def _distinct(names: list[str]) -> list[str]:
    """ImageNet has two classes called "crane"; the second becomes "crane (517)"."""
    first: dict[str, int] = {}
    return [n if first.setdefault(n, i) == i else f"{n} ({i})" for i, n in enumerate(names)]


def _torchvision(name: str) -> Found:
    from torchvision import models

    if name not in models.list_models(module=models):
        raise InputError(f"torchvision has no classifier called {name!r}.")
    weights = models.get_model_weights(name).DEFAULT
    state = weights.get_state_dict(check_hash=True, weights_only=True)
    network = models.get_model(name)
    network.load_state_dict(state)
    preset = weights.transforms()
    labels = _distinct(weights.meta["categories"])
    return network, {
        "labels": labels,
        "size": preset.crop_size[0],
        "mean": preset.mean,
        "std": preset.std,
    }


def _timm(files: ModelFiles, config: dict[str, Any]) -> Found:
    from safetensors.torch import load_file

    timm, preset = _library("timm"), config.get("pretrained_cfg", config)
    channels, *size = preset["input_size"]
    count = config.get("num_classes", preset.get("num_classes"))
    arguments = {"num_classes": count, "in_chans": channels, **config.get("model_args", {})}
    if not timm.is_model(config["architecture"]) or {"checkpoint_path", "pretrained"} & set(
        arguments
    ):
        raise InputError(f"{files.name} does not describe a plain timm model.")
    if "global_pool" in config:
        arguments["global_pool"] = config["global_pool"]
    network = timm.create_model(config["architecture"], **arguments)
    network.load_state_dict(load_file(files.require(_WEIGHTS[0])))
    labels = config.get("label_names") or config.get("labels")
    if not labels and (subset := timm.data.infer_imagenet_subset(network)):
        labels = map(timm.data.ImageNetInfo(subset).index_to_description, range(count))
    labels = _distinct([str(label) for label in labels or range(count)])
    return network, {
        "labels": labels,
        "size": size,
        "channels": channels,
        "mean": preset["mean"],
        "std": preset["std"],
    }


def _input_size(processor: dict[str, Any], fallback: Any) -> Any:
    cropped = processor.get("do_center_crop") and processor.get("crop_size")
    size = cropped or processor.get("size") or fallback
    if not isinstance(size, dict):
        return size
    return size.get("shortest_edge") or (size["height"], size["width"])


def _transformers(files: ModelFiles) -> Found:
    processor = read_json(files.require("preprocessor_config.json"))
    network, report = _library("transformers").AutoModelForImageClassification.from_pretrained(
        files.folder or files.name,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := [key for key in report["missing_keys"] if "num_batches_tracked" not in key]:
        raise InputError(f"{files.name} is not a trained classifier: it has no {min(missing)}.")
    config = network.config
    mean, std = torch.tensor(0.0), torch.tensor(1.0)
    if processor.get("do_normalize", True):
        mean, std = (torch.tensor(processor.get(key, 0.5)) for key in ("image_mean", "image_std"))
    scale = 255 * (
        processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    )
    return network, {
        "labels": _distinct([config.id2label[index] for index in range(config.num_labels)]),
        "multilabel": config.problem_type == "multi_label_classification" or config.num_labels == 1,
        "size": _input_size(processor, getattr(config, "image_size", None)),
        "channels": getattr(config, "num_channels", 3),
        "mean": (mean / scale).tolist(),
        "std": (std / scale).tolist(),
    }


def find_pretrained(name: PathLike) -> Found:
    try:
        with torch.random.fork_rng(devices=[]):
            if (
                isinstance(name, str)
                and name.startswith("torchvision/")
                and not Path(name).is_dir()
            ):
                return _torchvision(name.removeprefix("torchvision/"))
            files = ModelFiles(name)
            config = read_json(files.require("config.json"))
            if not any(map(files.get, _WEIGHTS)):
                raise InputError(
                    f"{name} has no {_WEIGHTS[0]}, and pickled weights are not loaded."
                )
            return _timm(files, config) if "architecture" in config else _transformers(files)
    except InputError:
        raise
    except Exception as error:  # three libraries, their downloads, and no common error type
        raise InputError(f"Cannot load the classifier {name}: {first_line(error)}") from error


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
