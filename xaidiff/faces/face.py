"""Reading a face: all that the renderer must know of it, whatever the edit and the picture's size.

Each function here is a pure function of tensors, so that it exports to ONNX.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces import mesh_space
from xaidiff.faces.features import FEATURES, INDEX
from xaidiff.faces.fields import SPAN, grid, masked_blur, masked_mean, ramp, read
from xaidiff.faces.matte_network import hair_log_odds
from xaidiff.faces.mesh import HAIR_SIDE, WIDE_SPAN, find_mesh, matte_network
from xaidiff.faces.weights import hair_network, weights
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, luma
from xaidiff.images.resizing import stretch

_PARTS_SIDE = 160
_SLACK = 0.45  # how far an edit may pass the range that the probe sees, which shrinks to the mean
# Of a face's fine detail to its coarse detail: in a sharp photo, and in a soft one.
_SHARP_RATIO, _SOFT_RATIO = 0.36, 0.22
_SOFTEST = 0.016  # the width of an edge in such a soft photo, in the face's frame
_RARE_PRICE = 3.0
_BRIGHTNESS_FLOOR = 0.05
_LEAST_HAIR_SPREAD = 0.27  # or flat hair would get the contrast of its noise
_GUIDE_SIDE = 128  # of the guided filter's coefficients
_GUIDE_WIDTH = 1.6  # of its window, in those pixels
_GUIDE_NOISE = 0.04  # differences of colour under this tell it nothing


class Parts(NamedTuple):
    """Soft masks of a face's parts."""

    face: Tensor
    inner_face: Tensor  # without the rim, where the mesh is least exact
    skin: Tensor  # without the eyes, the eyebrows, the nostrils and the lips
    lips: Tensor
    brows: Tensor
    cheeks: Tensor  # where a smile leaves folds
    jaw: Tensor  # where a beard can be
    eye_band: Tensor  # where eyeglasses can be


class Face(NamedTuple):
    portrait: Tensor  # the photo, as a field
    points: Tensor  # (468, 3)
    presence: Tensor  # the probability that this is a face
    coordinates: Tensor  # a field: each place's own place in mesh space
    parts: Tensor  # a field with the channels of `Parts`
    skin_colour: Tensor
    brow_colour: Tensor
    black: Tensor  # the colour of the darkest places
    softness: Tensor  # the width of the photo's edges, in the face's frame; 0 for a sharp one
    colourfulness: Tensor  # 0 for a black-and-white photo, and otherwise 1

    @property
    def masks(self) -> Parts:
        return Parts(*self.parts.split(1, dim=1))


class Surroundings(NamedTuple):
    """The person and the hair. All of these fields cover the wide span."""

    person: Tensor  # the coefficients of `guided_matte`
    hair: Tensor
    hair_cover: Tensor  # the hair network's own answer
    local_hair: Tensor  # the colour of the nearest hair, and how deep inside the hair a place is
    hair_shadow: Tensor  # the person near the hair, less the face
    hair_colour: Tensor  # above the forehead
    hair_level: Tensor  # the mean of the hair's `log_brightness`
    hair_spread: Tensor  # its standard deviation


def log_brightness(picture: Tensor) -> Tensor:
    """The floor keeps the noise of black hair from counting as its texture."""
    return (luma(picture).clamp(min=-1) / 2 + 0.5 + _BRIGHTNESS_FLOOR).log()


def read_face(portrait: Tensor) -> Face:
    points, presence = find_mesh(portrait)
    coordinates = mesh_space.mesh_coordinates(points[0], weights().mean)
    places = stretch(coordinates, (_PARTS_SIDE,) * 2).permute(0, 2, 3, 1)
    parts = read(weights().parts, places, 1)
    masks, small = Parts(*parts.split(1, dim=1)), stretch(portrait, (_PARTS_SIDE,) * 2)
    darkness = (-12 * (luma(small) + 1)).exp()
    chroma = masked_mean(small.amax(1, keepdim=True) - small.amin(1, keepdim=True), masks.face)
    fine, coarse = (
        masked_mean((luma(small) - blur(luma(small), sigma)).abs(), masks.inner_face)
        for sigma in (0.7, 2)
    )
    return Face(
        portrait,
        points[0],
        presence,
        coordinates,
        parts,
        skin_colour=masked_mean(small, masks.skin),
        brow_colour=masked_mean(small, masks.brows * darkness.sqrt() + 1e-9),
        black=masked_mean(small, masks.face * darkness + 1e-12),
        softness=_SOFTEST * ramp(fine / (coarse + 1e-6), _SHARP_RATIO, _SOFT_RATIO),
        colourfulness=ramp(chroma, 1.5 * GREY_LEVEL, 6 * GREY_LEVEL),
    )


def standing_of(face: Face) -> Tensor:
    """Return where a face already stands on each feature, by the linear probe."""
    fitted = weights()
    inner = stretch(Parts(*fitted.parts.split(1, dim=1)).inner_face, (mesh_space.SIDE,) * 2)
    unwrapped = mesh_space.unwrap(face.portrait, face.points, fitted.mean)
    tones = mesh_space.relative_tones(unwrapped, inner)
    return (mesh_space.summary(tones, inner, face.points[None]) @ fitted.probe.T)[0]


def limits(standing: Tensor) -> Tensor:
    """Return each feature's lowest and highest amount that keeps a face among real ones."""
    fitted = weights()
    lowest, highest = torch.tensor([[each.lowest, each.highest] for each in FEATURES.values()]).T
    room_below = (fitted.real_lowest - _SLACK - standing).clamp(max=0)
    room_above = (fitted.real_highest + _SLACK - standing).clamp(min=0)
    return torch.stack([room_below.maximum(lowest), room_above.minimum(highest)])


def prices(standing: Tensor) -> Tensor:
    """Return what each feature costs in a search. A change costs more where it would be rare.

    Few real faces have facial hair and are not masculine. A classifier has seen none like them,
    and may give such a picture any answer.
    """
    fitted, index = weights(), INDEX["masculine"]
    lowest, highest = fitted.real_lowest[index], fitted.real_highest[index]
    rarity = ramp((standing[index] - lowest) / (highest - lowest), 0.66, 0.54)
    is_facial_hair = torch.tensor([float(name in ("beard", "moustache")) for name in FEATURES])
    usual = torch.tensor([each.price for each in FEATURES.values()])
    return usual + _RARE_PRICE * rarity * is_facial_hair


def _guided(picture: Tensor, mask: Tensor) -> Tensor:
    """Fit the mask locally as a linear function of colour (He and Sun, 2015: the guided filter).

    The four coefficients then give a matte that follows single strands, at any resolution.
    """
    picture, mask = (stretch(each, (_GUIDE_SIDE,) * 2) for each in (picture, mask))
    both = torch.cat([picture, mask], 1)
    means = blur(both, _GUIDE_WIDTH)
    products = blur(picture[:, :, None] * both[:, None], _GUIDE_WIDTH)
    covariance = products - means[:, :3, None] * means[:, None]
    matrix = covariance[:, :, :3] + _GUIDE_NOISE**2 * torch.eye(3)[:, :, None, None]
    # Cramer's rule: the rows of the adjugate are cross products of the other two rows.
    after, before = matrix.roll(-1, 1), matrix.roll(1, 1)
    adjugate = after.roll(-1, 2) * before.roll(1, 2) - after.roll(1, 2) * before.roll(-1, 2)
    determinant = (adjugate[:, :1] * matrix[:, :1]).sum(2)
    slopes = (adjugate * covariance[:, None, :, 3]).sum(2) / determinant
    intercept = means[:, 3:] - (slopes * means[:, :3]).sum(1, keepdim=True)
    return blur(torch.cat([slopes, intercept], 1), _GUIDE_WIDTH / 2)


def guided_matte(coefficients: Tensor, picture: Tensor, places: Tensor) -> Tensor:
    local = read(coefficients, places, WIDE_SPAN)
    return ((local[:, :3] * picture).sum(1, keepdim=True) + local[:, 3:]).clamp(0, 1)


def read_surroundings(wide: Tensor, parts: Tensor) -> Surroundings:
    """`wide` is the photo over the wide span, and `parts` are the face's."""
    places, small = grid(_GUIDE_SIDE, WIDE_SPAN), stretch(wide, (_GUIDE_SIDE,) * 2)
    hair = hair_log_odds(hair_network(), stretch(wide, (HAIR_SIDE,) * 2)).sigmoid()
    hair = stretch(hair, small.shape[2:])
    # A bystander's hair is left alone, and the dye fades out where the wide view ends.
    x, y = places[:, None].unbind(-1)
    hair = ramp(hair, 0.12, 0.65) * ramp(x.abs(), 1.7, 1.3) * ramp(y.abs(), WIDE_SPAN, 1.7)
    face = F.grid_sample(parts[:, :1], places / SPAN, align_corners=False)
    person = stretch(matte_network()(wide), small.shape[2:]).maximum(face)
    hair = hair * ramp(blur(person, 0.7), 0.05, 0.6)

    # Between thin strands the network also marks the background or the skin. Those pixels are
    # unlike the hair as a whole, and they are dropped.
    core = hair**6 + 1e-6
    brightness = log_brightness(small)
    for _ in range(2):
        level = masked_mean(brightness, core)
        spread = masked_mean((brightness - level).square(), core).sqrt().clamp(_LEAST_HAIR_SPREAD)
        is_like_hair = ramp((brightness - level) / spread, 3.2, 1.8)
        core = hair**6 * is_like_hair + 1e-6
    depth = ramp(blur(core, 1.8), 0.5, 0.97)
    hair = hair * is_like_hair.maximum(ramp(blur(core, 3), 0.75, 0.9))
    local_colour = masked_blur(small, core * (depth + 0.05), 2.5)
    local_colour = torch.cat([local_colour, depth], 1)
    bare_face = blur(face * ramp(y, -0.55, -0.15), 1.5)
    return Surroundings(
        _guided(small, person),
        _guided(small, hair),
        hair,
        local_colour,
        ramp(blur(hair, 4.5), 0.03, 0.55) * ramp(person, 0.4, 1) * (1 - ramp(bare_face, 0.1, 0.9)),
        masked_mean(small, core * (ramp(y, -0.2, -0.5) + 0.01)),
        level,
        spread,
    )
