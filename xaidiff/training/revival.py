"""Find the residual blocks of a U-Net that have died in training, and restart them.

A residual `Block` applies a convolution (`block.first`) and then the SiLU activation. If all of
that convolution's outputs sink far below 0, SiLU passes neither a signal nor a gradient, so
nothing brings them back. The block is then *dead*. It adds nothing, and its subnormal
floating-point numbers make Intel processors train at half their speed. The training loop calls
`restart_dead_blocks` at intervals. It does nothing to a network that has no such blocks.
"""

from collections.abc import Callable

import torch
from torch import nn

from xaidiff.models.networks.unet import Block

# A block is dead if all the inputs of its SiLU are below this. SiLU is within 0.000005 of 0 there.
_DEAD_BELOW = -15.0


def _find_dead_blocks(network: nn.Module, run_network: Callable[[], object]) -> list[str]:
    """Return the names of the blocks that are never active while `run_network` runs."""
    # Every block counts as dead, until a forward hook sees its first layer active.
    dead_names = {
        module.first: name for name, module in network.named_modules() if isinstance(module, Block)
    }
    if not dead_names:
        return []

    def mark_if_alive(layer: nn.Conv2d, _inputs: object, outputs: torch.Tensor) -> None:
        if outputs.max() >= _DEAD_BELOW:
            dead_names.pop(layer, None)

    hooks = [layer.register_forward_hook(mark_if_alive) for layer in dead_names]
    run_network()
    for hook in hooks:
        hook.remove()
    return list(dead_names.values())


@torch.no_grad()
def restart_dead_blocks(
    network: nn.Module, average: nn.Module, run_network: Callable[[], object]
) -> None:
    """Give each dead block new weights.

    A newly initialised block outputs zero at first, like a dead one, so the network's output stays
    as it is. The weights come from a fixed seed, so that every process of a distributed run draws
    the same ones.

    Args:
        network: The network in training.
        average: The copy that holds the moving average of its weights. The same blocks get the same
            new weights there.
        run_network: A function that runs `network` on some typical inputs.
    """
    for name in _find_dead_blocks(network, run_network):
        for model in (network, average):
            block = model.get_submodule(name)
            assert isinstance(block, Block)
            block.reinitialise(torch.Generator().manual_seed(0))
