"""Small pieces that figures, sheets and pages are drawn from."""

import base64
import functools
import io

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from xaidiff.images.blur import blur
from xaidiff.images.pixels import contained, png_bytes
from xaidiff.viz.fonts import font_for

INK, FAINT = "#1f2430", "#5b6372"
_GAINS = (1, 2, 4, 8, 16, 32, 64)


@functools.cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def write(
    canvas: Image.Image,
    at: tuple[int, int],
    text: str,
    width: int,
    size: int = 14,
    colour: str = INK,
    bold: bool = False,
) -> None:
    """One line of text, shortened with an ellipsis if it is wider than `width`."""
    line = " ".join(text.splitlines())[:300]
    font = _font(font_for(line, bold), size)
    while len(line) > 1 and font.getlength(line) > width:
        line = line[:-2] + "…"
    ImageDraw.Draw(canvas).text(at, line, colour, font)


def enlarge(image: Image.Image, side: int) -> Image.Image:
    """The image in its own proportions, in the middle of a white square.

    Every pixel stays visible: smoothing would hide an adversarial pattern.
    """
    large = contained(image.convert("RGB"), side, Image.Resampling.NEAREST)
    square = Image.new("RGB", (side, side), "white")
    square.paste(large, ((side - large.width) // 2, (side - large.height) // 2))
    return square


def difference_map(image: Image.Image, reference: Image.Image) -> tuple[Image.Image, int]:
    """The change on a mid-grey ground, and the factor that makes it visible."""
    change = np.asarray(image, dtype=np.int16) - np.asarray(reference, dtype=np.int16)
    strongest = np.percentile(np.abs(change), 99.5)
    gain = max(g for g in _GAINS if g == 1 or 0 < g * strongest <= 127)
    return Image.fromarray((128 + gain * change).clip(0, 255).astype(np.uint8)), gain


def smoothed(values: torch.Tensor) -> torch.Tensor:
    return blur(values, max(values.shape) / 80)


def evidence_map(values: np.ndarray, image: Image.Image) -> Image.Image:
    """Over the image in pale grey: red where the values are positive, and blue where negative."""
    smooth = smoothed(torch.tensor(values, dtype=torch.float32)).numpy()
    shares = (smooth / max(np.percentile(abs(smooth), 99.7), 1e-12)).clip(-1, 1)[..., None]
    ground = 120 + 0.5 * np.asarray(image.convert("L"), float)[..., None]
    colours = np.where(shares > 0, (215, 25, 28), (33, 102, 172))
    return Image.fromarray((ground + abs(shares) ** 0.7 * (colours - ground)).astype(np.uint8))


def photo_bytes(image: Image.Image) -> bytes:
    """Lossy, so only for a picture that no metric describes."""
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=90, method=2)
    return buffer.getvalue()


def data_url(data: bytes | Image.Image, kind: str = "image/png") -> str:
    raw = png_bytes(data) if isinstance(data, Image.Image) else data
    return f"data:{kind};base64,{base64.b64encode(raw).decode()}"
