"""Asking the prior whether an image is like its data, and whether an edit is."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import per_image
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Denoise

_SIGMAS = (1 / 64, 2 / 64, 8 / 64)  # times the side: the noise at which shapes are decided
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


@dataclass(frozen=True)
class Realism:
    strain: float  # the prior's squared error where the edit is, over that for the original
    disturbance: float  # how far the edit moves the prior's errors, over their size
    rejected: float  # the share of the edit that the prior undoes
    plausible: bool


@dataclass(frozen=True)
class Critic:
    denoise: Denoise
    original: Tensor
    limit: float  # of the disturbance

    @torch.no_grad()
    def _errors(self, x: Tensor) -> Tensor:
        sigmas = x.shape[-1] * x.new_tensor(_SIGMAS)
        noise = Noise(range(len(sigmas)), x.device).normal(*x.shape[1:])
        return self.denoise(x + per_image(sigmas) * noise, sigmas) - x

    @functools.cached_property
    def _before(self) -> Tensor:
        return self._errors(self.original)

    @functools.cached_property
    def in_domain(self) -> bool:
        return error_against_blur(self.denoise, self.original) <= 1

    def __call__(self, image: Tensor) -> Realism:
        change = (image - self.original).abs().mean(1, keepdim=True)
        where = blur(change, image.shape[-1] / 32) + 1e-12
        before, after = self._before, self._errors(image)
        # Weak noise shows ghosts and rough shapes. Strong noise shows what does not belong at all.
        old, new = ((errors[:2].square() * where).sum((1, 2, 3)) for errors in (before, after))
        moved, size = (each[1:].flatten(1).norm(dim=1) for each in (after - before, before))
        strain, disturbance = float((new / old).log().mean().exp()), float((moved / size).mean())
        rejected = float(moved[0] / (image - self.original).norm().clamp(min=1e-6))
        # Taking a thing away moves the errors too, but only by making them smaller.
        plausible = disturbance * min(1, strain) ** 0.25 <= self.limit
        return Realism(strain, disturbance, rejected, plausible)
