"""Regions of an image that a classifier may rely on, and how candidates for them are found.

An *audit* finds what a classifier relies on. It tests a region (in `auditing.reasons.search`) by
pasting its pixels from one real image into another, and seeing whether the prediction flips. There
are three kinds of `Region`:

- A `Part` is a kind of content, wherever it lies in each image: eyes, a ball, the sky.
- A `Place` is the same pixels in every image. A `Mark` is a place that is painted over, such as
  white corners or a watermark. `auditing.reasons.marks` finds those.
- A `Border` is the lines of plain colour at an image's edges, as from letterboxing.

Each has two methods. Both take an `ImageSet`, which holds images of one size in memory, and whose
`batch_rows()` splits their indices into batches. `mask(images, rows)` returns the region's alpha,
from 0 to 1, in the images with the indices `rows`. The mask's shape is (len(rows), 1, height,
width). `is_present(images)` tells for every image, from its pixels alone, whether it has the
region. Image tensors are (images, channels, height, width), from -1 to 1.

The class names, the field names and `kind` (the family under which a report lists the region) are
stored in an audit's files.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class RegionConfig:
    """How regions are found. A blur's sigma is a share of the image's longer side."""

    # The share of an image up to which a region counts as small, such as a logo. A larger region
    # counts as a scene, such as a background.
    small_area: float = 0.2
    # The sigma of a mask's soft rim, and of the smoothing of a heat map. A heat map scores each
    # pixel by how much it has to do with a prediction (see `find_places`).
    smoothing: float = 1 / 48
    # An image has a region if:  its area in that image > its typical area / presence_ratio.
    presence_ratio: float = 3
    # The sigma of the blur that is subtracted to leave fine detail. Anything smoother than that is
    # taken for lighting, and not for a mark.
    detail_blur: float = 1 / 16
    # The peak that a place must reach in a heat map, as a multiple of the map's median.
    min_peak: float = 2.5
    # The level of a place's outline, as a share of the way from the map's median to its maximum.
    outline_level: float = 0.3
    # The most places that are taken from one heat map.
    max_places: int = 4
    # A border's line varies by less than this, which is 6 of 255 grey levels, with room for JPEG's
    # ripple.
    border_tolerance: float = 6 * GREY_LEVEL
    # Colours that differ by less than this count as the same in `log_distance`.
    colour_floor: float = 3 * GREY_LEVEL


REGIONS = RegionConfig()


def soft_dilate(mask: Tensor) -> Tensor:
    """Grow a mask a little, with a soft rim."""
    blurred = blur(mask, REGIONS.smoothing * max(mask.shape[2:]))
    return mask.maximum((3 * blurred - 0.3).clamp(0, 1))


def _is_in_clusters(images: ImageSet, centres: Tensor, members: list[int]) -> Tensor:
    """Return a map that is 1 for the patches in one of the clusters `members`, and otherwise 0.

    Each image is divided into a grid of patches, which are described by the features of a
    pretrained network. A patch belongs to the cluster with the nearest of the `centres`. The map's
    shape is (images, 1, grid rows, grid columns).
    """
    return torch.isin(images.patch_clusters(centres), torch.tensor(members)).float()


@dataclass(eq=False)
class Part:
    """The patches whose pretrained features fall into a group of k-means clusters."""

    centres: Tensor  # (clusters, features): the centres of all the clusters
    members: list[int]  # the indices of the clusters that make up this part
    least: float  # an image has the part if the part covers more than this share of the image

    kind = "part"

    def mask(self, images: ImageSet, rows: Tensor) -> Tensor:
        patches = _is_in_clusters(images, self.centres, self.members)[rows]
        return soft_dilate(resize_antialiased(patches, images.pixels.shape[2:]))

    def is_present(self, images: ImageSet) -> Tensor:
        areas = _is_in_clusters(images, self.centres, self.members).mean((1, 2, 3))
        return areas > self.least


def find_parts(images: ImageSet, centres: Tensor) -> Iterator[Part]:
    """Yield a part for each cluster, and for each group in the clusters' Ward hierarchy.

    One thing is often split over several similar clusters, so their unions are candidates too.
    """
    groups = [[index] for index in range(len(centres))]
    if len(centres) > 1:
        for first, second, *_ in linkage(centres.numpy(), "ward"):
            groups.append(groups[int(first)] + groups[int(second)])
    for members in groups:
        areas = _is_in_clusters(images, centres, members).mean((1, 2, 3))
        # The mean area, weighted by area, so that images without the part do not count.
        typical_area = float(areas.square().sum() / areas.sum())
        yield Part(centres, members, least=typical_area / REGIONS.presence_ratio)


@dataclass(eq=False)
class Place:
    """The same pixels in every image. An image has the place if it looks a certain way there.

    A linear template detects that: sum(image * pattern) > least, at the size of the pattern.
    """

    where: Tensor  # the (1, 1, height, width) mask
    # From `find_places`, (the mean positive) - (the mean negative) inside the place, and 0 outside.
    pattern: Tensor | float = 0
    least: float = 0  # sum(image * pattern) for the image halfway between those two means

    kind = "place"

    def mask(self, images: ImageSet, rows: Tensor) -> Tensor:
        return self.where.expand(len(rows), -1, -1, -1)

    def responses(self, images: Tensor) -> Tensor:
        """Return the detector's response to each image of a batch."""
        return (self._at_pattern_size(images) * self.pattern).sum((1, 2, 3))

    def _at_pattern_size(self, images: Tensor) -> Tensor:
        if isinstance(self.pattern, Tensor):
            return resize_antialiased(images, self.pattern.shape[1:])
        return images

    def is_present(self, images: ImageSet) -> Tensor:
        responses = [self.responses(images[rows]) for rows in images.batch_rows()]
        return torch.cat(responses) > self.least


def log_distance(images: Tensor, reference: Tensor) -> Tensor:
    """Return the log of each pixel's distance from a reference, as (images, height, width)."""
    return ((images - reference).abs().mean(1) + REGIONS.colour_floor).log()


@dataclass(eq=False)
class Mark(Place):
    """A place that is painted over, in one or more pieces. It holds nothing of the image itself.

    If the mark has a `look`, its detector's response is -sum(pattern * log_distance(image, look)).
    Otherwise the response is that of any place.
    """

    look: Tensor | None = None  # the median of the images that have the mark

    def responses(self, images: Tensor) -> Tensor:
        if self.look is None:
            return super().responses(images)
        return -(log_distance(self._at_pattern_size(images), self.look) * self.pattern).sum((1, 2))


def find_places(positives: Tensor, negatives: Tensor, evidence: Tensor | None) -> Iterator[Place]:
    """Yield the places where images with some prediction may carry a mark that the others lack.

    Args:
        positives: Images that get the prediction.
        negatives: Images that do not.
        evidence: A (height, width) heat map, or None. xaidiff edits images until that
            prediction changes, and the map shows which edited pixels caused the change. Places are
            sought in this map, and in a map of where the fine detail of the positives differs from
            that of the negatives.
    """
    longer_side = max(positives.shape[2:])
    positive_detail = positives - blur(positives, REGIONS.detail_blur * longer_side)
    negative_detail = negatives - blur(negatives, REGIONS.detail_blur * longer_side)
    # For each pixel:  effect size = |difference of the means| / sqrt(sum of the variances)
    detail_gap = positive_detail.mean(0) - negative_detail.mean(0)
    effect_size = detail_gap.abs() / (positive_detail.var(0) + negative_detail.var(0) + 1e-3).sqrt()
    heat_maps = [effect_size.mean(0)]
    if evidence is not None:
        heat_maps.append(evidence)

    mean_difference = positives.mean(0) - negatives.mean(0)
    midpoint = (positives.mean(0) + negatives.mean(0)) / 2
    variance_drop = (negatives.var(0) - positives.var(0)).mean(0)
    for heat_map in heat_maps:
        for region in _hottest_regions(blur(heat_map, REGIONS.smoothing * longer_side)):
            # A mark looks the same in every image that has it. So the positives carry the mark only
            # if they vary less in this region than the negatives do.
            if variance_drop[region].sum() >= 0:
                pattern = region * mean_difference
                yield Place(
                    where=soft_dilate(region.float()[None, None]),
                    pattern=pattern,
                    least=float((pattern * midpoint).sum()),
                )


def _hottest_regions(heat_map: Tensor) -> list[Tensor]:
    """Return boolean masks of the connected regions that stand out, largest total heat first."""
    median = heat_map.abs().median()
    threshold = median.lerp(heat_map.max(), REGIONS.outline_level)
    is_hot = ndimage.binary_fill_holes((heat_map > threshold).numpy())
    region_numbers, count = ndimage.label(is_hot)
    regions = [torch.from_numpy(region_numbers == number) for number in range(1, count + 1)]
    regions = [region for region in regions if heat_map[region].max() > REGIONS.min_peak * median]
    regions.sort(key=lambda region: -float(heat_map[region].sum()))
    return regions[: REGIONS.max_places]


def _plain_edge_lines(images: Tensor, along: int, across: int) -> Tensor:
    """Return 1 for the lines of one colour that reach an edge without a break, and else 0.

    The lines run along the dimension `along`, and are stacked in the dimension `across`.
    """
    ranges = images.amax(along, keepdim=True) - images.amin(along, keepdim=True)
    is_plain = (ranges.amax(1, keepdim=True) < REGIONS.border_tolerance).float()
    from_start = is_plain.cumprod(across)
    from_end = is_plain.flip(across).cumprod(across).flip(across)
    return from_start.maximum(from_end)


@dataclass(eq=False)
class Border:
    """The rows and columns of one colour at an image's edges."""

    kind = "framing"  # reports list a border with other effects of cropping, such as zoom

    def mask(self, images: ImageSet, rows: Tensor) -> Tensor:
        batch = images[rows]
        plain_rows = _plain_edge_lines(batch, along=3, across=2)
        plain_columns = _plain_edge_lines(batch, along=2, across=3)
        return torch.maximum(plain_rows, plain_columns)

    def is_present(self, images: ImageSet) -> Tensor:
        masks = (self.mask(images, rows) for rows in images.batch_rows())
        return torch.cat([mask.flatten(1).any(1) for mask in masks])


Region = Part | Place | Mark | Border
