"""Putting the edit of a small crop back on the whole photo, with no visible rectangle.

xaidiff explains a classifier's decision by editing the classifier's input, which is only a
low-resolution crop of the photo. `paste_edit` makes the picture of the whole edited photo, which is
shown to the user:

1. Inside the crop, the edit is enlarged to the photo's resolution by `Zoom`, which keeps the
   photo's own fine detail.
2. Outside it, only the edit's *gain* is applied. That is the factor by which each colour channel
   was multiplied. The gain spreads between neighbours of similar colour, and stops at edges in the
   photo. So if the edit dyes the hair, the hair outside the crop is dyed too.
3. The inside and the outside are cross-faded along the crop's border.

The crop's place is a `Region`: a rotated rectangle, whose corner and sides (`right` and `down`)
are complex numbers x + iy in the photo's pixels. Its `point` converts fractions of those sides to
pixels, and its `bounds` is the upright box around it. `cut_region` cuts it out as an upright image.
The *surroundings* are that region with a margin on every side. Images are tensors of shape
(1, channels, height, width), on a scale from -1 to 1.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Box, Region, cut_region, sample_bicubic
from xaidiff.images.resizing import resize_antialiased
from xaidiff.images.zoom import Upscaler, Zoom


@dataclass(frozen=True)
class PastingConfig:
    """How an edit is enlarged, spread and blended."""

    # The edit is enlarged to this multiple of the photo's resolution, since it is resampled twice,
    # and each resampling softens it.
    oversampling: float = 1.25
    # The longest side of that enlarged edit, in pixels.
    max_side: int = 1536
    # The margin of the surroundings, as a fraction of the region's side. The gain ends there.
    reach: float = 0.7
    # The width of the cross-fade inside the region's border, as a fraction of the region's side.
    feather: float = 0.06
    # The gain spreads on a coarse grid, with this many cells along a side of the region.
    cells: int = 40
    # The difference in colour between two cells that stops the gain, on the -1..1 scale.
    edge_contrast: float = 0.09
    # A cell takes a weighted mean of its neighbours' gains. This is added to the sum of those
    # weights, so that the gain fades a little from cell to cell.
    decay: float = 2e-4
    # The number of sweeps, in each of which every cell takes the mean of its neighbours.
    sweeps: int = 600
    # The number of sweeps in the ONNX export of `spread_gain`. xaidiff's web page runs that
    # export repeatedly, each time from the last result.
    sweeps_per_run: int = 10
    # Added to a pixel before a gain applies. Black is -1, which becomes 0.1, so a gain can lighten
    # even black.
    black_offset: float = 1.1


PASTING = PastingConfig()

_MARGIN_CELLS = round(PASTING.reach * PASTING.cells)
# The side of the grid that covers the surroundings, in cells.
SURROUNDINGS_CELLS = PASTING.cells + 2 * _MARGIN_CELLS
# The side of the surroundings, as a multiple of the region's.
_SURROUNDINGS_SCALE = 1 + 2 * PASTING.reach
# The middles of a region's left, top, right and bottom sides, as fractions of it.
_SIDE_MIDDLES = (0.5j, 0.5, 1 + 0.5j, 0.5 + 1j)


@torch.no_grad()
def paste_edit(
    photo: Image.Image,
    region: Region,
    old: Image.Image,
    new: Image.Image,
    upscaler: Upscaler | None = None,
) -> Image.Image:
    """Return an RGB copy of the photo, with the change from `old` to `new` applied to it.

    Args:
        photo: The whole photo.
        region: Where the crop lies in it.
        old: The low-resolution crop, as the classifier saw it.
        new: The same crop after the edit.
        upscaler: A super-resolution network for RGB edits. Without one, they are interpolated.
    """
    result = photo.convert("RGB")
    before = to_tensor(old.convert("RGB"))[None]
    after = to_tensor(new.convert("RGB"))[None]
    change = _enlarge_change(result, region, before, after, upscaler if new.mode == "RGB" else None)

    surroundings = Region(
        corner=region.point(-PASTING.reach * (1 + 1j)),
        right=_SURROUNDINGS_SCALE * region.right,
        down=_SURROUNDINGS_SCALE * region.down,
    )
    box = surroundings.bounds(photo)
    pixels = to_tensor(result.crop(box))

    coarse_photo = to_tensor(cut_region(result, surroundings, SURROUNDINGS_CELLS))[None]
    log_gain = spread_gain(
        coarse_photo, before, after, start=0 * coarse_photo, sweeps=PASTING.sweeps
    )
    log_gain, insets = _warp_to_box(log_gain, surroundings, box)
    # The gain fades out over the outer half of the margin.
    log_gain = _fade_in(insets * 2 * _SURROUNDINGS_SCALE / PASTING.reach) * log_gain
    # change = (pixel + black_offset) * (gain - 1)
    change_outside = (pixels + PASTING.black_offset) * log_gain.expm1()

    change_inside, insets = _warp_to_box(change, region, box)
    # A side that lies on the photo's border has nothing beyond it to fade into.
    needs_fade = [_is_inside(photo, region.point(middle)) for middle in _SIDE_MIDDLES]
    inside_weight = _fade_in(insets[..., needs_fade] / PASTING.feather)

    result.paste(to_image(pixels + change_outside.lerp(change_inside, inside_weight)), box)
    return result


def spread_gain(photo: Tensor, before: Tensor, after: Tensor, start: Tensor, sweeps: int) -> Tensor:
    """Return the logarithm of the edit's gain, continued from the region into its surroundings.

    As in colourisation by optimisation (Levin et al., 2004), the gain is fixed where it is known,
    and each other cell repeatedly takes the mean of those neighbours that resemble it.

    Args:
        photo: The surroundings, with one pixel for each cell of the grid.
        before: The region before the edit, at any size.
        after: The region after it.
        start: The first estimate, shaped like `photo`: zeros, or an earlier result to go on from.
        sweeps: How often the means are taken.
    """
    region_cells = (PASTING.cells, PASTING.cells)
    old = resize_antialiased(before, region_cells) + PASTING.black_offset
    new = resize_antialiased(after, region_cells) + PASTING.black_offset
    margins = (_MARGIN_CELLS,) * 4
    known_log_gain = F.pad((new / old).log(), margins)
    is_known = F.pad(torch.ones_like(old), margins)

    # weight = exp(-d² / (2 edge_contrast²)), with d² the mean squared difference in colour
    squared_difference = (_neighbours(photo) - photo[0, :, None]).square().mean(0, keepdim=True)
    weights = (-squared_difference / (2 * PASTING.edge_contrast**2)).exp()
    weights[:, 4] = 0  # the middle of the 3x3 neighbourhood is the cell itself
    weights = weights / (weights.sum(1, keepdim=True) + PASTING.decay)

    log_gain = start.lerp(known_log_gain, is_known)
    for _ in range(sweeps):
        neighbours_mean = (weights * _neighbours(log_gain)).sum(1)[None]
        log_gain = neighbours_mean.lerp(known_log_gain, is_known)
    return log_gain


def _neighbours(x: Tensor) -> Tensor:
    """Return each pixel's 3x3 neighbourhood in one image, of shape (channels, 9, height, width)."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    return F.unfold(padded, kernel_size=3).view(-1, 9, *x.shape[2:])


def _enlarge_change(
    photo: Image.Image, region: Region, before: Tensor, after: Tensor, upscaler: Upscaler | None
) -> Tensor:
    """Return what the edit adds to each pixel of the region, at about the photo's resolution."""
    height = abs(region.down)
    width = abs(region.right)
    scale = min(PASTING.oversampling, PASTING.max_side / max(width, height))
    size = (math.ceil(scale * height), math.ceil(scale * width))
    large = to_tensor(cut_region(photo, region, size))[None]
    return Zoom(large, before, upscaler).enlarge_final(after) - large


def _warp_to_box(image: Tensor, region: Region, box: Box) -> tuple[Tensor, Tensor]:
    """Sample an image that covers a region, at each pixel of an upright box of the photo.

    Returns:
        The samples, of shape (channels, height, width), and the *insets*, of shape
        (height, width, 4). These say how far each pixel lies inside the region's left, top, right
        and bottom sides, as fractions of the region. They are negative outside.
    """
    left, top, right, bottom = box
    xs = torch.arange(left, right) + 0.5
    ys = torch.arange(top, bottom)[:, None] + 0.5
    offsets = xs + 1j * ys - region.corner
    # The real part of a quotient is the projection on the divisor, as a fraction of its length.
    across = (offsets / region.right).real
    down = (offsets / region.down).real
    positions = torch.stack([across, down], dim=-1)
    return sample_bicubic(image, positions), torch.cat([positions, 1 - positions], dim=-1)


def _fade_in(insets: Tensor) -> Tensor:
    """Return a smooth weight that is 0 where any inset is 0, and 1 where all insets reach 1."""
    # smoothstep(t) = t² (3 - 2t)
    t = insets.clamp(0, 1)
    return (t * t * (3 - 2 * t)).prod(-1)


def _is_inside(photo: Image.Image, point: complex) -> bool:
    """Whether a point lies more than a pixel inside the photo's border."""
    return 1 < point.real < photo.width - 1 and 1 < point.imag < photo.height - 1
