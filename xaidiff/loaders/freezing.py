"""xaidiff's own copies of a network: frozen, on another device, or made faster.

Explaining a user's model must not change it, so `xaidiff.Classifier`, the wrapper around that
model, works on a `frozen_copy`. Moving a network to a device also copies it, so that one original
on the CPU can serve several devices. `fold_batch_norm` gives a faster copy, for the many passes
with which xaidiff searches for an edit that changes an image's label.

A `GraphNetwork` is a network that is stored as a list of PyTorch's tensor operations, its `steps`.
Its weights are buffers.

The copies are made with inference mode off, even if the caller has it on. Tensors created under
that mode could never take part in a gradient.
"""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.utils.device import memory_format


def _parameters_and_buffers(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]


@torch.inference_mode(False)
@torch.no_grad()
def frozen_copy(module: nn.Module) -> nn.Module:
    """Return a copy on the CPU, in float32 and evaluation mode, whose weights get no gradient.

    Raises:
        InputError: If the module cannot be copied.
    """
    # deepcopy refuses tensors with an autograd history, which weight_norm and saved activations
    # leave behind. So detached copies of those tensors go into deepcopy's memo, which maps an id to
    # its copy.
    memo: dict[int, Any] = {}
    for layer in module.modules():
        for value in vars(layer).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    uncompiled = getattr(module, "_orig_mod", module)  # the module inside `torch.compile`'s wrapper
    try:
        network = copy.deepcopy(uncompiled, memo)
    except Exception as error:  # whatever the module's attributes raise
        raise InputError(
            f"The model cannot be copied ({first_line(error)}), and xaidiff only works on a copy."
        ) from error

    with contextlib.suppress(NotImplementedError):  # `torch.export` has fixed the mode already
        network.eval()
    network.float().cpu()
    for weight in network.parameters():
        weight.requires_grad_(False)
        weight.grad = None
    return network


@torch.inference_mode(False)
@torch.no_grad()
def copy_to_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Return a copy of the network on a device, or the network itself if it is there already."""
    if all(tensor.device == device for tensor in _parameters_and_buffers(network)):
        return network
    return move_to_device(copy.deepcopy(network), device)


def move_to_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Move a network to a device in place, and return it.

    Where channels-last weights are not safe, as on MPS, they are made channels-first before
    the move. `memory_format` returns the layout that suits a device.
    """
    if memory_format(device) == torch.contiguous_format:
        for tensor in _parameters_and_buffers(network):
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return network.to(device)


def _channels_last_copy(graph: GraphNetwork) -> nn.Module:
    """Return a copy with channels-last weights, unless a step depends on the memory layout."""
    if any("as_strided" in step.operation for step in graph.steps):
        return graph
    result = copy.deepcopy(graph)
    for tensor in result.buffers():
        if tensor.ndim == 4:
            tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
    return result


def _is_unmodified(layer: nn.Module, layer_type: type) -> bool:
    """Return whether a layer has exactly this type and no hooks, so that we know what it does."""
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks  # noqa: SLF001 (no public way)
    return type(layer) is layer_type and not has_hooks


def _fold_sequence(layers: nn.Sequential) -> None:
    """Merge each batch norm into the convolution just before it, in place."""
    for index in range(len(layers) - 1):
        convolution: Any = layers[index]
        norm: Any = layers[index + 1]
        is_pair = _is_unmodified(convolution, nn.Conv2d) and _is_unmodified(norm, nn.BatchNorm2d)
        if is_pair and norm.running_mean is not None:
            layers[index] = fuse_conv_bn_eval(convolution, norm)
            layers[index + 1] = nn.Identity()


@torch.inference_mode(False)
@torch.no_grad()
def fold_batch_norm(network: nn.Module) -> nn.Module:
    """Return a faster network that computes the same function, up to rounding.

    Each batch norm that follows a convolution in an `nn.Sequential` is merged into it. A
    `GraphNetwork` has no layers to merge. It only gets channels-last weights, which give most of
    the speed-up.
    """
    if isinstance(network, GraphNetwork):
        return _channels_last_copy(network)
    shared_weights = {id(weight): weight for weight in network.parameters()}
    result = copy.deepcopy(network, shared_weights)
    for module in result.modules():
        # A subclass with a `forward` of its own might not run its layers in order.
        if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            _fold_sequence(module)
    for weight in result.parameters():
        weight.requires_grad_(False)
    return result
