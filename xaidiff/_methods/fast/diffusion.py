"""Diffusing only an edit, while an unguided twin cancels the prior's errors.

docs/method.md walks through the steps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import ramp
from xaidiff._methods.fast.guidance import Guidance
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.noise import Noise, noise_levels
from xaidiff._methods.problem import Denoise

_TWIN_PIXELS = 16 * 64 * 64  # in one batch of twin passes
_PURE_NOISE = 80.0
_PRUNINGS = 20  # in a run, at most: pruned after each of many small steps, no edit would grow
_COARSE_SIGMA = 0.8  # above it the noise decides shapes, and below it texture
_SHARPENING = 0.3  # of what is inpainted; under weak noise, a prior paints it washed out

Twin = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Start:
    """Where a diffusion begins. Masks have one channel, and run from 0 to 1."""

    photo: Tensor  # what the edit is added to
    edit: Tensor | float = 0.0
    inpainted: Tensor | float = 0.0  # where the photo's detail is let go
    free: Tensor | float = 0.0  # where closeness leaves the edit alone
    weight: float = 1.0  # of the guidance
    noise_scale: float = 1.0  # of the coarse noise: with less, a small prior draws usual shapes


def _passes(
    denoise: Denoise, x: Tensor, stream: Noise, sigmas: list[float], scale: float
) -> Iterator[tuple[Tensor, Tensor]]:
    def fresh(sigma: float) -> Tensor:
        return sigma * (scale if sigma > _COARSE_SIGMA else 1) * stream.normal(*x.shape[1:])

    noise, noisy = fresh(sigmas[0]), []
    for now, then in pairwise(sigmas):
        noisy.append(x + noise)
        kept = (then / now) ** 2
        noise = kept * noise + (1 - kept) ** 0.5 * fresh(then)
    together = max(1, _TWIN_PIXELS // x[0, 0].numel())
    levels = x.new_tensor(sigmas[:-1]).split(together)
    for part, sigma in zip(torch.cat(noisy).split(together), levels, strict=True):
        yield from zip(part.split(1), (x - denoise(part, sigma)).split(1), strict=True)


def twin(scene: Scene, denoise: Denoise, x: Tensor, sigmas: list[float], scale: float = 1) -> Twin:
    """At each level, the noisy photo and the detail that the prior fails to bring back from it.

    Neither depends on the edit, so the passes run in batches.
    """
    return list(_passes(denoise, x, Noise(scene.problem.seeds, x.device), sigmas, scale))


def schedule(scene: Scene) -> list[float]:
    settings, close = scene.settings, scene.problem.distance is not None
    return noise_levels(
        settings.sigma_max if close else _PURE_NOISE, settings.sigma_min, settings.steps
    )


@torch.no_grad()
def diffuse(
    scene: Scene,
    start: Start,
    guidance: Guidance,
    passes: Twin | None = None,
    gives_up: Callable[[int], bool] = lambda step: False,
) -> Tensor:
    """The edited image."""
    problem, settings, denoise = scene.problem, scene.settings, scene.context.denoise
    x, sigmas, gain = start.photo, schedule(scene), start.weight * settings.gain / settings.steps
    edit, inpainted = torch.zeros_like(x) + start.edit, torch.zeros_like(x[:, :1]) + start.inpainted
    repainted, previous = inpainted, None
    passes = passes or twin(scene, denoise, x, sigmas, start.noise_scale)
    for step, ((now, then), (noisy_photo, detail)) in enumerate(
        zip(pairwise(sigmas), passes, strict=True), 1
    ):
        guided = then > 0 and now > settings.unguided_below and gain > 0
        with torch.set_grad_enabled(guided):
            noisy = (noisy_photo + edit).requires_grad_(guided)
            estimate = denoise(noisy, x.new_full((1,), now)) + (1 - repainted) * detail
            estimate = problem.confine(estimate.clamp(-1, 1))
            push = gain * now**0.5 * guidance.step(estimate, noisy) if guided else 0
        if guided and problem.distance:
            estimate = estimate + _SHARPENING * inpainted * (
                estimate - blur(estimate, settings.reach)
            )
        # A DDPM step on the edit, of second order where so few steps would blur.
        trend = 0 if previous is None or then == 0 else repainted * (estimate - previous) / 2
        edit, previous = edit.lerp(estimate + trend - x, 1 - (then / now) ** 2) + push, estimate
        if problem.distance:  # closeness
            size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
            pull = settings.shrink / settings.steps * min(1, now) * (1 - guidance.unmet)
            kept = torch.full_like(size, -pull).exp()
            if problem.distance == "l1" and step * _PRUNINGS % settings.steps < _PRUNINGS:
                kept = kept * ramp(size / settings.faint) * guidance.attended()
            if guidance.mask is not None:
                kept = kept * guidance.mask
            edit = edit * kept.maximum(torch.zeros_like(size) + start.free)
            repainted = inpainted.maximum(ramp(size / settings.repaint) * (x is scene.x))
        scene.on_estimate(estimate.detach())
        if gives_up(step):
            break
    return problem.confine((x + edit).clamp(-1, 1))
