"""A table of file names and labels, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from xaidiff._errors import InputError, first_line

# The last three of each are how German, French and Spanish spreadsheets save a boolean.
_FLAGS = dict.fromkeys(("y", "yes", "t", "true", "wahr", "vrai", "verdadero"), True)
_FLAGS |= dict.fromkeys(("n", "no", "f", "false", "falsch", "faux", "falso"), False)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff\u200b]")
_CLASS_COLUMNS = frozenset(["label", "class", "category", "target"])

Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclass(frozen=True)
class LabelTable:
    labels: tuple[str, ...]
    multilabel: bool
    values: dict[str, list[bool]]  # by the file's path within the folder
    ignored: tuple[str, ...] = ()  # columns that hold no labels


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig").rstrip("\x1a\0")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [_clean(cell) for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


class _Files:
    """Finds the file that a cell means: with any slashes or case, its folder or suffix left out."""

    def __init__(self, files: Sequence[str]) -> None:
        self.exact = {_clean(file): file for file in files}
        self.loose: dict[str, set[str]] = {}
        for file in files:
            path = PurePosixPath(_clean(file).casefold())
            for key in (str(path), path.name, str(path.with_suffix("")), path.stem):
                self.loose.setdefault(key, set()).add(file)

    def matches(self, cell: str) -> set[str]:
        if cell in self.exact:
            return {self.exact[cell]}
        parts = cell.replace("\\", "/").casefold().split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((self.loose[tail] for tail in tails if tail in self.loose), set())


def _locate(text: str, files: _Files) -> tuple[list[Row], int]:
    """The rows under the delimiter that names the most files, and the column that names them."""
    best: tuple[int, list[Row], int] = (0, [], 0)
    for delimiter in ",;\t| ":
        rows = _rows(text, delimiter)
        named = {
            (index, min(files.matches(cell)))
            for _, cells in rows
            if len(cells) > 1
            for index, cell in enumerate(cells)
            if len(files.matches(cell)) == 1
        }
        for column, count in sorted(Counter(index for index, _ in named).items()):
            if count > best[0]:
                best = (count, rows, column)
    return best[1:]


def _columns(
    path: Path, header: list[str], body: list[Row], file_column: int
) -> dict[str, list[str]]:
    """The label columns by name, less row numbers and empty columns."""
    columns: dict[str, list[str]] = {}
    for index in range(max(len(cells) for _, cells in body)):
        name = header[index] if index < len(header) else ""
        values = [cells[index] if index < len(cells) else "" for _, cells in body]
        counts = len(body) > 2 and values in (
            [str(n + s) for n in range(len(body))] for s in (0, 1)
        )
        is_row_number = counts and name.casefold() not in _CLASS_COLUMNS
        if index == file_column or is_row_number or not any(values):
            continue
        if not name or name in columns:
            raise InputError(f"{path}: column {index + 1} needs a name of its own in the header.")
        columns[name] = values
    return columns


def _flag(cell: str) -> bool | None:
    try:
        number = float(cell.replace(",", ".").replace("\u2212", "-"))
        return {1.0: True, 0.0: False, -1.0: False}.get(number)
    except ValueError:
        return _FLAGS.get(cell.casefold())


def _yes_no(path: Path, name: str, values: list[str], lines: list[int]) -> list[bool]:
    for line, value in zip(lines, values, strict=True):
        if _flag(value) is None:
            raise InputError(
                f"{path}, line {line}: {name} is {value!r}, but should be yes or no (or 1 or 0)."
            )
    return [bool(_flag(value)) for value in values]


def _label_columns(path: Path, columns: dict[str, list[str]]) -> tuple[list[str], bool]:
    """The columns to learn, and whether they are yes/no labels and not one column of classes."""
    named = [name for name in columns if name.casefold() in _CLASS_COLUMNS]
    if len(named) == 1:
        return named, False
    binary = [
        name
        for name, values in columns.items()
        if sum(_flag(value) is not None for value in values) >= len(values) / 2
        and not (all(value.isdigit() for value in values) and None in map(_flag, values))
    ]
    if not binary and len(columns) != 1:
        raise InputError(f"{path} needs yes/no columns, or a column of classes called 'label'.")
    return binary or list(columns), bool(binary)


def _classes(
    path: Path, name: str, values: list[str], lines: list[int]
) -> tuple[tuple[str, ...], list[list[bool]]]:
    spellings: dict[str, str] = {}
    for line, value in zip(lines, values, strict=True):
        if not value:
            raise InputError(f"{path}, line {line}: {name} is empty.")
        if (first := spellings.setdefault(value.casefold(), value)) != value:
            raise InputError(f"{path}, line {line}: {value!r} is also spelled {first!r}. Use one.")
    classes = tuple(sorted(spellings.values()))
    return classes, [[value == each for each in classes] for value in values]


def read_labels(path: Path, names: Sequence[str]) -> LabelTable:
    """One column names files; the others are yes/no labels, or a single one holds classes."""
    files = _Files(names)
    try:
        rows, column = _locate(_text(path), files)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {first_line(error)}.") from error
    if not rows:
        raise InputError(
            f"{path} has no column that names the folder's images beside their labels."
        )
    cell = {line: cells[column] if column < len(cells) else "" for line, cells in rows}
    # A missing file must be reported, so anything that looks like a file's name starts the table.
    suffixes = tuple({PurePosixPath(name).suffix.lower() for name in names})
    start = next(
        index
        for index, (line, _) in enumerate(rows)
        if files.matches(cell[line]) or cell[line].lower().endswith(suffixes)
    )
    if start == 0:
        raise InputError(f"{path} needs a header row, such as: file,smiling")
    header = rows[start - 1][1]
    body = [
        (n, cells)
        for n, cells in rows[start:]
        if (cells != header and not cells[0].startswith("#")) or files.matches(cell[n])
    ]
    lines = [line for line, _ in body]
    for line in lines:
        if len(found := files.matches(cell[line])) != 1:
            problem = "could mean several images" if found else "is not an image in the folder"
            raise InputError(f"{path}, line {line}: {cell[line]!r} {problem}.")
    columns = _columns(path, header, body, column)
    used, multilabel = _label_columns(path, columns)
    if multilabel:
        by_label = [_yes_no(path, name, columns[name], lines) for name in used]
        labels, flags = tuple(used), [list(row) for row in zip(*by_label, strict=True)]
    else:
        labels, flags = _classes(path, used[0], columns[used[0]], lines)
    values: dict[str, list[bool]] = {}
    for line, row in zip(lines, flags, strict=True):
        (file,) = files.matches(cell[line])
        if values.setdefault(file, row) != row:
            raise InputError(f"{path}, line {line}: {file} is listed before with other labels.")
    ignored = (name for i, name in enumerate(header) if name and i != column and name not in used)
    return LabelTable(labels, multilabel, values, tuple(ignored))
