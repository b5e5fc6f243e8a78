"""How often an unrelated image is called "too far", and how often another light is.

python -m benchmarks.measure_too_far CELEBA MNIST [FOLDER_OF_FACES ...]

Each image is set against the next one of its test split or folder.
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
from xaidiff.images.pixels import from_bytes, quantise, to_tensor
from xaidiff.metrics.extent import is_too_far
from xaidiff.models.bundle import read_bundle

PAIRS = 200


def report(title: str, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    found = [bool(is_too_far(before[None], after[None])) for before, after in pairs]
    print(f"{title}: {sum(found)} of {len(found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    args = parser.parse_args()
    faces = from_bytes(load_celeba(args.celeba, "test", 128, limit=PAIRS + 1).pixels)
    sets = {
        "CelebA": faces,
        "MNIST": from_bytes(load_mnist(args.mnist, "test").pixels[: PAIRS + 1]),
        "SportBalls": from_bytes(DataLocation("sportballs", limit=PAIRS + 1).load("test").pixels),
    }
    bundle = read_bundle("faces-128")
    for folder in args.folders:
        framed = (bundle.frame(folder / name).image for name in list_images(folder))
        sets[folder.name] = torch.stack([to_tensor(image) for image in framed])
    for title, images in sets.items():
        report(f"Another image of {title}", itertools.pairwise(images))
    darker = quantise((faces[:PAIRS] + 1) / 2 - 1)
    report("The same face, half as bright", zip(faces[:PAIRS], darker, strict=True))


if __name__ == "__main__":
    main()
