"""Testing whether a generative model copies its training images.

xaidiff explains a classifier by editing photos with a diffusion model. If that model has memorised
faces, it could draw a real person into an edit. A copy lies unusually near one training image, and
much nearer to it than to the next nearest. So for each of the model's samples, this module measures
the distance to the nearest training image, and the ratio of that distance to those of the next
nearest. It measures the same two figures for real images that the model has never seen, which show
what the figures are when nothing is copied.

`xaidiff evaluate --memorisation` runs this test.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.pixels import GREY_LEVEL, from_uint8

# The nearest training image is compared with this many next nearest.
_NEIGHBOURS = 10
# The training images are converted to floats this many at a time, to save memory.
_BATCH_SIZE = 2000


class _Nearness(NamedTuple):
    """How near each of some images lies to the training set."""

    distance: Tensor  # The root-mean-square distance to the nearest image, in grey levels of 255.
    # distance / (the mean distance to the `_NEIGHBOURS` next nearest images). It is near 0 for a
    # copy.
    ratio: Tensor


def _nearness(images: Tensor, training_pixels: Tensor) -> _Nearness:
    """Find each image's nearest training images. A horizontally flipped copy counts as a copy."""
    with_flips = torch.stack([images, images.flip(-1)]).flatten(2)
    distances = []
    for batch in training_pixels.split(_BATCH_SIZE):
        training_images = from_uint8(batch).flatten(1)[None]
        distances.append(torch.cdist(with_flips, training_images).amin(0))
    count = min(1 + _NEIGHBOURS, len(training_pixels))
    smallest = torch.cat(distances, 1).topk(count, largest=False).values
    nearest = smallest[:, 0]
    # Dividing by sqrt(values per image) turns the Euclidean distance into a root mean square.
    # `GREY_LEVEL` is the size of one grey level on the -1..1 scale.
    return _Nearness(
        distance=nearest / images[0].numel() ** 0.5 / GREY_LEVEL,
        ratio=nearest / smallest[:, 1:].mean(1),
    )


def memorisation(samples: Tensor, unseen: Tensor, training: Tensor) -> dict[str, float]:
    """Compare how near a model's samples and unseen real images lie to its training set.

    Args:
        samples: The model's samples, of shape (images, channels, height, width), from -1 to 1.
        unseen: Real images that it was not trained on, of the same size and scale.
        training: Its training images at that size, as uint8 on the CPU.

    Returns:
        The mean distance, the smallest distance and the smallest ratio, each for "samples" and for
        "held_out", which is `unseen`. Far lower figures for the samples point to copying.
    """
    scores = {}
    for name, images in (("samples", samples), ("held_out", unseen)):
        nearness = _nearness(images.cpu(), training)
        scores[f"{name}_mean_distance"] = nearness.distance.mean().item()
        scores[f"{name}_smallest_distance"] = nearness.distance.min().item()
        scores[f"{name}_smallest_ratio"] = nearness.ratio.min().item()
    return scores
