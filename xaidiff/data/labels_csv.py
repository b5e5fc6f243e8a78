"""A table of file names and labels, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PurePosixPath

from bs4 import UnicodeDammit

from xaidiff.errors import InputError, first_line
from xaidiff.target import plain

# The last three of each are how German, French and Spanish spreadsheets save a boolean.
_FLAGS = dict.fromkeys(("y", "yes", "t", "true", "wahr", "vrai", "verdadero"), True)
_FLAGS |= dict.fromkeys(("n", "no", "f", "false", "falsch", "faux", "falso"), False)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff\u200b]")
CLASS_COLUMNS = frozenset(["label", "labels", "class", "classes", "category", "target"])
_SPLIT_COLUMN = re.compile(r"(is[ _]?)(train|val|valid|test)|split|fold")
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")  # as R, sheets and pandas save it
_FILE_COLUMN = re.compile(r"(image|img)?[ _-]?(file|path)[ _-]?(name|path)?|image|img|photo|name")
_INDEX_COLUMN = re.compile(r"|#|index|row|unnamed: 0|\.\.\.1")  # as pandas, R and sheets call it
_LIST = re.compile(r"[|;\n\t]|^[\[(].*,.*[\])]$|^\d+( \d+)+$")
# Unless a byte order mark says otherwise. Statistical detectors misjudge so little text.
_ENCODINGS = ("utf-8", "cp1252", "latin-1")

Row = tuple[int, list[str]]  # a line's number, and its cells
LabelRows = tuple[tuple[str, ...], list[tuple[int, ...]]]  # the labels, and those of each row


@dataclass(frozen=True)
class LabelTable:
    labels: tuple[str, ...]
    multilabel: bool
    values: Mapping[str, tuple[int, ...]]  # each file's labels, by its path in the folder
    ignored: tuple[str, ...] = ()  # columns that hold no labels
    class_column: str = ""  # the column that the classes came from, if there is one
    problem: str = ""  # why a table that lies beside the images gave no labels


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    if re.match(r'\s*\[?\s*\{\s*"', text or ""):
        raise InputError(
            f"{path} is JSON, which is not read. Save it as CSV, with a column of file names and "
            "one of labels."
        )
    return (text or "").rstrip("\x1a\0")


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [_clean(cell) for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


class _Files:
    """Finds the file that a cell means: with any slashes or case, its folder or suffix left out."""

    def __init__(self, files: Sequence[str], home: str = "") -> None:
        """`home` is the subfolder that holds the table, whose names may start from there."""
        self.exact = {_clean(file): file for file in files}
        self.suffixes = tuple({PurePosixPath(file).suffix.lower() for file in files})
        self.loose: dict[str, set[str]] = {}
        self.beside: dict[str, set[str]] = {}
        for file in files:
            if home and file.startswith(f"{home}/"):
                near = PurePosixPath(_clean(file.removeprefix(f"{home}/")).casefold())
                for key in (str(near), str(near.with_suffix(""))):
                    self.beside.setdefault(key, set()).add(file)
            path = PurePosixPath(_clean(file).casefold())
            for key in (str(path), path.name, str(path.with_suffix("")), path.stem):
                self.loose.setdefault(key, set()).add(file)

    def has_suffix(self, cell: str) -> bool:
        return cell.lower().endswith(self.suffixes)

    def matches(self, cell: str) -> set[str]:
        parts = cell.replace("\\", "/").casefold().removeprefix("./").split("/")
        beside = self.beside.get("/".join(parts), set())
        if cell in self.exact:
            return {self.exact[cell]} | beside
        if beside:
            return beside
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((self.loose[tail] for tail in tails if tail in self.loose), set())


def _split(text: str, files: _Files) -> list[Row]:
    """The rows under the delimiter that names the most files. There are none if none does."""
    tables = (_rows(text, delimiter) for delimiter in ",;\t| ")
    rows = max(tables, key=lambda rows: max(map(len, _named(rows, files).values()), default=0))
    return rows if _named(rows, files) else []


def _named(rows: list[Row], files: _Files) -> dict[int, set[str]]:
    """The files that each column names."""
    named: dict[int, set[str]] = {}
    for _, cells in rows:
        for index, cell in enumerate(cells if len(cells) > 1 else ()):
            if len(found := files.matches(cell)) == 1:
                named.setdefault(index, set()).update(found)
    return named


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _first_row(rows: list[Row], column: int, files: _Files) -> int:
    """A missing file must be reported, so anything that looks like a file's name starts a table."""
    cells = (_cell(cells, column) for _, cells in rows)
    return next(i for i, cell in enumerate(cells) if files.matches(cell) or files.has_suffix(cell))


def _file_column(path: Path, rows: list[Row], files: _Files) -> int:
    """Where files are called 0.png, 1.png and so on, any column of numbers could name them."""
    named = _named(rows, files)
    most = max(sorted(named), key=lambda column: len(named[column]))
    start = _first_row(rows, most, files)
    header, body = rows[start - 1][1] if start else [], [cells for _, cells in rows[start:]]

    def title(column: int) -> str:
        return _cell(header, column).casefold()

    def spelled_out(column: int) -> bool:
        return 2 * sum(files.has_suffix(_cell(cells, column)) for cells in body) > len(body)

    def is_index(column: int) -> bool:
        return bool(_INDEX_COLUMN.fullmatch(title(column)))

    def is_titled(column: int) -> bool:
        return bool(_FILE_COLUMN.fullmatch(title(column)))

    def meaning(column: int) -> list[set[str]]:
        return [files.matches(_cell(cells, column)) for cells in body]

    columns = [
        column
        for column in range(max(map(len, body)))
        if 2 * len(named.get(column, ())) > len(named[most])
        or (spelled_out(column) and (column in named or is_titled(column) or is_index(most)))
    ]
    for prefer in (
        lambda column: title(column) not in CLASS_COLUMNS,
        lambda column: not all(_is_flag(_cell(cells, column)) for cells in body),
        spelled_out,
        is_titled,
        lambda column: not is_index(column),
    ):
        columns = list(filter(prefer, columns)) or columns
    if any(meaning(column) != meaning(columns[0]) for column in columns):
        titles = " and ".join(repr(_cell(header, column)) for column in columns)
        raise InputError(
            f"{path}: the columns {titles} could each name the images. Call the right one 'file', "
            "or write its names with their extensions."
        )
    return columns[0]


def _header(path: Path, above: list[Row], file_column: int) -> list[str]:
    """The last row above the table, unless the one before it is as full: a row of units."""
    line, last = above[-1]
    if len(above) > 1 and not _FILE_COLUMN.fullmatch(_cell(last, file_column).casefold()):
        before = above[-2][1]
        if _cell(before, file_column) and sum(map(bool, before)) >= max(2, sum(map(bool, last))):
            raise InputError(f"{path}, line {line}: this names no image. Remove the row.")
    return last


def _columns(
    path: Path, header: list[str], body: list[Row], file_column: int
) -> dict[str, list[str]]:
    """The label columns by name, less row numbers and empty columns."""
    columns: dict[str, list[str]] = {}
    for index in range(max(len(cells) for _, cells in body)):
        name, values = _cell(header, index), [_cell(cells, index) for _, cells in body]
        counts = len(body) > 2 and values in (
            [str(n + s) for n in range(len(body))] for s in (0, 1)
        )
        is_row_number = counts and name.casefold() not in CLASS_COLUMNS
        # Sorted or sampled by pandas, the index is any whole numbers, each once.
        is_index = _INDEX_COLUMN.fullmatch(name.casefold()) and all(map(str.isdecimal, values))
        is_index = is_index and len(set(values)) == len(values) and not all(map(_is_flag, values))
        is_empty = not any(values) and name.casefold() not in CLASS_COLUMNS
        if index == file_column or is_row_number or is_index or is_empty:
            continue
        if not name or name in columns:
            raise InputError(f"{path}: column {index + 1} needs a name of its own in the header.")
        columns[name] = values
    return columns


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _flag(cell: str) -> bool | None:
    number = _number(cell)
    if number is None:
        return _FLAGS.get(cell.casefold())
    return {1.0: True, 0.0: False, -1.0: False}.get(number)


def _is_flag(cell: str) -> bool:
    return _flag(cell) is not None


def _is_three_way(values: list[str]) -> bool:
    return {-1, 0} <= set(map(_number, values)) and all(map(_is_flag, values))


def _is_yes_no(values: list[str]) -> bool:
    """Whether a column means yes or no, perhaps with a few doubtful cells."""
    distinct = {value.casefold() for value in values if value}
    if all(re.fullmatch(r"[-\u2212]?\d+", value) for value in values):
        return all(map(_is_flag, values)) and not _is_three_way(values)
    letters = len(distinct) > 1 and all(len(value) == 1 and value.isalpha() for value in distinct)
    if letters and not any({*pair} <= distinct for pair in ("yn", "tf")):  # F/M and N/T are classes
        return False
    return 2 * sum(map(_is_flag, values)) >= len(values) and not _is_three_way(values)


def _yes_no(path: Path, name: str, values: list[str], lines: list[int]) -> list[bool]:
    for line, value in zip(lines, values, strict=True):
        if _flag(value) is None:
            raise InputError(
                f"{path}, line {line}: {name} is {value!r}, but should be yes or no (or 1 or 0)."
            )
    return [bool(_flag(value)) for value in values]


def _label_columns(path: Path, columns: dict[str, list[str]]) -> tuple[list[str], bool]:
    """The columns to learn, and whether they are yes/no labels and not one column of classes."""
    named = [name for name in columns if name.casefold() in CLASS_COLUMNS]
    if len(named) == 1:
        return named, False
    columns = {k: v for k, v in columns.items() if not _SPLIT_COLUMN.fullmatch(k.casefold())}
    binary = [name for name, values in columns.items() if _is_yes_no(values)]
    for name, values in columns.items():
        if _is_three_way(values) and len(columns) > 1:
            raise InputError(
                f"{path}: {name} has both -1 and 0, so it is not plainly yes or no. Use one of "
                "them for no, or call the column 'label' if it holds classes."
            )
    if not binary and len(columns) != 1:
        raise InputError(f"{path} needs yes/no columns, or a column of classes called 'label'.")
    return binary or list(columns), bool(binary)


def _classes(path: Path, name: str, values: list[str], lines: list[int]) -> LabelRows:
    spellings: dict[object, str] = {}
    for line, value in zip(lines, values, strict=True):
        if (key := " ".join(plain(value).split())) in _MISSING:
            raise InputError(f"{path}, line {line}: {name} is empty or missing ({value!r}).")
        number, word = _number(key), key.strip(".*`") or key
        first = spellings.setdefault(word if number is None else number, value)
        if first != value:
            raise InputError(f"{path}, line {line}: {value!r} is also spelled {first!r}. Use one.")
    places = {each: (index,) for index, each in enumerate(sorted(spellings.values()))}
    _refuse_lists(path, places.keys(), values, lines)
    return tuple(places), [places[value] for value in values]


def _refuse_lists(path: Path, classes: Set[str], values: list[str], lines: list[int]) -> None:
    """Commas and spaces also occur in one name, so they count only between known classes."""
    for line, value in zip(lines, values, strict=True):
        by_comma, by_space = set(re.split(r"\s*[,+/&]\s*", value)), set(value.split())
        joins_known = len(by_comma) > 1 and not by_comma.isdisjoint(classes)
        if joins_known or (len(by_space) > 1 and by_space <= classes) or _LIST.search(value):
            raise InputError(
                f"{path}, line {line}: {value!r} holds several labels. Give each label a column "
                "of its own, with 1 or 0."
            )


def read_labels(path: Path, names: Sequence[str], folder: Path | None = None) -> LabelTable:
    """One column names files; the others are yes/no labels, or a single one holds classes.

    `names` are the images' paths in `folder`.
    """
    home = ""
    if folder and folder.resolve() in path.parent.resolve().parents:
        home = path.parent.resolve().relative_to(folder.resolve()).as_posix()
    files = _Files(names, home)
    try:
        rows = _split(_text(path), files)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {first_line(error)}.") from error
    if not rows:
        raise InputError(
            f"{path} has no column that names the folder's images beside their labels."
        )
    column = _file_column(path, rows, files)
    cell = {line: _cell(cells, column) for line, cells in rows}
    start = _first_row(rows, column, files)
    if start == 0:
        raise InputError(f"{path} needs a header row, such as: file,smiling")
    header = _header(path, rows[:start], column)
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
        labels = tuple(used)
        flags = [tuple(compress(range(len(used)), row)) for row in zip(*by_label, strict=True)]
    else:
        labels, flags = _classes(path, used[0], columns[used[0]], lines)
    values: dict[str, tuple[int, ...]] = {}
    for line, row in zip(lines, flags, strict=True):
        (file,) = files.matches(cell[line])
        if values.setdefault(file, row) != row:
            raise InputError(f"{path}, line {line}: {file} is listed before with other labels.")
    ignored = (name for i, name in enumerate(header) if name and i != column and name not in used)
    return LabelTable(labels, multilabel, values, tuple(ignored), "" if multilabel else used[0])
