"""Reading bundles and priors: the networks that explain a classifier.

A *prior* is an unconditional diffusion model, which knows what the images look like and nothing of
their labels. A *bundle* is a classifier with a prior and other networks for its images. It is named
by a folder, by a Hugging Face Hub id, or by a name such as "faces" if it is *built in*, which means
shipped with xaidiff. Its folder has:

- bundle.json, the *manifest*. It says where the prior is, and what to align in a photo (a face, a
  digit or nothing). It may also override the settings of the *diffusion methods*, the algorithms
  that use the prior to edit an image until it gets another label.
- classifier.safetensors.
- The prior's own files. Instead, the manifest may name another bundle or a diffusers model, and the
  bundle then inherits whatever it lacks from there.
- Optionally, the *editor*, a network that `xaidiff fit` trained to edit an image toward a wanted
  label in one pass; the *fine prior*, a small denoiser for low noise levels; the *enlarger*, a
  super-resolution network; and the *judge*, a second classifier that only scores results.
- Optionally, example images, and model cards with the weights' licences.

`load_prior` returns a `Prior`, which is everything but the classifier and the judge. `read_bundle`
returns a whole `Bundle`. Both are on the CPU. `models.saving` writes the folder.

`ModelFiles(name)` gives access to the files behind any of the three kinds of name. A
`FittedNetwork` is an editor or a fine prior, with its checkpoint's *header* (JSON metadata).
"""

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
from xaidiff.io.files import PathLike, shipped_path
from xaidiff.io.manifest import (
    BUILT_IN,
    MANIFEST,
    Manifest,
    ModelFiles,
    is_built_in,
    read_manifest,
)
from xaidiff.io.migrate import OLD_CLASSIFIER_DEFAULTS
from xaidiff.io.model_cards import CARD, PRIOR_CARD, join_cards, read_card
from xaidiff.models.fitted import EDITOR_FILE, FittedNetwork, classifier_signature
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser, NoPrior
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FINE_PRIOR_FILE
from xaidiff.models.networks.prior_kinds import find_denoiser, read_denoiser
from xaidiff.models.networks.weights import read_checksum, tensors_checksum
from xaidiff.registry import PRIOR_KINDS

CLASSIFIER_FILE = "classifier.safetensors"
JUDGE_FILE = "judge.safetensors"
ENLARGER_FILE = "enlarger.safetensors"


@dataclass(frozen=True, kw_only=True, eq=False)
class Prior:
    """An unconditional diffusion model of square images, with the networks that came beside it.

    Get one from `xaidiff.load_prior`. Pass it with any classifier to `xaidiff.Explainer`, the
    class that explains images.

    Attributes:
        denoiser: The diffusion model itself.
        settings: Overrides of the diffusion methods' settings, from `sampler` in bundle.json.
        examples: The paths of sample photos that a user can try.
        prior_card: The text of the prior's model card, which carries its licence.
        editor: The network that edits an image toward a wanted label in one pass, if there is one.
            It is used only with the classifier that it was trained for.
        own_editor: Whether the editor is a user's and not built in. The user is then told if it
            cannot be used with the classifier.
        enlarger: The super-resolution network, if there is one.
        enlarger_file: The enlarger's checkpoint, which saving a bundle copies.
        fine: The fine prior, if there is one: a small denoiser for low noise levels, at any size.
        is_prior_implied: Whether nobody named a prior, so that xaidiff chose the built-in one of
            faces for a classifier of aligned faces.

    Example:
        >>> prior = xaidiff.load_prior("digits")
        >>> prior.channels
        1
    """

    denoiser: Denoiser
    settings: Mapping[str, Any] = field(default_factory=dict)
    examples: tuple[Path, ...] = ()
    prior_card: str = ""
    editor: FittedNetwork | None = None
    own_editor: bool = False
    enlarger: Enlarger | None = None
    enlarger_file: Path | None = None
    fine: FittedNetwork | None = None
    is_prior_implied: bool = False

    @property
    def size(self) -> int:
        """The side, in pixels, of the square images that the prior models."""
        return self.denoiser.size

    @property
    def channels(self) -> int:
        """1 for a prior of grey images, and 3 for colour."""
        return self.denoiser.channels

    def with_classifier(self, classifier: Classifier) -> "Bundle":
        """Combine this prior with a classifier. `xaidiff.Explainer` does that for you.

        Args:
            classifier: The classifier to explain.

        Returns:
            A bundle of both. The prior's editor is left out if it was trained for another
            classifier.
        """
        parts = {part.name: getattr(self, part.name) for part in fields(Prior)}
        if self.editor and not self.editor.was_fitted_to(classifier, self.denoiser):
            parts["editor"] = None
        return Bundle(classifier=classifier, **parts)


@dataclass(frozen=True, kw_only=True, eq=False)
class Bundle(Prior):
    """A classifier, with a prior and the other networks that explain it.

    Attributes:
        classifier: The classifier to explain.
        name: The name that explanations show. It is never a whole path, since they get shared.
        title: A longer name for people, from the manifest.
        judge: The checkpoint of a second classifier, if there is one. It gives an independent
            opinion on whether an edited image really has the new label.
    """

    classifier: Classifier
    name: str = "custom"
    title: str = ""
    judge: Path | None = None

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and width of the images that are explained and measured."""
        return self.classifier.size

    @property
    def prefers_features(self) -> bool:
        """Whether, by default, a face is edited by its named features before the editor is tried.

        Named features are a fixed list of edits, such as a smile or a beard, which are drawn by
        warping and recolouring the photo. An editor may have learned a cue that is not on that
        list, such as a watermark. So the features go first only if there is no editor, or if the
        editor is that of the built-in "faces" or "faces-128", which classify facial attributes.
        """
        return self.editor is None or self.editor.checksum in _general_face_editor_checksums()

    @property
    def framing(self) -> str:
        """What is aligned in a photo for the classifier: "face", "digit", or "resize" for none.

        The classifier's own `framing` is the whole recipe that crops, aligns and resizes a photo
        into its input. This is only that recipe's `kind`.
        """
        return self.classifier.framing.kind

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        """Crop, align and resize a photo into the classifier's input, in the prior's channels.

        Args:
            image: The photo, or its path.
            align: Whether to align it. By default the classifier's own framing decides.
            face: Which of the photo's faces to take, counting from 1.

        Returns:
            A `Framed`: the classifier's input as its `image`, the whole photo, and the region of
            the photo that the input shows.

        Raises:
            InputError: If the picture has colours that a prior of grey images would take away.
        """
        framing = self.classifier.framing
        framed = frame(framing.load(image), framing, self.classifier.channels, align, face)
        prior_is_grey = self.denoiser.channels == 1
        if prior_is_grey and has_colour(framed.image):
            raise InputError(
                "The classifier sees this image in colour, and the prior is of grey images. Use a "
                "prior in colour, or make the image grey."
            )
        return replace(framed, image=framed.image.convert("L" if prior_is_grey else "RGB"))

    def fingerprint(self) -> str:
        """Return a short hash of the weights and settings, to detect stale saved results."""
        prior_size = (self.denoiser.size, self.denoiser.size)
        networks = {"classifier": self.classifier.network, "prior": self.denoiser.network}
        weights = tensors_checksum(nn.ModuleDict(networks).state_dict())
        if self.image_size != prior_size:  # only then does the enlarger affect what is measured
            enlarger_weights = (
                tensors_checksum(self.enlarger.state_dict()) if self.enlarger else None
            )
            weights += f"full size {enlarger_weights}"
        for fitted in (self.fine, self.editor):
            if fitted:
                weights += tensors_checksum(fitted.network.state_dict())

        # `arguments()` has the classifier's labels, input size and preprocessing.
        settings = json.dumps([self.classifier.arguments(), self.settings])
        if not self.classifier.differentiable:
            # A classifier with no gradient may be a plain function, which has no weights. So its
            # log-odds on fixed test images stand in for them. `classifier_signature` has those
            # under "answers".
            log_odds = classifier_signature(self.classifier, self.denoiser.channels, prior_size)[
                "answers"
            ]
            settings += json.dumps(log_odds)
        return hashlib.sha256((weights + settings).encode()).hexdigest()[:16]


@functools.cache
def _general_face_editor_checksums() -> set[str | None]:
    """Return the checksums of the editors of the two built-in classifiers of facial attributes."""
    paths = [shipped_path("checkpoints") / name / EDITOR_FILE for name in ("faces-128", "faces")]
    return {read_checksum(path) for path in paths} - {None}


def bundle_folder(name: PathLike) -> Path:
    """Return the folder of a bundle, downloading it first if it is on the hub.

    Raises:
        InputError: If the name is not that of a bundle, or if the download fails.
    """
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        raise InputError(
            f"{files.name} is not a bundle: it has no {MANIFEST}. Name a classifier of your own "
            "with --classifier, or wrap it in xaidiff.Classifier."
        )
    if files.folder is not None:
        return files.folder
    from huggingface_hub import snapshot_download

    # `CARD` is README.md. `PRIOR_CARD` is PRIOR.md, for a prior's card that is kept apart from it.
    patterns = ["*.json", "*.safetensors", CARD, PRIOR_CARD, "examples/*"]
    try:
        return Path(snapshot_download(files.name, allow_patterns=patterns))
    except Exception as error:  # the hub's client also lets its HTTP library's errors through
        raise InputError(f"Cannot download {files.name}: {first_line(error)}") from error


def _images_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in folder.glob("*") if path.suffix.lower() in SUFFIXES))


def _read_prior_card(prior_path: Path) -> str:
    """Return the model card for the prior at this path inside a bundle.

    A copy of a built-in prior may have lost its card, so the original's is added.
    """
    card = read_card(prior_path.with_name(PRIOR_CARD)) or read_card(prior_path.with_name(CARD))
    for name in BUILT_IN:
        original = shipped_path("checkpoints") / name / prior_path.name
        if original.is_file() and read_checksum(original) == read_checksum(prior_path):
            return join_cards(card, read_card(original.with_name(CARD)))
    return card


def _with_enlarger(prior: Prior, path: Path) -> Prior:
    """Return the prior with the enlarger at this path, if there is one."""
    if not path.exists():
        return prior
    network, _ = read_network(path)
    if not isinstance(network, Enlarger) or network.channels != prior.denoiser.channels:
        raise InputError(f"The checkpoint {path} is not an enlarger for this prior's images.")
    return replace(prior, enlarger=network, enlarger_file=path)


def _read_named_prior(folder: Path, name: str, visited: tuple[Path, ...]) -> Prior:
    """Read the prior that the manifest in `folder` names: its own, or another model's."""
    path = folder / name
    if name in PRIOR_KINDS:  # a name such as "prior.safetensors": the prior is in this bundle
        return Prior(denoiser=read_denoiser(path), prior_card=_read_prior_card(path))
    if is_built_in(name):
        return load_prior(name)
    return _read_prior(path if path.is_dir() else name, visited=(*visited, folder))


def _read_prior(name: PathLike, visited: tuple[Path, ...] = ()) -> Prior:
    """Do the work of `load_prior`. `visited` has the bundles whose manifests led to this one."""
    files = ModelFiles(name)
    if files.get(MANIFEST) is None:
        return Prior(denoiser=find_denoiser(files))
    folder = bundle_folder(name).resolve()
    if folder in visited:
        raise InputError(f"The bundle {name} names itself as its prior.")
    manifest = read_manifest(folder)
    prior = _read_named_prior(folder, manifest.prior, visited)

    # What this bundle has takes the place of what came with that prior.
    prior = _with_enlarger(prior, folder / ENLARGER_FILE)
    editor = FittedNetwork.read(folder / EDITOR_FILE)
    if editor:
        prior = replace(prior, editor=editor, own_editor=not is_built_in(name))
    examples_folder = shipped_path("assets") / name if is_built_in(name) else folder / "examples"
    return replace(
        prior,
        settings={**prior.settings, **manifest.sampler},
        examples=_images_in(examples_folder) or prior.examples,
        fine=FittedNetwork.read(folder / FINE_PRIOR_FILE) or prior.fine,
    )


_read_built_in_prior = functools.cache(_read_prior)  # bundles that share a prior share its memory


def load_prior(name: PathLike) -> Prior:
    """Load a diffusion prior: a model of what the images look like, which knows no labels.

    Args:
        name: A built-in bundle such as "faces", "sportballs" or "digits"; or the folder or Hugging
            Face Hub id of a bundle, of an unconditional pixel-space diffusers DDPM, or of a kind
            added with `xaidiff.register_prior`.

    Returns:
        The prior, on the CPU. That of a bundle comes with the bundle's other networks, its
        settings and its example images.

    Raises:
        InputError: If the name is unknown, if a file is damaged or cannot be downloaded, or if the
            model cannot be a prior, as a latent or a class-conditional one cannot.

    Example:
        >>> prior = xaidiff.load_prior("faces")
        >>> explainer = xaidiff.Explainer(classifier=classifier, prior=prior)
    """
    if is_built_in(name):
        return _read_built_in_prior(str(name))
    return _read_prior(name)


def bundle_without_prior(classifier: Classifier) -> Bundle:
    """Return a bundle of the classifier alone. `xaidiff fit` can train a prior for it later."""
    # `NoPrior` has a size and channels, and raises an error if it is asked to denoise.
    placeholder = NoPrior(max(classifier.size), classifier.channels)
    return Bundle(denoiser=placeholder, classifier=classifier)


def default_bundle(classifier: Classifier) -> Bundle:
    """Return the bundle for a classifier when nobody has named a prior.

    A classifier of aligned faces gets the built-in face prior, and any other gets none.
    """
    if classifier.framing.kind == "face":
        return replace(load_prior("faces"), is_prior_implied=True).with_classifier(classifier)
    return bundle_without_prior(classifier)


def read_classifier(path: Path) -> Classifier:
    """Read the checkpoint of a classifier or a judge inside a bundle's folder.

    Raises:
        InputError: If the file is missing or damaged, or holds another kind of network.
    """
    if not path.exists() and path.with_name(EDITOR_FILE).exists():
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
        # An older checkpoint does not say whether its outputs are logits or probabilities, and
        # `Classifier` cannot always tell by running it. Then its first output is read as logits.
        return Classifier(
            network, **(OLD_CLASSIFIER_DEFAULTS | arguments), header=header, card=card
        )


def _was_saved_without_prior(folder: Path, manifest: Manifest) -> bool:
    """Return whether a bundle was saved before it had any prior or editor."""
    default_prior_file = Manifest.prior
    # `manifest.saved` lists the files that `models.saving` wrote. It is empty for other bundles.
    if not manifest.saved or manifest.prior != default_prior_file:
        return False
    return not (folder / default_prior_file).exists() and not (folder / EDITOR_FILE).exists()


def read_bundle(name: PathLike, classifier: Classifier | None = None) -> Bundle:
    """Read a whole bundle.

    Args:
        name: A built-in name, a folder or a hub id.
        classifier: The bundle's own classifier, if the caller has read it already.

    Raises:
        InputError: If the name is not that of a bundle, or if a file is missing or damaged.
    """
    folder = bundle_folder(name)
    manifest = read_manifest(folder)
    if classifier is None:
        classifier = read_classifier(folder / CLASSIFIER_FILE)
    if _was_saved_without_prior(folder, manifest):
        bundle = default_bundle(classifier)
        bundle = replace(bundle, examples=_images_in(folder / "examples") or bundle.examples)
    else:
        bundle = load_prior(name).with_classifier(classifier)
    judge = folder / JUDGE_FILE
    return replace(
        bundle,
        name=Path(name).resolve().name,
        title=manifest.title,
        judge=judge if judge.is_file() else None,
    )
