"""The face renderer's step that smooths, deepens or sharpens the photo's own detail.

The face renderer draws edits on a photo of a face. An edit is made of *features*, which are named
changes such as `smile` or `age`. `amounts` has one number for each feature, where 0 is no change
and 1 is a clear change. For younger skin, make-up or less of a smile, the skin's folds are smoothed
away (on the cheeks, this is called *unfolding*). For older skin, they are deepened. The feature
`sharpness` acts on all fine detail.

Each such change is a *retouch*: a *field* (a small image laid over the face) with four channels.
Three are the change of colour, on the -1..1 scale. A large picture has detail that is too fine for
a field to hold, and the fourth channel is the share of that detail to remove. This share is 0 in
the retouches made here. The module `redrawing` sets it where its own retouches paint over
something, such as a beard. An edit's retouches are added up.

1. `skin_retouches` works out four basic changes, once for each face.
2. `mix_skin_retouches` mixes them for one edit.
3. `apply_retouch` applies a retouch to a picture of any size.

`face` holds the *portrait* (the photo as a field) and the masks of the face's parts. `around` holds
the hair's soft mask (`hair_cover`). A `canvas` holds the unedited `picture`, and the `places` at
which its pixels lie on the face. xaidiff's web page runs these steps in the browser as ONNX graphs,
and its JavaScript relies on the names of their parameters and fields.

Places are grids of (x, y), which run from -1 to 1 across the square that a face detector puts
around the face. A field covers -1.25 to 1.25 (`SPAN`), and the hair's mask covers -2 to 2
(`WIDE_SPAN`). `sample` interpolates such an image at some places, and `pixel_grid` gives the places
of a field's pixels. `masked_blur` blurs only the pixels under a soft mask. `smoothstep(x, a, b)` is
a soft step, which is 0 where x is a, and 1 where x is b. `luma` gives each pixel's brightness.
`INDEX` maps a feature's name to its position among the amounts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.canvas import Canvas
from xaidiff.faces.face import Face, Surroundings
from xaidiff.faces.features import INDEX
from xaidiff.faces.fields import SPAN, Ramp, masked_blur, pixel_grid, sample, smoothstep
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SPAN
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class SkinConfig:
    """Settings of the skin's retouches.

    Blurs are in pixels of the face's masks. A `Ramp` is the inputs at which a soft step is 0 and 1.
    """

    # The contrast up to which the finest detail counts as pores, which smoothing keeps.
    pore_contrast: float = 0.032
    # The blur that gives the local colour of the skin.
    local_colour_sigma: float = 8
    # The ratio (pixel's brightness / local skin's brightness) at which a pixel is not skin, and the
    # ratio at which it is skin. Frames of eyeglasses and strands of hair are far darker than any
    # fold, and so they are spared.
    skin_ramp: Ramp = (0.33, 0.52)
    # The blur that removes wrinkles.
    smoothing_sigma: float = 3.0
    # The blur that removes the folds of a smile.
    unfolding_sigma: float = 4.5
    # The blur of the unsharp mask.
    sharpening_sigma: float = 0.7
    # The most by which an existing line is darkened, on the -1..1 scale.
    max_line_depth: float = 0.05
    # The largest share of the cheeks' folds that a negative amount of `smile` removes. The ramp has
    # the amounts at which this removal begins, and at which it is complete.
    smile_unfolding: float = 0.8
    smile_unfolding_ramp: Ramp = (0, -1.2)
    # The same two settings for a negative amount of `age`.
    youth_unfolding: float = 0.6
    youth_unfolding_ramp: Ramp = (0, -1.4)
    # The smoothing for an amount of -1 of `wrinkles`.
    wrinkles_smoothing: float = 0.8
    # The smoothing for an amount of 1 of `make_up`.
    make_up_smoothing: float = 0.2
    # The smoothing for an amount of -1 of `age`.
    youth_smoothing: float = 0.35
    # The upper limit of the sum of those three smoothings.
    max_smoothing: float = 0.9
    # The deepening of lines for an amount of 1 of `wrinkles`.
    wrinkles_deepening: float = 0.7
    # The deepening of lines for an amount of 1 of `age`.
    age_deepening: float = 0.4


SKIN = SkinConfig()


class SkinRetouches(NamedTuple):
    """Four changes of colour at full strength, each a field with three channels."""

    unfolded: Tensor  # removes the folds of a smile from the cheeks
    smoothed: Tensor  # removes the wrinkles from all of the skin
    lined: Tensor  # deepens the skin's own lines
    sharpened: Tensor  # an unsharp mask, over the whole portrait


def skin_retouches(face: Face, around: Surroundings) -> SkinRetouches:
    """Work out the four basic changes for one face."""
    portrait = face.portrait
    masks = face.masks
    full_size = (PORTRAIT_SIDE, PORTRAIT_SIDE)
    small = resize_antialiased(portrait, masks.skin.shape[2:])
    places = pixel_grid(small.shape[2])

    local_colour = masked_blur(small, masks.skin + 1e-4, SKIN.local_colour_sigma)
    relative_brightness = (luma(small) + 1.1) / (luma(local_colour) + 1.1)  # black is at -1
    outside_hair = 1 - sample(around.hair_cover, places, WIDE_SPAN)
    is_skin = smoothstep(relative_brightness, *SKIN.skin_ramp) * outside_hair

    finest_detail = portrait - resize_antialiased(small, full_size)
    pores = SKIN.pore_contrast * (finest_detail / SKIN.pore_contrast).tanh()
    without_pores = portrait - pores

    def smoothing_change(mask: Tensor, sigma: float) -> Tensor:
        """Return the change that turns the portrait into its blur plus its pores, under a mask."""
        blurred = resize_antialiased(masked_blur(small, mask + 1e-4, sigma), full_size)
        return resize_antialiased(mask, full_size) * (blurred - without_pores)

    smoothed = smoothing_change(masks.skin * is_skin, SKIN.smoothing_sigma)
    softened = resize_antialiased(blur(small, SKIN.sharpening_sigma), full_size)
    border_fade = resize_antialiased(smoothstep(places.abs().amax(3), SPAN, 1)[:, None], full_size)
    return SkinRetouches(
        unfolded=smoothing_change(masks.cheeks * is_skin, SKIN.unfolding_sigma),
        smoothed=smoothed,
        # The lines are where smoothing would brighten the skin.
        lined=-luma(smoothed).clamp(0, SKIN.max_line_depth).expand_as(portrait),
        sharpened=border_fade * (portrait - softened),
    )


def mix_skin_retouches(retouches: SkinRetouches, amounts: Tensor) -> Tensor:
    """Mix the four basic changes into the retouch for one edit."""
    smile, wrinkles, make_up, age, sharpness = (
        amounts[INDEX[name]] for name in ("smile", "wrinkles", "make_up", "age", "sharpness")
    )
    smoothing = (
        (-SKIN.wrinkles_smoothing * wrinkles).clamp(min=0)
        + (SKIN.make_up_smoothing * make_up).clamp(min=0)
        + (-SKIN.youth_smoothing * age).clamp(min=0)
    ).clamp(max=SKIN.max_smoothing)
    unfolding = torch.maximum(
        SKIN.smile_unfolding * smoothstep(smile, *SKIN.smile_unfolding_ramp),
        SKIN.youth_unfolding * smoothstep(age, *SKIN.youth_unfolding_ramp),
    )
    # Smoothing and unfolding both act on the cheeks, and together they may not remove more detail
    # than there is.
    unfolding = unfolding * (1 - 0.9 * smoothing)
    deepening = SKIN.wrinkles_deepening * wrinkles.clamp(min=0)
    deepening = deepening + SKIN.age_deepening * age.clamp(min=0)
    change = (
        unfolding * retouches.unfolded
        + smoothing * retouches.smoothed
        + deepening * retouches.lined
        + sharpness * retouches.sharpened
    )
    return F.pad(change, (0, 0, 0, 0, 0, 1))  # the fourth channel is 0: no detail is lost


def apply_retouch(picture: Tensor, canvas: Canvas, face: Face, retouch: Tensor) -> Tensor:
    """Apply a retouch to a picture (1, 3, height, width)."""
    sampled = sample(torch.cat([retouch, face.portrait], 1), canvas.places)
    change, share_lost, portrait = sampled.split([3, 1, 3], dim=1)
    finest_detail = canvas.picture - portrait
    return picture + change - share_lost * finest_detail
