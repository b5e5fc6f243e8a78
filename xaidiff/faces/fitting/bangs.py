"""Bangs, drawn lock by lock. No photo goes into them.

A texture's x runs over the forehead, from -1 to 1. Its y runs from the crown at -1 to the tips.
"""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.images.blur import blur

SIDE = 384
_OVERSAMPLING = 3
_LOCKS, _HAIRS_A_LOCK = 64, 90
_POINTS = 14  # along a hair
# For each style: where the hair parts, and how far it is swept to the right.
_STYLES = ((0.0, 0.0), (-0.4, 0.42), (0.3, -0.3))


def _hair(
    random: np.random.Generator, parting: float, sweep: float, lock: np.ndarray
) -> np.ndarray:
    """Return the points of one hair. A lock has a place, a length, a bend and a phase."""
    across, length, bend, phase = lock
    shares = np.linspace(0, 1, _POINTS) * (1 - 0.3 * random.random() ** 1.5)
    # The hairs of a lock lie apart at the roots, and gather toward its tip.
    apart = random.normal(0, 0.05) * (1 - 0.75 * shares**2)
    fanned = parting + (across - parting) * (0.45 + 0.55 * np.sin(shares * np.pi / 2) ** 0.6)
    x = fanned + apart + sweep * (1 - across**2) * 0.6 * shares**2 + bend * shares**3
    x += 0.013 * np.sin(7 * shares + phase + 4 * across) + random.normal(0, 0.03) * shares**4
    return np.stack([x, -1 + shares * length], 1)


def _fringe(random: np.random.Generator, parting: float, sweep: float) -> Tensor:
    side = SIDE * _OVERSAMPLING
    picture = Image.new("RGB", (side, side))  # red is the cover, and green the shade times that
    draw = ImageDraw.Draw(picture, "RGBA")
    for across in random.permutation(np.linspace(-0.88, 0.88, _LOCKS)):
        length = 1.62 + 0.1 * across**2 + 0.35 * sweep * across + random.normal(0, 0.09)
        lock = np.array([across, min(length, 1.9), random.normal(0, 0.055), random.normal(0, 0.8)])
        tone = random.normal(0, 0.13)
        for _ in range(_HAIRS_A_LOCK):
            points = (_hair(random, parting, sweep, lock) + 1) * side / 2
            level = round(255 * float(np.clip(0.5 + tone + random.normal(0, 0.2), 0, 1)))
            corners = [tuple(each) for each in points]
            draw.line(corners[:-2], (255, level, 0, 150), 3)
            draw.line(corners[-3:], (255, level, 0, 90), 2)  # the tip is thinner
    layers = torch.tensor(np.array(picture.reduce(_OVERSAMPLING)) / 255, dtype=torch.float32)
    cover, shade = (
        blur(each, 0.7) for each in (layers[..., 0], layers[..., 1] - layers[..., 0] / 2)
    )
    shade = shade + 0.8 * blur(shade, 4)  # whole locks catch the light, too
    shadow = blur(cover.roll(SIDE // 36, 0), SIDE / 50)
    return torch.stack([cover, shade / shade[cover > 0.9].std(), shadow])


def draw_bangs() -> Tensor:
    """Return each style's cover, its light and shade, and the shadow that it casts."""
    return torch.stack([_fringe(np.random.default_rng(n), *each) for n, each in enumerate(_STYLES)])
