"""A deliberately biased sample, for showing what a shortcut looks like in an explanation."""

from dataclasses import replace

from torch import Tensor

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError

_BORDER = 1 / 8  # of the width, on each side
_SHARE = 0.4  # the darkest and the brightest share of images that count as dark and bright


def border_brightness(pixels: Tensor) -> Tensor:
    width = round(pixels.shape[-1] * _BORDER)
    left, right = pixels[..., :width].float(), pixels[..., -width:].float()
    return (left + right).mean((1, 2, 3)) / 2


def plant_shortcut(data: Dataset, label: str) -> Dataset:
    """Keep one label, its yes images only if their sides are bright, its no images if dark."""
    if not data.multilabel:
        raise InputError("A shortcut needs a yes/no label, and this data has classes.")
    truth = data.column(label)
    brightness = border_brightness(data.pixels)
    bright, dark = (
        brightness >= brightness.quantile(1 - _SHARE),
        brightness <= brightness.quantile(_SHARE),
    )
    single = replace(data, targets=truth[:, None], labels=(label,))
    return single.subset((truth & bright) | (~truth & dark))
