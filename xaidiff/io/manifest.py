"""Finding a model's files by its name, and reading and writing a bundle's `bundle.json`.

A *bundle* is a folder that holds a classifier and the networks that explain it by editing images
until its answer changes. The chief of these networks is the *prior*, an unconditional diffusion
model of the images. The bundle's *manifest*, `bundle.json`, marks the folder as a bundle and holds
its few settings.

A *model* here is a bundle, or any other saved network. A user names one in three ways: by a
built-in name (`BUILT_IN`), by a folder's path, or by its id ("owner/name") on the Hugging Face Hub.
`ModelFiles` hides that difference from the code that loads the networks, in `xaidiff.models` and
`xaidiff.loaders`.
"""

import os
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import PathLike, json_bytes, read_json, shipped_path, write_bytes
from xaidiff.io.migrate import newest_format, upgrade_record
from xaidiff.io.output import roll_back

MANIFEST = "bundle.json"
# The possible values of `Manifest.framing`.
FRAMINGS = ("resize", "face", "digit")
# The bundles that come with xaidiff, in its folder `checkpoints`.
BUILT_IN = ("faces-128", "faces", "faces-shortcut", "sportballs", "digits")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Manifest:
    """The content of `bundle.json`. The fields' names are its keys.

    Attributes:
        prior: Where the prior is: a file inside the bundle, or the name of another model to take it
            from.
        framing: How a photo becomes the classifier's input: it is only resized ("resize"), or a
            "face" or a "digit" is found in it and aligned.
        title: The model's name for people.
        sampler: Settings for sampling from the prior. They override the defaults.
        saved: The checksum of each file that xaidiff wrote when it saved the bundle. A later save
            can tell from these which files it may replace.
    """

    prior: str = "prior.safetensors"
    framing: str = "resize"
    title: str = ""
    sampler: dict[str, float] = field(default_factory=dict)
    saved: dict[str, str] = field(default_factory=dict)


def read_manifest(folder: Path) -> Manifest:
    """Read a bundle's manifest, in any format so far. Unknown keys are ignored.

    Raises:
        InputError: If the manifest is missing, damaged, or from a later release.
    """
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}.")
    # Convert a manifest from an earlier release to the newest format.
    content = upgrade_record("bundle", path, read_json(path))
    known_keys = [manifest_field.name for manifest_field in fields(Manifest)]
    values = {key: content[key] for key in known_keys if key in content}
    defaults = Manifest()
    for key, value in values.items():
        expected_type = type(getattr(defaults, key))
        if not isinstance(value, expected_type) or (key == "framing" and value not in FRAMINGS):
            raise InputError(f"{path} is damaged: {value!r} is not a possible {key}.")
    return Manifest(**values)


def manifest_bytes(manifest: Manifest) -> bytes:
    """Return the content of a `bundle.json`, in the newest format."""
    content = {"format": newest_format("bundle"), **asdict(manifest)}
    if not manifest.saved:
        del content["saved"]
    return json_bytes(content)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write `bundle.json` into a folder."""
    write_bytes(folder / MANIFEST, manifest_bytes(manifest))


def is_built_in(name: PathLike) -> bool:
    """Whether this names a bundle that comes with xaidiff. A `Path` always means a folder."""
    return isinstance(name, str) and name in BUILT_IN


class ModelFiles:
    """The files of a model, in a folder or on the hub. A file is downloaded when it is asked for.

    Attributes:
        name: The model's name, as the user gave it.
        folder: Its folder, or None if it is on the hub.

    Raises:
        InputError: If the name is not built in, a folder, or shaped like a hub id.
    """

    def __init__(self, name: PathLike) -> None:
        self.name = str(name)
        self.folder = _find_folder(name)

    def get(self, file: str) -> Path | None:
        """Return a file's local path, or None if the model has no such file.

        Raises:
            InputError: If the download fails for any other reason.
        """
        if self.folder is not None:
            path = self.folder / file
            return path if path.is_file() else None
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            if self._is_absent(file, error):
                return None
            raise InputError(
                f"{self.name!r} is not a folder, and the hub did not serve it: {first_line(error)}"
            ) from error

    def optional(self, file: str) -> Path | None:
        """Like `get`, but a failed download also gives None.

        This is for files that a cached model can do without when the hub cannot be reached.
        """
        try:
            return self.get(file)
        except InputError:
            return None

    def require(self, file: str) -> Path:
        """Like `get`, but a missing file raises an `InputError`."""
        path = self.get(file)
        if path is None:
            raise InputError(f"{self.name} has no {file}.")
        return path

    def _is_absent(self, file: str, error: Exception) -> bool:
        """Whether a download failed because the model has no such file."""
        from huggingface_hub import errors, try_to_load_from_cache

        client_is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        if not client_is_offline:
            return isinstance(error, errors.EntryNotFoundError)
        # A 404 from a mirror of the hub lacks the hub's own header, so the client reports it as
        # being offline.
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) == 404:
            return True
        # We are truly offline, but the cache also remembers which files were found to be absent.
        return try_to_load_from_cache(self.name, file) is not None


def _find_folder(name: PathLike) -> Path | None:
    """Return the folder that a built-in name or a path stands for, or None for a hub id."""
    if is_built_in(name):
        return shipped_path("checkpoints") / name
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"A model is named by text or a path, not {type(name).__name__}.")
    path = Path(name).expanduser()
    if name and path.is_dir():  # an empty name would stand for the current folder
        if not (path / MANIFEST).exists():
            # A save first moves the old manifest away, so a missing manifest may mean that a save
            # was killed. `roll_back` then restores the earlier bundle.
            roll_back(path)
        return path
    if str(name).lower().endswith(".zip") and path.is_file():
        raise InputError(f"{name} is a zip archive. Unpack it, and name the folder.")
    if isinstance(name, str) and _HUB_ID.fullmatch(name):
        return None
    raise InputError(
        f"Unknown model {str(name)!r}: it is not a folder, a hub id (owner/name) or one of "
        f"{', '.join(BUILT_IN)}."
    )
