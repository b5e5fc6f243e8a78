"""The MNIST data set of handwritten digits, read from a folder with its four official files.

The digits are resized from 28x28 to 16x16 pixels by default, as in the paper that xaidiff
implements (Vaeth et al., 2024). MNIST has no validation split, so we take one from the end of its
training set. xaidiff's commands find `DATA_SET`, at the end of this module, in `xaidiff.registry`.
It tells them how to recognise an MNIST folder and how to load it.
"""

import gzip
import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from xaidiff.data.dataset import Dataset, DatasetSource, require_memory_for_images
from xaidiff.errors import InputError

_VALIDATION_IMAGES = 2000
_LABELS = tuple("0123456789")


def load_mnist(folder: Path, split: str, size: int = 16) -> Dataset:
    """Load the split "train", "val" or "test", as grey images with a side of `size` pixels."""
    prefix = "t10k" if split == "test" else "train"
    if split == "train":
        rows = slice(None, -_VALIDATION_IMAGES)
    elif split == "val":
        rows = slice(-_VALIDATION_IMAGES, None)
    else:
        rows = slice(None)
    images = _read_idx(folder, f"{prefix}-images-idx3-ubyte")[rows, None]
    digits = _read_idx(folder, f"{prefix}-labels-idx1-ubyte")[rows].long()
    require_memory_for_images(len(images), channels=1, size=size)
    pixels = F.interpolate(images, size, mode="bicubic", antialias=True).contiguous()
    targets = F.one_hot(digits, len(_LABELS)).bool()
    # Not `multilabel`: the digits are competing classes, and not independent yes/no labels.
    # No `mirror`: training must not flip the images, since a flipped digit is no longer that digit.
    return Dataset(pixels, targets, _LABELS, multilabel=False, mirror=False)


def _read_idx(folder: Path, name: str) -> torch.Tensor:
    """Read a uint8 array from a file in MNIST's IDX format.

    The fourth byte is the number of dimensions. Each dimension's length follows as a big-endian
    32-bit integer, and then the values.
    """
    path = _find_file(folder, name)
    if path is None:
        raise InputError(f"{folder} is not a complete MNIST folder: it lacks {name}.")
    try:
        data = path.read_bytes()
        if path.suffix == ".gz":
            data = gzip.decompress(data)
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        values = np.frombuffer(data, np.uint8, offset=4 + shape.nbytes)
        return torch.tensor(values.reshape(shape))
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is damaged.") from error


def _find_file(folder: Path, name: str) -> Path | None:
    """Return the file of this name, or its gzipped form, or None if the folder has neither."""
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    return None


def _is_mnist(location: str) -> bool:
    return _find_file(Path(location), "train-images-idx3-ubyte") is not None


# `framing` says how a user's photo is prepared for a model that was trained on this data. With
# "digit", the digit in the photo is centred and scaled as in MNIST.
DATA_SET = DatasetSource(recognises=_is_mnist, load=load_mnist, size=16, framing="digit")
