"""Fidelity: how realistic an 8-bit image is to a diffusion model, in bits per dimension.

It is the negative evidence lower bound (ELBO), an upper bound on the image's code length, so lower
is more realistic. An adversarial pixel pattern raises it, and a natural edit hardly does. This is
the bound in section 3.1 of Vaeth et al., 2024 (arXiv:2410.20890), in continuous time as in
Variational Diffusion Models (Kingma et al., 2021). In nats for each value of the image x:

    -log p(x) <= decoder term + top-level term + ∫ E[(D(x + s n; s) - x)²] / s² d(log s)

Here s is the noise level, n is standard normal noise, and D is a denoiser. The decoder term is the
cost of the exact 8-bit values at the lowest noise level. The top-level term is the cost of the
information about x that is left at the highest noise level. (Papers call it the prior loss.)

The bound holds for any denoiser, so each noise level uses whichever of two denoisers suits it. From
`LOWEST_SIGMA` to `HIGHEST_SIGMA`, D is the *fine prior*, a small denoiser of pixel detail. Above
that range, D is the *prior*, the diffusion model of whole images. `Models` holds both, as `fine`
and `prior`. If there is no fine prior, the prior is used at every level.

Images have the shape (1, channels, height, width) and the scale -1..1, as have the noise levels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.models.networks.fine_prior import HIGHEST_SIGMA, LOWEST_SIGMA
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class FidelityConfig:
    """The noise levels at which the bound's integral is estimated."""

    # The number of noise levels under `HIGHEST_SIGMA`. There are as many above it. Each gets one
    # draw of noise.
    levels: int = 4
    # The upper end of the integral.
    max_sigma: float = 80.0
    # The lower end of the integral if there is no fine prior. The prior has had little training at
    # noise levels below this one.
    min_sigma_without_fine: float = 0.01


FIDELITY = FidelityConfig()

# A number of standard deviations that stands for infinity.
_FAR_TAIL = 1e4


class _Quadrature(NamedTuple):
    """The midpoint rule, for an integral over log(sigma)."""

    sigmas: Tensor
    width: float  # The width of each interval, in log(sigma).


def _midpoint_rule(low: float, high: float, levels: int) -> _Quadrature:
    width = math.log(high / low) / levels
    return _Quadrature(sigmas=low * (width * (torch.arange(levels) + 0.5)).exp(), width=width)


def _decoder_nats(x: Tensor, mean: Tensor, sigma: float) -> Tensor:
    """Return -log of the probability that N(mean, sigma²) gives each value's 8-bit bin.

    The bins of black and white reach to infinity, as in the decoder of Ho et al., 2020.
    """
    # The bin's two edges, in standard deviations from the mean.
    half_bin = GREY_LEVEL / 2  # `GREY_LEVEL` is one step of 8 bits, on the -1..1 scale.
    upper = torch.where(x > 1 - half_bin, _FAR_TAIL, (x + half_bin - mean) / sigma)
    lower = torch.where(x < half_bin - 1, -_FAR_TAIL, (x - half_bin - mean) / sigma)
    # A bin right of the mean is reflected to the left, where the log-CDF keeps its precision.
    left_upper = torch.minimum(upper, -lower)
    left_lower = torch.minimum(lower, -upper)
    # log(Φ(upper) - Φ(lower)) = log Φ(upper) + log(1 - Φ(lower) / Φ(upper))
    log_upper = torch.special.log_ndtr(left_upper)
    log_lower = torch.special.log_ndtr(left_lower)
    return -(log_upper + torch.log1p(-(log_lower - log_upper).exp()))


def fidelity_noise(x: Tensor, levels: int = FIDELITY.levels) -> Tensor:
    """Return the noise for `fidelity`: one row for the decoder, and one for each noise level.

    Every image of a size gets the same noise, so that two images' fidelities do not differ by
    chance.
    """
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1 + 2 * levels, *x.shape[1:], generator=generator).to(x.device)


def fidelity(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """Return one image's fidelity in bits per dimension, as a scalar tensor.

    Args:
        models: The networks, of which the prior and the fine prior are used.
        x: The image, at any size.
        noise: The result of `fidelity_noise`. Its number of rows sets the number of noise levels.
    """
    levels = len(noise) // 2
    min_sigma = LOWEST_SIGMA if models.fine else FIDELITY.min_sigma_without_fine
    low = _midpoint_rule(min_sigma, HIGHEST_SIGMA, levels)
    high = _midpoint_rule(HIGHEST_SIGMA, FIDELITY.max_sigma, levels)

    # Row 0 is the decoder's. The low levels follow, and the high ones begin at `first_high`.
    sigmas = torch.cat([torch.tensor([min_sigma]), low.sigmas, high.sigmas]).to(x.device)
    first_high = 1 + levels
    noisy = x + per_image(sigmas) * noise
    # `denoise_fine` runs the fine prior if there is one. `denoise_any` runs the prior on an image
    # of any size.
    low_estimates = models.denoise_fine(noisy[:first_high], sigmas[:first_high])
    high_estimates = models.prior.denoise_any(noisy[first_high:], sigmas[first_high:])
    estimates = torch.cat([low_estimates, high_estimates]).clamp(-1, 1).cpu()
    x = x.cpu()

    # ∫ mean((D - x)²) / s² d(log s)
    errors = (estimates - x).square().mean((1, 2, 3)) / sigmas.cpu() ** 2
    integral = low.width * errors[1:first_high].sum() + high.width * errors[first_high:].sum()
    decoder_term = _decoder_nats(x, estimates[:1], min_sigma).mean()
    # KL(N(x, s²) || N(0, s²)) = x² / (2 s²), at the highest s
    top_level_term = x.square().mean() / (2 * FIDELITY.max_sigma**2)
    return (decoder_term + top_level_term + integral) / math.log(2)
