"""Small files whose stored numbers are not what a viewer shows."""

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, PngImagePlugin

COLOURS = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="u1"))


def cut_out():
    """It has colours under its transparent and half-transparent pixels."""
    alpha = np.zeros((32, 32), "u1")
    alpha[4:20, 8:28], alpha[20:24] = 255, 128
    return Image.merge("RGBA", (*COLOURS.split(), Image.fromarray(alpha)))


def with_swapped_profile(path):
    """Its colour profile exchanges red and blue."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    Image.new("RGB", (32, 32), (200, 120, 60)).save(path, icc_profile=swapped)
    return path


def write_hdr(path, curve=16):
    """Tagged as BT.2020 with a transfer curve: 16 is PQ, 18 is HLG, and 13 is sRGB's."""
    if path.suffix == ".png":
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, curve, 0, 1]))
        COLOURS.save(path, pnginfo=chunks)
    elif path.suffix == ".heic":
        codes = {"color_primaries": 9, "transfer_characteristics": curve, "matrix_coefficients": 9}
        pillow_heif.from_pillow(COLOURS).save(path, full_range_flag=1, **codes)
    else:
        COLOURS.save(path)
        start = (content := path.read_bytes()).index(b"colrnclx") + 8
        path.write_bytes(content[:start] + bytes([0, 9, 0, curve]) + content[start + 4 :])
    return path
