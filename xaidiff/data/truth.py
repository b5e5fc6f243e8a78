"""The true labels of a folder's images, matched by name to a classifier's labels.

A folder gives its labels by its subfolders or in a table, and `label_table` reads them. Their
order and case may differ from the classifier's, and either side may have labels that the other
lacks. `true_labels` gives each image a vector in the classifier's own order. xaidiff's commands
compare the classifier's answers with those vectors, for example to report its accuracy.

`label_table` returns a `LabelTable`. Its `labels` has the labels' names, and its `values` maps each
image to the indices of that image's labels. Its `problem` says why a CSV file gave no labels.

A classifier or a table is *multilabel* if its labels are independent yes/no questions. Otherwise
they are competing classes, of which each image has one.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.data.csv_groups import GroupColumns
from xaidiff.data.folder import label_table, shuffle_by_hash
from xaidiff.data.labels_csv import LabelTable
from xaidiff.data.listing import is_image
from xaidiff.errors import InputError
from xaidiff.target import normalise_text

# The most labels that a message lists.
_LISTED_LABELS = 10


@dataclass(frozen=True)
class Truth:
    """A folder's true labels, or the reason why it has none.

    Attributes:
        signs: For each labelled file, by its path in the folder, a vector with an entry for each
            of the classifier's labels: +1 if the image has it, -1 if not, and 0 if unknown.
        missing: The reason why `signs` is empty, if it is, as a clause for use in a message.
        has_other_names: Whether the folder has labels, but they do not match the classifier's.
        groups: For each column by which the user groups the images, such as sex, each file's value.
        unused_columns: The table's columns that gave neither a label of the classifier nor groups.
    """

    signs: dict[str, Tensor]
    missing: str = ""
    has_other_names: bool = False
    groups: GroupColumns = field(default_factory=dict)
    unused_columns: tuple[str, ...] = ()

    def describe_unused_columns(self) -> str:
        """Return a sentence that names the unused columns, or "" if there are none."""
        if not self.unused_columns:
            return ""
        return f"Unused columns of the label table: {', '.join(self.unused_columns)}."


def true_labels(
    classifier: Classifier,
    folder: Path,
    files: Sequence[str],
    table: Path | None,
    groups: Sequence[str] = (),
) -> Truth:
    """Read the labels of a folder's images, in the classifier's order.

    Args:
        classifier: The classifier whose labels are looked for.
        folder: The folder of images.
        files: Its files, as relative paths. Those that are no images are ignored.
        table: A CSV file of labels. Without one, the folder's own subfolders or tables are read.
        groups: The titles of the table's columns by which to group the images.

    Raises:
        InputError: If `table` does not match the classifier's labels. Subfolders that do not match
            are no error, since they may have some other purpose. They give an empty result, unless
            `groups` are asked for.
    """
    # `normalise_text` drops differences of case, of Unicode form and of surrounding spaces.
    model_names = [normalise_text(label) for label in classifier.labels]
    images = [file for file in files if is_image(file)]
    # `expected` helps to choose the level of subfolders that holds the classes.
    folder_table = label_table(images, table, folder, expected=set(model_names), groups=groups)
    index_by_name = {
        normalise_text(label): index for index, label in enumerate(folder_table.labels)
    }
    # For each of the classifier's labels, its index in the folder's table, or None.
    table_indices = [index_by_name.get(name) for name in model_names]
    matched = [index for index in table_indices if index is not None]

    # If the classifier has two classes, only one of them needs to match by name, provided that the
    # folder has two classes or yes/no columns. An image that is not of the matched class is then of
    # the other one.
    has_two_classes = len(model_names) == 2 and not classifier.multilabel
    folder_is_binary = folder_table.multilabel or len(index_by_name) == 2
    implies_other_class = has_two_classes and len(matched) == 1 and folder_is_binary
    all_are_matched = len(matched) == len(index_by_name)
    if not matched or not (classifier.multilabel or implies_other_class or all_are_matched):
        mismatch = _describe_mismatch(classifier, folder_table, folder, table)
        if table or groups:
            raise InputError(f"The true labels do not fit: {mismatch}.")
        return Truth({}, missing=mismatch, has_other_names=bool(folder_table.labels))

    @functools.cache  # so that all images with the same labels share one tensor
    def signs_for(image_labels: tuple[int, ...]) -> Tensor:
        # `unmatched_sign` is for the classifier's labels that the folder does not name.
        if classifier.multilabel:
            unmatched_sign = 0.0
        elif implies_other_class and matched[0] not in image_labels:
            unmatched_sign = 1.0
        else:
            unmatched_sign = -1.0
        signs = []
        for index in table_indices:
            if index is None:
                signs.append(unmatched_sign)
            else:
                signs.append(1.0 if index in image_labels else -1.0)
        return torch.tensor(signs)

    unused_columns = folder_table.ignored
    if folder_table.multilabel:  # each of the table's labels is a column
        unused_columns += tuple(
            title
            for index, title in enumerate(folder_table.labels)
            if index not in matched and title not in folder_table.groups
        )
    signs_by_file = {file: signs_for(labels) for file, labels in folder_table.values.items()}
    return Truth(signs_by_file, groups=folder_table.groups, unused_columns=unused_columns)


def _describe_mismatch(
    classifier: Classifier, folder_table: LabelTable, folder: Path, table: Path | None
) -> str:
    """Return a clause that says which labels the folder has, and which the classifier has."""
    if folder_table.labels:
        is_from_table = table and (folder_table.multilabel or folder_table.class_column)
        source = f"{table} has" if is_from_table else f"the subfolders or tables of {folder} give"
        cause = f"{source} {', '.join(folder_table.labels[:_LISTED_LABELS])}"
    else:
        cause = folder_table.problem or f"the images in {folder} are not in one subfolder a class"
    return f"{cause}, and the model's labels are {', '.join(classifier.labels[:_LISTED_LABELS])}"


def interleave_classes(names: Iterable[str], truth: Truth) -> list[str]:
    """Return the files in a fixed shuffled order, in which the true classes take turns.

    So the first few files are always a fair sample of every class. Each combination of labels
    counts as a class, and so do the files with no label.
    """
    names_by_class = defaultdict(list)
    for name in shuffle_by_hash(names):
        signs = truth.signs.get(name)
        class_key = None if signs is None else signs.numpy().tobytes()
        names_by_class[class_key].append(name)
    ordered = []
    for one_of_each_class in itertools.zip_longest(*names_by_class.values()):
        ordered += [name for name in one_of_each_class if name]
    return ordered
