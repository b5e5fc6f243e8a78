"""Turning the data argument of a command into loaded images.

The commands `train`, `fit` and `evaluate` take one argument for their data. It means either a
*registered data set*, such as the word "sportballs" or a folder with CelebA's files, or else a
plain folder of the user's own images. `DataLocation` finds out which, by asking each data set in
`xaidiff.registry`, and loads both in the same way.

A *framing* is how a photo is cropped, aligned and resized into a classifier's input. Its kind is
"resize", "face" or "digit".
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
        align: Whether the images are faces that are to be aligned, if the data does not say.
        classifier_framing: A classifier's framing, which a plain folder then gets in place of
            `align`.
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
        """The registered data set's name, or "folder". For anything else, an `InputError`."""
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
        """Check on a plain folder that the classifier is set up rightly, and print the findings.

        Raises:
            InputError: If the folder's labels show that it is not, such as that its classes are
                in the wrong order.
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
