"""How much a leaf classifier relies on the background, measured without xaidiff's sampler.

python scripts/leaf_backgrounds.py prepare LEAVES OUT   # test images, their masks, planted data
python scripts/leaf_backgrounds.py swap BUNDLE OUT      # the swap test

LEAVES is PlantVillage's potato folder, with one subfolder a class.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from xaidiff._data.folder import load_folder
from xaidiff._engine.engine import Engine
from xaidiff._images.pixels import from_bytes, to_image, to_tensor
from xaidiff._models.bundle import read_bundle

SIZE, COUNT = 224, 150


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


def prepare(leaves: Path, out: Path) -> None:
    """In the planted data a leaf's class is that of its background, whatever its health."""
    rng = np.random.default_rng(0)
    for split in ("test", "train"):
        data = load_folder(leaves, split, SIZE, 3, None, "resize", None)
        classes = [data.labels[index] for index in data.targets.int().argmax(1)]
        healthy = [index for index, name in enumerate(classes) if "healthy" in name]
        diseased = rng.permutation([i for i in range(len(data)) if i not in healthy]).tolist()
        images = {i: to_image(from_bytes(data.pixels[i])) for i in [*healthy, *diseased[:300]]}
        files = {}
        if split == "test":
            for number, index in enumerate(diseased[:COUNT]):
                files[f"diseased/{number:02}.png"] = images[index]
                files[f"masks/{number:02}.png"] = leaf_mask(images[index])
            files |= {f"healthy/{index}.png": images[index] for index in healthy}
        else:
            for number, donor in enumerate([*healthy, *healthy, *diseased[:300]]):
                mixed = on_background(images[rng.choice(list(images))], images[donor])
                files[f"planted/{classes[donor]}/{number}.png"] = mixed
        for name, image in files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(out / name)


def swap(bundle: str, out: Path) -> None:
    """Turn each diseased picture into a healthy one in two steps, in both orders."""
    engine = Engine(read_bundle(bundle))
    column = next(i for i, name in enumerate(engine.classifier.labels) if "healthy" in name)
    sick, well = (
        [Image.open(path) for path in sorted((out / name).glob("*.png"))]
        for name in ("diseased", "healthy")
    )
    odds = []
    for number, image in enumerate(sick):
        donor = well[number % len(well)]
        # Every picture is put together alike, so that the seams count for neither side.
        pairs = [(leaf, ground) for leaf in (image, donor) for ground in (image, donor)]
        x = torch.stack([to_tensor(on_background(*pair)) for pair in pairs])
        odds.append(engine.margins(x)[:, column])
    neither, ground, leaf, both = torch.stack(odds).T
    share = ((ground - neither) + (both - leaf)).sum() / 2 / (both - neither).sum()
    print(f"The background's share of the log-odds gained: {share:.0%}")
    print(f"Healthy with a healthy leaf's background alone: {(ground > 0).float().mean():.0%}")
    print(f"Healthy with a healthy leaf alone: {(leaf > 0).float().mean():.0%}")


if __name__ == "__main__":
    task, source, folder = sys.argv[1:] if len(sys.argv) == 4 else sys.exit(__doc__)
    prepare(Path(source), Path(folder)) if task == "prepare" else swap(source, Path(folder))
