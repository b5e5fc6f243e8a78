"""Laying the edit of a region back on the whole photo."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Region, cut
from xaidiff.images.resizing import stretch
from xaidiff.images.zoom import Upscaler, Zoom


@dataclass(frozen=True)
class PastingConfig:
    # of the cut that is edited, which is resampled twice
    oversampling: float = 1.25
    max_side: int = 1536
    # of the region's side: so far an edit can follow what it changed
    reach: float = 0.7
    # of the region's side
    feather: float = 0.06
    # a side of the region, in the grid on which an edit spreads
    cells: int = 40
    # the step in colour that stops it, and what it loses in each cell
    edge_contrast: float = 0.09
    decay: float = 2e-4
    # a site's graph makes so many
    sweeps: int = 600
    sweeps_per_run: int = 10
    # a gain counts from a little below black, so that black can be lightened
    black_offset: float = 1.1


PASTING = PastingConfig()

AROUND = PASTING.cells + 2 * round(PASTING.reach * PASTING.cells)


def spread(photo: Tensor, before: Tensor, after: Tensor, start: Tensor, sweeps: int) -> Tensor:
    """The logarithm of the edit's gain, continued from the region up to the photo's own edges.

    As in colourisation by optimisation (Levin et al., 2004), each cell takes the mean of those of
    its neighbours that are like it.
    """

    def neighbours(x: Tensor) -> Tensor:
        return F.unfold(F.pad(x, (1, 1, 1, 1), "replicate"), 3).view(-1, 9, *x.shape[2:])

    rim = round(PASTING.reach * PASTING.cells)
    old, new = (
        stretch(each, (PASTING.cells, PASTING.cells)) + PASTING.black_offset
        for each in (before, after)
    )
    tint, known = (F.pad(each, (rim,) * 4) for each in ((new / old).log(), torch.ones_like(old)))
    gaps = (neighbours(photo) - photo[0, :, None]).square().mean(0, keepdim=True)
    weights = (-gaps / (2 * PASTING.edge_contrast**2)).exp()
    weights[:, 4] = 0
    weights = weights / (weights.sum(1, keepdim=True) + PASTING.decay)
    result = start.lerp(tint, known)
    for _ in range(sweeps):
        result = (weights * neighbours(result)).sum(1)[None].lerp(tint, known)
    return result


def _laid(layers: Tensor, region: Region, box: tuple[int, int, int, int]) -> tuple[Tensor, Tensor]:
    """Layers of a region at the pixels of a box, and how far each lies inside the four sides."""
    left, top, right, bottom = box
    points = torch.arange(left, right) + 0.5 + 1j * (torch.arange(top, bottom)[:, None] + 0.5)
    shares = [((points - region.corner) / side).real for side in (region.right, region.down)]
    grid = torch.stack(shares, dim=-1)
    laid = F.grid_sample(layers, 2 * grid[None] - 1, "bicubic", "border", False)
    return laid[0], torch.cat([grid, 1 - grid], dim=-1)


def _faded(depths: Tensor) -> Tensor:
    """Smoothly from 0 on any side to 1 at a depth of 1."""
    depths = depths.clamp(0, 1)
    return (depths * depths * (3 - 2 * depths)).prod(-1)


@torch.no_grad()
def paste_edit(
    photo: Image.Image,
    region: Region,
    old: Image.Image,
    new: Image.Image,
    doubler: Upscaler | None = None,
) -> Image.Image:
    """The photo with the change from `old` to `new`, two small cuts of `region`, applied to it.

    Where the photo goes on beyond the region, so does the edit's tint.
    """
    result = photo.convert("RGB")
    before, after = (to_tensor(each.convert("RGB"))[None] for each in (old, new))
    scale = min(PASTING.oversampling, PASTING.max_side / max(abs(region.right), abs(region.down)))
    size = math.ceil(scale * abs(region.down)), math.ceil(scale * abs(region.right))
    large = to_tensor(cut(result, region, size))[None]
    edit = Zoom(large, before, doubler if new.mode == "RGB" else None).fine(after) - large
    span = 1 + 2 * PASTING.reach
    wide = Region(region.point(-PASTING.reach * (1 + 1j)), span * region.right, span * region.down)
    part = to_tensor(result.crop(box := wide.bounds(photo)))
    around = to_tensor(cut(result, wide, AROUND))[None]
    gain, depths = _laid(spread(around, before, after, 0 * around, PASTING.sweeps), wide, box)
    tint = (part + PASTING.black_offset) * (
        _faded(depths * 2 * span / PASTING.reach) * gain
    ).expm1()
    edit, depths = _laid(edit, region, box)
    middles = [region.point(each) for each in (0.5j, 0.5, 1 + 0.5j, 0.5 + 1j)]
    cut_off = [1 < at.real < photo.width - 1 and 1 < at.imag < photo.height - 1 for at in middles]
    result.paste(
        to_image(part + tint.lerp(edit, _faded(depths[..., cut_off] / PASTING.feather))), box
    )
    return result
