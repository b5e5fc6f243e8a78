"""SportBalls: a synthetic data set in which the right explanation is known.

Each *scene* shows three balls on white, each of a random kind, size, place and rotation. They may
overlap. The one label says whether a soccer ball can be seen. We know each ball's pixels, so we
can test an *explanation*, which is an edit of the image that changes a classifier's answer. A right
one changes the soccer ball and nothing else.

The data set follows the paper that xaidiff implements, *Generative Example-Based Explanations*
(Vaeth et al., 2024), but the balls are drawn here in code. A scene depends only on its seed, so
nothing is stored or downloaded. xaidiff's commands find `DATA_SET`, at the end of this module, in
`xaidiff.registry`. It tells them to draw this data when the user names "sportballs".
"""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset, DatasetSource
from xaidiff.errors import InputError
from xaidiff.images.pixels import image_to_uint8

KINDS = ("soccerball", "basketball", "tennisball", "baseball", "beachball")
# A scene's side, in pixels.
SIZE = 128
_BALLS_PER_SCENE = 3
# The range of a ball's diameter, in pixels.
_MIN_DIAMETER = 24
_MAX_DIAMETER = 38
# Each kind of ball is drawn once at this side, in pixels, and then rotated and reduced.
_ARTWORK_SIDE = 96
# A split's scenes have consecutive seeds, and no two splits share one.
_FIRST_SEED = {"test": 0, "val": 1_000_000, "train": 2_000_000}
_SCENE_COUNT = {"test": 2000, "val": 500, "train": 20_000}

_Colour = tuple[int, int, int]


class _Colours(NamedTuple):
    """The RGB colours of one kind of ball."""

    base: _Colour
    pattern: _Colour
    rim: _Colour


_COLOURS = {
    "soccerball": _Colours(base=(232, 232, 232), pattern=(30, 30, 34), rim=(30, 30, 34)),
    "basketball": _Colours(base=(240, 125, 30), pattern=(110, 45, 10), rim=(110, 45, 10)),
    "tennisball": _Colours(base=(175, 220, 40), pattern=(250, 250, 235), rim=(115, 160, 20)),
    "baseball": _Colours(base=(250, 232, 200), pattern=(215, 35, 45), rim=(195, 160, 120)),
    "beachball": _Colours(base=(35, 105, 225), pattern=(150, 215, 250), rim=(25, 65, 160)),
}


@dataclass(frozen=True)
class Ball:
    """One ball of a scene.

    Attributes:
        kind: "soccerball", "basketball", "tennisball", "baseball" or "beachball".
        mask: A bool array of shape (128, 128), which is True on the ball's whole disc.
        visible: The part of `mask` that no other ball covers.
    """

    kind: str
    mask: np.ndarray
    visible: np.ndarray


@dataclass(frozen=True)
class Scene:
    """One SportBalls image, and what is in it.

    Attributes:
        image: The RGB image, of 128x128 pixels.
        balls: Its three balls, from back to front.
    """

    image: Image.Image
    balls: tuple[Ball, ...]


def sportballs(seed: int) -> Scene:
    """Draw a scene of the synthetic SportBalls data set: three random balls on white.

    xaidiff comes with a classifier, `xaidiff.load("sportballs")`, that says whether such a scene
    shows a soccer ball. Each ball's pixels are known, so you can check whether an explanation
    changes the right ones.

    Args:
        seed: Any integer from 0. The same seed always gives the same scene. The seeds below 2000
            are the test split.

    Returns:
        A `Scene`, with the 128x128 RGB `image` and its `balls` from back to front. Each ball has
        its `kind`, the boolean `mask` of its whole disc, and the `visible` part of that.

    Raises:
        ValueError: If the seed is negative.

    Example:
        >>> import xaidiff
        >>> scene = xaidiff.sportballs(0)
        >>> scene.image.size, len(scene.balls)
        ((128, 128), 3)
        >>> answers = xaidiff.load("sportballs").predict(scene.image)
    """
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (SIZE, SIZE), "white")
    kinds = [KINDS[index] for index in rng.integers(len(KINDS), size=_BALLS_PER_SCENE)]
    masks = [_paste_ball(image, kind, rng) for kind in kinds]
    balls = []
    for index, (kind, mask) in enumerate(zip(kinds, masks, strict=True)):
        covered = np.any(masks[index + 1 :], axis=0)  # later balls lie in front
        balls.append(Ball(kind, mask, visible=mask & ~covered))
    return Scene(image, tuple(balls))


def scene_of(split: str, index: int) -> Scene:
    """Return the scene at this index of the split "train", "val" or "test"."""
    return sportballs(_FIRST_SEED[split] + index)


def soccer_mask(scene: Scene) -> np.ndarray:
    """Return a bool array that is True where a soccer ball can be seen."""
    return np.any([ball.visible & (ball.kind == "soccerball") for ball in scene.balls], axis=0)


def paper_cases() -> dict[str, Scene]:
    """Return the first test scene of each of the paper's four cases, and one with no soccer ball.

    The keys are:

    - "apart": there is one soccer ball, and no balls overlap.
    - "several": there are several soccer balls, and no balls overlap.
    - "behind": there is one soccer ball, and other balls hide 15% to 40% of it.
    - "partly_hidden": there is one soccer ball, and other balls hide 40% to 65% of it.
    - "none": there is no soccer ball, and no balls overlap.
    """
    cached_scene = functools.cache(sportballs)
    cases = {}
    for case in ("apart", "several", "behind", "partly_hidden", "none"):
        scenes = map(cached_scene, itertools.count())
        cases[case] = next(scene for scene in scenes if _case_of(scene) == case)
    return cases


def _case_of(scene: Scene) -> str | None:
    """Return the key of `paper_cases` that a scene is a clear example of, if any."""
    soccer_balls = [ball for ball in scene.balls if ball.kind == "soccerball"]
    has_overlap = np.sum([ball.mask for ball in scene.balls], axis=0).max() > 1
    if not soccer_balls:
        return None if has_overlap else "none"
    if not has_overlap:
        return "apart" if len(soccer_balls) == 1 else "several"
    if len(soccer_balls) > 1:
        return None
    visible_share = soccer_balls[0].visible.sum() / soccer_balls[0].mask.sum()
    if 0.35 < visible_share < 0.6:
        return "partly_hidden"
    if 0.6 <= visible_share < 0.85:
        return "behind"
    return None


def _paste_ball(image: Image.Image, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Draw a ball on the image, at a random size, place and angle, and return its mask."""
    diameter = int(rng.integers(_MIN_DIAMETER, _MAX_DIAMETER, endpoint=True))
    left, top = rng.integers(SIZE - diameter + 1, size=2).tolist()
    rotated = _artwork(kind).rotate(rng.uniform(0, 360), Image.Resampling.NEAREST)
    ball = rotated.resize((diameter, diameter), Image.Resampling.HAMMING)
    image.paste(ball, (left, top), mask=ball)
    mask = np.zeros((SIZE, SIZE), bool)
    mask[top : top + diameter, left : left + diameter] = np.array(ball.getchannel("A")) > 127
    return mask


@functools.cache
def _artwork(kind: str) -> Image.Image:
    """Draw one kind of ball, as an RGBA image that is transparent outside its disc."""
    # x and y run from -1 to 1, so the ball is the unit disc.
    y, x = (np.mgrid[:_ARTWORK_SIDE, :_ARTWORK_SIDE] + 0.5) * 2 / _ARTWORK_SIDE - 1
    radius = np.hypot(x, y)
    colours = _COLOURS[kind]
    rgb = np.where(_pattern(kind, x, y)[..., None], colours.pattern, colours.base)
    rgb = np.where((radius > 0.92)[..., None], colours.rim, rgb)
    alpha = 255 * (radius < 1)
    return Image.fromarray(np.dstack([rgb, alpha]).astype(np.uint8))


def _pattern(kind: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return which points of the unit disc have the colour of the ball's pattern."""
    if kind == "soccerball":
        return _soccer_pattern(x, y)
    if kind == "beachball":  # three of six sectors, and a cap in the middle
        is_in_sector = (np.arctan2(y, x) * 3 / np.pi) % 2 < 1
        return is_in_sector | (np.hypot(x, y) < 0.2)
    # The others have two facing seams: arcs of radius 0.8 around the points (±1.25, 0).
    distance_to_seam = abs(np.hypot(abs(x) - 1.25, y) - 0.8)
    if kind == "basketball":
        distance_to_cross = np.minimum(abs(x), abs(y))
        return np.minimum(distance_to_seam, distance_to_cross) < 0.05
    return distance_to_seam < 0.08


def _soccer_pattern(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a pentagon in the middle, five at the rim, and the seams that join them to it."""
    five_angles = np.arange(5) * 0.4 * np.pi

    def pentagon(x: np.ndarray, y: np.ndarray, rotation: float) -> np.ndarray:
        # A point is inside if it is within 0.28 of the centre along the normals of all five sides.
        projections = [x * np.cos(angle) + y * np.sin(angle) for angle in rotation + five_angles]
        return np.max(projections, axis=0) < 0.28

    is_dark = pentagon(x, y, rotation=np.pi)
    for angle in five_angles:
        outward = x * np.cos(angle) + y * np.sin(angle)
        sideways = y * np.cos(angle) - x * np.sin(angle)
        is_seam = (abs(sideways) < 0.035) & (outward > 0)
        is_dark |= pentagon(outward - 0.95, sideways, rotation=0) | is_seam
    return is_dark


def _draw_split(_location: Path, split: str, size: int) -> Dataset:
    """Draw every scene of a split. Its one yes/no label is whether a soccer ball can be seen."""
    if size != SIZE:
        raise InputError(f"SportBalls is drawn at {SIZE} pixels, not {size}.")
    count = _SCENE_COUNT[split]
    pixels = torch.empty(count, 3, SIZE, SIZE, dtype=torch.uint8)
    targets = torch.empty(count, 1, dtype=torch.bool)
    for index in tqdm(range(count), desc=f"Drawing {split}", leave=False, disable=None):
        scene = scene_of(split, index)
        pixels[index] = image_to_uint8(scene.image)
        targets[index] = bool(soccer_mask(scene).any())
    # `multilabel` marks the label as a yes/no question, and `mirror` lets training flip the images.
    return Dataset(pixels, targets, ("soccerball",), multilabel=True, mirror=True)


DATA_SET = DatasetSource(
    recognises=lambda location: location == "sportballs", load=_draw_split, size=SIZE
)
