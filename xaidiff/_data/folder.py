"""A folder of anyone's images as a data set."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from tqdm.auto import tqdm

from xaidiff._data.dataset import Dataset, require_room
from xaidiff._data.labels_csv import LabelTable, read_labels
from xaidiff._errors import InputError
from xaidiff._images.faces import find_faces
from xaidiff._images.framing import frame
from xaidiff._images.loading import SUFFIXES, load_photo
from xaidiff._images.pixels import image_bytes

_HELD_OUT, _MOST_HELD_OUT = 0.1, 1000  # for val, and again for test
_LOOKED_AT, FACES = 16, 0.25
_SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
_CLUTTER = frozenset(("__macosx", "thumbs.db", "desktop.ini"))


def list_files(folder: Path, skip: Iterable[Path] = ()) -> list[str]:
    """Every file below the folder as a sorted relative path, less hidden files and `skip`.

    A subfolder that cannot be read stands for its files, with a slash at its end.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found: list[str] = []
    seen = {path.resolve() for path in skip}

    def wanted(parent: str, name: str) -> bool:
        clutter = name.startswith(".") or name.lower() in _CLUTTER
        return not clutter and Path(os.path.realpath(Path(parent, name))) not in seen

    def unreadable(error: OSError) -> None:
        if Path(error.filename) == folder:
            raise InputError(f"Cannot read {folder}: {error.strerror}.")
        found.append(f"{Path(error.filename).relative_to(folder).as_posix()}/")

    for parent, children, names in os.walk(folder, onerror=unreadable, followlinks=True):
        seen.add(Path(parent).resolve())
        children[:] = sorted(name for name in children if wanted(parent, name))
        here = Path(parent).relative_to(folder)
        found += [(here / name).as_posix() for name in names if wanted(parent, name)]
    return sorted(found)


def list_images(folder: Path) -> list[str]:
    names = list_files(folder)
    for name in names:
        if name.endswith("/"):
            tqdm.write(f"Skipped {name}: the folder cannot be read.", file=sys.stderr)
    names = [n for n in names if not n.endswith("/") and Path(n).suffix.lower() in SUFFIXES]
    if not names:
        raise InputError(f"{folder} holds no images.")
    return names


def face_share(photos: Sequence[Path]) -> float | None:
    """The share with a face, among a few of the files. None if none of those can be read."""
    found = []
    for path in photos[:: max(1, len(photos) // _LOOKED_AT)]:
        with contextlib.suppress(InputError):  # whoever reads them all reports a bad file
            found.append(bool(find_faces(load_photo(path).image)))
    return sum(found) / len(found) if found else None


def shows_faces(folder: Path) -> bool:
    """The detector sees a face in a few of any images, so those few do not count."""
    names = list_files(folder) if folder.is_dir() else []
    return (face_share([folder / name for name in names]) or 0) >= FACES


def _by_subfolder(names: list[str]) -> LabelTable:
    """Classes from the first level of subfolders. Other layouts, and train/val, give none."""
    classes = tuple(sorted({name.partition("/")[0] for name in names if "/" in name}))
    are_splits = sum(each.casefold() in _SPLIT_NAMES for each in classes) > 1
    if are_splits or len(classes) < 2 or not all("/" in name for name in names):
        return LabelTable((), True, {name: [] for name in names})
    values = {name: [name.startswith(f"{each}/") for each in classes] for name in names}
    return LabelTable(classes, False, values)


def label_table(names: list[str], labels: Path | None) -> LabelTable:
    return read_labels(labels, names) if labels else _by_subfolder(names)


def split_names(names: list[str], split: str) -> list[str]:
    """Shuffled by a hash of the name, so that the splits are the same on every machine."""
    shuffled = sorted(names, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    held = min(_MOST_HELD_OUT, max(1, round(_HELD_OUT * len(names))))
    parts = {"val": slice(held), "test": slice(held, 2 * held), "train": slice(2 * held, None)}
    return shuffled[parts[split]]


def load_folder(
    folder: Path,
    split: str,
    size: int,
    channels: int,
    labels: Path | None,
    framing: str,
    limit: int | None,
) -> Dataset:
    names = list_images(folder)
    table = label_table(names, labels)
    if split == "train" and table.ignored:
        tqdm.write(f"Not used as labels: {', '.join(table.ignored)}.", file=sys.stderr)
    if split == "train" and (unlisted := len(names) - len(table.values)):
        tqdm.write(f"Left out {unlisted} images that {labels} does not list.", file=sys.stderr)
    pixels, targets = [], []
    chosen = split_names(list(table.values), split)[:limit]
    require_room(len(chosen), channels, size)
    noted: dict[str, str] = {}
    for name in tqdm(chosen, desc=f"Reading {split}", unit="img", leave=False, disable=None):
        try:
            framed = frame(load_photo(folder / name), framing, size, channels)
        except InputError as error:
            tqdm.write(f"Skipped {name}: {error}", file=sys.stderr)
            continue
        pixels.append(image_bytes(framed.image))
        targets.append(table.values[name])
        if framed.notes:
            noted[name] = " ".join(framed.notes)
    if noted:
        first = min(noted)
        tqdm.write(f"{len(noted)} {split} images have a note. {first}: {noted[first]}", sys.stderr)
    if not pixels:
        raise InputError(f"{folder} has too few readable images to give a {split} split.")
    flags = torch.tensor(targets, dtype=torch.bool)
    return Dataset(torch.stack(pixels), flags, table.labels, table.multilabel, mirror=True)
