"""Faster 3x3 convolutions for long runs on a CPU without bf16.

There, PyTorch's direct convolution already runs near the processor's peak, so only fewer
multiplications help. `winograd.c` is compiled at first use, which takes seconds, so only training
and batch commands ask for it. Without Linux and a C compiler they use PyTorch's convolution,
which gives the same numbers to five digits.
"""

import ctypes
import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff._device import bf16_is_faster

_SMALLEST_BATCH = 4  # below it, transforming the kernel costs more than is saved
_FLAGS = (
    "-O3",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-tree-pre",
    "-fopenmp",
    "-shared",
    "-fPIC",
)


@functools.cache
def _library() -> Any:
    if sys.platform != "linux":
        return None
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder) / "winograd.so"
        command = ["cc", *_FLAGS, "-o", str(built), str(Path(__file__).with_suffix(".c"))]
        try:
            subprocess.run(command, check=True, capture_output=True)
            return ctypes.CDLL(str(built))
        except (OSError, subprocess.CalledProcessError):
            return None


def _call(function: Any, x: Tensor, other: Tensor, result: Tensor, outputs: int) -> Tensor:
    inputs = (x.contiguous(), other.contiguous())
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (*inputs, result)]
    sizes = [ctypes.c_long(size) for size in (*x.shape, outputs, torch.get_num_threads())]
    if function(*pointers, *sizes):
        raise MemoryError
    return result


def _convolve(x: Tensor, kernel: Tensor) -> Tensor:
    outputs = kernel.shape[-1]
    return _call(_library().convolve, x, kernel, x.new_empty(*x.shape[:3], outputs), outputs)


class _Convolution(torch.autograd.Function):
    """Takes NHWC images and a (3, 3, in, out) kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(x, kernel)
        return _convolve(x, kernel)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor | None]:
        x, kernel = ctx.saved_tensors
        dy, dw = dy.contiguous(), None
        if ctx.needs_input_grad[1]:
            dw = _call(_library().kernel_gradient, x, dy, x.new_empty(kernel.shape), dy.shape[-1])
        return _convolve(dy, kernel.flip(0, 1).transpose(2, 3)), dw


class _WinogradConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        fits = len(x) >= _SMALLEST_BATCH and x.shape[2] % 4 == 0 and x.shape[3] % 4 == 0
        if not (fits and x.is_cpu and x.dtype == torch.float32):
            return super().forward(x)
        y = _Convolution.apply(x.permute(0, 2, 3, 1), self.weight.permute(2, 3, 1, 0))
        return (y if self.bias is None else y.add_(self.bias)).permute(0, 3, 1, 2)


def use_winograd(network: nn.Module) -> bool:
    """Switch the network's suitable convolutions over, and return whether that was done."""
    device = next(network.parameters()).device
    if device.type != "cpu" or bf16_is_faster(device) or _library() is None:
        return False
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding, layer.groups) == ((3, 3), (1, 1), 1)
            and layer.stride == layer.dilation == (1, 1)
            and layer.in_channels % 16 == layer.out_channels % 16 == 0
        ):
            layer.__class__ = _WinogradConv
    return True
