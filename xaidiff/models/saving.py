"""Saving a bundle that needs no other, without replacing anyone's work."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.io.files import PathLike, shipped
from xaidiff.io.manifest import MANIFEST, Manifest, manifest_bytes, read_manifest
from xaidiff.io.model_cards import CARD, PRIOR_CARD, join_cards
from xaidiff.io.output import claim, locked, our_record, replace_files
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.models.bundle import CLASSIFIER, ENLARGER, JUDGE, Bundle
from xaidiff.models.fitted import EDITOR, same_answers
from xaidiff.models.graph_export import export_graph
from xaidiff.models.networks.fine_prior import FINE
from xaidiff.models.networks.weights import encode, halved, header_in, stated_checksum

_KIND = "saved bundle"


def _classifier_bytes(classifier: Classifier) -> bytes:
    header, tensors = classifier.header, classifier.network.state_dict()
    if "network" not in header:
        recipe, tensors = export_graph(classifier)
        header = {**header, "network": recipe}
    elif isinstance(classifier.network, OnnxNetwork):
        content = bytearray(classifier.network.without_notes())
        tensors = {"model": torch.frombuffer(content, dtype=torch.uint8)}
        header = {**header, "network": {**header["network"], "length": len(content)}}
    elif "images" in header:  # trained here, so fp16 holds it exactly
        tensors = halved(tensors)
    return encode(tensors, {**header, "classifier": classifier.arguments()})


def _checksum(name: str, data: bytes) -> str:
    if name.endswith(".safetensors"):  # its header's entries come in any order
        data = data[8 + int.from_bytes(data[:8], "little") :]
    return hashlib.sha256(data).hexdigest()


def _unchanged(folder: Path, checksums: Mapping[str, str]) -> set[str]:
    """The names of the files inside the folder that have these checksums."""

    def has(name: str, checksum: str) -> bool:
        path = folder / name
        inside = path.parent.resolve().is_relative_to(folder.resolve())
        try:
            return inside and path.is_file() and _checksum(name, path.read_bytes()) == checksum
        except OSError:
            return False

    return {name for name, checksum in checksums.items() if has(name, checksum)}


def _is_precious(path: Path, new: bytes | None) -> bool:
    """Whether a file may be the only copy of weights that took a user time to make.

    It gives way only to itself, or to more training of the same network for the same classifier.
    """
    if path.suffix != ".safetensors" or not (old := header_in(path.read_bytes())):
        return False
    if new and _checksum(path.name, new) == _checksum(path.name, path.read_bytes()):
        return False
    if "images" not in old:
        return bool(old.get("repaired"))
    built_in = shipped("checkpoints").glob("*/*.safetensors")
    if path.name != EDITOR and stated_checksum(path) in map(stated_checksum, built_in):
        return False
    later = header_in(new) if new else {}
    if later.get("network") != old["network"] or later.get("images", 0) <= old["images"]:
        return True
    return "fitted_to" in old and not same_answers(old["fitted_to"], later["fitted_to"])


def write_bundle(bundle: Bundle, folder: PathLike, more: Mapping[str, bytes] | None = None) -> Path:
    """Write a bundle, and return its folder.

    A file is replaced only if an earlier save wrote it and it has not changed since, or if it
    has the new content already. So an edited model card is safe, and trained weights always are.
    `more` are files that arrive with the bundle, but are no part of it: later saves leave them.
    """
    with locked(Path(folder)):
        return _write(bundle, Path(folder), more or {})


def _write(bundle: Bundle, path: Path, more: Mapping[str, bytes]) -> Path:
    classifier, is_bundle = bundle.classifier, bool(our_record(path / MANIFEST))
    ours = _unchanged(path, read_manifest(path).saved) if is_bundle else set()
    files = bundle.denoiser.files()
    manifest = Manifest(
        min(files, default=Manifest.prior).partition("/")[0],
        bundle.framing,
        bundle.title,
        dict(bundle.settings),
    )
    copies = {f"examples/{example.name}": example for example in bundle.examples}
    if bundle.examples:
        copies["examples/LICENSE"] = bundle.examples[0].with_name("LICENSE")
    if is_bundle and any(name not in ours and (path / name).exists() for name in copies):
        # It has examples of its own, which stay.
        ours, copies = {name for name in ours if not name.startswith("examples/")}, {}
    if bundle.judge:
        copies[JUDGE] = bundle.judge
    if bundle.enlarger_file:
        copies[ENLARGER] = bundle.enlarger_file
    files |= {name: file.read_bytes() for name, file in copies.items() if file.is_file()}
    for name, each in ((EDITOR, bundle.editor), (FINE, bundle.fine)):
        if each:
            files[name] = encode(halved(each.network.state_dict()), each.header)
    if classifier.storable:
        files[CLASSIFIER] = _classifier_bytes(classifier)
    elif CLASSIFIER not in ours:  # it would pass for this bundle's
        claim(path, [CLASSIFIER], (), _KIND)
    if card := join_cards(classifier.card, bundle.prior_card).encode():
        there = path / CARD
        users_own = there.is_file() and CARD not in ours and there.read_bytes() != card
        if users_own and there.read_bytes() == classifier.card.encode():
            card = bundle.prior_card.encode()
        files[PRIOR_CARD if users_own and (is_bundle or not classifier.card) else CARD] = card

    for name in sorted(ours):
        if _is_precious(path / name, files.get(name)):
            raise InputError(
                f"That would remove {path / name}, which may be the only copy of those trained "
                "weights. Choose another folder, or remove the file."
            )
    checksums = {name: _checksum(name, data) for name, data in files.items()}
    borrowed = _unchanged(path, checksums) - ours  # they stay whoever's they are
    replaceable = ours | borrowed | ({MANIFEST} if is_bundle else set())
    claim(path, [*files, *more, MANIFEST], replaceable, _KIND)
    saved = {name: checksum for name, checksum in checksums.items() if name not in borrowed}
    record = {MANIFEST: manifest_bytes(replace(manifest, saved=saved))}
    replace_files(path, {**files, **more, **record}, outdated=ours)
    return path
