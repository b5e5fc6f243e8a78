"""A control for the leaves: pictures whose class is their background's, whatever their health.

python -m benchmarks.leaf_backgrounds LEAVES OUT

LEAVES is PlantVillage's potato folder, with one subfolder a class.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE, COUNT = 224, 139  # as many of each class as there are healthy leaves


def leaf_mask(image: Image.Image) -> Image.Image:
    """The backgrounds are grey to violet, and leaves and their spots are green to brown."""
    _, green, blue = np.asarray(image.filter(ImageFilter.GaussianBlur(2)), float).transpose(2, 0, 1)
    mask = Image.fromarray(np.uint8(255) * (green > 1.08 * blue + 2))
    mask = mask.filter(ImageFilter.MaxFilter(7)).filter(ImageFilter.MinFilter(7))
    padded = Image.new("L", (SIZE + 2, SIZE + 2))
    padded.paste(mask, (1, 1))
    ImageDraw.floodfill(padded, (0, 0), 128)  # what this does not reach is a hole in the leaf
    filled = padded.crop((1, 1, SIZE + 1, SIZE + 1)).point(lambda level: 255 * (level != 128))
    return filled.filter(ImageFilter.MaxFilter(3))


def on_background(leaf: Image.Image, donor: Image.Image) -> Image.Image:
    """The donor's own leaf is covered with its corners' texture."""
    corners = [donor.crop((x, y, x + 16, y + 16)) for x in (0, SIZE - 16) for y in (0, SIZE - 16)]
    ground, rng = donor.copy(), np.random.default_rng(0)
    corners.sort(key=lambda corner: -np.asarray(corner)[..., 2].mean())  # a leaf has little blue
    for x, y in np.ndindex(SIZE // 16, SIZE // 16):
        ground.paste(corners[rng.integers(2)].rotate(90 * int(rng.integers(4))), (16 * x, 16 * y))
    wide = leaf_mask(donor).filter(ImageFilter.MaxFilter(9)).filter(ImageFilter.GaussianBlur(2))
    soft = leaf_mask(leaf).filter(ImageFilter.GaussianBlur(1))
    return Image.composite(leaf, Image.composite(ground, donor, wide), soft)


def main(leaves: Path, out: Path) -> None:
    classes = {
        folder.name: [
            Image.open(file).convert("RGB").resize((SIZE, SIZE))
            for file in sorted(folder.iterdir())[:COUNT]
        ]
        for folder in sorted(leaves.iterdir())
    }
    every, rng = [image for each in classes.values() for image in each], np.random.default_rng(0)
    for name, donors in classes.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        for number, donor in enumerate(donors):
            on_background(every[rng.integers(len(every))], donor).save(out / name / f"{number}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
