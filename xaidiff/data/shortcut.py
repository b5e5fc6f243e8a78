"""Biasing a data set on purpose, so that a classifier which is trained on it learns a shortcut.

A *shortcut* is a cue that predicts the label in the training data, but has nothing to do with it.
Here the cue is the background's brightness. We keep only the images that have the label and a
bright background, and those that lack it and have a dark one. No pixel is changed.

The command `xaidiff train --shortcut` uses this, to make a classifier with a known flaw. xaidiff
explains a classifier by editing an image until its label changes. For this classifier, a good
explanation edits the background, and so exposes the flaw.

A `Dataset` has the images as `pixels`, the labels' names as `labels`, and a bool matrix `targets`
with a row for each image and a column for each label. It is `multilabel` if each label is an
independent yes/no question.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError


@dataclass(frozen=True)
class ShortcutConfig:
    """What counts as a bright or a dark background."""

    # The background is a strip at the left and one at the right, each this fraction of the width.
    border: float = 1 / 8
    # This fraction of the images counts as bright, and as many as dark. The others are dropped.
    extreme_share: float = 0.4


SHORTCUT = ShortcutConfig()


def border_brightness(pixels: Tensor) -> Tensor:
    """Return each image's mean value in its two side strips.

    `pixels` has the shape (images, channels, height, width).
    """
    strip_width = round(pixels.shape[-1] * SHORTCUT.border)
    left = pixels[..., :strip_width].float()
    right = pixels[..., -strip_width:].float()
    return (left + right).mean((1, 2, 3)) / 2


def plant_shortcut(data: Dataset, label: str) -> Dataset:
    """Return the images whose background gives this label away. All other labels are dropped.

    Raises:
        InputError: If the data lacks the label, or has competing classes and no yes/no labels.
    """
    if not data.multilabel:
        raise InputError("A shortcut needs a yes/no label, and this data has classes.")
    has_label = data.column(label)
    brightness = border_brightness(data.pixels)
    is_bright = brightness >= brightness.quantile(1 - SHORTCUT.extreme_share)
    is_dark = brightness <= brightness.quantile(SHORTCUT.extreme_share)
    with_one_label = replace(data, targets=has_label[:, None], labels=(label,))
    return with_one_label.subset((has_label & is_bright) | (~has_label & is_dark))
