"""Write the files of a Hugging Face Space that shows xaidiff's web page.

A Space is a git repository that the Hugging Face hub runs as a web app. `stage_space` writes all of
its files to a local folder. `xaidiff deploy --dry-run` stops there, and otherwise `publishing.py`
uploads that folder. The argument `hardware` chooses between two kinds of Space:

- "cpu" or "zerogpu" (the hub's shared GPUs) gives a Gradio server. The folder gets a copy of this
  package, the models' weights, an `app.py`, a `requirements.txt` and a README.
- "static" gives plain files. They are either a *site*, which runs the models in the visitor's
  browser, or a *gallery*, which only shows results that were computed beforehand.

The page explains an image classifier by editing a photo until the classifier's answer changes. Each
model on the page is a *bundle*: a classifier with the generative networks that make those edits.
One of those networks is its *prior*, a diffusion model of the images, which the code reaches as
`bundle.denoiser`. Built-in bundles lie in the `checkpoints` folder that is shipped with xaidiff,
and their example photos in `assets`.

The Space's README names the page's three kinds of edit. A *counterfactual* is a realistic edit that
changes the answer. An *affirmative* edits the counterfactual to get the original answer again. An
*adversarial* example changes the answer with faint noise.
"""

import shutil
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from xaidiff.app import paper_results
from xaidiff.app.gallery import write_site
from xaidiff.app.static_page import copy_static_page, read_page_record
from xaidiff.app.typed_labels import TYPED_LABELS_PACKAGES
from xaidiff.errors import InputError
from xaidiff.faces.redrawing import FACE_BUNDLE
from xaidiff.io.files import make_folder, shipped_path, write_json
from xaidiff.io.manifest import is_built_in, read_manifest
from xaidiff.io.migrate import newest_format
from xaidiff.models.bundle import Bundle, read_bundle
from xaidiff.models.sampler_settings import SamplerSettings
from xaidiff.models.saving import write_bundle
from xaidiff.web.files import ISOLATION_HEADERS

# This file in the Space lists what we uploaded, so that a later deployment replaces nothing else.
SPACE_RECORD = "xaidiff-space.json"

# The HTTP headers of a static Space. `ISOLATION_HEADERS` are those with which a browser allows
# threads.
SPACE_HEADERS = ISOLATION_HEADERS | {
    # The hub serves large files from another host, whose pictures "require-corp" would block.
    "cross-origin-embedder-policy": "credentialless",
    # The hub shows the page in an iframe.
    "cross-origin-resource-policy": "cross-origin",
}

_PACKAGE_FOLDER = Path(__file__).resolve().parents[1]
# An installed package holds these too. In a Space they lie beside the package, as in a checkout.
_BESIDE_THE_PACKAGE = ("checkpoints", "assets", "requirements.txt", "LICENSE")
# A bundle's judge is a second classifier that only scores benchmarks. The page has no use for it.
_JUDGE_FILE = "judge.safetensors"
_CPU_TORCH_INDEX = "--extra-index-url https://download.pytorch.org/whl/cpu"
# The optional pip package that a classifier of each architecture needs.
_OPTIONAL_PACKAGES = {"onnx": "onnxruntime", "timm": "timm"}

_APP_TEMPLATE = '''"""The entry point of this Space, written by `xaidiff deploy`."""

import os

from xaidiff.cli import main

os.chdir(os.path.dirname(os.path.abspath(__file__)))
raise SystemExit(main({arguments!r}))
'''
_APP_README_TEMPLATE = """---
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
_STATIC_README_TEMPLATE = """---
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


def stage_space(
    folder: Path,
    models: Sequence[str],
    hardware: str,
    gallery: Path | None = None,
    typed_labels: bool = False,
) -> dict[str, Any]:
    """Write exactly the files that will be uploaded, and return the record that lists them.

    Args:
        folder: Where to write. It must be new or empty.
        models: Built-in names, bundle folders or hub ids.
        hardware: "zerogpu", "cpu" or "static".
        gallery: For "static", an existing gallery or site to copy, in place of a new site.
        typed_labels: Whether visitors may make a classifier by typing labels.

    Raises:
        InputError: If the folder holds files, or a model cannot be used.
    """
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    if hardware == "static":
        if typed_labels:
            raise InputError("--typed-labels needs a server, and --hardware static has none.")
        _stage_static_page(folder, models, gallery)
    else:
        _stage_gradio_app(folder, models, hardware, typed_labels)
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    record = {
        "format": newest_format("space"),  # the version of this record's format
        "sdk": "static" if hardware == "static" else "gradio",
        "files": sorted(path.as_posix() for path in paths),
        # Files that look like ours, but come from an older deployment that left no record.
        "recognised": [],  # `publishing.py` fills this in
    }
    write_json(folder / SPACE_RECORD, record)
    return record


def has_own_weights(models: Sequence[str], hardware: str, gallery: Path | None) -> bool:
    """Return whether `stage_space` would include weights other than the built-in ones."""
    if gallery:
        return bool(read_page_record(gallery).get("own_weights"))
    own_models = [model for model in models if not is_built_in(model)]
    if hardware == "static":
        # A site holds a model's weights only if the model has an editor: a network that edits a
        # photo in one pass. For any other model, the site holds only precomputed results.
        return any(read_bundle(model).editor for model in own_models)
    return bool(own_models)


def _stage_static_page(folder: Path, models: Sequence[str], gallery: Path | None) -> None:
    if gallery:
        copy_static_page(gallery, folder)
    else:
        write_site(models, folder)
    # The hub reads a Space's settings from the YAML at the top of its README.
    headers = "".join(f"  {name}: {value}\n" for name, value in SPACE_HEADERS.items())
    (folder / "README.md").write_text(_STATIC_README_TEMPLATE.format(headers=headers), "utf-8")


def _stage_gradio_app(
    folder: Path, models: Sequence[str], hardware: str, typed_labels: bool
) -> None:
    bundles = {model: read_bundle(model) for model in models}
    _check_bundles(list(bundles.values()))

    make_folder(folder)
    _copy_folder(_PACKAGE_FOLDER, folder / "xaidiff", ignored=_BESIDE_THE_PACKAGE)
    shutil.copyfile(shipped_path("LICENSE"), folder / "LICENSE")
    _copy_checkpoint("face-detector", folder)
    if typed_labels or any(bundle.prefers_features for bundle in bundles.values()):
        # These models explain a face by drawing named edits on it, such as a smile. The code that
        # draws those edits needs the files in "face-model", and the networks of the built-in bundle
        # `FACE_BUNDLE`.
        _copy_checkpoint("face-model", folder)
        _copy_built_in_model(FACE_BUNDLE, folder)

    arguments = ["app", "--no-browser"]
    if typed_labels:
        _copy_built_in_model("faces", folder)  # typed labels use its prior and its example photos
        arguments.append("--typed-labels")
    for model, bundle in bundles.items():
        if is_built_in(model):
            _copy_built_in_model(model, folder)
            arguments.append(f"--model={model}")
        else:
            write_bundle(bundle, folder / "bundles" / bundle.name)
            arguments.append(f"--model=bundles/{bundle.name}")

    texts = {
        "app.py": _APP_TEMPLATE.format(arguments=arguments),
        "README.md": _APP_README_TEMPLATE.format(gradio=metadata.version("gradio")),
        "requirements.txt": _requirements(hardware, bundles.values(), typed_labels),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")


def _check_bundles(bundles: Sequence[Bundle]) -> None:
    """Raise the errors now that would otherwise stop the Space when it starts."""
    for bundle in bundles:
        # This raises if the bundle has invalid settings for its diffusion sampler.
        SamplerSettings.from_overrides(bundle.settings, bundle.denoiser.size)
    names = [bundle.name for bundle in bundles]
    if len(set(names)) < len(names):
        raise InputError("Two of the models have the same folder name. Rename one.")


def _requirements(hardware: str, bundles: Iterable[Bundle], typed_labels: bool) -> str:
    """Return the Space's requirements.txt, with versions unpinned as ZeroGPU needs.

    It lists xaidiff's dependencies one by one, since a Space installs them before the code arrives.
    """
    lines = shipped_path("requirements.txt").read_text("utf-8").splitlines()
    # A classifier's `header` is the metadata of its checkpoint.
    architectures = {bundle.classifier.header["network"]["architecture"] for bundle in bundles}
    for architecture, package in _OPTIONAL_PACKAGES.items():
        if architecture in architectures:
            lines.append(package)
    if typed_labels:
        lines += TYPED_LABELS_PACKAGES
    if hardware == "zerogpu":
        lines.append("spaces")  # ZeroGPU's client library
    else:
        lines.insert(0, _CPU_TORCH_INDEX)
    return "\n".join(lines) + "\n"


def _copy_built_in_model(name: str, folder: Path) -> None:
    """Copy a built-in bundle, its example photos, any precomputed results, and its prior."""
    _copy_checkpoint(name, folder, ignored=[_JUDGE_FILE])
    assets = shipped_path("assets")
    if (assets / name).is_dir():
        _copy_folder(assets / name, folder / "assets" / name)
    # One bundle comes with precomputed results of the slow algorithm of Vaeth et al. (2024),
    # "Generative Example-Based Explanations". The page shows them for comparison.
    if name == paper_results.MODEL:
        _copy_folder(assets / paper_results.FOLDER, folder / "assets" / paper_results.FOLDER)
    # The manifest is the JSON file that describes a bundle.
    prior = read_manifest(shipped_path("checkpoints") / name).prior
    if is_built_in(prior):  # the bundle uses another bundle's prior
        _copy_built_in_model(prior, folder)


def _copy_checkpoint(name: str, folder: Path, ignored: Sequence[str] = ()) -> None:
    _copy_folder(shipped_path("checkpoints") / name, folder / "checkpoints" / name, ignored)


def _copy_folder(source: Path, destination: Path, ignored: Sequence[str] = ()) -> None:
    """Copy a folder without its hidden files, its bytecode and the names in `ignored`."""
    ignore = shutil.ignore_patterns("__pycache__", ".*", *ignored)
    shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
