"""A bundle: a classifier and a prior, with all that is known about their data."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError, first_line
from xaidiff.images.framing import Framed, frame
from xaidiff.images.loading import SUFFIXES, ImageLike
from xaidiff.images.pixels import has_colour
from xaidiff.io.files import PathLike, shipped
from xaidiff.io.manifest import (
    BUILT_IN,
    MANIFEST,
    Manifest,
    ModelFiles,
    is_built_in,
    read_manifest,
)
from xaidiff.io.migrate import UNEXAMINED
from xaidiff.io.model_cards import CARD, PRIOR_CARD, join_cards, read_card
from xaidiff.models.fitted import EDITOR, Fitted, signature
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser, NoPrior
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FINE
from xaidiff.models.networks.prior_kinds import PRIOR_KINDS, find_denoiser, read_denoiser
from xaidiff.models.networks.weights import digest, stated_checksum

CLASSIFIER, JUDGE = "classifier.safetensors", "judge.safetensors"
ENLARGER = "enlarger.safetensors"


@dataclass(frozen=True, kw_only=True, eq=False)
class Prior:
    """The part of a bundle that can serve any classifier."""

    denoiser: Denoiser
    settings: Mapping[str, Any] = field(default_factory=dict)  # the manifest's `sampler` entry
    examples: tuple[Path, ...] = ()
    prior_card: str = ""
    editor: Fitted | None = None  # it serves only the classifier that it was fitted to
    own_editor: bool = False  # whether a user fitted it, and so would miss it
    enlarger: Enlarger | None = None
    enlarger_file: Path | None = None
    fine: Fitted | None = None  # the fine prior
    is_prior_implied: bool = False  # whether it came with aligning faces, and nobody named it

    @property
    def size(self) -> int:
        """The side, in pixels, of the square images that the prior models."""
        return self.denoiser.size

    @property
    def channels(self) -> int:
        """1 for a prior of grey images, and 3 for colour."""
        return self.denoiser.channels

    def joined_by(self, classifier: Classifier) -> "Bundle":
        shared = {each.name: getattr(self, each.name) for each in fields(Prior)}
        if self.editor and not self.editor.suits(classifier, self.denoiser):
            shared["editor"] = None
        return Bundle(classifier=classifier, **shared)


@dataclass(frozen=True, kw_only=True, eq=False)
class Bundle(Prior):
    classifier: Classifier
    name: str = "custom"  # never a whole path: results get shared
    title: str = ""
    judge: Path | None = None

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and width of the images that are explained and measured."""
        return self.classifier.size

    @property
    def prefers_features(self) -> bool:
        """Whether `fast` tries a face's features first. A user's editor can draw any cue."""
        return self.editor is None or self.editor.checksum in _general_face_editors()

    @property
    def framing(self) -> str:
        return self.classifier.framing.kind

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        """The classifier's own picture. Its mode is the prior's, where that changes no pixel."""
        framing = self.classifier.framing
        framed = frame(framing.load(image), framing, self.classifier.channels, align, face)
        if self.denoiser.channels == 1 and has_colour(framed.image):
            raise InputError(
                "The classifier sees this image in colour, and the prior is of grey images. Use a "
                "prior in colour, or make the image grey."
            )
        return replace(
            framed, image=framed.image.convert("L" if self.denoiser.channels == 1 else "RGB")
        )

    def fingerprint(self) -> str:
        """Changes with the weights or the wrapping, so that stored work is not mixed with new."""
        networks = {"classifier": self.classifier.network, "prior": self.denoiser.network}
        weights = digest(nn.ModuleDict(networks).state_dict())
        wrapping = json.dumps([self.classifier.arguments(), self.settings])
        if not self.classifier.differentiable:
            wrapping += json.dumps(
                signature(self.classifier, self.denoiser.channels, (self.denoiser.size,) * 2)[
                    "answers"
                ]
            )
        if self.image_size != (self.denoiser.size,) * 2:
            weights += f"full size {self.enlarger and digest(self.enlarger.state_dict())}"
        for fitted in filter(None, (self.fine, self.editor)):
            weights += digest(fitted.network.state_dict())
        return hashlib.sha256((weights + wrapping).encode()).hexdigest()[:16]


@functools.cache
def _general_face_editors() -> set[str | None]:
    """The checksums of the built-in editors that the face's features improve on."""
    folders = (shipped("checkpoints") / name for name in ("faces-128", "faces"))
    return {stated_checksum(folder / EDITOR) for folder in folders} - {None}


def bundle_folder(name: PathLike) -> Path:
    """The folder of a bundle, downloaded first if it is on the hub."""
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        raise InputError(
            f"{files.name} is not a bundle: it has no {MANIFEST}. Name a classifier of your own "
            "with --classifier, or wrap it in xaidiff.Classifier."
        )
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


def _prior_card(weights: Path) -> str:
    """The card of the prior inside a bundle. A copy of a built-in prior may have lost its own."""
    card = read_card(weights.with_name(PRIOR_CARD)) or read_card(weights.with_name(CARD))
    for name in BUILT_IN:
        original = shipped("checkpoints") / name / weights.name
        if original.is_file() and stated_checksum(original) == stated_checksum(weights):
            return join_cards(card, read_card(original.with_name(CARD)))
    return card


def _with_enlarger(base: Prior, path: Path) -> Prior:
    if not path.exists():
        return base
    network = read_network(path)[0]
    if not isinstance(network, Enlarger) or network.channels != base.denoiser.channels:
        raise InputError(f"The checkpoint {path} is not an enlarger for this prior's images.")
    return replace(base, enlarger=network, enlarger_file=path)


def bundle_for(classifier: Classifier) -> "Bundle":
    """Only aligned faces have a prior that suits them. For other images, `fit` makes one."""
    if classifier.framing.kind == "face":
        return replace(load_prior("faces"), is_prior_implied=True).joined_by(classifier)
    return without_prior(classifier)


def without_prior(classifier: Classifier) -> "Bundle":
    return Bundle(
        denoiser=NoPrior(max(classifier.size), classifier.channels), classifier=classifier
    )


def _read_prior(name: PathLike, visited: tuple[Path, ...] = ()) -> Prior:
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        return Prior(denoiser=find_denoiser(files))
    folder = bundle_folder(name).resolve()
    if folder in visited:
        raise InputError(f"The bundle {name} names itself as its prior.")
    manifest = read_manifest(folder)
    inside = folder / manifest.prior
    if manifest.prior in PRIOR_KINDS:
        base = Prior(denoiser=read_denoiser(inside), prior_card=_prior_card(inside))
    elif is_built_in(manifest.prior):
        base = load_prior(manifest.prior)
    else:
        base = _read_prior(inside if inside.is_dir() else manifest.prior, (*visited, folder))
    examples = shipped("assets") / name if is_built_in(name) else folder / "examples"
    return replace(
        _with_enlarger(base, folder / ENLARGER),
        settings={**base.settings, **manifest.sampler},
        examples=_images_in(examples) or base.examples,
        editor=(editor := Fitted.read(folder / EDITOR)) or base.editor,
        own_editor=not is_built_in(name) if editor else base.own_editor,
        fine=Fitted.read(folder / FINE) or base.fine,
    )


_built_in_prior = functools.cache(_read_prior)  # bundles that share a prior share its memory


def load_prior(name: PathLike) -> Prior:
    """From a built-in name, or the folder or hub id of a bundle or of any kind of prior."""
    return _built_in_prior(str(name)) if is_built_in(name) else _read_prior(name)


def read_classifier(path: Path) -> Classifier:
    if not path.exists() and path.with_name(EDITOR).exists():
        raise InputError(
            f"{path} is missing: a bundle cannot hold a function. Name the function as the "
            "classifier, and this bundle as the prior."
        )
    network, header = read_network(path)
    if "classifier" not in header:
        raise InputError(f"The checkpoint {path} is not a classifier.")
    card = read_card(path.with_name(CARD))
    arguments = header["classifier"] | {"align": read_manifest(path.parent).framing}
    try:
        return Classifier(network, **arguments, header=header, card=card)
    except InputError:
        return Classifier(network, **UNEXAMINED | arguments, header=header, card=card)


def read_bundle(name: PathLike, classifier: Classifier | None = None) -> Bundle:
    """`classifier` is its own, if that has been read already."""
    folder = bundle_folder(name)
    manifest, classifier = read_manifest(folder), classifier or read_classifier(folder / CLASSIFIER)
    has_parts = any((folder / file).exists() for file in (Manifest.prior, EDITOR))
    is_bare = manifest.saved and manifest.prior == Manifest.prior and not has_parts
    if is_bare:
        bundle = bundle_for(classifier)
        bundle = replace(bundle, examples=_images_in(folder / "examples") or bundle.examples)
    else:
        bundle = load_prior(name).joined_by(classifier)
    return replace(
        bundle,
        name=Path(name).resolve().name,
        title=manifest.title,
        judge=folder / JUDGE if (folder / JUDGE).is_file() else None,
    )
