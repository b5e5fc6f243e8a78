"""CelebA in its official layout, unpacked or still in zip files."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset, DatasetSource, require_room
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import image_bytes

LABELS = ("eyeglasses", "smiling", "blond")
# Short names for attributes. "beard" is the opposite of its attribute.
_ALIASES = {"blond": "blond hair", "lipstick": "wearing lipstick", "beard": "no beard"}
CROP = (15, 40, 163, 188)
_SPLITS = {"train": "0", "val": "1", "test": "2"}
_ATTRIBUTES = "list_attr_celeba.txt"
_PARTITION = "list_eval_partition.txt"


class _Files(ExitStack):
    """The files of a CelebA folder by name, whether they lie loose or in its zip files."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.zipped: dict[str, tuple[zipfile.ZipFile, str]] = {}
        for path in sorted(folder.glob("*.zip")):
            try:
                archive = self.enter_context(zipfile.ZipFile(path))
            except zipfile.BadZipFile as error:
                self.close()
                raise InputError(f"{path} is damaged: {first_line(error)}.") from error
            self.zipped |= {PurePosixPath(n).name: (archive, n) for n in archive.namelist()}

    def read(self, name: str) -> bytes:
        for path in (self.folder / name, self.folder / "img_align_celeba" / name):
            if path.is_file():
                return path.read_bytes()
        if name not in self.zipped:
            raise InputError(f"{self.folder} is not a complete CelebA folder: it lacks {name}.")
        archive, member = self.zipped[name]
        return archive.read(member)

    def rows(self, name: str) -> list[list[str]]:
        return [line.split() for line in self.read(name).decode().splitlines() if line.strip()]


def _is_celeba(location: str) -> bool:
    for path in Path(location).glob("*.zip"):
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
            if any(name.endswith(_ATTRIBUTES) for name in archive.namelist()):
                return True
    return Path(location, _ATTRIBUTES).is_file()


def _column(label: str, attributes: list[str]) -> tuple[int, str]:
    """Where a row holds the label, and what it holds for yes."""
    name, *names = (each.lower().replace("_", " ") for each in (label, *attributes))
    if (attribute := _ALIASES.get(name, name)) not in names:
        raise InputError(f"CelebA has no label {label!r}. It has: {', '.join(attributes)}.")
    return names.index(attribute) + 1, "-1" if name == "beard" else "1"


def photos(
    folder: Path,
    split: str,
    size: int = 0,
    limit: int | None = None,
    labels: Sequence[str] = LABELS,
) -> Iterator[tuple[Image.Image, list[bool]]]:
    """Each uncropped 178x218 photo of a split, with its values for the `labels`.

    It fails at once if the first `limit` of them would not fit in memory at `size`.
    """
    with _Files(folder) as files:
        try:
            _, names, *rows = files.rows(_ATTRIBUTES)
            columns = [_column(label, names) for label in labels]
            values = {row[0]: [row[column] == yes for column, yes in columns] for row in rows}
            wanted = {n: values[n] for n, part in files.rows(_PARTITION) if part == _SPLITS[split]}
        except InputError:
            raise
        except (ValueError, LookupError) as error:
            raise InputError(f"The label files in {folder} are damaged: {error}.") from error
        if not wanted:
            raise InputError(f"{folder} has no {split} images.")
        names = list(wanted)[:limit]
        require_room(len(names), 3, size)
        for name in tqdm(names, desc=f"Reading {split}", unit="img", leave=False, disable=None):
            try:
                photo = Image.open(io.BytesIO(files.read(name))).convert("RGB")
            except (OSError, zipfile.BadZipFile) as error:
                raise InputError(f"{name} in {folder} is damaged.") from error
            yield photo, wanted[name]


def load_celeba(
    folder: Path,
    split: str,
    size: int = 64,
    limit: int | None = None,
    labels: Sequence[str] = LABELS,
) -> Dataset:
    pixels, targets = [], []
    for photo, values in photos(folder, split, size, limit, labels):
        pixels.append(image_bytes(photo.crop(CROP).resize((size, size), Image.Resampling.LANCZOS)))
        targets.append(values)
    return Dataset(
        torch.stack(pixels), torch.tensor(targets), tuple(labels), multilabel=True, mirror=True
    )


def _load_labels(folder: Path, split: str, size: int, labels: Sequence[str]) -> Dataset:
    return load_celeba(folder, split, size, labels=labels)


DATA_SET = DatasetSource(_is_celeba, load_celeba, size=64, framing="face", load_labels=_load_labels)
