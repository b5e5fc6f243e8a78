"""Telling a genuine change from one that only fools the classifier.

The rule is the same for every example and knows nothing of how it was made. A genuine example
has its label, keeps it in views that no sampler uses, and is about as realistic as the original.
"""

import io

import torch
from PIL import Image
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.pixels import to_image, to_tensor
from xaidiff._methods.problem import Denoise
from xaidiff._results import Verdict

_BLUR = 0.8  # pixels
_BLUR_SIDE = 64  # smaller images get less, or real ones would lose their label too
_JPEG_QUALITY = 40
_TURN = 5  # degrees
_CLEANING_SIGMA = 0.2
_FEWEST_SURVIVED = 4
_LARGEST_RISE = 1.0  # bits/dim
_RISE_A_LEVEL = 0.1  # a large edit may cost more: one real digit takes more bits than another
_FAINT = 1.0  # grey levels; a fainter edit gets only that allowance, or pixel patterns would pass


def _jpeg(image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return Image.open(buffer)


def _turned(image: Image.Image, degrees: float) -> Image.Image:
    """Turned, and enlarged enough to leave no empty corner."""
    side, margin = image.width, 0.04 * image.width
    box = (margin, margin, side - margin, side - margin)
    turned = image.rotate(degrees, Image.Resampling.BILINEAR)
    return turned.resize(image.size, Image.Resampling.BILINEAR, box)


def unseen_views(denoise: Denoise, x: Tensor) -> Tensor:
    """One image blurred, compressed, turned each way, and noised then cleaned by the prior."""
    image = to_image(x)
    edited = (_jpeg(image), _turned(image, _TURN), _turned(image, -_TURN))
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(1)).to(x.device)
    cleaned = denoise((x + _CLEANING_SIGMA * noise)[None], x.new_tensor([_CLEANING_SIGMA]))[0]
    blurred = blur(x, _BLUR * min(1, image.width / _BLUR_SIDE) ** 0.5)
    views = [blurred, *(to_tensor(view).to(x.device) for view in edited), cleaned]
    return torch.stack(views).clamp(-1, 1)


def judge_example(
    valid: bool, survived: list[bool], rise: float, moved: float, aim: str
) -> Verdict:
    """`survived` has one entry a view. `rise` (bits/dim) and `moved` (grey levels) are from the
    original.
    """
    if not valid:
        return Verdict(False, f"The search failed: the classifier does not say “{aim}”.")
    count = f"{sum(survived)} of {len(survived)} checks (blur, JPEG, turns, denoising)"
    faults = []
    if sum(survived) < _FEWEST_SURVIVED:
        faults.append(f"its label survives {count}")
    if rise > max(_LARGEST_RISE * (moved >= _FAINT), _RISE_A_LEVEL * moved):
        cost = f"it is {rise:.2f} bits/dim less realistic than the original"
        faults.append(cost if moved >= _FAINT else f"{cost} for a barely visible change")
    if faults:
        return Verdict(False, f"It only fools the classifier: {', and '.join(faults)}.")
    realism = f"it is realistic ({rise:+.2f} bits/dim)"
    return Verdict(True, f"A genuine change: its label survives {count}, and {realism}.")
