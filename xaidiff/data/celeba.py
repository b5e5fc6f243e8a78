"""The CelebA data set of faces, read from a folder that the user has downloaded.

CelebA has aligned photos of 178x218 pixels, each with 40 yes/no *attributes* such as "Smiling".
We read its official files, whether they are unpacked or still in zip archives, and keep its
official train, val and test splits. Each photo is cropped to a square around the face, and resized.

The face classifiers and diffusion models that come with xaidiff are trained and evaluated on these
crops. xaidiff's commands find `DATA_SET`, at the end of this module, in `xaidiff.registry`. It
tells them how to recognise a CelebA folder and how to load it.
"""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset, DatasetSource, require_memory_for_images
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import image_to_uint8

DEFAULT_LABELS = ("eyeglasses", "smiling", "blond")
# The square that is cut from each photo: left, top, right and bottom, in pixels.
CROP = (15, 40, 163, 188)

# Our short names for attributes. CelebA has only "No_Beard", so its value is inverted for "beard".
_ALIASES = {"blond": "blond hair", "lipstick": "wearing lipstick", "beard": "no beard"}
# This file has a line with the count, one with the attributes' names, and then a line for each
# photo: its file name, and 1 or -1 for each attribute.
_ATTRIBUTES_FILE = "list_attr_celeba.txt"
# This file has a line for each photo: its file name, and its split's code.
_PARTITION_FILE = "list_eval_partition.txt"
_SPLIT_CODES = {"train": "0", "val": "1", "test": "2"}


class _LabelColumn(NamedTuple):
    """Where a label stands in a line of the attributes file."""

    position: int
    yes: str  # the text there that means yes


class _CelebaFiles(ExitStack):
    """The files of a CelebA folder by name, whether loose or zipped. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        # For each file's bare name: its archive, and its path in there.
        self._zipped: dict[str, tuple[zipfile.ZipFile, str]] = {}
        for path in sorted(folder.glob("*.zip")):
            try:
                archive = self.enter_context(zipfile.ZipFile(path))
            except zipfile.BadZipFile as error:
                self.close()
                raise InputError(f"{path} is damaged: {first_line(error)}.") from error
            for member in archive.namelist():
                self._zipped[PurePosixPath(member).name] = (archive, member)

    def read(self, name: str) -> bytes:
        """Return a file's content. An unpacked file is preferred to a zipped one."""
        for path in (self.folder / name, self.folder / "img_align_celeba" / name):
            if path.is_file():
                return path.read_bytes()
        if name not in self._zipped:
            raise InputError(f"{self.folder} is not a complete CelebA folder: it lacks {name}.")
        archive, member = self._zipped[name]
        return archive.read(member)

    def read_rows(self, name: str) -> list[list[str]]:
        """Return the words of each line of a text file, less its empty lines."""
        return [line.split() for line in self.read(name).decode().splitlines() if line.strip()]


def load_celeba(
    folder: Path,
    split: str,
    size: int = 64,
    limit: int | None = None,
    labels: Sequence[str] = DEFAULT_LABELS,
) -> Dataset:
    """Load a split into memory, cropped and resized. The arguments are those of `read_photos`."""
    pixels = []
    targets = []
    for photo, values in read_photos(folder, split, size, limit, labels):
        face = photo.crop(CROP).resize((size, size), Image.Resampling.LANCZOS)
        pixels.append(image_to_uint8(face))
        targets.append(values)
    # `multilabel`: each label is an independent yes/no question. `mirror`: training may flip the
    # images horizontally, since that changes no label.
    return Dataset(
        torch.stack(pixels), torch.tensor(targets), tuple(labels), multilabel=True, mirror=True
    )


def read_photos(
    folder: Path,
    split: str,
    size: int = 0,
    limit: int | None = None,
    labels: Sequence[str] = DEFAULT_LABELS,
) -> Iterator[tuple[Image.Image, list[bool]]]:
    """Yield each uncropped photo of a split, with whether it has each of the `labels`.

    Args:
        folder: The folder with CelebA's files.
        split: "train", "val" or "test".
        size: The side at which the caller will keep the photos. It serves only to fail early if
            they would not fit in memory.
        limit: The most photos to read, from the split's start.
        labels: Attributes' names, in any case and with spaces or underscores, or our short names.

    Raises:
        InputError: If a file is missing or damaged, a label is unknown, or memory is too small.
    """
    with _CelebaFiles(folder) as files:
        values_by_photo = _read_labels(files, split, labels)
        if not values_by_photo:
            raise InputError(f"{folder} has no {split} images.")
        names = list(values_by_photo)[:limit]
        require_memory_for_images(len(names), channels=3, size=size)
        for name in tqdm(names, desc=f"Reading {split}", unit="img", leave=False, disable=None):
            try:
                photo = Image.open(io.BytesIO(files.read(name))).convert("RGB")
            except (OSError, zipfile.BadZipFile) as error:
                raise InputError(f"{name} in {folder} is damaged.") from error
            yield photo, values_by_photo[name]


def _read_labels(files: _CelebaFiles, split: str, labels: Sequence[str]) -> dict[str, list[bool]]:
    """Return the labels' values for each photo of a split, by its file name."""
    try:
        _count, attributes, *rows = files.read_rows(_ATTRIBUTES_FILE)
        columns = [_find_column(label, attributes) for label in labels]
        values_by_photo = {}
        for row in rows:
            values_by_photo[row[0]] = [row[column.position] == column.yes for column in columns]
        partition = files.read_rows(_PARTITION_FILE)
        names = [name for name, code in partition if code == _SPLIT_CODES[split]]
        return {name: values_by_photo[name] for name in names}
    except InputError:  # it is a ValueError too, but has its message already
        raise
    except (ValueError, LookupError) as error:
        raise InputError(f"The label files in {files.folder} are damaged: {error}.") from error


def _find_column(label: str, attributes: list[str]) -> _LabelColumn:
    """Find the attribute that a label means."""

    def normalise(name: str) -> str:
        return name.lower().replace("_", " ")

    label_name = normalise(label)
    attribute_names = [normalise(attribute) for attribute in attributes]
    wanted = _ALIASES.get(label_name, label_name)
    if wanted not in attribute_names:
        raise InputError(f"CelebA has no label {label!r}. It has: {', '.join(attributes)}.")
    position = 1 + attribute_names.index(wanted)  # a line starts with the file name
    return _LabelColumn(position, yes="-1" if label_name == "beard" else "1")


def _is_celeba(location: str) -> bool:
    """Whether this is a folder with CelebA's attributes file, loose or zipped."""
    for path in Path(location).glob("*.zip"):
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
            if any(name.endswith(_ATTRIBUTES_FILE) for name in archive.namelist()):
                return True
    return Path(location, _ATTRIBUTES_FILE).is_file()


def _load_with_labels(folder: Path, split: str, size: int, labels: Sequence[str]) -> Dataset:
    return load_celeba(folder, split, size, labels=labels)


DATA_SET = DatasetSource(
    recognises=_is_celeba,
    load=load_celeba,
    size=64,  # the default side of the images, in pixels
    framing="face",  # a model that is trained on this data finds and aligns the face in a new photo
    load_labels=_load_with_labels,  # used in place of `load` if the user chooses the labels
)
