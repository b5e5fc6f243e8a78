"""Cutting a rotated region out of a photo."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image

from xaidiff.images.pixels import to_image, to_tensor


@dataclass(frozen=True)
class CroppingConfig:
    oversampling: int = 2


CROPPING = CroppingConfig()


@dataclass(frozen=True)
class Region:
    """A rectangle in a photo: its top left corner and its two sides, as x + iy in pixels."""

    corner: complex
    right: complex
    down: complex

    @classmethod
    def square(cls, centre: complex, right: complex) -> "Region":
        return cls(centre - right * (0.5 + 0.5j), right, right * 1j)

    @classmethod
    def whole(cls, photo: Image.Image) -> "Region":
        return cls(0j, photo.width, photo.height * 1j)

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


def cut(
    photo: Image.Image, region: Region, size: int | tuple[int, int], quickly: bool = False
) -> Image.Image:
    """The region at a side, or a (height, width). Beyond the photo, its edge goes on.

    With `quickly`, it is turned at that size and not at twice that size, and is a little softer.
    """
    height, width = (size, size) if isinstance(size, int) else size
    side = max(height, width)
    fine = side if quickly else side * CROPPING.oversampling
    left, top, right, bottom = box = region.bounds(photo, margin=2 + abs(region.right) / side)
    scale = min(1.0, fine / abs(region.right))
    reduced = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    part = photo.resize(reduced, Image.Resampling.LANCZOS, box, reducing_gap=3)
    shares = (torch.arange(fine) + 0.5) / fine
    points = region.corner + shares * region.right + shares[:, None] * region.down
    grid = torch.stack(
        [(points.real - left) / (right - left), (points.imag - top) / (bottom - top)], dim=-1
    )
    turned = F.grid_sample(to_tensor(part)[None], 2 * grid[None] - 1, "bicubic", "border", False)
    return to_image(turned[0]).resize((width, height), Image.Resampling.LANCZOS)
