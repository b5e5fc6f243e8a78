"""Measure how precisely xaidiff finds and aligns a face in a larger picture.

    python -m benchmarks.measure_alignment CELEBA [test|val]

A face classifier that was trained on CelebA expects the eyes at fixed places in its input, so
xaidiff must cut the matching square out of a user's photo. To test that, each CelebA photo is
enlarged, tilted and pasted at random onto a blotchy background. The true place of its eyes is then
known, and is compared with the place that the detected square implies.

Points are complex numbers, x + iy, in pixels with y pointing down. One multiplication then both
scales and rotates. The results are in docs/benchmarks/.
"""

import cmath
import itertools
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from xaidiff.data.celeba import CROP, read_photos
from xaidiff.images.face_detector import find_faces

# In a CelebA photo: the corner and the side of the square that classifiers get, and the two eyes.
CROP_CORNER = complex(CROP[0], CROP[1])
CROP_SIDE = CROP[2] - CROP[0]
EYES = (69 + 111j, 108 + 111j)
# Errors are given in pixels of a classifier's input with this side.
INPUT_SIDE = 64


@dataclass(frozen=True)
class AlignmentTestConfig:
    """How the test pictures are made and scored."""

    # The most faces in each of the two groups: all faces, and those with eyeglasses.
    face_count: int = 300
    # The side of a test picture, in pixels.
    picture_side: int = 1024
    # The range of the side of the face's square, as shares of the picture's side.
    face_share: tuple[float, float] = (0.15, 0.8)
    # The largest tilt to either side, in degrees.
    max_tilt: float = 25
    # The background is a grid of random colours with this many cells a side, smoothly enlarged.
    background_cells: int = 12
    # In pixels of the input. With a larger error, the detector has found something else.
    max_error: float = 8


ALIGNMENT_TEST = AlignmentTestConfig()


class Scene(NamedTuple):
    """A test picture, with the truth about the face in it."""

    picture: Image.Image
    eyes: list[complex]
    # The side of the face's square, in the picture's pixels.
    face_side: float


def _random_background(rng: np.random.Generator) -> Image.Image:
    cells = ALIGNMENT_TEST.background_cells
    side = ALIGNMENT_TEST.picture_side
    colours = rng.integers(256, size=(cells, cells, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((side, side), Image.Resampling.BICUBIC)


def make_scene(photo: Image.Image, rng: np.random.Generator) -> Scene:
    """Paste a CelebA photo onto a background, at a random size, tilt and place."""
    picture_side = ALIGNMENT_TEST.picture_side
    face_side = rng.uniform(*ALIGNMENT_TEST.face_share) * picture_side
    degrees = rng.uniform(-ALIGNMENT_TEST.max_tilt, ALIGNMENT_TEST.max_tilt)
    scale = face_side / CROP_SIDE
    size = (round(photo.width * scale), round(photo.height * scale))
    enlarged = photo.resize(size, Image.Resampling.LANCZOS).convert("RGBA")
    tilted = enlarged.rotate(degrees, Image.Resampling.BICUBIC, expand=True)

    picture = _random_background(rng)
    margin = face_side / 2
    left = round(rng.uniform(margin, picture_side - margin) - tilted.width / 2)
    top = round(rng.uniform(margin, picture_side - margin) - tilted.height / 2)
    picture.paste(tilted, (left, top), mask=tilted)

    # PIL turns anticlockwise, which is a negative angle when y points down.
    scale_and_turn = cmath.rect(scale, -math.radians(degrees))
    photo_centre = complex(*photo.size) / 2
    pasted_centre = complex(left, top) + complex(*tilted.size) / 2
    eyes = [pasted_centre + (eye - photo_centre) * scale_and_turn for eye in EYES]
    return Scene(picture, eyes, face_side)


def eye_error(photo: Image.Image, rng: np.random.Generator) -> float:
    """Return the mean distance from the true eyes to the aligned ones, in pixels of the input.

    It is infinite if no face is detected in the test picture.
    """
    scene = make_scene(photo, rng)
    squares = find_faces(scene.picture)
    if not squares:
        return math.inf
    distances = []
    for celeba_eye, true_eye in zip(EYES, scene.eyes, strict=True):
        place_in_square = (celeba_eye - CROP_CORNER) / CROP_SIDE  # from 0 to 1 along each side
        aligned_eye = squares[0].point(place_in_square)
        distances.append(abs(aligned_eye - true_eye))
    return float(np.mean(distances)) * INPUT_SIDE / scene.face_side


def report(title: str, errors: list[float]) -> None:
    """Print how many faces were found, and the median error of those."""
    hits = [error for error in errors if error < ALIGNMENT_TEST.max_error]
    print(f"{title}: {len(hits)} of {len(errors)} found, median eye error {np.median(hits):.2f} px")


def main(celeba: str, split: str = "test") -> None:
    rng = np.random.default_rng(0)
    labelled_photos = read_photos(Path(celeba), split)
    all_faces = (photo for photo, _ in labelled_photos)
    eyeglasses_labels = read_photos(Path(celeba), split, labels=["eyeglasses"])
    with_eyeglasses = (photo for photo, (has_eyeglasses,) in eyeglasses_labels if has_eyeglasses)
    for title, faces in (("First faces", all_faces), ("With eyeglasses", with_eyeglasses)):
        first_faces = itertools.islice(faces, ALIGNMENT_TEST.face_count)
        report(title, [eye_error(photo, rng) for photo in first_faces])


if __name__ == "__main__":
    main(*sys.argv[1:])
