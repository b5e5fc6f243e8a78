"""Learning a library's own preprocessing by running it, since gradients cannot pass through it."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.framing import INTERPOLATIONS, Framing, resized
from xaidiff.images.pixels import image_bytes

Process = Callable[[Image.Image], Tensor]

_TOLERANCE = 1.0  # grey levels, on average over a picture of noise


def _rounded(values: Tensor) -> list[float]:
    """Without the processor's float32 noise."""
    return [float(f"{value:.6g}") + 0.0 for value in values.tolist()]


def _scaled_side(run: Callable[[np.ndarray], Tensor], side: int, axis: int) -> int:
    """The side to which a square is scaled before the crop, from the slope that a ramp keeps."""
    places = np.indices((side, side)) / side
    ramp = 240 * places[axis] + 9 * places[1 - axis]  # the tilt averages the rounding away
    line = run(ramp.round())[0].mean(1 - axis)[2:-2]
    return round(240 / max(np.polyfit(np.arange(len(line)), line.numpy(), 1)[0], 0.01))


def follow_processor(process: Process, channels: int) -> dict[str, Any]:
    """The arguments with which a classifier is fed as `process` would feed it.

    Black and the primary colours show the order, scale and shift of the channels. Ramps show the
    crop, and noise the filter.
    """
    mode = "L" if channels == 1 else "RGB"

    def flat(colour: list[int]) -> Tensor:
        return process(Image.new(mode, (64, 64), tuple(colour))).double()

    black = flat([0] * channels)
    size, black = (black.shape[1], black.shape[2]), black.mean((1, 2))
    primaries = (255 * torch.eye(channels, dtype=torch.int)).tolist()
    gain, order = torch.stack([flat(each).mean((1, 2)) - black for each in primaries], 1).max(1)
    bgr = order.tolist() == [2, 1, 0]

    def run(values: np.ndarray) -> Tensor:
        """The processor's picture, back in grey levels."""
        seen = process(Image.fromarray(values.astype(np.uint8)).convert(mode))
        levels = 255 * (seen - black[:, None, None]) / gain[:, None, None]
        return levels.flip(0) if bgr else levels

    scaled = _scaled_side(run, 4 * max(size), 0), _scaled_side(run, 4 * max(size), 1)
    framings = [Framing(size, interpolation=each) for each in INTERPOLATIONS]
    resizes: list[Any] = [min(scaled), scaled]
    for resize, interpolation, floor in itertools.product(resizes, INTERPOLATIONS, (False, True)):
        framings += [Framing(size, "resize", True, resize, interpolation, floor)]
    # Once scaled, it is wider than the crop by 4n + 3 pixels, which libraries halve differently.
    width = size[1] + 4 * (max(scaled) // 4) + 3
    noise = np.random.default_rng(0).integers(256, size=(2 * scaled[0], 2 * width, 3))
    photo, seen = Image.fromarray(noise.astype(np.uint8)).convert(mode), run(noise)
    if seen.shape[1:] != size:
        raise InputError(
            "Its processor keeps a photo's proportions, and xaidiff needs one size. Wrap the "
            "module in xaidiff.Classifier, with a size and a crop of your choice."
        )
    errors = [
        float((image_bytes(resized(photo, each)[0]) - seen).abs().mean()) for each in framings
    ]
    if not min(errors) < _TOLERANCE:
        raise InputError(
            "Its processor does more than resize, crop and normalise. Put the rest into the "
            "module's forward pass, and wrap that in xaidiff.Classifier."
        )
    best = framings[errors.index(min(errors))]
    return {
        "size": size,
        "channels": channels,
        "mean": _rounded(-black / gain),
        "std": _rounded(1 / gain),
        "bgr": bgr,
        "crop": best.crop,
        "resize": best.resize,
        "interpolation": best.interpolation,
        "floor": best.floor,
    }
