"""A folder's true labels, in a classifier's own order."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from xaidiff._data.folder import label_table
from xaidiff._errors import InputError
from xaidiff._images.loading import SUFFIXES
from xaidiff._models.classifier import TorchClassifier


@dataclass(frozen=True)
class Truth:
    """+1 where a file has a label, -1 where it lacks it, and 0 where that is not known."""

    signs: dict[str, Tensor]
    missing: str = ""  # why there are none, if there are none


def true_labels(
    classifier: TorchClassifier, folder: Path, files: Sequence[str], table: Path | None
) -> Truth:
    """A table that does not fit is an error. Subfolders may have any other purpose."""
    found = label_table([f for f in files if Path(f).suffix.lower() in SUFFIXES], table)
    theirs, ours = [name.casefold() for name in found.labels], classifier.labels
    columns = [theirs.index(n.casefold()) if n.casefold() in theirs else None for n in ours]
    known = [column for column in columns if column is not None]
    # Two subfolders, or one yes/no column, also settle the other of two classes.
    pair = len(ours) == 2 and not classifier.multilabel and len(known) == 1
    pair = pair and (found.multilabel or len(theirs) == 2)
    if not (known and (classifier.multilabel or pair or len(known) == len(theirs))):
        where = f"{table} has" if table else f"the subfolders of {folder} are"
        cause = f"{where} {', '.join(found.labels)}" if theirs else f"{folder} has no subfolders"
        missing = f"{cause}, and the model's labels are {', '.join(ours[:10])}"
        if table:
            raise InputError(f"The true labels do not fit: {missing}.")
        return Truth({}, missing)

    def signs(row: Sequence[bool]) -> Tensor:
        unknown = 0 if classifier.multilabel else (1 - 2 * row[known[0]] if pair else -1)
        return torch.tensor([unknown if c is None else 2.0 * row[c] - 1 for c in columns])

    return Truth({file: signs(row) for file, row in found.values.items()})
