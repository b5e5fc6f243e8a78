"""Measure face alignment on CelebA faces pasted into larger pictures.

python -m benchmarks.measure_alignment CELEBA [test|val]
"""

import cmath
import itertools
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from xaidiff.data.celeba import CROP, photos
from xaidiff.images.face_detector import find_faces

FACES = 300
PICTURE = (1024, 1024)
SIDE = CROP[2] - CROP[0]
EYES = (69 + 111j, 108 + 111j)  # where CelebA's own alignment puts them
FOUND_WITHIN = 8  # pixels at 64x64; a larger error is something else, not this face


def eye_error(photo: Image.Image, rng: np.random.Generator) -> float:
    """The mean distance, at 64x64, between where the eyes are and where alignment puts them."""
    width, degrees = rng.uniform(0.15, 0.8) * PICTURE[0], rng.uniform(-25, 25)
    scale = width / SIDE
    size = (round(photo.width * scale), round(photo.height * scale))
    enlarged = photo.resize(size, Image.Resampling.LANCZOS).convert("RGBA")
    turned = enlarged.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    blotches = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8))
    picture = blotches.resize(PICTURE, Image.Resampling.BICUBIC)
    left, top = (round(rng.uniform(width / 2, PICTURE[0] - width / 2) - n / 2) for n in turned.size)
    picture.paste(turned, (left, top), turned)

    faces = find_faces(picture)
    if not faces:
        return math.inf
    centre, turn = (
        complex(left, top) + complex(*turned.size) / 2,
        cmath.rect(scale, -math.radians(degrees)),
    )
    errors = [
        abs(
            faces[0].point((eye - complex(*CROP[:2])) / SIDE)
            - centre
            - (eye - complex(*photo.size) / 2) * turn
        )
        for eye in EYES
    ]
    return float(np.mean(errors)) * 64 / width


def report(name: str, errors: list[float]) -> None:
    found = [error for error in errors if error < FOUND_WITHIN]
    print(
        f"{name}: {len(found)} of {len(errors)} found, median eye error {np.median(found):.2f} px"
    )


def main(folder: str, split: str = "test") -> None:
    rng = np.random.default_rng(0)
    first = itertools.islice(photos(Path(folder), split), FACES)
    report("First faces", [eye_error(photo, rng) for photo, _ in first])
    wearing = (photo for photo, (glasses, *_) in photos(Path(folder), split) if glasses)
    report("With eyeglasses", [eye_error(photo, rng) for photo in itertools.islice(wearing, FACES)])


if __name__ == "__main__":
    main(*sys.argv[1:])
