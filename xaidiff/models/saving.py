"""Saving a bundle into a folder, without destroying anyone's work there.

A *bundle* is a classifier with the networks that explain it: its *prior* (an unconditional
diffusion model) and, optionally, an *editor* (which edits an image toward a label), a *fine prior*
(a denoiser for low noise), an *enlarger* (for super-resolution) and a *judge* (a second classifier
that scores results). The saved folder holds all of them, and so depends on no other bundle. A
bundle may also have *examples*, which are sample photos for users to try.

The folder may hold an earlier save, or a user's own files. The *manifest*, bundle.json, records the
checksum of each file that a save wrote. A file that still has its checksum is called *owned* here.

1. A file is replaced only if it is owned, or has the new content already. So a model card that the
   user has edited is safe. If any other file is in the way, the save fails.
2. Even an owned file is kept if it may be the only copy of weights that the user trained.
3. All files are swapped in together under a lock, so a failed save changes nothing.

A network's file, or *checkpoint*, is a safetensors file with a *header* of JSON metadata. In the
header, `network` has the architecture and its arguments. `images` is there only if xaidiff trained
the network, and counts the training images that it has seen.
"""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.io.files import PathLike, shipped_path
from xaidiff.io.manifest import MANIFEST, Manifest, manifest_bytes, read_manifest
from xaidiff.io.model_cards import CARD, PRIOR_CARD, join_cards
from xaidiff.io.output import check_overwrite, lock_folder, read_our_record, replace_files
from xaidiff.loaders.onnx_network import OnnxNetwork, onnx_file_tensors
from xaidiff.models.bundle import CLASSIFIER_FILE, ENLARGER_FILE, JUDGE_FILE, Bundle
from xaidiff.models.fitted import EDITOR_FILE, signatures_match
from xaidiff.models.graph_export import export_graph
from xaidiff.models.networks.fine_prior import FINE_PRIOR_FILE
from xaidiff.models.networks.weights import (
    encode_checkpoint,
    parse_header,
    read_checksum,
    tensor_data_offset,
    to_half_precision,
)

_OUTPUT_KIND = "saved bundle"  # what an error message calls the folder's content
_EXAMPLES_FOLDER = "examples/"


# The files of a bundle


def _encode_classifier(classifier: Classifier) -> bytes:
    """Return a classifier's checkpoint: its weights, how to build it, and how to feed it."""
    header = dict(classifier.header)
    tensors = classifier.network.state_dict()
    if "network" not in header:  # a user's module, which is stored as a list of tensor operations
        header["network"], tensors = export_graph(classifier)
    elif isinstance(classifier.network, OnnxNetwork):
        content = classifier.network.without_notes()  # its metadata can hold local paths
        tensors = onnx_file_tensors(content)
        header["network"] = {**header["network"], "length": len(content)}
    elif "images" in header:  # xaidiff's training rounded these weights to fp16, so none is lost
        tensors = to_half_precision(tensors)
    header["classifier"] = classifier.arguments()  # its labels, input size and preprocessing
    return encode_checkpoint(tensors, header)


def _example_sources(bundle: Bundle) -> dict[str, Path]:
    """Return the sample photos for users to try, and their licence, by their saved names."""
    sources = {_EXAMPLES_FOLDER + example.name: example for example in bundle.examples}
    if bundle.examples:
        sources[_EXAMPLES_FOLDER + "LICENSE"] = bundle.examples[0].with_name("LICENSE")
    return sources


def _other_files(bundle: Bundle, examples: Mapping[str, Path]) -> dict[str, bytes]:
    """Return the content of the examples, and of each network but the prior, by file name."""
    sources = {**examples, JUDGE_FILE: bundle.judge, ENLARGER_FILE: bundle.enlarger_file}
    files = {name: path.read_bytes() for name, path in sources.items() if path and path.is_file()}
    for name, fitted in ((EDITOR_FILE, bundle.editor), (FINE_PRIOR_FILE, bundle.fine)):
        if fitted:
            files[name] = encode_checkpoint(
                to_half_precision(fitted.network.state_dict()), fitted.header
            )
    if bundle.classifier.storable:  # one that is a plain Python function cannot be saved
        files[CLASSIFIER_FILE] = _encode_classifier(bundle.classifier)
    return files


def _model_card_file(
    bundle: Bundle, folder: Path, owned: Collection[str], holds_bundle: bool
) -> dict[str, bytes]:
    """Return the model card by its file name, or nothing if the bundle has no card.

    The card carries the licences of the classifier and the prior. It is saved as README.md
    (`CARD`). If the user has put another README.md there, it is saved as PRIOR.md (`PRIOR_CARD`).
    `holds_bundle` says whether the folder has a bundle already.
    """
    card = join_cards(bundle.classifier.card, bundle.prior_card).encode()
    if not card:
        return {}
    readme = folder / CARD
    has_users_readme = readme.is_file() and CARD not in owned and readme.read_bytes() != card
    if not has_users_readme:
        return {CARD: card}
    if readme.read_bytes() == bundle.classifier.card.encode():  # only the prior's part is missing
        card = bundle.prior_card.encode()
    if holds_bundle or not bundle.classifier.card:
        return {PRIOR_CARD: card}
    # The folder is no bundle yet, and its README would later be mistaken for the classifier's card.
    # Returning that file's name makes the save fail, since the file is not owned.
    return {CARD: card}


# What may be replaced


def _checksum(name: str, content: bytes) -> str:
    """Return a file's checksum. That of a checkpoint skips its header, whose order can vary."""
    if name.endswith(".safetensors"):
        content = content[tensor_data_offset(content) :]
    return hashlib.sha256(content).hexdigest()


def _matching_files(folder: Path, checksums: Mapping[str, str]) -> set[str]:
    """Return the names of the files inside a folder that have these checksums."""

    def matches(name: str) -> bool:
        path = folder / name
        # The names can come from a stranger's manifest, and might lead out of the folder.
        if not path.parent.resolve().is_relative_to(folder.resolve()):
            return False
        try:
            return path.is_file() and _checksum(name, path.read_bytes()) == checksums[name]
        except OSError:
            return False

    return {name for name in checksums if matches(name)}


def _is_built_in_checkpoint(path: Path) -> bool:
    """Return whether a checkpoint has the same weights as one that comes with xaidiff."""
    built_in = shipped_path("checkpoints").glob("*/*.safetensors")
    return read_checksum(path) in map(read_checksum, built_in)


def _would_lose_training(path: Path, new_content: bytes | None) -> bool:
    """Return whether a save would destroy what may be the only copy of a user's trained weights.

    Such weights may be replaced only by the same weights, or by the same architecture after more
    training for the same classifier.

    Args:
        path: An owned file.
        new_content: What the save puts in its place, or None if it removes the file.
    """
    if path.suffix != ".safetensors":
        return False
    old_content = path.read_bytes()
    old_header = parse_header(old_content)
    if not old_header:
        return False
    if new_content and _checksum(path.name, new_content) == _checksum(path.name, old_content):
        return False
    # Without `images`, the file is a copy of the user's own classifier. It is then unique only if
    # the command `xaidiff repair`, which fine-tunes a classifier, has changed its weights.
    if "images" not in old_header:
        return bool(old_header.get("repaired"))
    if path.name != EDITOR_FILE and _is_built_in_checkpoint(path):
        return False

    new_header = parse_header(new_content) if new_content else {}
    is_same_network = new_header.get("network") == old_header["network"]
    if not is_same_network or new_header.get("images", 0) <= old_header["images"]:
        return True
    # An editor is trained for one classifier. `fitted_to` holds that classifier's signature, which
    # is its log-odds on a few fixed test images.
    if "fitted_to" in old_header:
        return not signatures_match(old_header["fitted_to"], new_header["fitted_to"])
    return False


# Saving


def write_bundle(bundle: Bundle, folder: PathLike, more: Mapping[str, bytes] | None = None) -> Path:
    """Save a bundle, and return its folder.

    Args:
        bundle: The bundle to save.
        folder: Where to save it. The folder may exist, and may hold an earlier save.
        more: Further files by name, which arrive with the bundle but are no part of it. Later
            saves leave them alone.

    Raises:
        InputError: If that would overwrite a user's file or trained weights, if the classifier
            cannot be stored, or if the folder cannot be written.
    """
    path = Path(folder)
    with lock_folder(path):
        _write_locked(bundle, path, extra_files=more or {})
    return path


def _write_locked(bundle: Bundle, folder: Path, extra_files: Mapping[str, bytes]) -> None:
    # `read_our_record` gives {} for a file that is missing, damaged or not written by xaidiff. The
    # manifest's `saved` has the checksums from the last save.
    holds_bundle = bool(read_our_record(folder / MANIFEST))
    owned = _matching_files(folder, read_manifest(folder).saved) if holds_bundle else set()

    examples = _example_sources(bundle)
    if holds_bundle and any(name not in owned and (folder / name).exists() for name in examples):
        # The bundle there has examples of its own, so all of its examples stay as they are.
        examples = {}
        owned = {name for name in owned if not name.startswith(_EXAMPLES_FOLDER)}

    prior_files = bundle.denoiser.files()  # the prior's files, as their content by name
    files = prior_files | _other_files(bundle, examples)
    files |= _model_card_file(bundle, folder, owned, holds_bundle)

    # `check_overwrite` fails if one of the names is taken by a file that may not be replaced.
    if CLASSIFIER_FILE not in files and CLASSIFIER_FILE not in owned:
        # Someone else's file of that name would be mistaken for this bundle's classifier.
        check_overwrite(folder, [CLASSIFIER_FILE], (), _OUTPUT_KIND)
    for name in sorted(owned):
        if _would_lose_training(folder / name, files.get(name)):
            raise InputError(
                f"That would remove {folder / name}, which may be the only copy of those trained "
                "weights. Choose another folder, or remove the file."
            )
    checksums = {name: _checksum(name, content) for name, content in files.items()}
    # Someone else's file with the right content stays theirs, so the manifest does not record it.
    already_there = _matching_files(folder, checksums) - owned
    replaceable = owned | already_there
    if holds_bundle:
        replaceable.add(MANIFEST)
    check_overwrite(folder, [*files, *extra_files, MANIFEST], replaceable, _OUTPUT_KIND)

    # The manifest names the prior's file, or the folder that its files are in.
    prior_name = min(prior_files, default=Manifest.prior).partition("/")[0]
    manifest = Manifest(
        prior=prior_name,
        framing=bundle.framing,  # what is aligned in a photo: "face", "digit", or "resize" for none
        title=bundle.title,
        sampler=dict(bundle.settings),  # overrides of the diffusion sampler's defaults
        saved={name: checksum for name, checksum in checksums.items() if name not in already_there},
    )
    contents = {**files, **extra_files, MANIFEST: manifest_bytes(manifest)}
    replace_files(folder, contents, outdated=owned)  # it removes owned files not in `contents`
