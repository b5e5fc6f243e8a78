"""Recognising what kind of data a command was pointed at."""

from dataclasses import dataclass
from pathlib import Path

from xaidiff._data.celeba import is_celeba, load_celeba
from xaidiff._data.dataset import Dataset
from xaidiff._data.mnist import is_mnist, load_mnist
from xaidiff._data.sportballs import SIZE, load_sportballs
from xaidiff._errors import InputError

_LARGEST_SIZE = 2048


@dataclass(frozen=True)
class Source:
    """`location` is `sportballs`, or a folder of CelebA, of MNIST or of any images.

    The other fields matter for a folder of images; the known data sets bring their own.
    """

    location: str
    size: int | None = None
    channels: int = 3
    labels: Path | None = None
    align: bool = False

    @property
    def kind(self) -> str:
        if self.location == "sportballs":
            return "sportballs"
        folder = Path(self.location)
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
        return "mnist" if is_mnist(folder) else "celeba" if is_celeba(folder) else "folder"

    @property
    def framing(self) -> str:
        """How a new photo is made to look like this data."""
        own = {"celeba": "face", "mnist": "digit"}
        return own.get(self.kind, "face" if self.align else "resize")

    def load(self, split: str) -> Dataset:
        kind, folder = self.kind, Path(self.location)
        if (self.size or 0) > _LARGEST_SIZE:
            raise InputError(f"--size is at most {_LARGEST_SIZE} pixels, not {self.size}.")
        if kind != "folder" and self.labels:
            raise InputError(f"--labels is for a folder of images; {kind} has its own labels.")
        if kind == "sportballs":
            if self.size not in (None, SIZE):
                raise InputError(f"SportBalls is drawn at {SIZE} pixels, not {self.size}.")
            return load_sportballs(split)
        if kind == "mnist":
            return load_mnist(folder, split, self.size or 16)
        if kind == "celeba":
            return load_celeba(folder, split, self.size or 64)
        from xaidiff._data.folder import load_folder

        return load_folder(folder, split, self.size or 64, self.channels, self.labels, self.framing)
