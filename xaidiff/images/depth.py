"""Bringing images of more than 8 bits down to 8, by the range that their file gives them.

A range that was guessed from the pixels would differ from one scan to the next.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from xaidiff.errors import InputError


@dataclass(frozen=True)
class BitDepthConfig:
    # by which filtering may take a float image beyond 0-1
    overshoot: float = 0.1
    bright_quantile: float = 0.98
    darkest_grey: int = 2**14
    # in the upper 8 bits
    darkest_colour: int = 16


BIT_DEPTH = BitDepthConfig()

# Scans of 10 to 14 bits are stored in 16, and may have a few brighter marks. An image is taken for
# one if this quantile of its values is darker than the figures below.
_MAX_SAMPLE_VALUE, _WHITE_IS_ZERO, _SIGNED = 281, 0, (2,)


class Depth:
    """What an opened file says of its samples. Pillow forgets it once the pixels are loaded."""

    def __init__(self, image: Image.Image, name: str) -> None:
        self._name, self._tags = name, getattr(image, "tag_v2", {})
        self._narrowed = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        self._narrowed &= image.format in ("PNG", "TIFF")

    def _unknown(self, low: float, high: float) -> InputError:
        return InputError(
            f"{self._name} does not say which of its values are black and white: they run from "
            f"{low:g} to {high:g}. Save it with 8 bits, scaled as for the model's training."
        )

    def _white(self, values: np.ndarray) -> float:
        low, high = float(values.min()), float(values.max())
        if (
            values.dtype.kind == "f"
            and low >= -BIT_DEPTH.overshoot
            and high <= 1 + BIT_DEPTH.overshoot
        ):
            return 1
        if values.dtype.kind == "u":
            bits = self._tags.get(BITSPERSAMPLE, [16])[0]
            white = self._tags.get(_MAX_SAMPLE_VALUE, [2**bits - 1])[0]
            is_widened = high > 0 and not (values % 257).any()  # from 8 bits, however dark it is
            if (
                white < 65535
                or is_widened
                or np.quantile(values, BIT_DEPTH.bright_quantile) >= BIT_DEPTH.darkest_grey
            ):
                return white
        if np.isin(values, (0, high)).all():  # a mask
            return high or 1
        raise self._unknown(low, high)

    def to_eight_bits(self, image: Image.Image) -> Image.Image:
        """Of the loaded image."""
        is_signed = image.mode == "L" and self._tags.get(SAMPLEFORMAT) == _SIGNED
        if image.mode.startswith(("I", "F")) or is_signed:
            values = np.nan_to_num(np.asarray(image))
            values = values.view(np.int8) if is_signed else values
            shares = (values / self._white(values)).clip(0, 1)
            if self._tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
                shares = 1 - shares
            grey = Image.fromarray((255 * shares).round().astype(np.uint8))
            if "transparency" in image.info:
                grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
            return grey
        if self._narrowed:  # of 16-bit colour, Pillow keeps the upper 8 bits
            brightest = int(np.quantile(np.asarray(image)[..., :3], BIT_DEPTH.bright_quantile))
            if brightest < BIT_DEPTH.darkest_colour:
                raise self._unknown(0, 256 * brightest + 255)
            if "transparency" in image.info:
                image.info["transparency"] = tuple(v >> 8 for v in image.info["transparency"])
        return image
