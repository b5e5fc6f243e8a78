"""Arithmetic on batches of images, one image at a time."""

from torch import Tensor


def per_image(values: Tensor) -> Tensor:
    """Shape one value an image so that it multiplies a batch."""
    return values.view(-1, 1, 1, 1)


def unit(gradient: Tensor) -> Tensor:
    """Scale each image's gradient to length 1. A zero gradient stays zero."""
    scaled = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    return scaled / per_image(scaled.flatten(1).norm(dim=1)).clamp(min=1e-6)


def mean_under(weights: Tensor, x: Tensor) -> Tensor:
    """Each image's mean colour, weighted by a map."""
    total = weights.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return (weights * x).sum((2, 3), keepdim=True) / total


def ramp(value: Tensor) -> Tensor:
    """0 up to one half, and 1 from three halves."""
    return (value - 0.5).clamp(0, 1)
