"""The preconditioning of Karras et al. (2022), "EDM", which turns a U-Net into a denoiser.

The network's input and output are scaled so that both have about unit variance at every noise
level. For an image y with Gaussian noise of standard deviation sigma, their equation 7 is

    D(y; sigma) = c_skip * y + c_out * F(c_in * y; c_noise)

where F is the network. xaidiff's own diffusion models are trained and run through `denoise`.
Images are (images, channels, height, width), and both they and sigma are on the scale where black
is -1 and white is 1.
"""

import torch
from torch import Tensor, nn

from xaidiff.utils.device import fast_precision

SIGMA_DATA = 0.5  # the assumed standard deviation of clean pixels, as in that paper


def output_scale(sigma: Tensor) -> Tensor:
    """Return c_out, the factor on the network's output."""
    return sigma * SIGMA_DATA / (sigma**2 + SIGMA_DATA**2).sqrt()


def denoise(network: nn.Module, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Estimate the clean images x from `noisy` = x + N(0, sigma^2).

    Args:
        network: F. It returns as many channels as the images have. It may return more: a *direct*
            estimate of the clean image, which bypasses the formula, and then a one-channel *gate*.
            The gate says for each pixel how far the direct estimate replaces the formula's.
        noisy: The noisy images.
        sigma: The noise's standard deviation in each image, of shape (images,).
    """
    image_sigma = sigma.view(-1, 1, 1, 1)
    variance = image_sigma**2 + SIGMA_DATA**2
    # c_in = 1 / sqrt(variance), and c_noise = log(sigma) / 4.
    with fast_precision(noisy.device):  # bf16 where that is faster
        output = network(noisy * variance.rsqrt(), sigma.log() / 4)
    residual, *extra_outputs = output.float().split(noisy.shape[1], dim=1)
    # c_skip = SIGMA_DATA^2 / variance.
    estimate = SIGMA_DATA**2 / variance * noisy + output_scale(image_sigma) * residual
    if not extra_outputs:
        return estimate
    # The direct estimate helps on a flat background. There, predicting the colour itself is far
    # easier to learn than predicting a residual that cancels the noise.
    direct_estimate, gate = extra_outputs
    return torch.lerp(estimate, direct_estimate, (2 * gate - 1).sigmoid())
