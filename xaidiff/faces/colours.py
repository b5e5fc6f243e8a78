"""The features that only change a pixel's colour: tints, facial hair and the light."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Maps
from xaidiff.faces.face import Face, Parts
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import ramp
from xaidiff.faces.mesh_space import SIDE, from_tones, to_tones
from xaidiff.faces.weights import weights
from xaidiff.images.pixels import luma

# For each style, what lipstick adds to the lips' tones: red, rose and berry.
_LIPSTICKS = ((-0.02, -0.42, -0.26), (0.03, -0.3, -0.1), (-0.16, -0.42, -0.2))
_BARE_REDNESS = 0.08  # of lips with no lipstick, over that of the skin
_WIPED = (-0.15, 0.55, 0.45)  # how the tones change for each unit of redness beyond that
_BROW_BLEACH, _PALEST_BROWS = 0.35, -0.9  # light hair goes with lighter eyebrows
_BEARD_SHADOW = 0.55  # of the mean tint of real beards, which is drawn under the hairs


def _colour(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values).view(1, 3, 1, 1)


def _positive(amounts: Tensor, name: str) -> Tensor:
    return amounts[INDEX[name]].clamp(min=0)


@functools.cache
def _tint_constants() -> tuple[Tensor, Tensor, Tensor]:
    """Return the numbers of the features that have a tint, their tints, and the lips' mask."""
    with torch.inference_mode(False):
        tints, lips = weights().tints.flatten(1), Parts(*weights().parts.split(1, dim=1)).lips
        used = tints.any(1).nonzero().flatten()
        return used, tints[used], lips.clone()


def tint_layer(amounts: Tensor) -> Tensor:
    """Return the sum of all features' changes of tone, in mesh space."""
    used, tints, _ = _tint_constants()
    shares = dict(zip(NAMES, amounts, strict=True))
    shares["beard"] = _BEARD_SHADOW * _positive(amounts, "beard")
    bleach = _positive(amounts, "blond_hair") + _positive(amounts, "grey_hair")
    shares["thick_brows"] = (shares["thick_brows"] - _BROW_BLEACH * bleach).clamp(min=_PALEST_BROWS)
    return (torch.stack(list(shares.values()))[used] @ tints).view(1, 3, SIDE, SIDE)


def _lipstick(tones: Tensor, face: Face, amount: Tensor, style: Tensor) -> Tensor:
    """Return the change of the lips' tones. The regression knows only the mean of many shades."""
    skin = to_tones(face.skin_colour)
    redness, usual = tones[:, :1] - tones[:, 1:2], (skin[:, :1] - skin[:, 1:2]).clamp(min=0.1)
    is_no_tooth = 1 - face.colourfulness * ramp(redness / usual, 0.9, 0.4)
    shade = torch.tensor(_LIPSTICKS).index_select(0, style.long()).view(1, 3, 1, 1)
    # Taking lipstick off removes the redness that bare lips would not have.
    excess = (redness - usual - _BARE_REDNESS).clamp(min=0)
    return amount.clamp(min=0) * is_no_tooth * shade - amount.clamp(max=0) * excess * _colour(
        _WIPED
    )


def tinted(
    picture: Tensor, maps: Maps, face: Face, tint: Tensor, amounts: Tensor, style: Tensor
) -> Tensor:
    layers = tint, _tint_constants()[2]
    change, lips = (F.grid_sample(each, maps.coordinates, align_corners=False) for each in layers)
    tones = to_tones(picture)
    change = change + lips * _lipstick(tones, face, amounts[INDEX["lipstick"]], style)
    wrinkles = _positive(amounts, "wrinkles") * maps.textures[:, :1]
    return from_tones(tones + change * (1 - maps.hair) + wrinkles * _colour((0.95, 1, 1)))


def with_facial_hair(picture: Tensor, maps: Maps, face: Face, amounts: Tensor) -> Tensor:
    """The hairs have the colour of the eyebrows, and lie in the same light as the skin."""
    _, beard, moustache = maps.textures.split(1, dim=1)
    hairs = _positive(amounts, "beard") * beard + _positive(amounts, "moustache") * moustache
    light = (luma(picture) + 1.1) / (luma(face.skin_colour) + 1.1)
    brow = face.brow_colour.lerp(luma(face.brow_colour).expand(-1, 3, -1, -1), 0.35)
    colour = (0.62 * (brow + 1)).minimum(0.3 * (face.skin_colour + 1)) * light - 1
    return colour + (picture - colour) * (-1.5 * hairs).exp()


def relit(picture: Tensor, maps: Maps, amounts: Tensor) -> Tensor:
    """Change the background's brightness, the exposure and the white balance."""
    background = 0.45 * amounts[INDEX["background"]] * (1 - maps.person)
    exposure = 0.3 * amounts[INDEX["exposure"]]
    warmth = amounts[INDEX["warmth"]] * _colour((0.11, 0.01, -0.13))
    return from_tones(to_tones(picture) + background + exposure + warmth)
