"""An audit's folder on disk, from which an interrupted audit resumes.

An *audit* finds what a classifier relies on. It makes a *counterfactual* for each image in a user's
folder: a realistic, slightly changed image that gets another label, the *target*. That can take
hours, so each result is stored as soon as it is made. The audit's folder holds:

- `audit.json`: the settings. A later run must have the same settings, so that the audit's table of
  results, which has a row for each image, never mixes results that were made in different ways.
- `items/HASH.json`: for one image, its `Item` (a row of the table), its pictures as base64 PNG, and
  its *evidence*: a (height, width) map of how much each changed pixel added to the classifier's
  log-odds for the target.
- `report.html` and `results.csv`, which `auditing.report` writes.
- `summary.json`: the figures of the report's first page, from `auditing.summary`.
- `reasons.json` and `reasons/`: what the classifier relies on, from `auditing.reasons.record`.

Each file is written whole or not at all, so a killed audit loses nothing that it had finished.
The `upgrade_...` functions convert records from older releases as they are read. `read_our_record`
and `is_our_report` recognise the files that xaidiff wrote, so that no file of the user's is
overwritten.
"""

import base64
import hashlib
import io
import itertools
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from xaidiff.errors import InputError
from xaidiff.images.pixels import png_bytes
from xaidiff.io.files import read_json, write_json
from xaidiff.io.migrate import newest_format, upgrade_audit_row, upgrade_record
from xaidiff.io.output import check_overwrite, is_our_report, read_our_record

REPORT_FILE = "report.html"
TABLE_FILE = "results.csv"
SUMMARY_FILE = "summary.json"
REASONS_FILE = "reasons.json"
REASONS_FOLDER = "reasons"
_SETTINGS_FILE = "audit.json"
_ITEMS_FOLDER = "items"

# If an audit stored no hash of its networks, this many of its counterfactuals are classified again,
# to check that the classifier is still the same.
_RESCORED_ITEMS = 32


@dataclass(frozen=True)
class Item:
    """One file's row in an audit. The field names are stored, and are the table's columns.

    Attributes:
        file: The path within the audited folder.
        digest: A hash of the file's content, so that a changed file gets a new counterfactual.
        status: "flipped" if the counterfactual has the target, "failed" if it does not,
            "already_target" if the original has it, "error" if the file could not be used, or
            "read" if the file was read but there is no generative network to draw counterfactuals.
        detail: The error, or a sentence on whether the change is robust.
        seed: The seed with which the command `xaidiff explain` reproduces this counterfactual.
        closeness: The counterfactual's distance from the original, in grey levels of 255.
        validity: The probability that the classifier gives to the target.
        fidelity: A diffusion model's negative ELBO, in bits per dimension. Lower is more realistic.
        original_fidelity: The same for the original.
        genuine: Whether the change is robust: the new label survives small perturbations, and the
            image has stayed close to the original.
        also_changed: The other labels that flipped too, with their new values.
        notes: Warnings about this image.
        found_by: The name of the method that drew the counterfactual.
        on_background: The share of the evidence that lies outside the image's main object, if the
            user gave a mask of that object.
        target: The labels that the counterfactual was to get.
    """

    file: str
    digest: str
    status: str
    detail: str = ""
    seed: int | None = None
    closeness: float | None = None
    validity: float | None = None
    fidelity: float | None = None
    original_fidelity: float | None = None
    genuine: bool | None = None
    also_changed: dict[str, bool] = field(default_factory=dict)
    notes: str = ""
    found_by: str | None = None
    on_background: float | None = None
    target: dict[str, bool] = field(default_factory=dict)

    @property
    def is_unrated(self) -> bool:
        """Whether the item has a counterfactual whose `fidelity` and `genuine` are unmeasured."""
        return self.validity is not None and self.fidelity is None


def hash_name(name: str) -> str:
    """Return 32 hexadecimal digits that stand for a file's name, however long or odd that is."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _read_item(path: Path) -> Item | None:
    """Return the item in a file, or None if the file is missing or damaged."""
    try:
        return Item(**upgrade_audit_row(read_json(path)["item"]))
    except (InputError, KeyError, TypeError, AttributeError):
        return None


class AuditStore:
    """Reads and writes the settings and items in an audit's folder, which need not exist yet."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._settings_path = folder / _SETTINGS_FILE

    def claim_paths(self) -> list[Path]:
        """Return the paths that an audit writes here, after checking that it may overwrite them.

        Raises:
            InputError: One of them exists, and does not belong to an earlier audit.
        """
        names = [
            _SETTINGS_FILE,
            _ITEMS_FOLDER,
            TABLE_FILE,
            REPORT_FILE,
            SUMMARY_FILE,
            REASONS_FILE,
            REASONS_FOLDER,
        ]
        replaceable = set()
        if read_our_record(self._settings_path, "settings"):
            replaceable |= {_SETTINGS_FILE, _ITEMS_FOLDER, TABLE_FILE}
            if is_our_report(self.folder / REPORT_FILE, "Audit of "):
                replaceable.add(REPORT_FILE)
            if read_our_record(self.folder / SUMMARY_FILE, "summary", "accuracy", "groups"):
                replaceable.add(SUMMARY_FILE)
        if read_our_record(self.folder / REASONS_FILE, "reasons"):
            replaceable |= {REASONS_FILE, REASONS_FOLDER}
        check_overwrite(self.folder, names, replaceable, "audit")
        return [self.folder / name for name in names]

    def _settings_record(self) -> dict[str, Any]:
        return upgrade_record("audit", self._settings_path, read_json(self._settings_path))

    def settings(self) -> dict[str, Any]:
        """Return the settings of the run that last wrote here."""
        return self._settings_record().get("settings", {})

    def write_settings(self, settings: Mapping[str, Any], uses_face_features: bool) -> None:
        """Store a run's settings, and whether it makes counterfactuals from face features.

        Face features are named edits, such as a smile, that are drawn by warping and recolouring
        the photo.
        """
        record = {
            "format": newest_format("audit"),
            "settings": dict(settings),
            "features": uses_face_features,
        }
        write_json(self._settings_path, record)

    def began_without_face_features(self) -> bool:
        """Return whether the folder has items from a run that did not use face features.

        A run that resumes the audit must then do without face features too.
        """
        if not self._settings_path.exists() or not self._item_paths():
            return False
        return not self._settings_record()["features"]

    def check_settings(
        self, settings: Mapping[str, Any], reproduces_validity: Callable[[Item], bool]
    ) -> None:
        """Raise an `InputError` if the folder holds items from other settings or other networks.

        Args:
            settings: This run's settings. Their "fingerprint" is a hash that identifies the
                classifier and the networks that draw the counterfactuals.
            reproduces_validity: Tells whether this run's classifier gives a stored counterfactual
                its stored validity. That identifies the classifier if no fingerprint is stored.
        """
        stored = self.settings() if self._settings_path.exists() else {}
        paths = self._item_paths()
        if not paths:
            return
        differences = [
            f"{key} was {stored[key]}, now {value}"
            for key, value in settings.items()
            if key != "fingerprint" and key in stored and stored[key] != value
        ]
        if "fingerprint" in stored:
            is_same_model = stored["fingerprint"] == settings["fingerprint"]
        else:
            edited = (item for item in map(_read_item, paths) if item and item.validity is not None)
            first_edited = itertools.islice(edited, _RESCORED_ITEMS)
            is_same_model = all(reproduces_validity(item) for item in first_edited)
        if not is_same_model:
            # The wrapping is how xaidiff calls the network, such as its labels and normalisation.
            differences.append("the model's weights or wrapping")
        if differences:
            raise InputError(
                f"{self.folder} holds an audit with other settings ({'; '.join(differences)}). "
                "Repeat its settings to continue it, or choose another --out."
            )

    def _item_paths(self) -> list[Path]:
        return sorted((self.folder / _ITEMS_FOLDER).glob("*.json"))

    def _item_path(self, name: str) -> Path:
        return self.folder / _ITEMS_FOLDER / f"{hash_name(name)}.json"

    def put(
        self, item: Item, images: Mapping[str, Image.Image], evidence: np.ndarray | None = None
    ) -> None:
        """Store an item, with any "original" and "counterfactual" pictures and evidence."""
        encoded_images = {kind: _to_base64(png_bytes(image)) for kind, image in images.items()}
        record = {"item": asdict(item), "images": encoded_images}
        if evidence is not None:
            serialised = safetensors.numpy.save({"evidence": evidence.astype(np.float32)})
            record["maps"] = {"evidence": _to_base64(zlib.compress(serialised))}
        write_json(self._item_path(item.file), record)

    def get(self, name: str) -> Item | None:
        """Return a file's item, or None if it has none or a damaged one that must be made again."""
        return _read_item(self._item_path(name))

    def images(self, name: str) -> dict[str, Image.Image]:
        """Return the pictures that are stored with a file's item."""
        encoded_images = read_json(self._item_path(name))["images"]
        return {
            kind: Image.open(io.BytesIO(base64.b64decode(encoded)))
            for kind, encoded in encoded_images.items()
        }

    def evidence(self, name: str) -> np.ndarray | None:
        """Return the evidence that is stored with a file's item, if there is any."""
        maps = read_json(self._item_path(name)).get("maps")
        if not maps:
            return None
        serialised = zlib.decompress(base64.b64decode(maps["evidence"]))
        return safetensors.numpy.load(serialised)["evidence"]

    def mean_evidence(self, items: Sequence[Item]) -> np.ndarray | None:
        """Return the items' mean evidence, or None if none has any.

        Each map is first scaled to an absolute sum of 1, so that every image counts alike, however
        many log-odds it gained.
        """
        total = None
        for item in items:
            evidence = self.evidence(item.file)
            if evidence is not None:
                term = evidence / max(abs(evidence).sum(), 1e-9) / len(items)
                total = term if total is None else total + term
        return total
