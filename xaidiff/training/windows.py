"""Random crops and shifts of a batch of images, which differ for each image and have a gradient.

A `Window` resamples with two matrix products, `rows @ image @ columns.T`. So it treats a whole
batch at once, and it can be applied again to other tensors of the same size: to an image, to its
edited version and to a mask. It is used to train two networks: the *editor*, which changes an
image until a classifier gives it a chosen label, and a super-resolution network.

Tensors are (images, channels, height, width). Positions are in pixels, with the centre of pixel i
at i + 0.5. `interpolation_weights` builds the matrix that interpolates a line of pixels at given
positions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.resizing import interpolation_weights
from xaidiff.models.networks.discriminator import BACKBONE_CROP_SIDE


@dataclass(frozen=True)
class ChangeCropConfig:
    """How `Window.around_change` places its crop."""

    # The crop's side, in standard deviations of the pixels' positions, where each pixel is weighted
    # by the square of its change.
    extent: float = 4.5
    # The range of the crop's random offset, as a share of its side.
    jitter: float = 0.06


CHANGE_CROP = ChangeCropConfig()


class _Spread(NamedTuple):
    """The mean and the standard deviation of a position along one axis, for each image."""

    mean: Tensor
    std: Tensor


def _pixel_centres(length: int, device: torch.device) -> Tensor:
    return torch.arange(length, device=device) + 0.5


def _spread_of(profile: Tensor) -> _Spread:
    """Treat each row of an (images, length) tensor as a distribution over positions."""
    weights = profile + 1e-12
    weights = weights / weights.sum(1, keepdim=True)
    positions = _pixel_centres(weights.shape[1], weights.device)
    mean = weights @ positions
    variance = weights @ positions.square() - mean.square()
    return _Spread(mean, variance.clamp(min=0).sqrt())


def _random_offsets(images: Tensor, generator: torch.Generator) -> Tensor:
    """Return (2, images) uniform numbers from -0.5 to 0.5: vertical ones, then horizontal ones."""
    return torch.rand(2, len(images), generator=generator).to(images.device) - 0.5


class Window(NamedTuple):
    """A crop or a shift for each image of a batch. Call it on a tensor to apply it."""

    rows: Tensor  # (images, 1, new height, height)
    columns: Tensor  # (images, 1, new width, width)

    def __call__(self, images: Tensor) -> Tensor:
        return self.rows @ images @ self.columns.mT

    @classmethod
    def around_change(cls, change: Tensor, side: int, generator: torch.Generator) -> "Window":
        """Return a crop around each image's edit, resized to `side` by `side` pixels.

        `change` is a one-channel map of how much each pixel was changed. The crop is as tight as
        the change allows, so that a small edit is seen at full sharpness. The crop is shown to a
        pretrained network (the *backbone*), whose features the editor's losses and its GAN
        discriminator use. Along each axis, the crop covers at least `BACKBONE_CROP_SIDE` pixels,
        which is the backbone's smallest input, or the whole image if that is smaller.
        """
        energy = change.square()
        vertical = _spread_of(energy.sum((1, 3)))
        horizontal = _spread_of(energy.sum((1, 2)))
        larger_std = torch.maximum(vertical.std, horizontal.std)
        wanted_extent = (CHANGE_CROP.extent * larger_std).clamp(min=BACKBONE_CROP_SIDE)

        offsets = _random_offsets(change, generator)
        axes = zip(change.shape[2:], (vertical, horizontal), offsets, strict=True)
        matrices = []
        for length, spread, offset in axes:
            extent = wanted_extent.clamp(max=length)
            start = (spread.mean - extent / 2).clamp(min=0).minimum(length - extent)
            start = (start + CHANGE_CROP.jitter * extent * offset).round()
            stride = extent[:, None] / side
            positions = start[:, None] + stride * _pixel_centres(side, change.device)
            filter_radius = stride[..., None].clamp(min=1)  # wider when shrinking, to antialias
            matrices.append(interpolation_weights(positions, length, filter_radius)[:, None])
        return cls(*matrices)

    @classmethod
    def random_shift(cls, images: Tensor, max_share: float, generator: torch.Generator) -> "Window":
        """Return a shift by whole pixels, of up to `max_share` of each side. Edge pixels repeat."""
        offsets = _random_offsets(images, generator)
        matrices = []
        for length, offset in zip(images.shape[2:], offsets, strict=True):
            shift = (2 * int(max_share * length) * offset).floor()
            positions = _pixel_centres(length, images.device) + shift[:, None]
            matrices.append(interpolation_weights(positions, length)[:, None])
        return cls(*matrices)

    @classmethod
    def random_crop(cls, images: Tensor, side: int, generator: torch.Generator) -> "Window":
        """Return a square crop of `side` pixels, anywhere in each image and not resized."""
        offsets = _random_offsets(images, generator)
        matrices = []
        for length, offset in zip(images.shape[2:], offsets, strict=True):
            start = ((length - side) * (offset + 0.5)).round()
            positions = start[:, None] + _pixel_centres(side, images.device)
            matrices.append(interpolation_weights(positions, length)[:, None])
        return cls(*matrices)
