"""Tests of the image loader: formats, orientation, colour, and the messages for bad files."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from known import PORTRAITS, ROOT, distance, halves, pixels
from photos import cut_out, with_swapped_profile, write_hdr
from PIL import Image, ImageCms, ImageOps

import xaidiff
from xaidiff import InputError
from xaidiff.images.loading import image_from_bytes, load_image
from xaidiff.images.pixels import scale_longer_side

CLEAN = Image.open(PORTRAITS[0]).convert("RGB").resize((96, 80), Image.Resampling.LANCZOS)
GREY = CLEAN.convert("L")
DEEP = Image.fromarray(np.asarray(GREY, np.uint16) * 257)
PALETTE = CLEAN.quantize()


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


EXACT = {"quality": 100, "subsampling": 0}
FORMATS = {
    "jpeg": (encoded(CLEAN, "JPEG", **EXACT), CLEAN, 1),
    "progressive jpeg": (encoded(CLEAN, "JPEG", progressive=True, **EXACT), CLEAN, 1),
    "cmyk jpeg": (encoded(CLEAN.convert("CMYK"), "JPEG", **EXACT), CLEAN, 1),
    "png": (encoded(CLEAN, "PNG"), CLEAN, 0),
    "png with alpha": (encoded(CLEAN.convert("RGBA"), "PNG"), CLEAN, 0),
    "palette png": (encoded(PALETTE, "PNG"), PALETTE, 0),
    "grey png": (encoded(GREY, "PNG"), GREY, 0),
    "grey png with alpha": (encoded(GREY.convert("LA"), "PNG"), GREY, 0),
    "16-bit png": (encoded(DEEP, "PNG"), GREY, 0),
    "webp": (encoded(CLEAN, "WEBP", lossless=True), CLEAN, 0),
    "animated gif": (encoded(PALETTE, "GIF", save_all=True, append_images=[GREY]), PALETTE, 0),
    "bmp": (encoded(CLEAN, "BMP"), CLEAN, 0),
    "tiff": (encoded(CLEAN, "TIFF", compression="tiff_lzw"), CLEAN, 0),
    "16-bit tiff": (encoded(DEEP, "TIFF"), GREY, 0),
    "float tiff": (encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY, 0),
    "avif": (encoded(CLEAN, "AVIF", quality=100, subsampling="4:4:4"), CLEAN, 1),
    "heic": (encoded(CLEAN, "HEIF", quality=-1, chroma=444), CLEAN, 1),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_clean_picture_whatever_its_name(tmp_path, kind):
    data, expected, tolerance = FORMATS[kind]
    path = tmp_path / "фото 写真.JPG"
    path.write_bytes(data)
    assert distance(load_image(path), expected.convert("RGB")) <= tolerance


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_off_file_is_called_that(kind):
    data = FORMATS[kind][0]
    with pytest.raises(InputError, match="half is cut off or damaged"):
        image_from_bytes(data[: len(data) // 3], "half")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_rotation_is_applied_once(kind):
    exif = Image.Exif()
    exif[274] = 6
    data = encoded(CLEAN.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)
    upright = image_from_bytes(data, "turned")
    assert distance(upright, CLEAN) < 6
    assert distance(load_image(upright), upright) == 0


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    stored = Image.merge("RGB", CLEAN.split()[::-1])
    assert distance(image_from_bytes(encoded(stored, "PNG", icc_profile=swapped), "x"), CLEAN) < 1


def test_transparent_pixels_are_white():
    assert (pixels(load_image(Image.new("RGBA", (2, 2), (255, 0, 0, 0)))) == 255).all()
    assert (
        pixels(image_from_bytes(encoded(GREY.point(lambda _: 7), "PNG", transparency=7), "x"))
        == 255
    ).all()


@pytest.mark.parametrize("side", [11_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    data = bytearray(encoded(GREY, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="over 120 megapixels"):
        image_from_bytes(bytes(data), "huge")


def test_bad_files_name_their_cause(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    with (tmp_path / "large.png").open("wb") as file:
        file.truncate(51_000_000)
    causes = {
        "empty.png": "is empty",
        "text.png": "is not an image",
        "large.png": "over 50 MB",
        "missing.png": "does not exist",
        ".": "is a folder",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load_image(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No image"),
        ("", "No image"),
        (7, "not int"),
        (np.zeros((8, 8, 3)), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.zeros((0, 8), np.uint8), "shape"),
    ],
)
def test_other_bad_sources_name_their_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        load_image(source)


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))))
def test_arrays_keep_their_pixels(array):
    assert (pixels(load_image(array)) == array).all()


@given(
    st.sampled_from(sorted(FORMATS)),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4),
)
def test_a_damaged_file_gives_a_picture_or_a_message(kind, damage):
    data = bytearray(FORMATS[kind][0])
    for place, value in damage:
        data[place] = value
    try:
        assert image_from_bytes(bytes(data), "broken").mode == "RGB"
    except InputError as error:
        assert str(error).startswith("broken is ")


@pytest.mark.parametrize("suffix", ["png", "heic", "avif"])
def test_an_hdr_photo_is_refused_as_that(tmp_path, suffix):
    for curve in (16, 18):
        path = write_hdr(tmp_path / f"a.{suffix}", curve)
        for source in (path, Image.open(path)):
            with pytest.raises(InputError, match=r"is an HDR photo.*Export it"):
                load_image(source)
    assert load_image(write_hdr(tmp_path / f"a.{suffix}", 13)).size == (32, 32)


def test_a_users_classifier_sees_what_pillow_gives_its_own_code(tmp_path):
    classifier = xaidiff.Classifier(halves(), labels=["a", "b"], size=16)
    frame, exif = xaidiff.Explainer(classifier=classifier).frame, Image.Exif()
    exif[274] = 6
    cut_out().save(tmp_path / "turned.png", exif=exif)
    cut_out().convert("LA").save(tmp_path / "grey.png")
    PALETTE.save(tmp_path / "palette.png", transparency=0)
    with_swapped_profile(tmp_path / "profile.png")
    for path in tmp_path.iterdir():
        own = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        assert distance(frame(path).photo, own) == 0


def test_a_built_in_model_still_reads_ink_on_a_transparent_sheet(digits):
    ink = Image.open(ROOT / "assets/digits/4.png").convert("L").resize((64, 64))
    assert digits.predict(Image.merge("LA", (Image.new("L", ink.size), ink)))["4"] > 0.9


@pytest.mark.parametrize("size", [(1000, 1), (1, 1000)])
def test_a_very_thin_image_gets_an_answer_or_its_cause(digits, size):
    with pytest.raises(InputError, match="blank"):
        digits.predict(Image.new("L", size))
    assert scale_longer_side(Image.new("L", size), 100).size == tuple(
        min(side, 100) for side in size
    )
