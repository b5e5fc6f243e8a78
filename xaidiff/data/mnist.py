"""MNIST from its four idx files, at the paper's 16x16."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from xaidiff.data.dataset import Dataset, DatasetSource, require_room
from xaidiff.errors import InputError

_VALIDATION_IMAGES = 2000  # the end of the official training set


def _find(folder: Path, name: str) -> Path | None:
    return next((p for p in (folder / name, folder / f"{name}.gz") if p.is_file()), None)


def _is_mnist(location: str) -> bool:
    return _find(Path(location), "train-images-idx3-ubyte") is not None


def _read(folder: Path, name: str) -> torch.Tensor:
    path = _find(folder, name)
    if path is None:
        raise InputError(f"{folder} is not a complete MNIST folder: it lacks {name}.")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return torch.tensor(np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is damaged.") from error


def load_mnist(folder: Path, split: str, size: int = 16) -> Dataset:
    stem = "t10k" if split == "test" else "train"
    part = {"train": slice(-_VALIDATION_IMAGES), "val": slice(-_VALIDATION_IMAGES, None)}
    keep = part.get(split, slice(None))
    images = _read(folder, f"{stem}-images-idx3-ubyte")[keep, None]
    digits = _read(folder, f"{stem}-labels-idx1-ubyte")[keep].long()
    require_room(len(images), 1, size)
    pixels = F.interpolate(images, size, mode="bicubic", antialias=True).contiguous()
    labels = tuple("0123456789")
    return Dataset(pixels, F.one_hot(digits, 10).bool(), labels, multilabel=False, mirror=False)


DATA_SET = DatasetSource(_is_mnist, load_mnist, size=16, framing="digit")
