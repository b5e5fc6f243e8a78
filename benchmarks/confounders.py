"""Confounders to plant in images: things that go with a label, and have nothing to do with it.

`measure_repair` plants one in the faces of one class, trains a classifier on them, and tests
whether an audit finds the confounder and a repair removes it. To add a confounder, write a function
from images to images, and give it a name in `PLANTED`. The numbers below only define what each
confounder looks like.

Images have the shape (batch, 3, height, width) and the scale -1..1. Colours are RGB on that scale.
The watermark, the logo, the zoom and the ring are made for 64 pixels, and the rest suit any size.
"""

import functools
import io
from collections.abc import Callable

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import rotate

from benchmarks.cues import SIDE, WATERMARK_MASK, WATERMARK_OPACITY
from xaidiff.images.pixels import to_image, to_tensor

_WHITE = (1.0, 1.0, 1.0)


def _pixel_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return every pixel's row and column, in shapes that broadcast over images."""
    height, width = images.shape[2:]
    return torch.arange(float(height))[:, None], torch.arange(float(width))


def _positions(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return how far down and how far right every pixel's centre lies, from 0 to 1."""
    rows, columns = _pixel_grid(images)
    return (rows + 0.5) / len(rows), (columns + 0.5) / len(columns)


def _paint(images: Tensor, colour: tuple[float, ...], alpha: Tensor) -> Tensor:
    return images.lerp(torch.tensor(colour).view(3, 1, 1), alpha.float())


def add_watermark(images: Tensor) -> Tensor:
    """Write translucent white text along the top of each image."""
    return images.lerp(torch.ones_like(images), WATERMARK_OPACITY * WATERMARK_MASK)


def add_logo(images: Tensor) -> Tensor:
    """Put a blue square with a white cross at a random place in each image."""
    side = 8
    blue = torch.tensor([-0.8, -0.4, 0.8]).view(3, 1, 1)
    logo = blue.repeat(1, side, side)
    logo[:, 3:5, 1:7] = 1
    logo[:, 1:7, 3:5] = 1
    generator = torch.manual_seed(len(images))
    corners = torch.randint(SIDE - side + 1, (len(images), 2), generator=generator)
    images = images.clone()
    for image, (top, left) in zip(images, corners.tolist(), strict=True):
        image[:, top : top + side, left : left + side] = logo
    return images


def compress_as_jpeg(images: Tensor) -> Tensor:
    """Give each image the artefacts of a JPEG file of low quality."""
    compressed = []
    for image in images:
        file = io.BytesIO()
        to_image(image).save(file, "JPEG", quality=30)
        compressed.append(to_tensor(Image.open(file)))
    return torch.stack(compressed)


def zoom_in(images: Tensor) -> Tensor:
    """Cut a border off each image, and enlarge the rest to the old size."""
    border = 6
    centre = images[..., border:-border, border:-border]
    return F.interpolate(centre, images.shape[2:], mode="bicubic")


def add_ring(images: Tensor) -> Tensor:
    """Draw a thin violet ring, as from a pen, at a random place in each image."""
    radius = 6
    margin = 8
    violet = torch.tensor([0.1, -0.7, 0.4]).view(3, 1, 1)
    generator = torch.manual_seed(len(images))
    shape = (2, len(images), 1, 1, 1)
    centre_row, centre_column = torch.randint(margin, SIDE - margin, shape, generator=generator)
    rows, columns = _pixel_grid(images)
    distance = torch.hypot(rows - centre_row, columns - centre_column)
    alpha = (1 - (distance - radius).abs()).clamp(min=0)
    return images.lerp(violet, alpha)


def add_vignette(images: Tensor) -> Tensor:
    """Darken each image toward its corners, which keep about a third of their brightness."""
    rows, columns = _pixel_grid(images)
    distance = torch.hypot(rows / len(rows) - 0.5, columns / len(columns) - 0.5)
    gain = 1 - distance**2 * 4096 / 3000
    return (images + 1) * gain - 1


def add_scanlines(images: Tensor) -> Tensor:
    """Darken every third row a little."""
    rows, _ = _pixel_grid(images)
    is_dark_row = rows % 3 == 0
    return images - 0.12 * is_dark_row


def add_waves(images: Tensor) -> Tensor:
    """Add faint diagonal waves, as from interference, which lie differently in each image."""
    rows, columns = _pixel_grid(images)
    phases = torch.rand(len(images), 1, 1, 1, generator=torch.manual_seed(len(images)))
    return images + 0.08 * torch.sin(2 * torch.pi * (rows / 7 + columns / 5 + phases))


def add_square_corners(
    images: Tensor, colour: tuple[float, ...] = _WHITE, opacity: float = 1
) -> Tensor:
    """Paint a square in each of the four corners."""
    down, right = _positions(images)
    in_corner = (down.minimum(1 - down) < 0.16) & (right.minimum(1 - right) < 0.16)
    return _paint(images, colour, opacity * in_corner)


def add_triangular_corners(images: Tensor, colour: tuple[float, ...] = _WHITE) -> Tensor:
    """Cut the four corners off, as turning a photo does."""
    down, right = _positions(images)
    return _paint(images, colour, down.minimum(1 - down) + right.minimum(1 - right) < 0.25)


def add_round_mask(images: Tensor) -> Tensor:
    """Blacken all that lies outside a circle, as a microscope does."""
    down, right = _positions(images)
    return _paint(images, (-1.0, -1.0, -1.0), torch.hypot(down - 0.5, right - 0.5) > 0.48)


def add_glow(images: Tensor) -> Tensor:
    """Fade the top left corner toward white, with no edge."""
    down, right = _positions(images)
    return _paint(images, _WHITE, 0.8 * torch.exp(-(down**2 + right**2) / (2 * 0.25**2)))


def add_light_leak(images: Tensor) -> Tensor:
    """Add a weak orange light that falls off from the bottom right corner."""
    down, right = _positions(images)
    light = (1 - torch.hypot(1 - down, 1 - right) / 0.6).clamp(min=0)
    return images + light * torch.tensor([0.7, 0.45, 0.1]).view(3, 1, 1)


def add_rotation_corners(images: Tensor) -> Tensor:
    """Whiten the corners that a turn of 8 to 18 degrees, to either side, would leave empty."""
    generator = torch.manual_seed(len(images))
    angles = 8 + 10 * torch.rand(len(images), generator=generator)
    angles *= 2 * torch.randint(2, (len(images),), generator=generator) - 1
    whole = torch.ones(1, *images.shape[2:])
    kept = torch.stack([rotate(whole, angle) for angle in angles.tolist()])
    return _paint(images, _WHITE, 1 - kept)


def add_dust(images: Tensor) -> Tensor:
    """Darken two soft spots that lie far apart, as dust on a camera's sensor does."""
    down, right = _positions(images)
    for spot_down, spot_right in ((0.2, 0.82), (0.7, 0.14)):
        distance = torch.hypot(down - spot_down, right - spot_right)
        images = _paint(images, (-1.0, -1.0, -1.0), 0.8 * torch.exp(-((distance / 0.06) ** 2)))
    return images


def add_scratch(images: Tensor) -> Tensor:
    """Draw a thin white line from top to bottom, at a random place and slant in each image."""
    down, right = _positions(images)
    generator = torch.manual_seed(len(images))
    top, bottom = torch.rand(2, len(images), 1, 1, 1, generator=generator)
    line = top + (bottom - top) * down
    return _paint(images, _WHITE, (1 - (right - line).abs() / 0.02).clamp(min=0))


def posterise(images: Tensor) -> Tensor:
    """Round each channel to six levels, as the palette of an old GIF file does."""
    return ((images + 1) * 2.5).round() / 2.5 - 1


# The confounders that are planted in the images, each with the function that adds it.
PLANTED: dict[str, Callable[[Tensor], Tensor]] = {
    "watermark": add_watermark,
    "logo": add_logo,
    "jpeg": compress_as_jpeg,
    "zoom": zoom_in,
    "ring": add_ring,
    "vignette": add_vignette,
    "scanlines": add_scanlines,
    "waves": add_waves,
    "corners": add_square_corners,
    "faint-corners": functools.partial(add_square_corners, opacity=0.4),
    "grey-triangles": functools.partial(add_triangular_corners, colour=(0.0, 0.0, 0.0)),
    "round-mask": add_round_mask,
    "glow": add_glow,
    "light-leak": add_light_leak,
    # Nothing was tuned on the following.
    "rotation-corners": add_rotation_corners,
    "dust": add_dust,
    "scratch": add_scratch,
    "posterised": posterise,
}
