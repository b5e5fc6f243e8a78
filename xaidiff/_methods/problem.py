"""What a sampler is given: the problem of equation 11 for a batch, and the models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff._methods.goal import Goal
from xaidiff._methods.noise import derive_seed

Denoise = Callable[[Tensor, Tensor], Tensor]  # (x + noise, sigma) -> the expected x
Margins = Callable[[Tensor], Tensor]  # images -> the log-odds of each label
OnStep = Callable[[float, Tensor], None]  # (share done, the current estimates)
# What depends on the models alone, as plain data: it outlives a device, and crosses processes.
Cache = dict[Any, Any]


@dataclass(frozen=True)
class Context:
    """All that stays the same from one problem to the next."""

    denoise: Denoise  # stands for p_gen
    margins: Margins  # stands for p_cl
    settings: Mapping[str, Any] = field(default_factory=dict)  # the bundle's `sampler` entry
    cache: Cache = field(default_factory=dict)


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
