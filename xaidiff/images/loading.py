"""The image loader behind the Python library, the command line and the web app's server.

`load_image` takes a path, a Pillow image, an array or a tensor, and returns an 8-bit RGB image:

1. The file is read and opened, within the limits on its size. HDR photos are refused.
2. The pixels are decoded, and turned upright by their EXIF orientation.
3. Images with more than 8 bits per channel are reduced to 8 bits, by `SampleFormat`.
4. The colours are converted to sRGB, and transparent pixels are laid on a background.
5. All metadata is dropped.

The files come from users, so whatever goes wrong is raised as an `InputError`, with a message that
names the cause.
"""

import contextlib
import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor

from xaidiff.errors import InputError, first_line
from xaidiff.images.depth import SampleFormat
from xaidiff.images.hdr import refuse_hdr
from xaidiff.images.tensors import tensor_to_array
from xaidiff.io.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray | Tensor


@dataclass(frozen=True)
class ImageLimits:
    """The largest image that is read."""

    # The file's size, in millions of bytes.
    max_megabytes: int = 50
    # The decoded image's size, in millions of pixels.
    max_megapixels: int = 120


IMAGE_LIMITS = ImageLimits()

# The extensions by which a folder's images are picked out. The loader itself recognises a format by
# the file's content.
SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".heic",
    ".heif",
    ".avif",
    ".ppm",
    ".pgm",
}
# The formats that Pillow may try. Without a list, it would also hand PostScript to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")
# A file with one of these in its first 12 bytes is an image, even if it cannot be opened.
_SIGNATURES = (
    b"\xff\xd8\xff",  # JPEG
    b"\x89PNG",
    b"GIF8",
    b"II*\0",  # little-endian TIFF
    b"MM\0*",  # big-endian TIFF
    b"II+\0",  # BigTIFF
    b"WEBP",
    b"ftyphei",  # HEIC
    b"ftypavi",  # AVIF
)
_HEADER_BYTES = 2**16
# The values of TIFF's tag SAMPLEFORMAT, in words.
_TIFF_NUMBER_TYPES = {2: "signed", 3: "float"}

# DICOM is the format of medical scans. Its "window" is the range of values that is shown.
DICOM_ADVICE = "Convert the scans to PNG, with the window that the model was trained on."
_DAMAGED = "is cut off or damaged, or uses a rare feature of its format"

pillow_heif.register_heif_opener()


def load_image(
    source: ImageLike | None, background: str | None = "white", min_side: int | None = None
) -> Image.Image:
    """Return the picture as a viewer would show it: upright, and in 8-bit sRGB.

    Args:
        source: A path, a Pillow image, a uint8 array of shape (height, width) or
            (height, width, channels), or a tensor that `tensor_to_array` takes.
        background: The colour behind transparent pixels. With None, the alpha channel and the
            colour profile are simply dropped. That matches a classifier whose own preprocessing
            calls Pillow's `convert("RGB")`. The picture is still turned upright.
        min_side: If given, a JPEG file may be decoded at a fraction of its size, which is
            quicker, but with no side below this many pixels.

    Raises:
        InputError: If the source is missing, too large, damaged, or of a kind that is not read.
    """
    if source is None:
        raise InputError("No image was given.")
    if isinstance(source, Tensor):
        source = tensor_to_array(source)
    if isinstance(source, np.ndarray):
        return _decode(_from_array(source), "The array", background)
    if isinstance(source, Image.Image):
        refuse_hdr(source, "The image", _file_header(source))
        return _decode(source, "The image", background)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "An image is a path, a PIL image, a tensor or a uint8 array, "
            f"not {type(source).__name__}."
        )
    if not os.fspath(source):
        raise InputError("No image was given.")

    path = Path(source).expanduser()
    data = _read_file(path)
    image = _open(data, path.name)
    refuse_hdr(image, path.name, data)
    if min_side:
        image.draft(None, (min_side, min_side))
    return _decode(image, path.name, background)


def image_from_bytes(data: bytes, name: str) -> Image.Image:
    """Decode a file's content, on a white background. `name` is for error messages.

    Unlike `load_image`, this does not limit the number of bytes, and does not refuse HDR photos.
    """
    return _decode(_open(data, name), name, background="white")


def is_image_file(path: Path) -> bool:
    """Whether a file starts like an image, whatever its name. Only its header is read."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS):
            return True
    except Exception:  # decoders raise many types for a broken header
        return False


def _from_array(array: np.ndarray) -> Image.Image:
    """Return an array as a Pillow image, if its type and shape are those of one."""
    if array.dtype != np.uint8:
        raise InputError(f"An image array must be uint8 (0-255), not {array.dtype}.")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if array.size == 0 or not has_image_shape:
        raise InputError(
            f"An image array has the shape (height, width) or (height, width, channels), "
            f"with up to 4 channels, not {array.shape}."
        )
    return Image.fromarray(array)


def _file_header(image: Image.Image) -> bytes:
    """Return the start of the file that an image was opened from, or b"" if it has none now."""
    filename = getattr(image, "filename", "")
    if filename:
        with contextlib.suppress(OSError), Path(os.fsdecode(filename)).open("rb") as file:
            return file.read(_HEADER_BYTES)
    return b""


def _read_file(path: Path) -> bytes:
    """Return a file's content, unless it is over the limit."""
    max_bytes = IMAGE_LIMITS.max_megabytes * 10**6
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= max_bytes:
                # A pipe or a device reports no size, so the read needs a limit too.
                return file.read(max_bytes + 1)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except IsADirectoryError as error:
        raise InputError(f"{path} is a folder, not an image.") from error
    except (OSError, ValueError) as error:
        # `first_line` shortens an exception's message to one line.
        raise InputError(f"Cannot read {path}: {first_line(error)}.") from error
    raise InputError(
        f"{path.name} is too large: {size / 1e6:.1f} MB, over {IMAGE_LIMITS.max_megabytes} MB."
    )


def _open(data: bytes, name: str) -> Image.Image:
    """Open an image from a file's content. Only its header is decoded so far."""
    if not data:
        raise InputError(f"{name} is empty.")
    try:
        # Pillow's warning about large images starts below our limit.
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} is too large: over {IMAGE_LIMITS.max_megapixels} megapixels."
        ) from error
    except Exception as error:  # decoders raise many types for a broken header
        raise InputError(_explain_failure(data, name, error)) from error


def _explain_failure(data: bytes, name: str, error: Exception) -> str:
    """Return the message for a file that Pillow could not open."""
    if data[128:132] == b"DICM":
        return f"{name} is a DICOM file, which is not read. {DICOM_ADVICE}"
    tiff_samples = _describe_tiff_samples(data)
    if tiff_samples:
        return (
            f"{name} is a kind of TIFF that cannot be read ({tiff_samples}). Save it as PNG, or as "
            "a TIFF with 8 or 16 bits."
        )
    has_signature = any(signature in data[:12] for signature in _SIGNATURES)
    if has_signature or not isinstance(error, UnidentifiedImageError):
        return f"{name} {_DAMAGED}."
    return f"{name} is not an image. Use JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF."


def _describe_tiff_samples(data: bytes) -> str | None:
    """Say how a TIFF stores a pixel. Return None unless the data has an intact TIFF header."""
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[:8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        with warnings.catch_warnings(action="error"):  # Pillow only warns of a cut-off header
            tags.load(file)
        bits = tags[TiffImagePlugin.BITSPERSAMPLE]
        sample_format = tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])[0]
        number_type = _TIFF_NUMBER_TYPES.get(sample_format, "whole")
        return f"{len(bits)} x {bits[0]}-bit {number_type} numbers a pixel"
    except Exception:  # a broken header raises many types
        return None


def _decode(image: Image.Image, name: str, background: str | None) -> Image.Image:
    """Decode an opened image into a new RGB image: steps 2 to 5 of the module's docstring."""
    _check_pixel_count(image, name)
    # This reads the bit depth from the header, part of which Pillow forgets in `image.load()`.
    sample_format = SampleFormat(image, name)
    try:
        with warnings.catch_warnings(action="ignore"):  # odd metadata need not bother the user
            image.load()
            image = _turn_upright(image)
    except Exception as error:  # decoders raise many types for broken pixel data
        raise InputError(f"{name} {_DAMAGED}: {first_line(error)}.") from error

    profile = image.info.get("icc_profile") if background else None
    image = sample_format.to_eight_bits(image)
    image, alpha = _split_alpha(image)
    image = _to_srgb(image, profile)
    if alpha is not None and background:
        image = Image.composite(image, Image.new("RGB", image.size, background), alpha)
    image.info = {}  # so that the photo's location and camera do not get into saved results
    return image


def _check_pixel_count(image: Image.Image, name: str) -> None:
    """Refuse an image with no pixels or too many, before any of them is decoded."""
    megapixels = image.width * image.height / 1e6
    if megapixels > IMAGE_LIMITS.max_megapixels:
        raise InputError(
            f"{name} is too large: {megapixels:.0f} megapixels, "
            f"over {IMAGE_LIMITS.max_megapixels} megapixels."
        )
    if megapixels == 0:
        raise InputError(f"{name} is empty.")


def _turn_upright(image: Image.Image) -> Image.Image:
    """Return a copy of the image, turned as its EXIF orientation says."""
    try:
        return ImageOps.exif_transpose(image)
    except (SyntaxError, ValueError, TypeError):  # the EXIF is unreadable, but the pixels are fine
        return image.copy()


def _split_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Return the image without transparency, and its alpha channel if it had any transparency."""
    if not image.has_transparency_data:
        return image, None
    is_grey = image.mode in ("L", "LA", "La")
    with_alpha = image.convert("LA" if is_grey else "RGBA")
    return with_alpha.convert("L" if is_grey else "RGB"), with_alpha.getchannel("A")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert an image to RGB, and from its ICC colour profile, if any, to sRGB."""
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        # Viewers, too, ignore a profile that is broken or was made for another mode.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")
