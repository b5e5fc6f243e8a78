"""Deciding which columns of a user's CSV table hold labels, and parsing their cells.

This is the second step of `labels_csv.read_labels`, once the table's header and rows are known. A
table holds its labels in one of two ways:

- *Multilabel*: each label has a column of yes or no, such as 1/0, 1/-1 or true/false.
- *Classes*: one column gives each image's class.

Other columns, such as row numbers or the train/val/test split, are set aside. Whatever could be
misread, such as one class in two spellings, raises an `InputError`. The arguments `path` (the
table's file) and `lines` (each row's line in that file) are used only in those errors' messages.
"""

import re
from collections.abc import Collection, Set
from pathlib import Path
from typing import NamedTuple

from xaidiff.errors import InputError
from xaidiff.target import normalise_text

# All of the titles and cells below are in lower case.
# The titles that mark a column of classes.
CLASS_COLUMNS = frozenset(["label", "labels", "class", "classes", "category", "target"])
# What pandas, R and spreadsheets call a column of row numbers. The first is the empty title.
INDEX_COLUMN = re.compile(r"|#|index|row|unnamed: 0|\.\.\.1")
# The titles of a column that says which split an image is in.
_SPLIT_COLUMN = re.compile(r"(is[ _]?)(train|val|valid|test)|split|fold")

# The last three of each are how German, French and Spanish spreadsheets save a boolean.
_YES_WORDS = ("y", "yes", "t", "true", "wahr", "vrai", "verdadero")
_NO_WORDS = ("n", "no", "f", "false", "falsch", "faux", "falso")
# How R, spreadsheets and pandas save a missing value.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
# U+2212 is the typographic minus sign.
_INTEGER = re.compile(r"[-\u2212]?\d+")
# A cell that is plainly a list: "a|b", "a;b", "[a, b]" or "1 2".
_LIST = re.compile(r"[|;\n\t]|^[\[(].*,.*[\])]$|^\d+( \d+)+$")


class LabelColumns(NamedTuple):
    """The columns that hold a table's labels."""

    names: list[str]
    multilabel: bool  # if False, there is one column, of classes


class ParsedLabels(NamedTuple):
    """The labels of a table's rows."""

    labels: tuple[str, ...]
    indices_by_row: list[tuple[int, ...]]  # for each row, the indices of the labels that it has


def cell_at(cells: list[str], column: int) -> str:
    """Return a row's cell, or "" if the row ends before that column."""
    return cells[column] if column < len(cells) else ""


def is_yes_or_no(cell: str) -> bool:
    """Whether a cell can be read as yes or as no."""
    return _to_boolean(cell) is not None


def collect_columns(
    path: Path, header: list[str], rows: list[list[str]], file_column: int
) -> dict[str, list[str]]:
    """Return the cells of each column that might hold labels, by its title.

    The column that names the images is left out, and so are row numbers and empty columns.
    """
    columns: dict[str, list[str]] = {}
    for column in range(max(map(len, rows))):
        title = cell_at(header, column)
        cells = [cell_at(row, column) for row in rows]
        if column == file_column or _holds_no_labels(title.casefold(), cells):
            continue
        if not title or title in columns:
            raise InputError(f"{path}: column {column + 1} needs a name of its own in the header.")
        columns[title] = cells
    return columns


def choose_label_columns(path: Path, columns: dict[str, list[str]]) -> LabelColumns:
    """Choose the columns that hold the labels.

    If exactly one column has a title such as "label", it is taken as the classes. Otherwise all the
    yes/no columns are taken. If there are none and only one column is left, it holds the classes.
    """
    titled_as_classes = [title for title in columns if title.casefold() in CLASS_COLUMNS]
    if len(titled_as_classes) == 1:
        return LabelColumns(titled_as_classes, multilabel=False)

    columns = {
        title: cells
        for title, cells in columns.items()
        if not _SPLIT_COLUMN.fullmatch(title.casefold())
    }
    for title, cells in columns.items():
        if len(columns) > 1 and _has_two_kinds_of_no(cells):
            raise InputError(
                f"{path}: {title} has both -1 and 0, so it is not plainly yes or no. Use one of "
                "them for no, or call the column 'label' if it holds classes."
            )
    yes_no_titles = [title for title, cells in columns.items() if _is_yes_no_column(cells)]
    if yes_no_titles:
        return LabelColumns(yes_no_titles, multilabel=True)
    if len(columns) == 1:
        return LabelColumns(list(columns), multilabel=False)
    raise InputError(f"{path} needs yes/no columns, or a column of classes called 'label'.")


def parse_yes_no(path: Path, columns: dict[str, list[str]], lines: list[int]) -> ParsedLabels:
    """Parse yes/no columns. Each is a label, which is named after its title."""
    for title, cells in columns.items():
        for line, cell in zip(lines, cells, strict=True):
            if not is_yes_or_no(cell):
                raise InputError(
                    f"{path}, line {line}: {title} is {cell!r}, but should be yes or no "
                    "(or 1 or 0)."
                )
    indices_by_row = []
    for row in zip(*columns.values(), strict=True):
        indices_by_row.append(tuple(index for index, cell in enumerate(row) if _to_boolean(cell)))
    return ParsedLabels(tuple(columns), indices_by_row)


def parse_classes(path: Path, title: str, cells: list[str], lines: list[int]) -> ParsedLabels:
    """Parse a column of classes. The labels are its distinct cells, in sorted order.

    A missing value, a second spelling ("Cat" and "cat", or "1" and "1.0") or a list of classes
    would each become a class of its own, so they are refused.
    """
    for line, cell in zip(lines, cells, strict=True):
        # `normalise_text` drops differences of case and of Unicode form.
        if normalise_text(cell) in MISSING_WORDS:
            raise InputError(f"{path}, line {line}: {title} is empty or missing ({cell!r}).")
    require_one_spelling(path, cells, lines)

    classes = sorted(set(cells))
    index_by_class = {label: index for index, label in enumerate(classes)}
    for line, cell in zip(lines, cells, strict=True):
        if _is_list(cell, index_by_class.keys()):
            raise InputError(
                f"{path}, line {line}: {cell!r} holds several labels. Give each label a column "
                "of its own, with 1 or 0."
            )
    return ParsedLabels(tuple(classes), [(index_by_class[cell],) for cell in cells])


def require_one_spelling(path: Path, cells: list[str], lines: list[int]) -> None:
    """Raise an `InputError` if a column spells one value in two ways, such as "Cat" and "cat"."""
    spelling_by_meaning: dict[str | float, str] = {}
    for line, cell in zip(lines, cells, strict=True):
        text = " ".join(normalise_text(cell).split())
        first_spelling = spelling_by_meaning.setdefault(_meaning(text), cell)
        if first_spelling != cell:
            raise InputError(
                f"{path}, line {line}: {cell!r} is also spelled {first_spelling!r}. Use one."
            )


def columns_beside_groups(
    columns: dict[str, list[str]], groups: Collection[str], expected: Collection[str]
) -> dict[str, list[str]]:
    """Return the columns that may hold labels, when the user has named some others as `groups`.

    A column of groups, such as `sex`, stays only if it also holds the classifier's labels, which
    are `expected`. If no column concerns those labels, the table has only groups: none is returned.
    """

    def is_titled_as_label(title: str) -> bool:
        return normalise_text(title) in expected

    def is_titled_as_classes(title: str) -> bool:
        return title.casefold() in CLASS_COLUMNS

    def names_a_class(title: str) -> bool:
        return any(normalise_text(cell) in expected for cell in set(columns[title]))

    kept = {
        title: cells
        for title, cells in columns.items()
        if title not in groups
        or is_titled_as_label(title)
        or (is_titled_as_classes(title) and names_a_class(title))
    }
    has_labels = any(
        is_titled_as_label(title) or is_titled_as_classes(title) or names_a_class(title)
        for title in kept
    )
    return kept if has_labels else {}


def _holds_no_labels(title: str, cells: list[str]) -> bool:
    """Whether a column is empty, or numbers the rows. `title` is in lower case."""
    if title in CLASS_COLUMNS:
        return False
    if not any(cells):
        return True
    counting = [str(number) for number in range(len(cells) + 1)]
    if len(cells) > 2 and cells in (counting[:-1], counting[1:]):  # from 0, or from 1
        return True
    # Once pandas has sorted or sampled a table, its index is any whole numbers, each once.
    return (
        INDEX_COLUMN.fullmatch(title) is not None
        and all(cell.isdecimal() for cell in cells)
        and len(set(cells)) == len(cells)
        and not all(map(is_yes_or_no, cells))
    )


def _is_yes_no_column(cells: list[str]) -> bool:
    """Whether a column is meant as yes or no.

    Up to half of its cells may be something else. So a column with a typing error is not silently
    dropped: `parse_yes_no` reports the error with its line.
    """
    if _has_two_kinds_of_no(cells):
        return False
    if all(_INTEGER.fullmatch(cell) for cell in cells):
        return all(map(is_yes_or_no, cells))  # with a 2 among them, they are numbered classes

    # Single letters such as F/M or N/T are classes, unless they include Y and N, or T and F.
    distinct = {cell.casefold() for cell in cells if cell}
    are_letters = len(distinct) > 1 and all(len(cell) == 1 and cell.isalpha() for cell in distinct)
    if are_letters and not ({"y", "n"} <= distinct or {"t", "f"} <= distinct):
        return False
    return 2 * sum(map(is_yes_or_no, cells)) >= len(cells)


def _has_two_kinds_of_no(cells: list[str]) -> bool:
    """Whether a column of yes or no has both -1 and 0. One of them may then mean "uncertain"."""
    numbers = {_to_number(cell) for cell in cells}
    return {-1, 0} <= numbers and all(map(is_yes_or_no, cells))


def _is_list(cell: str, classes: Set[str]) -> bool:
    """Whether a cell lists several classes.

    A single class's name may also have commas or spaces. So a comma (or +, / or &) marks a list
    only if one of the parts is among `classes`, and spaces do only if all of the words are.
    """
    between_commas = set(re.split(r"\s*[,+/&]\s*", cell))
    if len(between_commas) > 1 and not between_commas.isdisjoint(classes):
        return True
    words = set(cell.split())
    if len(words) > 1 and words <= classes:
        return True
    return _LIST.search(cell) is not None


def _meaning(text: str) -> str | float:
    """Return what a class's spellings share: its number, or its text less stray punctuation."""
    number = _to_number(text)
    if number is not None:
        return number
    return text.strip(".*`") or text


def _to_number(cell: str) -> float | None:
    """Parse a number, which may have a decimal comma or a typographic minus. Otherwise, None."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _to_boolean(cell: str) -> bool | None:
    """Return True for a cell that means yes, False for no, and None for anything else."""
    number = _to_number(cell)
    word = cell.casefold()
    if number == 1 or word in _YES_WORDS:
        return True
    if number in (0, -1) or word in _NO_WORDS:
        return False
    return None
