"""Reducing images of more than 8 bits a sample (a pixel's value in one channel) to 8 bits.

`loading.py` passes every image through this module. A *scan*, meaning an image from a scientific or
medical instrument, often has 16-bit or floating-point samples. To make a classifier's input from
it, we need to know which values are black and white.

We take that range from the file's type and tags, and never from the darkest and the brightest
pixel, since those would differ from one scan to the next. A file whose range is in doubt is
refused. The usual case is a scan of 10 to 14 bits that is stored in 16, which would come out almost
black.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from xaidiff.errors import InputError


@dataclass(frozen=True)
class BitDepthConfig:
    """The thresholds that decide whether a file's values use the whole range of their type."""

    # How far a float image's values may lie beyond 0 to 1. Filtering can take them there.
    overshoot: float = 0.1
    # The quantile of a 16-bit image's values that stands for its brightness. It is not the
    # maximum, since a scan of 10 to 14 bits may have a few far brighter pixels.
    bright_quantile: float = 0.98
    # A 16-bit grey image whose brightness is below this (of 65535) is taken for a scan of 10 to 14
    # bits.
    darkest_grey: int = 2**14
    # The threshold for a 16-bit colour image. It applies to the upper 8 bits, from 0 to 255.
    darkest_colour: int = 16


BIT_DEPTH = BitDepthConfig()

# The TIFF tag that holds the largest possible value.
_MAX_SAMPLE_VALUE = 281
# The value of the tag PHOTOMETRIC_INTERPRETATION for an inverted image.
_WHITE_IS_ZERO = 0
# The value of the tag SAMPLEFORMAT for one channel of signed integers.
_SIGNED = (2,)


class SampleFormat:
    """What an opened file's header says about its samples.

    Create this object before `image.load()`, which makes Pillow forget part of the header.

    Args:
        image: The image, opened but not yet loaded.
        name: What error messages call the image.
    """

    def __init__(self, image: Image.Image, name: str) -> None:
        self._name = name
        self._tiff_tags = getattr(image, "tag_v2", {})
        # Pillow's `tile` lists the decoders, with raw modes such as "RGB;16B".
        has_16_bits = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        self._has_16_bits = has_16_bits and image.format in ("PNG", "TIFF")

    def to_eight_bits(self, image: Image.Image) -> Image.Image:
        """Return the loaded image with 8 bits a sample. An ordinary image is returned as it is.

        Raises:
            InputError: If it is not clear which values are black and white.
        """
        is_signed_byte = image.mode == "L" and self._tiff_tags.get(SAMPLEFORMAT) == _SIGNED
        # Pillow's modes for grey images of over 8 bits begin with I (integer) or F (float).
        if image.mode.startswith(("I", "F")) or is_signed_byte:
            return self._reduce_grey(image, is_signed_byte)
        if self._has_16_bits:
            # Pillow has already cut 16-bit colour pixels down to their upper 8 bits. The colour
            # that marks transparent pixels still has 16 bits, so it is cut down here.
            self._require_bright_colour(image)
            if "transparency" in image.info:
                transparent_colour = image.info["transparency"]
                image.info["transparency"] = tuple(value >> 8 for value in transparent_colour)
        return image

    def _reduce_grey(self, image: Image.Image, is_signed_byte: bool) -> Image.Image:
        """Scale a grey image's values from 0..white to 0..255."""
        values = np.nan_to_num(np.asarray(image))
        if is_signed_byte:
            values = values.view(np.int8)
        brightness = (values / self._white_level(values)).clip(0, 1)
        if self._tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
            brightness = 1 - brightness
        grey = Image.fromarray((255 * brightness).round().astype(np.uint8))
        if "transparency" in image.info:
            is_opaque = values != image.info["transparency"]
            grey.putalpha(Image.fromarray(is_opaque).convert("L"))
        return grey

    def _white_level(self, values: np.ndarray) -> float:
        """Return the value that stands for full brightness in a grey image."""
        low = float(values.min())
        high = float(values.max())
        is_in_unit_range = low >= -BIT_DEPTH.overshoot and high <= 1 + BIT_DEPTH.overshoot
        if values.dtype.kind == "f" and is_in_unit_range:
            return 1
        if values.dtype.kind == "u":
            bits = self._tiff_tags.get(BITSPERSAMPLE, [16])[0]
            white = self._tiff_tags.get(_MAX_SAMPLE_VALUE, [2**bits - 1])[0]
            states_its_range = white < 65535
            # Widening 8 bits to 16 multiplies by 257. Such an image is fine, however dark it is.
            is_widened = high > 0 and not (values % 257).any()
            if (
                states_its_range
                or is_widened
                or np.quantile(values, BIT_DEPTH.bright_quantile) >= BIT_DEPTH.darkest_grey
            ):
                return white
        is_binary_mask = np.isin(values, (0, high)).all()
        if is_binary_mask:
            return high or 1
        raise self._unknown_range_error(low, high)

    def _require_bright_colour(self, image: Image.Image) -> None:
        """Refuse a 16-bit colour image that uses only a small part of its range."""
        colours = np.asarray(image)[..., :3]
        brightness = int(np.quantile(colours, BIT_DEPTH.bright_quantile))
        if brightness < BIT_DEPTH.darkest_colour:
            raise self._unknown_range_error(0, 256 * brightness + 255)

    def _unknown_range_error(self, low: float, high: float) -> InputError:
        return InputError(
            f"{self._name} does not say which of its values are black and white: they run from "
            f"{low:g} to {high:g}. Save it with 8 bits, scaled as for the model's training."
        )
