"""Bringing images of more than 8 bits down to 8, though few of them state their range."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # a unit range, and 8 to 16 bits
_OVERSHOOT = 0.1  # of its range, by which filtering may take a float image beyond it
_WHITE_IS_ZERO, _SIGNED = 0, (2,)
_REMEDY = "To choose the range yourself, save it with 8 bits."


def _value_range(values: np.ndarray, sixteen_bits: bool) -> tuple[float, float, bool]:
    """The values that stand for black and for white, and whether the file makes that plain."""
    low, high, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
    if sixteen_bits and not (values % 257).any():  # widened from 8 bits, however dark it is
        return 0, 65535, True
    for white in _WHITES:
        slack = _OVERSHOOT * white * is_float
        if -slack <= low and high <= white + slack and (white == 1 or high > white / 16):
            plain = white == (1 if is_float else 65535) and low >= 0 and high <= white
            return 0, white, plain
    return low, max(high, low + 1e-6), False


def _grey(image: Image.Image, values: np.ndarray, inverted: bool) -> tuple[Image.Image, str]:
    finite = np.isfinite(values)
    known = values[finite] if finite.any() else np.zeros(1)
    black, white, plain = _value_range(known, image.mode.startswith("I;16"))
    shares = np.nan_to_num((values.astype(np.float32) - black) / (white - black)).clip(0, 1)
    result = Image.fromarray((255 * (1 - shares if inverted else shares)).round().astype(np.uint8))
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    note = (
        f"The image does not state its range. Its values run from {known.min():g} to "
        f"{known.max():g}, and are read as if the range were {black:g} to {white:g}. {_REMEDY}"
    )
    return result, "" if plain else note


class Depth:
    """What an opened file says of its samples. Pillow forgets it once the pixels are loaded."""

    def __init__(self, image: Image.Image) -> None:
        tags = getattr(image, "tag_v2", {})
        self._inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
        self._signed = tags.get(SAMPLEFORMAT) == _SIGNED
        self._narrowed = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        self._narrowed &= image.format in ("PNG", "TIFF")

    def to_eight_bits(self, image: Image.Image) -> tuple[Image.Image, str]:
        """The loaded image with 8 bits a sample, and a note if its range had to be guessed."""
        if image.mode.startswith(("I", "F")):
            return _grey(image, np.asarray(image), self._inverted)
        if self._signed and image.mode == "L":
            return _grey(image, np.asarray(image).view(np.int8), inverted=False)
        if not self._narrowed:
            return image, ""
        # Of 16-bit colour, Pillow keeps the upper 8 bits.
        if "transparency" in image.info:
            image.info["transparency"] = tuple(v >> 8 for v in image.info["transparency"])
        brightest = int(np.asarray(image)[..., :3].max())
        note = (
            f"The image uses only the darkest {(brightest + 1) / 256:.0%} of its 16 bits, so it is "
            f"read as nearly black. {_REMEDY}"
        )
        return image, note if brightest < 64 else ""
