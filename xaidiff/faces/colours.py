"""The steps of drawing an edit on a face photo that only recolour pixels.

They draw tints, lipstick, facial hair and the light.

An edit moves named *features* (make-up, a beard, and so on). `amounts` has one number for each,
where 0 is no change and 1 is a clear change, and `style` is the index of one of three shades of
lipstick.

A *tint* is an image that is added to the face's *tones*, which are about atanh(colour): on that
scale a change keeps the skin's texture and spares its highlights. Each feature's tint was fitted on
real faces, and is stored in *mesh space*, a UV map of the average human face.

Each step takes a picture (1, 3, height, width), with colours in -1..1, and returns a new one.
`face` holds the colours of the skin and the eyebrows, and a `colourfulness`, which is 0 for a
black-and-white photo and 1 for a colour photo. `maps` gives, at each of the picture's pixels, the
place in mesh space, the soft masks of the hair and the person, and the textures of wrinkles, a
beard and a moustache.

`NAMES` lists the features in the order of the amounts, and `INDEX` maps a name to its position.
`positive_amount` returns one feature's amount, or 0 if that amount is negative. `face_weights()`
returns the stored data, whose tints have a side of `SIDE` pixels. `luma` gives each pixel's
brightness. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b. A
`Ramp` is such a pair (a, b).

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of their parameters.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Maps
from xaidiff.faces.face import Face, mean_face_masks
from xaidiff.faces.features import INDEX, NAMES, positive_amount
from xaidiff.faces.fields import Ramp, smoothstep
from xaidiff.faces.mesh_space import SIDE, from_tones, to_tones
from xaidiff.faces.weights import face_weights
from xaidiff.images.pixels import luma

RGB = tuple[float, float, float]


@dataclass(frozen=True)
class ColourConfig:
    """Settings of the colour steps. *Redness* is the red tone minus the green tone."""

    # What an amount of 1 of lipstick adds to the lips' tones, in each style: red, rose and berry.
    lipsticks: tuple[RGB, ...] = ((-0.02, -0.42, -0.26), (0.03, -0.3, -0.1), (-0.16, -0.42, -0.2))
    # The lower limit of the skin's redness, which is used as a divisor.
    min_skin_redness: float = 0.1
    # Two values of (pixel's redness / skin's redness). Above the first, a pixel counts as a lip.
    # Below the second, it counts as a tooth.
    tooth_ramp: Ramp = (0.9, 0.4)
    # The redness of lips that have no lipstick, minus the redness of the skin.
    bare_lip_redness: float = 0.08
    # How removing lipstick changes the tones, for each unit of redness beyond that of bare lips.
    lipstick_removal: RGB = (-0.15, 0.55, 0.45)
    # The amount of `thick_brows` that an amount of 1 of blond or grey hair takes away, since light
    # hair goes with lighter eyebrows.
    brow_bleach: float = 0.35
    # The lowest amount of `thick_brows` that this bleaching may lead to.
    palest_brows: float = -0.9
    # The factor on the beard's fitted tint, which serves as a shadow under the drawn hairs.
    beard_shadow: float = 0.55
    # The strength of wrinkles in each channel.
    wrinkle_colour: RGB = (0.95, 1, 1)
    # The share by which facial hair is greyer than the eyebrows.
    beard_greyness: float = 0.35
    # The brightness of facial hair, as a share of the eyebrows' brightness.
    beard_brightness: float = 0.62
    # The greatest brightness of facial hair, as a share of the skin's brightness.
    max_beard_brightness: float = 0.3
    # The skin shows through by exp(-beard_density * amount * texture).
    beard_density: float = 1.5
    # What an amount of 1 of `background` adds to the background's tones.
    background_step: float = 0.45
    # What an amount of 1 of `exposure` adds to all tones.
    exposure_step: float = 0.3
    # What an amount of 1 of `warmth` adds to all tones.
    warmth_step: RGB = (0.11, 0.01, -0.13)


COLOURS = ColourConfig()


class _StoredTints(NamedTuple):
    features: Tensor  # the indices of the features that have a tint
    tints: Tensor  # their tints, one flat row for each
    lips: Tensor  # the lips' mask, in mesh space


def _as_colour(values: RGB) -> Tensor:
    return torch.tensor(values).view(1, 3, 1, 1)


@functools.cache
def _stored_tints() -> _StoredTints:
    with torch.inference_mode(False):  # cached tensors must be usable outside that mode too
        tints = face_weights().tints.flatten(1)
        features = tints.any(1).nonzero().flatten()
        return _StoredTints(features, tints[features], mean_face_masks().lips.clone())


def tint_layer(amounts: Tensor) -> Tensor:
    """Return the edit's whole tint, in mesh space: the features' tints, weighted by the amounts."""
    weights = dict(zip(NAMES, amounts, strict=True))
    weights["beard"] = COLOURS.beard_shadow * positive_amount(amounts, "beard")
    bleach = positive_amount(amounts, "blond_hair") + positive_amount(amounts, "grey_hair")
    brows = weights["thick_brows"] - COLOURS.brow_bleach * bleach
    weights["thick_brows"] = brows.clamp(min=COLOURS.palest_brows)
    stored = _stored_tints()
    tint = torch.stack(list(weights.values()))[stored.features] @ stored.tints
    return tint.view(1, 3, SIDE, SIDE)


def _lipstick_change(tones: Tensor, face: Face, amount: Tensor, style: Tensor) -> Tensor:
    """Return the change of tones that puts lipstick on or, for a negative amount, takes it off.

    This change is added to the lipstick's fitted tint, which is only the mean of many shades.
    """
    skin = to_tones(face.skin_colour)
    redness = tones[:, :1] - tones[:, 1:2]
    skin_redness = (skin[:, :1] - skin[:, 1:2]).clamp(min=COLOURS.min_skin_redness)

    # Teeth are told from lips by their colour, which a black-and-white photo does not have.
    is_tooth = face.colourfulness * smoothstep(redness / skin_redness, *COLOURS.tooth_ramp)
    shade = torch.tensor(COLOURS.lipsticks).index_select(0, style.long()).view(1, 3, 1, 1)
    putting_on = amount.clamp(min=0) * (1 - is_tooth) * shade

    excess_redness = (redness - skin_redness - COLOURS.bare_lip_redness).clamp(min=0)
    taking_off = amount.clamp(max=0) * excess_redness * _as_colour(COLOURS.lipstick_removal)
    return putting_on - taking_off


def apply_tint(
    picture: Tensor, maps: Maps, face: Face, tint: Tensor, amounts: Tensor, style: Tensor
) -> Tensor:
    """Add the `tint` from `tint_layer`, the lipstick and the wrinkles. The hair is spared."""
    tones = to_tones(picture)
    change = F.grid_sample(tint, maps.coordinates, align_corners=False)
    lips = F.grid_sample(_stored_tints().lips, maps.coordinates, align_corners=False)
    change = change + lips * _lipstick_change(tones, face, amounts[INDEX["lipstick"]], style)
    wrinkles = positive_amount(amounts, "wrinkles") * maps.textures[:, :1]
    wrinkles = wrinkles * _as_colour(COLOURS.wrinkle_colour)
    return from_tones(tones + change * (1 - maps.hair) + wrinkles)


def draw_facial_hair(picture: Tensor, maps: Maps, face: Face, amounts: Tensor) -> Tensor:
    """Draw the beard and the moustache, in the eyebrows' colour and in the light on the skin."""
    _, beard, moustache = maps.textures.split(1, dim=1)
    thickness = positive_amount(amounts, "beard") * beard
    thickness = thickness + positive_amount(amounts, "moustache") * moustache

    # Adding 1 puts black at 0, so that colours can be scaled. A further 0.1 keeps the ratio finite.
    lighting = (luma(picture) + 1.1) / (luma(face.skin_colour) + 1.1)
    grey_brows = luma(face.brow_colour).expand(-1, 3, -1, -1)
    brows = face.brow_colour.lerp(grey_brows, COLOURS.beard_greyness)
    brightest = COLOURS.max_beard_brightness * (face.skin_colour + 1)
    colour = (COLOURS.beard_brightness * (brows + 1)).minimum(brightest) * lighting - 1

    transparency = (-COLOURS.beard_density * thickness).exp()
    return colour + (picture - colour) * transparency


def adjust_lighting(picture: Tensor, maps: Maps, amounts: Tensor) -> Tensor:
    """Change the background's brightness, the exposure and the white balance."""
    background = COLOURS.background_step * amounts[INDEX["background"]] * (1 - maps.person)
    exposure = COLOURS.exposure_step * amounts[INDEX["exposure"]]
    warmth = amounts[INDEX["warmth"]] * _as_colour(COLOURS.warmth_step)
    return from_tones(to_tones(picture) + background + exposure + warmth)
