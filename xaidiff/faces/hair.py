"""Dyeing the hair, and drawing bangs."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, inverse, transformed
from xaidiff.faces.face import Face, Surroundings, log_brightness
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import SPAN, fixed_noise, grid, ramp, read
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SPAN
from xaidiff.faces.redrawing import near_face
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma, per_channel
from xaidiff.images.resizing import stretch

_SHADE_RANGE = 2.6  # standard deviations, beyond which the hair's light and shade level off
_ROOTS = 0.8  # standard deviations by which the hair is darker at its edge
_STRANDS = 0.3  # the contrast of the drawn strands, in those standard deviations
_FULL_COVER = 0.8  # the amount from which nothing of the hair's old colour is left
_HAIR_SHADOW = (0.42, 0.48, 0.5)  # the share of each colour that it takes
_AS_DARK_DYE = 0.75  # the amount of it that matches an amount of -1 of blond hair
_CROWN = 0.42  # how far above the mesh's top the bangs begin, in the face's frame
_BANGS_WIDTH = 0.56  # of half a texture, over the distance between the temples
_BANGS_LENGTH = 0.585  # of half a texture, over the distance from the crown to the eyebrows
_SHORTEST = 0.58  # the length of bangs at an amount of 0
_CHEEKS = [50, 101, 205, 280, 330, 425]  # three points on the left, and three on the right
_FLOW_SIDE = 80
_STRAND_STEP = 0.009  # between two taps along the hair, in the face's frame


class Dye(NamedTuple):
    level: float  # the typical brightness at an amount of 1, from 0 to 1
    boldness: float  # how the logit of that brightness grows with the amount
    contrast: float  # how it varies with the hair's light and shade
    shadow: tuple[float, float, float]  # the colour's gains in the dark; highlights are white


_DYES = {
    "blond_hair": Dye(0.6, 0.8, 0.68, (1.27, 0.955, 0.59)),
    "grey_hair": Dye(0.45, 0.9, 0.72, (1.08, 0.99, 0.91)),
    "dark_hair": Dye(0.16, -1.3, 0.7, (1.28, 0.92, 0.72)),
}


def _flow(face: Face) -> Tensor:
    """Return the direction in which the hair runs, from the structure tensor."""
    bright = stretch(log_brightness(face.portrait), (2 * _FLOW_SIDE,) * 2)
    across, down = bright.roll(1, 3) - bright.roll(-1, 3), bright.roll(1, 2) - bright.roll(-1, 2)
    # Doubling the angle makes opposite gradients agree. Strong edges count no more than strands.
    doubled = torch.cat([across**2 - down**2, 2 * across * down], 1) / (across**2 + down**2 + 0.01)
    seen = blur(stretch(doubled, (_FLOW_SIDE,) * 2), 2)
    # Where nothing is to be seen, hair hangs down.
    cosine, sine = F.normalize(seen + per_channel(seen, (0.02, 0)), dim=1).unbind(1)
    side = torch.where(sine < 0, -1.0, 1.0)
    halved = ((1 + cosine) / 2).clamp(min=0).sqrt(), side * ((1 - cosine) / 2).clamp(min=0).sqrt()
    return torch.stack([-halved[1], halved[0]], 1)


def strands(face: Face) -> Tensor:
    """Return a field of fine strands: noise that is smeared along the hair.

    Dark hair has too little texture to stay convincing once it is bleached.
    """
    noise = fixed_noise(1, 1, PORTRAIT_SIDE, PORTRAIT_SIDE)
    places = grid(PORTRAIT_SIDE)
    along = _STRAND_STEP * read(_flow(face), places, mode="nearest").permute(0, 2, 3, 1)
    offsets = torch.arange(-1.5, 2.0).view(-1, 1, 1, 1)
    for spacing in (1, 4):  # two passes of four taps make one of sixteen
        taps = (places + spacing * offsets * along).flatten(0, 1)[None]
        noise = read(noise, taps).view(1, -1, PORTRAIT_SIDE, PORTRAIT_SIDE).mean(1, keepdim=True)
    return noise / noise.square().mean().sqrt() * ramp(places.abs().amax(3), SPAN, 1.1)


def _dyed(hair: Tensor, shade: Tensor, face: Face, amounts: Tensor) -> Tensor:
    """Return the new colour of hair whose light and shade is given, in standard deviations."""
    result = hair / 2 + 0.5
    # The hair is about as colourful as the photo's light makes the skin.
    red, _, blue = (face.skin_colour + 1).unbind(1)
    vividness = (0.45 + 2.0 * (red - blue) / (red + 1e-3)).clamp(0.8, 1.35)
    for name, dye in _DYES.items():
        amount = amounts[INDEX[name]].clamp(min=0)
        level = math.log(dye.level / (1 - dye.level)) + dye.boldness * (amount - 1)
        brightness = (level + dye.contrast * shade).sigmoid()
        hue = vividness * (per_channel(hair, dye.shadow) - 1)
        colour = brightness * (1 + hue * (1 - brightness**1.6))
        # Bleach darkens nothing, and dark dye lightens nothing.
        gain = (luma(result) + 1e-3) / (luma(colour) + 1e-3)
        limited = colour * (gain.clamp(min=1) if dye.boldness > 0 else gain.clamp(max=1))
        result = result + (amount / _FULL_COVER).clamp(max=1) * (limited - result)
    return 2 * result - 1


def dyed(
    picture: Tensor,
    canvas: Canvas,
    maps: Maps,
    face: Face,
    around: Surroundings,
    strands: Tensor,
    amounts: Tensor,
) -> Tensor:
    """Give the hair a new colour, and keep the pattern of its light and shade."""
    nearby, depth = read(around.local_hair, canvas.places, WIDE_SPAN).split(3, dim=1)
    # At the hair's edge a pixel is a mixture, and only the hair's share of it is dyed.
    hair = nearby + maps.hair * (picture - nearby)
    shade = (log_brightness(hair) - around.hair_level) / around.hair_spread
    # There, a bright pixel is no highlight: it is the skin or the background showing through.
    shade = shade - (1 - depth) * (0.6 * shade.clamp(min=0) + _ROOTS)
    shade = _SHADE_RANGE * (shade / _SHADE_RANGE).tanh()
    # The edge has the least texture of its own, so it gets the most of the drawn strands.
    shade = shade + _STRANDS * (1.9 - 0.9 * depth) * read(strands, canvas.places)
    showing_through = ramp(log_brightness(picture) - log_brightness(nearby), 0.2, 1.3)
    cover = maps.hair * (1 - 0.85 * (1 - depth) * showing_through)
    less_blond = -_AS_DARK_DYE * amounts[INDEX["blond_hair"]].clamp(max=0)
    cover = cover * (1 - less_blond.sign() * near_face(canvas.places))
    is_dark_dye = torch.tensor([float(name == "dark_hair") for name in NAMES])
    result = picture + cover * (_dyed(hair, shade, face, amounts + less_blond * is_dark_dye) - hair)

    # Blond strands beside the face look like skin, and the matte misses them. Dark hair would shade
    # whatever lies there, and that shadow also darkens them.
    darkness = (amounts[INDEX["dark_hair"]] / _FULL_COVER).clamp(0, 1)
    shadow = darkness * (1 - cover) * read(around.hair_shadow, canvas.places, WIDE_SPAN)
    return (result + 1) * (1 - shadow * per_channel(picture, _HAIR_SHADOW)) - 1


def with_bangs(
    picture: Tensor,
    canvas: Canvas,
    maps: Maps,
    face: Face,
    around: Surroundings,
    fringe: Tensor,
    amounts: Tensor,
) -> Tensor:
    """Comb bangs over the forehead, in the hair's colour. A larger amount makes them longer."""
    points = face.points[:, :2]
    brows, top = points[[*landmarks.LEFT_BROW, *landmarks.RIGHT_BROW]].mean(0), points[10]
    across = (points[landmarks.RIGHT_TEMPLE] - points[landmarks.LEFT_TEMPLE]) * _BANGS_WIDTH
    crown = torch.stack([(top[0] + points[landmarks.OUTLINE, 0].mean()) / 2, top[1] - _CROWN])
    length = _SHORTEST + (1 - _SHORTEST) * amounts[INDEX["bangs"]]
    down = (brows - crown) * length * _BANGS_LENGTH
    places = transformed(canvas.places, inverse(torch.stack([across, down, crown + down])))
    cover, shade, shadow = F.grid_sample(fringe, places, align_corners=False).split(1, dim=1)

    # They grow out of the photo's own hair, and lie in the light that falls on the forehead.
    x, y = places[:, None].unbind(-1)
    nearby, _ = read(around.local_hair, canvas.places, WIDE_SPAN).split(3, dim=1)
    own_hair = ramp(read(blur(around.hair_cover, 2), canvas.places, WIDE_SPAN), 0.55, 1)
    visible = maps.person * (1 - own_hair * ramp(y - x**2, 0.2, -0.4)) * ramp(y, -1, -0.75)
    cheeks = luma(read(face.portrait, points[None, None, _CHEEKS])).flatten()
    from_the_right = cheeks[3:].mean() - cheeks[:3].mean()
    sheen = 0.8 * ramp((y + 0.15 - 0.35 * x**2).abs(), 0.5, 0) - 0.5 - 0.5 * x**2
    shade = 0.55 * shade + sheen + 1.2 * from_the_right * x
    colour = ((nearby + around.hair_colour) / 2 + 1) * (0.5 * shade).exp() - 1
    shaded = (picture + 1) * (1 - 0.42 * shadow * visible * (1 - maps.hair)) - 1
    return shaded + cover * visible * (_dyed(colour.clamp(max=1), shade, face, amounts) - shaded)
