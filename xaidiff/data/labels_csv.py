"""Reading a CSV table of images and their labels, as people and spreadsheets save it.

One column names the images. The labels are either several yes/no columns, or one column of classes:

    file,hat,smile          file,label
    a.jpg,1,0               a.jpg,cat
    b.jpg,0,1               b.jpg,dog

Real tables differ in their encoding, delimiter, spelling and extra columns. We accept whatever has
one clear meaning, and refuse the rest with the line at fault: a wrongly guessed label would spoil a
model or a report without anyone noticing.

`read_labels` works in two steps. `csv_layout.py` finds the header, the rows and each row's image.
`csv_columns.py` then decides which columns hold labels, and parses them. Further columns may sort
the images into *groups*, such as by sex, and `csv_groups.py` reads those that the user names.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xaidiff.data.csv_columns import (
    choose_label_columns,
    collect_columns,
    columns_beside_groups,
    parse_classes,
    parse_yes_no,
)
from xaidiff.data.csv_groups import GroupColumns, read_groups
from xaidiff.data.csv_layout import FileMatcher, read_sheet
from xaidiff.errors import InputError


@dataclass(frozen=True)
class LabelTable:
    """The labels of a folder's images.

    Attributes:
        labels: The labels' names. There are none if the images are unlabelled.
        multilabel: True if they are independent yes/no labels, and False if they are competing
            classes, of which each image has one.
        values: For each image, by its path in the folder, the indices of the labels that it has.
        ignored: The names of the table's columns that were not used.
        class_column: The name of the column that held the classes, if there was one.
        problem: A message for the user, if a CSV file was found in the folder of images but gave no
            labels. It says why. `read_labels` never sets it, and raises an error instead.
        groups: For each column of groups that was asked for, each image's value.
    """

    labels: tuple[str, ...]
    multilabel: bool
    values: Mapping[str, tuple[int, ...]]
    ignored: tuple[str, ...] = ()
    class_column: str = ""
    problem: str = ""
    groups: GroupColumns = field(default_factory=dict)


def read_labels(
    path: Path,
    names: Sequence[str],
    folder: Path | None = None,
    groups: Sequence[str] = (),
    expected: Collection[str] = (),
) -> LabelTable:
    """Read a table of labels. Images that it does not list are left out of the result.

    Args:
        path: The CSV file.
        names: The paths of the images inside their folder, with forward slashes.
        folder: That folder. If the table lies in a subfolder of it, the table may also name images
            by their paths from that subfolder.
        groups: The titles of columns to read as groups. With any, the table need not have labels.
        expected: A classifier's labels, after `normalise_text`. They tell whether a table of groups
            has labels too.

    Raises:
        InputError: If the table is unreadable or ambiguous, or names an image that is not there.
    """
    # `FileMatcher` finds the image that a cell names. The sheet has the `header`, the data `rows`,
    # the index of the column of file names (`file_column`), and each row's image (`files`).
    sheet = read_sheet(path, FileMatcher(names, _subfolder_of_table(path, folder)))
    lines = [row.line for row in sheet.rows]
    columns = collect_columns(
        path, sheet.header, [row.cells for row in sheet.rows], sheet.file_column
    )
    group_columns = read_groups(path, sheet, groups)
    unused = [
        name
        for column, name in enumerate(sheet.header)
        if name and column != sheet.file_column and name not in group_columns
    ]
    if groups:
        columns = columns_beside_groups(columns, group_columns, expected)
        if not columns:
            return LabelTable((), True, values={}, ignored=tuple(unused), groups=group_columns)

    used, multilabel = choose_label_columns(path, columns)
    if multilabel:
        class_column = ""
        parsed = parse_yes_no(path, {name: columns[name] for name in used}, lines)
    else:
        class_column = used[0]
        parsed = parse_classes(path, class_column, columns[class_column], lines)

    values: dict[str, tuple[int, ...]] = {}
    for line, file, indices in zip(lines, sheet.files, parsed.indices_by_row, strict=True):
        if file in values and values[file] != indices:
            raise InputError(f"{path}, line {line}: {file} is listed before with other labels.")
        values[file] = indices

    ignored = tuple(name for name in unused if name not in used)
    return LabelTable(
        parsed.labels, multilabel, values, ignored, class_column, groups=group_columns
    )


def _subfolder_of_table(path: Path, folder: Path | None) -> str:
    """Return the subfolder of `folder` in which the table lies, or "" if it lies in none."""
    if folder is None:
        return ""
    table_folder = path.parent.resolve()
    if folder.resolve() not in table_folder.parents:
        return ""
    return table_folder.relative_to(folder.resolve()).as_posix()
