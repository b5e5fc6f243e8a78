"""The files of a Hugging Face Space. `publishing.py` uploads them."""

import shutil
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from xaidiff.app import paper_results
from xaidiff.app.gallery import copy_gallery, gallery_record, write_site
from xaidiff.errors import InputError
from xaidiff.faces.redrawing import BORROWED
from xaidiff.io.files import make_folder, shipped, write_json
from xaidiff.io.manifest import is_built_in, read_manifest
from xaidiff.io.migrate import newest
from xaidiff.models.bundle import Bundle, read_bundle
from xaidiff.models.sampler_settings import SamplerSettings
from xaidiff.models.saving import write_bundle
from xaidiff.web.files import HEADERS

RECORD = "xaidiff-space.json"  # it lists the files that we uploaded
SPACE_HEADERS = HEADERS | {
    # The hub serves large files from another host, whose pictures "require-corp" would block.
    "cross-origin-embedder-policy": "credentialless",
    "cross-origin-resource-policy": "cross-origin",  # the hub frames the page
}
_PACKAGE = Path(__file__).resolve().parents[1]
_CPU_WHEELS = "--extra-index-url https://download.pytorch.org/whl/cpu"

_PACKAGES = {"onnx": "onnxruntime", "timm": "timm"}  # that a kind of classifier needs
_NOT_FOR_THE_PAGE = ("judge.safetensors",)

_APP = '''"""The entry point of this Space, written by `xaidiff deploy`."""

import os

from xaidiff.cli import main

os.chdir(os.path.dirname(os.path.abspath(__file__)))
raise SystemExit(main({arguments!r}))
'''
_README = """---
title: xaidiff
emoji: 🔍
sdk: gradio
sdk_version: {gradio}
python_version: "3.12"
app_file: app.py
short_description: Explain an image classifier by example
---

Counterfactual, affirmative and adversarial examples for an image classifier, made by xaidiff.
Each model's folder holds its model card. Models trained on CelebA, such as `faces`, are for
non-commercial research only.
"""
_STATIC_README = """---
title: xaidiff
emoji: 🔍
sdk: static
short_description: Explain an image classifier by example
custom_headers:
{headers}---

Counterfactual, affirmative and adversarial examples for an image classifier, made by xaidiff with
no server. Models trained on CelebA, such as `faces`, and their pictures are for non-commercial
research only.
"""


def _copy(source: Path, target: Path, *ignored: str) -> None:
    patterns = shutil.ignore_patterns("__pycache__", ".*", *ignored)
    shutil.copytree(source, target, ignore=patterns, dirs_exist_ok=True)


def _copy_built_in(name: str, folder: Path) -> None:
    _copy(shipped("checkpoints") / name, folder / "checkpoints" / name, *_NOT_FOR_THE_PAGE)
    if (shipped("assets") / name).is_dir():
        _copy(shipped("assets") / name, folder / "assets" / name)
    if name == paper_results.MODEL:
        _copy(shipped("assets") / paper_results.FOLDER, folder / "assets" / paper_results.FOLDER)
    if is_built_in(prior := read_manifest(shipped("checkpoints") / name).prior):
        _copy_built_in(prior, folder)


def _requirements(hardware: str, bundles: Iterable[Bundle]) -> str:
    """Ours, unpinned as ZeroGPU needs. The Space installs them before the code arrives."""
    lines = shipped("requirements.txt").read_text("utf-8").splitlines()
    kinds = {bundle.classifier.header["network"]["architecture"] for bundle in bundles}
    lines += [package for kind, package in _PACKAGES.items() if kind in kinds]
    return "\n".join([*lines, "spaces"] if hardware == "zerogpu" else [_CPU_WHEELS, *lines]) + "\n"


def _stage_static(folder: Path, models: Sequence[str], gallery: Path | None) -> None:
    if gallery:
        copy_gallery(gallery, folder)
    else:
        write_site(models, folder)
    lines = "".join(f"  {name}: {value}\n" for name, value in SPACE_HEADERS.items())
    (folder / "README.md").write_text(_STATIC_README.format(headers=lines), "utf-8")


def _stage_app(folder: Path, models: Sequence[str], hardware: str) -> None:
    bundles = {model: read_bundle(model) for model in models}
    for bundle in bundles.values():
        SamplerSettings.of(bundle.settings, bundle.denoiser.size)
    names = [bundle.name for bundle in bundles.values()]
    if len(set(names)) < len(names):
        raise InputError("Two of the models have the same folder name. Rename one.")
    make_folder(folder)
    _copy(_PACKAGE, folder / "xaidiff", "checkpoints", "assets", "requirements.txt", "LICENSE")
    _copy(shipped("checkpoints") / "face-detector", folder / "checkpoints" / "face-detector")
    if any(bundle.prefers_features for bundle in bundles.values()):
        _copy(shipped("checkpoints") / "face-model", folder / "checkpoints" / "face-model")
        _copy_built_in(BORROWED, folder)
    shutil.copyfile(shipped("LICENSE"), folder / "LICENSE")
    arguments = ["app", "--no-browser"]
    for model, bundle in bundles.items():
        if is_built_in(model):
            _copy_built_in(model, folder)
        else:
            write_bundle(bundle, folder / "bundles" / bundle.name)
        arguments.append(f"--model={model if is_built_in(model) else 'bundles/' + bundle.name}")
    texts = {
        "app.py": _APP.format(arguments=arguments),
        "README.md": _README.format(gradio=metadata.version("gradio")),
        "requirements.txt": _requirements(hardware, bundles.values()),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")


def stage(
    folder: Path, models: Sequence[str], hardware: str, gallery: Path | None = None
) -> dict[str, Any]:
    """Write exactly the files that go up, and return the record that lists them.

    A static Space gets `gallery`, or a new site.
    """
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    if hardware == "static":
        _stage_static(folder, models, gallery)
    else:
        _stage_app(folder, models, hardware)
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    record = {
        "format": newest("space"),
        "sdk": "static" if hardware == "static" else "gradio",
        "files": sorted(path.as_posix() for path in paths),
        "recognised": [],
    }
    write_json(folder / RECORD, record)
    return record


def has_own_weights(models: Sequence[str], hardware: str, gallery: Path | None) -> bool:
    """Whether weights other than the built-in ones would go up."""
    if gallery:
        return bool(gallery_record(gallery).get("own_weights"))
    own = [model for model in models if not is_built_in(model)]
    if hardware == "static":  # a model with no editor shows stored results only
        return any(read_bundle(model).editor for model in own)
    return bool(own)
