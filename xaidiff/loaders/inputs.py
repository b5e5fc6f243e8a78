"""Checking the images with which other libraries call a classifier.

`xaidiff.Classifier`, the wrapper around a user's model, can be called as a PyTorch model is.
Callers follow torchvision: channels come first, and pixels are floats from 0 to 1, or uint8. Inside
xaidiff, pixels run from -1 to 1. `read_input_batch` converts the one to the other, and keeps the
gradient. It refuses images on another scale, to which a network would silently give wrong answers.
"""

import numpy as np
import torch
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.pixels import from_uint8

# How far a float may lie outside 0..1. A bicubic resize and an attack's unclipped step overshoot.
_RANGE_TOLERANCE = 0.1


def read_input_batch(images: Tensor | np.ndarray, check_range: bool) -> Tensor:
    """Return one image or a batch as a float32 batch on the -1..1 scale, on the same device.

    Raises:
        InputError: If the type or the shape is wrong, or, with `check_range`, the range.
    """
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        images = torch.from_numpy(images.copy())  # torch takes no negative strides
    if not isinstance(images, Tensor):
        raise InputError(
            f"A classifier is called with a tensor or an array of numbers, not a "
            f"{type(images).__name__}. For a photo or its path, use Explainer.predict."
        )
    _check_shape(tuple(images.shape))
    batch = images if images.ndim == 4 else images[None]
    if batch.dtype == torch.uint8:
        return from_uint8(batch)
    if not batch.is_floating_point():
        raise InputError(f"Images must be floats from 0 to 1, or uint8, and not {batch.dtype}.")
    if check_range:
        _check_range(batch.detach())
    return 2 * batch.float() - 1


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) in (3, 4) and shape[-3] in (1, 3) and 0 not in shape:
        return
    message = (
        "Images must have the shape (images, channels, height, width) or (channels, height, "
        f"width), with 1 or 3 channels, and not {shape}."
    )
    if len(shape) in (3, 4) and shape[-1] in (1, 3):
        message += " Put the channels first: torch.as_tensor(images).movedim(-1, -3)."
    raise InputError(message)


def _check_range(batch: Tensor) -> None:
    if not batch.isfinite().all():
        raise InputError("The images hold NaN or infinity.")
    low = float(batch.min())
    high = float(batch.max())
    if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
        raise InputError(
            f"Float images must run from 0 to 1, and these run from {low:.3g} to {high:.3g}. Scale "
            "them, and do not normalise them: the classifier applies its own mean and std. If you "
            "have added noise on purpose, pass check_range=False."
        )
