"""What the samplers are given: the problem of equation 11, for a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaidiff._methods.goal import Goal

Denoiser = Callable[[Tensor, Tensor], Tensor]  # (x + noise, sigma) -> the expected x
Margins = Callable[[Tensor], Tensor]  # images -> the log-odds of each label
OnStep = Callable[[float, Tensor], None]  # (share done, the current estimates)
# What depends on the models alone, as plain data: it outlives a device, and crosses processes.
Cache = dict[Any, Any]


@dataclass(frozen=True)
class Search:
    """One row an example. Images are on the -1..1 scale."""

    x: Tensor
    goal: Goal
    held: Tensor  # like `goal.sides`, for labels that should only stay as they are
    lam: Tensor
    seeds: Sequence[int]
    distance: str | None = "l1"  # None drops the closeness criterion
    mask: Tensor | None = None  # (1, 1, height, width): 1 where a pixel may change
    mirror: bool = True

    def without_repeats(self) -> "Search":
        """Only the first row if all have its image and goal, as in a sweep; otherwise all."""
        if (self.x != self.x[:1]).any() or (self.goal.sides != self.goal.sides[:1]).any():
            return self
        return self.rows([0])

    def rows(self, indices: list[int]) -> "Search":
        goal = replace(self.goal, sides=self.goal.sides[indices])
        tensors = {name: getattr(self, name)[indices] for name in ("x", "held", "lam")}
        return replace(self, goal=goal, seeds=[self.seeds[index] for index in indices], **tensors)

    def confine(self, image: Tensor) -> Tensor:
        return image if self.mask is None else torch.where(self.mask > 0, image, self.x)


def derive_seed(*key: int) -> int:
    """A seed unrelated to that of any other key."""
    return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])


class Noise:
    """One random stream for each row, so that a row does not depend on its batch.

    The numbers are drawn on the CPU, so that every device gets the same ones.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        return torch.stack([torch.randn(shape, generator=g) for g in self.generators]).to(
            self.device
        )

    def uniform(self, *shape: int) -> Tensor:
        return torch.stack([torch.rand(shape, generator=g) for g in self.generators]).to(
            self.device
        )


def per_image(values: Tensor) -> Tensor:
    """Shape one value an image so that it multiplies a batch."""
    return values.view(-1, 1, 1, 1)


def unit(gradient: Tensor) -> Tensor:
    """Scale each image's gradient to length 1. A zero gradient stays zero."""
    scaled = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    return scaled / per_image(scaled.flatten(1).norm(dim=1)).clamp(min=1e-6)


def mean_under(weights: Tensor, x: Tensor) -> Tensor:
    """Each image's mean colour, weighted by a map."""
    total = weights.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return (weights * x).sum((2, 3), keepdim=True) / total


def ramp(value: Tensor) -> Tensor:
    """0 up to one half, and 1 from three halves."""
    return (value - 0.5).clamp(0, 1)
