"""An audit's folder: its settings, and one small file for each image that is done.

Each file is written whole or not at all, so a killed audit loses nothing that it had finished.
"""

import base64
import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from xaidiff._errors import InputError
from xaidiff._files import check_format, read_json, write_json
from xaidiff._results import png_bytes

FORMAT = 1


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


def name_key(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


class AuditStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder, folder / "audit.json"

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Refuse to mix this run's results with those of other settings."""
        if not self._manifest.exists():
            return
        stored = read_json(self._manifest)
        check_format(self._manifest, stored, FORMAT)
        before = stored.get("settings", {})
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

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        write_json(self._manifest, {"format": FORMAT, "settings": dict(settings)})

    def _path(self, name: str) -> Path:
        return self.folder / "items" / f"{name_key(name)}.json"

    def put(self, item: Item, images: Mapping[str, Image.Image]) -> None:
        encoded = {
            kind: base64.b64encode(png_bytes(image)).decode() for kind, image in images.items()
        }
        write_json(self._path(item.file), {"item": asdict(item), "images": encoded})

    def get(self, name: str) -> Item | None:
        """None if the image is not done, or its record is damaged and must be made again."""
        try:
            return Item(**read_json(self._path(name))["item"])
        except (InputError, KeyError, TypeError):
            return None

    def images(self, name: str) -> dict[str, Image.Image]:
        stored = read_json(self._path(name))["images"]
        return {
            kind: Image.open(io.BytesIO(base64.b64decode(data))) for kind, data in stored.items()
        }
