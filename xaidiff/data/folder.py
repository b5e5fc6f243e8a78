"""Reading a user's folder of images as a data set: its labels, its splits and its pixels.

`label_table` takes the labels from the first of these that gives any:

1. A CSV table that the user names with `--labels`.
2. A `_classes.csv` in each folder of images, as the service Roboflow exports them.
3. The subfolders' names, as in `cat/1.jpg` or `train/cat/1.jpg`.
4. A `metadata.csv` in each folder of images, as in data sets on the Hugging Face Hub.

Otherwise the images are unlabelled, which is enough to train a generative model. The folder's own
splits are not used: we split all its images by a hash of their names.

An image's *name* is its path inside the folder, with forward slashes. Names of labels are compared
after `normalise_text`, which drops differences of case and of Unicode form.

The labels are returned as a `LabelTable`. Its `labels` has their names, and its `values` maps each
image's name to the indices of that image's labels. It is `multilabel` if the labels are independent
yes/no questions. Otherwise they are competing classes, and `class_column` names the CSV column that
held them. `ignored` lists unused columns, and `problem` says why a CSV file gave no labels.
Its `groups` has the values of the columns by which the user wants to group the images, such as sex.
"""

import collections
import hashlib
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.csv_columns import CLASS_COLUMNS
from xaidiff.data.dataset import Dataset, require_memory_for_images
from xaidiff.data.labels_csv import LabelTable, read_labels
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.images.framing import Framing, frame
from xaidiff.images.pixels import image_to_uint8
from xaidiff.target import normalise_text


@dataclass(frozen=True)
class SplitConfig:
    """The size of a folder's val split. The test split is as large, and the rest is train."""

    # The fraction of the images that the val split gets.
    held_out_share: float = 0.1
    # The most images that the val split gets.
    max_held_out: int = 1000


SPLITS = SplitConfig()

# Subfolders that stand for a split or a fold, and so for no class: "train", "seg_test", "fold_1".
_SPLIT_FOLDER = re.compile(
    r"(seg[ _-])?(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?|pred)([ _-]?set)?"
    r"|(fold|split|cv)[ _-]?\d+"
)
_ROBOFLOW_TABLE = "_classes.csv"
_HUB_TABLE = "metadata.csv"
# JSON is not read. We look for it only to tell the user so.
_HUB_JSON_TABLE = "metadata.jsonl"
# The tables of labels that may lie among the images.
TABLE_NAMES = (_ROBOFLOW_TABLE, _HUB_TABLE, _HUB_JSON_TABLE)


def load_folder(
    folder: Path,
    split: str,
    *,
    size: int,
    channels: int,
    labels: Path | None,
    framing: Framing,
    limit: int | None,
    labelled: bool = True,
) -> Dataset:
    """Load one split of a folder into memory. Unreadable images are skipped, with a message.

    Args:
        folder: The folder of images.
        split: "train", "val" or "test".
        size: The longer side of the loaded images, in pixels. Their aspect ratio is that of
            `framing.size`, the height and width of the classifier's input.
        channels: 1 for grey, or 3 for RGB.
        labels: A CSV table of labels, if the user named one.
        framing: How each photo is cropped, aligned and resized into a classifier's input.
        limit: The most images to read.
        labelled: Whether to look for labels in the folder itself, if `labels` is None.

    Raises:
        InputError: If the labels are unusable, or the split is empty or does not fit in memory.
    """
    all_names = list_images(folder)
    table = label_table(all_names, labels, folder) if labelled or labels else _unlabelled(all_names)
    if split == "train":  # so that it is said once, and not for every split
        _report_unused(table, all_names)

    names = split_names(list(table.values), split)[:limit]
    require_memory_for_images(len(names), channels, size)
    pixels_by_name = _read_images(folder, names, split, framing, size=size, channels=channels)
    if not pixels_by_name:
        raise InputError(f"{folder} has too few readable images to give a {split} split.")

    targets = torch.zeros(len(pixels_by_name), len(table.labels), dtype=torch.bool)
    for row, name in enumerate(pixels_by_name):
        targets[row, list(table.values[name])] = True
    pixels = torch.stack(list(pixels_by_name.values()))
    # `mirror` lets training flip the images horizontally.
    return Dataset(pixels, targets, table.labels, table.multilabel, mirror=True)


def shuffle_by_hash(names: Iterable[str]) -> list[str]:
    """Return the names in an order that looks random, but is the same on every machine."""
    return sorted(names, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())


def split_names(names: list[str], split: str) -> list[str]:
    """Return those of the names that belong to the split "train", "val" or "test"."""
    held_out = max(1, round(SPLITS.held_out_share * len(names)))
    held_out = min(SPLITS.max_held_out, held_out)
    ranges = {
        "val": slice(0, held_out),
        "test": slice(held_out, 2 * held_out),
        "train": slice(2 * held_out, None),
    }
    return shuffle_by_hash(names)[ranges[split]]


def label_table(
    names: list[str],
    labels: Path | None,
    folder: Path = Path(),
    expected: Collection[str] = (),
    groups: Sequence[str] = (),
) -> LabelTable:
    """Find the labels of a folder's images, in the order that the module's docstring gives.

    Args:
        names: The images' paths inside the folder.
        labels: A CSV table of labels, if the user named one.
        folder: The folder of images.
        expected: A classifier's labels, after `normalise_text`. They help to choose between several
            levels of subfolders.
        groups: The titles of columns to read as groups. The table that has them is then the first
            source of labels, and the subfolders are the second.
    """
    if groups:
        return _table_with_groups(names, labels, folder, expected, groups)
    if labels:
        return read_labels(labels, names, folder)
    table = _join_tables(_ROBOFLOW_TABLE, names, folder) or _labels_from_subfolders(names, expected)
    if table.labels:
        return table
    return _labels_from_hub_tables(names, folder)


def _table_with_groups(
    names: list[str],
    labels: Path | None,
    folder: Path,
    expected: Collection[str],
    groups: Sequence[str],
) -> LabelTable:
    """Read the groups from a table, and the labels from it too, or else from the subfolders."""
    table: LabelTable | None
    if labels:
        table = read_labels(labels, names, folder, groups, expected)
    else:
        table = _join_tables(_ROBOFLOW_TABLE, names, folder, groups, expected)
        table = table or _join_tables(_HUB_TABLE, names, folder, groups, expected)
    if table is None:
        raise InputError(
            f"To group the images by {groups[0]!r}, name a CSV table that has that column and "
            "their file names, with --labels (labels=)."
        )
    if table.labels:
        return table
    by_subfolder = _labels_from_subfolders(names, expected)
    if any(normalise_text(label) in expected for label in by_subfolder.labels):
        return replace(by_subfolder, ignored=table.ignored, groups=table.groups)
    source = labels or "the folder's table"
    return replace(table, problem=f"no subfolder and no column of {source} names a label")


def _unlabelled(names: list[str], problem: str = "") -> LabelTable:
    """Return a table that lists every image, with no labels."""
    return LabelTable(labels=(), multilabel=True, values=dict.fromkeys(names, ()), problem=problem)


def _labels_from_subfolders(names: list[str], expected: Collection[str]) -> LabelTable:
    """Take one level of subfolders as the classes. Images above that level are left out."""
    folders_by_name = {name: unicodedata.normalize("NFC", name).split("/")[:-1] for name in names}
    levels = [
        sorted(set(folders_at_level) - {None})
        for folders_at_level in itertools.zip_longest(*folders_by_name.values())
    ]
    level = _choose_class_level(levels, expected)
    if level is None:
        return _unlabelled(names)
    classes = tuple(levels[level])
    index_by_class = {label: index for index, label in enumerate(classes)}
    values = {
        name: (index_by_class[folders[level]],)
        for name, folders in folders_by_name.items()
        if len(folders) > level
    }
    return LabelTable(classes, multilabel=False, values=values)


def _choose_class_level(levels: list[list[str]], expected: Collection[str]) -> int | None:
    """Return the depth at which the subfolders are classes, given the names at each depth.

    By default it is the first depth that has several subfolders, unless those are splits such as
    train/ and test/. A deeper one is preferred if all its names are among the classifier's labels
    (`expected`), as with `site_a/cat/` and `site_b/dog/`.
    """
    candidates = []
    for level, folders in enumerate(levels):
        splits = [folder for folder in folders if _SPLIT_FOLDER.fullmatch(normalise_text(folder))]
        if len(folders) > 1 and len(splits) < 2:
            candidates.append(level)
    for level in candidates:
        if all(normalise_text(folder) in expected for folder in levels[level]):
            return level
    return candidates[0] if candidates else None


def _labels_from_hub_tables(names: list[str], folder: Path) -> LabelTable:
    """Read the metadata.csv files, which follow the Hugging Face Hub's convention.

    They may hold captions or bounding boxes and no labels, so an unusable one is no error.
    """
    try:
        table = _join_tables(_HUB_TABLE, names, folder)
        if table is None:
            table = _join_tables(_HUB_JSON_TABLE, names, folder)
    except InputError as error:
        return _unlabelled(names, problem=str(error).rstrip("."))
    if table is None:
        return _unlabelled(names)
    # `CLASS_COLUMNS` has the usual titles for a column of classes, such as "label" and "category".
    if not table.multilabel and table.class_column.casefold() not in CLASS_COLUMNS:
        problem = f"{_HUB_TABLE} has no column 'label'. If it holds labels, name it with --labels"
        return _unlabelled(names, problem)
    return table


def _join_tables(
    table_name: str,
    names: list[str],
    folder: Path,
    groups: Sequence[str] = (),
    expected: Collection[str] = (),
) -> LabelTable | None:
    """Join the tables of this name that lie beside the images, or return None if one is missing."""
    names_by_table = collections.defaultdict(list)
    for name in names:
        subfolder = name.rpartition("/")[0]
        names_by_table[folder / subfolder / table_name].append(name)
    if not names or not all(path.is_file() for path in names_by_table):
        return None
    tables = [
        read_labels(path, its_names, groups=groups, expected=expected)
        for path, its_names in names_by_table.items()
    ]

    first = tables[0]
    if not all(_have_same_columns(first, table) for table in tables):
        raise InputError(f"The files {table_name} in {folder} differ in their labels.")
    labels = first.labels
    if not first.multilabel:  # a small split may lack one of the classes
        labels = tuple(sorted(set().union(*(table.labels for table in tables))))

    index_by_label = {label: index for index, label in enumerate(labels)}
    values = {}
    group_columns: dict[str, dict[str, str]] = {}
    for table in tables:
        for name, indices in table.values.items():
            values[name] = tuple(index_by_label[table.labels[index]] for index in indices)
        for title, value_by_name in table.groups.items():
            group_columns.setdefault(title, {}).update(value_by_name)
    return replace(first, labels=labels, values=values, groups=group_columns)


def _have_same_columns(first: LabelTable, second: LabelTable) -> bool:
    """Whether two tables have the same yes/no columns, or the same column of classes."""
    if first.multilabel != second.multilabel:
        return False
    if first.multilabel:
        return first.labels == second.labels
    return first.class_column == second.class_column


def _read_images(
    folder: Path, names: list[str], split: str, framing: Framing, *, size: int, channels: int
) -> dict[str, torch.Tensor]:
    """Return each readable image by name, as a uint8 tensor of shape (channels, height, width)."""
    height, width = (max(1, round(size * side / max(framing.size))) for side in framing.size)
    pixels_by_name = {}
    notes_by_name = {}  # remarks such as that no face was found
    for name in tqdm(names, desc=f"Reading {split}", unit="img", leave=False, disable=None):
        try:
            # `quickly` lets a large JPEG be decoded at a fraction of its size. `frame` then crops,
            # aligns and resizes the photo.
            photo = framing.load(folder / name, quickly=True)
            framed = frame(photo, framing, channels)
        except InputError as error:
            _warn(f"Skipped {name}: {error}")
            continue
        image = framed.image.resize((width, height), Image.Resampling.LANCZOS)
        pixels_by_name[name] = image_to_uint8(image)
        if framed.notes:
            notes_by_name[name] = " ".join(framed.notes)
    if notes_by_name:
        first = min(notes_by_name)
        _warn(f"{len(notes_by_name)} {split} images have a note. {first}: {notes_by_name[first]}")
    return pixels_by_name


def _report_unused(table: LabelTable, names: list[str]) -> None:
    """Tell the user of any table, column or image that is not used."""
    if table.problem:
        _warn(f"No labels were read: {table.problem}.")
    if table.ignored:
        _warn(f"Not used as labels: {', '.join(table.ignored)}.")
    without_label = sorted(set(names) - set(table.values))
    if without_label:
        _warn(f"Left out {len(without_label)} with no label, such as {without_label[0]}.")


def _warn(message: str) -> None:
    """Print to stderr, without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)
