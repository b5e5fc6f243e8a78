"""The features that only change a pixel's colour: tints, facial hair and the light."""

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._images.pixels import luma
from xaidiff._images.resizing import stretch
from xaidiff.faces.canvas import Maps
from xaidiff.faces.face import Face, Parts
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.mesh_space import SIDE, from_tones, to_tones
from xaidiff.faces.weights import weights

# For each style, what lipstick adds to the lips' tones: red, rose and berry.
_LIPSTICKS = ((-0.02, -0.42, -0.26), (0.03, -0.3, -0.1), (-0.16, -0.42, -0.2))
_LIPSTICK_REMOVAL = (0.0, 0.1, 0.06)
_BROW_BLEACH, _PALEST_BROWS = 0.35, -0.9  # light hair goes with lighter eyebrows
_BEARD_SHADOW = 0.55  # of the mean tint of real beards, which is drawn under the hairs


def _colour(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values).view(1, 3, 1, 1)


def _positive(amounts: Tensor, name: str) -> Tensor:
    return amounts[INDEX[name]].clamp(min=0)


def tint_layer(amounts: Tensor, style: Tensor) -> Tensor:
    """Return the sum of all features' changes of tone, in mesh space."""
    fitted = weights()
    shares = dict(zip(NAMES, amounts, strict=True))
    shares["beard"] = _BEARD_SHADOW * _positive(amounts, "beard")
    bleach = _positive(amounts, "blond_hair") + _positive(amounts, "grey_hair")
    shares["thick_brows"] = (shares["thick_brows"] - _BROW_BLEACH * bleach).clamp(min=_PALEST_BROWS)
    tint = (torch.stack(list(shares.values())) @ fitted.tints.flatten(1)).view(1, 3, SIDE, SIDE)
    # The regression knows only the mean of many lipsticks, so each style adds its own shade.
    lipstick = amounts[INDEX["lipstick"]]
    shade = torch.tensor(_LIPSTICKS).index_select(0, style.long()).view(1, 3, 1, 1)
    paint = lipstick.clamp(min=0) * shade - lipstick.clamp(max=0) * _colour(_LIPSTICK_REMOVAL)
    return tint + paint * stretch(Parts(*fitted.parts.split(1, dim=1)).lips, (SIDE, SIDE))


def tinted(picture: Tensor, maps: Maps, tint: Tensor, amounts: Tensor) -> Tensor:
    change = F.grid_sample(tint, maps.coordinates, align_corners=False) * (1 - maps.hair)
    wrinkles = _positive(amounts, "wrinkles") * maps.textures[:, :1]
    return from_tones(to_tones(picture) + change + wrinkles * _colour((0.95, 1, 1)))


def with_facial_hair(picture: Tensor, maps: Maps, face: Face, amounts: Tensor) -> Tensor:
    """The hairs have the colour of the eyebrows, and lie in the same light as the skin."""
    _, beard, moustache = maps.textures.split(1, dim=1)
    hairs = _positive(amounts, "beard") * beard + _positive(amounts, "moustache") * moustache
    light = (luma(picture) + 1.1) / (luma(face.skin_colour) + 1.1)
    brow = face.brow_colour.lerp(luma(face.brow_colour).expand(-1, 3, -1, -1), 0.35)
    colour = 0.62 * (brow + 1) * light - 1
    return colour + (picture - colour) * (-1.5 * hairs).exp()


def relit(picture: Tensor, maps: Maps, amounts: Tensor) -> Tensor:
    """Change the background's brightness, the exposure and the white balance."""
    background = 0.45 * amounts[INDEX["background"]] * (1 - maps.person)
    exposure = 0.3 * amounts[INDEX["exposure"]]
    warmth = amounts[INDEX["warmth"]] * _colour((0.11, 0.01, -0.13))
    return from_tones(to_tones(picture) + background + exposure + warmth)
