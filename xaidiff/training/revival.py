"""Restarting the residual blocks of a prior that have died.

If all of a block's activations sink far below 0, no gradient brings them back. The block then adds
nothing, and its subnormal numbers make Intel processors train at half their speed.
"""

from collections.abc import Callable

import torch
from torch import nn

from xaidiff.models.networks.unet import Block

_DEAD_BELOW = -15.0  # SiLU is within 0.000005 of 0 there


def _dead_blocks(network: nn.Module, exercise: Callable[[], object]) -> list[str]:
    blocks = {name: part for name, part in network.named_modules() if isinstance(part, Block)}
    silent = {block.first: name for name, block in blocks.items()}

    def watch(layer: nn.Conv2d, _: object, activations: torch.Tensor) -> None:
        if activations.max() >= _DEAD_BELOW:
            silent.pop(layer, None)

    hooks = [layer.register_forward_hook(watch) for layer in silent]
    if hooks:
        exercise()
    for hook in hooks:
        hook.remove()
    return list(silent.values())


@torch.no_grad()
def revive(network: nn.Module, average: nn.Module, exercise: Callable[[], object]) -> None:
    """Give new weights to each block that stays dead while `exercise` runs `network`.

    A new block also adds nothing, so the output stays as it is. Every process draws the same ones.
    """
    for name in _dead_blocks(network, exercise):
        for copy in (network, average):
            block = copy.get_submodule(name)
            assert isinstance(block, Block)
            block.restart(torch.Generator().manual_seed(0))
