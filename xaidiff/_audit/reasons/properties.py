"""Qualities of an image that have a plain name, each with its measure."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import mean_under

Measure = Callable[[Tensor, Tensor], Tensor]  # (images, a mask) -> one number an image
_BLOCK = 8  # pixels, in JPEG and in most video


class Property(NamedTuple):
    measure: Measure
    more: str
    less: str


def _mean(of: Callable[[Tensor], Tensor]) -> Measure:
    return lambda x, mask: mean_under(mask, of(x)).mean((1, 2, 3))


def _hue(*weights: float) -> Measure:
    return _mean(lambda x: (x * x.new_tensor(weights).view(3, 1, 1)).sum(1, keepdim=True))


def _contrast(x: Tensor, mask: Tensor) -> Tensor:
    return mean_under(mask, (x - mean_under(mask, x)).abs()).mean((1, 2, 3))


def _sharpness(x: Tensor, mask: Tensor) -> Tensor:
    """Away from the mask's rim, where any change of tone makes an edge."""
    inside = mask * (blur(mask, 2) > 0.95)
    return mean_under(inside, (x - blur(x, 1)).abs()).mean((1, 2, 3))


def _spots(x: Tensor, mask: Tensor) -> Tensor:
    """How much the hue varies. Light and shade change it little."""
    hue = blur(x - x.mean(1, keepdim=True) * (x.shape[1] > 1), 1)
    return _contrast(hue, mask * (blur(mask, 2) > 0.95))


def _blockiness(x: Tensor, mask: Tensor) -> Tensor:
    """How much larger the steps across the blocks' borders are than the others."""
    total = x.new_zeros(len(x))
    for turned in (x, x.mT):
        steps = turned.diff(dim=3).abs().add(1 / 128).log().mean((1, 2))
        border = torch.arange(steps.shape[1]) % _BLOCK == _BLOCK - 1
        total += (steps[:, border].mean(1) - steps[:, ~border].mean(1)).nan_to_num()
    return total


def _corners(x: Tensor, mask: Tensor) -> Tensor:
    rows, columns = (torch.linspace(-1, 1, side) ** 2 for side in x.shape[2:])
    return (x * (rows[:, None] + columns - 2 / 3)).mean((1, 2, 3))


TONES = {
    "brightness": Property(_mean(lambda x: x), "lighter", "darker"),
    "warmth": Property(_hue(0.5, 0, -0.5), "warmer in colour", "bluer"),
    "tint": Property(_hue(-0.25, 0.5, -0.25), "greener", "pinker"),
    "saturation": Property(
        _mean(lambda x: x - x.amin(1, keepdim=True)), "more colourful", "greyer"
    ),
    "contrast": Property(_contrast, "richer in contrast", "flatter"),
}
SHARPNESS = {"sharpness": Property(_sharpness, "sharper", "smoother")}
SPOTS = {"spots": Property(_spots, "more spotted", "less spotted")}
WHOLE_TONES = TONES | {
    "corners": Property(_corners, "lighter toward the corners", "darker toward the corners")
}
TEXTURES = SHARPNESS | {
    "blockiness": Property(
        _blockiness,
        "blockier, as from stronger JPEG compression",
        "less blocky, as from weaker JPEG compression",
    )
}
