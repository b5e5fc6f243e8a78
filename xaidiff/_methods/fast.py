"""The fast sampler: diffuse only the edit, and let an unguided twin cancel the prior's errors.

docs/method.md walks through the numbered steps.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from xaidiff._errors import InputError
from xaidiff._images.blur import blur
from xaidiff._methods.erasure import erase_evidence
from xaidiff._methods.search import (
    Denoiser,
    Margins,
    Noise,
    OnStep,
    Search,
    derive_seed,
    per_image,
    unit,
)
from xaidiff._methods.views import random_views
from xaidiff._settings import DEFAULT_LAM

_TWIN_PIXELS = 16 * 64 * 64  # in one batch of twin passes
_PURE_NOISE = 80.0
_SAFE_LOG_ODDS = 3.5  # 97%: enough for a label that is held, or that erasure has won
_SATISFIED = 0.02  # the weight below which a step needs no gradient


@dataclass(frozen=True)
class FastSettings:
    """Pixel values and noise levels are on the -1..1 scale. A bundle can override each field."""

    steps: int = 16
    sigma_max: float = 4.0  # shapes too large for this noise to hide stay as they are
    sigma_min: float = 0.1
    unguided_below: float = 0.2  # under this noise, guidance would only paint pixel patterns
    gain: float = 70.0  # the push over all steps, at the default λ
    log_odds: float = 3.5  # how far past the decision boundary to go, at the default λ
    views: int = 8
    momentum: float = 0.0
    colour: float = 0.5  # the weight of the gradient's hue; at 1, dark hair turns green
    reach: float = 2.0  # pixels over which the size of a change is averaged
    focus: float = 0.0  # changes go where the gradient has had less than this share of its peak
    faint: float = 0.05  # smaller changes go
    repaint: float = 0.4  # under larger changes, the photo's own detail is let go
    shrink: float = 2.4  # the pull back to the photo over all steps, once the label is safe
    erase_reach: float = 3.0
    erase_log_odds: float = 2.0
    erase_share: float = 0.25

    @classmethod
    def with_overrides(cls, overrides: Mapping[str, Any]) -> "FastSettings":
        """The defaults, less what a bundle's `sampler` entry changes."""
        kinds: dict[str, Any] = {field.name: type(field.default) for field in fields(cls)}
        may_be_zero = ("momentum", "colour", "focus", "shrink", "erase_log_odds", "erase_share")
        for name, value in overrides.items():
            usable = name in kinds and isinstance(value, Real) and 0 <= float(value) < 1e6
            if not usable or not (kinds[name](value) or name in may_be_zero):
                raise InputError(f"The bundle's sampler setting {name}={value!r} cannot be used.")
        return cls(**{name: kinds[name](value) for name, value in overrides.items()})


def noise_levels(first: float, last: float, steps: int, rho: float = 3) -> list[float]:
    """Falling levels, evenly spaced in their `rho`-th root, and then 0."""
    return [*(torch.linspace(first ** (1 / rho), last ** (1 / rho), steps) ** rho).tolist(), 0.0]


def _ramp(value: Tensor) -> Tensor:
    """0 up to one half, and 1 from three halves."""
    return (value - 0.5).clamp(0, 1)


def _twin(
    denoise: Denoiser, search: Search, sigmas: list[float]
) -> Iterator[tuple[Tensor, Tensor]]:
    """At each level, the noisy photo and the detail that the prior fails to bring back from it.

    Neither depends on the edit, so the passes run in batches, and once for a whole sweep.
    """
    if len(set(search.seeds)) == 1:
        search = search.without_repeats()
    x, stream = search.x, Noise(search.seeds, search.x.device)
    noise, levels = sigmas[0] * stream.normal(*x.shape[1:]), list(pairwise(sigmas))
    together = max(1, _TWIN_PIXELS // x[:, 0].numel())
    for start in range(0, len(levels), together):
        noisy = []
        for now, then in levels[start : start + together]:
            noisy.append(x + noise)
            kept = (then / now) ** 2
            noise = kept * noise + then * (1 - kept) ** 0.5 * stream.normal(*x.shape[1:])
        batch_sigmas = x.new_tensor(sigmas[start : start + len(noisy)]).repeat_interleave(len(x))
        estimates = denoise(torch.cat(noisy), batch_sigmas).split(len(x))
        yield from ((one, x - estimate) for one, estimate in zip(noisy, estimates, strict=True))


class _Guide:
    """Steps 2 and 3: the direction in which the classifier would like the noisy image to move."""

    def __init__(
        self, margins: Margins, search: Search, settings: FastSettings, erased: Tensor
    ) -> None:
        self.margins, self.search, self.settings = margins, search, settings
        self.sides = search.goal.sides + search.held
        self.stream = Noise([derive_seed(seed, 1) for seed in search.seeds], search.x.device)
        aim = (
            torch.where(erased, _SAFE_LOG_ODDS, settings.log_odds)
            * (search.lam / DEFAULT_LAM) ** 0.75
        )
        holding = (margins(search.x).abs() - 2).clamp(max=_SAFE_LOG_ODDS) - 1
        self.aims = torch.where(search.goal.named, aim[:, None], holding)
        self.velocity = torch.zeros_like(search.x)
        self.attention = torch.zeros_like(search.x[:, :1])
        self.unmet = torch.ones_like(self.attention[..., :1, :1])

    def push(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        search, settings = self.search, self.settings
        seen = estimate.detach().requires_grad_()
        views = random_views(seen, settings.views, self.stream, search.mirror)
        odds = self.sides * self.margins(views).unflatten(0, (len(seen), -1)).mean(1)
        weights = (self.aims - odds.detach()).sigmoid() * (self.sides != 0)
        self.unmet = per_image((weights * search.goal.named).amax(1))
        urgency = per_image(weights.amax(1))
        urgency = urgency * (urgency > _SATISFIED)
        if not urgency.any():
            return torch.zeros_like(noisy)
        (wish,) = torch.autograd.grad((weights * odds).sum(), seen)
        wish = wish.mean(1, keepdim=True).lerp(wish, settings.colour)
        # Through the denoiser, which keeps the part of the wish that real images can follow.
        (gradient,) = torch.autograd.grad(estimate, noisy, wish)
        direction = unit(gradient if search.mask is None else gradient * search.mask)
        self.velocity = torch.where(
            urgency > 0, settings.momentum * self.velocity + direction, self.velocity
        )
        self.attention += urgency * blur(
            direction.abs().mean(1, keepdim=True), 1.5 * settings.reach
        )
        return urgency * unit(self.velocity)

    def attended(self) -> Tensor:
        """1 where the classifier has asked for change, and 0 where only the prior has."""
        peak = self.attention.amax((2, 3), keepdim=True)
        return _ramp((self.attention + 1e-12) / (self.settings.focus * peak + 1e-13))


def _start(
    denoise: Denoiser, margins: Margins, search: Search, settings: FastSettings
) -> tuple[Tensor, Tensor]:
    """The region that is painted anew, and the edit to begin with."""
    x = search.x
    if search.distance is None:  # nothing of the photo is kept
        return torch.ones_like(x[:, :1]), -x
    limits = settings.erase_reach, settings.erase_log_odds, settings.erase_share
    region, vague = erase_evidence(denoise, margins, search.without_repeats(), *limits)
    region = region * per_image(search.lam / DEFAULT_LAM).clamp(max=1)
    return region, region * (vague - x)


@torch.no_grad()
def fast_sample(
    denoise: Denoiser, margins: Margins, search: Search, settings: FastSettings, on_step: OnStep
) -> Tensor:
    x, close = search.x, search.distance is not None
    if close and not search.lam.any():
        return x
    sigmas = noise_levels(
        settings.sigma_max if close else _PURE_NOISE, settings.sigma_min, settings.steps
    )
    erased, edit = _start(denoise, margins, search, settings)
    by_erasure = erased.flatten(1).any(1) & close
    guide = _Guide(margins, search, settings, by_erasure)
    gain = per_image(settings.gain / settings.steps * (search.lam / DEFAULT_LAM) ** 0.5)
    free = (4 * blur(erased, settings.reach)).clamp(max=1)  # with room to tidy what is left
    repainted, twin = erased, _twin(denoise, search, sigmas)
    for step, ((now, then), (noisy_photo, detail)) in enumerate(
        zip(pairwise(sigmas), twin, strict=True)
    ):
        guided = then > 0 and now > settings.unguided_below
        with torch.set_grad_enabled(guided):
            # 1. The edited image, as the prior expects it.
            noisy = (noisy_photo + edit).requires_grad_(guided)
            estimate = denoise(noisy, x.new_full((len(x),), now)) + (1 - repainted) * detail
            estimate = search.confine(estimate.clamp(-1, 1))
            push = gain * now**0.5 * guide.push(estimate, noisy) if guided else 0
        # 4. A DDPM step on the edit; the twin takes the same step on the noise.
        edit = edit.lerp(estimate - x, 1 - (then / now) ** 2) + push
        # 5. Closeness: keep to the erased place, or else to what the label needs.
        if close:
            size = blur(edit.abs().mean(1, keepdim=True), settings.reach)
            kept = (-settings.shrink / settings.steps * min(1, now) * (1 - guide.unmet)).exp()
            if search.distance == "l1":
                kept = kept * _ramp(size / settings.faint) * guide.attended()
            edit = edit * torch.where(per_image(by_erasure), free, kept)
            repainted = _ramp(size / settings.repaint).maximum(erased)
        on_step((step + 1) / settings.steps, estimate.detach())
    return search.confine(x + edit * per_image(search.lam > 0) if close else x + edit)
