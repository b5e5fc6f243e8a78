"""Small image helpers that xaidiff's figures, reports and web pages share.

They write a line of text on an image, enlarge an image without hiding its pixels, show the
difference between two images, draw a heat map, and encode an image for HTML.

The heat map shows *evidence*. xaidiff explains a classifier by editing an image until it gets a
wanted label, and a pixel's evidence is how much its change added to the classifier's log-odds of
the wanted label. Images are Pillow's, with 8 bits a channel.
"""

import base64
import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw

from xaidiff.images.blur import blur
from xaidiff.images.pixels import png_bytes, scale_longer_side
from xaidiff.viz.fonts import load_font

TEXT_COLOUR = "#1f2430"
FAINT_TEXT_COLOUR = "#5b6372"
_MAX_LINE_LENGTH = 300  # characters, beyond which a line is cut before it is measured


@dataclass(frozen=True)
class DrawingConfig:
    """Settings of the difference map, the heat map and lossy encoding."""

    # The factors by which a difference may be amplified.
    difference_gains: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 64)
    # The factor is chosen so that this percentile of the absolute difference is not clipped.
    difference_percentile: float = 99.5
    # The standard deviation of a heat map's blur, in pixels, is (its longer side) / blur_divisor.
    blur_divisor: int = 80
    # The percentile of the absolute evidence that gets the full colour.
    evidence_percentile: float = 99.7
    # opacity = |evidence scaled to -1..1| ** evidence_gamma, so that weak evidence still shows.
    evidence_gamma: float = 0.7
    # The colour of positive evidence, which is red.
    positive_colour: tuple[int, int, int] = (215, 25, 28)
    # The colour of negative evidence, which is blue.
    negative_colour: tuple[int, int, int] = (33, 102, 172)
    # WebP's quality, from 0 to 100.
    webp_quality: int = 90
    # WebP's effort, from 0 (fastest) to 6 (smallest).
    webp_effort: int = 2


DRAWING = DrawingConfig()


def draw_text(
    canvas: Image.Image,
    at: tuple[int, int],
    text: str,
    width: int,
    size: int = 14,
    colour: str = TEXT_COLOUR,
    bold: bool = False,
) -> None:
    """Draw one line of text on an image, in place.

    Args:
        canvas: The image.
        at: The text's top left corner, in pixels.
        text: The text. Its line breaks become spaces.
        width: The width in pixels beyond which the text is shortened, with an ellipsis.
        size: The font's size, in pixels.
        colour: The text's colour.
        bold: Whether the font is bold.
    """
    line = " ".join(text.splitlines())[:_MAX_LINE_LENGTH]
    font = load_font(line, size, bold)
    while len(line) > 1 and font.getlength(line) > width:
        line = line[:-2] + "…"
    ImageDraw.Draw(canvas).text(at, line, colour, font)


def enlarge(image: Image.Image, side: int) -> Image.Image:
    """Scale an image to fit a white square of `side` pixels, and centre it there.

    The scaling is by nearest neighbour, since smoothing would hide the fine noise of an adversarial
    example.
    """
    large = scale_longer_side(image.convert("RGB"), side, Image.Resampling.NEAREST)
    square = Image.new("RGB", (side, side), "white")
    square.paste(large, ((side - large.width) // 2, (side - large.height) // 2))
    return square


def difference_map(image: Image.Image, reference: Image.Image) -> tuple[Image.Image, int]:
    """Return the picture `128 + gain * (image - reference)`, and the gain.

    The gain is the largest that clips hardly any pixel, so that a faint change can be seen.
    """
    change = np.asarray(image, dtype=np.int16) - np.asarray(reference, dtype=np.int16)
    peak = np.percentile(np.abs(change), DRAWING.difference_percentile)
    gain = max((gain for gain in DRAWING.difference_gains if 0 < gain * peak <= 127), default=1)
    return Image.fromarray((128 + gain * change).clip(0, 255).astype(np.uint8)), gain


def blur_heat_map(values: torch.Tensor) -> torch.Tensor:
    """Blur a heat map's values for display, in proportion to its size."""
    return blur(values, max(values.shape) / DRAWING.blur_divisor)


def evidence_map(values: np.ndarray, image: Image.Image) -> Image.Image:
    """Draw a heat map over a pale grey copy of an image: red if positive, and blue if negative.

    `values` has the image's (height, width). Its scale does not matter.
    """
    blurred = blur_heat_map(torch.tensor(values, dtype=torch.float32)).numpy()
    peak = max(np.percentile(abs(blurred), DRAWING.evidence_percentile), 1e-12)
    scaled = (blurred / peak).clip(-1, 1)[..., None]
    alpha = abs(scaled) ** DRAWING.evidence_gamma
    colours = np.where(scaled > 0, DRAWING.positive_colour, DRAWING.negative_colour)
    background = 120 + 0.5 * np.asarray(image.convert("L"), float)[..., None]
    return Image.fromarray((background + alpha * (colours - background)).astype(np.uint8))


def webp_bytes(image: Image.Image) -> bytes:
    """Encode an image as lossy WebP. Do not use this where the exact pixels were measured."""
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=DRAWING.webp_quality, method=DRAWING.webp_effort)
    return buffer.getvalue()


def data_url(data: bytes | Image.Image, kind: str = "image/png") -> str:
    """Return a `data:` URL for bytes of the media type `kind`, or for an image as a PNG."""
    raw = png_bytes(data) if isinstance(data, Image.Image) else data
    return f"data:{kind};base64,{base64.b64encode(raw).decode()}"
