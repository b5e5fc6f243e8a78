"""Two steps of the code that edits a photo of a face: dyeing the hair, and drawing bangs.

A dye keeps the hair's own pattern of light and shade, and replaces its colour. That pattern is the
*shade*: a pixel's log brightness, in standard deviations from the hair's mean. Bangs are a stored
texture that is stretched over the forehead, coloured like the person's hair, and dyed with it.

Both steps take a picture (1, 3, height, width) with colours in -1..1, and these arguments:

- `amounts`: how far the edit moves each named feature, such as `blond_hair`. 1 is a clear change.
- `canvas`: its `places` say where the picture's pixels lie in the *face frame*, which runs from -1
  to 1 across the face detector's square, with y down. A *field* is a small image over that frame.
- `maps`: the *mattes* (soft masks) of the hair and the person, at those pixels.
- `face`: the face's landmarks (`points`) and colours, and its *portrait*, which is the photo as a
  field of `PORTRAIT_SIDE` pixels.
- `around`: what is known of the hair. `hair_colour` is its mean colour, and `hair_level` and
  `hair_spread` are the mean and the standard deviation of its log brightness. Three images cover -2
  to 2 (`WIDE_SPAN`) of the face frame: `hair_cover` is the hair's coarse matte, `local_hair` has
  the colour of the nearest hair, and `hair_shadow` is where dark hair would cast a shadow.

`NAMES` lists the features in the order of the amounts, and `INDEX` maps a name to its position.
`positive_amount` returns one feature's amount, or 0 if that amount is negative.

`sample(image, places, span)` interpolates an image that covers -span to span (by default `SPAN`,
which is 1.25) at `places`, a grid of (x, y). `pixel_grid(side, span)` is such a grid for the pixels
of a square image. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is
b. `luma` gives each pixel's brightness. `per_channel(x, rgb)` turns three numbers into a colour
that broadcasts over `x`.

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of their parameters.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, apply_affine, invert_affine
from xaidiff.faces.face import Face, Surroundings, log_brightness
from xaidiff.faces.features import INDEX, NAMES, positive_amount
from xaidiff.faces.fields import (
    SPAN,
    Ramp,
    as_places,
    fixed_noise,
    pixel_grid,
    sample,
    smoothstep,
    split_xy,
)
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SPAN
from xaidiff.faces.redrawing import editor_share
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma, per_channel
from xaidiff.images.resizing import resize_antialiased

_CHEEK_LANDMARKS = [50, 101, 205, 280, 330, 425]  # three on the left, then three on the right


@dataclass(frozen=True)
class DyeConfig:
    """Settings for dyeing. A `Ramp` is the two inputs at which a soft step is 0 and 1."""

    # The shade is softly limited to plus or minus this value.
    shade_range: float = 2.6
    # The shade by which the hair is darker at its edge.
    edge_darkening: float = 0.8
    # The share of a highlight that is removed at the hair's edge.
    edge_highlight_removal: float = 0.6
    # For a pixel at the hair's edge, take its log brightness minus that of the nearby hair. At the
    # first value the pixel is hair, and at the second it is skin or background showing through.
    show_through_ramp: Ramp = (0.2, 1.3)
    # The share of the dye that is withheld from a pixel that shows through.
    show_through_sparing: float = 0.85
    # The amount from which nothing of the hair's old colour is left.
    full_cover: float = 0.8
    # The amount of dark dye that matches an amount of -1 of blond hair.
    dark_for_less_blond: float = 0.75
    # The share of red, green and blue that the shadow of dark hair takes away.
    shadow_colour: tuple[float, float, float] = (0.42, 0.48, 0.5)
    # The contrast of the drawn strands, in units of shade.
    strand_contrast: float = 0.3
    # The distance between two taps of the blur that makes the strands, in the face frame.
    strand_step: float = 0.009
    # The side of the field of the hair's direction, in pixels.
    direction_side: int = 80


@dataclass(frozen=True)
class BangsConfig:
    """Settings for placing and lighting bangs."""

    # The bangs begin at the *crown*. This is its height above the top of the forehead, in the face
    # frame.
    crown_height: float = 0.42
    # Half the texture's width, as a share of the distance between the temples.
    half_width: float = 0.56
    # Half the texture's length at an amount of 1, as a share of the distance from the crown to the
    # eyebrows.
    half_length: float = 0.585
    # The bangs' length at an amount of 0, as a share of their length at an amount of 1.
    shortest: float = 0.58
    # The weight of the texture's own shading.
    texture_contrast: float = 0.55
    # The shade that is added at the bangs' right edge is
    # side_light * (the right cheek's brightness - the left cheek's brightness).
    side_light: float = 1.2
    # The share of the light that their shadow takes from the forehead.
    shadow_strength: float = 0.42


DYE = DyeConfig()
BANGS = BangsConfig()


class Dye(NamedTuple):
    """One hair colour. Its brightness, from 0 to 1, is

    sigmoid(logit(brightness) + slope * (amount - 1) + contrast * shade).
    """

    brightness: float
    slope: float  # positive for a bleach, and negative for a dark dye
    contrast: float
    # The factors on red, green and blue in dark hair; they fade to 1 in highlights.
    gains: tuple[float, float, float]


_DYES = {
    "blond_hair": Dye(brightness=0.6, slope=0.8, contrast=0.68, gains=(1.27, 0.955, 0.59)),
    "grey_hair": Dye(brightness=0.45, slope=0.9, contrast=0.72, gains=(1.08, 0.99, 0.91)),
    "dark_hair": Dye(brightness=0.16, slope=-1.3, contrast=0.7, gains=(1.28, 0.92, 0.72)),
}


def _hair_direction(face: Face) -> Tensor:
    """Return a field of unit vectors (x, y) along the hair, from the structure tensor."""
    side = DYE.direction_side
    brightness = resize_antialiased(log_brightness(face.portrait), (2 * side, 2 * side))
    dx = brightness.roll(1, 3) - brightness.roll(-1, 3)
    dy = brightness.roll(1, 2) - brightness.roll(-1, 2)
    # This is (cos 2θ, sin 2θ) of the gradient's angle θ. Doubling the angle makes opposite
    # gradients agree, and the division makes strong edges count no more than strands.
    doubled = torch.cat([dx**2 - dy**2, 2 * dx * dy], 1) / (dx**2 + dy**2 + 0.01)
    doubled = blur(resize_antialiased(doubled, (side, side)), 2)
    # Where no direction is to be seen, this bias makes the hair hang down.
    cos_doubled, sin_doubled = F.normalize(doubled + per_channel(doubled, (0.02, 0)), dim=1).unbind(
        1
    )
    # The half-angle formulas give θ again, and the hair runs at a right angle to it.
    cos = ((1 + cos_doubled) / 2).clamp(min=0).sqrt()
    sin = torch.where(sin_doubled < 0, -1.0, 1.0) * ((1 - cos_doubled) / 2).clamp(min=0).sqrt()
    return torch.stack([-sin, cos], 1)


def strands(face: Face) -> Tensor:
    """Return a field of fine strands: noise that is blurred along the hair, with a variance of 1.

    Dark hair has too little texture of its own to stay convincing once it is bleached.
    """
    # Standard normal noise that is the same in every call.
    noise = fixed_noise(1, 1, PORTRAIT_SIDE, PORTRAIT_SIDE)
    places = pixel_grid(PORTRAIT_SIDE)
    step = DYE.strand_step * as_places(sample(_hair_direction(face), places, mode="nearest"))
    offsets = torch.arange(-1.5, 2.0).view(-1, 1, 1, 1)
    for spacing in (1, 4):  # two passes of four taps make one blur of sixteen
        taps = (places + spacing * offsets * step).flatten(0, 1)[None]
        noise = sample(noise, taps).view(1, -1, PORTRAIT_SIDE, PORTRAIT_SIDE).mean(1, keepdim=True)
    border_fade = smoothstep(places.abs().amax(3), SPAN, 1.1)
    return noise / noise.square().mean().sqrt() * border_fade


def _dye_colour(hair: Tensor, shade: Tensor, face: Face, amounts: Tensor) -> Tensor:
    """Return the new colour of hair that has this colour and this shade, after each dye in turn."""
    result = hair / 2 + 0.5  # from 0 to 1
    # The hair is about as colourful as the photo's light makes the skin.
    red, _, blue = (face.skin_colour + 1).unbind(1)
    saturation = (0.45 + 2.0 * (red - blue) / (red + 1e-3)).clamp(0.8, 1.35)
    for name, dye in _DYES.items():
        amount = positive_amount(amounts, name)
        logit = math.log(dye.brightness / (1 - dye.brightness)) + dye.slope * (amount - 1)
        brightness = (logit + dye.contrast * shade).sigmoid()
        hue = saturation * (per_channel(hair, dye.gains) - 1)
        colour = brightness * (1 + hue * (1 - brightness**1.6))  # the hue fades in highlights
        # A bleach darkens nothing, and a dark dye lightens nothing.
        old_over_new = (luma(result) + 1e-3) / (luma(colour) + 1e-3)
        gain = old_over_new.clamp(min=1) if dye.slope > 0 else old_over_new.clamp(max=1)
        alpha = (amount / DYE.full_cover).clamp(max=1)
        result = result + alpha * (colour * gain - result)
    return 2 * result - 1


def dye_hair(
    picture: Tensor,
    canvas: Canvas,
    maps: Maps,
    face: Face,
    around: Surroundings,
    strands: Tensor,
    amounts: Tensor,
) -> Tensor:
    """Give the hair a new colour. `strands` is the field from the function of that name."""
    # `depth` is 0 at the hair's edge, and 1 well inside it.
    nearby_hair, depth = sample(around.local_hair, canvas.places, WIDE_SPAN).split(3, dim=1)
    at_edge = 1 - depth
    # At the edge a pixel is a mixture, and only the hair's share of it is dyed.
    hair = nearby_hair + maps.hair * (picture - nearby_hair)

    shade = (log_brightness(hair) - around.hair_level) / around.hair_spread
    # A bright pixel at the edge is no highlight: it is the skin or the background showing through.
    shade = shade - at_edge * (DYE.edge_highlight_removal * shade.clamp(min=0) + DYE.edge_darkening)
    shade = DYE.shade_range * (shade / DYE.shade_range).tanh()
    # The edge has the least texture of its own, so it gets the most of the drawn strands.
    shade = shade + DYE.strand_contrast * (1.9 - 0.9 * depth) * sample(strands, canvas.places)

    excess_brightness = log_brightness(picture) - log_brightness(nearby_hair)
    shows_through = smoothstep(excess_brightness, *DYE.show_through_ramp)
    alpha = maps.hair * (1 - DYE.show_through_sparing * at_edge * shows_through)

    # Near the face, a neural network in `redrawing` makes hair less blond. Further out, the dark
    # dye does that job. `editor_share` is the network's share of it at each pixel.
    extra_dark = -DYE.dark_for_less_blond * amounts[INDEX["blond_hair"]].clamp(max=0)
    alpha = alpha * (1 - extra_dark.sign() * editor_share(canvas.places))
    is_dark_dye = torch.tensor([float(name == "dark_hair") for name in NAMES])
    new_hair = _dye_colour(hair, shade, face, amounts + extra_dark * is_dark_dye)
    result = picture + alpha * (new_hair - hair)

    # Blond strands beside the face look like skin, and the matte misses them. Dark hair would cast
    # a shadow on whatever lies there, so drawing that shadow also darkens the missed strands.
    darkness = (amounts[INDEX["dark_hair"]] / DYE.full_cover).clamp(0, 1)
    shadow = darkness * (1 - alpha) * sample(around.hair_shadow, canvas.places, WIDE_SPAN)
    return (result + 1) * (1 - shadow * per_channel(picture, DYE.shadow_colour)) - 1


def _bangs_placement(points: Tensor, amount: Tensor) -> Tensor:
    """Return the affine map, as a (3, 2) matrix, from -1..1 across the bangs to the face frame."""
    brows = points[[*landmarks.LEFT_BROW, *landmarks.RIGHT_BROW]].mean(0)
    top = points[landmarks.FOREHEAD_TOP]
    crown_x = (top[0] + points[landmarks.OUTLINE, 0].mean()) / 2
    crown = torch.stack([crown_x, top[1] - BANGS.crown_height])
    length = BANGS.shortest + (1 - BANGS.shortest) * amount
    x_axis = (points[landmarks.RIGHT_TEMPLE] - points[landmarks.LEFT_TEMPLE]) * BANGS.half_width
    y_axis = (brows - crown) * length * BANGS.half_length
    return torch.stack([x_axis, y_axis, crown + y_axis])


def add_bangs(
    picture: Tensor,
    canvas: Canvas,
    maps: Maps,
    face: Face,
    around: Surroundings,
    fringe: Tensor,
    amounts: Tensor,
) -> Tensor:
    """Draw bangs over the forehead. A larger amount makes them longer.

    `fringe` is their texture, whose channels are the alpha, the shading and the cast shadow.
    """
    points = face.points[:, :2]
    to_texture = invert_affine(_bangs_placement(points, amounts[INDEX["bangs"]]))
    in_texture = apply_affine(canvas.places, to_texture)
    alpha, shading, shadow = F.grid_sample(fringe, in_texture, align_corners=False).split(1, dim=1)
    x, y = split_xy(in_texture)  # y is -1 at the crown

    # The bangs grow out of the photo's own hair, so their roots fade into it.
    own_hair = sample(blur(around.hair_cover, 2), canvas.places, WIDE_SPAN)
    under_own_hair = smoothstep(own_hair, 0.55, 1) * smoothstep(y - x**2, 0.2, -0.4)
    visibility = maps.person * (1 - under_own_hair) * smoothstep(y, -1, -0.75)

    # The bangs have a curved band of sheen and darker sides, and are lit from the brighter cheek's
    # side.
    cheeks = luma(sample(face.portrait, points[None, None, _CHEEK_LANDMARKS])).flatten()
    light_from_right = cheeks[3:].mean() - cheeks[:3].mean()
    sheen = 0.8 * smoothstep((y + 0.15 - 0.35 * x**2).abs(), 0.5, 0) - 0.5 - 0.5 * x**2
    shade = BANGS.texture_contrast * shading + sheen + BANGS.side_light * light_from_right * x
    nearby_hair, _ = sample(around.local_hair, canvas.places, WIDE_SPAN).split(3, dim=1)
    colour = ((nearby_hair + around.hair_colour) / 2 + 1) * (0.5 * shade).exp() - 1
    colour = _dye_colour(colour.clamp(max=1), shade, face, amounts)

    darkening = BANGS.shadow_strength * shadow * visibility * (1 - maps.hair)
    shadowed = (picture + 1) * (1 - darkening) - 1
    return shadowed + alpha * visibility * (colour - shadowed)
