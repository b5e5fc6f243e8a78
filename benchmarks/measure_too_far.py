"""Measure the test that rejects an edit as "too far" from its original.

    python -m benchmarks.measure_too_far CELEBA MNIST [FOLDER_OF_FACES ...]

xaidiff explains a classifier by editing an image until its label changes. An edit that replaces the
whole image explains nothing, and `is_too_far` should detect that from the two images' pixels.

It should say yes to unrelated images, so each image of a test split or a folder is paired with the
next one. It should say no to a mere change of light, so each CelebA face is also paired with a
darker copy. The script prints how many pairs of each kind are called too far. SportBalls is a data
set of synthetic scenes with balls, which xaidiff draws itself.

Images have the shape (channels, height, width) and the scale -1..1. The results are in
docs/benchmarks/.
"""

import argparse
import itertools
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.data.celeba import load_celeba
from xaidiff.data.listing import list_images
from xaidiff.data.mnist import load_mnist
from xaidiff.data.sources import DataLocation
from xaidiff.images.pixels import from_uint8, quantise, to_tensor
from xaidiff.metrics.extent import is_too_far
from xaidiff.models.bundle import read_bundle

PAIR_COUNT = 200  # from each of the three data sets
FACE_MODEL = "faces-128"
FACE_SIDE = 128


def report(title: str, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Print how many of the pairs of images are too far apart."""
    too_far = [bool(is_too_far(original[None], other[None])) for original, other in pairs]
    print(f"{title}: {sum(too_far)} of {len(too_far)}")


def load_faces(folder: Path) -> Tensor:
    """Return the face in each photo of a folder, cropped as for the face classifier."""
    model = read_bundle(FACE_MODEL)
    crops = [model.frame(folder / name).image for name in list_images(folder)]
    return torch.stack([to_tensor(crop) for crop in crops])


def halve_brightness(images: Tensor) -> Tensor:
    """Return the images half as bright, rounded to 8-bit levels. Black is -1."""
    return quantise((images + 1) / 2 - 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("celeba", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    args = parser.parse_args()

    image_count = PAIR_COUNT + 1
    faces = from_uint8(load_celeba(args.celeba, "test", size=FACE_SIDE, limit=image_count).pixels)
    digits = from_uint8(load_mnist(args.mnist, "test").pixels[:image_count])
    scenes = from_uint8(DataLocation("sportballs", limit=image_count).load("test").pixels)
    image_sets = {"CelebA": faces, "MNIST": digits, "SportBalls": scenes}
    for folder in args.folders:
        image_sets[folder.name] = load_faces(folder)

    for title, images in image_sets.items():
        report(f"Another image of {title}", itertools.pairwise(images))
    originals = faces[:PAIR_COUNT]
    darker = halve_brightness(originals)
    report("The same face, half as bright", zip(originals, darker, strict=True))


if __name__ == "__main__":
    main()
