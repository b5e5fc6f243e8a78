"""Moving reasons between training images at random, until they say nothing of the labels.

Edits would not do: the model would learn to tell our watermark from the real one. So real pixels
are moved, and every trace of ours lands on every class.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from xaidiff.auditing.reasons.images import Images
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.regions import SMALL, Region

# Some rows' images, perhaps shuffled already, and those rows -> the images shuffled.
Shuffle = Callable[[Tensor, Tensor, Generator], Tensor]

_MORE = 2  # times the difference between the classes
_SHIFT = 2  # pixels, so that JPEG's blocks do not fall on those that an image has


def region_shuffle(cues: Sequence[Region], images: Images) -> Shuffle:
    """The regions move together, since a cue can be spread over several."""

    def union(rows: Tensor) -> Tensor:
        return torch.stack([cue.mask(images, rows) for cue in cues]).amax(0)

    masks = torch.cat([(255 * union(rows)).round().byte() for rows in images.batches()])
    areas = masks.flatten(1).sum(1) / (255 * masks[0].numel())
    usual = areas.square().sum() / areas.sum().clamp(min=1e-9)
    has = areas >= usual / 3
    holders = has.nonzero()[:, 0]

    def shuffle(x: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        anyone, others = torch.randint(len(images), (2, len(x)), generator=generator)
        holder, spare = holders[torch.randint(len(holders), (2, len(x)), generator=generator)]
        # An image without the region gets a patch too, or patches would give the class away.
        own = masks[rows].maximum(masks[spare] * ~has[rows].view(-1, 1, 1, 1)) / 255
        if usual <= SMALL:
            return x.lerp(images[others], own).lerp(images[anyone], masks[anyone] / 255)
        # A scene comes without its own subject, whose place gets the scene's mean colour.
        scene, inside = images[holder], masks[holder] / 255
        mean = (scene * inside).sum((2, 3), True) / inside.sum((2, 3), True)
        return x.lerp(mean.expand_as(x).lerp(scene, inside), own)

    return shuffle


def property_shuffle(cue: Property, images: Images) -> Shuffle:
    """Blur and JPEG cannot be undone, so every image gets them, and then some more by chance."""
    lacks = ~cue.has(images)

    def shuffle(x: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        x = cue.apply(x, lacks[rows].float())
        shift = torch.randint(-_SHIFT, _SHIFT + 1, (2,), generator=generator).tolist()
        more = min(_MORE, 1 / cue.strength) * torch.rand(len(x), generator=generator)
        return cue.apply(x.roll(shift, (2, 3)), more)

    return shuffle
