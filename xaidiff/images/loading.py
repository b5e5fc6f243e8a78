"""The one image loader behind the page, the library and the command line."""

import contextlib
import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from xaidiff.errors import InputError, first_line
from xaidiff.images.depth import Depth
from xaidiff.images.hdr import refuse_hdr
from xaidiff.io.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray


@dataclass(frozen=True)
class ImageLimits:
    max_megabytes: int = 50
    max_megapixels: int = 120


IMAGE_LIMITS = ImageLimits()

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
SUFFIXES |= {".heic", ".heif", ".avif", ".ppm", ".pgm"}
# Named, because Pillow would otherwise also hand PostScript to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")
_SIGNATURES = (
    b"\xff\xd8\xff",
    b"\x89PNG",
    b"GIF8",
    b"II*\0",
    b"MM\0*",
    b"II+\0",
    b"WEBP",
    b"ftyphei",
    b"ftypavi",
)
DICOM = "Convert the scans to PNG, with the window that the model was trained on."
_OR_RARE = "or uses a rare feature of its format"

pillow_heif.register_heif_opener()


def load_image(
    source: ImageLike | None, ground: str | None = "white", detail: int | None = None
) -> Image.Image:
    """The picture as a viewer would show it: upright, 8-bit sRGB, and on `ground` if transparent.

    With no `ground`, it is the picture as Pillow's `convert("RGB")` gives it to a model's own
    code: the alpha channel and the colour profile are dropped. It is still turned upright.

    A JPEG may be decoded at a fraction of its size, with no side below `detail`.
    """
    if source is None:
        raise InputError("No image was given.")
    if isinstance(source, np.ndarray):
        return _decode(_from_array(source), "The array", ground)
    if isinstance(source, Image.Image):
        opened_from = getattr(source, "filename", "")
        header = _header(Path(os.fsdecode(opened_from))) if opened_from else b""
        refuse_hdr(source, "The image", header)
        return _decode(source, "The image", ground)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"An image is a path, a PIL image or a uint8 array, not {type(source).__name__}."
        )
    if not os.fspath(source):
        raise InputError("No image was given.")
    path = Path(source).expanduser()
    image = _opened(data := _contents(path), path.name)
    refuse_hdr(image, path.name, data)
    if detail:
        image.draft(None, (detail, detail))
    return _decode(image, path.name, ground)


def _header(path: Path) -> bytes:
    """The start of a file that may have been deleted since it was opened."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(2**16)
    return b""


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
    if array.dtype != np.uint8:
        raise InputError(f"An image array must be uint8 (0-255), not {array.dtype}.")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(
            f"An image array has the shape (height, width) or (height, width, channels), "
            f"with up to 4 channels, not {array.shape}."
        )
    return Image.fromarray(array)


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = (
                file.read(IMAGE_LIMITS.max_megabytes * 10**6 + 1)
                if size <= IMAGE_LIMITS.max_megabytes * 10**6
                else None
            )
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except IsADirectoryError as error:
        raise InputError(f"{path} is a folder, not an image.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}.") from error
    name = path.name
    if data is None:
        raise InputError(
            f"{name} is too large: {size / 1e6:.1f} MB, over {IMAGE_LIMITS.max_megabytes} MB."
        )
    return data


def image_from_bytes(data: bytes, name: str) -> Image.Image:
    return _decode(_opened(data, name), name, "white")


def _tiff_kind(data: bytes) -> str:
    """What an intact TIFF header says of its samples, and nothing for any other data."""
    try:
        tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
        file.seek(tags.next)
        with warnings.catch_warnings(action="error"):  # Pillow only warns of a cut-off header
            tags.load(file)
        bits = tags[TiffImagePlugin.BITSPERSAMPLE]
        kind = {2: "signed", 3: "float"}.get(
            tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])[0], "whole"
        )
        return f"{len(bits)} x {bits[0]}-bit {kind} numbers a pixel"
    except Exception:  # as with decoders
        return ""


def _opened(data: bytes, name: str) -> Image.Image:
    if not data:
        raise InputError(f"{name} is empty.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's size warning starts below our limit
            return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} is too large: over {IMAGE_LIMITS.max_megapixels} megapixels."
        ) from error
    except Exception as error:  # decoders raise many types for a broken header
        if data[128:132] == b"DICM":
            raise InputError(f"{name} is a DICOM file, which is not read. {DICOM}") from error
        if kind := _tiff_kind(data):
            raise InputError(
                f"{name} is a kind of TIFF that cannot be read ({kind}). Save it as PNG, or as "
                "a TIFF with 8 or 16 bits."
            ) from error
        known = any(signature in data[:12] for signature in _SIGNATURES)
        if known or not isinstance(error, UnidentifiedImageError):
            raise InputError(f"{name} is cut off or damaged, {_OR_RARE}.") from error
        raise InputError(
            f"{name} is not an image. Use JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF."
        ) from error


def _decode(image: Image.Image, name: str, ground: str | None) -> Image.Image:
    megapixels = image.width * image.height / 1e6
    if megapixels > IMAGE_LIMITS.max_megapixels:
        raise InputError(
            f"{name} is too large: {megapixels:.0f} megapixels, "
            f"over {IMAGE_LIMITS.max_megapixels} megapixels."
        )
    if not megapixels:
        raise InputError(f"{name} is empty.")
    depth = Depth(image, name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd metadata is no reason to bother anyone
            image.load()
            upright = _upright(image)
    except Exception as error:  # as above, for broken pixel data
        raise InputError(
            f"{name} is cut off or damaged, {_OR_RARE}: {first_line(error)}."
        ) from error
    profile = upright.info.get("icc_profile") if ground else None
    upright = depth.to_eight_bits(upright)
    alpha = None
    if upright.has_transparency_data:
        upright = upright.convert("LA" if upright.mode in ("L", "LA", "La") else "RGBA")
        alpha = upright.getchannel("A")
        upright = upright.convert(upright.mode[:-1])
    result = _srgb(upright, profile)
    if alpha is not None and ground:
        result = Image.composite(result, Image.new("RGB", result.size, ground), alpha)
    result.info = {}  # the location and the camera do not follow the pixels into results
    return result


def _upright(image: Image.Image) -> Image.Image:
    try:
        return ImageOps.exif_transpose(image)
    except (SyntaxError, ValueError, TypeError):  # unreadable EXIF; the pixels are fine
        return image.copy()


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            target = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
        except (ImageCms.PyCMSError, OSError):
            pass  # viewers also ignore a profile that is broken or made for another mode
    return image if image.mode == "RGB" else image.convert("RGB")
