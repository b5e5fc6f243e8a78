"""Reading a bundle: a folder with a manifest, a classifier and a prior."""

import functools
import re
from pathlib import Path

from xaidiff._errors import InputError, first_line
from xaidiff._files import PathLike, shipped
from xaidiff._images.loading import SUFFIXES
from xaidiff._models.classifier import Classifier
from xaidiff._models.diffusers_prior import DiffusersPrior
from xaidiff._models.manifest import (
    BUILT_IN,
    MANIFEST,
    Manifest,
    ModelFiles,
    is_built_in,
    read_manifest,
)
from xaidiff._models.networks import read_network
from xaidiff._models.prior import LeanPrior, Prior
from xaidiff._models.weights import stated_checksum

CLASSIFIER, JUDGE = "classifier.safetensors", "judge.safetensors"
CARD, PRIOR_CARD = "README.md", "PRIOR.md"
_OWN_PRIORS = ("prior.safetensors", "prior")


def bundle_folder(name: PathLike) -> Path:
    """The folder of a bundle, downloaded first if it is on the hub."""
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        raise InputError(f"{files.name} is not a bundle: it has no {MANIFEST}.")
    if files.folder is not None:
        return files.folder
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", CARD, PRIOR_CARD, "examples/*"]
    try:
        return Path(snapshot_download(files.name, allow_patterns=patterns))
    except Exception as error:  # as in `ModelFiles.get`
        raise InputError(f"Cannot download {files.name}: {first_line(error)}") from error


def _images_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in folder.glob("*") if path.suffix.lower() in SUFFIXES))


def _read_card(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.is_file() else ""


def join_cards(first: str, second: str) -> str:
    """One model card with the terms of both. Only the first keeps its front matter."""
    body = re.sub(r"\A---\r?\n.*?\n---\r?\n", "", second, flags=re.S)
    if not first or body in first:
        return first or second
    return f"{first}\n---\n\nThe prior comes from another bundle, and keeps its terms:\n{body}"


def _built_in_card(weights: Path) -> str:
    """If these are a built-in prior's weights, their card, which a copy may have lost."""
    checksum = stated_checksum(weights)
    for name in BUILT_IN:
        original = shipped("checkpoints") / name / weights.name
        if original.is_file() and stated_checksum(original) == checksum:
            return _read_card(original.with_name(CARD))
    return ""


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
        prior._card = _built_in_card(folder / manifest.prior)
    if manifest.prior in _OWN_PRIORS:
        own = _read_card(folder / PRIOR_CARD) or _read_card(folder / CARD)
        prior._card = join_cards(own, prior._card)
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
    classifier._header, classifier._card = header, _read_card(path.with_name(CARD))
    return classifier
