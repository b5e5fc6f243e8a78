"""Telling a robust change from one that is too far, or only fools the classifier.

It says nothing of looks.
"""

import io
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import VISIBLE, luma, to_image, to_tensor
from xaidiff.models.on_device import Models
from xaidiff.results import CHECKS, Verdict
from xaidiff.utils.words import WORDS


@dataclass(frozen=True)
class VerdictConfig:
    jpeg_quality: int = 40
    # checks survived; a true but thin cue can be fragile
    genuine_from: int = 4
    fragile_from: int = 2
    # bits/dim; attacks cost over 0.5 a level, edits under 0.15
    rise_per_level: float = 0.25
    free_rise: float = 0.05
    # grey levels of mean change, under which a change must be bold somewhere
    faint_change: float = 1.0


VERDICT = VerdictConfig()


_BLUR, _BLUR_SIDE = 0.8, 64  # pixels; smaller images get less, or real ones would fail too
_COS, _SIN = 0.9165, 0.0802  # a turn by 5°, times 0.92 so that no corner is empty
_CLEANING_SIGMA = 0.1


def checked_views(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """One image blurred, turned each way, and noised then denoised. No method sees these."""
    turns = x.new_tensor([[[_COS, -sin, 0], [sin, _COS, 0]] for sin in (_SIN, -_SIN)])
    grid = F.affine_grid(turns, [2, *x.shape[1:]], align_corners=False)
    turned = F.grid_sample(x.expand(2, -1, -1, -1), grid, align_corners=False)
    cleaned = models.denoise_fine(x + _CLEANING_SIGMA * noise, x.new_full((1,), _CLEANING_SIGMA))
    blurred = blur(x, _BLUR * min(1, x.shape[-1] / _BLUR_SIDE) ** 0.5)
    return torch.cat([blurred, turned, cleaned]).clamp(-1, 1)


def views_in_any_colour(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """`checked_views`, also of a grey image under a prior of colour images."""
    views = checked_views(models, x.expand(-1, models.prior.channels, -1, -1), noise)
    return luma(views) if x.shape[1] == 1 else views


def compressed(x: Tensor) -> Tensor:
    """The fifth check."""
    to_image(x[0]).save(buffer := io.BytesIO(), "JPEG", quality=VERDICT.jpeg_quality)
    return to_tensor(Image.open(buffer))[None].to(x.device)


def verdict(kind: str, why: str = "why", survived: int | None = None, **values: str) -> Verdict:
    words = WORDS["verdicts"][kind]
    reason = words[why].format(survived=survived, checks=CHECKS, **values)
    return Verdict(kind == "genuine", f"{words['title']}: {reason}", kind, survived)


class Change(NamedTuple):
    """What was measured of a change that has won its label."""

    survived: int  # of the checks
    rise: float  # of the fidelity, in bits/dim
    moved: float  # the pixels' mean change, in grey levels
    boldest: float  # their largest change
    is_too_far: bool = False
    is_visible_shape: bool = False


def verdict_on_change(change: Change) -> Verdict:
    survived, rise, moved, boldest = change.survived, change.rise, change.moved, change.boldest
    if change.is_too_far:
        return verdict("too_far", "why", survived)
    if survived < VERDICT.fragile_from:
        return verdict("fools", "why", survived)
    # A thing that the prior has never seen, such as a half-faded ball, is unlikely but no noise.
    if rise > VERDICT.free_rise + VERDICT.rise_per_level * moved and not change.is_visible_shape:
        return verdict("fools", "why_rise", survived, rise=f"{rise:.2f}", moved=f"{moved:.1f}")
    if moved < VERDICT.faint_change and boldest < VISIBLE:
        return verdict("fools", "why_faint", survived, boldest=f"{boldest:.0f}")
    return verdict("genuine" if survived >= VERDICT.genuine_from else "fragile", "why", survived)
