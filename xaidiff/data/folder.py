"""A folder of anyone's images as a data set."""

import collections
import hashlib
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset, require_room
from xaidiff.data.labels_csv import CLASS_COLUMNS, LabelTable, read_labels
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.images.framing import Framing, frame
from xaidiff.images.pixels import image_bytes
from xaidiff.target import plain

_HELD_OUT, _MOST_HELD_OUT = 0.1, 1000  # for val, and again for test
_SPLIT = re.compile(
    r"(seg[ _-])?(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?|pred)([ _-]?set)?"
    r"|(fold|split|cv)[ _-]?\d+"
)
# Tables of labels that lie in each split's folder.
_ROBOFLOW = "_classes.csv"
_HUB = "metadata.csv"
_HUB_JSON = "metadata.jsonl"
TABLE_NAMES = (_ROBOFLOW, _HUB, _HUB_JSON)


def _unlabelled(names: list[str]) -> LabelTable:
    return LabelTable((), True, dict.fromkeys(names, ()))


def _class_level(levels: list[list[str]], expected: Collection[str]) -> int | None:
    """Of the levels of subfolders, the first at which the images part, splits and folds aside.

    A later one wins if it has the `expected` names, as in `site_a/cat/` and `site_b/cat/`.
    """
    parting = [
        level
        for level, folders in enumerate(levels)
        if len(folders) > 1 and sum(bool(_SPLIT.fullmatch(plain(each))) for each in folders) < 2
    ]
    named = [level for level in parting if set(map(plain, levels[level])) <= set(expected)]
    return next(iter(named + parting), None)


def _by_subfolder(names: list[str], expected: Collection[str]) -> LabelTable:
    """Images outside the classes' subfolders have no label."""
    paths = {name: unicodedata.normalize("NFC", name).split("/")[:-1] for name in names}
    levels = [sorted(set(each) - {None}) for each in itertools.zip_longest(*paths.values())]
    if (level := _class_level(levels, expected)) is None:
        return _unlabelled(names)
    places = {folder: (index,) for index, folder in enumerate(levels[level])}
    values = {name: places[parts[level]] for name, parts in paths.items() if len(parts) > level}
    return LabelTable(tuple(places), False, values)


def _by_tables_named(table_name: str, names: list[str], folder: Path) -> LabelTable | None:
    """The tables beside the images, joined, if each folder of images has one."""
    inside = collections.defaultdict(list)
    for name in names:
        inside[name.rpartition("/")[0]].append(name)
    if not names or not all((folder / each / table_name).is_file() for each in inside):
        return None
    tables = [read_labels(folder / each / table_name, files) for each, files in inside.items()]
    if len({(t.multilabel, t.multilabel and t.labels, t.class_column) for t in tables}) > 1:
        raise InputError(f"The files {table_name} in {folder} differ in their labels.")
    first = tables[0]
    # A small split may lack one of the classes.
    labels = first.labels if first.multilabel else sorted({n for t in tables for n in t.labels})
    places = {label: index for index, label in enumerate(labels)}
    values = {
        file: tuple(places[table.labels[index]] for index in held)
        for table in tables
        for file, held in table.values.items()
    }
    return replace(first, labels=tuple(labels), values=values)


def _by_hub_tables(names: list[str], folder: Path) -> LabelTable:
    """Such a table may hold captions or boxes instead, so one that does not fit is no error."""
    try:
        table = _by_tables_named(_HUB, names, folder)
        table = table or _by_tables_named(_HUB_JSON, names, folder)
    except InputError as error:
        return replace(_unlabelled(names), problem=str(error).rstrip("."))
    if table and not table.multilabel and table.class_column.casefold() not in CLASS_COLUMNS:
        problem = f"{_HUB} has no column 'label'. If it holds labels, name it with --labels"
        return replace(_unlabelled(names), problem=problem)
    return table or _unlabelled(names)


def label_table(
    names: list[str], labels: Path | None, folder: Path = Path(), expected: Collection[str] = ()
) -> LabelTable:
    """The labels in a given table, or else those that the folder's own layout gives.

    `expected` are a classifier's labels, as `plain` writes them.
    """
    if labels:
        return read_labels(labels, names, folder)
    table = _by_tables_named(_ROBOFLOW, names, folder) or _by_subfolder(names, expected)
    return table if table.labels else _by_hub_tables(names, folder)


def shuffled(names: Iterable[str]) -> list[str]:
    """By a hash of the name, so that the order is the same on every machine."""
    return sorted(names, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())


def split_names(names: list[str], split: str) -> list[str]:
    held = min(_MOST_HELD_OUT, max(1, round(_HELD_OUT * len(names))))
    parts = {"val": slice(held), "test": slice(held, 2 * held), "train": slice(2 * held, None)}
    return shuffled(names)[parts[split]]


def load_folder(
    folder: Path,
    split: str,
    size: int,
    channels: int,
    labels: Path | None,
    framing: Framing,
    limit: int | None,
    labelled: bool = True,
) -> Dataset:
    """The framed images, with their longer side scaled to `size`."""
    names = list_images(folder)
    table = label_table(names, labels, folder) if labelled or labels else _unlabelled(names)
    height, width = (max(1, round(size * side / max(framing.size))) for side in framing.size)
    if split == "train" and table.problem:
        tqdm.write(f"No labels were read: {table.problem}.", file=sys.stderr)
    if split == "train" and table.ignored:
        tqdm.write(f"Not used as labels: {', '.join(table.ignored)}.", file=sys.stderr)
    if split == "train" and (unlisted := sorted(set(names) - set(table.values))):
        tqdm.write(f"Left out {len(unlisted)} with no label, such as {unlisted[0]}.", sys.stderr)
    pixels, held = [], []
    chosen = split_names(list(table.values), split)[:limit]
    require_room(len(chosen), channels, size)
    noted: dict[str, str] = {}
    for name in tqdm(chosen, desc=f"Reading {split}", unit="img", leave=False, disable=None):
        try:
            framed = frame(framing.load(folder / name, quickly=True), framing, channels)
        except InputError as error:
            tqdm.write(f"Skipped {name}: {error}", file=sys.stderr)
            continue
        pixels.append(image_bytes(framed.image.resize((width, height), Image.Resampling.LANCZOS)))
        held.append(table.values[name])
        if framed.notes:
            noted[name] = " ".join(framed.notes)
    if noted:
        first = min(noted)
        tqdm.write(f"{len(noted)} {split} images have a note. {first}: {noted[first]}", sys.stderr)
    if not pixels:
        raise InputError(f"{folder} has too few readable images to give a {split} split.")
    flags = torch.zeros(len(held), len(table.labels), dtype=torch.bool)
    for row, columns in zip(flags, held, strict=True):
        row[list(columns)] = True
    return Dataset(torch.stack(pixels), flags, table.labels, table.multilabel, mirror=True)
