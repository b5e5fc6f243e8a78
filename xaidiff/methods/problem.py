"""The input and the output of a method, and the line search that several methods share.

A method is a function `(models: Models, problem: Problem, on_step: OnStep) -> Solution` that edits
an image until a classifier gives it the wanted labels. `Models` holds the networks on one device:
the classifier, and the prior, which is an unconditional diffusion model of the images. The edited
image is called a counterfactual. The `Solution` gives one for each λ, a user's setting from 0 (stay
close to the image) to 1 (convince the classifier). Most methods search for one edit, called the
whole edit. They return it at the default λ, `DEFAULT_LAM`, and scale it for other λ.

Images have the shape (1, channels, height, width) and the scale -1..1. The classifier's outputs
are log-odds, one for each label. A `Goal` holds the wanted labels as `signs`: +1 for yes, -1 for
no, and 0 for a label that does not matter.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces.view import FaceView
from xaidiff.images.feathering import feather_mask
from xaidiff.images.zoom import Zoom, resize_and_quantise
from xaidiff.methods.goal import Goal
from xaidiff.methods.noise import Noise, derive_seed
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM

OnStep = Callable[[float, Tensor], None]
"""The callback through which a method reports its progress: `on_step(fraction_done, image)`.

`fraction_done` runs from 0 to 1. `image` is the work so far, of shape (1, channels, height, width)
on the -1..1 scale. It is only shown as a preview, so it may have any size. A method need not call
the callback at all. The callback raises an exception when the user cancels, which the method must
let through.
"""


@dataclass(frozen=True)
class LineSearchConfig:
    """When an edit is strong enough, and how finely a weaker one is searched for."""

    # The log-odds that an edit should reach. With less, a small perturbation often undoes a label.
    confidence_margin: float = 1.5
    # Some classifiers are never that confident. So an edit need not exceed this share of the
    # classifier's median log-odds on real images.
    typical_share: float = 0.25
    # How often `line_search` halves its interval.
    bisections: int = 6


LINE_SEARCH = LineSearchConfig()


class Solution(NamedTuple):
    """What a method returns: an image for every λ, which together are called its path.

    A method does the work that all λ share before it returns, and leaves the rest to `at`. The
    caller keeps the solution, and may call `at` many times and in any order.

    Attributes:
        found_by: A short name for how the images were made, such as the method's own name. The user
            sees it in the result. It is None if the method found nothing.
        at: A function from λ, between 0 and 1, to an image with the shape, the scale and the
            device of `Problem.x`. The image is measured as it is, so it should already be rounded
            to 8 bits and keep to `Problem.mask`.

    Example:
        >>> def brighten(models, problem, on_step):
        ...     def at(lam):
        ...         image = (problem.x + lam).clamp(-1, 1)
        ...         return problem.confine(((image + 1) * 127.5).round() / 127.5 - 1)
        ...     return Solution("brightening", at)
    """

    found_by: str | None
    at: Callable[[float], Tensor]


class Rank(NamedTuple):
    """How good an edited image is. Ranks compare as tuples, and the greater is the better.

    Attributes:
        is_valid: Whether the classifier gives the image the goal's labels.
        capped_margin: `min(0, Problem.goal_log_odds - Problem.required_log_odds)`.
        holds_others: Whether every label in `Problem.held` has kept its answer.
    """

    is_valid: bool
    capped_margin: float
    holds_others: bool

    @property
    def is_confident(self) -> bool:
        """Whether the image reaches the required log-odds."""
        return self.capped_margin == 0


@dataclass(frozen=True)
class Problem:
    """What a method is asked to solve: find a realistic image near `x` that meets `goal`.

    This is equation 11 of Vaeth et al., 2024 (arXiv:2410.20890), where p_gen is a generative model
    and p_cl is the classifier:

        argmax over images z from p_gen of   λ p_cl(goal | z) - distance(z, x)

    λ is not a field of this class, since a `Solution` answers for every λ. All tensors are on the
    models' device.

    Attributes:
        x: The image to start from, of shape (1, channels, height, width) on the -1..1 scale. It is
            the user's photo as the classifier sees it. To make an *affirmative* example, which is
            an edit of the counterfactual that gets the original label back, `x` is the
            counterfactual.
        goal: The labels that the result should get, in one row.
        held: The labels outside the goal that should keep their answers, of shape (1, labels). It
            is +1 for one that should stay "yes", -1 for one that should stay "no", and otherwise 0.
        seed: The seed of all randomness. Draw random numbers from `noise`.
        steps: The number of steps, for a method that runs a diffusion.
        distance: The distance to keep small, "l1" or "l2". None means that the result need not
            resemble `x`, which is an ablation from Vaeth et al.
        mask: A tensor of shape (1, 1, height, width) that is 1 where a pixel may change and 0
            where it must stay, or None if every pixel may change.
        face: For the method `features`, the object that draws named edits, such as a smile, on
            the face in the photo. It is None with other methods, or if there is no face.
        style: For the method `features`, which variant to draw of things such as eyeglasses.
        banned: For the method `features`, the names of the edits that it may not use.

    Example:
        >>> def add_noise(models, problem, on_step):
        ...     noise = problem.noise().normal(*problem.x.shape[1:])
        ...     image = problem.confine((problem.x + 0.1 * noise).clamp(-1, 1))
        ...     if not problem.goal.is_met(models.log_odds(image)):
        ...         return problem.unchanged
        ...     return Solution("noise", lambda lam: image)
    """

    x: Tensor
    goal: Goal
    held: Tensor
    seed: int
    steps: int
    distance: str | None = "l1"
    mask: Tensor | None = None
    face: FaceView | None = None
    style: int = 0
    banned: frozenset[str] = frozenset()

    @property
    def unchanged(self) -> Solution:
        """The solution of a method that found nothing: `x` itself, for every λ."""
        return Solution(None, lambda _: self.x)

    def reseeded(self, stream: int) -> "Problem":
        """Return the same problem with another seed, for a further independent attempt.

        Args:
            stream: Any whole number from 0. Different numbers give unrelated seeds.

        Returns:
            A copy whose seed is a hash of this problem's seed and `stream`.
        """
        return replace(self, seed=derive_seed(self.seed, stream))

    def noise(self, rows: int = 1) -> Noise:
        """Return a new source of seeded random numbers. Each call starts the same numbers again.

        Args:
            rows: The size of the batches to draw. Row i has the seed `seed + i`.

        Returns:
            An object whose `normal(*shape)` and `uniform(*shape)` draw tensors of the shape
            (rows, *shape), on the device of `x`.
        """
        return Noise(range(self.seed, self.seed + rows), self.x.device)

    @functools.cached_property
    def feathered_mask(self) -> Tensor | None:
        """The mask with a soft edge, which fades from 1 to 0 inside the region that may change.

        An edit that is multiplied by it leaves no line along that edge. It is None without a mask.
        """
        return None if self.mask is None else feather_mask(self.mask)

    def confine(self, images: Tensor) -> Tensor:
        """Undo every change that the mask forbids.

        Args:
            images: A batch of edited images, each of the size of `x`.

        Returns:
            The images, with the pixels of `x` wherever the mask is 0.
        """
        return images if self.mask is None else torch.where(self.mask > 0, images, self.x)

    def zoom(self, models: Models) -> Zoom:
        """Pair `x` with a copy at the prior's size, which may be smaller than the classifier's.

        Args:
            models: The networks, which give the prior's size and a super-resolution network.

        Returns:
            An object whose `small` is the copy. Its `enlarge_draft(z)` and `enlarge_final(z)` carry
            an edited copy `z` back to the size of `x`, the first cheaply and the second at full
            quality.
        """
        return Zoom(
            self.x, resize_and_quantise(self.x, models.prior.size), models.upscaler, self.mask
        )

    def goal_log_odds(self, models: Models, image: Tensor) -> float:
        """Ask the classifier how far one image is past the decision boundary.

        Args:
            models: The networks.
            image: One image, with the shape of `x`.

        Returns:
            The log-odds of the wanted answer, for the goal's label that has the lowest.
        """
        return float(self.goal.weakest(models.log_odds(image)))

    def required_log_odds(self, models: Models) -> float:
        """Return the log-odds at which an edit counts as convincing.

        Args:
            models: The networks. The command `xaidiff fit` trains an image-editing network on a
                folder of images. If that was done, `models` also holds the classifier's median
                log-odds on those images.

        Returns:
            A fixed confidence margin, or less if the classifier is unsure even of real images.
        """
        typical = models.typical_log_odds(self.goal.signs)
        return min(LINE_SEARCH.confidence_margin, LINE_SEARCH.typical_share * typical)

    def rank(self, models: Models, image: Tensor) -> Rank:
        """Rate an edited image, so that a method can take the `max` of several attempts.

        Args:
            models: The networks.
            image: One image, with the shape of `x`.

        Returns:
            A tuple that prefers images that meet the goal, then those nearer to `required_log_odds`
            or past them, and then those that keep the answers in `held`.
        """
        log_odds = models.log_odds(image)
        margin = self.goal_log_odds(models, image) - self.required_log_odds(models)
        return Rank(
            is_valid=bool(self.goal.is_met(log_odds)),
            capped_margin=min(margin, 0),
            holds_others=bool((self.held * log_odds >= 0).all()),
        )


def fraction_beyond_default(lam: float) -> float:
    """Rescale λ linearly, so that `DEFAULT_LAM` gives 0 and λ = 1 gives 1."""
    return (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM)


def line_search(
    models: Models, problem: Problem, draw: Callable[[float], Tensor], lam: float
) -> Tensor:
    """Find the weakened edit that stands for a λ under `DEFAULT_LAM`, by bisection.

    The log-odds seldom rise evenly with an edit's strength. So λ sets the log-odds, and the search
    finds the strength. The wanted log-odds are piecewise linear in λ. At λ = 0 they are those of
    `problem.x`, at half of `DEFAULT_LAM` they are 0 (the decision boundary), and at `DEFAULT_LAM`
    they are those of the whole edit.

    Args:
        models: The networks.
        problem: The problem that the edit solves.
        draw: A function from a strength to an image, where 0 is no edit and 1 the whole edit.
        lam: The λ to find the image for.
    """
    if lam == 0:
        return problem.x
    weak_strength = 0.0
    weak_image = problem.x
    strong_strength = 1.0
    strong_image = draw(strong_strength)

    # The position is -1 at the unedited image, 0 at the decision boundary and 1 at the whole edit.
    position = 2 * lam / DEFAULT_LAM - 1
    nearer_end = strong_image if position > 0 else weak_image
    wanted_log_odds = abs(position) * problem.goal_log_odds(models, nearer_end)

    for _ in range(LINE_SEARCH.bisections):
        strength = (weak_strength + strong_strength) / 2
        image = draw(strength)
        if problem.goal_log_odds(models, image) >= wanted_log_odds:
            strong_strength = strength
            strong_image = image
        else:
            weak_strength = strength
            weak_image = image

    # The log-odds may jump across the boundary within the last interval. A λ that asks for an
    # image short of the boundary must still get one.
    overshoots = position < 0 and problem.goal_log_odds(models, strong_image) >= 0
    return weak_image if overshoots else strong_image
