"""The preconditioning of Karras et al. (2022), which turns our network into a denoiser."""

import torch
from torch import Tensor, nn

from xaidiff.utils.device import fast_precision

SIGMA_DATA = 0.5


def output_scale(sigma: Tensor) -> Tensor:
    return sigma * SIGMA_DATA / (sigma**2 + SIGMA_DATA**2).sqrt()


def denoise(network: nn.Module, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Estimate x from `noisy` = x + N(0, sigma^2), with one sigma for each image."""
    s = sigma.view(-1, 1, 1, 1)
    variance = s**2 + SIGMA_DATA**2
    with fast_precision(noisy.device):
        output = network(noisy * variance.rsqrt(), sigma.log() / 4)
    residual, *direct = output.float().split(noisy.shape[1], dim=1)
    estimate = SIGMA_DATA**2 / variance * noisy + output_scale(s) * residual
    if not direct:
        return estimate
    # On a flat ground, naming the colour is far easier to learn than cancelling the noise exactly.
    colour, gate = direct
    return torch.lerp(estimate, colour, (2 * gate - 1).sigmoid())
