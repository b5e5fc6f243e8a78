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

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Canvas, Maps
from xaidiff.faces.face import (
    MATTE,
    Face,
    Surroundings,
    fit_guided_filter,
    guided_matte,
    log_brightness,
)
from xaidiff.faces.fields import Ramp, masked_mean, pixel_grid, sample, smoothstep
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
    # more blue than red.
    density: tuple[float, float, float] = (0.25, 0.29, 0.31)
    # The brightness (0 to 1) of the darkest and the lightest skin that an edit may lead to.
    brightness_range: tuple[float, float] = (0.18, 0.84)
    chroma_floor: float = 0.06
    chroma_ramp: Ramp = (4.5, 2.5)
    dark_ramp: Ramp = (-1.2, -0.8)
    light_ramp: Ramp = (0.65, 0.4)
    matte_ramp: Ramp = (0.05, 0.85)


SKIN_TONE = SkinToneConfig()


def skin_tone_limits(face: Face) -> tuple[float, float]:
    """Return the lowest and the highest amount that keep this face's skin among real ones."""
    brightness = (luma(face.skin_colour) / 2 + 0.5).clamp(min=1e-3)
    density = luma(torch.tensor(SKIN_TONE.density).view(1, 3, 1, 1))
    darkest, lightest = SKIN_TONE.brightness_range
    lowest = (brightness / lightest).log() / density
    highest = (brightness / darkest).log() / density
    return min(float(lowest), 0.0), max(float(highest), 0.0)


def find_skin(wide: Tensor, face: Face, around: Surroundings) -> Tensor:
    """Return the skin's mask in the wide view, as the coefficients for `guided_matte`."""
    small = resize_antialiased(wide, (MATTE.side, MATTE.side))
    places = pixel_grid(MATTE.side, WIDE_SPAN)
    on_face = sample(face.masks.face, places)
    known = sample(face.masks.skin, places) * (1 - around.hair_cover) + 1e-9
    logs = (small / 2 + 0.5 + SKIN_TONE.chroma_floor).clamp(min=1e-3).log()
    chroma = torch.cat([logs[:, :1] - logs[:, 1:2], logs[:, 1:2] - logs[:, 2:]], 1)
    offset = chroma - masked_mean(chroma, known)
    spread = masked_mean(offset.square(), known).sqrt().clamp(min=0.04)
    distance = (offset / spread).norm(dim=1, keepdim=True)
    brightness = log_brightness(small) - masked_mean(log_brightness(small), known)
    like = (
        smoothstep(distance, *SKIN_TONE.chroma_ramp)
        * smoothstep(brightness, *SKIN_TONE.dark_ramp)
        * smoothstep(brightness, *SKIN_TONE.light_ramp)
    )
    person = smoothstep(guided_matte(around.person, small, places), 0.2, 0.7)
    skin = on_face.maximum(like * person) * (1 - around.hair_cover)
    return fit_guided_filter(small, skin)


@functools.cache
def _eyes_and_mouth() -> Tensor:
    """Return the mask of the eyeballs and the inside of the mouth, in mesh space."""
    face = MeanFace(face_weights().mean)
    return face.eyes(grow=0, sigma=0.008) + face.mouth(grow=0, sigma=0.006)


def change_skin_tone(canvas: Canvas, maps: Maps, face: Face, skin: Tensor, amount: float) -> Tensor:
    """Return the canvas's picture with another skin tone. `skin` comes from `find_skin`."""
    picture = canvas.picture
    matte = smoothstep(guided_matte(skin, picture, canvas.places), *SKIN_TONE.matte_ramp)
    matte = matte * (1 - F.grid_sample(_eyes_and_mouth(), maps.coordinates, align_corners=False))
    gain = (-amount * per_channel(picture, SKIN_TONE.density)).exp()
    if amount > 0:
        changed = (picture + 1) * gain - 1
    else:
        target = (face.skin_colour + 1) * gain - 1
        changed = from_tones(to_tones(picture) + to_tones(target) - to_tones(face.skin_colour))
    return limit_change(picture.lerp(changed, matte), canvas, face)
