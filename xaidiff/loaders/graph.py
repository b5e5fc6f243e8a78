"""Storing any network without its code and without a pickle.

`torch.export` reduces the network to PyTorch's core tensor operations. They are stored as JSON
and replayed by `GraphNetwork`, which calls nothing else, so opening a stranger's bundle runs
none of the stranger's code.
"""

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

_ARITHMETIC = {
    name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv", "mod")
}
# Common layers that do not decompose into core operations.
_LAYERS = ("adaptive_max_pool2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
_ENUMS = (torch.dtype, torch.memory_format, torch.layout)


@functools.cache
def _operation(name: str) -> Callable[..., Any]:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name]
    if name == "aten.view.default":  # no step writes to a tensor, so a copy will do in any layout
        return torch.ops.aten.reshape.default
    space, packet, overload = name.split(".")
    found = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    # Every operation that reaches a file, or anything else but tensors, lacks these tags.
    tags = set(getattr(found, "tags", ()))
    is_safe = packet in _LAYERS or tags & {torch.Tag.core, torch.Tag.pointwise}
    if space != "aten" or found is None or not is_safe:
        raise ValueError(f"it uses {name}, which is none of PyTorch's core tensor operations")
    return found


def _encode(value: Any) -> Any:
    if isinstance(value, fx.Node):
        return {"node": value.name}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, _ENUMS):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": None}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError(f"it uses a {type(value).__name__} as an argument")


def _decode(value: Any, nodes: Mapping[str, Any], device: torch.device) -> Any:
    if isinstance(value, list):
        return [_decode(item, nodes, device) for item in value]
    if not isinstance(value, dict):
        return value
    if "node" in value:
        return nodes[value["node"]]
    if "device" in value:
        return device
    if not isinstance(constant := vars(torch).get(value["torch"]), _ENUMS):
        raise ValueError(f"torch.{value['torch']} is not a constant")
    return constant


def inputs_of(value: Any) -> Iterator[str]:
    """The names of the steps and tensors that stored arguments refer to."""
    if isinstance(value, dict) and "node" in value:
        yield value["node"]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from inputs_of(item)


class GraphNetwork(nn.Module):
    def __init__(
        self,
        tensors: Mapping[str, Any],
        source: str,
        steps: Sequence[Any],
        result: str,
        batch: int | None = None,
        names: Mapping[str, str] | None = None,
        trainable: Sequence[str] | None = None,
    ) -> None:
        """`batch` is set if the steps take no other. `names` are the model's own, by tensor."""
        super().__init__()
        for name, (shape, dtype) in tensors.items():
            self.register_buffer(
                name, torch.empty(shape, dtype=_decode(dtype, {}, torch.device("cpu")))
            )
        self.source, self.steps, self.result, self.batch = source, steps, result, batch
        self.names = names or {name: name for name in tensors}
        self.trainable = [n for n in tensors if n[:2] == "p_"] if trainable is None else trainable
        self._last_use: dict[str, str | None] = {}
        for name, operation, *arguments in steps:
            _operation(operation)
            self._last_use |= dict.fromkeys(inputs_of(arguments), name)
        self._last_use[result] = None

    def _replay(self, x: Tensor) -> Tensor:
        nodes = {self.source: x, **dict(self.named_buffers(remove_duplicate=False))}
        for name, operation, args, kwargs in self.steps:
            named = {key: _decode(value, nodes, x.device) for key, value in kwargs.items()}
            nodes[name] = _operation(operation)(*_decode(args, nodes, x.device), **named)
            for used in set(inputs_of([args, kwargs])):
                if self._last_use[used] == name:
                    del nodes[used]
        return nodes[self.result]

    def forward(self, x: Tensor) -> Tensor:
        if self.batch is None:
            return self._replay(x)
        filled = torch.cat([x, x[:1].expand(-len(x) % self.batch, -1, -1, -1)])
        answers = [self._replay(part).reshape(self.batch, -1) for part in filled.split(self.batch)]
        return torch.cat(answers)[: len(x)]


def _changes_nothing(node: fx.Node) -> bool:
    """Pooling with channels last ends in a step that only names strides, and the batch."""
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    before, after = node.all_input_nodes[0].meta["val"], node.meta["val"]
    # As text, since a dynamic batch is a symbol.
    same = str((before.shape, before.storage_offset())) == str(
        (after.shape, after.storage_offset())
    )
    return same and before.is_contiguous() and after.is_contiguous()


def describe_program(
    program: torch.export.ExportedProgram, prefix: str = ""
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments and tensors of a `GraphNetwork`. `prefix` is cut from the model's names."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = program.run_decompositions()
    stored, signature = {**program.state_dict, **program.constants}, program.graph_signature
    inputs = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    tensors = {name: stored[target].detach() for name, target in inputs.items()}
    steps = []
    for node in program.graph.nodes:
        if node.op == "call_function" and node.users:  # the unused ones only assert shapes
            name = str(node.target) if hasattr(node.target, "tags") else node.target.__name__
            keywords = {key: _encode(value) for key, value in node.kwargs.items()}
            step = [name, _encode(node.args), keywords]
            alias: list[Any] = ["aten.alias.default", _encode(node.args[:1]), {}]
            steps.append([node.name, *(alias if _changes_nothing(node) else step)])
    own = {n: target for n, target in inputs.items() if target in program.state_dict}
    arguments = {
        "tensors": shapes_of(tensors),
        "source": signature.user_inputs[0],
        "steps": steps,
        "result": signature.user_outputs[0],
        "names": {name: target.removeprefix(prefix) for name, target in own.items()},
        "trainable": list(signature.inputs_to_parameters),
    }
    return arguments, tensors


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: [list(t.shape), _encode(t.dtype)] for name, t in tensors.items()}
