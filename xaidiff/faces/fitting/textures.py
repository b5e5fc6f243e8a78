"""Drawing the textures of wrinkles, beards and moustaches, stroke by stroke, from no photo.

xaidiff's face renderer, the code that draws edits on a photo of a face, lays these textures over
the face to age it or to give it facial hair. There is one set for each of three *styles*, which
differ in their random seed and in the length of the hairs. `scripts/fit_face_model.py` stores them.

They are drawn in *mesh space*: coordinates that run from -1 to 1 over the mean face seen from the
front, with y down, like the UV map of a 3D model. Lengths are in those units, except that `blur`
and `_smooth_noise` take their sigma in pixels. An image has the shape (1, 1, SIDE, SIDE).

- Wrinkles are wavering curves along the usual lines of a face. They make a depth map, which is lit
  from above. The texture is the change of brightness.
- Facial hair is thousands of short strokes, whose roots are drawn from a density map. The texture
  is how thickly they cover each pixel.

`face` is a `MeanFace`, the mean face in mesh space. `face.points` are its landmarks, and `face.x`
and `face.y` are images that hold each pixel's coordinates. `face.lips` and `face.whole` return soft
masks of the lips and of the whole face. Their `grow` moves the mask's edge outward, and their
`sigma` blurs it. Both are lengths in mesh space. `smoothstep(x, a, b)` is a soft step, which is 0
where x is a, and 1 where x is b.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.interpolate import make_interp_spline
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.fields import smoothstep
from xaidiff.faces.mean_face import MeanFace
from xaidiff.images.blur import blur

SIDE = 512  # the side of a texture, in pixels

Points = Sequence[Sequence[float]] | np.ndarray  # of (x, y)


@dataclass(frozen=True)
class TextureConfig:
    """Settings of the drawing."""

    # Strokes are drawn this many times larger and then reduced, which antialiases them.
    oversampling: int = 3
    # The number of points along a wrinkle.
    points_per_wrinkle: int = 40
    # The standard deviation by which a wrinkle's control points are shifted.
    wrinkle_jitter: float = 0.005
    # The standard deviation of a wrinkle's finer wavering.
    wrinkle_waver: float = 0.0018
    # The length of the hairs in each style.
    hair_lengths: tuple[float, ...] = (0.028, 0.04, 0.018)
    # A style's density maps are multiplied by reference_length / (the style's hair length). Longer
    # hairs are then fewer, and all styles cover about as much skin.
    reference_length: float = 0.024
    # The number of hairs in a full beard. Any density map gets
    # full_beard_hairs * (the map's mean) / full_beard_density hairs.
    full_beard_hairs: int = 24000
    # The mean of a density map that gets exactly `full_beard_hairs` hairs.
    full_beard_density: float = 0.14
    # A moustache on its own is this many times as dense as the moustache of a full beard.
    moustache_density: float = 1.3
    # The opacity of one hair.
    hair_opacity: float = 0.55


TEXTURES = TextureConfig()


class _Layer:
    """A black square over mesh space, on which white strokes are drawn."""

    def __init__(self) -> None:
        side = SIDE * TEXTURES.oversampling
        self._image = Image.new("RGB", (side, side))
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def line(self, points: np.ndarray, opacity: float, width: int) -> None:
        """Draw a line through (x, y) points. `width` is in oversampled pixels."""
        in_pixels = [tuple(point) for point in (points + 1) * self._image.width / 2]
        self._draw.line(in_pixels, (255, 255, 255, round(255 * min(opacity, 1))), width)

    def to_tensor(self) -> Tensor:
        """Return the drawing, with values from 0 to 1."""
        levels = np.array(self._image.getchannel("R").reduce(TEXTURES.oversampling))
        return torch.tensor(levels / 255, dtype=torch.float32)[None, None]


def _smooth_noise(rng: np.random.Generator, sigma: float) -> Tensor:
    """Return blurred normal noise with the standard deviation 1."""
    noise = blur(torch.tensor(rng.normal(size=(1, 1, SIDE, SIDE)), dtype=torch.float32), sigma)
    return noise / noise.std()


def _draw_wrinkle(layer: _Layer, rng: np.random.Generator, through: Points, depth: float) -> None:
    """Draw a curve near some points that wavers, varies in depth, and tapers at both ends."""
    t = np.linspace(0, 1, TEXTURES.points_per_wrinkle)

    def spline(values: np.ndarray) -> np.ndarray:
        degree = min(3, len(values) - 1)
        return make_interp_spline(np.linspace(0, 1, len(values)), values, degree)(t)

    control_points = np.array(through) + rng.normal(0, TEXTURES.wrinkle_jitter, np.shape(through))
    points = spline(control_points) + spline(rng.normal(0, TEXTURES.wrinkle_waver, (12, 2)))
    taper = np.sin(np.pi * t) ** 0.7
    depths = depth * taper * spline(rng.uniform(0.4, 1.1, 7))
    for index in range(len(points) - 1):
        layer.line(points[index : index + 2], opacity=depths[index], width=4)


def _draw_forehead_lines(lines: _Layer, face: MeanFace, rng: np.random.Generator) -> None:
    """Draw three rows of lines, each as a left and a right part that meet near the middle."""
    points = face.points.numpy()
    lowest = points[landmarks.LEFT_BROW_PEAK, 1] - 0.06
    highest = points[landmarks.FOREHEAD_TOP, 1] - 0.02
    for y in np.linspace(lowest, highest, 3):
        left_part = (-0.48, rng.uniform(-0.1, 0.2))
        right_part = (rng.uniform(-0.2, 0.1), 0.48)
        for start, end in (left_part, right_part):
            xs = np.linspace(start, end, 6) * rng.uniform(0.8, 1)
            arch = 0.012 * np.cos(xs * 10) + 0.14 * xs**2 + rng.normal(0, 0.008)
            _draw_wrinkle(lines, rng, np.stack([xs, y + arch], 1), depth=rng.uniform(0.4, 0.8))


def _draw_half_face(
    lines: _Layer, folds: _Layer, face: MeanFace, rng: np.random.Generator, side: int
) -> None:
    """Draw the wrinkles of the left (`side` is -1) or the right (1) half of the face."""
    points = face.points.numpy()
    outer_eye = points[landmarks.RIGHT_EYE_OUTER_CORNER]
    inner_eye = points[landmarks.RIGHT_EYE_INNER_CORNER]
    inner_brow = points[landmarks.RIGHT_BROW_INNER_END]
    nose_wing = points[landmarks.RIGHT_NOSE_WING]
    mouth_corner = points[landmarks.RIGHT_MOUTH_CORNER]

    def draw(layer: _Layer, landmark: np.ndarray, offsets: Points, depth: float) -> None:
        """Draw a wrinkle that is given on the right half, as offsets from a landmark."""
        _draw_wrinkle(layer, rng, (landmark + offsets) * np.array([side, 1]), depth)

    # Crow's feet.
    for angle in np.linspace(-0.35, 1.0, 5) + rng.normal(0, 0.1, 5):
        radii = np.array([0.035, 0.09, rng.uniform(0.13, 0.19)])[:, None]
        angles = angle + np.array([0, 0.05, 0.2])[:, None]
        ray = radii * np.hstack([np.cos(angles), np.sin(angles)])
        draw(lines, outer_eye, ray, depth=rng.uniform(0.4, 0.8))
    # Lines and a bag under the eye.
    for sag in (0.062, 0.085, 0.11):
        arc = [(0.01, 0.03), (0.08, 0.85 * sag), (0.18, sag), (0.29, 0.45 * sag)]
        draw(lines, inner_eye, arc, depth=rng.uniform(0.3, 0.6))
    draw(folds, inner_eye, [(0, 0.03), (0.06, 0.105), (0.16, 0.15), (0.28, 0.12)], depth=0.9)
    # A frown line between the eyebrows.
    draw(lines, inner_brow, [(-0.03, -0.05), (-0.052, 0.02), (-0.045, 0.1)], rng.uniform(0, 1))
    # The fold from the nose past the corner of the mouth.
    dx, dy = mouth_corner - nose_wing
    groove = [(0, -0.05), (0.07, 0.02), (dx + 0.055, dy - 0.06), (dx + 0.075, dy + 0.06)]
    draw(folds, nose_wing, groove, depth=1)
    draw(lines, nose_wing, groove, depth=0.5)
    # A fold down from that corner, and a line on the cheek beside it.
    draw(folds, mouth_corner, [(0.005, 0), (0.03, 0.07), (0.035, 0.16), (0.02, 0.25)], depth=0.8)
    draw(lines, mouth_corner, [(0.13, -0.14), (0.15, -0.02), (0.12, 0.14)], rng.uniform(0, 0.5))


def _wrinkle_texture(face: MeanFace, rng: np.random.Generator) -> Tensor:
    """Return a change of brightness: grooves that are lit from above, pores, and uneven pigment."""
    line_layer = _Layer()  # fine lines
    fold_layer = _Layer()  # broad folds
    _draw_forehead_lines(line_layer, face, rng)
    for side in (-1, 1):
        _draw_half_face(line_layer, fold_layer, face, rng, side)
    lines = line_layer.to_tensor()
    folds = fold_layer.to_tensor()

    # Each stroke is a narrow groove within a wide one, and the noise is the pores.
    depth = 0.55 * blur(lines, 0.9) + 1.5 * blur(lines, 3) + 4.2 * blur(folds, 6.5)
    depth = depth + 0.4 * blur(folds, 1.8) + 0.012 * _smooth_noise(rng, 1.1)
    # A place is darker where it is deeper than its surroundings, and where it faces down.
    slope = depth.roll(-1, 2) - depth.roll(1, 2)
    shading = -0.55 * (depth - 0.7 * blur(depth, 9)) - 0.5 * slope
    age_spots = (_smooth_noise(rng, 2.6) - 2.2).clamp(min=0)
    mottling = 0.007 * _smooth_noise(rng, 3)
    grain = 0.01 * _smooth_noise(rng, 0.7)
    return shading - 0.06 * age_spots + mottling + grain


def _moustache_density(face: MeanFace) -> Tensor:
    """Return where a moustache grows, from 0 to 1."""
    nose_y = face.points[landmarks.NOSE_BASE, 1]
    corner_x, corner_y = face.points[landmarks.RIGHT_MOUTH_CORNER]
    # Its upper edge droops from the nose toward the corners of the mouth.
    droop = (face.x.abs() - 0.08).clamp(min=0) ** 2 * 2.2
    below_nose = smoothstep(face.y - nose_y - droop, 0.0, 0.07)
    above_mouth = smoothstep(face.y, corner_y + 0.05, corner_y - 0.02)
    between_corners = smoothstep(face.x.abs(), corner_x + 0.08, corner_x - 0.02)
    thinner_in_middle = 1 - 0.35 * smoothstep(face.x.abs(), 0.035, 0)
    off_lips = 1 - face.lips(grow=0, sigma=0.006)
    return below_nose * above_mouth * between_corners * thinner_in_middle * off_lips


def _beard_density(face: MeanFace) -> Tensor:
    """Return where a full beard grows, with its moustache, from 0 to 1."""
    corner_x, corner_y = face.points[landmarks.RIGHT_MOUTH_CORNER]
    lip_bottom_y = face.points[landmarks.LOWER_LIP_BOTTOM_MIDDLE, 1]
    # Its upper edge runs from the corner of the mouth up to the ear.
    upper_edge = corner_y + 0.02 - 1.7 * (face.x.abs() - corner_x).clamp(min=0) ** 2
    on_jaw = smoothstep(face.y - upper_edge, -0.12, 0.14) * face.whole(grow=0.015, sigma=0.025)
    # Under each side of the lower lip is a patch with few hairs.
    from_patch = ((face.x.abs() - 0.14) / 1.6).hypot(face.y - lip_bottom_y - 0.02)
    in_patch = smoothstep(from_patch, 0.1, 0.02)
    beard = on_jaw * (1 - 0.8 * in_patch) * (1 - face.lips(grow=0.012, sigma=0.012))
    return beard.maximum(_moustache_density(face))


def _hair_texture(density: Tensor, rng: np.random.Generator, length: float) -> Tensor:
    """Draw hairs whose roots follow a density map, and return how thickly they cover each pixel."""
    patchy = (density * (1 + 0.15 * _smooth_noise(rng, 5))).clamp(min=0).flatten().double().numpy()
    count = round(TEXTURES.full_beard_hairs * patchy.mean() / TEXTURES.full_beard_density)
    rows, columns = np.divmod(rng.choice(SIDE**2, count, p=patchy / patchy.sum()), SIDE)
    roots = (np.stack([columns, rows], 1) + rng.random((count, 2))) * 2 / SIDE - 1

    # Angles are from straight down. Hairs lean outward on the upper lip, and else toward the chin.
    x, y = roots.T
    is_on_upper_lip = (np.abs(x) < 0.3) & (y < 0.38)
    lean = x * np.where(is_on_upper_lip, 2.5, -0.6)
    swirl = 0.22 * _smooth_noise(rng, 4)[0, 0].numpy()[rows, columns]
    angles = lean + swirl + rng.normal(0, 0.28, count)

    layer = _Layer()
    for root, angle in zip(roots, angles, strict=True):
        curling = angle + rng.normal(0, 0.3) * np.arange(3)
        path = np.stack([np.sin(curling), np.cos(curling)], 1).cumsum(0)
        points = root + (path - path[1]) * length * rng.uniform(0.2, 0.7)
        layer.line(points, opacity=TEXTURES.hair_opacity, width=1)
    return layer.to_tensor()


def draw_textures(mean: Tensor) -> Tensor:
    """Return (styles, 3, SIDE, SIDE): each style's wrinkles, beard and moustache.

    `mean` is the mean face's landmarks (468, 3), where -1..1 spans the square that a face detector
    puts around a face.
    """
    face = MeanFace(mean, SIDE)
    styles = []
    for seed, length in enumerate(TEXTURES.hair_lengths):
        rng = np.random.default_rng(seed)
        scale = TEXTURES.reference_length / length
        beard = _hair_texture(scale * _beard_density(face), rng, length)
        moustache_density = TEXTURES.moustache_density * scale * _moustache_density(face)
        moustache = _hair_texture(moustache_density, rng, length)
        styles.append(torch.cat([_wrinkle_texture(face, rng), beard, moustache], 1))
    return torch.cat(styles)
