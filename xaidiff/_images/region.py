"""Cutting a rotated region out of a photo, and laying an edit of it back."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image, ImageChops, ImageFilter

from xaidiff._images.pixels import to_image, to_tensor

_OVERSAMPLING = 2
_REPAINTED = 24  # grey levels of change from which the photo's finer detail no longer applies


@dataclass(frozen=True)
class Region:
    """A rectangle in a photo: its top left corner and its two sides, as x + iy in pixels."""

    corner: complex
    right: complex
    down: complex

    @classmethod
    def square(cls, centre: complex, right: complex) -> "Region":
        return cls(centre - right * (0.5 + 0.5j), right, right * 1j)

    def point(self, inside: complex) -> complex:
        """The photo's point at a place given as shares of the two sides."""
        return self.corner + inside.real * self.right + inside.imag * self.down

    def bounds(self, photo: Image.Image, margin: float = 0) -> tuple[int, int, int, int]:
        """The smallest upright box of the photo that holds the region; never empty."""
        corners = [self.point(inside) for inside in (0, 1, 1j, 1 + 1j)]
        xs, ys = [c.real for c in corners], [c.imag for c in corners]
        left = min(max(math.floor(min(xs) - margin), 0), photo.width - 1)
        top = min(max(math.floor(min(ys) - margin), 0), photo.height - 1)
        right = max(min(math.ceil(max(xs) + margin), photo.width), left + 1)
        return left, top, right, max(min(math.ceil(max(ys) + margin), photo.height), top + 1)


def cut(photo: Image.Image, region: Region, size: int) -> Image.Image:
    """The region at size x size. Beyond the photo, its edge continues, as it does in CelebA."""
    fine = size * _OVERSAMPLING
    left, top, right, bottom = box = region.bounds(photo, margin=2 + abs(region.right) / size)
    scale = min(1.0, fine / abs(region.right))
    reduced = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    part = photo.resize(reduced, Image.Resampling.LANCZOS, box, reducing_gap=3)
    shares = (torch.arange(fine) + 0.5) / fine
    points = region.corner + shares * region.right + shares[:, None] * region.down
    grid = torch.stack(
        [(points.real - left) / (right - left), (points.imag - top) / (bottom - top)], dim=-1
    )
    turned = F.grid_sample(to_tensor(part)[None], 2 * grid[None] - 1, "bicubic", "border", False)
    return to_image(turned[0]).resize((size, size), Image.Resampling.LANCZOS)


def paste_edit(
    photo: Image.Image, region: Region, before: Image.Image, after: Image.Image
) -> Image.Image:
    """The photo with the change from `before` to `after`, two cuts of `region`, applied to it."""
    left, top, right, bottom = box = region.bounds(photo)
    offset = complex(left, top) - region.corner
    rows = [
        side.conjugate() * before.width / abs(side) ** 2 for side in (region.right, region.down)
    ]
    matrix = [value for row in rows for value in (row.real, -row.imag, (row * offset).real)]

    def enlarged(image: Image.Image) -> Image.Image:
        size = (right - left, bottom - top)
        return image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)

    before, after = before.convert("RGB"), after.convert("RGB")
    part = ImageChops.add(photo.crop(box), enlarged(ImageChops.subtract(after, before)))
    part = ImageChops.subtract(part, enlarged(ImageChops.subtract(before, after)))
    change = ImageChops.difference(before, after).convert("L").filter(ImageFilter.BoxBlur(1))
    repainted = change.point(lambda level: min(255, level**2 * 255 // _REPAINTED**2))
    result = photo.copy()
    result.paste(Image.composite(enlarged(after), part, enlarged(repainted)), box)
    return result
