"""Read the labelled images that a repair trains on, and those on which it is scored.

A *repair* fine-tunes a classifier to ignore a *shortcut*: a spurious cue, such as a watermark, that
goes with a label in the training images. `repairing.repair` uses three sets:

- *Training* images, from the user's folder.
- *Held-out* images, from the same folder. They have the shortcut too.
- Optional *test* images, from a folder of their own, in which the shortcut is absent.

True labels are *signs*: +1 for each label that an image has, -1 for each that it lacks, and 0 where
that is unknown. A `Truth` holds them by file name in `signs`, or says in `missing` why a folder has
none. An `Explainer` holds the classifier, and crops and resizes each image into the classifier's
input as the image is read. An `ImageSet` holds such images in memory, as the uint8 tensor `pixels`.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.auditing.folder import read_images
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.data.listing import list_images
from xaidiff.data.truth import Truth, true_labels
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.repairing.copies import are_copies, thumbnail_vectors

_MIN_TRAINING_IMAGES = 16  # the fewest that may remain once duplicates are dropped
_READ_AT_ONCE = 512  # the most images in one chunk of `read_in_chunks`


class LabelledImages(NamedTuple):
    """Images in memory, with their names and true labels."""

    files: list[str]
    images: ImageSet
    true_signs: Tensor  # (images, labels)

    def subset(self, rows: Tensor) -> "LabelledImages":
        """Return the images at some indices."""
        files = [self.files[row] for row in rows.tolist()]
        return LabelledImages(files, ImageSet(self.images.pixels[rows]), self.true_signs[rows])


@dataclass(frozen=True)
class LabelledFolder:
    """A folder of images on disk, with their true labels."""

    explainer: Explainer
    path: Path
    truth: Truth
    align: bool | None  # whether to find and align a face; None leaves that to the classifier

    def require_labels(self, minimum: int) -> None:
        """Raise an `InputError` unless at least `minimum` images have true labels."""
        count = len(self.truth.signs)
        if count == 0:
            raise InputError(
                f"A repair needs true labels, but {self.truth.missing}. Sort the images into one "
                "subfolder for each class, or name a table with --labels. A test folder's table "
                "lies inside it, as metadata.csv."
            )
        if count < minimum:
            raise InputError(f"{self.path} has {count} labelled images, not {minimum} or more.")

    def read(self, names: Sequence[str], quiet: bool = False) -> LabelledImages:
        """Read the named images. Unreadable ones are skipped, with a message unless `quiet`."""
        result = read_images(self.explainer, self.path, names, self.align)
        if not quiet:
            for name, cause in result.errors.items():
                print(f"Skipped {name}: {cause}", file=sys.stderr)
        true_signs = torch.stack([self.truth.signs[file] for file in result.files])
        return LabelledImages(result.files, result.images, true_signs)

    def read_in_chunks(self, quiet: bool = False) -> Iterator[LabelledImages]:
        """Yield all the labelled images in chunks, so that only some are in memory at a time."""
        names = list(self.truth.signs)
        chunk_count = math.ceil(len(names) / _READ_AT_ONCE)
        for start in range(chunk_count):
            yield self.read(names[start::chunk_count], quiet)


def open_test_folder(training_folder: LabelledFolder, path: Path) -> LabelledFolder:
    """Find the true labels of a test folder.

    The test folder's own labels are used first: its subfolders' names, or a CSV file in it. If
    it has none, and lies inside the training folder, the labels are taken from the training folder.
    A test folder elsewhere is never matched to the training labels by file name, because a name
    such as 0001.png means another picture there.

    Raises:
        InputError: The folder has no true labels, or the same ones for every image.
    """
    explainer = training_folder.explainer
    truth = true_labels(explainer.classifier, path, list_images(path), None)
    training_path = training_folder.path.resolve()
    if not truth.signs and training_path in path.resolve().parents:
        prefix = f"{path.resolve().relative_to(training_path).as_posix()}/"
        inherited_signs = {
            name.removeprefix(prefix): signs
            for name, signs in training_folder.truth.signs.items()
            if name.startswith(prefix)
        }
        if inherited_signs:
            truth = Truth(inherited_signs)

    folder = LabelledFolder(explainer, path, truth, training_folder.align)
    folder.require_labels(1)
    distinct_labellings = torch.stack(list(truth.signs.values())).unique(dim=0)
    if len(distinct_labellings) < 2:
        raise InputError(
            f"A test needs true labels of two kinds or more, and all in {path} are alike. A "
            "constant answer would pass that."
        )
    return folder


def without_copies(
    training: LabelledImages, held_out: LabelledImages, test_folder: LabelledFolder | None
) -> LabelledImages:
    """Return the training images, without any that duplicate a held-out or a test image.

    Raises:
        InputError: Too few would be left.
    """
    # Duplicates are found by comparing thumbnails, so a renamed or resized copy is found too.
    scored_vectors = [thumbnail_vectors(held_out.images.pixels)]
    if test_folder:
        for chunk in test_folder.read_in_chunks():
            scored_vectors.append(thumbnail_vectors(chunk.images.pixels))
    is_copy = are_copies(thumbnail_vectors(training.images.pixels), torch.cat(scored_vectors))
    copy_count = int(is_copy.sum())
    if copy_count == 0:
        return training

    overlap = f"{copy_count} of the {len(is_copy)} training images are also test or held-out images"
    if len(is_copy) - copy_count < _MIN_TRAINING_IMAGES:
        raise InputError(f"{overlap}, so too few are left to train on. Test on other images.")
    print(f"{overlap}, so the repair does not train on them.", file=sys.stderr)
    return training.subset((~is_copy).nonzero()[:, 0])
