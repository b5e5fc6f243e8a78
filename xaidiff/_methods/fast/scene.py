"""One image to edit, and the candidate edits that proposals make for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._images.zoom import Zoom, shrink
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.aims import share_of_aim
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.problem import Context, Problem
from xaidiff._methods.realism import Critic

_FLAT = 0.5  # of the pixels


@dataclass(frozen=True)
class Candidate:
    """A path of images at the user's size, from the original at 0 to the full edit at 1."""

    name: str
    path: Callable[[Tensor], Tensor]  # strengths -> images
    longest: float = 1.0
    whole: bool = False  # whether a part of it would leave a ghost
    everywhere: bool = False  # whether it adjusts the whole image by one number
    solid: bool = False  # whether it is too simple to be a pixel pattern
    gentle: bool = False  # whether it keeps the photo's own shapes and texture, as far as it can


@dataclass(frozen=True)
class Scene:
    context: Context
    problem: Problem  # of one row, at the prior's size; its λ plays no part in a proposal
    zoom: Zoom
    settings: FastSettings
    on_estimate: Callable[[Tensor], None]  # after each step of a diffusion

    @property
    def x(self) -> Tensor:
        return self.problem.x

    def margins_of(self, images: Tensor) -> Tensor:
        """Images may have the prior's size or the user's. The classifier sees the user's."""
        return self.context.margins(self.zoom.rough(images))

    def log_odds(self, images: Tensor) -> Tensor:
        """Of the target's weakest label."""
        return self.problem.goal.weakest(self.margins_of(images))

    @functools.cached_property
    def margins(self) -> Tensor:
        return self.margins_of(self.x)

    @functools.cached_property
    def critic(self) -> Critic:
        return Critic(self.context.denoise, self.x, self.settings.realism)

    @functools.cached_property
    def flat(self) -> bool:
        """Whether it is a drawing on plain black or white, where any blend shows as a ghost."""
        return float((self.x.abs() == 1).float().mean()) > _FLAT

    @functools.cached_property
    def start(self) -> float:
        return float(self.problem.goal.weakest(self.margins))

    def share(self, images: Tensor) -> Tensor:
        """Of an aim, that each image must reach."""
        origin = self.x if images.shape[1:] == self.x.shape[1:] else self.zoom.large
        return share_of_aim(images - origin, self.start)

    def aim(self, image: Tensor) -> float:
        """The log-odds that one image must reach at the default λ."""
        return self.settings.log_odds * float(self.share(image))

    @property
    def unmet(self) -> list[int]:
        """The columns of the target's labels that the image lacks."""
        return (self.problem.goal.signs * self.margins < 0)[0].nonzero()[:, 0].tolist()

    def after(self, large: Tensor) -> "Scene":
        """The same problem, for an image that has been edited already."""
        small = shrink(large, self.x.shape[-1])
        zoom = replace(self.zoom, large=large, small=small)
        return replace(self, problem=replace(self.problem.reseeded(5), x=small), zoom=zoom)

    def straight(self, name: str, edited: Tensor, whole: bool = False) -> Candidate:
        """The candidate that scales an edit."""
        start, end, whole = self.zoom.large, self.zoom.fine(edited), whole or self.flat

        def path(strengths: Tensor) -> Tensor:
            return torch.lerp(start, end, per_image(strengths))

        return Candidate(name, path, longest=1.25 if whole else 1.5, whole=whole)
