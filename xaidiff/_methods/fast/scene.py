"""One image to edit, and the candidate edits that proposals make for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL
from xaidiff._images.zoom import Zoom
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.problem import Context, Problem
from xaidiff._methods.realism import denoising_errors

_SURE, _SUREST = 6.0, 8.0  # log-odds against the target, between which more is asked for
_SHARES = (0.6, 1.5)
_FIRM = 1.5  # log-odds; under them, small changes of view often undo a label


@dataclass(frozen=True)
class Candidate:
    """A path of images at the user's size, from the photo at 0 to the full edit at 1."""

    name: str
    path: Callable[[Tensor], Tensor]  # strengths -> images
    strengths: tuple[float, float] = (1.0, 1.3)  # the least from the default λ up, and the most
    unrealism: float | None = None  # stated, where the prior cannot tell
    splits: tuple[int, ...] = (6, 6)  # of the strengths, and of the part in which λ's aim is passed


@dataclass(frozen=True)
class Scene:
    context: Context
    problem: Problem  # of one row, at the prior's size; its λ plays no part in a proposal
    zoom: Zoom
    settings: FastSettings
    on_estimate: Callable[[Tensor], None]  # after each step of a diffusion

    @property
    def photo(self) -> Tensor:
        return self.zoom.large

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        """What tells its search from another of the same explanation."""
        return *replace(self.problem, x=self.photo).key, *self.problem.seeds

    def margins_of(self, images: Tensor) -> Tensor:
        """Images may have the prior's size or the user's. The classifier sees the user's."""
        return self.context.margins(self.zoom.rough(images))

    def log_odds(self, images: Tensor) -> Tensor:
        """Of the target's weakest label."""
        return self.problem.goal.weakest(self.margins_of(images))

    @functools.cached_property
    def margins(self) -> Tensor:
        return self.margins_of(self.photo)

    @functools.cached_property
    def start(self) -> float:
        return float(self.problem.goal.weakest(self.margins))

    @property
    def firm(self) -> float:
        """Log-odds that will do. A hesitant classifier gives even real images few."""
        return min(_FIRM, self.context.typical(self.problem.goal)[0] / 4)

    @functools.cached_property
    def errors(self) -> Tensor:
        return denoising_errors(self.context.denoise, self.problem.x)

    def share(self, images: Tensor) -> Tensor:
        """How much of the target log-odds each must reach: all, at one grey level of mean change.

        Equation 11 trades certainty for closeness. So a large edit stops early, before it pushes a
        hesitant classifier beyond any real image, and a faint one goes on until it can be seen.
        """
        size = (images - self.photo).abs().mean((1, 2, 3)) / GREY_LEVEL
        return (min(max(-self.start, _SURE), _SUREST) / _SURE * size ** (-1 / 3)).clamp(*_SHARES)

    def straight(self, name: str, edited: Tensor) -> Candidate:
        """The candidate that scales an edit."""
        return Candidate(name, lambda at: torch.lerp(self.photo, edited, per_image(at)))
