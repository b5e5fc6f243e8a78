"""Two simple segmentations: a mask's connected components, and an image's plain background.

xaidiff explains a classifier by editing an image until its label changes. `methods/pruning.py`
splits the changed pixels into components, and undoes those that the new label does not need.
`methods/diffusion.py`, which edits with a diffusion model, looks for plain background on which it
can draw a new object.

Tensors have the shape (images, channels, height, width). Images are on a scale from -1 to 1.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.blur import blur


@dataclass(frozen=True)
class BackgroundConfig:
    """What counts as plain background."""

    # A pixel belongs to an object if a channel differs from the image's median colour by more than
    # this.
    colour_tolerance: float = 0.05
    # The objects' mask is blurred, which leaves a margin around them. This is the blur's standard
    # deviation, as a fraction of the image's longer side.
    margin: float = 1 / 28
    # The background is where the blurred mask of the objects, from 0 to 1, is below this.
    max_object_share: float = 0.05


BACKGROUND = BackgroundConfig()


def connected_components(mask: Tensor) -> Tensor:
    """Split a mask into its connected components. A gap of one pixel does not split a component.

    Args:
        mask: A boolean tensor on the CPU, of shape (1, 1, height, width).

    Returns:
        A mask of 0 and 1 for each component, of shape (components, 1, height, width).
    """
    from scipy import ndimage  # imported here, because it is slow to load

    dilated = ndimage.maximum_filter(mask[0, 0].numpy(), size=2)
    eight_neighbours = ndimage.generate_binary_structure(rank=2, connectivity=2)
    numbered, count = ndimage.label(dilated, eight_neighbours)
    component_of_pixel = mask * torch.from_numpy(numbered)  # 0 outside the undilated mask
    components = torch.arange(1, count + 1).view(-1, 1, 1, 1)
    return (component_of_pixel == components).float()


def find_plain_background(x: Tensor) -> Tensor:
    """Return a mask that is 1 where an image has its median colour, with no object close by."""
    median_colour = x.flatten(2).median(2).values[..., None, None]
    is_object = (x - median_colour).abs().amax(1, keepdim=True) > BACKGROUND.colour_tolerance
    object_share = blur(is_object.float(), max(x.shape[2:]) * BACKGROUND.margin)
    return (object_share < BACKGROUND.max_object_share).float()
