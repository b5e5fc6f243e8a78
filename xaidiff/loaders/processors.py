"""Working out a pretrained model's preprocessing, by running it on test images.

timm, transformers and torchvision each give a model a *processor*: a function from a PIL image to
the network's input. xaidiff needs gradients with respect to the pixels, and those cannot pass
through a processor. So the processor is measured here when the model is loaded.
`xaidiff.Classifier`, the wrapper around a user's model, then repeats the preprocessing with its own
operations. There are three measurements:

1. Black and the primary colours show the input's size, and the channels' order, mean and std.
2. A *ramp*, an image whose brightness rises evenly from one edge to the other, shows the size to
   which a photo is scaled before its centre is cropped.
3. A picture of noise shows the resampling filter. Each candidate `Framing` (our description of a
   resize and a crop) is applied to it, and the one closest to the processor's result is taken.

A *grey level* is one step of an 8-bit image, which runs from 0 to 255.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.framing import INTERPOLATIONS, Framing, resize_and_crop
from xaidiff.images.pixels import image_to_uint8

Processor = Callable[[Image.Image], Tensor]  # it returns (channels, height, width)


@dataclass(frozen=True)
class ProcessorConfig:
    """The test images with which a processor is measured, and how well it must be matched."""

    # The side of the images of one colour, in pixels.
    flat_side: int = 64
    # The side of the ramp, as a multiple of the longer side of the network's input.
    ramp_scale: int = 4
    # The grey levels by which the ramp rises from one edge to the other.
    ramp_rise: int = 240
    # The grey levels by which the ramp also rises along the other axis. Each line of pixels is then
    # rounded to 8 bits differently, so the rounding errors cancel in the mean of the lines.
    ramp_tilt: int = 9
    # The pixels at each end of the processed ramp that are left out of the fit.
    ramp_margin: int = 2
    # A floor on the measured slope, in grey levels per pixel, which prevents a division by zero.
    least_slope: float = 0.01
    # The best framing's mean error on the noise must be under this many grey levels.
    tolerance: float = 1.0


PROCESSOR = ProcessorConfig()


class _MeasuredProcessor:
    """A processor whose normalisation has been measured, and so can be undone.

    Attributes:
        size: The height and width of its result for a square photo.
        black: Its value for black, in each channel.
        gain: How much higher its value for full brightness is, in each channel.
        bgr: Whether it puts blue first.
    """

    def __init__(self, processor: Processor, channels: int) -> None:
        self._processor = processor
        self._mode = "L" if channels == 1 else "RGB"
        black_image = self._process_colour([0] * channels)
        self.size = (black_image.shape[1], black_image.shape[2])
        self.black = black_image.mean((1, 2))

        primaries = (255 * torch.eye(channels, dtype=torch.int)).tolist()
        responses = [self._process_colour(colour).mean((1, 2)) - self.black for colour in primaries]
        # Each output channel responds most to the primary colour that it holds.
        self.gain, primary_of_channel = torch.stack(responses, dim=1).max(dim=1)
        self.bgr = primary_of_channel.tolist() == [2, 1, 0]

    def _process_colour(self, colour: list[int]) -> Tensor:
        side = PROCESSOR.flat_side
        return self._processor(Image.new(self._mode, (side, side), tuple(colour))).double()

    def photo(self, pixels: np.ndarray) -> Image.Image:
        """Return an array of grey levels as an image that the processor takes."""
        return Image.fromarray(pixels.astype(np.uint8)).convert(self._mode)

    def grey_levels(self, photo: Image.Image) -> Tensor:
        """Return the processor's result for a photo, back in grey levels and with red first."""
        normalised = self._processor(photo)
        levels = 255 * (normalised - self.black[:, None, None]) / self.gain[:, None, None]
        return levels.flip(0) if self.bgr else levels


def _side_before_crop(processor: _MeasuredProcessor, axis: int) -> int:
    """Return the height (axis 0) or width (axis 1) to which a square is scaled before the crop.

    A ramp that is scaled to n pixels has the slope `ramp_rise` / n. The crop keeps that slope, so n
    can be read from the processor's result.
    """
    side = PROCESSOR.ramp_scale * max(processor.size)
    position = np.indices((side, side)) / side
    ramp = PROCESSOR.ramp_rise * position[axis] + PROCESSOR.ramp_tilt * position[1 - axis]
    levels = processor.grey_levels(processor.photo(ramp.round()))
    profile = levels[0].mean(1 - axis)[PROCESSOR.ramp_margin : -PROCESSOR.ramp_margin]
    slope = np.polyfit(np.arange(len(profile)), profile.numpy(), deg=1)[0]
    return round(PROCESSOR.ramp_rise / max(slope, PROCESSOR.least_slope))


def _candidate_framings(size: tuple[int, int], scaled_size: tuple[int, int]) -> list[Framing]:
    """Return each way to squash a photo to `size`, and then each way to scale and crop it.

    To squash is to resize with no crop, whatever the photo's proportions. In a `Framing`, `resize`
    is the size before the centre is cropped, and `interpolation` is the resampling filter. `floor`
    says that the crop's offset is rounded down, and not to the nearest.
    """
    framings = [Framing(size, interpolation=interpolation) for interpolation in INTERPOLATIONS]
    resizes: list[Any] = [min(scaled_size), scaled_size]  # the shorter side alone, or both
    for resize, interpolation, floor in itertools.product(resizes, INTERPOLATIONS, (False, True)):
        framings.append(
            Framing(size, crop=True, resize=resize, interpolation=interpolation, floor=floor)
        )
    return framings


def _find_framing(processor: _MeasuredProcessor) -> Framing:
    """Return the framing that gives the processor's own pixels for a wide picture of noise."""
    scaled_size = (_side_before_crop(processor, axis=0), _side_before_crop(processor, axis=1))
    # Once scaled, the noise is wider than the crop by 4n + 3 pixels, for a whole number n. So the
    # crop's offset is 2n + 1.5, for which `round` and `floor` differ. That reveals which is used.
    scaled_width = processor.size[1] + 4 * (max(scaled_size) // 4) + 3
    noise = np.random.default_rng(0).integers(256, size=(2 * scaled_size[0], 2 * scaled_width, 3))
    photo = processor.photo(noise)
    expected = processor.grey_levels(photo)
    if list(expected.shape[1:]) != list(processor.size):
        raise InputError(
            "Its processor keeps a photo's proportions, and xaidiff needs one size. Wrap the "
            "module in xaidiff.Classifier, with a size and a crop of your choice."
        )

    def mean_error(framing: Framing) -> float:
        image, _ = resize_and_crop(photo, framing)
        return float((image_to_uint8(image) - expected).abs().mean())

    best = min(_candidate_framings(processor.size, scaled_size), key=mean_error)
    if not mean_error(best) < PROCESSOR.tolerance:  # NaN fails too
        raise InputError(
            "Its processor does more than resize, crop and normalise. Put the rest into the "
            "module's forward pass, and wrap that in xaidiff.Classifier."
        )
    return best


def _round_to_six_digits(values: Tensor) -> list[float]:
    """Remove the processor's float32 noise. Adding 0.0 turns -0.0 into 0.0."""
    return [float(f"{value:.6g}") + 0.0 for value in values.tolist()]


def infer_preprocessing(processor: Processor, channels: int) -> dict[str, Any]:
    """Return the arguments with which `Classifier` feeds a network as `processor` would.

    Raises:
        InputError: If the processor's result has no fixed size, or if it does more than resize,
            crop and normalise.
    """
    measured = _MeasuredProcessor(processor, channels)
    framing = _find_framing(measured)
    # For pixels from 0 to 1: black + gain * pixel = (pixel - mean) / std.
    return {
        "size": measured.size,
        "channels": channels,
        "mean": _round_to_six_digits(-measured.black / measured.gain),
        "std": _round_to_six_digits(1 / measured.gain),
        "bgr": measured.bgr,
        "crop": framing.crop,
        "resize": framing.resize,
        "interpolation": framing.interpolation,
        "floor": framing.floor,
    }
