"""The regions of a mask, and of an image."""

import torch
from scipy import ndimage
from torch import Tensor

from xaidiff.images.blur import blur

_FLAT, _MARGIN = 0.05, 1 / 28  # a difference, and a share of the side


def connected_parts(inside: Tensor) -> Tensor:
    """One (1, 1, height, width) mask gives one for each region. A gap of a pixel is bridged."""
    grown = ndimage.maximum_filter(inside[0, 0].numpy(), 2)
    names, count = ndimage.label(grown, ndimage.generate_binary_structure(2, 2))
    return (
        inside * torch.from_numpy(names) == torch.arange(1, count + 1).view(-1, 1, 1, 1)
    ).float()


def plain_ground(x: Tensor) -> Tensor:
    """1 where an image has its median colour, clear of the things that lie on it."""
    colour = x.flatten(2).median(2).values[..., None, None]
    things = (x - colour).abs().amax(1, keepdim=True) > _FLAT
    return (blur(things.float(), max(x.shape[2:]) * _MARGIN) < _FLAT).float()
