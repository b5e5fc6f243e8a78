"""Editing a small copy of a large image, and enlarging only the edit.

With x and z the image and its edit at the prior's size, X the image itself and S an enlarger,
the large edit is Z = S(z) + (1 - M)(X - S(x)). M rises from 0 to 1 with the size of the edit, so
elsewhere Z is X, and under a bold edit only a faint grain is left of X's detail.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.pixels import quantise
from xaidiff._images.resizing import resample

Doubler = Callable[[Tensor], Tensor]  # images -> twice as high and wide

_REPAINTED = 0.12  # the change of shape from which the image's own detail no longer applies
_GRAIN = 1.5  # times the median detail
_SPREAD = 1 / 64  # of the side: how far an edit reaches into its neighbours
_COLOUR = 1 / 20  # of the side: a change as smooth as this keeps the texture under it


def shrink(large: Tensor, side: int) -> Tensor:
    """As a photo is framed for a prior: with Lanczos, to 8 bits."""
    return large if large.shape[-2:] == (side, side) else quantise(resample(large, (side, side)))


@dataclass(frozen=True)
class Zoom:
    """One image at two sizes. Both methods pass on images that are already large."""

    large: Tensor
    small: Tensor
    doubler: Doubler | None = None  # without one, S is interpolation
    mask: Tensor | None = None  # at the large size: 1 where a pixel may change

    def _up(self, x: Tensor) -> Tensor:
        return resample(x, self.large.shape[-2:])

    def _enlarge(self, x: Tensor) -> Tensor:
        grows = self.doubler is not None and max(self.large.shape[-2:]) > x.shape[-1]
        return self._up(self.doubler(x) if self.doubler and grows else x)

    @functools.cached_property
    def _detail(self) -> Tensor:
        return self.large - self._enlarge(self.small)

    @functools.cached_property
    def _rough_detail(self) -> Tensor:
        return self.large - self._up(self.small)

    @functools.cached_property
    def _grain(self) -> Tensor:
        """The detail without its colour and its edges: what even a repainted surface keeps."""
        grey = self._rough_detail.mean(1, keepdim=True)
        usual = _GRAIN * float(grey.abs().cpu().median())
        return grey.clamp(-usual, usual)

    def _repainted(self, z: Tensor) -> Tensor:
        change, side = (z - self.small).detach(), z.shape[-1]
        shapes = (change - blur(change, _COLOUR * side)).abs().minimum(change.abs())
        size = blur(shapes.mean(1, keepdim=True), _SPREAD * side)
        return self._up((2 * size / _REPAINTED).clamp(max=1)).clamp(0, 1)

    def confine(self, images: Tensor) -> Tensor:
        return images if self.mask is None else images.where(self.mask > 0, self.large)

    def rough(self, z: Tensor) -> Tensor:
        """With interpolation for S: cheap enough for every step of a search."""
        if z.shape[-2:] == self.large.shape[-2:]:
            return z
        return self.confine(self._up(z) + self._rough_detail.lerp(self._grain, self._repainted(z)))

    def fine(self, z: Tensor) -> Tensor:
        """It shrinks back to z, and is the large image wherever z is far from any change."""
        if z.shape[-2:] == self.large.shape[-2:]:
            return z
        edit = self._enlarge(z) + self._detail.lerp(self._grain, self._repainted(z)) - self.large
        changed = ((z - self.small).abs().amax(1, keepdim=True) > 1e-3).float()
        near = self._up((8 * blur(changed, 1) - 0.5).clamp(0, 1)).clamp(0, 1)
        for _ in range(2):  # back-projection
            edit = (self.large + near * edit).clamp(-1, 1) - self.large
            edit = edit + self._up(z - self.small - resample(edit, z.shape[-2:]))
        return self.confine((self.large + near * edit).clamp(-1, 1))

    def anew(self, z: Tensor) -> Tensor:
        """An image that owes nothing to this one."""
        return self.confine(self._enlarge(z).clamp(-1, 1))
