"""Editing a small copy of a large image, and enlarging only the edit.

With x and z the image and its edit at a model's size, X the image itself and S an enlarger, the
large edit is Z = S(z) + K (X - S(x)). K is how much of x's texture is still there in z: 1 where
nothing changed, the gain under a tint, and 0 under paint.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, quantise
from xaidiff.images.resizing import resample

# (images, a map of where detail is needed) -> images twice as high and wide
Upscaler = Callable[[Tensor, Tensor], Tensor]

_LARGEST_DOUBLED = 256  # pixels a side; from there on, S is interpolation
_FLAT = 1.5 * GREY_LEVEL  # a texture fainter than this counts as none
_BOLD = 6 * GREY_LEVEL  # from half of this change, the enlarger begins to draw
_LARGEST_GAIN = 2.0


def shrink(large: Tensor, side: int) -> Tensor:
    """As a photo is framed for a prior: with Lanczos, to 8 bits."""
    return large if large.shape[-2:] == (side, side) else quantise(resample(large, (side, side)))


def texture_kept(x: Tensor, z: Tensor) -> Tensor:
    """K: the local regression of z's texture on x's, times the share that this explains."""
    old, new = (each - blur(each, 1) for each in (x, z))
    before, after, shared = (
        blur((a * b).mean(1, keepdim=True), 1.5) + _FLAT**2
        for a, b in ((old, old), (new, new), (old, new))
    )
    return (shared / before).clamp(0, _LARGEST_GAIN) * shared.square() / (before * after)


@dataclass(frozen=True)
class Zoom:
    """One image at two sizes. Its methods pass on images that are already large."""

    large: Tensor
    small: Tensor
    upscaler: Upscaler | None = None  # without one, S is interpolation
    mask: Tensor | None = None  # at the large size: 1 where a pixel may change

    def _up(self, x: Tensor) -> Tensor:
        return resample(x, self.large.shape[-2:])

    def enlarged(self, x: Tensor, needed: Tensor) -> Tensor:
        """S(x)."""
        side = max(x.shape[-2:])
        if self.upscaler and side <= _LARGEST_DOUBLED and side < max(self.large.shape[-2:]):
            x = self.upscaler(x, needed)
        return self._up(x)

    @functools.cached_property
    def _own(self) -> Tensor:
        return self.large - self._up(self.small)

    @functools.cached_property
    def _guessed(self) -> Tensor:
        """The detail that the enlarger adds to interpolation."""
        return self.enlarged(self.small, torch.ones_like(self.small)) - self._up(self.small)

    @functools.cached_property
    def _sharpness(self) -> Tensor:
        """Under 1 for a soft photo, whose edit should be as soft."""
        return (self._own.abs().mean() / (self._guessed.abs().mean() + 1e-9)).clamp(max=1)

    @functools.cached_property
    def _steps(self) -> "list[Zoom]":
        """An enlarger doubles, so a larger factor takes several steps."""
        steps, small, side = [], self.small, max(self.small.shape[-2:])
        while self.upscaler and side <= _LARGEST_DOUBLED and 2 * side < max(self.large.shape[-2:]):
            middle = resample(self.large, [2 * each for each in small.shape[-2:]])
            steps.append(Zoom(middle, small, self.upscaler))
            small, side = middle, 2 * side
        return [*steps, Zoom(self.large, small, self.upscaler)]

    def confine(self, images: Tensor) -> Tensor:
        return images if self.mask is None else images.where(self.mask > 0, self.large)

    def rough(self, z: Tensor) -> Tensor:
        """With interpolation for S: cheap enough for every step of a search."""
        if z.shape[-2:] == self.large.shape[-2:]:
            return self.confine(z)
        kept = self._up(texture_kept(self.small, z.detach()))
        return self.confine(self._up(z) + kept * self._own)

    def laid(self, z: Tensor) -> Tensor:
        """Z, in one step. A faint change is only interpolated."""
        change = z - self.small
        bold = (2 * blur(change.abs().amax(1, keepdim=True), 1) / _BOLD - 1).clamp(0, 1)
        if not bold.any():
            return self.large + self._up(change)
        kept = self._up(texture_kept(self.small, z))
        drawn = self._sharpness * (self.enlarged(z, bold) - self._up(z) - kept * self._guessed)
        return self.large + self._up(change) + self._up(bold) * (drawn + (kept - 1) * self._own)

    def fine(self, z: Tensor) -> Tensor:
        """It shrinks back to z, and is the large image wherever z is far from any change."""
        if z.shape[-2:] == self.large.shape[-2:]:
            return self.confine(z)
        edit = functools.reduce(lambda image, step: step.laid(image), self._steps, z) - self.large
        changed = ((z - self.small).abs().amax(1, keepdim=True) > 1e-3).float()
        near = self._up((8 * blur(changed, 1) - 0.5).clamp(0, 1)).clamp(0, 1)
        for _ in range(2):  # back-projection
            edit = (self.large + near * edit).clamp(-1, 1) - self.large
            edit = edit + self._up(z - self.small - resample(edit, z.shape[-2:]))
        return self.confine((self.large + near * edit).clamp(-1, 1))

    def anew(self, z: Tensor) -> Tensor:
        """An image that owes nothing to this one."""
        for step in self._steps:
            z = step.enlarged(z, torch.ones_like(z))
        return self.confine(z.clamp(-1, 1))
