"""SportBalls: three balls of five kinds on white, where the right explanation is known."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset, DatasetSource
from xaidiff.errors import InputError
from xaidiff.images.pixels import image_bytes

KINDS = ("soccerball", "basketball", "tennisball", "baseball", "beachball")
SIZE = 128
_DIAMETERS = (24, 38)
_ARTWORK = 96  # pixels across the drawing that each ball is scaled from
_FIRST_SEED = {"test": 0, "val": 1_000_000, "train": 2_000_000}
_COUNT = {"test": 2000, "val": 500, "train": 20_000}
_INK = (30, 30, 34)


@dataclass(frozen=True)
class Ball:
    """`mask` is the whole disc and `visible` the part no other ball covers: bool, 128x128."""

    kind: str
    mask: np.ndarray
    visible: np.ndarray


@dataclass(frozen=True)
class Scene:
    """An image and its balls, from back to front."""

    image: Image.Image
    balls: tuple[Ball, ...]


def _pentagons(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One pentagon in the middle, five at the rim, and the seams between them."""

    def pentagon(x: np.ndarray, y: np.ndarray, turn: float) -> np.ndarray:
        angles = turn + np.arange(5) * 0.4 * np.pi
        return np.max([x * np.cos(a) + y * np.sin(a) for a in angles], axis=0) < 0.28

    dark = pentagon(x, y, np.pi)
    for angle in np.arange(5) * 0.4 * np.pi:
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        dark |= pentagon(along - 0.95, across, 0) | ((abs(across) < 0.035) & (along > 0))
    return dark


@functools.cache
def _artwork(kind: str) -> Image.Image:
    y, x = (np.mgrid[:_ARTWORK, :_ARTWORK] + 0.5) * 2 / _ARTWORK - 1
    radius = np.hypot(x, y)
    seam = abs(np.hypot(abs(x) - 1.25, y) - 0.8)  # the distance from two facing arcs
    sector = (np.arctan2(y, x) * 3 / np.pi) % 2 < 1
    ground, pattern, marks, rim = {
        "soccerball": ((232, 232, 232), _INK, _pentagons(x, y), _INK),
        "basketball": (
            (240, 125, 30),
            (110, 45, 10),
            np.minimum(seam, np.minimum(abs(x), abs(y))) < 0.05,
            (110, 45, 10),
        ),
        "tennisball": ((175, 220, 40), (250, 250, 235), seam < 0.08, (115, 160, 20)),
        "baseball": ((250, 232, 200), (215, 35, 45), seam < 0.08, (195, 160, 120)),
        "beachball": ((35, 105, 225), (150, 215, 250), sector | (radius < 0.2), (25, 65, 160)),
    }[kind]
    colour = np.where((radius > 0.92)[..., None], rim, np.where(marks[..., None], pattern, ground))
    return Image.fromarray(np.dstack([colour, 255 * (radius < 1)]).astype(np.uint8))


def sportballs(seed: int) -> Scene:
    """Draw the SportBalls scene with this seed, with each ball's kind and mask."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (SIZE, SIZE), "white")
    kinds, masks = [KINDS[index] for index in rng.integers(len(KINDS), size=3)], []
    for kind in kinds:
        diameter = int(rng.integers(*_DIAMETERS, endpoint=True))
        left, top = (int(value) for value in rng.integers(SIZE - diameter + 1, size=2))
        turned = _artwork(kind).rotate(rng.uniform(0, 360), Image.Resampling.NEAREST)
        ball = turned.resize((diameter, diameter), Image.Resampling.HAMMING)
        image.paste(ball, (left, top), ball)
        mask = np.zeros((SIZE, SIZE), bool)
        mask[top : top + diameter, left : left + diameter] = np.array(ball.getchannel("A")) > 127
        masks.append(mask)
    covers = [np.any(masks[index + 1 :], axis=0) for index in range(len(masks))]
    balls = (Ball(k, m, m & ~c) for k, m, c in zip(kinds, masks, covers, strict=True))
    return Scene(image, tuple(balls))


def soccer_mask(scene: Scene) -> np.ndarray:
    """Where a soccer ball can be seen."""
    return np.any([ball.visible & (ball.kind == "soccerball") for ball in scene.balls], axis=0)


def _case(scene: Scene) -> str | None:
    soccer = [ball for ball in scene.balls if ball.kind == "soccerball"]
    overlaps = np.sum([ball.mask for ball in scene.balls], axis=0).max() > 1
    if not soccer:
        return None if overlaps else "none"
    if not overlaps:
        return "apart" if len(soccer) == 1 else "several"
    seen = soccer[0].visible.sum() / soccer[0].mask.sum()
    if len(soccer) == 1 and 0.35 < seen < 0.85:
        return "partly_hidden" if seen < 0.6 else "behind"
    return None


def paper_cases() -> dict[str, Scene]:
    """The first test scene of each of the paper's four cases, and one without a soccer ball."""
    scenes = functools.cache(sportballs)
    return {
        case: next(scenes(seed) for seed in itertools.count() if _case(scenes(seed)) == case)
        for case in ("apart", "several", "behind", "partly_hidden", "none")
    }


def scene_of(split: str, index: int) -> Scene:
    """Scene i of the test split is `sportballs(i)`; the splits share no seed."""
    return sportballs(_FIRST_SEED[split] + index)


def _draw(_: Path, split: str, size: int) -> Dataset:
    if size != SIZE:
        raise InputError(f"SportBalls is drawn at {SIZE} pixels, not {size}.")
    pixels = torch.empty(_COUNT[split], 3, SIZE, SIZE, dtype=torch.uint8)
    targets = torch.empty(_COUNT[split], 1, dtype=torch.bool)
    for index in tqdm(range(len(pixels)), desc=f"Drawing {split}", leave=False, disable=None):
        scene = scene_of(split, index)
        pixels[index], targets[index] = image_bytes(scene.image), bool(soccer_mask(scene).any())
    return Dataset(pixels, targets, ("soccerball",), multilabel=True, mirror=True)


DATA_SET = DatasetSource(lambda location: location == "sportballs", _draw, SIZE)
