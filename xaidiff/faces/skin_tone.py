"""Drawing a lighter or a darker skin on a photo of a face, with the ears and the neck.

An audit uses this to test whether a classifier's answer depends on the skin's tone. It is not one
of the named *features* that users can draw, and the search for a counterfactual never uses it. Only
the colour changes, so it tests that and nothing else that goes with ancestry.

The *amount* is signed: -1 is clearly lighter, and 1 is clearly darker. `face` is the analysed face,
`around` holds the soft masks of the person and the hair, and the *wide view* is an upright crop of
the head and shoulders. A `Canvas` is a picture with each pixel's place in the *face frame*, which
runs from -1 to 1 across the face detector's square, with y down. `Maps` give each pixel's place in
*mesh space*, which is a UV map of the mean face. Images are (1, channels, height, width), with
colours in -1..1. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
A `Ramp` is such a pair (a, b).
"""

import functools
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Canvas, Maps
from xaidiff.faces.colours import RGB
from xaidiff.faces.face import (
    MATTE,
    Face,
    Surroundings,
    fit_guided_filter,
    guided_matte,
    log_brightness,
)
from xaidiff.faces.fields import Ramp, masked_mean, pixel_grid, sample, smoothstep, split_xy
from xaidiff.faces.mean_face import MeanFace
from xaidiff.faces.mesh import WIDE_SPAN
from xaidiff.faces.mesh_space import from_tones, to_tones
from xaidiff.faces.renderer import limit_change
from xaidiff.faces.weights import face_weights
from xaidiff.images.pixels import luma, per_channel
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class SkinToneConfig:
    """Settings for finding the skin, and for changing its colour."""

    # An amount of 1 multiplies the skin's red, green and blue by exp(-density). Melanin absorbs
    # more blue than red, so darker skin is also more saturated.
    density: RGB = (0.21, 0.27, 0.31)
    # No channel of the skin's mean colour (0 to 1) is raised above this, the colour of pale skin.
    palest: RGB = (0.89, 0.75, 0.72)
    # The skin's mean brightness (0 to 1) is not lowered below this.
    darkest: float = 0.18

    # Added to a colour (0 to 1) before its logarithm is taken, so that shadows' noise has no hue.
    hue_floor: float = 0.06
    # The least standard deviation of the face's hue, which is two differences of such logarithms.
    min_hue_spread: float = 0.04
    # The distance from the face's hue, in standard deviations, at which a pixel is no skin, and at
    # which it is skin.
    hue_ramp: Ramp = (4.5, 2.5)
    # The same for a pixel's log brightness, minus the face's, on the dark and on the light side.
    shadow_ramp: Ramp = (-1.4, -0.9)
    highlight_ramp: Ramp = (0.9, 0.6)
    # The centre's y and the half-axes of the ellipse around the head, the ears and the neck.
    head_centre_y: float = 0.25
    head_radii: tuple[float, float] = (0.9, 1.25)
    # The shares of its radius over which the skin fades in. Further out, skin cannot be told from
    # clothes of its colour.
    head_ramp: Ramp = (1.45, 0.95)
    # The values of the person's mask, and of the skin's, that are taken as 0 and as 1.
    person_ramp: Ramp = (0.2, 0.7)
    skin_ramp: Ramp = (0.03, 0.92)


SKIN_TONE = SkinToneConfig()


def skin_tone_limits(face: Face) -> tuple[float, float]:
    """Return the lowest and the highest amount that keep this face's skin among real ones."""
    colour = (face.skin_colour / 2 + 0.5).clamp(min=1e-3)
    density = per_channel(colour, SKIN_TONE.density)
    lowest = ((colour / per_channel(colour, SKIN_TONE.palest)).log() / density).max()
    highest = (luma(colour) / SKIN_TONE.darkest).log() / density.mean()
    return min(float(lowest), 0.0), max(float(highest), 0.0)


def _has_colour_of(picture: Tensor, known: Tensor) -> Tensor:
    """Return a soft mask of the pixels whose colour is like that under the mask `known`."""
    logs = (picture.clamp(min=-1) / 2 + 0.5 + SKIN_TONE.hue_floor).log()
    hue = logs[:, :2] - logs[:, 1:]  # log(red / green) and log(green / blue)
    offset = hue - masked_mean(hue, known)
    spread = masked_mean(offset.square(), known).sqrt().clamp(min=SKIN_TONE.min_hue_spread)
    has_hue = smoothstep((offset / spread).norm(dim=1, keepdim=True), *SKIN_TONE.hue_ramp)
    brightness = log_brightness(picture)
    brightness = brightness - masked_mean(brightness, known)
    is_light_enough = smoothstep(brightness, *SKIN_TONE.shadow_ramp)
    return has_hue * is_light_enough * smoothstep(brightness, *SKIN_TONE.highlight_ramp)


def find_skin(wide: Tensor, face: Face, around: Surroundings) -> Tensor:
    """Return the skin's mask over the wide view, as the coefficients that `guided_matte` takes.

    The skin is the face, and whatever has its colour on the person near it, but not the hair.
    """
    small = resize_antialiased(wide, (MATTE.side, MATTE.side))
    places = pixel_grid(MATTE.side, WIDE_SPAN)
    off_hair = 1 - around.hair_cover
    has_colour = _has_colour_of(small, known=sample(face.masks.skin, places) * off_hair + 1e-9)
    person = smoothstep(guided_matte(around.person, small, places), *SKIN_TONE.person_ramp)
    skin = sample(face.masks.face, places).maximum(has_colour * person)
    return fit_guided_filter(small, skin * off_hair)


@functools.cache
def _eyes_and_mouth() -> Tensor:
    """Return the mask of the eyeballs and the inside of the mouth, in mesh space."""
    face = MeanFace(face_weights().mean)
    return face.eyes(grow=0, sigma=0.008) + face.mouth(grow=0, sigma=0.006)


def change_skin_tone(canvas: Canvas, maps: Maps, face: Face, skin: Tensor, amount: float) -> Tensor:
    """Return the canvas's picture with another skin tone. `skin` comes from `find_skin`."""
    picture = canvas.picture
    gain = (-amount * per_channel(picture, SKIN_TONE.density)).exp()
    if amount > 0:
        changed = (picture + 1) * gain - 1
    else:
        # A gain would clip the highlights. So the change that the gain makes to the mean colour is
        # added to the *tones*, which are about atanh(colour).
        colour = (face.skin_colour + 1) * gain - 1
        changed = from_tones(to_tones(picture) + to_tones(colour) - to_tones(face.skin_colour))

    x, y = split_xy(canvas.places)
    radius_x, radius_y = SKIN_TONE.head_radii
    radius = (x / radius_x).hypot((y - SKIN_TONE.head_centre_y) / radius_y)
    matte = smoothstep(guided_matte(skin, picture, canvas.places), *SKIN_TONE.skin_ramp)
    matte = matte * smoothstep(radius, *SKIN_TONE.head_ramp)
    matte = matte * (1 - F.grid_sample(_eyes_and_mouth(), maps.coordinates, align_corners=False))
    return limit_change(picture.lerp(changed, matte), canvas, face)
