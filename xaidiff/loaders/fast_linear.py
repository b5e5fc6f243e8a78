"""Running a transformer's linear layers faster on a CPU, still in float32.

Nearly all of a vision transformer's time goes into its linear layers. PyTorch runs convolutions
with the library oneDNN, but linear layers with its BLAS library, which leaves the widest vector
instructions of AMD's CPUs unused. There oneDNN is about twice as fast, forward and backward, and
its results differ only by rounding. `xaidiff.loaders.zero_shot` uses this for its image encoders.
"""

import torch
from torch import Tensor, nn


class _OneDnnLinear(nn.Linear):
    """A linear layer that runs with oneDNN where it can."""

    def forward(self, x: Tensor) -> Tensor:
        # oneDNN's tensors cannot be traced into a graph, and autocast has its own fast path.
        is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        if x.is_cpu and is_plain:
            return super().forward(x.to_mkldnn()).to_dense()
        return super().forward(x)


def use_onednn_linear(network: nn.Module) -> None:
    """Make the network's linear layers run with oneDNN, in place, if PyTorch was built with it."""
    if not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _OneDnnLinear  # it adds no state, so weights keep their names
