"""A repair's images: those that it trains on, and those on which it is judged."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.auditing.folder import read_images
from xaidiff.auditing.reasons.images import Images
from xaidiff.data.listing import list_images
from xaidiff.data.truth import Truth, true_labels
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.repairing.copies import are_copies, thumbnails

FEWEST_LABELLED = 20
_FEWEST_TRAINED_ON = 16
_READ_AT_ONCE = 512


class Labelled(NamedTuple):
    """Images in memory, with their true labels."""

    files: list[str]
    images: Images
    truth: Tensor  # +1 or -1 for each label, or 0 where that is not known

    def subset(self, rows: Tensor) -> "Labelled":
        files = [self.files[row] for row in rows.tolist()]
        return Labelled(files, Images(self.images.pixels[rows]), self.truth[rows])


@dataclass(frozen=True)
class Folder:
    explainer: Explainer
    path: Path
    truth: Truth
    align: bool | None

    def require_labels(self, fewest: int) -> None:
        if not self.truth.signs:
            raise InputError(
                f"A repair needs true labels, but {self.truth.missing}. Sort the images into one "
                "subfolder for each class, or name a table with --labels. A test folder's table "
                "lies inside it, as metadata.csv."
            )
        if (count := len(self.truth.signs)) < fewest:
            raise InputError(f"{self.path} has {count} labelled images, not {fewest} or more.")

    def read(self, names: Sequence[str], quietly: bool = False) -> Labelled:
        files, images, errors = read_images(self.explainer, self.path, names, self.align)
        for name, cause in () if quietly else errors.items():
            print(f"Skipped {name}: {cause}", file=sys.stderr)
        return Labelled(files, images, torch.stack([self.truth.signs[file] for file in files]))

    def batches(self, quietly: bool = False) -> Iterator[Labelled]:
        """Every labelled image, with only some in memory at a time."""
        names = list(self.truth.signs)
        count = -(-len(names) // _READ_AT_ONCE)
        return (self.read(names[start::count], quietly) for start in range(count))


def open_test_folder(training: Folder, path: Path) -> Folder:
    """It has labels of its own, or else lies in the training folder and has that one's.

    The training table is never matched by name: another folder's 0001.png is another picture.
    """
    truth = true_labels(training.explainer.classifier, path, list_images(path), None)
    if not truth.signs and training.path.resolve() in path.resolve().parents:
        prefix = f"{path.resolve().relative_to(training.path.resolve()).as_posix()}/"
        inside = (name for name in training.truth.signs if name.startswith(prefix))
        signs = {name.removeprefix(prefix): training.truth.signs[name] for name in inside}
        truth = Truth(signs) if signs else truth
    folder = Folder(training.explainer, path, truth, training.align)
    folder.require_labels(1)
    if len(torch.stack(list(truth.signs.values())).unique(dim=0)) < 2:
        raise InputError(
            f"A test needs true labels of two kinds or more, and all in {path} are alike. A "
            "constant answer would pass that."
        )
    return folder


def without_copies(training: Labelled, held_out: Labelled, test: Folder | None) -> Labelled:
    """The training images, less those that a held-out or a test image shows too."""
    judged = [thumbnails(held_out.images.pixels)]
    judged += [thumbnails(batch.images.pixels) for batch in test.batches()] if test else []
    is_copy = are_copies(thumbnails(training.images.pixels), torch.cat(judged))
    if not (copies := int(is_copy.sum())):
        return training
    found = f"{copies} of the {len(is_copy)} training images are also test or held-out images"
    if len(is_copy) - copies < _FEWEST_TRAINED_ON:
        raise InputError(f"{found}, so too few are left to train on. Test on other images.")
    print(f"{found}, so the repair does not train on them.", file=sys.stderr)
    return training.subset((~is_copy).nonzero()[:, 0])
