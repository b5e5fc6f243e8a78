"""Small tensor helpers, most of which treat each image of a batch separately.

They are used by the code that edits an image along a classifier's gradient, and by the training
code. A batch has the shape (images, channels, height, width).
"""

from torch import Tensor


def per_image(values: Tensor) -> Tensor:
    """Reshape a vector of one value per image to (images, 1, 1, 1), to broadcast over a batch."""
    return values.view(-1, 1, 1, 1)


def normalise_l2(gradient: Tensor) -> Tensor:
    """Scale each image's gradient to an L2 norm of 1. A zero gradient stays zero."""
    # Dividing by the largest value first keeps the squares of a tiny gradient from underflowing.
    largest = gradient.abs().amax((1, 2, 3), keepdim=True)
    scaled = gradient / largest.clamp(min=1e-30)
    norm = per_image(scaled.flatten(1).norm(dim=1))
    return scaled / norm.clamp(min=1e-6)


def weighted_mean_colour(weights: Tensor, x: Tensor) -> Tensor:
    """Return each image's weighted mean colour, of shape (images, channels, 1, 1).

    Args:
        weights: The weight of each pixel, of shape (images, 1, height, width).
        x: The batch of images.
    """
    total_weight = weights.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return (weights * x).sum((2, 3), keepdim=True) / total_weight


def soft_step(ratio: Tensor) -> Tensor:
    """Return a soft version of `ratio > 1`: 0 up to 0.5, rising linearly to 1 at 1.5.

    Callers pass a value divided by a threshold, and get a mask with no hard edge.
    """
    return (ratio - 0.5).clamp(0, 1)
