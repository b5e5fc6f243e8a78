"""Reading and writing a bundle: a folder with a manifest, a classifier and a prior."""

import functools
from pathlib import Path

from xaidiff._errors import InputError, first_line
from xaidiff._files import PathLike, make_folder, shipped, write_bytes
from xaidiff._images.loading import SUFFIXES
from xaidiff._models.classifier import Classifier
from xaidiff._models.diffusers_prior import DiffusersPrior
from xaidiff._models.graph import export_graph
from xaidiff._models.manifest import (
    MANIFEST,
    Manifest,
    ModelFiles,
    is_built_in,
    read_manifest,
    write_manifest,
)
from xaidiff._models.networks import read_network
from xaidiff._models.prior import LeanPrior, Prior
from xaidiff._models.weights import halved, write_tensors

CLASSIFIER, JUDGE = "classifier.safetensors", "judge.safetensors"
_OWN_PRIORS = ("prior.safetensors", "prior")


def bundle_folder(name: PathLike) -> Path:
    """The folder of a bundle, downloaded first if it is on the hub."""
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        raise InputError(f"{files.name} is not a bundle: it has no {MANIFEST}.")
    if files.folder is not None:
        return files.folder
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "README.md", "examples/*"]
    try:
        return Path(snapshot_download(files.name, allow_patterns=patterns))
    except Exception as error:  # as in `ModelFiles.get`
        raise InputError(f"Cannot download {files.name}: {first_line(error)}") from error


def _images_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in folder.glob("*") if path.suffix.lower() in SUFFIXES))


def _read_prior(name: PathLike, visited: tuple[Path, ...] = ()) -> Prior:
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        return DiffusersPrior(files)
    folder = bundle_folder(name).resolve()
    if folder in visited:
        raise InputError(f"The bundle {name} names itself as its prior.")
    manifest = read_manifest(folder)
    prior: Prior
    if manifest.prior not in _OWN_PRIORS:
        if (
            is_built_in(manifest.prior)
            and not manifest.sampler
            and not _images_in(folder / "examples")
        ):
            return load_prior(manifest.prior)
        beside = folder / manifest.prior
        is_beside = beside.is_dir() and not is_built_in(manifest.prior)
        prior = _read_prior(beside if is_beside else manifest.prior, (*visited, folder))
    elif manifest.prior == "prior":
        prior = DiffusersPrior(ModelFiles(folder / "prior"))
    elif not (folder / manifest.prior).exists():
        raise InputError(
            f"The checkpoint {folder / manifest.prior} is missing. 'xaidiff train prior' makes one."
        )
    else:
        prior = LeanPrior(folder / manifest.prior)
    if manifest.framing != Manifest.framing:
        prior._framing = manifest.framing
    prior._sampler = {**prior._sampler, **manifest.sampler}
    examples = shipped("assets") / name if is_built_in(name) else folder / "examples"
    prior._examples = _images_in(examples) or prior._examples
    return prior


_built_in_prior = functools.cache(_read_prior)  # bundles that share a prior share its memory


def load_prior(name: PathLike) -> Prior:
    """Load a diffusion prior.

    `name` is a built-in bundle ("faces", "sportballs", "digits"), or the folder or hub id of a
    bundle or of an unconditional pixel-space diffusers DDPM.
    """
    return _built_in_prior(str(name)) if is_built_in(name) else _read_prior(name)


def read_classifier(path: Path) -> Classifier:
    network, header = read_network(path)
    if "classifier" not in header:
        raise InputError(f"The checkpoint {path} is not a classifier.")
    classifier = Classifier(network, **header["classifier"])
    classifier._header = header
    return classifier


def write_classifier(path: Path, classifier: Classifier) -> None:
    header, tensors = classifier._header, classifier._network.state_dict()
    if not header:
        recipe, tensors = export_graph(classifier)
        header = {"network": recipe}
    elif "images" in header:  # trained here, so fp16 holds it exactly
        tensors = halved(tensors)
    write_tensors(path, tensors, {**header, "classifier": classifier._settings()})


def write_bundle(
    folder: PathLike, classifier: Classifier, prior: Prior, title: str, source: Path | None
) -> Path:
    """Write a bundle that needs no other. `source` is the bundle it came from, if any."""
    path = make_folder(folder)
    write_classifier(path / CLASSIFIER, classifier)
    stored = prior._save(path)
    copies = {path / "examples" / example.name: example for example in prior._examples}
    if source is not None:  # the model card carries the terms of use
        copies |= {path / name: source / name for name in ("README.md", JUDGE)}
    if prior._examples:
        copies[path / "examples" / "LICENSE"] = prior._examples[0].with_name("LICENSE")
    for target, original in copies.items():
        if original.is_file():
            write_bytes(target, original.read_bytes())
    write_manifest(path, Manifest(stored, prior._framing, title, dict(prior._sampler)))
    return path
