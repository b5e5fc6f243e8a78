"""The features that replace some of the photo's own detail, such as smoothing or shaving.

Each is a *retouch*: a field with the change of the three colours, and with the share of the photo's
finest detail that is lost. The retouches of several features are added up.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Canvas
from xaidiff.faces.face import Face, Surroundings
from xaidiff.faces.features import INDEX
from xaidiff.faces.fields import SPAN, grid, masked_blur, ramp, read
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SPAN
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma
from xaidiff.images.resizing import stretch

_PORES = 0.032  # the contrast up to which detail counts as the skin's texture, and is kept


class SkinRetouches(NamedTuple):
    """Each is the change for an amount of 1."""

    unfolded: Tensor  # without the folds of a smile
    smoothed: Tensor
    lined: Tensor  # with the skin's own lines deeper
    sharpened: Tensor


def skin_retouches(face: Face, around: Surroundings) -> SkinRetouches:
    portrait, masks = face.portrait, face.masks
    size, small = (PORTRAIT_SIDE, PORTRAIT_SIDE), stretch(portrait, masks.skin.shape[2:])
    places = grid(small.shape[2])
    bare = 1 - read(around.hair_cover, places, WIDE_SPAN)
    # Frames of eyeglasses and strands of hair are far darker than any fold, and are spared.
    usual = masked_blur(small, masks.skin + 1e-4, 8)
    is_skin = ramp((luma(small) + 1.1) / (luma(usual) + 1.1), 0.33, 0.52) * bare

    without_pores = portrait - _PORES * ((portrait - stretch(small, size)) / _PORES).tanh()

    def without(mask: Tensor, sigma: float) -> Tensor:
        """The change that leaves only the pores of the detail under this width."""
        smooth = stretch(masked_blur(small, mask + 1e-4, sigma), size)
        return stretch(mask, size) * (smooth - without_pores)

    skin = masks.skin * is_skin
    smoothed = without(skin, 3.0)
    soft = stretch(blur(small, 0.7), size)
    inside = stretch(ramp(places.abs().amax(3), SPAN, 1)[:, None], size)
    return SkinRetouches(
        unfolded=without(masks.cheeks * is_skin, 4.5),
        smoothed=smoothed,
        lined=-luma(smoothed).clamp(0, 0.05).expand_as(portrait),
        sharpened=inside * (portrait - soft),
    )


def skin_retouch(retouches: SkinRetouches, amounts: Tensor) -> Tensor:
    smile, wrinkles, make_up, age, sharpness = (
        amounts[INDEX[name]] for name in ("smile", "wrinkles", "make_up", "age", "sharpness")
    )
    unfolding = (0.8 * ramp(smile, 0, -1.2)).maximum(0.6 * ramp(age, 0, -1.4))
    smoothing = (-0.8 * wrinkles).clamp(min=0) + (0.2 * make_up).clamp(min=0)
    smoothing = (smoothing + (-0.35 * age).clamp(min=0)).clamp(max=0.9)
    # On the cheeks both act, and together they may not remove more than there is.
    unfolding = unfolding * (1 - 0.9 * smoothing)
    change = (
        unfolding * retouches.unfolded
        + smoothing * retouches.smoothed
        + (0.7 * wrinkles.clamp(min=0) + 0.4 * age.clamp(min=0)) * retouches.lined
        + sharpness * retouches.sharpened
    )
    return F.pad(change, (0, 0, 0, 0, 0, 1))


def retouched(picture: Tensor, canvas: Canvas, face: Face, retouch: Tensor) -> Tensor:
    both = read(torch.cat([retouch, face.portrait], 1), canvas.places)
    change, lost, coarse = both.split([3, 1, 3], dim=1)
    return picture + change - lost * (canvas.picture - coarse)
