"""Fidelity: the negative evidence lower bound of an 8-bit image, in bits per dimension.

This is the bound of the paper's section 3.1 in continuous time (Kingma et al., 2021):

    -log p(x) <= decoder term + prior term + ∫ E|D(x + n; s) - x|² / s² d(log s)

Here s is the noise level. It holds for any denoiser D.
Ours is the fine prior under low noise, and the prior above it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.models.networks.fine_prior import HIGHEST_SIGMA, LOWEST_SIGMA
from xaidiff.models.on_device import Models

SIGMA_MAX = 80.0


@dataclass(frozen=True)
class FidelityConfig:
    # of noise, under the fine prior's highest and again above it
    levels: int = 4


FIDELITY = FidelityConfig()

_LOWEST_WITHOUT_FINE = 0.01  # the prior has seen little noise below it


def _decoder_nats(x: Tensor, mean: Tensor, sigma: float) -> Tensor:
    """-log of the mass that N(mean, sigma²) gives each pixel's bin; the end bins are open."""
    half, far = GREY_LEVEL / 2, 1e4
    upper = torch.where(x > 1 - half, far, (x + half - mean) / sigma)
    lower = torch.where(x < half - 1, -far, (x - half - mean) / sigma)
    # Reflected into the left tail, where the normal's log-CDF keeps its precision.
    upper, lower = torch.minimum(upper, -lower), torch.minimum(lower, -upper)
    log_upper, log_lower = torch.special.log_ndtr(upper), torch.special.log_ndtr(lower)
    return -(log_upper + torch.log1p(-(log_lower - log_upper).exp()))


def _midpoints(low: float, high: float, levels: int) -> tuple[Tensor, float]:
    """Of equal steps in log sigma, and the width of a step."""
    width = math.log(high / low) / levels
    return low * (width * (torch.arange(levels) + 0.5)).exp(), width


def fidelity_noise(x: Tensor, levels: int = FIDELITY.levels) -> Tensor:
    """Every image gets the same, so that a difference between two of them is not chance."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1 + 2 * levels, *x.shape[1:], generator=generator).to(x.device)


def fidelity(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """Of one image at its own size. The first row of the noise is the decoder's."""
    levels, lowest = len(noise) // 2, LOWEST_SIGMA if models.fine else _LOWEST_WITHOUT_FINE
    low, low_width = _midpoints(lowest, HIGHEST_SIGMA, levels)
    high, high_width = _midpoints(HIGHEST_SIGMA, SIGMA_MAX, levels)
    sigmas = torch.cat([torch.tensor([lowest]), low, high]).to(x.device)
    noisy, split = x + per_image(sigmas) * noise, 1 + levels
    estimates = [
        models.denoise_fine(noisy[:split], sigmas[:split]),
        models.prior.denoise_any(noisy[split:], sigmas[split:]),
    ]
    estimate, x = torch.cat(estimates).clamp(-1, 1).cpu(), x.cpu()
    errors = (estimate - x).square().mean((1, 2, 3)) / sigmas.cpu() ** 2
    diffusion = low_width * errors[1:split].sum() + high_width * errors[split:].sum()
    decoder = _decoder_nats(x, estimate[:1], lowest).mean()
    return (decoder + x.square().mean() / (2 * SIGMA_MAX**2) + diffusion) / math.log(2)
