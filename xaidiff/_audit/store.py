"""An audit's folder: its settings, and one small file for each image that is done.

Each file is written whole or not at all, so a killed audit loses nothing that it had finished.
"""

import base64
import hashlib
import io
import itertools
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from xaidiff._errors import InputError
from xaidiff._files import check_format, read_json, write_json
from xaidiff._images.pixels import png_bytes
from xaidiff._output import claim, is_our_report, our_record
from xaidiff._version import __version__

FORMAT = 1
REPORT, TABLE = "report.html", "results.csv"
REASONS, EXPORTS = "reasons.json", "reasons"
_RESCORED, _TOLERANCE = 32, 1e-3


@dataclass(frozen=True)
class Item:
    """`status` is flipped, failed, already_target or error."""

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
    changes_with_size: bool | None = None
    also_changed: dict[str, bool] = field(default_factory=dict)  # label -> its new value
    notes: str = ""
    found_by: str | None = None  # None on a row that release 0.2 made
    alternatives: list[str] = field(default_factory=list)  # what each was found by
    # The whole-image adjustments that flip it alone, each with its change in grey levels.
    whole_image: dict[str, float] | None = None
    on_background: float | None = None  # the share of its evidence outside the object's mask
    target: dict[str, bool] = field(default_factory=dict)  # empty on a row from before release 0.4

    @property
    def is_unrated(self) -> bool:
        """It has an edit, but no fidelity, verdict or trials of the whole image."""
        return self.validity is not None and self.fidelity is None


Rescore = Callable[[Item, Image.Image], float]  # a counterfactual's validity today


def name_key(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


class AuditStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder, folder / "audit.json"
        self.unsaved_evidence: dict[str, np.ndarray] = {}  # by file

    def claim(self) -> list[Path]:
        """Fail if an audit here would replace anything but its own files. Return those."""
        names, ours = [self._manifest.name, "items", TABLE, REPORT], []
        if our_record(self._manifest, "settings"):
            ours = names if is_our_report(self.folder / REPORT, "Audit of ") else names[:-1]
        names += [REASONS, EXPORTS]
        ours = [*ours, REASONS, EXPORTS] if our_record(self.folder / REASONS, "reasons") else ours
        claim(self.folder, names, ours, "audit")
        return [self.folder / name for name in names]

    def earlier_steps(self) -> Any:
        """Those of another release's audit here, whose default may have been another."""
        stored = our_record(self._manifest, "settings")
        from_other = stored.get("release") != __version__ or stored.get("inherited_steps")
        return stored["settings"].get("steps") if stored and from_other else None

    def check_settings(self, settings: Mapping[str, Any], rescore: Rescore) -> bool:
        """Refuse to mix this run's results with those of other settings.

        An upgrade can replace a built-in prior. So another release's audit goes on if the
        classifier still gives its counterfactuals their validity; only then is the result True.
        """
        if not self._manifest.exists():
            return False
        stored = read_json(self._manifest)
        check_format(self._manifest, stored, FORMAT)
        before = dict(stored.get("settings", {}))
        upgraded = (
            stored.get("release") != __version__
            and before.get("fingerprint") != settings["fingerprint"]
            and self._scores_repeat(rescore)
        )
        if upgraded:
            before["fingerprint"] = settings["fingerprint"]
        changed = [
            "the model's weights or wrapping"
            if key == "fingerprint"
            else f"{key} was {before.get(key)}, now {value}"
            for key, value in settings.items()
            if before.get(key) != value
        ]
        if changed:
            raise InputError(
                f"{self.folder} holds an audit with other settings ({'; '.join(changed)}). "
                "Repeat its settings to continue it, or choose another --out."
            )
        return upgraded

    def _scores_repeat(self, rescore: Rescore) -> bool:
        records = (self._read(path) for path in sorted((self.folder / "items").glob("*.json")))
        scored = ((item, item.validity) for item in records if item and item.validity is not None)
        return all(
            abs(rescore(item, self.images(item.file)["counterfactual"]) - validity) < _TOLERANCE
            for item, validity in itertools.islice(scored, _RESCORED)
        )

    def write_settings(self, settings: Mapping[str, Any], inherited_steps: bool) -> None:
        record = {"format": FORMAT, "release": __version__, "settings": dict(settings)}
        write_json(self._manifest, record | ({"inherited_steps": True} if inherited_steps else {}))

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
            return Item(**read_json(path)["item"])
        except (InputError, KeyError, TypeError):
            return None

    def images(self, name: str) -> dict[str, Image.Image]:
        stored = read_json(self._path(name))["images"]
        return {
            kind: Image.open(io.BytesIO(base64.b64decode(data))) for kind, data in stored.items()
        }

    def evidence(self, name: str) -> np.ndarray:
        if name in self.unsaved_evidence:
            return self.unsaved_evidence[name]
        stored = base64.b64decode(read_json(self._path(name))["maps"]["evidence"])
        return safetensors.numpy.load(zlib.decompress(stored))["evidence"]
