"""Muon (Jordan et al., 2024) for hidden matrices, AdamW for everything else.

`torch.optim.Muon` takes no convolution kernels and always iterates in bf16, which most CPUs
emulate slowly.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
_UPDATE_RMS = 0.2  # AdamW's typical update, so that both can share a learning rate
_WEIGHT_DECAY = 0.01
_NARROWEST = 33  # narrower matrices touch pixels or labels, where AdamW does better


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring every singular value near 1 with five Newton-Schulz steps.

    The matrices share their shorter side. The steps act on their small Gram matrices, as one
    batch, so each wide matrix is multiplied only twice.
    """
    gram = torch.stack([x.T @ x if len(x) > x.shape[1] else x @ x.T for x in matrices])
    squares = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    gram, total = gram / squares, None
    for remaining in reversed(range(5)):
        step = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        step.diagonal(dim1=1, dim2=2).add_(3.4445)
        total = step * squares.rsqrt() if total is None else step @ total
        if remaining:
            gram = step @ gram @ step
    pairs = zip(matrices, total, strict=True)  # type: ignore[arg-type]
    return [x @ factor.T if len(x) > x.shape[1] else factor @ x for x, factor in pairs]


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, momentum: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    def _ahead(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """Nesterov's direction, as a matrix."""
        share = self.defaults["momentum"]
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum"].lerp_(gradient, 1 - share)
        return gradient.lerp(momentum, share).flatten(1)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        alike: dict[int, dict[Tensor, Tensor]] = {}
        for weight in group["params"]:
            if weight.grad is not None:
                ahead = self._ahead(weight, weight.grad)
                alike.setdefault(min(ahead.shape), {})[weight] = ahead
        kept = 1 - group["lr"] * _WEIGHT_DECAY
        for batch in alike.values():
            for weight, update in zip(batch, orthogonalise(list(batch.values())), strict=True):
                size = _UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(kept).add_(update.view(weight.shape), alpha=-size * group["lr"])


def make_optimisers(network: nn.Module, momentum: float) -> list[torch.optim.Optimizer]:
    """Their learning rate starts at 0."""
    hidden: list[Tensor] = []
    other: list[Tensor] = []
    for weight in network.parameters():
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST
        (hidden if is_hidden else other).append(weight)
    adam = torch.optim.AdamW(other, 0.0, (min(0.9, momentum), 0.99), weight_decay=_WEIGHT_DECAY)
    return [adam, Muon(hidden, 0.0, momentum)] if hidden else [adam]
