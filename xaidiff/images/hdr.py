"""Refusing high-dynamic-range (HDR) photos, for the image loader in `loading.py`.

An HDR photo's values are not sRGB. If they are read as sRGB, the picture looks flat and grey, and
a classifier would silently get the wrong input.

A file names its *transfer curve*, which maps values to light, by a code from the standard ITU-T
H.273. The code can be stored in the ICC colour profile, in a PNG's `cICP` chunk, or in the `nclx`
colour box of an AVIF or HEIF file. We look in all of these for the two HDR curves.

A phone's photo may have a *gain map*: a second layer that brightens the ordinary picture on an HDR
screen. Such a photo is accepted, since its main picture is not HDR.
"""

import re

from PIL import Image

from xaidiff.errors import InputError

# The codes of PQ (perceptual quantiser) and HLG (hybrid log-gamma).
_HDR_CURVES = (16, 18)
# Pillow does not report the code for these formats. Each pattern captures its one byte.
_CURVE_IN_FILE = {
    "PNG": re.compile(rb"\0\0\0\x04cICP.(.)", re.S),
    "AVIF": re.compile(rb"colrnclx..\0(.)", re.S),
}
_CURVE_IN_PROFILE = re.compile(rb"cicp\0\0\0\0.(.)", re.S)
# A file with a gain map has this tag. We look for it in the file's first `_HEADER_BYTES` bytes.
_GAIN_MAP_TAG = b"tmap"
_HEADER_BYTES = 4096


def refuse_hdr(image: Image.Image, name: str, file_bytes: bytes = b"") -> None:
    """Raise an `InputError`, whose message is meant for the user, if the image is HDR.

    Args:
        image: The opened image.
        name: What the error message calls it.
        file_bytes: The file that it was opened from, or that file's start, if known.
    """
    if any(curve in _HDR_CURVES for curve in _transfer_curves(image, file_bytes)):
        raise InputError(
            f"{name} is an HDR photo, which is not read. Export it as an ordinary (SDR) JPEG or "
            "PNG."
        )


def _transfer_curves(image: Image.Image, file_bytes: bytes) -> list[int]:
    """Return the code of every transfer curve that the file states for its main picture."""
    matches = [_CURVE_IN_PROFILE.search(image.info.get("icc_profile") or b"")]
    pattern = _CURVE_IN_FILE.get(image.format or "")
    # A gain map has an HDR curve of its own, which the pattern would find.
    has_gain_map = _GAIN_MAP_TAG in file_bytes[:_HEADER_BYTES]
    if pattern and not has_gain_map:
        matches.append(pattern.search(file_bytes))
    curves = [ord(match[1]) for match in matches if match]

    heif_colours = image.info.get("nclx_profile") or {}
    if "transfer_characteristics" in heif_colours:
        curves.append(heif_colours["transfer_characteristics"])
    return curves
