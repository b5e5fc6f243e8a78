"""Wrinkles and facial hair, drawn stroke by stroke in mesh space. No photo goes into them."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.interpolate import make_interp_spline
from torch import Tensor

from xaidiff.faces.fields import ramp
from xaidiff.faces.fitting.masks import MeanFace
from xaidiff.images.blur import blur

SIDE = 512
_OVERSAMPLING = 3
_HAIRS = 24000  # of a full beard
_STROKE_POINTS = 40

Line = Sequence[Sequence[float]]


class _Sheet:
    """Draws on a black square whose coordinates run from -1 to 1."""

    def __init__(self) -> None:
        self._picture = Image.new("RGB", (SIDE * _OVERSAMPLING,) * 2)
        self._draw = ImageDraw.Draw(self._picture, "RGBA")

    def line(self, points: np.ndarray, opacity: float, width: int) -> None:
        corners = [tuple(each) for each in (points + 1) * self._picture.width / 2]
        self._draw.line(corners, (255, 255, 255, round(255 * min(opacity, 1))), width)

    def values(self) -> Tensor:
        levels = np.array(self._picture.getchannel("R").reduce(_OVERSAMPLING))
        return torch.tensor(levels / 255, dtype=torch.float32)[None, None]


def _noise(random: np.random.Generator, width: float) -> Tensor:
    """Return smooth noise with the standard deviation 1. `width` is in pixels."""
    noise = blur(torch.tensor(random.normal(size=(1, 1, SIDE, SIDE)), dtype=torch.float32), width)
    return noise / noise.std()


def _crease(sheet: _Sheet, random: np.random.Generator, through: Line, depth: float) -> None:
    """Draw a line that wavers, varies in depth, and tapers at both ends."""
    shares = np.linspace(0, 1, _STROKE_POINTS)

    def smooth(values: np.ndarray) -> np.ndarray:
        degree = min(3, len(values) - 1)
        return make_interp_spline(np.linspace(0, 1, len(values)), values, degree)(shares)

    corners = np.array(through) + random.normal(0, 0.005, np.shape(through))
    points = smooth(corners) + smooth(random.normal(0, 0.0018, (12, 2)))
    depths = depth * np.sin(np.pi * shares) ** 0.7 * smooth(random.uniform(0.4, 1.1, 7))
    for index in range(_STROKE_POINTS - 1):
        sheet.line(points[index : index + 2], depths[index], 4)


def _creases(on: MeanFace, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the fine lines, and the broad folds. Each side is drawn with its own chance."""
    lines, folds = _Sheet(), _Sheet()
    at = on.points.numpy()
    brow, hairline = at[105, 1] - 0.06, at[10, 1] - 0.02
    for y in np.linspace(brow, hairline, 3):
        for start, end in ((-0.48, random.uniform(-0.1, 0.2)), (random.uniform(-0.2, 0.1), 0.48)):
            xs = np.linspace(start, end, 6) * random.uniform(0.8, 1)
            arch = 0.012 * np.cos(xs * 10) + 0.14 * xs**2 + random.normal(0, 0.008)
            _crease(lines, random, np.stack([xs, y + arch], 1).tolist(), random.uniform(0.4, 0.8))

    for side in (np.array([-1, 1]), np.array([1, 1])):
        outer, inner, wing, corner, brow_end = at[[263, 362, 294, 291, 336]]

        def draw(sheet: _Sheet, start: np.ndarray, steps: Line, depth: float) -> None:
            _crease(sheet, random, ((start + steps) * side).tolist(), depth)  # noqa: B023

        for angle in np.linspace(-0.35, 1.0, 5) + random.normal(0, 0.1, 5):  # crow's feet
            reach = np.array([0.035, 0.09, random.uniform(0.13, 0.19)])[:, None]
            turn = angle + np.array([0, 0.05, 0.2])[:, None]
            fan = reach * np.hstack([np.cos(turn), np.sin(turn)])
            draw(lines, outer, fan.tolist(), random.uniform(0.4, 0.8))
        for sag in (0.062, 0.085, 0.11):  # under the eye
            arc = [(0.01, 0.03), (0.08, 0.85 * sag), (0.18, sag), (0.29, 0.45 * sag)]
            draw(lines, inner, arc, random.uniform(0.3, 0.6))
        draw(folds, inner, [(0, 0.03), (0.06, 0.105), (0.16, 0.15), (0.28, 0.12)], 0.9)
        draw(lines, brow_end, [(-0.03, -0.05), (-0.052, 0.02), (-0.045, 0.1)], random.uniform(0, 1))
        across, down = corner - wing
        beside_mouth = [(across + 0.055, down - 0.06), (across + 0.075, down + 0.06)]
        groove = [(0, -0.05), (0.07, 0.02), *beside_mouth]
        draw(folds, wing, groove, 1)
        draw(lines, wing, groove, 0.5)
        draw(folds, corner, [(0.005, 0), (0.03, 0.07), (0.035, 0.16), (0.02, 0.25)], 0.8)
        draw(lines, corner, [(0.13, -0.14), (0.15, -0.02), (0.12, 0.14)], random.uniform(0, 0.5))
    return lines.values(), folds.values()


def wrinkles(on: MeanFace, random: np.random.Generator) -> Tensor:
    """Return a change of tone: grooves that are lit from above, pores, and uneven pigment."""
    lines, folds = _creases(on, random)
    depth = 0.55 * blur(lines, 0.9) + 1.5 * blur(lines, 3) + 4.2 * blur(folds, 6.5)
    depth = depth + 0.4 * blur(folds, 1.8) + 0.012 * _noise(random, 1.1)
    slope = depth.roll(-1, 2) - depth.roll(1, 2)
    shading = -0.55 * (depth - 0.7 * blur(depth, 9)) - 0.5 * slope
    spots = (_noise(random, 2.6) - 2.2).clamp(min=0)
    return shading - 0.06 * spots + 0.007 * _noise(random, 3) + 0.01 * _noise(random, 0.7)


def _moustache_density(on: MeanFace) -> Tensor:
    nose, corner = on.points[2], on.points[291]
    drop = on.y - nose[1] - 1.0 * (on.x.abs() - 0.08).clamp(min=0) ** 2 * 2.2
    above_mouth = ramp(on.y, corner[1] + 0.05, corner[1] - 0.02)
    across = ramp(on.x.abs(), corner[0] + 0.08, corner[0] - 0.02)
    groove = 1 - 0.35 * ramp(on.x.abs(), 0.035, 0)
    return ramp(drop, 0.0, 0.07) * above_mouth * across * groove * (1 - on.lips(0, 0.006))


def _beard_density(on: MeanFace) -> Tensor:
    corner, under_lip = on.points[291], on.points[17]
    # The beard's upper edge runs from the corner of the mouth up to the ear.
    cheek_line = corner[1] + 0.02 - 1.7 * (on.x.abs() - corner[0]).clamp(min=0) ** 2
    on_jaw = ramp(on.y - cheek_line, -0.12, 0.14) * on.face(0.015, 0.025)
    bare = ramp(((on.x.abs() - 0.14) / 1.6).hypot(on.y - under_lip[1] - 0.02), 0.1, 0.02)
    chin = on_jaw * (1 - 0.8 * bare) * (1 - on.lips(0.012, 0.012))
    return chin.maximum(_moustache_density(on))


def _hairs(density: Tensor, random: np.random.Generator, length: float) -> Tensor:
    """Return how thickly hairs cover each pixel. They grow downward, and outward on the lip."""
    weights = (density * (1 + 0.15 * _noise(random, 5))).clamp(min=0).flatten().double().numpy()
    count = round(_HAIRS * weights.mean() / 0.14)
    rows, columns = np.divmod(random.choice(SIDE**2, count, p=weights / weights.sum()), SIDE)
    roots = (np.stack([columns, rows], 1) + random.random((count, 2))) * 2 / SIDE - 1
    swirl = 0.22 * _noise(random, 4)[0, 0].numpy()[rows, columns]
    is_on_lip = (np.abs(roots[:, 0]) < 0.3) & (roots[:, 1] < 0.38)
    angles = roots[:, 0] * np.where(is_on_lip, 2.5, -0.6) + swirl + random.normal(0, 0.28, count)
    sheet = _Sheet()
    for root, angle in zip(roots, angles, strict=True):
        turns = angle + random.normal(0, 0.3) * np.arange(3)
        path = np.stack([np.sin(turns), np.cos(turns)], 1).cumsum(0)
        sheet.line(root + (path - path[1]) * length * random.uniform(0.2, 0.7), 0.55, 1)
    return sheet.values()


def draw_textures(mean: Tensor, lengths: Sequence[float] = (0.028, 0.04, 0.018)) -> Tensor:
    """Return the wrinkles, the beard and the moustache of each style. Styles differ in length."""
    on, styles = MeanFace(mean, SIDE), []
    for style, length in enumerate(lengths):
        random = np.random.default_rng(style)
        scale = 0.024 / length  # so that each style covers as much skin
        beard = _hairs(scale * _beard_density(on), random, length)
        moustache = _hairs(1.3 * scale * _moustache_density(on), random, length)
        styles.append(torch.cat([wrinkles(on, random), beard, moustache], 1))
    return torch.cat(styles)
