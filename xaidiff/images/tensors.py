"""Reading the torch tensors and the batches that users give as images.

An image tensor has its channels first, and holds uint8 values or floats from 0 to 1, as
torchvision's `PILToTensor` and `ToTensor` give them. It is rounded to 8 bits, like every image in
xaidiff. Any other range is refused, since a guess would explain a picture that the user never had.

A *batch* is a tensor of shape (images, channels, height, width), or a NumPy array of shape
(images, height, width, channels).
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from xaidiff.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
# Floats may pass 0 or 1 by this much, which rounding to 8 bits would remove anyway.
_TOLERANCE = 0.5 / 255
# Normalising with ImageNet's statistics gives at most 2.64. Far larger floats are grey levels.
_LARGEST_NORMALISED = 5


def tensor_to_array(tensor: Tensor) -> np.ndarray:
    """Return one image as a uint8 array of shape (height, width, channels).

    The tensor may also be of shape (height, width), or a batch of one image.

    Raises:
        InputError: If its shape, type or range is not that of an image.
    """
    if tensor.ndim == 4 and len(tensor) != 1:
        raise InputError(f"One image is needed here, not a batch of {len(tensor)}.")
    _check_shape(tensor)
    image = tensor.detach().cpu().reshape(-1, *tensor.shape[-2:])
    _check_values(image)
    if image.is_floating_point():
        image = (image.float() * 255).round().clamp(0, 255).to(torch.uint8)
    return image.permute(1, 2, 0).contiguous().numpy()


def is_batch(images: object) -> bool:
    """Tell whether this is a tensor or an array with a leading axis of images."""
    return isinstance(images, Tensor | np.ndarray) and images.ndim == 4


def check_batch(batch: Tensor | np.ndarray) -> None:
    """Raise an `InputError` if a batch is empty, or is a tensor that does not hold images.

    The range is checked on the whole batch, since a bright image from -1 to 1 would pass alone.
    """
    if not len(batch):
        raise InputError("The batch has no images.")
    if isinstance(batch, Tensor):
        _check_shape(batch)
        _check_values(batch.detach())


def accepts_batches(*parameters: str) -> Callable[[Function], Function]:
    """Let a function take batches for these image parameters. It then returns a list."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not any(map(is_batch, (*args, *kwargs.values()))):
                return function(*args, **kwargs)
            arguments = signature.bind(*args, **kwargs).arguments
            batches = {name: arguments[name] for name in parameters}
            if not any(map(is_batch, batches.values())):
                return function(**arguments)
            return _call_for_each(function, arguments, batches)

        return cast(Function, call)

    return decorate


def _call_for_each(
    function: Callable[..., Any], arguments: dict[str, Any], batches: dict[str, Any]
) -> list[Any]:
    """Call a function once for each position in the batches, which replace those arguments."""
    lengths = {len(batch) if is_batch(batch) else None for batch in batches.values()}
    if len(lengths) > 1:
        raise InputError(f"{' and '.join(batches)} must be batches of the same length, or neither.")
    for batch in batches.values():
        check_batch(batch)
    results = []
    for index, images in enumerate(zip(*batches.values(), strict=True)):
        try:
            results.append(function(**arguments | dict(zip(batches, images, strict=True))))
        except InputError as error:
            raise InputError(f"At index {index} of the batch: {error}") from error
    return results


def _check_shape(tensor: Tensor) -> None:
    shape = tuple(tensor.shape)
    has_channels_first = tensor.ndim in (3, 4) and shape[-3] in _CHANNEL_COUNTS
    if tensor.numel() and (tensor.ndim == 2 or has_channels_first):
        return
    remedy = ""
    if tensor.ndim in (3, 4) and shape[-1] in _CHANNEL_COUNTS:
        remedy = " Its channels seem to be last: pass tensor.movedim(-1, -3)."
    elif tensor.ndim == 3:
        remedy = " For a batch of grey images, pass tensor[:, None]."
    raise InputError(
        "An image tensor has the shape (channels, height, width), with 1, 3 or 4 channels, "
        f"not {shape}.{remedy}"
    )


def _check_values(tensor: Tensor) -> None:
    expected = "An image tensor holds uint8 values, or floats from 0 to 1"
    if tensor.dtype == torch.uint8:
        if tensor.max() == 1:
            raise InputError(
                "The uint8 image tensor holds only 0 and 1, which would be black. If 1 means "
                "white, pass it as floats."
            )
        return
    if not tensor.is_floating_point():
        raise InputError(f"{expected}, not {tensor.dtype}.")

    lowest, highest = float(tensor.min()), float(tensor.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError(f"{expected}, but this one has NaN or infinite values.")
    if lowest >= -_TOLERANCE and highest <= 1 + _TOLERANCE:
        return
    if lowest >= 0 and highest > _LARGEST_NORMALISED:
        cause = "If those are grey levels, divide them by 255."
    else:
        cause = (
            "It seems to be normalised, or on a scale from -1 to 1. Undo that, since the "
            "Classifier applies its own mean and std. If it only overshoots, use clamp(0, 1)."
        )
    raise InputError(f"{expected}, but this one runs from {lowest:.3g} to {highest:.3g}. {cause}")
