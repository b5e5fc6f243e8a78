"""A quicker copy of a stored graph, which gives the same answers but for rounding."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from xaidiff._models.graph import GraphNetwork, inputs_of, shapes_of

_CONVOLUTION = "aten.convolution.default"
_BATCH_NORM = "aten._native_batch_norm_legit_no_training.default"


def _stored(arguments: Sequence[Any], tensors: Mapping[str, Tensor]) -> list[Any] | None:
    """The tensors that arguments name, or None if a step computes one of them."""
    if not all(name in tensors for name in inputs_of(arguments)):
        return None
    return [each and tensors[each["node"]] for each in arguments]


def _without_norms(network: GraphNetwork, tensors: dict[str, Tensor]) -> list[Any]:
    """The steps, with each BatchNorm merged into its convolution. New weights join `tensors`."""
    steps = {step[0]: step for step in network.steps}
    uses = collections.Counter(inputs_of([step[2:] for step in network.steps]))
    uses[network.result] += 1
    for name, operation, args, _ in network.steps:
        norm = steps.get(args[0]["node"]) if operation == "getitem" and args[1] == 0 else None
        if not norm or norm[1] != _BATCH_NORM or uses[norm[0]] > 1:
            continue
        before = steps.get(norm[2][0]["node"])
        if not before or before[1] != _CONVOLUTION or uses[before[0]] > 1:
            continue
        (source, *weights), transposed = before[2][:3], before[2][6]
        if transposed or not (found := _stored([*weights, *norm[2][1:5]], tensors)):
            continue
        weight, bias, scale, shift, mean, variance = found
        fused = fuse_conv_bn_weights(weight, bias, mean, variance, norm[2][6], scale, shift)
        names = f"{name}_folded_weight", f"{name}_folded_bias"
        tensors |= {key: each.detach() for key, each in zip(names, fused, strict=True)}
        del steps[before[0]], steps[norm[0]]
        arguments = [source, *({"node": key} for key in names), *before[2][3:]]
        steps[name] = [name, _CONVOLUTION, arguments, {}]
    return list(steps.values())


def folded_graph(network: GraphNetwork) -> GraphNetwork:
    tensors = dict(network.named_buffers(remove_duplicate=False))
    steps = _without_norms(network, tensors)
    used = {name: tensors[name] for name in inputs_of([s[2:] for s in steps]) if name in tensors}
    # Convolutions are quicker with channels last. But a step that names strides fixes the layout.
    if not any("as_strided" in step[1] for step in steps):
        for name in inputs_of([step[2][1] for step in steps if step[1] == _CONVOLUTION]):
            if name in used and used[name].ndim == 4:
                used[name] = used[name].contiguous(memory_format=torch.channels_last)
    with torch.device("meta"):
        result = GraphNetwork(shapes_of(used), network.source, steps, network.result, network.batch)
    result.load_state_dict(used, assign=True)
    return result
