"""Reading the columns of a user's CSV table that sort the images into groups.

A *group* is the images that have one value in such a column, such as "F" in the column `sex`. An
audit, which tests a classifier on a folder of images, compares the groups' error rates. The user
names the columns. A `Sheet` is the table, with its header and with the image that each row names.
"""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

from xaidiff.data.csv_columns import MISSING_WORDS, cell_at, require_one_spelling
from xaidiff.data.csv_layout import Sheet
from xaidiff.errors import InputError
from xaidiff.target import normalise_text

# By a column's title, each image's value. An image with no value is left out.
GroupColumns = Mapping[str, Mapping[str, str]]

# "NA" may be North America or Namibia. As a group of its own it is right either way.
_BLANK_WORDS = frozenset(MISSING_WORDS) - {"na"}
# With more columns than this, an error lists only the most similar.
_MAX_LISTED_COLUMNS = 12


def read_groups(path: Path, sheet: Sheet, titles: Sequence[str]) -> GroupColumns:
    """Return the values of the named columns, under the titles that the table gives them.

    Raises:
        InputError: A column is not there, spells one value in two ways, or gives an image two
            values.
    """
    columns = [_find_column(path, sheet, title) for title in titles]
    return {sheet.header[column]: _read_values(path, sheet, column) for column in columns}


def _find_column(path: Path, sheet: Sheet, wanted: str) -> int:
    """Return the index of the column with this title, in any case."""
    column_by_title = {
        title: column
        for column, title in enumerate(sheet.header)
        if title and column != sheet.file_column
    }
    if wanted in column_by_title:
        return column_by_title[wanted]
    title_by_key = {normalise_text(title): title for title in column_by_title}
    key = normalise_text(wanted)
    if key in title_by_key:
        return column_by_title[title_by_key[key]]

    problem = f"{path} has no column {wanted!r} to group the images by."
    if len(title_by_key) <= _MAX_LISTED_COLUMNS:
        raise InputError(f"{problem} Beside the file names, it has: {', '.join(column_by_title)}.")
    nearest = [
        title_by_key[each] for each in difflib.get_close_matches(key, title_by_key, cutoff=0)
    ]
    raise InputError(
        f"{problem} The nearest of its {len(title_by_key)} columns are: {', '.join(nearest)}."
    )


def _read_values(path: Path, sheet: Sheet, column: int) -> dict[str, str]:
    value_by_file: dict[str, str] = {}
    values = []
    lines = []
    for row, file in zip(sheet.rows, sheet.files, strict=True):
        value = cell_at(row.cells, column)
        if normalise_text(value) in _BLANK_WORDS:
            continue
        if value_by_file.setdefault(file, value) != value:
            raise InputError(
                f"{path}, line {row.line}: {file} is listed before with another "
                f"{sheet.header[column]}."
            )
        values.append(value)
        lines.append(row.line)
    require_one_spelling(path, values, lines)
    return value_by_file
