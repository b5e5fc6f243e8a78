"""Where a pair of edits lies: the critic looks there, and a partner's pixels are pasted there."""

from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.batches import mean_under
from xaidiff.images.blur import blur
from xaidiff.images.resizing import sampling, stretch
from xaidiff.models.networks.discriminator import WINDOW
from xaidiff.training.answers import partners

_EXTENT = 4.5  # a window's side, in standard deviations of the change
_JITTER = 0.06  # of a window's side
_SPREAD = 1 / 22  # of the image's side
_EDGE = (0.15, 0.35)  # the shares of the largest change at which a pasted place starts, and is full
_WIDEST = 0.25  # of the image; restoring more would teach the editor to draw someone else


def shared_change(change: Tensor) -> Tensor:
    """How much each pixel changed, in an image or in its partner."""
    size = change.detach().abs().mean(1, keepdim=True)
    return size + partners(size)


class Window(NamedTuple):
    """A view of each image: a crop for the backbone, or a shift."""

    rows: Tensor
    columns: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.rows @ x @ self.columns.mT

    @classmethod
    def around(cls, size: Tensor, side: int, generator: torch.Generator) -> "Window":
        """As small as the change allows, so that a small edit is seen at full sharpness."""
        profiles = [size.square().sum((1, 5 - dim)) + 1e-12 for dim in (2, 3)]
        profiles = [each / each.sum(1, keepdim=True) for each in profiles]
        lines = [torch.arange(each.shape[1], device=size.device) + 0.5 for each in profiles]
        means = [each @ line for each, line in zip(profiles, lines, strict=True)]
        spreads = [
            (each @ line.square() - mean.square()).clamp(min=0).sqrt()
            for each, line, mean in zip(profiles, lines, means, strict=True)
        ]
        wanted = (_EXTENT * torch.maximum(*spreads)).clamp(min=WINDOW)
        matrices, cells = [], torch.arange(side, device=size.device) + 0.5
        for line, mean, shift in zip(lines, means, _shifts(size, generator), strict=True):
            extent = wanted.clamp(max=len(line))
            start = (mean - extent / 2).clamp(min=0).minimum(len(line) - extent)
            start, step = (start + _JITTER * extent * shift).round(), extent[:, None] / side
            at = start[:, None] + step * cells
            matrices.append(sampling(at, len(line), step[..., None].clamp(min=1))[:, None])
        return cls(*matrices)

    @classmethod
    def shifted(cls, x: Tensor, share: float, generator: torch.Generator) -> "Window":
        """The whole image, moved by whole pixels and up to this share of its side."""
        matrices = []
        for side, shift in zip(x.shape[2:], _shifts(x, generator), strict=True):
            pixels = (2 * int(share * side) * shift).floor()
            at = torch.arange(side, device=x.device) + 0.5 + pixels[:, None]
            matrices.append(sampling(at, side)[:, None])
        return cls(*matrices)

    @classmethod
    def anywhere(cls, x: Tensor, side: int, generator: torch.Generator) -> "Window":
        """A square of whole pixels."""
        matrices, cells = [], torch.arange(side, device=x.device) + 0.5
        for length, shift in zip(x.shape[2:], _shifts(x, generator), strict=True):
            start = ((length - side) * (shift + 0.5)).round()
            matrices.append(sampling(start[:, None] + cells, length)[:, None])
        return cls(*matrices)


def _shifts(x: Tensor, generator: torch.Generator) -> Tensor:
    """From -0.5 to 0.5, for each image's rows and for its columns."""
    return torch.rand(2, len(x), generator=generator).to(x.device) - 0.5


def core(size: Tensor) -> Tensor:
    """1 where the change is strong, with a soft edge."""
    share = size / size.amax((2, 3), keepdim=True).clamp(min=1e-9)
    return stretch((3 * stretch(share, (16, 16))).clamp(max=1), size.shape[2:])


def pasted(x: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Each image with the changed place filled from its partner, and whether that is compact."""
    size, (low, high) = blur(size, _SPREAD * max(x.shape[2:])), _EDGE
    share = size / size.amax((2, 3), keepdim=True).clamp(min=1e-9)
    place, other = ((share - low) / (high - low)).clamp(0, 1), partners(x)
    toned = other + mean_under(place * (1 - place), x - other)
    return x.lerp(toned, place).clamp(-1, 1), place.mean((1, 2, 3), keepdim=True) < _WIDEST
