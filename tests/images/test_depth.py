"""Images of more than 8 bits."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from known import pixels
from PIL import Image

from xaidiff import InputError
from xaidiff._images.loading import load_photo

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
    ("low", "high", "kind", "noted"),
    [
        (0, 1, "f4", False),
        (0, 65535, "u2", False),
        (0, 1.02, "f4", True),
        (0, 255, "f4", True),
        (-3, 3, "f4", True),
        (-1, 1, "f4", True),
        (0, 255, "u2", True),
        (0, 1023, "u2", True),
        (0, 4095, "u2", True),
        (-1024, 3071, "i2", True),
        (-128, 127, "i1", True),
        (0, 10**6, "i4", True),
    ],
)
def test_a_ramp_runs_from_black_to_white_with_a_note_on_any_guess(tmp_path, low, high, kind, noted):
    photo = load_photo(tiff(tmp_path, (low + (high - low) * RAMP).astype(kind)))
    assert np.abs(pixels(photo.image)[..., 0] - 255 * RAMP).max() < 6
    assert [f"run from {low:g} to {high:g}" in note for note in photo.notes] == [True] * noted


def test_a_dark_picture_stays_dark_where_its_range_is_plain(tmp_path):
    for values in ((0.1 * RAMP).astype("f4"), 257 * (25.5 * RAMP).round().astype("u2")):
        photo = load_photo(tiff(tmp_path, values))
        assert (pixels(photo.image).max(), photo.notes) == (26, ())


@pytest.mark.parametrize(("white", "kind"), [(255, "u1"), (65535, "u2"), (1, "f4")])
def test_white_is_zero_is_honoured(tmp_path, white, kind):
    path = tiff(tmp_path, (white * RAMP).astype(kind), photometric="miniswhite")
    assert pixels(load_photo(path).image)[0, [0, -1], 0].tolist() == [255, 0]


@pytest.mark.parametrize(
    ("values", "kind"), [(RAMP, "1 x 64-bit float"), (np.dstack([RAMP] * 3).astype("f4"), "3 x 32")]
)
def test_an_unsupported_tiff_is_not_called_damaged(tmp_path, values, kind):
    path = tiff(tmp_path, values, photometric="rgb" if values.ndim == 3 else None)
    with pytest.raises(InputError, match=f"kind of TIFF that cannot be read .{kind}.* Save it as"):
        load_photo(path)


def test_a_transparent_value_of_16_bits_is_white(tmp_path):
    Image.fromarray(np.uint16([[300, 301, 65535]])).save(tmp_path / "grey.png", transparency=300)
    assert pixels(load_photo(tmp_path / "grey.png").image)[0, :, 0].tolist() == [255, 1, 255]
    colour = colour_png(tmp_path, np.array([[[30000, 0, 0], [0, 0, 0]]]), (30000, 0, 0))
    assert pixels(load_photo(colour).image)[0, :, 1].tolist() == [255, 0]


@pytest.mark.parametrize(("white", "notes"), [(4095, 1), (65535, 0)])
def test_colour_that_uses_few_of_its_16_bits_gets_a_note(tmp_path, white, notes):
    values = np.dstack([white * RAMP] * 3).astype("u2")
    for path in (colour_png(tmp_path, values), tiff(tmp_path, values, photometric="rgb")):
        assert len(load_photo(path).notes) == notes


def test_the_note_reaches_the_user_on_every_way_in(cli, digits, tmp_path):
    (tmp_path / "scans").mkdir()
    for number in range(4):
        path = tmp_path / "scans" / f"{number}.png"
        Image.fromarray((4095 * RAMP).astype("u2")).save(path)
    with pytest.warns(UserWarning, match="0 to 4095"):
        target = min((now := digits.predict(path)), key=now.get)
    assert "0 to 4095" in digits.explain(path, target=target, steps=2).notes[0]
    audit = ["audit", path.parent, "--model=digits", f"--target={target}", "--steps=2"]
    assert "0 to 4095" in cli(*audit, "--out", tmp_path / "audit")
    train = ["train", "prior", path.parent, "--size=16", "--images=1", "--batch=1"]
    assert "0 to 4095" in cli(*train, "--out", tmp_path / "bundle")
