"""Candidates that are moved as pixels: parts of the images, fixed places, and borders.

Each gives its `mask` in some rows, from 0 to 1, and tells without the classifier who `has` it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from xaidiff.auditing.reasons.images import Images
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.images.resizing import stretch

_SPREAD = 1 / 48  # of the side: a mask's soft rim
_PLACES = 4
_PEAK, _RIM = 2.5, 0.3  # a place's peak in medians of its map, and its rim on the way between them
_FINE = 1 / 16  # of the side: what is smoother than this is light and shade, and no mark
SMALL = 0.2  # the area up to which a region is a mark, and not a scene
_FLAT = 6 * GREY_LEVEL  # the range of a border's line, with room for JPEG's ripple


def _widened(mask: Tensor) -> Tensor:
    return mask.maximum((3 * blur(mask, _SPREAD * max(mask.shape[2:])) - 0.3).clamp(0, 1))


@dataclass(eq=False)
class Part:
    """The patches that are nearest to some of the centres."""

    centres: Tensor
    members: list[int]
    least: float  # the area from which an image has it: a third of the usual one among those
    kind = "part"

    def _patches(self, images: Images) -> Tensor:
        return torch.isin(images.parts(self.centres), torch.tensor(self.members)).float()

    def mask(self, images: Images, rows: Tensor) -> Tensor:
        return _widened(stretch(self._patches(images)[rows], images.pixels.shape[2:]))

    def has(self, images: Images) -> Tensor:
        return self._patches(images).mean((1, 2, 3)) > self.least


def parts(images: Images, centres: Tensor) -> Iterator[Part]:
    """Each cluster, and each group in the tree that joins the most similar ones."""
    groups = [[index] for index in range(len(centres))]
    for first, second, *_ in linkage(centres.numpy(), "ward") if len(groups) > 1 else ():
        groups.append(groups[int(first)] + groups[int(second)])
    for members in groups:
        areas = torch.isin(images.parts(centres), torch.tensor(members)).float().mean((1, 2, 3))
        yield Part(centres, members, float(areas.square().sum() / areas.sum()) / 3)


@dataclass(eq=False)
class Place:
    """The same pixels of every image. One has it if they look as on the reason's side."""

    where: Tensor
    pattern: Tensor | float = 0  # the difference of the two sides' mean images there
    least: float = 0
    kind = "place"

    def mask(self, images: Images, rows: Tensor) -> Tensor:
        return self.where.expand(len(rows), -1, -1, -1)

    def has(self, images: Images) -> Tensor:
        likeness = [(images[rows] * self.pattern).sum((1, 2, 3)) for rows in images.batches()]
        return torch.cat(likeness) > self.least


def places(side: Tensor, others: Tensor, evidence: Tensor | None) -> Iterator[Place]:
    """Where the detail of a side's images differs from the others', or edits have their evidence.

    A place belongs to the side on which it varies less: that is the one with the mark.
    """
    longer = max(side.shape[2:])
    ours, theirs = (x - blur(x, _FINE * longer) for x in (side, others))
    difference = ours.mean(0) - theirs.mean(0)
    effect = difference.abs() / (ours.var(0) + theirs.var(0) + 1e-3).sqrt()
    lighter, middle = side.mean(0) - others.mean(0), (side.mean(0) + others.mean(0)) / 2
    steadier = (others.var(0) - side.var(0)).mean(0)
    for heat in [effect.mean(0)] if evidence is None else [effect.mean(0), evidence]:
        for region in _hot_regions(blur(heat, _SPREAD * longer)):
            if steadier[region].sum() >= 0:
                pattern = region * lighter
                where = _widened(region.float()[None, None])
                yield Place(where, pattern, float((pattern * middle).sum()))


def _hot_regions(heat: Tensor) -> list[Tensor]:
    """The hottest connected ones."""
    usual = heat.abs().median()
    hot = ndimage.binary_fill_holes((heat > usual.lerp(heat.max(), _RIM)).numpy())
    names, count = ndimage.label(hot)
    regions = [torch.from_numpy(names == name) for name in range(1, count + 1)]
    regions = [region for region in regions if heat[region].max() > _PEAK * usual]
    return sorted(regions, key=lambda region: -float(heat[region].sum()))[:_PLACES]


@dataclass(eq=False)
class Border:
    """The rows and columns of one colour at an image's edges."""

    kind = "framing"

    def mask(self, images: Images, rows: Tensor) -> Tensor:
        x, lines = images[rows], []
        for along, across in ((3, 2), (2, 3)):
            ranges = x.amax(along, keepdim=True) - x.amin(along, keepdim=True)
            flat = (ranges.amax(1, keepdim=True) < _FLAT).float()
            from_end = flat.flip(across).cumprod(across).flip(across)
            lines.append(flat.cumprod(across).maximum(from_end))
        return torch.maximum(*lines)

    def has(self, images: Images) -> Tensor:
        return torch.cat([self.mask(images, rows).flatten(1).any(1) for rows in images.batches()])


Region = Part | Place | Border
