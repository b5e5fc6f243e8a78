"""What a sampler is given: the problem of equation 11 for a batch, and the models."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff._images.resizing import resize
from xaidiff._images.zoom import Doubler, Zoom, shrink
from xaidiff._methods.goal import Goal
from xaidiff._methods.noise import derive_seed
from xaidiff._models.editor import FittedEditor

Denoise = Callable[[Tensor, Tensor], Tensor]  # (x + noise, sigma) -> the expected x
Margins = Callable[[Tensor], Tensor]  # images -> the log-odds of each label
Steer = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # and (log-odds, which are known)
OnStep = Callable[[float, Tensor], None]  # (share done, the current estimates)
# What depends on the models alone, as plain data: it outlives a device, and crosses processes.
Cache = dict[Any, Any]


@dataclass(frozen=True)
class Context:
    """All that stays the same from one problem to the next."""

    denoise: Denoise  # stands for p_gen
    margins: Margins  # stands for p_cl
    settings: Mapping[str, Any] = field(default_factory=dict)  # the bundle's `sampler` entry
    steer: Steer | None = None  # if the prior was fitted to the classifier
    differentiable: bool = True  # whether `margins` has a gradient
    side: int | None = None  # the prior's, if the problems' images may have another size
    doubler: Doubler | None = None  # the bundle's enlarger
    editor: FittedEditor | None = None
    # What a sampler has found for one photo, so that other λs and the alternatives can use it.
    searches: dict[Any, Any] = field(default_factory=dict)

    def typical(self, goal: Goal) -> list[float]:
        """The log-odds of real images that meet each row's goal, as far as `fit` has seen any."""
        if (editor := self.editor) is None:
            return [math.inf] * len(goal.signs)
        return [editor.typical_for(signs, goal.multilabel) for signs in goal.signs]


@dataclass(frozen=True)
class Sample:
    """What a sampler gives for one row of a problem."""

    image: Tensor  # (1, channels, height, width)
    found_by: str | None = None
    alternatives: tuple["Sample", ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    """Equation 11: the image from p_gen with the highest λ p_cl(goal | image) - distance(image, x).

    One row an example. Images are on the -1..1 scale.
    """

    x: Tensor
    goal: Goal
    held: Tensor  # like `goal.signs`, for labels that should only stay as they are
    lam: Tensor
    seeds: Sequence[int]
    distance: str | None = "l1"  # None drops the closeness criterion
    mask: Tensor | None = None  # (1, 1, height, width): 1 where a pixel may change
    mirror: bool = True
    is_way_back: bool = False  # whether `x` is a counterfactual
    alternatives: bool = False  # whether other solutions are worth looking for

    @property
    def key(self) -> tuple[object, ...]:
        """What tells it from another problem of the same explanation, but for λ and the seeds."""
        tensors = self.x, self.goal.signs, self.held
        return self.x.device, *(each.cpu().numpy().tobytes() for each in tensors)

    def without_repeats(self) -> "Problem":
        """Only the first row if all have its image and goal, as in a sweep; otherwise all."""
        if (self.x != self.x[:1]).any() or (self.goal.signs != self.goal.signs[:1]).any():
            return self
        return self.rows([0])

    def rows(self, indices: list[int]) -> "Problem":
        goal = replace(self.goal, signs=self.goal.signs[indices])
        tensors = {name: getattr(self, name)[indices] for name in ("x", "held", "lam")}
        return replace(self, goal=goal, seeds=[self.seeds[index] for index in indices], **tensors)

    def reseeded(self, stream: int) -> "Problem":
        """The same problem, on noise that is unrelated to any other stream's."""
        return replace(self, seeds=[derive_seed(seed, stream) for seed in self.seeds])

    def confine(self, image: Tensor) -> Tensor:
        return image if self.mask is None else torch.where(self.mask > 0, image, self.x)

    def shrunk(self, context: Context) -> tuple["Problem", Zoom]:
        """A problem of one row at the prior's size, and the way back."""
        if context.side is None:
            return self, Zoom(self.x, self.x, mask=self.mask)
        x, size = shrink(self.x, context.side), (context.side,) * 2
        mask = None if self.mask is None else (resize(self.mask, size) > 0.25).float()
        return replace(self, x=x, mask=mask), Zoom(self.x, x, context.doubler, self.mask)
