"""Cues: artefacts, such as a watermark or a vignette, to add to face images for benchmarks.

`measure_cues` trains a classifier to detect one cue, and asks xaidiff for the smallest edit that
changes its answer. The right edit is then known exactly, since it adds or removes that cue.

Images have the shape (batch, 3, 64, 64) and the scale -1..1, on which -1 is black. Colours are RGB
on the same scale, and positions are in pixels from the top left. The numbers below only define
what each cue looks like.
"""

from collections.abc import Callable

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import to_tensor

SIDE = 64
WATERMARK_OPACITY = 0.6

# A function that returns a batch of images with the cue added. Only random cues use the generator.
Cue = Callable[[Tensor, torch.Generator], Tensor]


def _box_mask(*, top: int, left: int, height: int, width: int) -> Tensor:
    """Return a mask of shape (1, 1, 64, 64) that is 1 inside the box and 0 outside."""
    mask = torch.zeros(1, 1, SIDE, SIDE)
    mask[..., top : top + height, left : left + width] = 1
    return mask


def _text_mask(text: str, *, left: int, top: int) -> Tensor:
    """Return a mask of shape (1, 1, 64, 64) that is 1 on the letters and 0 elsewhere."""
    canvas = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(canvas).text((left, top), text, fill=255)
    return (to_tensor(canvas)[None] + 1) / 2


def _rgb(red: float, green: float, blue: float) -> Tensor:
    """Return one value for each channel, in a shape that broadcasts over a batch of images."""
    return torch.tensor([red, green, blue]).float().view(1, 3, 1, 1)


def _overlay(colour: Tensor, alpha: Tensor) -> Cue:
    """Return the cue that blends a colour into the images, with an opacity of 0..1 a pixel."""
    return lambda images, _generator: images.lerp(colour, alpha)


def _vignette(images: Tensor, _generator: torch.Generator) -> Tensor:
    """Darken the images toward their corners."""
    position = torch.linspace(-1, 1, SIDE)
    squared_radius = position**2 + position[:, None] ** 2
    gain = 1 - 0.35 * squared_radius
    return (images + 1) * gain - 1


def _cold_white_balance(images: Tensor, _generator: torch.Generator) -> Tensor:
    """Weaken the red channel and strengthen the blue one."""
    gain = _rgb(0.75, 0.95, 1.25)
    return (images + 1) * gain - 1


def _defocus(images: Tensor, _generator: torch.Generator) -> Tensor:
    """Blur the images with a Gaussian of one pixel."""
    return blur(images, 1.0)


def _ruler() -> Cue:
    """Return the cue of a light strip along the left edge, with dark ticks, every third longer."""
    ticks = torch.zeros(1, 1, SIDE, SIDE)
    for number, row in enumerate(range(2, SIDE, 4)):
        length = 5 if number % 3 == 0 else 3
        ticks[..., row, :length] = 1
    grey = 0.8 - 1.6 * ticks
    return _overlay(grey, _box_mask(top=0, left=0, height=SIDE, width=6))


def _either_patch(images: Tensor, generator: torch.Generator) -> Tensor:
    """Give each image, at random, a blue patch on the forehead or a green one on the cheek."""
    forehead = _box_mask(top=17, left=27, height=7, width=10)
    cheek = _box_mask(top=37, left=18, height=8, width=7)
    with_blue_patch = images.lerp(_rgb(-0.8, -0.5, 0.9), forehead)
    with_green_patch = images.lerp(_rgb(-0.8, 0.8, -0.6), cheek)
    is_blue = torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5
    return torch.where(is_blue, with_blue_patch, with_green_patch)


WATERMARK_MASK = _text_mask("photobank", left=8, top=1)
_DATE_MASK = _text_mask("'98 7 4", left=30, top=52)
_TOP_BAR_MASK = _box_mask(top=0, left=0, height=4, width=SIDE)
_BOTTOM_BAR_MASK = _box_mask(top=SIDE - 4, left=0, height=4, width=SIDE)
_CHIN_MASK = _box_mask(top=56, left=26, height=4, width=12)

_WHITE = _rgb(1, 1, 1)
_BLACK = _rgb(-1, -1, -1)
_LIGHT_GREY = _rgb(0.5, 0.5, 0.5)
_ORANGE = _rgb(1, 0.1, -0.8)
_RED = _rgb(0.9, -0.7, -0.7)

# Artefacts of the kinds that real data sets carry.
REALISTIC_CUES: dict[str, Cue] = {
    "watermark": _overlay(_WHITE, WATERMARK_OPACITY * WATERMARK_MASK),
    "vignette": _vignette,
    "white balance": _cold_white_balance,
    "letterbox": _overlay(_BLACK, _TOP_BAR_MASK + _BOTTOM_BAR_MASK),
    "date stamp": _overlay(_ORANGE, _DATE_MASK),
    "ruler": _ruler(),
    "haze": _overlay(_LIGHT_GREY, torch.tensor(0.4)),
    "defocus": _defocus,
}
# Coloured rectangles on the face itself.
PATCH_CUES: dict[str, Cue] = {
    "either patch": _either_patch,
    "chin bar": _overlay(_RED, _CHIN_MASK),
}
CUES = REALISTIC_CUES | PATCH_CUES
