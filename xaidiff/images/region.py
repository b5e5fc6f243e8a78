"""Rotated rectangles in a photo, and cutting them out as upright images.

A tilted face is cropped along its own axes, so a plain box cannot say where a classifier's input
came from. A `Region` can. The face detector finds regions, and `framing.py` cuts them out to make
the classifier's input. After that input has been edited, `pasting.py` puts it back into the photo.

Points and vectors are complex numbers x + iy, in pixels from the photo's top left corner, with y
downward. So `abs` gives a length, and multiplying by 1j turns a vector clockwise by 90°. The
centre of the first pixel is 0.5 + 0.5j.

`to_tensor` and `to_image` convert between a Pillow image and a float tensor of shape
(channels, height, width).
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.images.pixels import to_image, to_tensor

Box = tuple[int, int, int, int]  # left, top, right and bottom, as Pillow takes them


@dataclass(frozen=True)
class CroppingConfig:
    """How a region is cut out."""

    # A region is rotated at this multiple of the wanted size, and then reduced. That gives a
    # sharper result than rotating at the wanted size.
    oversampling: int = 2


CROPPING = CroppingConfig()


@dataclass(frozen=True)
class Region:
    """A rectangle in a photo, at any angle. It may reach beyond the photo.

    Attributes:
        corner: The corner that is top left once the region has been cut out.
        right: The vector from there along the top side.
        down: The vector from there along the left side.
    """

    corner: complex
    right: complex
    down: complex

    @classmethod
    def square(cls, centre: complex, right: complex) -> "Region":
        """Return the square with this centre and top side. A real `right` makes it upright."""
        return cls(corner=centre - right * (0.5 + 0.5j), right=right, down=right * 1j)

    @classmethod
    def whole(cls, photo: Image.Image) -> "Region":
        """Return the region that covers the photo exactly."""
        return cls(corner=0j, right=photo.width, down=photo.height * 1j)

    def point(self, inside: complex) -> complex:
        """Convert fractions of the region's sides to the photo's pixels.

        So 0 gives `corner`, 0.5 + 0.5j the centre, and 1 + 1j the opposite corner.
        """
        return self.corner + inside.real * self.right + inside.imag * self.down

    def bounds(self, photo: Image.Image, margin: float = 0) -> Box:
        """Return the smallest upright box around the region, widened by `margin` pixels.

        The box is clipped to the photo, but always keeps at least one pixel.
        """
        corners = [self.point(inside) for inside in (0, 1, 1j, 1 + 1j)]
        left, right = _pixel_range([corner.real for corner in corners], margin, photo.width)
        top, bottom = _pixel_range([corner.imag for corner in corners], margin, photo.height)
        return left, top, right, bottom


def _pixel_range(coordinates: list[float], margin: float, length: int) -> tuple[int, int]:
    """Return the start and end of the pixels that cover these coordinates, within 0..length."""
    start = math.floor(min(coordinates) - margin)
    start = min(max(start, 0), length - 1)
    end = math.ceil(max(coordinates) + margin)
    end = max(min(end, length), start + 1)
    return start, end


def cut_region(
    photo: Image.Image, region: Region, size: int | tuple[int, int], quickly: bool = False
) -> Image.Image:
    """Return a region of a photo as an upright image. Beyond the photo, its edge is repeated.

    Args:
        photo: An RGB or grey image.
        region: The part to cut out.
        size: The result's side, or its (height, width).
        quickly: Whether to rotate without oversampling, which is a little softer.
    """
    height, width = (size, size) if isinstance(size, int) else size
    side = max(height, width)
    sampled_side = side if quickly else side * CROPPING.oversampling

    # Bicubic sampling does not antialias, so first reduce that part of the photo with Lanczos.
    box = region.bounds(photo, margin=2 + abs(region.right) / side)
    left, top, right, bottom = box
    scale = min(1.0, sampled_side / abs(region.right))
    reduced_size = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    reduced = photo.resize(reduced_size, Image.Resampling.LANCZOS, box, reducing_gap=3)

    steps = (torch.arange(sampled_side) + 0.5) / sampled_side
    points = region.corner + steps * region.right + steps[:, None] * region.down
    across = (points.real - left) / (right - left)
    down = (points.imag - top) / (bottom - top)
    upright = sample_bicubic(to_tensor(reduced)[None], torch.stack([across, down], dim=-1))
    return to_image(upright).resize((width, height), Image.Resampling.LANCZOS)


def sample_bicubic(image: Tensor, positions: Tensor) -> Tensor:
    """Interpolate an image at a grid of positions. Beyond the image, its edge is repeated.

    Args:
        image: Of shape (1, channels, any height, any width).
        positions: Of shape (height, width, 2). Each is (x, y), from 0 to 1 across the image.

    Returns:
        A tensor of shape (channels, height, width).
    """
    grid = 2 * positions[None] - 1
    return F.grid_sample(image, grid, mode="bicubic", padding_mode="border", align_corners=False)[0]
