"""The output folder of an evaluation, which scores edits of images.

    summary.json     the figures, with their intervals
    results.csv      one row for each original
    edited/NAME.png  each scored edit, as the classifier saw it

`edited/` is flat and holds nothing else, so that a tool for FID can read it. The PNGs wait in a
temporary folder until the evaluation ends, and then the output changes as a whole. Each carries a
mark, by which a later evaluation knows that it may replace it.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from xaidiff.errors import InputError
from xaidiff.evaluation.pairs import flat_stem
from xaidiff.evaluation.record import Evaluation, Row
from xaidiff.io.files import PathLike, check_folder, json_bytes
from xaidiff.io.output import (
    check_overwrite,
    lock_folder,
    read_our_record,
    replace_files,
    starts_with_mark,
)
from xaidiff.io.tables import csv_bytes

SUMMARY_FILE = "summary.json"
TABLE_FILE = "results.csv"
EDITS_FOLDER = "edited"

_PNG_MARK = "xaidiff evaluate"
# What some file system forbids in a name, and a first dot, which would hide the file.
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f<>:"\\|?*]|^\.')
# File systems allow 255 bytes, and a number and the extension may follow.
_MAX_STEM_BYTES = 200


def earlier_edits(out: Path) -> list[str]:
    """Return the PNGs that an earlier evaluation left in a folder, as relative paths.

    Raises:
        InputError: If a file that is no part of an earlier evaluation is in the way.
    """
    check_folder(out / EDITS_FOLDER)
    entries = (out / EDITS_FOLDER).glob("[!.]*")
    edits = sorted(f"{EDITS_FOLDER}/{path.name}" for path in entries)
    ours = set()
    if read_our_record(out / SUMMARY_FILE, "flip_rate", "intervals"):
        ours = {SUMMARY_FILE, TABLE_FILE}
        ours.update(name for name in edits if _is_our_png(out / name))
    check_overwrite(out, [SUMMARY_FILE, TABLE_FILE], ours, "evaluation")
    if others := [name for name in edits if name not in ours]:
        raise InputError(
            f"{out / others[0]} is no part of an earlier evaluation, and {out / EDITS_FOLDER} may "
            "hold only the scored edits. Move it, or choose another folder."
        )
    return edits


def _is_our_png(path: Path) -> bool:
    return path.is_file() and starts_with_mark(path, _PNG_MARK)


class _FilesOnDisk(Mapping[str, bytes]):
    """The content of some files in a folder, each of which is read when it is asked for."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder = folder
        self._names = dict.fromkeys(names)

    def __getitem__(self, name: str) -> bytes:
        if name not in self._names:
            raise KeyError(name)
        return (self._folder / name).read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class OutputFolder:
    """Collects an evaluation's files, and saves them. `open_output` makes one."""

    def __init__(self, out: Path, temporary: Path) -> None:
        self._out = out
        self._temporary = temporary
        self._edits_folder = Path(os.path.realpath(out / EDITS_FOLDER))
        self._files: dict[str, str] = {}  # by lower-case name, since a file system may ignore case
        (temporary / EDITS_FOLDER).mkdir()

    def refuse_as_input(self, source: object) -> None:
        """Raise an `InputError` if this image is a file that saving would replace."""
        if not isinstance(source, str | os.PathLike):
            return
        if Path(os.path.realpath(os.path.expanduser(source))).parent == self._edits_folder:
            raise InputError(
                f"That would replace {os.fspath(source)}, which is an input. Choose another folder."
            )

    def add_edit(self, name: str, image: Image.Image) -> str:
        """Keep the edit of the original of this name, and return its path in the output."""
        stem_bytes = flat_stem(name).encode(errors="replace")[:_MAX_STEM_BYTES]
        stem = _UNSAFE_IN_NAME.sub("_", stem_bytes.decode(errors="ignore"))
        file = f"{EDITS_FOLDER}/{stem}.png"
        number = 1
        while file.casefold() in self._files:
            number += 1
            file = f"{EDITS_FOLDER}/{stem}-{number}.png"
        self._files[file.casefold()] = file

        mark = PngInfo()
        mark.add_text("Software", _PNG_MARK)
        image.save(self._temporary / file, pnginfo=mark)
        return file

    def save(self, evaluation: Evaluation) -> None:
        """Replace any earlier evaluation in the folder with this one."""
        columns = [column.name for column in fields(Row)]
        table = csv_bytes(columns, (row.values() for row in evaluation.rows))
        (self._temporary / TABLE_FILE).write_bytes(table)
        (self._temporary / SUMMARY_FILE).write_bytes(json_bytes(evaluation.summary))
        names = [*self._files.values(), TABLE_FILE, SUMMARY_FILE]
        # The folder is checked again, since the user may have put a file there in the meantime.
        replace_files(self._out, _FilesOnDisk(self._temporary, names), earlier_edits(self._out))


@contextlib.contextmanager
def open_output(out: PathLike) -> Iterator[OutputFolder]:
    """Lock a folder for an evaluation, after checking that no user's file is in the way."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise InputError(f"out must be a folder's path, not {out!r}.")
    folder = Path(out).expanduser()
    with lock_folder(folder), tempfile.TemporaryDirectory(prefix="xaidiff-") as temporary:
        earlier_edits(folder)
        yield OutputFolder(folder, Path(temporary))
