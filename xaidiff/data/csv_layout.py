"""Finding the layout of a user's CSV table of labels: its header, its rows, and each row's image.

This is the first step of `labels_csv.read_labels`. Nothing about the file is declared, but we know
which images are in the user's folder, and use that to settle each question:

1. The delimiter is the one with which some column names the most images.
2. The *file column* is the column that holds the images' file names.
3. The data starts at the first row that names an image. The header is the row above, and any
   titles or comments before that are ignored.

Where a question stays open, we raise an `InputError` rather than guess.
"""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from xaidiff.data.csv_columns import CLASS_COLUMNS, INDEX_COLUMN, cell_at, is_yes_or_no
from xaidiff.errors import InputError, first_line

# These are tried in turn, unless a byte order mark says otherwise. A statistical detector of
# encodings would often be wrong on a file as short as these.
_ENCODINGS = ("utf-8", "cp1252", "latin-1")
_DELIMITERS = ",;\t| "
# The first bytes of a zip archive, as .xlsx and .ods files are, and of an .xls file.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'\s*\[?\s*\{\s*"')
# A terminal's colour codes, null characters, byte order marks and zero-width spaces.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff\u200b]")
# The usual titles of a file column, in lower case.
_FILE_TITLE = re.compile(r"(image|img)?[ _-]?(file|path)[ _-]?(name|path)?|image|img|photo|name")


class Row(NamedTuple):
    """A row of the table that is not empty."""

    line: int  # its line in the file, from 1, for error messages
    cells: list[str]


class Sheet(NamedTuple):
    """A table whose layout is known."""

    header: list[str]
    rows: list[Row]  # the rows of data
    file_column: int
    files: list[str]  # the image that each of those rows names, as its path in the folder


class FileMatcher:
    """Finds the images that a cell may mean.

    A cell may use backslashes or another case, leave out the folder or the extension, or have more
    folders in front, as an absolute path from another machine does.

    Args:
        files: The images' paths inside their folder, with forward slashes.
        table_subfolder: The subfolder in which the table lies, if any. A cell may also be a path
            from there.
    """

    def __init__(self, files: Sequence[str], table_subfolder: str = "") -> None:
        self._suffixes = tuple({PurePosixPath(file).suffix.lower() for file in files})
        self._by_exact_path = {_clean(file): file for file in files}
        # The keys of these two are in lower case, both with the extension and without.
        self._by_path_or_name: dict[str, set[str]] = defaultdict(set)
        self._by_path_from_table: dict[str, set[str]] = defaultdict(set)
        table_prefix = f"{table_subfolder}/"
        for file in files:
            path = PurePosixPath(_clean(file).casefold())
            for key in (str(path), str(path.with_suffix("")), path.name, path.stem):
                self._by_path_or_name[key].add(file)
            if table_subfolder and file.startswith(table_prefix):
                path = PurePosixPath(_clean(file.removeprefix(table_prefix)).casefold())
                for key in (str(path), str(path.with_suffix(""))):
                    self._by_path_from_table[key].add(file)

    def has_image_suffix(self, cell: str) -> bool:
        """Whether a cell ends in an extension that some image in the folder has."""
        return cell.lower().endswith(self._suffixes)

    def matches(self, cell: str) -> set[str]:
        """Return the images that a cell may mean. There are several if it is ambiguous."""
        path = cell.replace("\\", "/").casefold().removeprefix("./")
        from_table = self._by_path_from_table.get(path, set())
        if cell in self._by_exact_path:
            return {self._by_exact_path[cell]} | from_table
        if from_table:
            return from_table
        # Drop leading folders, one at a time, until something matches.
        parts = path.split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if tail in self._by_path_or_name:
                return self._by_path_or_name[tail]
        return set()


def read_sheet(path: Path, matcher: FileMatcher) -> Sheet:
    """Read a CSV file, and find its layout.

    Raises:
        InputError: If it is no CSV file, has no header or no clear file column, or has a row of
            data that does not name exactly one image.
    """
    try:
        rows = _parse_with_best_delimiter(_read_text(path), matcher)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {first_line(error)}.") from error
    images_by_column = _images_by_column(rows, matcher)
    if not images_by_column:
        raise InputError(
            f"{path} has no column that names the folder's images beside their labels."
        )
    file_column = _find_file_column(path, rows, images_by_column, matcher)
    start = _first_data_row(rows, file_column, matcher)
    header = _find_header(path, rows[:start], file_column)
    if _is_celeba_layout(rows, start):
        header = ["", *header]

    data_rows = []
    files: list[str] = []
    for row in rows[start:]:
        cell = cell_at(row.cells, file_column)
        matches = matcher.matches(cell)
        is_comment_or_header = row.cells[0].startswith("#") or row.cells == header
        if is_comment_or_header and not matches:
            continue
        if len(matches) != 1:
            problem = "could mean several images" if matches else "is not an image in the folder"
            raise InputError(f"{path}, line {row.line}: {cell!r} {problem}.")
        data_rows.append(row)
        files.extend(matches)
    return Sheet(header, data_rows, file_column, files)


def _read_text(path: Path) -> str:
    """Decode the file. A workbook or a JSON file gets an error that says what it is."""
    from bs4 import UnicodeDammit

    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if _JSON_START.match(text):
        raise InputError(
            f"{path} is JSON, which is not read. Save it as CSV, with a column of file names and "
            "one of labels."
        )
    return text.rstrip("\x1a\0")  # the end-of-file mark of DOS, and padding


def _clean(text: str) -> str:
    """Drop invisible characters and surrounding spaces, and write accents in one Unicode form."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


def _parse_with_best_delimiter(text: str, matcher: FileMatcher) -> list[Row]:
    """Return the rows under the delimiter with which one column names the most images."""

    def images_in_best_column(rows: list[Row]) -> int:
        return max(map(len, _images_by_column(rows, matcher).values()), default=0)

    return max((_parse(text, delimiter) for delimiter in _DELIMITERS), key=images_in_best_column)


def _parse(text: str, delimiter: str) -> list[Row]:
    """Split the text into rows of cleaned cells, less the empty rows."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for raw_cells in reader:
        cells = [_clean(cell) for cell in raw_cells]
        if any(cells):
            rows.append(Row(reader.line_num, cells))
    return rows


def _images_by_column(rows: list[Row], matcher: FileMatcher) -> dict[int, set[str]]:
    """Return the images that each column names without ambiguity, for those that name any."""
    images: dict[int, set[str]] = {}
    for row in rows:
        if len(row.cells) < 2:  # it has no room for a label, so the delimiter may be wrong
            continue
        for column, cell in enumerate(row.cells):
            matches = matcher.matches(cell)
            if len(matches) == 1:
                images.setdefault(column, set()).update(matches)
    return images


def _first_data_row(rows: list[Row], file_column: int, matcher: FileMatcher) -> int:
    """Return the index of the first row whose file cell names an image, or looks as if it did.

    A cell looks so if it ends in an image's extension. Such a row counts as data, so that its
    missing image is reported, and the row is not mistaken for the header.
    """
    cells = (cell_at(row.cells, file_column) for row in rows)
    return next(
        index
        for index, cell in enumerate(cells)
        if matcher.matches(cell) or matcher.has_image_suffix(cell)
    )


def _find_file_column(
    path: Path, rows: list[Row], images_by_column: dict[int, set[str]], matcher: FileMatcher
) -> int:
    """Return the column that names the images.

    It is not simply the one that names the most. If the images are called 0.png, 1.png and so on,
    then row numbers and numbered classes seem to name them too.
    """
    fullest_column = max(sorted(images_by_column), key=lambda column: len(images_by_column[column]))
    start = _first_data_row(rows, fullest_column, matcher)
    header = rows[start - 1].cells if start > 0 else []
    data_rows = rows[start:]

    def title(column: int) -> str:
        return cell_at(header, column).casefold()

    def cells(column: int) -> list[str]:
        return [cell_at(row.cells, column) for row in data_rows]

    def mostly_has_suffixes(column: int) -> bool:
        return 2 * sum(map(matcher.has_image_suffix, cells(column))) > len(data_rows)

    def has_file_title(column: int) -> bool:
        return bool(_FILE_TITLE.fullmatch(title(column)))

    def has_index_title(column: int) -> bool:
        """Whether the title is one for row numbers, such as "index", "#" or none at all."""
        return bool(INDEX_COLUMN.fullmatch(title(column)))

    def is_candidate(column: int) -> bool:
        image_count = len(images_by_column.get(column, ()))
        if 2 * image_count > len(images_by_column[fullest_column]):
            return True
        # A column of file names stays in the running even if most of its images are missing, so
        # that those are reported.
        is_plausible = image_count > 0 or has_file_title(column) or has_index_title(fullest_column)
        return is_plausible and mostly_has_suffixes(column)

    column_count = max(len(row.cells) for row in data_rows)
    candidates = [column for column in range(column_count) if is_candidate(column)]
    # Each preference narrows the candidates down, unless it would leave none. `CLASS_COLUMNS` has
    # titles such as "label" and "class".
    preferences = (
        lambda column: title(column) not in CLASS_COLUMNS,
        lambda column: not all(map(is_yes_or_no, cells(column))),
        mostly_has_suffixes,
        has_file_title,
        lambda column: not has_index_title(column),
    )
    for is_preferred in preferences:
        candidates = list(filter(is_preferred, candidates)) or candidates

    # Several columns are no problem if they name the same image in every row.
    images_of_candidates = [list(map(matcher.matches, cells(column))) for column in candidates]
    if any(images != images_of_candidates[0] for images in images_of_candidates):
        titles = " and ".join(repr(cell_at(header, column)) for column in candidates)
        raise InputError(
            f"{path}: the columns {titles} could each name the images. Call the right one 'file', "
            "or write its names with their extensions."
        )
    return candidates[0]


def _find_header(path: Path, rows_above: list[Row], file_column: int) -> list[str]:
    """Return the last row above the data.

    If the row before the last has at least as many filled cells, it may be the true header, and the
    last row may hold units. That raises an error, unless the last row has a usual title such as
    "file" in the file column.
    """
    if not rows_above:
        raise InputError(f"{path} needs a header row, such as: file,smiling")
    last = rows_above[-1]
    has_file_title = _FILE_TITLE.fullmatch(cell_at(last.cells, file_column).casefold())
    if len(rows_above) > 1 and not has_file_title:
        before = rows_above[-2]
        is_as_full = _count_filled(before) >= max(2, _count_filled(last))
        if is_as_full and cell_at(before.cells, file_column):
            raise InputError(f"{path}, line {last.line}: this names no image. Remove the row.")
    return last.cells


def _is_celeba_layout(rows: list[Row], start: int) -> bool:
    """Whether the table is like CelebA's list_attr_celeba.txt. Its data begins at `rows[start]`.

    There, the first line counts the images, and the header has no title for the file names.
    """
    if start != 2:
        return False
    count, header, first_row = rows[:3]
    is_count = _count_filled(count) == 1 and count.cells[0].isdecimal()
    has_file_title = _FILE_TITLE.fullmatch(header.cells[0].casefold()) is not None
    return is_count and not has_file_title and _count_filled(header) == _count_filled(first_row) - 1


def _count_filled(row: Row) -> int:
    return sum(1 for cell in row.cells if cell)
