"""Find marks: shapes with a sharp outline that are painted on images, always at the same pixels.

An *audit* finds what a classifier relies on. It compares the images to which the classifier gives
some answer (the *positives*) with the others (the *negatives*). White corners, a round mask and a
watermark are all marks. Two *heat maps* show where paint may lie:

- Opaque paint of any colour makes the positives alike. With m for a pixel's median among the
  positives, the heat is (mean over negatives of log|x - m|) - (mean over positives of log|x - m|).
- Translucent paint leaves the same edges in every positive. Integrating only those edges gives a
  picture of the paint without the images beneath it, as in Dekel et al., "On the Effectiveness of
  Visible Watermarks" (2017).

A *piece* is a connected region of high heat, which falls off sharply at the region's outline. The
pieces that have one colour and occur in the same images make up one `Mark`.

Image tensors are (images, channels, height, width), from -1 to 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy import fft, ndimage
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from xaidiff.auditing.reasons.regions import Mark, log_distance, soft_dilate
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.images.resizing import resize_antialiased

_DEVIATIONS_PER_MAD = 1.48  # for a normal distribution. MAD is the median absolute deviation.


@dataclass(frozen=True)
class MarkConfig:
    """How marks are found."""

    # Larger images are reduced to this many pixels on their longer side.
    max_side: int = 80
    # The heats at which outlines are tried, from that of faint paint to that of opaque paint.
    outline_levels: tuple[float, ...] = (0.15, 0.3, 0.5, 0.8, 1.2, 1.8, 2.5)
    # The least mean heat of opaque paint, and the same in standard errors. Natural things that are
    # alike in one class, such as the chins of smiling faces, reach about 0.5.
    min_opaque_heat: float = 0.75
    min_standard_errors: float = 4
    # A step between two pixels is an edge of the paint if its median among the positives is this
    # many of the negatives' standard deviations away from theirs. Nothing natural is so regular.
    min_edge: float = 2
    # The heat of translucent paint, for each unit by which it changes a colour.
    translucent_heat: float = 2
    # The width of the bands along an outline, as a share of the longer side.
    band_width: float = 1 / 32
    # An outline is sharp if the heat falls across it by this share of the region's upper quartile.
    min_sharpness: float = 0.45
    # The share of each band that may be an exception, when the fall in heat is measured.
    band_exceptions: float = 0.15
    # A mark's soft rim is at most this share of the longer side wide. Its heat exceeds that of the
    # pixels beyond it by at least `min_rim_heat`.
    max_rim: float = 0.15
    min_rim_heat: float = 0.2
    # Gaps in a mark are closed up to about this share of the longer side.
    max_gap: float = 0.125
    # Paint hides what lies beneath. So in a piece, the log of the positives' spread is lower than
    # that of the negatives, by at least this much.
    min_spread_drop: float = 0.1
    # A few pixels, such as an eyelid's, can look painted by chance. So a mark that covers less than
    # this share of the image must tell the positives from the negatives with few errors.
    speck_area: float = 0.012
    max_speck_errors: float = 0.05
    # A piece of that size may make this many more errors than the best piece does.
    max_extra_errors: float = 0.1
    # The largest share of the image that a mark covers.
    max_area: float = 0.6
    # Pieces have one colour if no channel's mean differs by more than this.
    colour_tolerance: float = 0.5
    # An image clearly lacks a piece if every detector's response is this many standard deviations
    # below that to the typical positive.
    clear_lack: float = 4
    # Two pieces occur in the same images if at most this share of the positives have one, and
    # clearly lack the other.
    max_contradictions: float = 0.025
    # The most pieces, and the most marks, that are kept. The clearest come first.
    max_pieces: int = 32
    max_marks: int = 4


MARKS = MarkConfig()


class _Piece(NamedTuple):
    """A piece of a mark, with what is needed to tell whether it belongs with another."""

    region: Tensor  # (height, width) booleans
    colour: Tensor  # its mean in each channel
    is_present: Tensor  # for each positive
    is_clearly_absent: Tensor  # for each positive
    error_rate: float  # of its detector, over the positives and the negatives


def find_marks(positives: Tensor, negatives: Tensor) -> Iterator[Mark]:
    """Yield the marks that the positives carry, and the negatives lack."""
    full_size = positives.shape[2:]
    scale = min(1, MARKS.max_side / max(full_size))
    size = [max(1, round(scale * side)) for side in full_size]
    positives = resize_antialiased(positives, size)
    negatives = resize_antialiased(negatives, size)
    look = positives.median(0).values

    regions = _painted_regions(positives, negatives, look)[: MARKS.max_pieces]
    pieces = [_measure_piece(region, positives, negatives, look) for region in regions]
    if not pieces:
        return
    max_errors = min(piece.error_rate for piece in pieces) + MARKS.max_extra_errors
    pieces = [
        each for each in pieces if each.error_rate <= max_errors or not _is_speck(each.region)
    ]
    links = torch.tensor([[_belong_together(a, b) for a in pieces] for b in pieces])
    count, numbers = connected_components(links.numpy(), directed=False)
    for number in range(min(count, MARKS.max_marks)):
        region = torch.stack([piece.region for piece in pieces])[numbers == number].any(0)
        mark = _detectors(region, positives, negatives, look)[0]
        if _is_speck(region) and _error_rate(mark, positives, negatives) > MARKS.max_speck_errors:
            continue
        whole = _with_soft_rim(region, positives, negatives, look).float()[None, None]
        mark.where = soft_dilate((resize_antialiased(whole, full_size) > 0).float())
        if mark.where.mean() <= MARKS.max_area:
            yield mark


def _is_speck(region: Tensor) -> bool:
    return bool(region.float().mean() < MARKS.speck_area)


def _painted_regions(positives: Tensor, negatives: Tensor, look: Tensor) -> list[Tensor]:
    """Return the pieces as boolean masks, the clearest first. `look` is the median positive."""
    near = log_distance(positives, look)
    far = log_distance(negatives, look)
    opaque = far.mean(0) - near.mean(0)
    noise = (far.var(0) / len(far) + near.var(0) / len(near)).sqrt()
    translucent = MARKS.translucent_heat * _integrate_common_edges(positives, negatives)
    # Both maps are hot too where only the negatives are painted, but the spread then rises.
    spread_drop = log_distance(negatives, negatives.median(0).values).mean(0) - near.mean(0)
    spread_drop -= spread_drop.quantile(0.25).clamp(min=0)  # blur or haze lowers it everywhere

    candidates = []
    opaque_floor = (MARKS.min_standard_errors * noise).clamp(min=MARKS.min_opaque_heat)
    for heat, floor in ((opaque, opaque_floor), (translucent, torch.zeros_like(noise))):
        for region in _level_regions(heat):
            is_real = heat[region].mean() > floor[region].mean()
            if is_real and spread_drop[region].mean() > MARKS.min_spread_drop:
                candidates.append((_clearness(region, heat), region))

    # The maps and the levels give regions that overlap. Of those, the clearest is the piece.
    regions = []
    taken = torch.zeros_like(opaque, dtype=torch.bool)
    for clearness, region in sorted(candidates, key=lambda candidate: -candidate[0]):
        if clearness > 0 and not (region & taken).any():
            regions.append(region)
            taken |= region
    return regions


def _integrate_common_edges(positives: Tensor, negatives: Tensor) -> Tensor:
    """Return a (height, width) map of how far a layer on the positives changes the colour."""
    divergence = torch.zeros(positives.shape[1:])
    for axis, padding in ((-2, (0, 0, 1, 1)), (-1, (1, 1))):
        natural_steps = negatives.diff(dim=axis)
        usual = natural_steps.median(0).values
        deviation = _DEVIATIONS_PER_MAD * (natural_steps - usual).abs().median(0).values
        step = positives.diff(dim=axis).median(0).values - usual
        is_edge = (step.abs() > MARKS.min_edge * (deviation + GREY_LEVEL)).any(0)
        divergence += F.pad(step * is_edge, padding).diff(dim=axis)

    # Solve Poisson's equation. In the cosine basis, the Laplacian is diagonal.
    rows, columns = (torch.arange(side) * torch.pi / side for side in divergence.shape[1:])
    eigenvalues = 2 * rows.cos()[:, None] + 2 * columns.cos() - 4
    eigenvalues[0, 0] = 1  # the constant is set afterwards: most of the image has no paint
    spectrum = fft.dctn(divergence.numpy(), axes=(1, 2)) / eigenvalues.numpy()
    layer = torch.from_numpy(fft.idctn(spectrum, axes=(1, 2)))
    return (layer - layer.flatten(1).median(1).values.view(-1, 1, 1)).abs().amax(0)


def _level_regions(heat: Tensor) -> Iterator[Tensor]:
    """Yield the connected regions above each of the levels, as boolean masks."""
    for level in MARKS.outline_levels:
        numbers, count = ndimage.label((heat > level).numpy(), torch.ones(3, 3))
        for number in range(1, count + 1):
            yield torch.from_numpy(numbers == number)


def _clearness(region: Tensor, heat: Tensor) -> float:
    """Return how far the heat falls at a region's outline, or 0 if the outline is not sharp.

    The fall is multiplied by the root of the region's area, so that a whole piece beats its core.
    """
    band_width = max(1, round(MARKS.band_width * max(heat.shape)))
    depth = torch.from_numpy(ndimage.distance_transform_edt(region.numpy()))
    distance = torch.from_numpy(ndimage.distance_transform_edt(~region.numpy()))
    inner = heat[region & (depth <= band_width)]
    # The pixels next to the region are skipped, because the paint may cover them in part.
    outer = heat[(distance > 1) & (distance <= 1 + band_width)]
    if not len(inner) or not len(outer):
        return 0
    if inner.median() - outer.median() < MARKS.min_sharpness * heat[region].quantile(0.75):
        return 0
    fall = inner.quantile(MARKS.band_exceptions) - outer.quantile(1 - MARKS.band_exceptions)
    return float(fall * region.sum().sqrt())


def _with_soft_rim(region: Tensor, positives: Tensor, negatives: Tensor, look: Tensor) -> Tensor:
    """Grow a region, ring by ring, as far as its paint fades out, and close its narrow gaps.

    A single pixel's heat is too noisy to show faint paint, but the mean over a ring is not.
    """
    heat = log_distance(negatives, look).mean(0) - log_distance(positives, look).mean(0)
    distance = torch.from_numpy(ndimage.distance_transform_edt(~region.numpy())).ceil()
    max_width = round(MARKS.max_rim * max(region.shape))
    rings = [heat[distance == width].mean() for width in range(1, max_width + 2)]
    width = 0
    while width < max_width and rings[width] > rings[-1].clamp(min=0) + MARKS.min_rim_heat:
        width += 1
    # The gaps between the letters of a text hold faint strokes that were not found.
    gap = MARKS.max_gap * max(region.shape) / 2
    depth = ndimage.distance_transform_edt((distance <= width + gap).numpy())
    return (distance <= width) | torch.from_numpy(depth > gap + 1)


def _detectors(region: Tensor, positives: Tensor, negatives: Tensor, look: Tensor) -> list[Mark]:
    """Return the mark on these pixels with each of two detectors, the more accurate first.

    Opaque paint is told by its colour. Through translucent paint the image shows, and such paint is
    better told by the step at its outline.
    """
    where = region.float()[None, None]
    layer = where[0] * (positives.mean(0) - negatives.mean(0))
    by_colour = Mark(where, pattern=where[0] / where.sum(), look=look)
    by_outline = Mark(where, pattern=layer - blur(layer, MARKS.band_width * max(region.shape)))

    detectors = [by_colour, by_outline]
    for mark in detectors:
        medians = [float(mark.responses(images).median()) for images in (positives, negatives)]
        mark.least = sum(medians) / 2
    return sorted(detectors, key=lambda mark: _error_rate(mark, positives, negatives))


def _error_rate(mark: Mark, positives: Tensor, negatives: Tensor) -> float:
    """Return the share of the images that are positives without a mark, or negatives with it."""
    missed = mark.responses(positives) <= mark.least
    spurious = mark.responses(negatives) > mark.least
    return float(torch.cat([missed, spurious]).float().mean())


def _measure_piece(region: Tensor, positives: Tensor, negatives: Tensor, look: Tensor) -> _Piece:
    detectors = _detectors(region, positives, negatives, look)
    is_clearly_absent = torch.ones(len(positives), dtype=torch.bool)
    for mark in detectors:
        responses = mark.responses(positives)
        typical = responses.median()
        deviation = _DEVIATIONS_PER_MAD * (responses - typical).abs().median()
        is_clearly_absent &= responses < (typical - MARKS.clear_lack * deviation).clamp(
            max=mark.least
        )
    is_present = detectors[0].responses(positives) > detectors[0].least
    error_rate = _error_rate(detectors[0], positives, negatives)
    return _Piece(region, look[:, region].mean(1), is_present, is_clearly_absent, error_rate)


def _belong_together(first: _Piece, second: _Piece) -> bool:
    """Return whether two pieces have one colour, and occur in the same images.

    Only the positives are looked at. A negative may have one piece by chance, as a photo with a
    white wall has two white corners.
    """
    only_first = first.is_present & second.is_clearly_absent
    only_second = second.is_present & first.is_clearly_absent
    contradictions = (only_first | only_second).float().mean()
    colour_gap = (first.colour - second.colour).abs().max()
    return bool(colour_gap <= MARKS.colour_tolerance and contradictions <= MARKS.max_contradictions)
