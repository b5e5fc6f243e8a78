"""Diffusing only an edit, while an unguided twin cancels the prior's errors.

One batch serves every start.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff.images.batches import ramp
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize
from xaidiff.images.zoom import shrink
from xaidiff.methods.guidance import Guidance
from xaidiff.methods.noise import noise_levels
from xaidiff.methods.problem import OnStep, Problem
from xaidiff.models.on_device import Models

_TWIN_PIXELS = 16 * 64 * 64  # in one batch of twin passes
_PURE_NOISE, _SIGMA_MIN = 80.0, 0.1
_UNGUIDED = 0.2  # under this noise, guidance would only paint pixel patterns
_FAINT = 0.05  # smaller changes go
_PRUNINGS = 20  # in a run, at most: pruned after each of many small steps, no edit would grow
_COARSE_SIGMA = 0.8  # above it the noise decides shapes, and below it texture
_SHARPENING = 0.3  # of what is inpainted; under weak noise, a prior paints it washed out


@dataclass(frozen=True)
class Start:
    """Where a diffusion begins. Masks have the prior's size and one channel, from 0 to 1."""

    name: str
    photo: Tensor  # at the user's size
    inpainted: Tensor | float = 0.0  # where its detail is let go, and closeness does not pull
    allowed: Tensor | float = 1.0  # where it may change
    weight: float = 1.0  # of the guidance
    noise: float = 1.0  # the share of the coarse noise: with less, a small prior draws usual shapes


def _twin(
    models: Models, problem: Problem, x: Tensor, sigmas: list[float], scale: Tensor
) -> list[tuple[Tensor, ...]]:
    """At each level, the noisy photos and the detail that the prior fails to bring back."""
    stream = problem.noise(len(x))

    def fresh(sigma: float) -> Tensor:
        return sigma * (scale if sigma > _COARSE_SIGMA else 1) * stream.normal(*x.shape[1:])

    noise, noisy = fresh(sigmas[0]), []
    for now, then in pairwise(sigmas):
        noisy.append(x + noise)
        kept = (then / now) ** 2
        noise = kept * noise + (1 - kept) ** 0.5 * fresh(then)
    together = max(1, _TWIN_PIXELS // x[0, 0].numel())
    levels = x.new_tensor(sigmas[:-1]).repeat_interleave(len(x)).split(together)
    estimates = map(models.prior.denoise, torch.cat(noisy).split(together), levels)
    details = x - torch.cat(list(estimates)).unflatten(0, (-1, len(x)))
    return list(zip(noisy, details, strict=True))


def diffuse(models: Models, problem: Problem, starts: Sequence[Start], on_step: OnStep) -> Tensor:
    """The edited images at the user's size, one for each start."""
    settings, steps, own = models.settings, problem.steps, problem.zoom(models)
    large = torch.cat([start.photo for start in starts])
    zoom = replace(own, large=large, small=(x := shrink(large, models.prior.size)))
    inpainted, allowed, weight, scale = (
        torch.cat([torch.zeros_like(x[:1, :1]) + getattr(start, name) for start in starts])
        for name in ("inpainted", "allowed", "weight", "noise")
    )
    if problem.mask is not None:
        allowed = allowed * (resize(problem.mask, (models.prior.size,) * 2) > 0.25)
    first = settings.sigma_max if problem.distance else _PURE_NOISE
    sigmas = noise_levels(first, _SIGMA_MIN, steps)
    guidance = Guidance(models, problem, zoom, allowed)
    edit, repainted, previous = torch.zeros_like(x), inpainted, None
    levels = zip(pairwise(sigmas), _twin(models, problem, x, sigmas, scale), strict=True)
    for step, ((now, then), (noisy_photo, detail)) in enumerate(levels, 1):
        guided, sigma = now > _UNGUIDED and bool(weight.any()), x.new_full((len(x),), now)
        with torch.set_grad_enabled(guided):
            noisy = (noisy_photo + edit).requires_grad_(guided)
            estimate = models.prior.denoise(noisy, sigma) + (1 - repainted) * detail
            estimate = estimate.clamp(-1, 1).where(allowed > 0, x)
            push = guidance.step(estimate, noisy) if guided else 0
        if guided and problem.distance:
            estimate += _SHARPENING * inpainted * (estimate - blur(estimate, settings.reach))
        # A DDPM step on the edit, of second order where so few steps would blur.
        trend = 0 if previous is None or then == 0 else repainted * (estimate - previous) / 2
        edit, previous = edit.lerp(estimate + trend - x, 1 - (then / now) ** 2), estimate
        edit = edit + weight * settings.gain / steps * now**0.5 * push
        if problem.distance:  # closeness
            size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
            pull = settings.shrink / weight.clamp(min=1) ** 2  # or a strong draw would be muddy
            kept = (-pull / steps * min(1, now) * (1 - guidance.unmet)).exp()
            if problem.distance == "l1" and step * _PRUNINGS % steps < _PRUNINGS:
                kept = kept * ramp(size / _FAINT) * guidance.attended()
            edit = edit * (kept * allowed).maximum(inpainted)
            repainted = inpainted.maximum(ramp(size / settings.repaint))
        on_step(step / steps, estimate[:1].detach())
    edited = (x + edit).clamp(-1, 1).where(allowed > 0, x)
    return zoom.fine(edited) if problem.distance else own.anew(edited)
