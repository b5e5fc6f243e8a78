"""Private copies of a caller's network, so that the caller's own is never touched."""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.utils.device import memory_format


@torch.inference_mode(False)
@torch.no_grad()
def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in fp32 and evaluation mode, without gradients."""
    # deepcopy refuses tensors with a history, which weight_norm and saved activations leave behind.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        network = copy.deepcopy(getattr(module, "_orig_mod", module), memo)
    except Exception as error:  # whatever the module's attributes raise
        raise InputError(
            f"The model cannot be copied ({first_line(error)}), and xaidiff only works on a copy."
        ) from error
    with contextlib.suppress(NotImplementedError):  # an exported program has its mode built in
        network.eval()
    network.float().cpu()
    for weight in network.parameters():
        weight.requires_grad_(False).grad = None
    return network


@torch.inference_mode(False)
@torch.no_grad()
def on_device(network: nn.Module, device: torch.device) -> nn.Module:
    """The network if it is there already, and otherwise a copy."""
    if all(tensor.device == device for tensor in (*network.parameters(), *network.buffers())):
        return network
    return moved(copy.deepcopy(network), device)


def moved(network: nn.Module, device: torch.device) -> nn.Module:
    """The network itself, on a device and in a layout that is safe there."""
    if memory_format(device) == torch.contiguous_format:
        for tensor in (*network.parameters(), *network.buffers()):
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return network.to(device)


def _channels_last(network: nn.Module) -> nn.Module:
    for tensor in network.buffers():
        if tensor.ndim == 4:
            tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
    return network


def _plain(layer: nn.Module, kind: type) -> bool:
    hooked = layer._forward_hooks or layer._forward_pre_hooks  # noqa: SLF001 (no public way)
    return type(layer) is kind and not hooked


@torch.inference_mode(False)
@torch.no_grad()
def folded(network: nn.Module) -> nn.Module:
    """The same function with each BatchNorm merged into the convolution before it.

    A graph only gets channels last, which is most of the gain, unless a step names strides.
    """
    if isinstance(network, GraphNetwork):
        is_fixed = any("as_strided" in operation for _, operation, *_ in network.steps)
        return network if is_fixed else _channels_last(copy.deepcopy(network))
    result = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
    for chain in result.modules():
        if isinstance(chain, nn.Sequential) and type(chain).forward is nn.Sequential.forward:
            for index in range(len(chain) - 1):
                convolution: Any = chain[index]
                norm: Any = chain[index + 1]
                if (
                    _plain(convolution, nn.Conv2d)
                    and _plain(norm, nn.BatchNorm2d)
                    and norm.running_mean is not None
                ):
                    chain[index], chain[index + 1] = (
                        fuse_conv_bn_eval(convolution, norm),
                        nn.Identity(),
                    )
    for weight in result.parameters():
        weight.requires_grad_(False)
    return result
