"""A data set small enough to hold in memory as 8-bit pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.pixels import from_bytes, to_bytes
from xaidiff.images.resizing import resample
from xaidiff.utils.memory import require_memory


def require_room(images: int, channels: int, size: int) -> None:
    """Stacking the images holds them twice for a moment."""
    needed = 2 * images * channels * size**2
    require_memory(needed, f"{images:,} images of {size:,} pixels", "Lower --size.")


@dataclass(frozen=True)
class Dataset:
    """`pixels` is uint8 (images, channels, size, size); `targets` is bool (images, labels)."""

    pixels: Tensor
    targets: Tensor
    labels: tuple[str, ...]
    multilabel: bool
    mirror: bool  # whether a mirror image keeps its labels

    def __len__(self) -> int:
        return len(self.pixels)

    def column(self, label: str) -> Tensor:
        if label not in self.labels:
            raise InputError(f"The data has no label {label!r}; it has: {', '.join(self.labels)}.")
        return self.targets[:, self.labels.index(label)]

    def subset(self, keep: Tensor | slice) -> "Dataset":
        return replace(self, pixels=self.pixels[keep], targets=self.targets[keep])

    def resized(self, size: tuple[int, int]) -> "Dataset":
        if self.pixels.shape[2:] == size:
            return self
        parts = (to_bytes(resample(from_bytes(part), size)) for part in self.pixels.split(64))
        return replace(self, pixels=torch.cat(list(parts)))

    def draw(
        self, count: int, generator: torch.Generator, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Random pixels and their targets, half of them mirrored where that is allowed."""
        if weights is None:
            chosen = torch.randint(len(self), (count,), generator=generator)
        else:
            chosen = torch.multinomial(weights, count, replacement=True, generator=generator)
        pixels = self.pixels[chosen]
        if self.mirror:
            flip = torch.rand(count, 1, 1, 1, generator=generator) < 0.5
            pixels = torch.where(flip, pixels.flip(-1), pixels)
        return pixels, self.targets[chosen]


@dataclass(frozen=True)
class DatasetSource:
    """A data set in the table of `sources.py`."""

    recognises: Callable[[str], bool]  # what the user typed: a word or a folder
    load: Callable[[Path, str, int], Dataset]  # (that as a path, train|val|test, the side)
    size: int  # the side by default
    framing: str | None = None  # how a new photo is made to look like it, if not just resized
    # Like `load`, with the labels of these names, if it has more than it loads by default.
    load_labels: Callable[[Path, str, int, Sequence[str]], Dataset] | None = None
