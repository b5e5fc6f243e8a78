"""Giving a broad part of the photo the colour that goes with the target.

Gradients recolour a large thing in patches, and the prior blurs what it repaints. So the colour
is changed first, along the photo's own edges and with its texture kept.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from xaidiff._images.blur import blur, blur_within
from xaidiff._methods.batches import mean_under, per_image
from xaidiff._methods.fast.diffusion import Start
from xaidiff._methods.fast.proposals.gradient import follow
from xaidiff._methods.fast.saliency import Saliency, usual
from xaidiff._methods.fast.scene import Candidate, Scene

NAME = "recolour"
_SIDE = 64  # regions are found at this size, which bounds the memory
_MARGIN = 0.92  # keeps black and white finite on the curve of `_stretched`
_MEDIAN = 0.36
_FLATTENING = 0.3  # lightening a dark thing multiplies its contrast; this much is taken back
_BY_COLOUR = 2.0  # the least log-odds that colour alone must be worth
_LEAST_SHARE = 1 / 3  # of the way; with less, the colour would get credit for the gradient's work
_STRONGEST = 1.3  # at strength 1, the thing has the label's usual colour
_MOST_HUE_OFF = 0.6  # taking away more of a hue gives its opposite: gold turns blue


class _Spread(NamedTuple):
    """How far the colour spreads from the tint's core."""

    reach: float  # pixels
    match: float  # the likeness to the core's colour that counts as full
    by_colour: float  # the weight of that likeness, against the tint's own strength
    tint: tuple[float, float]  # the strengths of tint at which the change starts, and is full


# A thing that has the label's colour stands out, and must lose all of it, or only its top turns
# dark. Without that colour it often matches the background, which must not be recoloured with it.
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


def _shift(x: Tensor, saliency: Saliency, on: bool) -> Tensor:
    """The shift that gives one photo's tinted thing its new colour."""
    tint, colour, spread = (
        saliency.tint,
        saliency.colours[int(on)],
        _SPREAD_ON if on else _SPREAD_OFF,
    )
    side, small = x.shape[-1], _resized(x, _SIDE)
    fitted = _sharpened(blur_within(_resized(tint, _SIDE), small, 7, 0.2))
    core = _between(fitted, 0.85, 1)
    # The tint also covers the background, so its fainter parts count more if they match its core.
    alike = blur_within(core, small, spread.reach, 0.15)
    alike = _between(alike / mean_under(core, alike).clamp(min=1e-6), 0, spread.match)
    region = _between(fitted, 0.5, 1).lerp(alike, spread.by_colour) * _between(fitted, *spread.tint)
    present = mean_under(core, _stretched(small))
    shift = _stretched(colour) - present - _FLATTENING * (_stretched(x) - present)
    return _resized(blur(region, 0.7), side) * shift


def _candidate(scene: Scene, label: int, saliency: Saliency) -> Candidate | None:
    x, on = scene.x, bool(scene.problem.goal.signs[0, label] > 0)
    shift = _shift(x, saliency, on) * (1 if scene.problem.mask is None else scene.problem.mask)
    lighter, most_hue = shift.mean(1, keepdim=True), _STRONGEST if on else _MOST_HUE_OFF

    def path(strengths: Tensor) -> Tensor:
        hue = per_image(strengths.clamp(max=most_hue)) * (shift - lighter)
        return _shifted(x, per_image(strengths) * lighter + hue)

    full = path(x.new_full((1,), 1 if on else _STRONGEST))
    margins, enough = scene.margins_of(full), scene.settings.log_odds / 2
    if scene.problem.goal.weakest(margins) >= enough:
        return Candidate(NAME, lambda strengths: scene.zoom.rough(path(strengths)), _STRONGEST)
    before, after = (float(each[0, label]) * (1 if on else -1) for each in (scene.margins, margins))
    if after - before < _LEAST_SHARE * (enough - before):
        return None
    # The gradient finishes the work, within what was recoloured. Other labels keep to their place.
    room = (2 * blur((shift != 0).float().amax(1, keepdim=True) * saliency.tint, 1)).clamp(max=1)
    others = {other: usual(scene, other) for other in scene.unmet}
    places = {other: each.mask for other, each in others.items() if each and each.compact}
    return scene.straight(NAME, follow(scene, Start(full, weight=0.7), places | {label: room}))


def propose(scene: Scene) -> list[Candidate]:
    found = (
        _candidate(scene, label, saliency)
        for label in scene.unmet
        if (saliency := usual(scene, label)) and saliency.colour_gain > _BY_COLOUR
    )
    return [replace(candidate, gentle=True) for candidate in found if candidate]
