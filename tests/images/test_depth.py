"""Tests of how images of more than 8 bits are reduced to 8, and when they are refused."""

import functools
import struct
import zlib

import numpy as np
import pytest
import tifffile
from known import pixels
from PIL import Image

from xaidiff import InputError
from xaidiff.images.loading import load_image

RAMP = np.tile(np.linspace(0, 1, 64), (8, 1))


def tiff(tmp_path, values, **options):
    tifffile.imwrite(tmp_path / "scan.tif", values, **options)
    return tmp_path / "scan.tif"


def colour_png(tmp_path, values, transparent=None):
    """Pillow cannot write 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)]
    chunks += [b"tRNS" + struct.pack(">3H", *transparent)] if transparent else []
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "colour.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return tmp_path / "colour.png"


@pytest.mark.parametrize(
    ("high", "kind", "options"),
    [
        (1, "f4", {}),
        (1.02, "f4", {}),
        (65535, "u2", {}),
        (4095, "u2", {"extratags": [(281, "H", 1, 4095)]}),
    ],
)
def test_a_ramp_over_the_files_range_runs_from_black_to_white(tmp_path, high, kind, options):
    image = load_image(tiff(tmp_path, (high * RAMP).astype(kind), **options))
    assert np.abs(pixels(image)[..., 0] - 255 * RAMP).max() < 6


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [(0, 255, "f4"), (-1, 1, "f4"), (0, 4095, "u2"), (-1024, 3071, "i2"), (-128, 127, "i1")],
)
def test_a_range_is_never_guessed(tmp_path, low, high, kind):
    with pytest.raises(InputError, match=f"black and white: they run from {low} to {high}. Save"):
        load_image(tiff(tmp_path, (low + (high - low) * RAMP).astype(kind)))


@pytest.mark.parametrize("brightest", [4000, 4200, 17000, 65535])
def test_one_pixel_does_not_set_the_brightness(tmp_path, brightest):
    scan, full = np.full((16, 16), 3000, "u2"), np.full((16, 16), 30000, "u2")
    scan[0, 0] = full[0, 0] = brightest
    assert pixels(load_image(tiff(tmp_path, full)))[1, 1, 0] == 117
    with pytest.raises(InputError, match="Save it with 8 bits"):
        load_image(tiff(tmp_path, scan))


def test_a_dark_picture_stays_dark_where_its_range_is_plain(tmp_path):
    for values in ((0.1 * RAMP).astype("f4"), 257 * (25.5 * RAMP).round().astype("u2")):
        assert pixels(load_image(tiff(tmp_path, values))).max() == 26


@pytest.mark.parametrize(("white", "kind"), [(255, "u1"), (65535, "u2"), (1, "f4")])
def test_white_is_zero_is_honoured(tmp_path, white, kind):
    path = tiff(tmp_path, (white * RAMP).astype(kind), photometric="miniswhite")
    assert pixels(load_image(path))[0, [0, -1], 0].tolist() == [255, 0]


@pytest.mark.parametrize(
    ("values", "kind"), [(RAMP, "1 x 64-bit float"), (np.dstack([RAMP] * 3).astype("f4"), "3 x 32")]
)
def test_an_unsupported_tiff_is_not_called_damaged(tmp_path, values, kind):
    path = tiff(tmp_path, values, photometric="rgb" if values.ndim == 3 else None)
    with pytest.raises(InputError, match=f"kind of TIFF that cannot be read .{kind}.* Save it as"):
        load_image(path)


def test_a_transparent_value_of_16_bits_is_white(tmp_path):
    Image.fromarray(np.uint16([[300, 301, 65535]])).save(tmp_path / "grey.png", transparency=300)
    assert pixels(load_image(tmp_path / "grey.png"))[0, :, 0].tolist() == [255, 1, 255]
    colour = colour_png(tmp_path, np.array([[[30000, 0, 0], [0, 0, 0]]]), (30000, 0, 0))
    assert pixels(load_image(colour))[0, :, 1].tolist() == [255, 0]


def test_colour_that_uses_few_of_its_16_bits_is_refused(tmp_path):
    for write in (colour_png, functools.partial(tiff, photometric="rgb")):
        full, few = (np.dstack([white * RAMP] * 3).astype("u2") for white in (65535, 4095))
        assert pixels(load_image(write(tmp_path, full))).max() == 255
        with pytest.raises(InputError, match="black and white"):
            load_image(write(tmp_path, few))
