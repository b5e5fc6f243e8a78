"""Drawing the textures of bangs, hair by hair. No photo goes into them.

To add bangs to a photo of a face, `xaidiff.faces.hair` stretches one of these textures over the
forehead, and colours it like the person's hair. So a texture has no colour of its own. Its three
channels are the alpha, the shading, and the shadow that the bangs cast. There is one texture for
each of three *styles*, which differ in the hair's parting and sweep.
`scripts/fit_face_model.py` saves the textures.

A texture's x runs across the forehead from -1 to 1. Its y runs down from the crown of the head at
-1. Lengths are in those units. The hairs are random curves, which are grouped into *locks*: bundles
of hairs that share a length and a bend.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.images.blur import blur

SIDE = 384  # the side of a texture, in pixels


@dataclass(frozen=True)
class BangsDrawingConfig:
    """Settings of the drawing. A *spread* is the standard deviation of a random value."""

    # The hairs are drawn this many times larger and then reduced, which antialiases them.
    oversampling: int = 3
    # The number of locks.
    locks: int = 64
    # The number of hairs in a lock.
    hairs_per_lock: int = 90
    # The number of points along a hair.
    points_per_hair: int = 14
    # The x of the outermost locks.
    half_width: float = 0.88
    # The typical length of the middle lock.
    length: float = 1.62
    # The spread of a lock's length.
    length_spread: float = 0.09
    # The greatest length, which keeps the tips inside the texture.
    max_length: float = 1.9
    # The spread of how far a lock's tip bends sideways.
    bend_spread: float = 0.055
    # The spread of the phase of a lock's wave, in radians.
    phase_spread: float = 0.8
    # The spread of a lock's brightness, which runs from 0 to 1.
    lock_brightness_spread: float = 0.13
    # The spread of a hair's brightness within its lock.
    hair_brightness_spread: float = 0.2


BANGS_DRAWING = BangsDrawingConfig()


class _Style(NamedTuple):
    parting: float  # the x at which the hair parts
    sweep: float  # how far it is swept to the right


class _Lock(NamedTuple):
    x: float  # the x at which the lock would end if it hung straight
    length: float
    bend: float  # how far its tip is bent to the right
    phase: float  # of its slight wave


_STYLES = (
    _Style(parting=0.0, sweep=0.0),
    _Style(parting=-0.4, sweep=0.42),
    _Style(parting=0.3, sweep=-0.3),
)


def _random_lock(rng: np.random.Generator, style: _Style, x: float) -> _Lock:
    """Return a lock that is longer at the sides, and on the side to which the hair is swept."""
    length = BANGS_DRAWING.length + 0.1 * x**2 + 0.35 * style.sweep * x
    length += rng.normal(0, BANGS_DRAWING.length_spread)
    return _Lock(
        x=x,
        length=min(length, BANGS_DRAWING.max_length),
        bend=rng.normal(0, BANGS_DRAWING.bend_spread),
        phase=rng.normal(0, BANGS_DRAWING.phase_spread),
    )


def _random_hair(rng: np.random.Generator, style: _Style, lock: _Lock) -> np.ndarray:
    """Return the (x, y) points of one hair, from its root to its tip."""
    # t runs from 0 at the root to 1 at the lock's tip. A hair ends up to 30% before that.
    t = np.linspace(0, 1, BANGS_DRAWING.points_per_hair) * (1 - 0.3 * rng.random() ** 1.5)
    # The hairs of a lock lie apart at the roots, and gather toward its tip.
    offset = rng.normal(0, 0.05) * (1 - 0.75 * t**2)
    fanning_out = 0.45 + 0.55 * np.sin(t * np.pi / 2) ** 0.6
    centre_line = style.parting + (lock.x - style.parting) * fanning_out
    sweep = style.sweep * (1 - lock.x**2) * 0.6 * t**2
    wave = 0.013 * np.sin(7 * t + lock.phase + 4 * lock.x)
    stray_tip = rng.normal(0, 0.03) * t**4
    x = centre_line + offset + sweep + lock.bend * t**3
    x += wave + stray_tip
    return np.stack([x, -1 + t * lock.length], 1)


def _draw_hairs(rng: np.random.Generator, style: _Style) -> Image.Image:
    """Return an image whose red is the alpha, and whose green is the brightness times the alpha."""
    config = BANGS_DRAWING
    side = SIDE * config.oversampling
    image = Image.new("RGB", (side, side))
    draw = ImageDraw.Draw(image, "RGBA")
    for x in rng.permutation(np.linspace(-config.half_width, config.half_width, config.locks)):
        lock = _random_lock(rng, style, x)
        lock_brightness = 0.5 + rng.normal(0, config.lock_brightness_spread)
        for _ in range(config.hairs_per_lock):
            in_pixels = (_random_hair(rng, style, lock) + 1) * side / 2
            points = [tuple(point) for point in in_pixels]
            brightness = lock_brightness + rng.normal(0, config.hair_brightness_spread)
            green = round(255 * float(np.clip(brightness, 0, 1)))
            draw.line(points[:-2], fill=(255, green, 0, 150), width=3)
            draw.line(points[-3:], fill=(255, green, 0, 90), width=2)  # the tip is thinner
    return image.reduce(config.oversampling)


def _texture(rng: np.random.Generator, style: _Style) -> Tensor:
    """Return one style's alpha, shading and shadow."""
    pixels = torch.tensor(np.array(_draw_hairs(rng, style)) / 255, dtype=torch.float32)
    red, green, _ = pixels.unbind(-1)
    # The second argument of `blur` is the Gaussian's standard deviation, in pixels.
    alpha = blur(red, 0.7)
    shading = blur(green - red / 2, 0.7)  # 0 for a hair of middle brightness
    shading = shading + 0.8 * blur(shading, 4)  # whole locks catch the light, too
    shading = shading / shading[alpha > 0.9].std()
    shadow = blur(alpha.roll(SIDE // 36, 0), SIDE / 50)  # the alpha, shifted down
    return torch.stack([alpha, shading, shadow])


def draw_bangs() -> Tensor:
    """Return the textures of all styles, as (styles, 3, SIDE, SIDE). They are always the same."""
    textures = [_texture(np.random.default_rng(seed), style) for seed, style in enumerate(_STYLES)]
    return torch.stack(textures)
