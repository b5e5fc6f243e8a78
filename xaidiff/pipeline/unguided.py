"""Samples of a prior alone."""

from itertools import pairwise

import torch
from torch import Tensor

from xaidiff.images.pixels import quantise
from xaidiff.methods.noise import Noise, noise_levels
from xaidiff.models.networks.denoiser import Denoiser

_STEPS = 20


@torch.no_grad()
def sample_prior(prior: Denoiser, count: int, device: torch.device) -> Tensor:
    """By Euler steps on the probability flow."""
    sigmas = noise_levels(80.0, 0.02, _STEPS, rho=7)
    x = sigmas[0] * Noise(range(count), device).normal(prior.channels, prior.size, prior.size)
    for now, then in pairwise(sigmas):
        estimate = prior.denoise(x, x.new_full((count,), now)).clamp(-1, 1)
        x = estimate + then / now * (x - estimate)
    return quantise(x)
