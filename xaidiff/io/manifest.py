"""`bundle.json`, and finding the folder that a model's name stands for."""

import os
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import PathLike, json_bytes, read_json, shipped, write_bytes
from xaidiff.io.migrate import newest, upgraded
from xaidiff.io.output import roll_back

MANIFEST = "bundle.json"
FRAMINGS = ("resize", "face", "digit")
BUILT_IN = ("faces-128", "faces", "faces-shortcut", "sportballs", "digits")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Manifest:
    prior: str = "prior.safetensors"  # inside the bundle, or anything `load_prior` takes
    framing: str = "resize"  # what the classifier finds and aligns in a photo, if anything
    title: str = ""
    sampler: dict[str, float] = field(default_factory=dict)  # overrides the samplers' defaults
    saved: dict[str, str] = field(default_factory=dict)  # checksums of what `save` wrote


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}.")
    content = upgraded("bundle", path, read_json(path))
    values = {f.name: content[f.name] for f in fields(Manifest) if f.name in content}
    for name, value in values.items():
        right_type = isinstance(value, type(getattr(Manifest(), name)))
        if not right_type or (name == "framing" and value not in FRAMINGS):
            raise InputError(f"{path} is damaged: {value!r} is not a possible {name}.")
    return Manifest(**values)


def manifest_bytes(manifest: Manifest) -> bytes:
    content = {"format": newest("bundle"), **asdict(manifest)}
    return json_bytes({k: v for k, v in content.items() if v or k != "saved"})


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_bytes(folder / MANIFEST, manifest_bytes(manifest))


def is_built_in(name: PathLike) -> bool:
    return isinstance(name, str) and name in BUILT_IN


def find_local(name: PathLike) -> Path | None:
    """The folder for a built-in name or a path, or None for a hub id."""
    if is_built_in(name):
        return shipped("checkpoints") / name
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"A model is named by text or a path, not {type(name).__name__}.")
    if name and Path(name).expanduser().is_dir():
        if not (Path(name).expanduser() / MANIFEST).exists():
            roll_back(Path(name).expanduser())
        return Path(name).expanduser()
    if str(name).lower().endswith(".zip") and Path(name).expanduser().is_file():
        raise InputError(f"{name} is a zip archive. Unpack it, and name the folder.")
    if isinstance(name, str) and _HUB_ID.fullmatch(name):
        return None
    raise InputError(
        f"Unknown model {str(name)!r}: it is not a folder, a hub id (owner/name) or one of "
        f"{', '.join(BUILT_IN)}."
    )


class ModelFiles:
    """The files of a model in a folder or on the hub. A file is downloaded when asked for."""

    def __init__(self, name: PathLike) -> None:
        self.name = str(name)
        self.folder = find_local(name)

    def get(self, file: str) -> Path | None:
        if self.folder is not None:
            return self.folder / file if (self.folder / file).is_file() else None
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            if self._is_absent(file, error):
                return None
            raise InputError(
                f"{self.name!r} is not a folder, and the hub did not serve it: {first_line(error)}"
            ) from error

    def _is_absent(self, file: str, error: Exception) -> bool:
        """Whether a download failed because the model has no such file."""
        from huggingface_hub import errors, try_to_load_from_cache

        if not isinstance(error, errors.LocalEntryNotFoundError):
            return isinstance(error, errors.EntryNotFoundError)
        # A mirror's 404 lacks the hub's header, and the client takes it for being offline.
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
            return True
        return try_to_load_from_cache(self.name, file) is not None  # offline, and noted as absent

    def optional(self, file: str) -> Path | None:
        """For a file that a cached model must open without, when the hub cannot be reached."""
        try:
            return self.get(file)
        except InputError:
            return None

    def require(self, file: str) -> Path:
        if (path := self.get(file)) is None:
            raise InputError(f"{self.name} has no {file}.")
        return path
