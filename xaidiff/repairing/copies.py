"""Find duplicates between two sets of images, by their content and not by their names.

A *repair* fine-tunes a classifier to ignore a spurious cue, such as a watermark, and then scores it
on test images. A user's folders often hold the same photo twice, renamed, resized or saved again.
`repairing.data` drops such copies from the training images, so that no test image is trained on.

Images are compared as small thumbnails. All distances are RMS differences between thumbnails, in
grey levels of 255.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.resizing import resize_antialiased

_RESIZED_AT_ONCE = 64  # images
_COMPARED_AT_ONCE = 256  # images


@dataclass(frozen=True)
class CopyDetectionConfig:
    """When two images count as the same picture."""

    # A thumbnail's side, in pixels. At this size, saving or resizing an image leaves little trace.
    thumbnail_side: int = 16
    # Two images are copies if their distance is at most a threshold. The threshold is this share of
    # the typical distance from an image to its nearest different image. So the threshold is lower
    # where all images look alike, as on a production line.
    share_of_typical_distance: float = 0.25
    # The lowest threshold. Thumbnails this close differ only by rounding.
    min_distance: float = 0.01
    # The highest threshold.
    max_distance: float = 3.0
    # How many images the typical distance is estimated from.
    sampled_images: int = 500


COPY_DETECTION = CopyDetectionConfig()


def thumbnail_vectors(pixels: Tensor) -> Tensor:
    """Return each uint8 image's thumbnail as a vector.

    The vectors are scaled so that the Euclidean distance of two vectors is the RMS difference of
    their thumbnails.
    """
    size = (COPY_DETECTION.thumbnail_side, COPY_DETECTION.thumbnail_side)
    batches = pixels.split(_RESIZED_AT_ONCE)
    thumbnails = torch.cat([resize_antialiased(batch.float(), size) for batch in batches])
    return thumbnails.flatten(1).double() / thumbnails[0].numel() ** 0.5


def are_copies(vectors: Tensor, reference_vectors: Tensor) -> Tensor:
    """Return, for each of `vectors`, whether one of `reference_vectors` shows the same picture."""
    batches = vectors.split(_COMPARED_AT_ONCE)
    nearest = torch.cat([torch.cdist(batch, reference_vectors).amin(1) for batch in batches])
    return nearest <= _distance_threshold(vectors)


def _distance_threshold(vectors: Tensor) -> float:
    """Return the largest distance at which an image counts as a copy of one of `vectors`."""
    config = COPY_DETECTION
    sample = vectors[: config.sampled_images]
    distances = torch.cdist(sample, sample)
    # This ignores each image's distance to itself, and to its exact duplicates.
    distances = distances.where(distances > config.min_distance, torch.inf)
    typical_distance = distances.amin(1).median()
    threshold = config.share_of_typical_distance * typical_distance
    return float(threshold.clamp(config.min_distance, config.max_distance))
