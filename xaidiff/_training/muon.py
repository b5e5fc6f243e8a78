"""Muon (Jordan et al., 2024) for hidden matrices, AdamW for everything else.

`torch.optim.Muon` takes no convolution kernels and always iterates in bf16, which most CPUs
emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
_UPDATE_RMS = 0.2  # AdamW's typical update, so that both can share a learning rate
_WEIGHT_DECAY = 0.01
_NARROWEST = 33  # narrower matrices touch pixels or labels, where AdamW does better


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1 with five Newton-Schulz steps.

    The steps act on the small Gram matrix, so the wide matrix is multiplied only twice.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    gram, total = x @ x.T, None
    for remaining in reversed(range(5)):
        step = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        step.diagonal().add_(3.4445)
        total = step if total is None else step @ total
        if remaining:
            gram = step @ gram @ step
    return (total @ x).T if tall else total @ x


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, momentum: float = MOMENTUM) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                ahead = weight.grad.lerp(momentum, group["momentum"]).flatten(1)
                size = group["lr"] * _UPDATE_RMS * max(ahead.shape) ** 0.5
                weight.mul_(1 - group["lr"] * _WEIGHT_DECAY)
                weight.sub_(orthogonalise(ahead).reshape(weight.shape), alpha=size)


def make_optimisers(
    network: nn.Module, lr: float, momentum: float = MOMENTUM
) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    other: list[Tensor] = []
    for weight in network.parameters():
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST
        (hidden if is_hidden else other).append(weight)
    adam = torch.optim.AdamW(
        other, lr, betas=(min(0.9, momentum), 0.99), weight_decay=_WEIGHT_DECAY
    )
    return [adam, Muon(hidden, lr, momentum)] if hidden else [adam]
