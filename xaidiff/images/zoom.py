"""Carrying the edit of a small image over to a large copy of that image.

xaidiff explains a classifier's decision by editing the image. Its generative networks edit small
images, but the classifier or the user may need a large one. Upscaling the edited image would lose
the photo's own fine detail, so we upscale only the edit. With

    x  the small image               X  the large image
    z  the small image, edited       S  an upscaling: a super-resolution network, or interpolation

the large edited image is

    Z = S(z) + K * (X - S(x)).

X - S(x) is the detail that only the large image has. The map K says how much of x's texture is
still there in z. K is 1 where nothing changed, and 0 where something was painted over. Where the
edit only multiplied the colours by some factor, K is that factor. So dyed hair keeps its strands,
while a new object hides what lay behind it.

Images are tensors of shape (images, channels, height, width), on a scale from -1 to 1, on which
`GREY_LEVEL` is one step of 8 bits. `resize_lanczos` resizes with a Lanczos filter, and `quantise`
rounds to 8 bits.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, quantise
from xaidiff.images.resizing import resize_lanczos

# A super-resolution network. It takes images and a map that is above 0 where detail is needed, and
# returns images that are twice as high and wide.
Upscaler = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class ZoomConfig:
    """How an edit is upscaled. Each blur is a standard deviation, in the small image's pixels."""

    # The longest side, in pixels, of an image that the super-resolution network still doubles. For
    # a larger image, S is interpolation.
    max_network_side: int = 256
    # An image's texture is what this blur removes.
    texture_blur: float = 1
    # The blur that averages the textures' products over a neighbourhood.
    regression_blur: float = 1.5
    # A texture fainter than this counts as none.
    flat_texture: float = 1.5 * GREY_LEVEL
    # The largest factor by which K may strengthen a texture.
    max_texture_gain: float = 2.0
    # Where the change z - x is at least this large, the formula for Z above is used in full. Where
    # it is at most half as large, the change is only interpolated and added to X. The *boldness* is
    # the weight of the formula, which rises from 0 to 1 in between.
    bold_change: float = 6 * GREY_LEVEL
    # A pixel of the small image counts as changed if a channel moved by more than this.
    min_change: float = 1e-3
    # How often the large edit is corrected, so that downscaling it gives the small edit again.
    back_projections: int = 2


ZOOM = ZoomConfig()


def resize_and_quantise(large: Tensor, side: int) -> Tensor:
    """Resize images to a square like the networks' training photos: with Lanczos, to 8 bits."""
    if large.shape[-2:] == (side, side):
        return large
    return quantise(resize_lanczos(large, (side, side)))


def texture_kept(x: Tensor, z: Tensor) -> Tensor:
    """Return K, with one channel: how much of the texture of `x` is still there in its edit `z`."""
    old_texture = x - blur(x, ZOOM.texture_blur)
    new_texture = z - blur(z, ZOOM.texture_blur)
    old_variance = _local_covariance(old_texture, old_texture)
    new_variance = _local_covariance(new_texture, new_texture)
    covariance = _local_covariance(old_texture, new_texture)
    # K is the slope of a local regression of the new texture on the old one, times its R²:
    #     K = (cov / var_old) * cov² / (var_old * var_new)
    slope = (covariance / old_variance).clamp(0, ZOOM.max_texture_gain)
    return slope * covariance.square() / (old_variance * new_variance)


def _local_covariance(first: Tensor, second: Tensor) -> Tensor:
    """Return two textures' covariance around each pixel, plus a small floor.

    The floor makes K equal to 1 where neither image has any texture.
    """
    product = (first * second).mean(1, keepdim=True)
    return blur(product, ZOOM.regression_blur) + ZOOM.flat_texture**2


@dataclass(frozen=True)
class Zoom:
    """One image at two sizes, with the means to turn edits of the small one into large ones.

    Attributes:
        large: The large image X.
        small: The small image x.
        upscaler: The super-resolution network. Without one, S is interpolation.
        mask: At the large size, 1 where a pixel may change. Without one, all may. To *confine*
            an image to the mask is to restore X's pixels wherever the mask is 0.
    """

    large: Tensor
    small: Tensor
    upscaler: Upscaler | None = None
    mask: Tensor | None = None

    def enlarge_draft(self, z: Tensor) -> Tensor:
        """Return Z quickly, with interpolation for S.

        This is differentiable, and cheap enough for each step of an optimisation of `z`. If `z`
        already has the large size, it is only confined to the mask.
        """
        if z.shape[-2:] == self.large.shape[-2:]:
            return self.confine(z)
        kept = self._interpolate(texture_kept(self.small, z.detach()))
        return self.confine(self._interpolate(z) + kept * self._true_detail)

    def enlarge_final(self, z: Tensor) -> Tensor:
        """Return Z at its best quality, for a final picture.

        Downscaling the result gives about `z`. Away from any change, the result is exactly the
        large image. If `z` already has the large size, it is only confined to the mask.
        """
        if z.shape[-2:] == self.large.shape[-2:]:
            return self.confine(z)
        edited = z
        for stage in self.stages:
            edited = stage.enlarge_in_one_stage(edited)
        large_change = edited - self.large

        small_change = z - self.small
        near_change = self._near_change(small_change)
        # Back-projection: downscale the large change, subtract that from the small change, and add
        # the upscaled difference to the large change.
        for _ in range(ZOOM.back_projections):
            large_change = (self.large + near_change * large_change).clamp(-1, 1) - self.large
            residual = small_change - resize_lanczos(large_change, z.shape[-2:])
            large_change = large_change + self._interpolate(residual)
        return self.confine((self.large + near_change * large_change).clamp(-1, 1))

    def enlarge_unrelated(self, z: Tensor) -> Tensor:
        """Return S(z), confined to the mask. Unlike Z, it has none of the large image's detail."""
        for stage in self.stages:
            z = stage.upscale(z, needed=torch.ones_like(z))
        return self.confine(z.clamp(-1, 1))

    def confine(self, images: Tensor) -> Tensor:
        """Restore the large image's own pixels wherever the mask allows no change."""
        if self.mask is None:
            return images
        return images.where(self.mask > 0, self.large)

    def upscale(self, images: Tensor, needed: Tensor) -> Tensor:
        """Return S(images): at most one doubling by the network, and then interpolation.

        The network may skip the pixels at which the map `needed` is 0.
        """
        side = max(images.shape[-2:])
        if self.upscaler and side <= ZOOM.max_network_side and side < max(self.large.shape[-2:]):
            images = self.upscaler(images, needed)
        return self._interpolate(images)

    def enlarge_in_one_stage(self, z: Tensor) -> Tensor:
        """Return Z with one use of the network. Where the change is faint, it is interpolated."""
        change = z - self.small
        change_size = blur(change.abs().amax(1, keepdim=True), 1)
        boldness = (2 * change_size / ZOOM.bold_change - 1).clamp(0, 1)
        if not boldness.any():
            return self.large + self._interpolate(change)

        # With I for interpolation, the formula for Z at the top of this file can be rearranged as
        #     Z = X + I(z - x) + [S(z) - I(z) - K (S(x) - I(x))] + (K - 1) (X - I(x)).
        # The bracket is the detail that the network draws, which is scaled by the photo's
        # sharpness. The last two terms are scaled by the boldness.
        kept = self._interpolate(texture_kept(self.small, z))
        kept_guess = kept * self.guessed_detail
        edit_detail = self.upscale(z, needed=boldness) - self._interpolate(z)
        drawn_detail = self._sharpness * (edit_detail - kept_guess)
        detail_change = drawn_detail + (kept - 1) * self._true_detail
        return self.large + self._interpolate(change) + self._interpolate(boldness) * detail_change

    @functools.cached_property
    def stages(self) -> "list[Zoom]":
        """A chain of `Zoom`s from the small size to the large, since the network only doubles."""
        stages = []
        small = self.small
        while self._needs_middle_stage(small):
            height, width = small.shape[-2:]
            middle = resize_lanczos(self.large, (2 * height, 2 * width))
            stages.append(Zoom(middle, small, self.upscaler))
            small = middle
        return [*stages, Zoom(self.large, small, self.upscaler)]

    @functools.cached_property
    def _true_detail(self) -> Tensor:
        """The detail that the large image has, and the interpolated small one lacks."""
        return self.large - self._interpolate(self.small)

    @functools.cached_property
    def guessed_detail(self) -> Tensor:
        """The network's guess at that detail, from the small image alone."""
        upscaled = self.upscale(self.small, needed=torch.ones_like(self.small))
        return upscaled - self._interpolate(self.small)

    @functools.cached_property
    def _sharpness(self) -> Tensor:
        """min(1, mean |true detail| / mean |guessed detail|). A soft photo gets a soft edit."""
        ratio = self._true_detail.abs().mean() / (self.guessed_detail.abs().mean() + 1e-9)
        return ratio.clamp(max=1)

    def _needs_middle_stage(self, small: Tensor) -> bool:
        """Whether the network can double this image, and the result would still be too small."""
        if not self.upscaler:
            return False
        side = max(small.shape[-2:])
        return side <= ZOOM.max_network_side and 2 * side < max(self.large.shape[-2:])

    def _near_change(self, small_change: Tensor) -> Tensor:
        """Return a soft mask at the large size, which is 1 on and around the changed pixels."""
        is_changed = small_change.abs().amax(1, keepdim=True) > ZOOM.min_change
        # A blur and a steep ramp dilate the mask softly, by about a pixel.
        dilated = (8 * blur(is_changed.float(), 1) - 0.5).clamp(0, 1)
        return self._interpolate(dilated).clamp(0, 1)

    def _interpolate(self, images: Tensor) -> Tensor:
        return resize_lanczos(images, self.large.shape[-2:])
