"""The two types behind every data set: its images in memory, and how to find and load them.

A `Dataset` is one split, held whole in memory as 8-bit pixels. Our images are small, so training
draws its batches straight from that tensor, with no data loader. A `DatasetSource` tells
xaidiff's commands for training and evaluation how to recognise a data set and load its splits.

Both are public, in `xaidiff.extend`: to add a data set, pass a source to
`xaidiff.register_dataset`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.pixels import from_uint8, to_uint8
from xaidiff.images.resizing import resize_lanczos
from xaidiff.utils.memory import require_memory

# Resizing needs floats, which take four times the memory. So it takes this many images at a time.
_RESIZE_BATCH = 64


@dataclass(frozen=True)
class Dataset:
    """One split of a data set: its images, and the labels of each.

    Attributes:
        pixels: A uint8 tensor of shape (images, channels, height, width), from 0 to 255. It has
            1 channel for grey, or 3 for RGB.
        targets: A bool tensor of shape (images, labels), which is True where an image has a label.
            Unlabelled data has no columns.
        labels: The name of each column of `targets`.
        multilabel: True if the labels are independent yes/no questions. False if they are
            competing classes, of which each image has exactly one.
        mirror: Whether an image keeps its labels when it is flipped horizontally, as a face does
            and a digit does not. If so, training flips images at random.

    Example:
        >>> import torch
        >>> from xaidiff.extend import Dataset
        >>> pixels = torch.randint(256, (100, 1, 16, 16), dtype=torch.uint8)
        >>> is_light = pixels.float().mean((1, 2, 3)) > 127
        >>> data = Dataset(pixels, is_light[:, None], ("light",), multilabel=True, mirror=True)
        >>> len(data)
        100
    """

    pixels: Tensor
    targets: Tensor
    labels: tuple[str, ...]
    multilabel: bool
    mirror: bool

    def __len__(self) -> int:
        return len(self.pixels)

    def column(self, label: str) -> Tensor:
        """Return which images have a label.

        Args:
            label: One of `labels`.

        Returns:
            A bool tensor of shape (images,).

        Raises:
            InputError: If there is no such label.
        """
        if label not in self.labels:
            raise InputError(f"The data has no label {label!r}; it has: {', '.join(self.labels)}.")
        return self.targets[:, self.labels.index(label)]

    def subset(self, keep: Tensor | slice) -> "Dataset":
        """Select some of the images.

        Args:
            keep: A slice, a tensor of indices, or a bool tensor with one value an image.

        Returns:
            A data set of those images, with their labels.
        """
        return replace(self, pixels=self.pixels[keep], targets=self.targets[keep])

    def resized(self, size: tuple[int, int]) -> "Dataset":
        """Resize the images, with a Lanczos filter.

        Args:
            size: The new (height, width).

        Returns:
            The resized data set, or this one if it has that size already.
        """
        if self.pixels.shape[2:] == size:
            return self
        batches = self.pixels.split(_RESIZE_BATCH)
        resized_batches = [to_uint8(resize_lanczos(from_uint8(batch), size)) for batch in batches]
        return replace(self, pixels=torch.cat(resized_batches))

    def draw(
        self, count: int, generator: torch.Generator, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw a random batch, with replacement. If `mirror` is set, about half of it is flipped.

        Args:
            count: The number of images.
            generator: The source of randomness.
            weights: How likely each image is to be drawn. By default, all are equally likely.

        Returns:
            The batch's rows of `pixels`, and of `targets`.
        """
        if weights is None:
            indices = torch.randint(len(self), (count,), generator=generator)
        else:
            indices = torch.multinomial(weights, count, replacement=True, generator=generator)
        pixels = self.pixels[indices]
        if self.mirror:
            is_flipped = torch.rand(count, 1, 1, 1, generator=generator) < 0.5
            pixels = torch.where(is_flipped, pixels.flip(-1), pixels)
        return pixels, self.targets[indices]


@dataclass(frozen=True)
class DatasetSource:
    """How to recognise a data set in a command's arguments, and how to load it.

    Attributes:
        recognises: Called with the text that the user gave as the data: a word, or a folder's
            path. It returns whether that means this data set. It is called for other data too, so
            it should be quick, and should not raise.
        load: Called as `load(location, split, size)`, and returns a `Dataset`. `location` is that
            same text as a `Path`, `split` is "train", "val" or "test", and `size` is the side of
            the images that are wanted, in pixels.
        size: The side to use if the user gives no `--size`.
        framing: How xaidiff prepares a new photo for networks trained on this data. With "face", it
            finds a face and aligns it as in CelebA. With "digit", it centres a digit as in MNIST.
            With None, it only resizes the photo, unless the user passes `--align` to align faces.
        load_labels: A loader for a data set with more labels than `load` gives. The user chooses
            among them with the command-line option `--labels`. It is called like `load`, with the
            chosen names as a fourth argument. With None, that option is refused.

    Example:
        >>> import torch, xaidiff
        >>> from xaidiff.extend import Dataset, DatasetSource
        >>> def load_shades(location, split, size):
        ...     levels = torch.randint(256, (100, 1), dtype=torch.uint8)
        ...     pixels = levels[..., None, None].expand(-1, 1, size, size)
        ...     return Dataset(pixels, levels > 127, ("light",), multilabel=True, mirror=True)
        >>> source = DatasetSource(lambda typed: typed == "shades", load_shades, size=16)
        >>> xaidiff.register_dataset("shades", source)
    """

    recognises: Callable[[str], bool]
    load: Callable[[Path, str, int], Dataset]
    size: int
    framing: str | None = None
    load_labels: Callable[[Path, str, int, Sequence[str]], Dataset] | None = None


def require_memory_for_images(count: int, channels: int, size: int) -> None:
    """Raise an `InputError` if so many square 8-bit images would not fit in memory."""
    needed_bytes = 2 * count * channels * size**2  # stacking them holds them twice for a moment
    require_memory(needed_bytes, f"{count:,} images of {size:,} pixels", "Lower --size.")
