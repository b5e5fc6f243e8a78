"""Where a pair of edits lies: the critic looks there, and a partner's pixels are pasted there."""

from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.resizing import stretch
from xaidiff._methods.batches import mean_under
from xaidiff._models.critic import WINDOW
from xaidiff._training.answers import partners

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
    """A crop of each image, resized for the backbone."""

    rows: Tensor
    columns: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.rows @ x @ self.columns.mT

    @classmethod
    def around(cls, size: Tensor, generator: torch.Generator) -> "Window":
        """No smaller than the backbone's input, so that a small edit is seen at full sharpness."""
        profiles = [(size.square().sum((1, 5 - dim)) + 1e-12).cpu() for dim in (2, 3)]
        lines = [torch.arange(each.shape[1]) + 0.5 for each in profiles]
        means = [each @ line / each.sum(1) for each, line in zip(profiles, lines, strict=True)]
        spreads = [
            (each @ line.square() / each.sum(1) - mean.square()).clamp(min=0).sqrt()
            for each, line, mean in zip(profiles, lines, means, strict=True)
        ]
        wanted = (_EXTENT * torch.maximum(*spreads)).clamp(min=WINDOW)
        matrices, shifts = [], torch.rand(len(size), 2, generator=generator).T - 0.5
        for line, mean, shift in zip(lines, means, shifts, strict=True):
            side = wanted.clamp(max=len(line))
            start = (mean - side / 2).clamp(min=0).minimum(len(line) - side)
            start = start + _JITTER * side * shift
            step = side[:, None] / WINDOW
            at = (start[:, None].round() + step * (torch.arange(WINDOW) + 0.5)).clamp(
                0.5, len(line) - 0.5
            )
            tent = (1 - (at[..., None] - line).abs() / step[..., None].clamp(min=1)).clamp(min=0)
            matrices.append((tent / tent.sum(2, keepdim=True))[:, None].to(size.device))
        return cls(*matrices)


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
