"""Telling a genuine change from one that only fools the classifier.

A genuine example has its label, keeps it in views that no sampler uses, costs the prior little more
than the original, and has no place that the judge of realism finds spoiled.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.pixels import VISIBLE, to_image, to_tensor
from xaidiff._images.resizing import resample
from xaidiff._methods.problem import Denoise
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._results import Verdict

_BLUR = 0.8  # pixels
_BLUR_SIDE = 64  # smaller images get less, or real ones would lose their label too
_JPEG_QUALITY = 40
_TURN = 5  # degrees
_CLEANING_SIGMA = 0.2
_FEWEST_SURVIVED = 4
_FRAGILE = 2  # from here to that, it may be a true but thin cue, such as wire frames
_LARGEST_RISE = 1.0  # bits/dim
_RISE_A_LEVEL = 0.1  # a large edit may cost more: one real digit takes more bits than another
_FAINT = 1.0  # grey levels; a fainter edit gets only that allowance, or pixel patterns would pass


def _jpeg(image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return Image.open(buffer)


def _turned(image: Image.Image, degrees: float) -> Image.Image:
    """Turned, and enlarged enough to leave no empty corner."""
    box = tuple(share * side for share in (0.04, 0.96) for side in image.size)
    turned = image.rotate(degrees, Image.Resampling.BILINEAR)
    return turned.resize(image.size, Image.Resampling.BILINEAR, box)  # type: ignore[arg-type]


def unseen_views(denoise: Denoise, x: Tensor, small: Tensor) -> Tensor:
    """One image blurred, compressed, turned each way, and noised then cleaned by the prior.

    `small` is the image at the prior's size.
    """
    image = to_image(x)
    edited = (_jpeg(image), _turned(image, _TURN), _turned(image, -_TURN))
    noise = torch.randn(small.shape, generator=torch.Generator().manual_seed(1)).to(x.device)
    cleaned = denoise((small + _CLEANING_SIGMA * noise)[None], x.new_tensor([_CLEANING_SIGMA]))[0]
    cleaned = x + resample(cleaned - small, x.shape[1:])
    blurred = blur(x, _BLUR * min(1, image.width / _BLUR_SIDE) ** 0.5)
    views = [blurred, *(to_tensor(view).to(x.device) for view in edited), cleaned]
    return torch.stack(views).clamp(-1, 1)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """About one example. Those that cost passes of a model are functions."""

    kind: str
    aim: str  # its label, in words
    lam: float
    valid: bool
    unchanged: bool  # from the image that it started from
    possible: bool  # whether this classifier can have such an example
    rise: float  # of the fidelity over the original's, in bits/dim; 0 if the prior cannot tell
    moved: float  # from the original, in grey levels
    boldest: float  # the largest change of a pixel, in grey levels
    damage: float | None  # of its worst patch, in log-odds; None without a judge of realism
    survived: Callable[[], list[bool]]  # whether its label does, in each view
    in_domain: Callable[[], bool]  # whether the original is like the prior's data
    by_texture: Callable[[], bool]  # whether its label rests on detail that the prior cannot see


def _no_change(facts: Facts) -> str | None:
    """Why there is no change of label to judge, if there is none."""
    does_not = f"the classifier does not say “{facts.aim}”"
    if not facts.possible:
        return "Unavailable: an attack needs the gradient, and this classifier has none."
    if facts.valid:
        return "Nothing changed: it had this label already." if facts.unchanged else None
    if facts.kind == "without_validity":
        return f"As expected: nothing pushed it, so {does_not}."
    if facts.lam < DEFAULT_LAM and facts.kind != "adversarial":
        return f"Not yet: at this λ {does_not}."
    return f"The search failed: {does_not}."


def _doubt(facts: Facts) -> str | None:
    """Why it cannot be called realistic, if it cannot."""
    if not facts.in_domain():
        return "the original is unlike the prior's data, so the prior cannot tell what is real"
    if facts.by_texture():
        return "it rests on detail finer than the prior can edit or judge, and may be a smear"
    spoiled = facts.damage is not None and facts.damage > 0
    return "one place in it looks spoiled" if spoiled else None


def judge_example(facts: Facts) -> Verdict:
    """The words before the reason's colon are its headline."""
    if reason := _no_change(facts):
        return Verdict(False, reason)
    survived, rise, moved = facts.survived(), facts.rise, facts.moved
    count = f"{sum(survived)} of {len(survived)} checks (blur, JPEG, turns, denoising)"
    faults = [f"its label survives {count}"] * (sum(survived) < _FEWEST_SURVIVED)
    if rise > max(_LARGEST_RISE * (moved >= _FAINT), _RISE_A_LEVEL * moved):
        cost = f"it is {rise:.2f} bits/dim less realistic than the original"
        faults.append(cost if moved >= _FAINT else f"{cost} for a barely visible change")
    elif moved < _FAINT and facts.boldest < VISIBLE and facts.kind != "affirmative":
        faults.append("the change is too faint to see")
    elif _FRAGILE <= sum(survived) < _FEWEST_SURVIVED:
        return Verdict(False, f"Judge it by eye: its label survives only {count}.")
    if faults:
        return Verdict(False, f"It only fools the classifier: {', and '.join(faults)}.")
    if doubt := _doubt(facts):
        return Verdict(False, f"Judge it by eye: its label survives {count}, but {doubt}.")
    if facts.damage is None:
        unjudged = "This model has no judge of realism, so look at it"
        return Verdict(True, f"A robust change: its label survives {count}. {unjudged}.")
    realism = f"it is realistic ({rise:+.2f} bits/dim)"
    return Verdict(True, f"A genuine change: its label survives {count}, and {realism}.")
