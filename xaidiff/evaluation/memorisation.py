"""Whether a prior copies its data."""

import torch
from torch import Tensor

from xaidiff.images.pixels import GREY_LEVEL, from_bytes


def _nearest_ratio(x: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's RMS distance to its nearest training image, and that over the next ten's."""
    both = torch.stack([x, x.flip(-1)]).flatten(2)
    parts = [
        torch.cdist(both, from_bytes(part).flatten(1)[None]).amin(0) for part in pixels.split(2000)
    ]
    nearest = torch.cat(parts, 1).topk(min(11, len(pixels)), largest=False).values
    return nearest[:, 0] / x[0].numel() ** 0.5 / GREY_LEVEL, nearest[:, 0] / nearest[:, 1:].mean(1)


def memorisation(samples: Tensor, unseen: Tensor, training: Tensor) -> dict[str, float]:
    """Compare samples with held-out images. A copy lies unusually near one training image."""
    scores = {}
    for name, x in (("samples", samples), ("held_out", unseen)):
        distance, ratio = _nearest_ratio(x.cpu(), training)
        scores[f"{name}_mean_distance"] = distance.mean().item()
        scores[f"{name}_smallest_distance"] = distance.min().item()
        scores[f"{name}_smallest_ratio"] = ratio.min().item()
    return scores
