"""Listing the files in a user's folder, and picking out the images.

Every command that takes a folder of images starts here. A real folder holds more than its photos,
so we leave out hidden files, the operating system's clutter, and xaidiff's own output. Without that
last rule, a second run would read the first run's pictures as photos.

Most of xaidiff's commands write a *record* beside their other output: a JSON file such as
`result.json`, which describes that output. Where we find a record, the files that belong to it are
left out. `read_our_record` gives an empty dict for a JSON file that xaidiff did not write.
"""

import collections
import fnmatch
import os
import sys
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

from xaidiff.errors import InputError
from xaidiff.images.loading import DICOM_ADVICE, SUFFIXES
from xaidiff.io.output import FIT_PREVIEW, REPAIR_REPORT, read_our_record
from xaidiff.results import ABLATIONS, MAIN_KINDS

# What macOS and Windows leave in folders, in lower case.
_CLUTTER = frozenset(("__macosx", "thumbs.db", "desktop.ini", "icon\r"))
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
# The most suffixes that an error message lists.
_LISTED_SUFFIXES = 5


class _OutputKind(NamedTuple):
    """How to recognise one kind of our output."""

    key: str  # a key of its record, which tells it from someone else's file of the same name
    patterns: list[str]  # globs for the files and folders beside the record that belong to it


# The stems of a saved explanation's pictures. `MAIN_KINDS` are "original", "counterfactual" (the
# photo, edited to get another label) and the like. `ABLATIONS` are edits that either need not stay
# close to the photo, or need not get that label. Alternatives are further counterfactuals.
_RESULT_STEMS = (*MAIN_KINDS, *ABLATIONS, "alternative_[0-9]")
_RESULT_FILES = [
    *(f"{stem}.png" for stem in _RESULT_STEMS),
    *(f"{stem}_enlarged.png" for stem in _RESULT_STEMS),
    "figure.png",
    "mask.png",
    "*.safetensors",
]
_OUTPUT_BY_RECORD = {
    # From `xaidiff audit`, which finds what a classifier relies on in a folder of images.
    "audit.json": _OutputKind(
        "settings",
        ["items", "reasons", "reasons.json", "report.html", "results.csv", "summary.json"],
    ),
    # A bundle: a saved classifier, with the networks that explain it.
    "bundle.json": _OutputKind(
        "framing", ["examples", "prior", "*.safetensors", "*.md", "model.pt2"]
    ),
    # A static web page of results.
    "gallery.json": _OutputKind(
        "images", ["images", "models", "runtime", "index.html", "page.*", "*.js"]
    ),
    # From `xaidiff explain`, which explains one image.
    "result.json": _OutputKind("counterfactual", _RESULT_FILES),
    # From `xaidiff evaluate`, which scores explanations on a data set.
    "scores.json": _OutputKind("tasks", ["[0-9][0-9]-*.png", "memorisation.json"]),
    # From `xaidiff.evaluate`, which scores edits and saves them.
    "summary.json": _OutputKind("flip_rate", ["edited", "results.csv"]),
    # The commands that were run from the web app.
    "work.json": _OutputKind("form", ["runs"]),
}
# Two files have no record, and are known by their suffixes alone. One is the picture of sample
# edits from `xaidiff fit`, which trains the networks that explain a classifier. The other is the
# HTML report of `xaidiff repair`, which fine-tunes a classifier to ignore unwanted cues.
_OUTPUT_WITHOUT_RECORD = (f"*{FIT_PREVIEW}", f"*{REPAIR_REPORT}")


def list_images(folder: Path) -> list[str]:
    """Return the images in a folder and its subfolders, as sorted relative paths.

    Raises:
        InputError: If there are none. The message says what the folder holds instead.
    """
    files = list_files(folder)
    for name in files:
        if name.endswith("/"):
            tqdm.write(f"Skipped {name}: the folder cannot be read.", file=sys.stderr)
    images = [name for name in files if is_image(name)]
    if not images:
        raise InputError(_explain_no_images(folder, files))
    return images


def list_files(folder: Path, skip: Iterable[Path] = ()) -> list[str]:
    """Return the user's files in a folder and its subfolders, as sorted relative paths.

    Symbolic links are followed. A subfolder that cannot be read is listed in place of its files,
    with a slash at its end.

    Args:
        folder: The folder to list.
        skip: Further files and folders to leave out.
    """
    require_folder(folder)
    skipped = {os.path.realpath(path) for path in skip}
    files = []
    visited = set()
    # Each waiting folder has its relative path, which ends in a slash, and its real path.
    waiting = collections.deque([("", os.path.realpath(folder))])
    while waiting:
        prefix, real_folder = waiting.popleft()
        if real_folder in visited:  # a link led here again
            continue
        visited.add(real_folder)
        try:
            entries = sorted(os.scandir(real_folder), key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
            files.append(prefix)
            continue

        our_output = _find_our_output(Path(real_folder), {entry.name for entry in entries})
        for entry in entries:
            if entry.name in our_output or _is_clutter(entry.name):
                continue
            real_path = os.path.realpath(entry) if entry.is_symlink() else entry.path
            if real_path in skipped:
                continue
            if os.path.isdir(real_path):
                waiting.append((f"{prefix}{entry.name}/", real_path))
            else:
                files.append(prefix + entry.name)
    return sorted(files)


def is_image(name: str) -> bool:
    """Whether a file's name has the extension of an image format that we read."""
    return _suffix(name) in SUFFIXES


def require_folder(folder: Path) -> None:
    """Raise an `InputError` unless this is a folder."""
    if folder.is_dir():
        return
    if folder.is_file() and (
        folder.suffix.lower() in _ARCHIVE_SUFFIXES or zipfile.is_zipfile(folder)
    ):
        raise InputError(f"{folder} is an archive, not a folder. Unpack it, and name the folder.")
    raise InputError(f"{folder} is not a folder.")


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _find_our_output(folder: Path, names: Collection[str]) -> set[str]:
    """Return those of a folder's entries that xaidiff wrote."""
    patterns = list(_OUTPUT_WITHOUT_RECORD)
    for record, output in _OUTPUT_BY_RECORD.items():
        if record in names and read_our_record(folder / record, output.key):
            patterns += [record, *output.patterns]
    ours = set()
    for pattern in patterns:
        ours.update(fnmatch.filter(names, pattern))
    return ours


def _explain_no_images(folder: Path, files: list[str]) -> str:
    """Return the message for a folder that has these files, but no images."""
    suffixes = {_suffix(name) for name in files} - {""}
    if suffixes & {".dcm", ".dicom"}:
        return f"{folder} holds DICOM files, which are not read. {DICOM_ADVICE}"
    if suffixes & {".parquet", ".arrow"}:
        return (
            f"{folder} holds a data set as Parquet or Arrow tables, which are not read. Save its "
            "images as files, with one subfolder a class."
        )
    if suffixes & set(_ARCHIVE_SUFFIXES):
        return f"{folder} holds no images, but archives. Unpack them first."
    message = f"{folder} holds no images such as JPEG, PNG or TIFF"
    if suffixes:
        message += f", only {', '.join(sorted(suffixes)[:_LISTED_SUFFIXES])} files"
    return f"{message}."
