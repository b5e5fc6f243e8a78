"""What a method is given, and what it returns."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces.view import FaceView
from xaidiff.images.feathering import feathered
from xaidiff.images.zoom import Zoom, shrink
from xaidiff.methods.goal import Goal
from xaidiff.methods.noise import Noise, derive_seed
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM

OnStep = Callable[[float, Tensor], None]  # (share done, the image as it stands)


@dataclass(frozen=True)
class LineSearchConfig:
    # log-odds; under them, small changes of view often undo a label
    confidence_margin: float = 1.5
    bisections: int = 6


LINE_SEARCH = LineSearchConfig()


class Solution(NamedTuple):
    """A method's answer for every λ."""

    found_by: str | None
    at: Callable[[float], Tensor]


@dataclass(frozen=True)
class Problem:
    """Equation 11: the image from p_gen with the highest λ p_cl(goal | image) - distance(image, x).

    Images are on the -1..1 scale, with the shape (1, channels, height, width).
    """

    x: Tensor
    goal: Goal
    held: Tensor  # like `goal.signs`, for non-target labels that should stay as they are
    seed: int
    steps: int  # of a diffusion
    distance: str | None = "l1"  # None drops the closeness criterion
    mask: Tensor | None = None  # 1 where a pixel may change
    face: FaceView | None = None  # for the method `features`, like the next two
    style: int = 0
    banned: frozenset[str] = frozenset()  # features that it may not use

    @property
    def unchanged(self) -> Solution:
        return Solution(None, lambda _: self.x)

    def reseeded(self, stream: int) -> "Problem":
        """The same problem, on noise that is unrelated to any other stream's."""
        return replace(self, seed=derive_seed(self.seed, stream))

    def noise(self, rows: int = 1) -> Noise:
        return Noise(range(self.seed, self.seed + rows), self.x.device)

    @functools.cached_property
    def feathered_mask(self) -> Tensor | None:
        """The mask, faded out inside its own edge."""
        return None if self.mask is None else feathered(self.mask)

    def confine(self, images: Tensor) -> Tensor:
        return images if self.mask is None else torch.where(self.mask > 0, images, self.x)

    def zoom(self, models: Models) -> Zoom:
        """The image at its own size and at the prior's."""
        return Zoom(self.x, shrink(self.x, models.prior.size), models.upscaler, self.mask)

    def goal_log_odds(self, models: Models, image: Tensor) -> float:
        """Of the goal's weakest label."""
        return float(self.goal.weakest(models.log_odds(image)))

    def firm(self, models: Models) -> float:
        """Log-odds that will do. A hesitant classifier gives even real images few."""
        return min(LINE_SEARCH.confidence_margin, models.typical(self.goal.signs) / 4)

    def merit(self, models: Models, image: Tensor) -> tuple[bool, float, bool]:
        """Orders attempts: valid ones first, then firm ones, then those that hold the others."""
        margins, firmness = (
            models.log_odds(image),
            self.goal_log_odds(models, image) - self.firm(models),
        )
        return (
            bool(self.goal.met(margins)),
            min(firmness, 0),
            bool((self.held * margins >= 0).all()),
        )


def line_search(
    models: Models, problem: Problem, draw: Callable[[float], Tensor], lam: float
) -> Tensor:
    """For λ under the default, a line search from the photo at 0 to the whole edit at 1.

    The log-odds rise evenly with λ to the decision boundary at half of the default, and from
    there to those of the whole edit.
    """
    if lam == 0:
        return problem.x
    ends, images = [0.0, 1.0], [problem.x, draw(1.0)]
    progress = 2 * lam / DEFAULT_LAM - 1
    wanted = abs(progress) * problem.goal_log_odds(models, images[progress > 0])
    for _ in range(LINE_SEARCH.bisections):
        image = draw(middle := sum(ends) / 2)
        beyond = problem.goal_log_odds(models, image) >= wanted
        ends[beyond], images[beyond] = middle, image
    # A steep path may jump, so the side of the boundary that λ asks for decides.
    return images[progress >= 0 or problem.goal_log_odds(models, images[1]) < 0]
