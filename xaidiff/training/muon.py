"""The optimisers of the training loop: Muon for hidden weight matrices, and AdamW for the rest.

Muon (Jordan et al., 2024) is SGD with Nesterov momentum in which each matrix's update is
orthogonalised: its singular values are all brought near 1, so that no direction dominates. A
convolution kernel counts as a matrix with one row for each output channel.

PyTorch's own `torch.optim.Muon` is not used. It takes no convolution kernels, and it always
iterates in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# The quintic Newton-Schulz iteration of Jordan et al.: X <- (a I + b G + c G²) X, with G = X Xᵀ.
_NEWTON_SCHULZ_A = 3.4445
_NEWTON_SCHULZ_B = -4.7750
_NEWTON_SCHULZ_C = 2.0315
_NEWTON_SCHULZ_STEPS = 5


@dataclass(frozen=True)
class OptimiserConfig:
    """The settings of both optimisers."""

    # The momentum, unless the code that trains a particular network sets another value.
    default_momentum: float = 0.95
    # AdamW's beta1 = min(momentum, max_adam_beta1).
    max_adam_beta1: float = 0.9
    # AdamW's beta2.
    adam_beta2: float = 0.99
    # The decoupled weight decay of both optimisers.
    weight_decay: float = 0.01
    # The RMS of a Muon update at a learning rate of 1. It matches the RMS of a typical AdamW
    # update, so that both optimisers can share one learning rate.
    muon_update_rms: float = 0.2
    # Muon takes the weights with at least this many input and output channels. Narrower weights
    # belong to the layers that read or write pixels or labels, where AdamW does better.
    muon_min_channels: int = 33


OPTIMISER = OptimiserConfig()


def _is_tall(matrix: Tensor) -> bool:
    return matrix.shape[0] > matrix.shape[1]


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    """Return a I + b G + c G² for a batch of Gram matrices G."""
    factor = torch.baddbmm(gram, gram, gram, beta=_NEWTON_SCHULZ_B, alpha=_NEWTON_SCHULZ_C)
    factor.diagonal(dim1=1, dim2=2).add_(_NEWTON_SCHULZ_A)
    return factor


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return each matrix with its singular vectors kept, and its singular values brought near 1.

    The shorter side of all the matrices must have the same length. The iteration then runs on their
    small Gram matrices as one batch, and collects the product of its factors. So each large matrix
    is multiplied only twice: once for its Gram matrix, and once by that product.
    """
    gram = torch.stack(
        [matrix.T @ matrix if _is_tall(matrix) else matrix @ matrix.T for matrix in matrices]
    )
    # The iteration needs singular values of at most 1, so it starts from X / ‖X‖ (Frobenius).
    squared_norms = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    gram = gram / squared_norms

    factor = _newton_schulz_factor(gram)
    products = factor * squared_norms.rsqrt()
    for _ in range(_NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor  # the Gram matrix of (factor X), as the factor is symmetric
        factor = _newton_schulz_factor(gram)
        products = factor @ products
    return [
        matrix @ product.T if _is_tall(matrix) else product @ matrix
        for matrix, product in zip(matrices, products, strict=True)
    ]


class Muon(torch.optim.Optimizer):
    """Muon with decoupled weight decay, for one group of weights with two or more dimensions."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, momentum: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    def _nesterov_direction(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """Update a weight's momentum buffer, and return the look-ahead direction as a matrix."""
        momentum = self.defaults["momentum"]
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        # buffer    = momentum * buffer + (1 - momentum) * gradient
        # direction = momentum * buffer + (1 - momentum) * gradient, with the new buffer
        buffer = state["momentum"].lerp_(gradient, 1 - momentum)
        return gradient.lerp(buffer, momentum).flatten(1)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every weight that has a gradient. `closure` is ignored."""
        (group,) = self.param_groups
        learning_rate = group["lr"]

        # Directions with the same shorter side are orthogonalised together.
        by_shorter_side: dict[int, dict[Tensor, Tensor]] = defaultdict(dict)
        for weight in group["params"]:
            if weight.grad is not None:
                direction = self._nesterov_direction(weight, weight.grad)
                by_shorter_side[min(direction.shape)][weight] = direction

        decay_factor = 1 - learning_rate * OPTIMISER.weight_decay
        for directions in by_shorter_side.values():
            updates = orthogonalise(list(directions.values()))
            for weight, update in zip(directions, updates, strict=True):
                # The entries of an orthogonal matrix have an RMS of 1 / sqrt(its longer side).
                scale = OPTIMISER.muon_update_rms * max(update.shape) ** 0.5
                weight.mul_(decay_factor)
                weight.add_(update.view(weight.shape), alpha=-scale * learning_rate)


def make_optimisers(network: nn.Module, momentum: float) -> list[torch.optim.Optimizer]:
    """Return an AdamW, followed by a Muon if the network has hidden matrices.

    Their learning rate is 0, until the training loop sets it for each step.
    """
    muon_weights: list[Tensor] = []
    adam_weights: list[Tensor] = []
    for weight in network.parameters():
        if weight.ndim > 1 and min(weight.shape[:2]) >= OPTIMISER.muon_min_channels:
            muon_weights.append(weight)
        else:
            adam_weights.append(weight)

    betas = (min(OPTIMISER.max_adam_beta1, momentum), OPTIMISER.adam_beta2)
    adam = torch.optim.AdamW(adam_weights, lr=0.0, betas=betas, weight_decay=OPTIMISER.weight_decay)
    if not muon_weights:
        return [adam]
    return [adam, Muon(muon_weights, lr=0.0, momentum=momentum)]
