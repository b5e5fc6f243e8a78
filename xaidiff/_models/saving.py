"""Saving a bundle that needs no other, without replacing anyone's work."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._models.bundle import CLASSIFIER, ENLARGER, JUDGE, Bundle
from xaidiff._models.cards import CARD, PRIOR_CARD, join_cards
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.fitted import EDITOR, STEERING
from xaidiff._models.graph_export import export_graph
from xaidiff._models.manifest import MANIFEST, Manifest, manifest_bytes, read_manifest
from xaidiff._models.realism_judge import REALISM
from xaidiff._models.weights import encode, halved, read_tensors
from xaidiff._output import claim, our_record, replace_files, roll_back

_KIND = "saved bundle"


def _classifier_bytes(classifier: TorchClassifier) -> bytes:
    header, tensors = classifier.header, classifier.network.state_dict()
    if not header:
        recipe, tensors = export_graph(classifier)
        header = {"network": recipe}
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


def _is_exported(path: Path) -> bool:
    """Only saving writes a graph, so it is a copy even in a bundle that lists no checksums."""
    try:
        return read_tensors(path)[1]["network"]["architecture"] == "graph"
    except (InputError, KeyError):
        return False


def write_bundle(bundle: Bundle, folder: PathLike) -> Path:
    """Write a bundle, and return its folder.

    A file is replaced only if an earlier save wrote it and it has not changed since, or if it
    has the new content already. So trained weights and an edited model card are safe.
    """
    path, classifier = Path(folder), bundle.classifier
    roll_back(path)
    is_bundle = bool(our_record(path / MANIFEST))
    ours = _unchanged(path, read_manifest(path).saved) if is_bundle else set()
    if is_bundle and _is_exported(path / CLASSIFIER):
        ours.add(CLASSIFIER)

    files = bundle.prior.files()
    manifest = Manifest(
        min(files, default=Manifest.prior).partition("/")[0],
        bundle.framing,
        bundle.title,
        dict(bundle.settings),
        full_size=bundle.full_size,
    )
    copies = {f"examples/{example.name}": example for example in bundle.examples}
    if bundle.examples:
        copies["examples/LICENSE"] = bundle.examples[0].with_name("LICENSE")
    if is_bundle and any(name not in ours and (path / name).exists() for name in copies):
        # It has examples of its own, or from a release that listed no checksums. They stay.
        ours, copies = {name for name in ours if not name.startswith("examples/")}, {}
    if bundle.judge:
        copies[JUDGE] = bundle.judge
    if bundle.enlarger_file:
        copies[ENLARGER] = bundle.enlarger_file
    files |= {name: file.read_bytes() for name, file in copies.items() if file.is_file()}
    learned = {EDITOR: bundle.editor, STEERING: bundle.steering, REALISM: bundle.realism}
    for name, each in learned.items():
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

    checksums = {name: _checksum(name, data) for name, data in files.items()}
    borrowed = _unchanged(path, checksums) - ours  # they stay whoever's they are
    claim(path, [*files, MANIFEST], ours | borrowed | ({MANIFEST} if is_bundle else set()), _KIND)
    saved = {name: checksum for name, checksum in checksums.items() if name not in borrowed}
    record = {MANIFEST: manifest_bytes(replace(manifest, saved=saved))}
    replace_files(path, files | record, outdated=ours)
    return path
