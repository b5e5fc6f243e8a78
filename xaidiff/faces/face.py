"""Analysing a face once, so that the face renderer can then draw any number of edits on it.

An edit moves named *features* (a smile, a beard, and so on), each by an *amount*, where 1 is a
clear change. Nothing here depends on the edit. Nor does it depend on the *picture*, which is the
crop and size of the photo that the edit is drawn on, such as the classifier's input:

- `analyse_face` finds the landmarks, the masks of the face's parts, and its colours.
- `feature_scores` estimates how much of each feature the face already has. These estimates give the
  range of amounts that stays realistic, and each feature's *price*. xaidiff searches for the
  cheapest edit that changes a classifier's decision, and a feature's cost in that search is
  proportional to its price.
- `analyse_surroundings` finds the *mattes* (soft masks) of the person and the hair.

Coordinates are in the *face frame*, which runs from -1 to 1 across the face detector's square, with
y down. A *field* is a small image (1, channels, side, side) over -1.25 to 1.25 of that frame. The
*portrait* is the photo as a field, and the *wide view* is the photo over -2 to 2. *Mesh space* is a
UV map of the mean face, in which masks are stored. *Places* are grids of (x, y). Colours run from
-1 to 1, and a single colour has the shape (1, 3, 1, 1).

`face_weights()` returns the stored data: the mean face's landmarks (`mean`), the masks of its
`parts`, a linear `probe` that estimates the features, and the range of the probe's outputs on real
faces (`real_lowest` to `real_highest`). `FEATURES` has each feature's usual price and its `lowest`
and `highest` amount, and `INDEX` maps a feature's name to its position.

`sample(image, places, span)` interpolates an image that covers -span to span. `SPAN` is 1.25, and
`WIDE_SPAN` is 2. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
`luma` gives each pixel's brightness. `GREY_LEVEL` is one step of an 8-bit colour.

These functions are traced to ONNX for xaidiff's web page, so they never branch on a tensor's
values. The page's JavaScript relies on the names of their parameters and results.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces import mesh_space
from xaidiff.faces.features import FEATURES, INDEX
from xaidiff.faces.fields import (
    SPAN,
    Ramp,
    as_places,
    masked_blur,
    masked_mean,
    pixel_grid,
    sample,
    smoothstep,
    split_xy,
)
from xaidiff.faces.matte_network import hair_log_odds
from xaidiff.faces.mesh import HAIR_SIDE, WIDE_SPAN, find_mesh, hair_network, matte_network
from xaidiff.faces.weights import face_weights
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, luma
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class FaceAnalysisConfig:
    """Settings for measuring a face. A `Ramp` is the two inputs that give 0 and 1."""

    # The side of the parts' masks, in pixels. The colours are measured at this size too.
    parts_side: int = 160
    # In finding the darkest colours, a pixel has the weight exp(-darkness_rate * (luma + 1)).
    darkness_rate: float = 12
    # Two blurs, in pixels of the parts' masks. What the first removes is the *fine detail*, and
    # what the second removes is the *coarse detail*.
    detail_sigmas: tuple[float, float] = (0.7, 2)
    # The ratio of fine to coarse detail in a sharp photo, and in a soft one.
    softness_ramp: Ramp = (0.36, 0.22)
    # The width of an edge in such a soft photo, in the face frame.
    max_softness: float = 0.016
    # The face's mean chroma (largest channel minus smallest) in a black-and-white photo, and in a
    # colour photo.
    colourfulness_ramp: Ramp = (1.5 * GREY_LEVEL, 6 * GREY_LEVEL)
    # The amount by which an edit may pass the range of real faces. The probe's estimates shrink
    # toward the mean, so their range on real faces is too narrow.
    range_slack: float = 0.45
    # The extra price of facial hair on a face that is not masculine.
    rarity_price: float = 3.0
    # The masculinity at which none of that extra price is due, and at which all of it is. The
    # masculinity is the probe's estimate of the feature "masculine", scaled to run from 0 to 1 over
    # the range of real faces.
    rarity_ramp: Ramp = (0.66, 0.54)


@dataclass(frozen=True)
class MatteConfig:
    """Settings for finding the person and the hair. Blurs are in pixels of the mattes."""

    # The side of the mattes, in pixels.
    side: int = 128
    # The Gaussian window of the guided filter.
    guide_sigma: float = 1.6
    # The filter's regulariser: the filter ignores colour differences below this size.
    guide_noise: float = 0.04
    # The hair network's probabilities that count as no hair, and as hair.
    hair_ramp: Ramp = (0.12, 0.65)
    # The |x| over which the hair fades out, so that a bystander's hair is left alone.
    side_ramp: Ramp = (1.7, 1.3)
    # The |y| over which the hair fades out, so that a hair dye has no edge where the wide view
    # ends.
    end_ramp: Ramp = (WIDE_SPAN, 1.7)
    # Added to a brightness (0 to 1), so that the noise of black hair does not count as texture.
    brightness_floor: float = 0.05
    # The least standard deviation of the hair's log brightness. Without it, flat hair would get
    # the contrast of its noise.
    min_hair_spread: float = 0.27
    # The brightness at which a pixel is too bright to be hair, and at which it counts as hair. Both
    # are in standard deviations above the hair's mean log brightness.
    outlier_ramp: Ramp = (3.2, 1.8)
    # The blur that spreads the hair's colour to the places around it.
    local_colour_sigma: float = 2.5


FACE_ANALYSIS = FaceAnalysisConfig()
MATTE = MatteConfig()


class PartMasks(NamedTuple):
    """Soft masks of a face's parts, each (1, 1, height, width)."""

    face: Tensor
    inner_face: Tensor  # without the rim, where the landmarks are least exact
    skin: Tensor  # without the eyes, the eyebrows, the nostrils and the lips
    lips: Tensor
    brows: Tensor
    cheeks: Tensor  # where a smile leaves folds
    jaw: Tensor  # where a beard can be
    eye_band: Tensor  # where eyeglasses can be

    @classmethod
    def from_channels(cls, parts: Tensor) -> "PartMasks":
        """Split an image that has one channel for each part."""
        return cls(*parts.split(1, dim=1))


class Face(NamedTuple):
    """What the renderer knows of one face."""

    portrait: Tensor  # the photo, as a field
    points: Tensor  # (468, 3): the landmarks, each (x, y, depth) in the face frame
    presence: Tensor  # the probability that this is a face
    coordinates: Tensor  # a field that gives each place's (x, y) in mesh space
    parts: Tensor  # a field with the channels of `PartMasks`
    skin_colour: Tensor
    brow_colour: Tensor
    black: Tensor  # the colour of the face's darkest places
    softness: Tensor  # the width of the photo's edges, in the face frame; 0 for a sharp photo
    colourfulness: Tensor  # from 0 for a black-and-white photo to 1 for a colour photo

    @property
    def masks(self) -> PartMasks:
        """The channels of `parts`, by name."""
        return PartMasks.from_channels(self.parts)


class Surroundings(NamedTuple):
    """The person and the hair around a face. The five images cover the wide view."""

    person: Tensor  # the coefficients from which `guided_matte` gives the person's matte
    hair: Tensor  # the same for the hair
    hair_cover: Tensor  # the hair's matte at low resolution, before the guided filter
    # The colour of the nearest hair, and in a fourth channel the depth: 0 at the hair's edge, and
    # 1 well inside it.
    local_hair: Tensor
    # Where dark hair would cast a shadow: on the person near the hair, but not on the face.
    hair_shadow: Tensor
    hair_colour: Tensor  # the hair's mean colour above the forehead
    hair_level: Tensor  # the mean of the hair's `log_brightness`
    hair_spread: Tensor  # its standard deviation


def mean_face_masks() -> PartMasks:
    """Return the stored masks of the parts, in mesh space."""
    return PartMasks.from_channels(face_weights().parts)


def log_brightness(picture: Tensor) -> Tensor:
    """Return log(brightness + a small floor) for each pixel, with the brightness from 0 to 1."""
    return (luma(picture).clamp(min=-1) / 2 + 0.5 + MATTE.brightness_floor).log()


def _softness(image: Tensor, mask: Tensor) -> Tensor:
    """Estimate the width of an image's edges from how little fine detail it has under a mask."""
    brightness = luma(image)
    fine, coarse = (
        masked_mean((brightness - blur(brightness, sigma)).abs(), mask)
        for sigma in FACE_ANALYSIS.detail_sigmas
    )
    ratio = fine / (coarse + 1e-6)
    return FACE_ANALYSIS.max_softness * smoothstep(ratio, *FACE_ANALYSIS.softness_ramp)


def analyse_face(portrait: Tensor) -> Face:
    """Find a portrait's landmarks and parts, and measure its colours and its sharpness."""
    size = (FACE_ANALYSIS.parts_side, FACE_ANALYSIS.parts_side)
    points, presence = find_mesh(portrait)
    coordinates = mesh_space.mesh_coordinates(points[0], face_weights().mean)
    parts = sample(face_weights().parts, as_places(resize_antialiased(coordinates, size)), span=1)
    masks = PartMasks.from_channels(parts)

    small = resize_antialiased(portrait, size)
    darkness = (-FACE_ANALYSIS.darkness_rate * (luma(small) + 1)).exp()
    chroma = masked_mean(small.amax(1, keepdim=True) - small.amin(1, keepdim=True), masks.face)
    return Face(
        portrait=portrait,
        points=points[0],
        presence=presence,
        coordinates=coordinates,
        parts=parts,
        skin_colour=masked_mean(small, masks.skin),
        brow_colour=masked_mean(small, masks.brows * darkness.sqrt() + 1e-9),
        black=masked_mean(small, masks.face * darkness + 1e-12),
        softness=_softness(small, masks.inner_face),
        colourfulness=smoothstep(chroma, *FACE_ANALYSIS.colourfulness_ramp),
    )


def feature_scores(face: Face) -> Tensor:
    """Return the face's *scores*: how much of each feature it already has, by a linear probe.

    A score has the unit of an amount, but its zero is arbitrary.
    """
    weights = face_weights()
    mask = resize_antialiased(mean_face_masks().inner_face, (mesh_space.SIDE, mesh_space.SIDE))
    # Warp the portrait into mesh space, and convert its colours to *tones*, which are about
    # atanh(colour), minus their mean. The probe reads these and the landmarks.
    unwrapped = mesh_space.unwrap(face.portrait, face.points, weights.mean)
    tones = mesh_space.relative_tones(unwrapped, mask)
    inputs = mesh_space.probe_inputs(tones, mask, face.points[None])
    return (inputs @ weights.probe.T)[0]


def realistic_limits(scores: Tensor) -> Tensor:
    """Return (2, features): the lowest and highest amounts that keep a face among real ones."""
    weights = face_weights()
    ranges = torch.tensor([[feature.lowest, feature.highest] for feature in FEATURES.values()])
    lowest, highest = ranges.T
    room_below = (weights.real_lowest - FACE_ANALYSIS.range_slack - scores).clamp(max=0)
    room_above = (weights.real_highest + FACE_ANALYSIS.range_slack - scores).clamp(min=0)
    return torch.stack([room_below.maximum(lowest), room_above.minimum(highest)])


def feature_rarities(scores: Tensor) -> Tensor:
    """Return, from 0 to 1, how rare more of each feature would be on a face with these scores.

    Facial hair is rare on a face that is not masculine. Few real faces combine the two, so a
    classifier has seen none, and may give such a picture any answer.
    """
    masculine = INDEX["masculine"]
    lowest = face_weights().real_lowest[masculine]
    highest = face_weights().real_highest[masculine]
    masculinity = (scores[masculine] - lowest) / (highest - lowest)
    is_facial_hair = torch.tensor([float(name in ("beard", "moustache")) for name in FEATURES])
    return smoothstep(masculinity, *FACE_ANALYSIS.rarity_ramp) * is_facial_hair


def feature_prices(scores: Tensor) -> Tensor:
    """Return what each feature costs in the search, which is more where it would be rare."""
    usual = torch.tensor([feature.price for feature in FEATURES.values()])
    return usual + FACE_ANALYSIS.rarity_price * feature_rarities(scores)


def fit_guided_filter(picture: Tensor, mask: Tensor) -> Tensor:
    """Fit a mask locally as a linear function of colour (the guided filter; He and Sun, 2015).

    Returns:
        An image with four channels: a slope for each colour, and the intercept.
    """
    # In each window:  slopes = (cov(colour, colour) + noise² I)⁻¹ cov(colour, mask)
    #                  intercept = mean(mask) - slopes · mean(colour)
    both = torch.cat([picture, mask], 1)
    means = blur(both, MATTE.guide_sigma)
    products = blur(picture[:, :, None] * both[:, None], MATTE.guide_sigma)
    covariance = products - means[:, :3, None] * means[:, None]
    matrix = covariance[:, :, :3] + MATTE.guide_noise**2 * torch.eye(3)[:, :, None, None]
    # ONNX has no solver, so this is Cramer's rule: each row of the adjugate is the cross product
    # of the matrix's other two rows.
    after = matrix.roll(-1, 1)
    before = matrix.roll(1, 1)
    adjugate = after.roll(-1, 2) * before.roll(1, 2) - after.roll(1, 2) * before.roll(-1, 2)
    determinant = (adjugate[:, :1] * matrix[:, :1]).sum(2)
    slopes = (adjugate * covariance[:, None, :, 3]).sum(2) / determinant
    intercept = means[:, 3:] - (slopes * means[:, :3]).sum(1, keepdim=True)
    return blur(torch.cat([slopes, intercept], 1), MATTE.guide_sigma / 2)


def guided_matte(coefficients: Tensor, picture: Tensor, places: Tensor) -> Tensor:
    """Return a matte at a picture's own resolution, fine enough to follow single strands.

    Args:
        coefficients: `Surroundings.person` or `Surroundings.hair`.
        picture: Any picture of the face.
        places: Where its pixels lie in the face frame.
    """
    local = sample(coefficients, places, WIDE_SPAN)
    return ((local[:, :3] * picture).sum(1, keepdim=True) + local[:, 3:]).clamp(0, 1)


class _HairStatistics(NamedTuple):
    level: Tensor  # the mean of the hair's log brightness
    spread: Tensor  # its standard deviation
    is_inlier: Tensor  # 0 on the pixels that are far too bright to be this hair, and else 1
    core: Tensor  # the weight of each pixel that is surely hair


def _hair_statistics(picture: Tensor, hair: Tensor) -> _HairStatistics:
    """Measure the hair's brightness twice, the second time without the outliers.

    Between thin strands the hair network also marks the background or the skin.
    """
    brightness = log_brightness(picture)
    confident = hair**6  # the power leaves only the pixels where the matte is close to 1
    core = confident + 1e-6
    for _ in range(2):
        level = masked_mean(brightness, core)
        variance = masked_mean((brightness - level).square(), core)
        spread = variance.sqrt().clamp(min=MATTE.min_hair_spread)
        is_inlier = smoothstep((brightness - level) / spread, *MATTE.outlier_ramp)
        core = confident * is_inlier + 1e-6
    return _HairStatistics(level, spread, is_inlier, core)


def analyse_surroundings(wide: Tensor, parts: Tensor) -> Surroundings:
    """Find the person and the hair in the wide view. `parts` is `Face.parts`."""
    size = (MATTE.side, MATTE.side)
    small = resize_antialiased(wide, size)
    places = pixel_grid(MATTE.side, WIDE_SPAN)
    x, y = split_xy(places)

    face = F.grid_sample(parts[:, :1], places / SPAN, align_corners=False)
    # `matte_network()` is MediaPipe's person segmentation, and `hair_network()` is a copy of it
    # that was fine-tuned to find hair in images of `HAIR_SIDE` pixels.
    person = resize_antialiased(matte_network()(wide), size).maximum(face)

    probability = hair_log_odds(
        hair_network(), resize_antialiased(wide, (HAIR_SIDE, HAIR_SIDE))
    ).sigmoid()
    hair = smoothstep(resize_antialiased(probability, size), *MATTE.hair_ramp)
    hair = hair * smoothstep(x.abs(), *MATTE.side_ramp) * smoothstep(y.abs(), *MATTE.end_ramp)
    on_person = smoothstep(blur(person, 0.7), 0.05, 0.6)
    hair = hair * on_person

    # Bright outliers are dropped, unless hair surrounds them: those are highlights.
    level, spread, is_inlier, core = _hair_statistics(small, hair)
    is_surrounded = smoothstep(blur(core, 3), 0.75, 0.9)
    hair = hair * is_inlier.maximum(is_surrounded)

    depth = smoothstep(blur(core, 1.8), 0.5, 0.97)
    # A local mean of the colours, in which each pixel counts by the weight in the second argument.
    local_colour = masked_blur(small, core * (depth + 0.05), MATTE.local_colour_sigma)
    near_hair = smoothstep(blur(hair, 4.5), 0.03, 0.55)
    face_below_forehead = smoothstep(blur(face * smoothstep(y, -0.55, -0.15), 1.5), 0.1, 0.9)
    above_forehead = smoothstep(y, -0.2, -0.5)
    return Surroundings(
        person=fit_guided_filter(small, person),
        hair=fit_guided_filter(small, hair),
        hair_cover=hair,
        local_hair=torch.cat([local_colour, depth], 1),
        hair_shadow=near_hair * smoothstep(person, 0.4, 1) * (1 - face_below_forehead),
        hair_colour=masked_mean(small, core * (above_forehead + 0.01)),
        hair_level=level,
        hair_spread=spread,
    )
