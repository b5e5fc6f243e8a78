"""Depthwise convolutions on tiny feature maps, as matrix products.

On a CPU, PyTorch has no fast weight gradient for MobileNet's 5x5 kernels, and they take half of
a training step.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LARGEST_SIDE = 8


@functools.cache
def _taps(side: int, kernel: int, stride: int) -> Tensor:
    """Which kernel entry joins each input pixel to each output pixel: (entries, in * out)."""
    entries = torch.eye(kernel**2).view(-1, 1, kernel, kernel)
    pixels = torch.eye(side**2).view(-1, 1, side, side)
    return F.conv2d(pixels, entries, None, stride, kernel // 2).transpose(0, 1).flatten(1)


class _DenseDepthwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        count, channels, side, width = x.shape
        if side != width or side > _LARGEST_SIDE:
            return super().forward(x)
        taps = _taps(side, self.kernel_size[0], self.stride[0])
        matrices = (self.weight.flatten(1) @ taps).view(channels, side**2, -1)
        y = x.flatten(2).transpose(0, 1).contiguous() @ matrices
        if y.requires_grad:  # a strided gradient would send the product down its slow path
            y.register_hook(Tensor.contiguous)
        y = y.permute(1, 2, 0).contiguous().view(count, -(-side // self.stride[0]), -1, channels)
        return y.permute(0, 3, 1, 2)


def use_dense_depthwise(network: nn.Module) -> None:
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and layer.groups == layer.in_channels == layer.out_channels
            and (layer.kernel_size, layer.padding, layer.bias) == ((5, 5), (2, 2), None)
        ):
            layer.__class__ = _DenseDepthwise
