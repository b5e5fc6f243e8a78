"""Asking the prior whether an image is like its data, and whether an edit is."""

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import per_image
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Denoise

_SHAPE_SIGMAS = (1 / 128, 1 / 64)  # times the side
_LAYOUT_SIGMA = 1 / 6  # times the side: noise that leaves only the layout


@torch.no_grad()
def error_against_blur(denoise: Denoise, x: Tensor) -> float:
    """The prior's error in denoising the images, over that of the best plain blur.

    What a prior knows of its data lets it beat a blur clearly. On other images it misleads.
    """
    # One image is judged under several draws of noise, or chance would decide.
    side, x = x.shape[-1], x if len(x) > 1 else x.expand(4, -1, -1, -1)
    sigma = _LAYOUT_SIGMA * side
    noisy = x + sigma * Noise(range(1, len(x) + 1), x.device).normal(*x.shape[1:])
    parts = (denoise(part, part.new_full((len(part),), sigma)) for part in noisy.split(8))
    blurs = (blur(noisy, side / share) for share in (48, 32, 24, 16, 12, 8, 6, 4, 2, 1))
    return float((torch.cat(list(parts)) - x).norm() / min(float((b - x).norm()) for b in blurs))


def denoising_errors(denoise: Denoise, x: Tensor) -> Tensor:
    """The prior's squared error for one image, under fixed noise that hides small shapes."""
    sigmas = x.shape[-1] * x.new_tensor(_SHAPE_SIGMAS)
    noise = Noise(range(len(sigmas)), x.device).normal(*x.shape[1:])
    return (denoise(x + per_image(sigmas) * noise, sigmas) - x).square().mean()
