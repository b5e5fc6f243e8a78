"""Tests of reading masks as people save them, and of refusing ambiguous ones."""

import numpy as np
import pytest
from known import grey, pixels
from PIL import Image, ImageFilter

from xaidiff import InputError
from xaidiff.images.framing import Framing, frame
from xaidiff.images.loading import load_image
from xaidiff.images.masks import load_mask

INSIDE = np.zeros((16, 16), np.uint8)
INSIDE[2:14, 2:10] = 1
WHITE = 255 * INSIDE
RIMMED = INSIDE.copy()
RIMMED[[1, 14], 1:11] = 255


def layers(*channels):
    return Image.fromarray(np.dstack(channels))


def palette(values):
    image = Image.frombytes("P", (16, 16), values.tobytes())
    image.putpalette([0, 0, 0, 128, 0, 0] + [0] * 759 + [224, 224, 192])
    return image


def read(image, path):
    image.save(path)
    return pixels(load_mask(path, frame(load_image(grey()), Framing((16, 16)), 3)))


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        (Image.fromarray(WHITE), "png"),
        (Image.fromarray(WHITE), "jpg"),
        (Image.fromarray(WHITE > 0), "png"),
        (Image.fromarray(INSIDE), "png"),
        (Image.fromarray(INSIDE.astype(np.uint16)), "tif"),
        (palette(INSIDE), "png"),
        (layers(*[WHITE] * 4), "png"),
        (layers(*[0 * WHITE] * 3, 255 - WHITE), "png"),
        (layers(*[WHITE] * 3, 0 * WHITE + 255), "png"),
        (Image.fromarray(WHITE.repeat(8, 0).repeat(8, 1)).filter(ImageFilter.BoxBlur(1)), "png"),
    ],
    ids=[
        "white",
        "jpeg",
        "1-bit",
        "0/1",
        "16-bit",
        "palette",
        "white-on-clear",
        "black-on-clear",
        "opaque",
        "soft",
    ],
)
def test_a_mask_as_people_save_it(tmp_path, image, suffix):
    assert (read(image, tmp_path / f"mask.{suffix}") == WHITE).all()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (Image.fromarray(RIMMED), r"several classes \(grey levels 0, 1, 255\)"),
        (palette(RIMMED), "several classes"),
        (layers(WHITE, 0 * WHITE, 0 * WHITE, WHITE), "partly transparent"),
    ],
)
def test_a_doubtful_mask_is_refused(tmp_path, image, cause):
    with pytest.raises(InputError, match=f"{cause}.*white on black"):
        read(image, tmp_path / "mask.png")
