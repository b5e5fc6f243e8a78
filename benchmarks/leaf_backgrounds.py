"""Write a control data set of leaves, in which only the background tells the class.

    python -m benchmarks.leaf_backgrounds LEAVES OUT

LEAVES is the potato folder of PlantVillage, with one subfolder for each class: two diseases, and
healthy. Its backgrounds differ by class, so a classifier might read them and not the leaf.

Each picture that this script writes to OUT has the background of one photo, and a leaf drawn at
random from all classes. It is filed under the background's class. A classifier trained on OUT must
therefore rely on the background, and `xaidiff audit`, which looks for what a classifier relies on,
should say so.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 224  # pixels, of every picture
IMAGES_PER_CLASS = 139  # the size of the smallest class, the healthy leaves
_OUTSIDE = 128  # a grey level that a black-and-white mask does not hold


@dataclass(frozen=True)
class CutOutConfig:
    """How a leaf is cut out and covered up. Lengths are in pixels, and colours in 0..255."""

    # The radius of the blur before colours are compared.
    colour_blur: int = 2
    # A pixel is leaf if green > green_ratio * blue + green_margin. Backgrounds are grey to violet,
    # while leaves and their spots are green to brown.
    green_ratio: float = 1.08
    green_margin: int = 2
    # The window of the morphological closing that joins gaps in the mask.
    closing_window: int = 7
    # The window by which the finished mask is dilated.
    dilation_window: int = 3
    # The side of a tile of background texture.
    tile_side: int = 16
    # The window by which the mask of a leaf to cover up is dilated further.
    cover_window: int = 9
    # The radius of the blur at the cover's edge.
    cover_blur: int = 2
    # The radius of the blur at the pasted leaf's edge.
    leaf_blur: int = 1


CUT_OUT = CutOutConfig()


def _fill_holes(mask: Image.Image) -> Image.Image:
    """Make white every part of a mask that is not connected to the black around it."""
    padded = Image.new("L", (SIDE + 2, SIDE + 2))
    padded.paste(mask, (1, 1))
    ImageDraw.floodfill(padded, (0, 0), _OUTSIDE)
    flooded = padded.crop((1, 1, SIDE + 1, SIDE + 1))
    return flooded.point(lambda level: 0 if level == _OUTSIDE else 255)


def leaf_mask(photo: Image.Image) -> Image.Image:
    """Return a mask that is white on the leaf and black on the background, judging by colour."""
    blurred = np.asarray(photo.filter(ImageFilter.GaussianBlur(CUT_OUT.colour_blur)), float)
    green = blurred[..., 1]
    blue = blurred[..., 2]
    is_leaf = green > CUT_OUT.green_ratio * blue + CUT_OUT.green_margin
    mask = Image.fromarray(np.uint8(255) * is_leaf)
    mask = mask.filter(ImageFilter.MaxFilter(CUT_OUT.closing_window))
    mask = mask.filter(ImageFilter.MinFilter(CUT_OUT.closing_window))
    return _fill_holes(mask).filter(ImageFilter.MaxFilter(CUT_OUT.dilation_window))


def _background_texture(photo: Image.Image) -> Image.Image:
    """Return a picture that is tiled with two of the photo's corners, turned at random."""
    side = CUT_OUT.tile_side
    offsets = (0, SIDE - side)
    corners = [photo.crop((x, y, x + side, y + side)) for x in offsets for y in offsets]
    # A leaf has little blue, so the bluest corners are the least likely to hold a part of it.
    corners.sort(key=lambda corner: -np.asarray(corner)[..., 2].mean())
    bluest = corners[:2]

    texture = photo.copy()
    rng = np.random.default_rng(0)
    for column, row in np.ndindex(SIDE // side, SIDE // side):
        tile = bluest[rng.integers(len(bluest))]
        degrees = 90 * int(rng.integers(4))
        texture.paste(tile.rotate(degrees), (side * column, side * row))
    return texture


def remove_leaf(photo: Image.Image) -> Image.Image:
    """Return the photo with its leaf covered by the texture of its background."""
    cover = leaf_mask(photo).filter(ImageFilter.MaxFilter(CUT_OUT.cover_window))
    cover = cover.filter(ImageFilter.GaussianBlur(CUT_OUT.cover_blur))
    return Image.composite(_background_texture(photo), photo, cover)


def paste_leaf(leaf_photo: Image.Image, background: Image.Image) -> Image.Image:
    """Return the background with the photo's leaf on it."""
    alpha = leaf_mask(leaf_photo).filter(ImageFilter.GaussianBlur(CUT_OUT.leaf_blur))
    return Image.composite(leaf_photo, background, alpha)


def _load_class(folder: Path) -> list[Image.Image]:
    files = sorted(folder.iterdir())[:IMAGES_PER_CLASS]
    return [Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files]


def main(leaves: Path, out: Path) -> None:
    photos_by_class = {folder.name: _load_class(folder) for folder in sorted(leaves.iterdir())}
    all_photos = [photo for photos in photos_by_class.values() for photo in photos]
    rng = np.random.default_rng(0)
    for class_name, photos in photos_by_class.items():
        folder = out / class_name
        folder.mkdir(parents=True, exist_ok=True)
        for number, photo in enumerate(photos):
            leaf_photo = all_photos[rng.integers(len(all_photos))]
            picture = paste_leaf(leaf_photo, background=remove_leaf(photo))
            picture.save(folder / f"{number}.png")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(leaves=Path(sys.argv[1]), out=Path(sys.argv[2]))
