"""Which files of a folder are the user's images."""

import collections
import fnmatch
import os
import sys
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

from tqdm.auto import tqdm

from xaidiff.errors import InputError
from xaidiff.images.loading import DICOM_ADVICE, SUFFIXES
from xaidiff.io.output import FIT_PREVIEW, REPAIR_REPORT, our_record
from xaidiff.results import ABLATIONS, MAIN_KINDS

_CLUTTER = frozenset(("__macosx", "thumbs.db", "desktop.ini", "icon\r"))
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
_EXAMPLES = (*MAIN_KINDS, *ABLATIONS, "alternative_[0-9]")
_RESULT_PICTURES = [f"{name}{ending}.png" for name in _EXAMPLES for ending in ("", "_enlarged")]
# Our own output may lie among the photos. For each kind's record: a key that tells it from a
# stranger's file of that name, and the files and folders that belong to it.
_OUTPUTS = {
    "audit.json": ("settings", ["items", "reasons", "reasons.json", "report.html", "results.csv"]),
    "bundle.json": ("framing", ["examples", "prior", "*.safetensors", "*.md", "model.pt2"]),
    "gallery.json": ("images", ["images", "models", "runtime", "index.html", "page.*", "*.js"]),
    "result.json": (
        "counterfactual",
        [*_RESULT_PICTURES, "figure.png", "mask.png", "*.safetensors"],
    ),
    "scores.json": ("tasks", ["[0-9][0-9]-*.png", "memorisation.json"]),
    "work.json": ("form", ["runs"]),
}


def _written_by_us(folder: Path, names: Collection[str]) -> set[str]:
    """Those of a folder's entries that are xaidiff's own output."""
    patterns = [f"*{FIT_PREVIEW}", f"*{REPAIR_REPORT}"]
    for record, (key, belonging) in _OUTPUTS.items():
        if record in names and our_record(folder / record, key):
            patterns += [record, *belonging]
    return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}


def require_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    if folder.is_file() and (folder.suffix.lower() in _ARCHIVES or zipfile.is_zipfile(folder)):
        raise InputError(f"{folder} is an archive, not a folder. Unpack it, and name the folder.")
    raise InputError(f"{folder} is not a folder.")


def list_files(folder: Path, skip: Iterable[Path] = ()) -> list[str]:
    """Every file below the folder as a sorted relative path.

    Hidden files, our own output and `skip` are left out.
    A subfolder that cannot be read stands for its files, with a slash at its end.
    """
    require_folder(folder)
    skipped = {os.path.realpath(path) for path in skip}
    found, seen, waiting = [], set(), collections.deque([("", os.path.realpath(folder))])
    while waiting:
        prefix, real = waiting.popleft()
        if real in seen:  # a link led here again
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
            found.append(prefix)
            continue
        ours = _written_by_us(Path(real), {entry.name for entry in entries})
        for entry in (each for each in entries if each.name not in ours):
            path = os.path.realpath(entry) if entry.is_symlink() else entry.path
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER or path in skipped:
                continue
            if os.path.isdir(path):
                waiting.append((f"{prefix}{entry.name}/", path))
            else:
                found.append(prefix + entry.name)
    return sorted(found)


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def list_images(folder: Path) -> list[str]:
    files = list_files(folder)
    for name in files:
        if name.endswith("/"):
            tqdm.write(f"Skipped {name}: the folder cannot be read.", file=sys.stderr)
    if names := list(filter(is_image, files)):
        return names
    suffixes = {os.path.splitext(name)[1].lower() for name in files}
    if suffixes & {".dcm", ".dicom"}:
        raise InputError(f"{folder} holds DICOM files, which are not read. {DICOM_ADVICE}")
    if suffixes & {".parquet", ".arrow"}:
        raise InputError(
            f"{folder} holds a data set as Parquet or Arrow tables, which are not read. Save its "
            "images as files, with one subfolder a class."
        )
    if suffixes & set(_ARCHIVES):
        raise InputError(f"{folder} holds no images, but archives. Unpack them first.")
    others = f", only {', '.join(sorted(suffixes - {''})[:5])} files" if any(suffixes) else ""
    raise InputError(f"{folder} holds no images such as JPEG, PNG or TIFF{others}.")
