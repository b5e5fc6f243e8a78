"""The connected regions of a mask."""

import torch
import torch.nn.functional as F
from torch import Tensor


def connected_parts(inside: Tensor) -> Tensor:
    """One (1, 1, height, width) mask gives one for each region. A gap of a pixel is bridged."""
    names = torch.arange(1.0, inside.numel() + 1).view_as(inside) * inside
    while not torch.equal(names, grown := F.max_pool2d(names, 5, 1, 2) * inside):
        names = grown
    return (names == names[inside].unique().view(-1, 1, 1, 1)).float()
