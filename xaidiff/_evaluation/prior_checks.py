"""Measurements of a prior alone: its samples, and whether it copies its data."""

from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL, from_bytes, quantise
from xaidiff._methods.fast import noise_levels
from xaidiff._methods.search import Noise
from xaidiff._models.prior import Prior

_STEPS = 20


@torch.no_grad()
def sample_prior(prior: Prior, count: int, device: torch.device, first_seed: int = 0) -> Tensor:
    """Unguided samples, by Euler steps on the probability flow."""
    sigmas = noise_levels(80.0, 0.02, _STEPS, rho=7)
    noise = Noise(range(first_seed, first_seed + count), device)
    x = sigmas[0] * noise.normal(prior.channels, prior.size, prior.size)
    for now, then in pairwise(sigmas):
        estimate = prior._denoise(x, x.new_full((count,), now)).clamp(-1, 1)
        x = estimate + then / now * (x - estimate)
    return quantise(x)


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
