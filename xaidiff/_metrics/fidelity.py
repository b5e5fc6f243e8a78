"""Fidelity: the negative evidence lower bound of an 8-bit image, in bits per dimension.

This is the bound of the paper's section 3.1 in continuous time (Kingma et al., 2021), which
needs a few noise levels in place of all 1,000 steps.
"""

import math

import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL
from xaidiff._methods.problem import Denoise

SIGMA_MIN, SIGMA_MAX = 0.01, 80.0
LEVELS = 16


def _decoder_nats(x: Tensor, mean: Tensor) -> Tensor:
    """-log of the mass that N(mean, SIGMA_MIN^2) gives each pixel's bin; the end bins are open."""
    x, mean, half = x.double(), mean.double(), GREY_LEVEL / 2
    upper = torch.where(x > 1 - half, torch.inf, (x + half - mean) / SIGMA_MIN)
    lower = torch.where(x < half - 1, -torch.inf, (x - half - mean) / SIGMA_MIN)
    # Reflected into the left tail, where the normal's log-CDF keeps its precision.
    upper, lower = torch.minimum(upper, -lower), torch.minimum(lower, -upper)
    log_upper, log_lower = torch.special.log_ndtr(upper), torch.special.log_ndtr(lower)
    return -(log_upper + torch.log1p(-(log_lower - log_upper).exp()))


@torch.no_grad()
def fidelity(denoise: Denoise, image: Tensor, levels: int = LEVELS) -> float:
    """Every image gets the same noise, so a difference between two of them is not chance."""
    width = math.log(SIGMA_MAX / SIGMA_MIN) / levels
    midpoints = SIGMA_MIN * (width * (torch.arange(levels) + 0.5)).exp()
    sigmas = torch.cat([torch.tensor([SIGMA_MIN]), midpoints])
    x = image.cpu()
    noise = torch.randn(len(sigmas), *x.shape, generator=torch.Generator().manual_seed(0))
    noisy = x + sigmas.view(-1, 1, 1, 1) * noise
    chunk = max(1, 2**17 // x[0].numel())  # bounds the memory that a large prior takes
    estimates = torch.cat(
        [
            denoise(part.to(image.device), sigma.to(image.device)).clamp(-1, 1).cpu()
            for part, sigma in zip(noisy.split(chunk), sigmas.split(chunk), strict=True)
        ]
    )
    reconstruction = _decoder_nats(x, estimates[0]).mean()
    prior_matching = x.square().mean() / (2 * SIGMA_MAX**2)
    denoising = width * ((estimates[1:] - x).square().mean((1, 2, 3)) / midpoints**2).sum()
    return float(reconstruction + prior_matching + denoising) / math.log(2)
