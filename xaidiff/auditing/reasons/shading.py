"""Find shading: light or shadow with no edge, such as a glow in one corner, or a vignette.

An *audit* finds what a classifier relies on. It compares the images to which the classifier gives
some answer (the *positives*) with the others (the *negatives*). Shading has no fine detail and no
outline to find. Pasting it would also bring along the donor's content, which lies beneath it. So it
is fitted as a smooth `shape`, from 0 to 1, by which an image x becomes

    x + shape * (offset - fade * x).

This covers a veil of any colour, added light (fade = 0), and a loss of light (offset = -fade).

Photos differ most in their broad areas of colour, so the difference of the two sets' mean images is
noisy in just the way that looks like shading. The shape is therefore chosen from a fixed family, by
generalised least squares on thumbnails. With d for that difference and C for the covariance of the
thumbnails, a shape s has the score (sᵀC⁻¹d)² / (sᵀC⁻¹s), summed over the colour components.

Image tensors are (images, channels, height, width), from -1 to 1.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.regions import Place, soft_dilate
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class ShadingConfig:
    """How shading is fitted. Lengths are shares of the image's side."""

    # The side of the thumbnails, in pixels.
    side: int = 16
    # A blob is a Gaussian. Its centre lies on a grid with this many points a side, which reaches
    # this far beyond the image, as a source of stray light does.
    blob_centres: int = 13
    blob_reach: float = 0.25
    # The standard deviations that a blob may have along each axis. The last makes it a band.
    blob_widths: tuple[float, ...] = (0.12, 0.18, 0.25, 0.35, 0.5, 100)
    # A vignette grows with one of these powers of the distance from the middle.
    vignette_powers: tuple[float, ...] = (2, 3, 4, 6)
    # A few dozen images do not determine C, so it is blended with a covariance that falls off as
    # exp(-distance / prior_length). This is the weight of the latter.
    prior_weight: float = 0.5
    prior_length: float = 0.3
    # What an even change of colour beside the shape must add to the score.
    even_change_cost: float = 0.5
    # The least gap between the two sets along the best shape, in standard deviations. It is the
    # root of the amount by which the shape's score exceeds that of an even change of colour.
    min_effect_size: float = 0.9
    # The least gap that is not put down to chance, in standard errors. Thousands of shapes are
    # tried, so it is high.
    min_standard_errors: float = 4.5
    # The least share of d, where the shape lies, that the shape must explain. Less than that means
    # that the images differ in something with detail, such as a mouth.
    min_explained: float = 0.6
    # A glow in one set may be a shadow in the other. This is below 0, so that both are candidates
    # where the evidence is weak.
    min_carrying_evidence: float = -0.3
    # Taking shading away amplifies what lies beneath it by at most this factor.
    max_gain: float = 3
    # Shading counts as strong where its shape is above this.
    core_level: float = 0.3


SHADING = ShadingConfig()

_LOWEST_EXPONENT = -15  # it keeps products clear of subnormal numbers, which are slow
# Brightness and two colour differences, as orthonormal rows. In photos they vary independently.
_COLOUR_COMPONENTS = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))


@dataclass(eq=False)
class Shading:
    """A smooth change of colour that lies alike in every image that has it.

    The names of this class and its fields are stored in an audit's files.
    """

    shape: Tensor  # (1, 1, height, width), from 0 to 1
    offset: Tensor  # (channels, 1, 1)
    fade: float  # from 0 to 1
    # An image has the shading if sum(its thumbnail * pattern) > least.
    pattern: Tensor
    least: float

    kind = "shading"

    def mask(self, images: ImageSet, rows: Tensor) -> Tensor:
        """Return where it lies. The mask is above 1/2 where it has a quarter of its strength."""
        return self.shape.sqrt().expand(len(rows), -1, -1, -1)

    def as_place(self) -> Place:
        """Return the pixels where it is strong, as a region to paste."""
        return Place(
            soft_dilate((self.shape > SHADING.core_level).float()), self.pattern, self.least
        )

    def detect(self, images: Tensor) -> Tensor:
        """Return, for each image of a batch, whether it has the shading."""
        thumbnails = resize_antialiased(images, self.pattern.shape[1:])
        return (thumbnails * self.pattern).sum((1, 2, 3)) > self.least

    def is_present(self, images: ImageSet) -> Tensor:
        return torch.cat([self.detect(images[rows]) for rows in images.batch_rows()])

    def apply(self, images: Tensor, amounts: Tensor) -> Tensor:
        """Give each image its own amount of the shading, where 1 is the fitted strength.

        An amount of -1 takes the shading away.
        """
        amounts = amounts.view(-1, 1, 1, 1)
        weight = amounts.abs() * self.shape
        kept = 1 - self.fade * weight
        added = images * kept.clamp(min=0) + weight * self.offset
        removed = (images - weight * self.offset) / kept.clamp(min=1 / SHADING.max_gain)
        return added.where(amounts > 0, removed).clamp(-1, 1)

    def transfer(self, images: Tensor, donors: Tensor) -> Tensor:
        """Add the shading to each image whose donor, the one at the same index, has it."""
        return self.apply(images, self.detect(donors).float())

    def match(self, images: Tensor, others: Tensor) -> Tensor:
        """Add or remove the shading, so that each image has it just if the other one does."""
        return self.apply(images, self.detect(others).float() - self.detect(images).float())


def _shapes(height: int, width: int, indices: Tensor) -> Tensor:
    """Draw shapes of the family as (len(indices), height, width). Shape 0 is even."""
    centres = torch.linspace(-SHADING.blob_reach, 1 + SHADING.blob_reach, SHADING.blob_centres)
    centre, sigma = torch.cartesian_prod(centres, torch.tensor(SHADING.blob_widths)).T[..., None]
    down = (torch.arange(height) + 0.5) / height
    right = (torch.arange(width) + 0.5) / width
    y, x = torch.meshgrid(2 * down - 1, 2 * right - 1, indexing="ij")
    distances = (y.hypot(x) / 2**0.5, y.abs(), x.abs())  # toward the corners, and toward two sides
    vignettes = [distance**power for distance in distances for power in SHADING.vignette_powers]
    fixed = torch.stack([torch.ones_like(x), *vignettes])

    def profiles(positions: Tensor) -> Tensor:
        exponents = -((positions - centre) ** 2) / (2 * sigma**2)
        peak = -((centre.clamp(0, 1) - centre) ** 2) / (2 * sigma**2)  # within the image
        return (exponents - peak).clamp(min=_LOWEST_EXPONENT).exp()

    blob = (indices - len(fixed)).clamp(min=0)
    blobs = profiles(down)[blob // len(centre), :, None] * profiles(right)[blob % len(centre), None]
    is_fixed = (indices < len(fixed)).view(-1, 1, 1)
    return fixed[indices.clamp(max=len(fixed) - 1)].where(is_fixed, blobs)


@functools.cache
def _thumbnail_shapes() -> Tensor:
    """Return the whole family as (shapes, pixels of a thumbnail)."""
    profile_count = SHADING.blob_centres * len(SHADING.blob_widths)
    count = 1 + 3 * len(SHADING.vignette_powers) + profile_count**2
    return _shapes(SHADING.side, SHADING.side, torch.arange(count)).flatten(1)


def _precisions(positives: Tensor, negatives: Tensor) -> Tensor:
    """Return C⁻¹ for each component of two sets of (images, components, pixels) thumbnails."""
    residuals = torch.cat([positives - positives.mean(0), negatives - negatives.mean(0)])
    sample = torch.einsum("nci,ncj->cij", residuals, residuals) / (len(residuals) - 2)
    line = torch.arange(SHADING.side) / SHADING.side
    positions = torch.cartesian_prod(line, line)
    correlation = (-torch.cdist(positions, positions) / SHADING.prior_length).exp()
    variance = residuals.square().mean((0, 2)) + 1e-4
    prior = variance.view(-1, 1, 1) * correlation
    return torch.linalg.inv(sample.lerp(prior, SHADING.prior_weight))


class _Fit(NamedTuple):
    """The model  d = even + amplitude * shape.  Each tensor has a row for each colour component."""

    shape_index: Tensor
    score: float  # how far its score exceeds that of an even change alone
    amplitude: Tensor
    even: Tensor
    weights: Tensor  # for each pixel: their product with a thumbnail grows with its shading


def _best_fit(precisions: Tensor, difference: Tensor) -> _Fit:
    """Fit every shape, alone and together with an even change of colour, and return the best.

    The even change lets shading be found in images that also have a colour cast.
    """
    shapes = _thumbnail_shapes()
    filters = shapes @ precisions  # C⁻¹s, as (components, shapes, pixels)
    responses = (filters * difference[:, None]).sum(2)
    norms = (filters * shapes).sum(2)
    even_norm = norms[:, :1]
    even_response = responses[:, :1]
    # With an even change, only the part of each shape counts that is orthogonal to the even one.
    overlaps = filters.sum(2) / even_norm
    uneven_responses = responses - overlaps * even_response
    uneven_norms = (norms - overlaps.square() * even_norm).maximum(1e-3 * even_norm)

    alone = (responses.square() / norms - even_response.square() / even_norm).sum(0)
    together = (uneven_responses.square() / uneven_norms).sum(0) - SHADING.even_change_cost
    if alone.max() >= together.max():
        index = alone.argmax()
        amplitude = (responses / norms)[:, index, None]
        return _Fit(index, float(alone.max()), amplitude, 0 * amplitude, filters[:, index])
    index = together.argmax()
    amplitude = (uneven_responses / uneven_norms)[:, index, None]
    overlap = overlaps[:, index, None]
    even = even_response / even_norm - overlap * amplitude
    weights = filters[:, index] - overlap * filters[:, 0]
    return _Fit(index, float(together.max()), amplitude, even, weights)


def find_shading(positives: Tensor, negatives: Tensor) -> Iterator[Shading]:
    """Yield the shading that the positives have and the negatives lack, if there is any."""
    channels, height, width = positives.shape[1:]
    size = (SHADING.side, SHADING.side)
    to_components = _COLOUR_COMPONENTS if channels == 3 else torch.eye(channels)
    high = to_components @ resize_antialiased(positives, size).flatten(2)
    low = to_components @ resize_antialiased(negatives, size).flatten(2)
    difference = high.mean(0) - low.mean(0)

    fit = _best_fit(_precisions(high, low), difference)
    shape = _thumbnail_shapes()[fit.shape_index]
    standard_error = (1 / len(high) + 1 / len(low)) ** 0.5
    min_effect_size = max(SHADING.min_effect_size, SHADING.min_standard_errors * standard_error)
    if fit.score < min_effect_size**2:
        return
    uneven = difference - fit.even
    residual = uneven - fit.amplitude * shape
    explained = 1 - (shape * residual.square()).sum() / (shape * uneven.square()).sum()
    fade = _fit_fade(positives, negatives, shape.view(size))
    evidence = _evidence_of_carrying(high, low, shape, fade)
    if explained < SHADING.min_explained or evidence < SHADING.min_carrying_evidence:
        return

    fade = min(max(fade, 0), 1)
    beneath = (low.mean(0) * shape.square()).sum(1, keepdim=True) / shape.square().sum()
    pattern = fit.amplitude * fit.weights
    midpoint = ((high * pattern).sum((1, 2)).median() + (low * pattern).sum((1, 2)).median()) / 2
    yield Shading(
        shape=_shapes(height, width, fit.shape_index[None])[None],
        offset=(to_components.T @ (fit.amplitude + fade * beneath)).view(-1, 1, 1),
        fade=fade,
        pattern=(to_components.T @ pattern).view(-1, *size),
        least=float(midpoint),
    )


def _fit_fade(positives: Tensor, negatives: Tensor, shape: Tensor) -> float:
    """Fit:  the positives' spread = (1 - fade * shape) * the negatives' spread."""

    def spread(images: Tensor) -> Tensor:
        thumbnails = resize_antialiased(images, shape.shape)
        return (thumbnails - thumbnails.mean(0)).abs().mean((0, 1)) + 1e-2

    loss = 1 - spread(positives) / spread(negatives)
    return float((loss * shape).sum() / shape.square().sum())


def _evidence_of_carrying(high: Tensor, low: Tensor, shape: Tensor, fade: float) -> float:
    """Return a number that is above 0 if it is the positives that were shaded.

    A glow in the positives looks much like a shadow in the negatives. But shading tends to hide
    what lies beneath it, and to make its part of the mean image stand out from the rest.
    """

    def contrast(thumbnails: Tensor) -> Tensor:
        mean = thumbnails.mean(0)
        return ((mean * shape).sum(1) / shape.sum() - mean.mean(1)).square().mean().sqrt()

    return fade + float(contrast(high) - contrast(low))
