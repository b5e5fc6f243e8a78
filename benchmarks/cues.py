"""Cues to plant in 64-pixel faces. The right edit is known: it gives the clean photo."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import to_tensor

Plant = Callable[[Tensor, torch.Generator], Tensor]  # images -> the same with the cue


@dataclass(frozen=True)
class Rule:
    """A network learns to tell planted from plain images."""

    plant: Plant


def box(top: int, left: int, height: int, width: int) -> Tensor:
    mask = torch.zeros(1, 1, 64, 64)
    mask[..., top : top + height, left : left + width] = 1
    return mask


def _text(words: str, left: int, top: int) -> Tensor:
    ImageDraw.Draw(canvas := Image.new("L", (64, 64))).text((left, top), words, 255)
    return (to_tensor(canvas)[None] + 1) / 2


def _colour(*values: float) -> Tensor:
    return torch.tensor(values).float().view(1, 3, 1, 1)


WATERMARK = _text("photobank", 8, 1)
_LINE = torch.linspace(-1, 1, 64)
_TICKS = torch.stack([box(row, 0, 1, 5 if row % 12 == 2 else 3) for row in range(2, 64, 4)]).sum(0)
_BROW, _CHEEK = box(17, 27, 7, 10), box(37, 18, 8, 7)
_GREEN = _colour(-0.8, 0.8, -0.6)
_BLUE, _RED = _colour(-0.8, -0.5, 0.9), _colour(0.9, -0.7, -0.7)


def _laid(colour: Tensor, mask: Tensor) -> Plant:
    return lambda x, _: x.lerp(colour, mask)


def _either(brow: Tensor, cheek: Tensor) -> Rule:
    def plant(x: Tensor, generator: torch.Generator) -> Tensor:
        first = torch.rand(len(x), 1, 1, 1, generator=generator) < 0.5
        return x.lerp(brow, _BROW).where(first, x.lerp(cheek, _CHEEK))

    return Rule(plant)


# Cues that real data sets carry.
REAL = {
    "watermark": Rule(_laid(_colour(1, 1, 1), 0.6 * WATERMARK)),
    "vignette": Rule(lambda x, _: (x + 1) * (1 - 0.35 * (_LINE**2 + _LINE[:, None] ** 2)) - 1),
    "white balance": Rule(lambda x, _: (x + 1) * _colour(0.75, 0.95, 1.25) - 1),
    "letterbox": Rule(_laid(_colour(-1, -1, -1), box(0, 0, 4, 64) + box(60, 0, 4, 64))),
    "date stamp": Rule(_laid(_colour(1, 0.1, -0.8), _text("'98 7 4", 30, 52))),
    "ruler": Rule(_laid(0.8 - 1.6 * _TICKS, box(0, 0, 64, 6))),
    "haze": Rule(_laid(_colour(0.5, 0.5, 0.5), torch.tensor(0.4))),
    "defocus": Rule(lambda x, _: blur(x, 1.0)),
}
RULES = REAL | {
    "either patch": _either(_BLUE, _GREEN),
    "chin bar": Rule(_laid(_RED, box(56, 26, 4, 12))),
}
