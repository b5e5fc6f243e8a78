"""An audit's folder: its settings, and one small file for each image that has been explained.

Each file is written whole or not at all, so a killed audit loses nothing that it had finished.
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
from xaidiff.io.migrate import audit_row, newest, upgraded
from xaidiff.io.output import claim, is_our_report, our_record

REPORT, TABLE = "report.html", "results.csv"
REASONS, EXPORTS = "reasons.json", "reasons"
_RESCORED = 32


@dataclass(frozen=True)
class Item:
    """`status` is flipped, failed, already_target or error; or read, where nothing can edit."""

    file: str
    digest: str  # of the file's content, so that a changed file is explained again
    status: str
    detail: str = ""
    seed: int | None = None
    closeness: float | None = None
    validity: float | None = None
    fidelity: float | None = None
    original_fidelity: float | None = None
    genuine: bool | None = None
    also_changed: dict[str, bool] = field(default_factory=dict)  # label -> its new value
    notes: str = ""
    found_by: str | None = None
    on_background: float | None = None  # the share of its evidence outside the object's mask
    target: dict[str, bool] = field(default_factory=dict)

    @property
    def is_unrated(self) -> bool:
        """It has an edit, but no fidelity or verdict."""
        return self.validity is not None and self.fidelity is None


def name_key(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


class AuditStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder, folder / "audit.json"

    def claim(self) -> list[Path]:
        """Fail if an audit here would replace anything but its own files. Return those."""
        names, ours = [self._manifest.name, "items", TABLE, REPORT], []
        if our_record(self._manifest, "settings"):
            ours = names if is_our_report(self.folder / REPORT, "Audit of ") else names[:-1]
        names += [REASONS, EXPORTS]
        ours = [*ours, REASONS, EXPORTS] if our_record(self.folder / REASONS, "reasons") else ours
        claim(self.folder, names, ours, "audit")
        return [self.folder / name for name in names]

    def settings(self) -> dict[str, Any]:
        return upgraded("audit", self._manifest, read_json(self._manifest)).get("settings", {})

    def began_without_features(self) -> bool:
        """Whether it has rows from a `fast` that did not try a face's features."""
        if not (self._manifest.exists() and any((self.folder / "items").glob("*.json"))):
            return False
        return not upgraded("audit", self._manifest, read_json(self._manifest))["features"]

    def check_settings(self, settings: Mapping[str, Any], repeats: Callable[[Item], bool]) -> None:
        """Refuse to mix this run's rows with those of other settings.

        Where no fingerprint is stored, the classifier must give the rows their validity again.
        """
        before = self.settings() if self._manifest.exists() else {}
        if not (paths := sorted((self.folder / "items").glob("*.json"))):
            return
        changed = [
            f"{key} was {before[key]}, now {value}"
            for key, value in settings.items()
            if key != "fingerprint" and before.get(key, value) != value
        ]
        if "fingerprint" in before:
            is_same = before["fingerprint"] == settings["fingerprint"]
        else:
            edited = (item for item in map(self._read, paths) if item and item.validity is not None)
            is_same = all(map(repeats, itertools.islice(edited, _RESCORED)))
        if not is_same:
            changed.append("the model's weights or wrapping")
        if changed:
            raise InputError(
                f"{self.folder} holds an audit with other settings ({'; '.join(changed)}). "
                "Repeat its settings to continue it, or choose another --out."
            )

    def write_settings(self, settings: Mapping[str, Any], features: bool) -> None:
        record = {"format": newest("audit"), "settings": dict(settings), "features": features}
        write_json(self._manifest, record)

    def _path(self, name: str) -> Path:
        return self.folder / "items" / f"{name_key(name)}.json"

    def put(
        self, item: Item, images: Mapping[str, Image.Image], evidence: np.ndarray | None = None
    ) -> None:
        encoded = {
            kind: base64.b64encode(png_bytes(image)).decode() for kind, image in images.items()
        }
        record = {"item": asdict(item), "images": encoded}
        if evidence is not None:
            stored = safetensors.numpy.save({"evidence": evidence.astype(np.float32)})
            record["maps"] = {"evidence": base64.b64encode(zlib.compress(stored)).decode()}
        write_json(self._path(item.file), record)

    def get(self, name: str) -> Item | None:
        """None if the image is not done, or its record is damaged and must be made again."""
        return self._read(self._path(name))

    def _read(self, path: Path) -> Item | None:
        try:
            return Item(**audit_row(read_json(path)["item"]))
        except (InputError, KeyError, TypeError, AttributeError):
            return None

    def images(self, name: str) -> dict[str, Image.Image]:
        stored = read_json(self._path(name))["images"]
        return {
            kind: Image.open(io.BytesIO(base64.b64decode(data))) for kind, data in stored.items()
        }

    def evidence(self, name: str) -> np.ndarray | None:
        if not (stored := read_json(self._path(name)).get("maps")):
            return None
        unpacked = zlib.decompress(base64.b64decode(stored["evidence"]))
        return safetensors.numpy.load(unpacked)["evidence"]

    def mean_evidence(self, items: Sequence[Item]) -> np.ndarray | None:
        """Each image counts alike, however many log-odds it gained."""
        maps = (each for item in items if (each := self.evidence(item.file)) is not None)
        total = sum(each / max(abs(each).sum(), 1e-9) / len(items) for each in maps)
        return total if isinstance(total, np.ndarray) else None
