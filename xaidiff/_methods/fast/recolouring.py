"""Giving a broad part of the photo the colour that goes with the target.

Gradients recolour a large thing in patches, and the prior blurs what it repaints. So the colour
is changed first, along the photo's own edges and with its texture kept.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._images.blur import blur, blur_within
from xaidiff._methods.batches import mean_under, per_image
from xaidiff._methods.fast.survey import Habit
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Margins, Problem
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._methods.views import random_views

_SIDE = 64  # regions are found at this size, which bounds the memory
_MARGIN = 0.92  # keeps black and white finite on the curve of `_stretched`
_MEDIAN = 0.36
_FLATTENING = 0.3  # lightening a dark thing multiplies its contrast; this much is taken back
_TRIALS, _STRONGEST = 7, 1.6  # at strength 1, the thing has the label's usual colour
_MOST_HUE_OFF = 0.6  # taking away more of a hue gives its opposite: gold turns blue


class _Spread(NamedTuple):
    """How far the dye runs from the tint's core."""

    reach: float  # pixels
    match: float  # the likeness to the core's colour that counts as full
    by_colour: float  # the weight of that likeness, against the tint's own strength
    tint: tuple[float, float]  # the strengths of tint at which dye starts, and is full


# A thing that has the label's colour stands out, and must lose all of it, or only its top turns
# dark. Without that colour it often matches the background, which must not be dyed with it.
_SPREAD_ON, _SPREAD_OFF = _Spread(20, 0.5, 0.5, (0.35, 0.85)), _Spread(40, 0.3, 0.85, (0.15, 0.4))


def _between(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _resized(x: Tensor, side: int) -> Tensor:
    return x if side == x.shape[-1] else F.interpolate(x, side, mode="bilinear")


def _stretched(x: Tensor) -> Tensor:
    """Pixel values on a scale where a shift keeps highlights and shadows from clipping."""
    return (_MARGIN * x).atanh()


def _shifted(x: Tensor, shift: Tensor) -> Tensor:
    return x.where(shift == 0, ((_stretched(x) + shift).tanh() / _MARGIN).clamp(-1, 1))


def _sharpened(tint: Tensor) -> Tensor:
    """Near 1 at its peak, and faint on half of the image, however widely the prior spread it."""
    tint = tint / tint.flatten().quantile(0.95).clamp(min=1e-6)
    return tint ** (math.log(_MEDIAN) / tint.median().clamp(_MEDIAN, 0.7).log())


def _dye(x: Tensor, habit: Habit, on: bool) -> tuple[Tensor, Tensor]:
    """The shift that gives one photo's tinted thing its new colour, and the room around it."""
    tint, colour, spread = habit.tint, habit.colours[int(on)], _SPREAD_ON if on else _SPREAD_OFF
    side, small = x.shape[-1], _resized(x, _SIDE)
    fitted = _sharpened(blur_within(_resized(tint, _SIDE), small, 7, 0.2))
    core = _between(fitted, 0.85, 1)
    # The tint also covers the background, so its fainter parts count more if they match its core.
    alike = blur_within(core, small, spread.reach, 0.15)
    alike = _between(alike / mean_under(core, alike).clamp(min=1e-6), 0, spread.match)
    region = _between(fitted, 0.5, 1).lerp(alike, spread.by_colour) * _between(fitted, *spread.tint)
    present = mean_under(core, _stretched(small))
    shift = _stretched(colour) - present - _FLATTENING * (_stretched(x) - present)
    room = blur(_between(fitted, 0.2, 0.35), 1)
    return _resized(blur(region, 0.7), side) * shift, _resized(room, side)


def recolour(
    margins: Margins, problem: Problem, photos: Tensor, label: int, habit: Habit, aims: Tensor
) -> tuple[Tensor, Tensor]:
    """`photos` dyed as far as each row's aim needs, and the room for later pushes.

    The rows share their image and goal.
    """
    x, side = problem.x[:1], problem.goal.signs[0, label]
    shift, room = _dye(x, habit, bool(side > 0))
    if problem.mask is not None:
        shift = shift * problem.mask
    lighter, most_hue = shift.mean(1, keepdim=True), _STRONGEST if side > 0 else _MOST_HUE_OFF

    def dyed(images: Tensor, strengths: Tensor) -> Tensor:
        hue = per_image(strengths.clamp(max=most_hue)) * (shift - lighter)
        return _shifted(images, per_image(strengths) * lighter + hue)

    strengths = torch.linspace(0, _STRONGEST, _TRIALS, device=x.device)
    trials = dyed(x, strengths)
    views = random_views(trials, 2, Noise([0] * _TRIALS, x.device), problem.mirror)
    odds = side * margins(views)[:, label].view(_TRIALS, -1).mean(1)
    best = odds.cummax(0).values
    # The strength at which the log-odds reach the aim.
    passed = ((aims[:, None] - best[:-1]) / best.diff().clamp(min=1e-6)).clamp(0, 1).sum(1)
    ratio = problem.lam / DEFAULT_LAM
    strength = (passed * strengths[1]).minimum(ratio**0.4) * ratio.clamp(max=1)
    return dyed(photos, strength), room
