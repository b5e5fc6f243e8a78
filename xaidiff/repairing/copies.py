"""Finding copies of images by their content, so that a repair does not train on its test."""

import torch
from torch import Tensor

from xaidiff.images.resizing import stretch

_SIDE = 16  # of a thumbnail, in which saving or resizing an image again leaves little trace
# A copy lies within these distances, in grey levels (RMS) between thumbnails.
_ROUNDING = 0.01
_FARTHEST = 3.0
_SHARE_OF_USUAL = 0.25  # of the usual distance to the most similar other image
_COMPARED = 500  # images from which that distance is estimated


def thumbnails(pixels: Tensor) -> Tensor:
    """One row for each of these 8-bit images. Distances between rows are RMS differences."""
    rows = torch.cat([stretch(part.float(), (_SIDE, _SIDE)) for part in pixels.split(64)])
    return rows.flatten(1).double() / rows[0].numel() ** 0.5


def _copy_distance(images: Tensor) -> float:
    """Where all images look alike, as on a production line, a copy must be nearer still."""
    distances = torch.cdist(images[:_COMPARED], images[:_COMPARED])
    usual = distances.where(distances > _ROUNDING, torch.inf).amin(1).median()
    return float((_SHARE_OF_USUAL * usual).clamp(_ROUNDING, _FARTHEST))


def are_copies(images: Tensor, originals: Tensor) -> Tensor:
    """For each thumbnail in `images`, whether one of the `originals` shows the same picture."""
    nearest = torch.cat([torch.cdist(part, originals).amin(1) for part in images.split(256)])
    return nearest <= _copy_distance(images)
