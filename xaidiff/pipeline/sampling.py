"""Drawing new images from a prior (an unconditional diffusion model), with no classifier.

xaidiff's explanations edit a given photo, and do not use this module. It shows what a prior has
learned. The command `xaidiff evaluate` compares these samples with the training data, to detect a
prior that copies it. The demo pictures of handwritten digits that ship with xaidiff are such
samples too.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff.images.pixels import quantise
from xaidiff.methods.noise import Noise, noise_levels
from xaidiff.models.networks.denoiser import Denoiser


@dataclass(frozen=True)
class SamplingConfig:
    """The schedule of noise levels, as in Karras et al. (2022)."""

    steps: int = 20
    sigma_max: float = 80.0  # the noise's standard deviation at the start, on the -1..1 scale
    sigma_min: float = 0.02
    rho: int = 7  # a higher value spends more of the steps at low noise


SAMPLING = SamplingConfig()


@torch.no_grad()
def sample_prior(prior: Denoiser, count: int, device: torch.device) -> Tensor:
    """Return `count` images on the -1..1 scale, rounded to 8 bits. Image i always has seed i."""
    sigmas = noise_levels(SAMPLING.sigma_max, SAMPLING.sigma_min, SAMPLING.steps, rho=SAMPLING.rho)
    x = sigmas[0] * Noise(range(count), device).normal(prior.channels, prior.size, prior.size)
    for sigma, next_sigma in pairwise(sigmas):
        # An Euler step on the probability flow ODE:  x' = D(x) + (sigma' / sigma) (x - D(x)).
        denoised = prior.denoise(x, x.new_full((count,), sigma)).clamp(-1, 1)
        x = denoised + next_sigma / sigma * (x - denoised)
    return quantise(x)
