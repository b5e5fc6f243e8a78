"""Turning the data argument of a command into loaded images.

Three commands take an argument for their data: `train` (which trains one network), `fit` (which
trains the networks that explain a user's classifier) and `evaluate` (which scores explanations).
The argument means either a plain folder of the user's own images, or a *registered data set*: one
with a loader of its own in `xaidiff.registry`. Examples are a folder with CelebA's files, and the
word "sportballs" for synthetic pictures of balls. `DataLocation` finds out which is meant, and
loads either as a `Dataset`, which holds images and labels in memory.

Each registered data set has a `DatasetSource`. That says whether it `recognises` the argument, and
gives the data's default `size`, its kind of `framing`, and a function to `load` it. `load_labels`
is an optional second loader, which takes the names of the wanted labels.

A *framing* is how a photo is cropped, aligned and resized into a classifier's input. Its kind is
"face" or "digit" if such a thing is found and aligned in the photo, and otherwise "resize".
"""

from dataclasses import dataclass
from pathlib import Path

from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset, DatasetSource
from xaidiff.data.folder import load_folder
from xaidiff.data.listing import list_images, require_folder
from xaidiff.data.vetting import vet
from xaidiff.errors import InputError
from xaidiff.images.framing import Framing
from xaidiff.registry import DATASETS, dataset_source

# The side at which a plain folder's images are loaded by default, in pixels.
_DEFAULT_FOLDER_SIZE = 64
# The largest side that a user may ask for, in pixels.
_MAX_SIZE = 2048


@dataclass(frozen=True)
class DataLocation:
    """Where a command's data is, and how to read it.

    Attributes:
        location: What the user typed: a data set's word, or a folder's path.
        size: The images' longer side, in pixels. By default, the data set's own, or 64.
        channels: For a plain folder, 1 to read it as grey, or 3 as RGB.
        labels: The option `--labels`. For a plain folder, it is the path of a CSV table. For a
            registered data set, its text is the names of the wanted labels, between commas.
        align: Whether to treat the images as faces, to be aligned. It is ignored for a registered
            data set that has its own kind of framing.
        classifier_framing: The framing of the classifier that the data is for, if there is one. A
            plain folder's images are then framed in that way, and `align` is ignored.
        limit: The most images to load from a split.
        labelled: Whether to look for labels in a plain folder's subfolders and tables.
    """

    location: str
    size: int | None = None
    channels: int = 3
    labels: Path | None = None
    align: bool = False
    classifier_framing: Framing | None = None
    limit: int | None = None
    labelled: bool = True

    @property
    def kind(self) -> str:
        """The registered data set's name, or "folder". Any other location raises an error."""
        for name in DATASETS:
            if dataset_source(name).recognises(self.location):
                return name
        require_folder(Path(self.location))
        return "folder"

    @property
    def framing(self) -> str:
        """The kind of framing that makes a new photo look like this data."""
        kind = self.kind
        if kind != "folder":
            source: DatasetSource = dataset_source(kind)
            if source.framing:
                return source.framing
        return "face" if self.align else "resize"

    def load(self, split: str) -> Dataset:
        """Load the split "train", "val" or "test" into memory."""
        kind = self.kind
        if self.size is not None and self.size > _MAX_SIZE:
            raise InputError(f"--size is at most {_MAX_SIZE} pixels, not {self.size}.")
        if kind == "folder":
            return self._load_plain_folder(split)
        return self._load_registered(kind, split).subset(slice(self.limit))

    def vet(self, classifier: Classifier) -> None:
        """Try the classifier on a plain folder, to catch mistakes in how the user described it.

        The findings, such as its accuracy, are printed.

        Raises:
            InputError: If the folder's labels show a mistake, such as classes in the wrong order or
                the wrong input normalisation.
        """
        if self.kind == "folder":
            folder = Path(self.location)
            vet(classifier, folder, list_images(folder), table=self.labels)

    def _load_plain_folder(self, split: str) -> Dataset:
        size = self.size or _DEFAULT_FOLDER_SIZE
        return load_folder(
            Path(self.location),
            split,
            size=size,
            channels=self.channels,
            labels=self.labels,
            framing=self.classifier_framing or Framing((size, size), kind=self.framing),
            limit=self.limit,
            labelled=self.labelled,
        )

    def _load_registered(self, name: str, split: str) -> Dataset:
        source: DatasetSource = dataset_source(name)
        if (
            source.framing == "face"
            and self.classifier_framing
            and self.classifier_framing.kind != "face"
        ):
            raise InputError(f"{name} is read as aligned faces, so the classifier needs --align.")
        location = Path(self.location)
        size = self.size or source.size
        if not self.labels:
            return source.load(location, split, size)
        if source.load_labels is None:
            raise InputError(f"--labels is for a folder of images; {name} has its own labels.")
        labels = [label.strip() for label in str(self.labels).split(",")]
        distinct_labels = list(dict.fromkeys(labels))
        return source.load_labels(location, split, size, distinct_labels)
