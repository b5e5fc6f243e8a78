"""Choosing the images for a task of the command `xaidiff evaluate`.

A task is one change of label. It needs images to edit, which have its starting labels, and real
images that have its target, to compare the edits with. An image *has* some labels if the classifier
gives it them, and if its true labels agree, where there are any.

The images come from a *registered* data set such as CelebA, which is loaded into memory, or from a
plain folder, whose files are read one at a time. Each is given as a `Pair` with no edit yet.
"""

import functools
import itertools
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset
from xaidiff.data.folder import label_table, shuffle_by_hash, split_names
from xaidiff.data.listing import list_images
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.evaluation.pairs import Pair
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_uint8, to_tensor


def images_with(
    explainer: Explainer, data: Dataset, labels: Mapping[str, bool], count: int
) -> list[int]:
    """Return the indices of a data set's first `count` images with these labels, or of fewer."""
    # `column` tells for each image whether it truly has the label. `meets`, below, tells whether
    # the classifier gives one image these labels.
    matches = [data.column(label) == answer for label, answer in labels.items()]
    truly_suitable = torch.stack(matches).all(0).nonzero()[:, 0].tolist()
    # This is lazy, so that the classifier sees no more images than are needed.
    suitable = (
        index for index in truly_suitable if explainer.meets(from_uint8(data.pixels[index]), labels)
    )
    return list(itertools.islice(suitable, count))


def for_explainer(source: DataLocation, explainer: Explainer) -> DataLocation:
    """Return the same data, to be cropped and resized as the explainer's networks take it."""
    bundle = explainer.bundle
    return replace(
        source,
        size=max(bundle.image_size),
        channels=bundle.denoiser.channels,
        classifier_framing=bundle.classifier.framing,
    )


class RegisteredImages:
    """One split of a registered data set. Its images are named by their indices."""

    def __init__(self, explainer: Explainer, source: DataLocation, split: str) -> None:
        if split == "all":
            raise InputError(f"--split all is for a plain folder, and {source.kind} has splits.")
        self.split = split
        self._explainer = explainer
        self._data = source.load(split).resized(explainer.bundle.image_size)

    def select(self, labels: Mapping[str, bool], count: int) -> Iterator[Pair]:
        """Yield the first `count` images that have these labels, or fewer."""
        for index in images_with(self._explainer, self._data, labels, count):
            framed = self._explainer.as_framed(from_uint8(self._data.pixels[index]))
            yield Pair(f"{index:05}", index, framed)


class FolderImages:
    """One split of a plain folder, or all of it if it lacks true labels for the tasks.

    Args:
        explainer: Its classifier says which labels an image has.
        source: The folder, and perhaps its table of labels.
        split: "val", "test" or "all".
        labels: The labels that the tasks name.
        align: Whether to find a face in each photo. By default, the classifier decides.
    """

    def __init__(
        self,
        explainer: Explainer,
        source: DataLocation,
        split: str,
        labels: Collection[str],
        align: bool | None = None,
    ) -> None:
        self._explainer = explainer
        self._folder = Path(source.location)
        self._align = align
        self._log_odds = functools.cache(self._classify)

        names = list_images(self._folder)
        table = label_table(names, source.labels, self._folder)
        missing = [label for label in labels if label not in table.labels]
        if missing and source.labels:
            raise InputError(
                f"The data has no label {missing[0]!r}; it has: {', '.join(table.labels)}."
            )
        self._true_labels: dict[str, set[str]] = {}
        if missing:
            split = "all"
            _say(f"{self._folder} has no true label {missing[0]!r}, so the classifier decides.")
        else:
            names = list(table.values)
            for name, indices in table.values.items():
                self._true_labels[name] = {table.labels[index] for index in indices}

        self.split = split
        self._names = shuffle_by_hash(names) if split == "all" else split_names(names, split)
        if split != "all":
            _say(
                f"The {split} split has {len(self._names)} of the {len(names)} images. "
                "--split all uses them all."
            )

    def select(self, labels: Mapping[str, bool], count: int) -> Iterator[Pair]:
        """Yield the first `count` images that have these labels, or fewer."""
        suitable = (
            Pair(name, index, self._folder / name)
            for index, name in enumerate(self._names)
            if self._has(name, labels)
        )
        return itertools.islice(suitable, count)

    def _has(self, name: str, labels: Mapping[str, bool]) -> bool:
        truth = self._true_labels.get(name)
        if truth is not None and any((label in truth) != labels[label] for label in labels):
            return False
        log_odds = self._log_odds(name)
        return log_odds is not None and bool(self._explainer.goal(labels).is_met(log_odds))

    def _classify(self, name: str) -> Tensor | None:
        try:
            framed = self._explainer.frame(self._folder / name, self._align)
        except InputError as error:
            _say(f"Skipped {name}: {error}")
            return None
        return self._explainer.log_odds(to_tensor(framed.image)[None])


def _say(message: str) -> None:
    """Print to stderr, without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)
