"""The table of data sets, and recognising which of them a command was pointed at."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset, DatasetSource
from xaidiff.data.folder import load_folder
from xaidiff.data.listing import list_images, require_folder
from xaidiff.data.vetting import vet
from xaidiff.errors import InputError
from xaidiff.images.framing import Framing

DATA_SETS = {
    "sportballs": "xaidiff.data.sportballs:DATA_SET",
    "mnist": "xaidiff.data.mnist:DATA_SET",
    "celeba": "xaidiff.data.celeba:DATA_SET",
}
_FOLDER_SIZE, _LARGEST_SIZE = 64, 2048


@dataclass(frozen=True)
class DataLocation:
    """`location` is a data set in the table, or a folder of any images.

    The other fields but `size` matter only for such a folder; a data set brings its own.
    """

    location: str
    size: int | None = None
    channels: int = 3
    labels: Path | None = None
    align: bool = False
    own_framing: Framing | None = None  # a classifier's, in place of `align`
    limit: int | None = None  # of the images in a split
    labelled: bool = True  # whether its subfolders are read as classes

    @property
    def kind(self) -> str:
        """A key of the table, or "folder"."""
        for name in DATA_SETS:
            if _data_set(name).recognises(self.location):
                return name
        require_folder(Path(self.location))
        return "folder"

    @property
    def framing(self) -> str:
        """How a new photo is made to look like this data."""
        own = None if (kind := self.kind) == "folder" else _data_set(kind).framing
        return own or ("face" if self.align else "resize")

    def load(self, split: str) -> Dataset:
        kind, folder = self.kind, Path(self.location)
        if (self.size or 0) > _LARGEST_SIZE:
            raise InputError(f"--size is at most {_LARGEST_SIZE} pixels, not {self.size}.")
        if kind == "folder":
            size = self.size or _FOLDER_SIZE
            framing = self.own_framing or Framing((size, size), self.framing)
            options = self.labels, framing, self.limit, self.labelled
            return load_folder(folder, split, size, self.channels, *options)
        known = _data_set(kind)
        if known.framing == "face" and self.own_framing and self.own_framing.kind != "face":
            raise InputError(f"{kind} is read as aligned faces, so the classifier needs --align.")
        where = folder, split, self.size or known.size
        if not self.labels:
            return known.load(*where).subset(slice(self.limit))
        if known.load_labels is None:
            raise InputError(f"--labels is for a folder of images; {kind} has its own labels.")
        names = list(dict.fromkeys(name.strip() for name in str(self.labels).split(",")))
        return known.load_labels(*where, names).subset(slice(self.limit))

    def vet(self, classifier: Classifier) -> None:
        if self.kind == "folder":
            vet(classifier, folder := Path(self.location), list_images(folder), self.labels)


def _data_set(name: str) -> DatasetSource:
    return pkgutil.resolve_name(DATA_SETS[name])
