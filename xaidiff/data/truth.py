"""A folder's true labels, in a classifier's own order."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.data.folder import label_table, shuffled
from xaidiff.data.listing import is_image
from xaidiff.errors import InputError
from xaidiff.target import plain


@dataclass(frozen=True)
class Truth:
    """+1 where a file has a label, -1 where it lacks it, and 0 where that is not known."""

    signs: dict[str, Tensor]
    missing: str = ""  # why there are none, if there are none
    has_other_names: bool = False  # whether the folder has labels, but none of the classifier's


def balanced(names: Iterable[str], truth: Truth) -> list[str]:
    """Shuffled, with the true classes taking turns. So any first few are a fair sample of each."""
    classes = defaultdict(list)
    for name in shuffled(names):
        signs = truth.signs.get(name)
        classes[None if signs is None else signs.numpy().tobytes()].append(name)
    turns = itertools.zip_longest(*classes.values())
    return [name for turn in turns for name in turn if name]


def true_labels(
    classifier: Classifier, folder: Path, files: Sequence[str], table: Path | None
) -> Truth:
    """A table that does not fit is an error. Subfolders may have any other purpose."""
    ours = classifier.labels
    found = label_table(list(filter(is_image, files)), table, folder, set(map(plain, ours)))
    theirs = {plain(name): index for index, name in enumerate(found.labels)}
    columns = [theirs.get(plain(name)) for name in ours]
    known = [column for column in columns if column is not None]
    # Two subfolders, or one yes/no column, also settle the other of two classes.
    pair = len(ours) == 2 and not classifier.multilabel and len(known) == 1
    pair = pair and (found.multilabel or len(theirs) == 2)
    if not (known and (classifier.multilabel or pair or len(known) == len(theirs))):
        where = f"{table} has" if table else f"the subfolders or tables of {folder} give"
        cause = f"{where} {', '.join(found.labels[:10])}"
        if not theirs:
            cause = found.problem or f"the images in {folder} are not in one subfolder a class"
        missing = f"{cause}, and the model's labels are {', '.join(ours[:10])}"
        if table:
            raise InputError(f"The true labels do not fit: {missing}.")
        return Truth({}, missing, has_other_names=bool(theirs))

    @functools.cache
    def signs(held: tuple[int, ...]) -> Tensor:
        unknown = 0.0 if classifier.multilabel else -1.0
        if pair and known[0] not in held:
            unknown = 1.0
        return torch.tensor([unknown if c is None else 2.0 * (c in held) - 1 for c in columns])

    return Truth({file: signs(held) for file, held in found.values.items()})
