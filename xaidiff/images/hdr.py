"""Recognising HDR photos. Their numbers are not sRGB, and look flat and grey if taken for it."""

import re

from PIL import Image

from xaidiff.errors import InputError

_HDR_CURVES = (16, 18)  # PQ and HLG, by their transfer characteristics in ITU-T H.273
# Pillow does not report these formats' colour codes. Each pattern finds the transfer curve's.
_CURVE_IN_FILE = {
    "PNG": re.compile(rb"\0\0\0\x04cICP.(.)", re.S),
    "AVIF": re.compile(rb"colrnclx..\0(.)", re.S),
}
_CURVE_IN_PROFILE = re.compile(rb"cicp\0\0\0\0.(.)", re.S)
_HEADER_BYTES = 4096


def refuse_hdr(image: Image.Image, name: str, file: bytes = b"") -> None:
    """`file` is the content that the image was opened from, if that is known.

    A phone's photo with a gain map passes, since its main picture is an ordinary one.
    """
    found = [_CURVE_IN_PROFILE.search(image.info.get("icc_profile") or b"")]
    has_gain_map = b"tmap" in file[:_HEADER_BYTES]  # which has an HDR curve of its own
    if (pattern := _CURVE_IN_FILE.get(image.format or "")) and not has_gain_map:
        found.append(pattern.search(file))
    curves = [match[1][0] for match in found if match]
    curves.append((image.info.get("nclx_profile") or {}).get("transfer_characteristics"))
    if any(curve in _HDR_CURVES for curve in curves):
        raise InputError(
            f"{name} is an HDR photo, which is not read. Export it as an ordinary (SDR) JPEG or "
            "PNG."
        )
