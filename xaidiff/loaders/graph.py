"""Storing any PyTorch network without its code and without a pickle.

xaidiff saves a user's classifier in a *bundle*, a folder that people share, and opening a
stranger's bundle must run none of the stranger's code. So `torch.export` reduces the network to
PyTorch's core tensor operations, and `program_to_graph` lists those as JSON. `GraphNetwork` replays
the list, and refuses every other operation. The replay has a gradient, as the original had.

That list is called a *graph*, and each operation in it a *step*. A graph's *values* are its input,
its tensors (weights and constants) and the result of each step. Each value has a name. In a step's
arguments, numbers, strings, lists and null are plain JSON. Other arguments are JSON objects:

- `{"node": "conv_1"}` is the value with that name;
- `{"torch": "float32"}` is a dtype, a memory format or a layout;
- `{"device": null}` is the device of the input.
"""

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

# The Python operators that a graph may use: indexing a step's results, and arithmetic on sizes.
_PYTHON_OPERATORS = {
    name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv", "mod")
}
# Common layers that do not decompose into core operations, and are allowed as well.
_EXTRA_OPERATIONS = ("adaptive_max_pool2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
_TORCH_CONSTANT_TYPES = (torch.dtype, torch.memory_format, torch.layout)


class Step(NamedTuple):
    """One operation of a graph. In JSON it is a list of these four."""

    name: str  # the name of its result
    operation: str  # such as "aten.convolution.default"
    args: list[Any]
    kwargs: dict[str, Any]


class StoredNetwork(NamedTuple):
    """A network in the form that a checkpoint holds."""

    config: dict[str, Any]  # the keyword arguments of its class, as JSON
    tensors: dict[str, Tensor]  # its state dict


@functools.cache
def _resolve_operation(name: str) -> Callable[..., Any]:
    """Return the function for an operation's name, or raise `ValueError` if it is not allowed."""
    if name in _PYTHON_OPERATORS:
        return _PYTHON_OPERATORS[name]
    if name == "aten.view.default":
        # Unlike a view, a reshape works in any memory layout. It may copy, which changes nothing,
        # since no step writes to a tensor.
        return torch.ops.aten.reshape.default
    namespace, base_name, overload = name.split(".")
    overloads = getattr(torch.ops.aten, base_name, None)
    function = getattr(overloads, overload, None)
    # No operation with the tag `core` or `pointwise` touches anything but tensors, such as a file.
    tags = set(getattr(function, "tags", ()))
    is_safe = base_name in _EXTRA_OPERATIONS or tags & {torch.Tag.core, torch.Tag.pointwise}
    if namespace != "aten" or function is None or not is_safe:
        raise ValueError(f"it uses {name}, which is none of PyTorch's core tensor operations")
    return function


def _encode_argument(argument: Any) -> Any:
    """Return an argument of a `torch.fx` node as JSON."""
    if isinstance(argument, fx.Node):
        return {"node": argument.name}
    if isinstance(argument, list | tuple):
        return [_encode_argument(item) for item in argument]
    if isinstance(argument, _TORCH_CONSTANT_TYPES):
        return {"torch": str(argument).removeprefix("torch.")}
    if isinstance(argument, torch.device):
        return {"device": None}
    if argument is None or isinstance(argument, bool | int | float | str):
        return argument
    raise ValueError(f"it uses a {type(argument).__name__} as an argument")


def _decode_argument(argument: Any, values: Mapping[str, Any], device: torch.device) -> Any:
    """Return what a JSON argument stands for, given the values that are computed so far."""
    if isinstance(argument, list):
        return [_decode_argument(item, values, device) for item in argument]
    if not isinstance(argument, dict):
        return argument
    if "node" in argument:
        return values[argument["node"]]
    if "device" in argument:
        return device
    constant = vars(torch).get(argument["torch"])
    if not isinstance(constant, _TORCH_CONSTANT_TYPES):
        raise ValueError(f"torch.{argument['torch']} is not a constant")
    return constant


def _value_names(argument: Any) -> Iterator[str]:
    """Yield the name of each value that a JSON argument refers to, at any depth."""
    if isinstance(argument, dict) and "node" in argument:
        yield argument["node"]
    elif isinstance(argument, dict):
        yield from _value_names(list(argument.values()))
    elif isinstance(argument, list):
        for item in argument:
            yield from _value_names(item)


def pad_batch(x: Tensor, batch_size: int) -> Tensor:
    """Repeat the first image at the end, until the images fill whole batches of this size."""
    missing = -len(x) % batch_size
    return torch.cat([x, x[:1].expand(missing, -1, -1, -1)])


class GraphNetwork(nn.Module):
    """A network that replays a list of tensor operations. Its weights are buffers.

    A saved model stores the arguments below by name, so they must not be renamed. The tensors start
    empty, and `load_state_dict` fills them.

    Args:
        tensors: The shape and dtype of each weight and constant, by name.
        source: The name of the input.
        steps: Each `Step`, in the order in which they run.
        result: The name of the output.
        batch: The one batch size for which the steps work, or None if they work for every size.
            Inputs are padded and split to that size.
        names: Each tensor's name in the original model. If xaidiff fine-tunes the network, it
            exports the weights under these names, so that the original model can load them.
        trainable: The tensors that were parameters in the original model. By default they are
            those whose names start with "p_", as `torch.export` names parameters.

    Raises:
        ValueError: If a step uses an operation that is not allowed.
    """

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
        super().__init__()
        for name, (shape, encoded_dtype) in tensors.items():
            dtype = _decode_argument(encoded_dtype, values={}, device=torch.device("cpu"))
            self.register_buffer(name, torch.empty(shape, dtype=dtype))
        self.source = source
        self.steps = [Step(*step) for step in steps]
        self.result = result
        self.batch = batch
        self.names = names or {name: name for name in tensors}
        if trainable is None:
            trainable = [name for name in tensors if name.startswith("p_")]
        self.trainable = trainable

        # The last step that reads each value. After it, the replay lets that value's memory go.
        self._last_reader: dict[str, str | None] = {}
        for step in self.steps:
            _resolve_operation(step.operation)  # a forbidden one fails now, and not on first use
            for name in _value_names([step.args, step.kwargs]):
                self._last_reader[name] = step.name
        self._last_reader[result] = None

    def _replay(self, x: Tensor) -> Tensor:
        values = {self.source: x, **dict(self.named_buffers(remove_duplicate=False))}
        for step in self.steps:
            args = _decode_argument(step.args, values, x.device)
            kwargs = {
                key: _decode_argument(argument, values, x.device)
                for key, argument in step.kwargs.items()
            }
            values[step.name] = _resolve_operation(step.operation)(*args, **kwargs)
            for name in set(_value_names([step.args, step.kwargs])):
                if self._last_reader[name] == step.name:
                    del values[name]
        return values[self.result]

    def forward(self, x: Tensor) -> Tensor:
        if self.batch is None:
            return self._replay(x)
        batches = pad_batch(x, self.batch).split(self.batch)
        outputs = [self._replay(batch).reshape(self.batch, -1) for batch in batches]
        return torch.cat(outputs)[: len(x)]


def build_graph_network(graph: StoredNetwork) -> GraphNetwork:
    """Return the `GraphNetwork` for a stored graph, with its tensors filled in."""
    network = GraphNetwork(**graph.config)
    network.load_state_dict(graph.tensors)
    return network


def tensor_specs(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return each tensor's shape and dtype, as the `tensors` argument of `GraphNetwork`."""
    return {
        name: [list(tensor.shape), _encode_argument(tensor.dtype)]
        for name, tensor in tensors.items()
    }


def _is_redundant_as_strided(node: fx.Node) -> bool:
    """Return whether a node is an `as_strided` that leaves its input's elements as they are.

    PyTorch adds such a step after pooling a channels-last tensor. If the step were kept, it would
    tie the graph to one memory layout and one batch size.
    """
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    before = node.all_input_nodes[0].meta["val"]
    after = node.meta["val"]
    # They are compared as text, since a dynamic batch size is a symbol.
    extent_before = str((before.shape, before.storage_offset()))
    extent_after = str((after.shape, after.storage_offset()))
    return extent_before == extent_after and before.is_contiguous() and after.is_contiguous()


def _node_to_step(node: fx.Node) -> Step:
    target: Any = node.target
    is_torch_operation = hasattr(target, "tags")  # or else it is a Python operator
    operation = str(target) if is_torch_operation else target.__name__
    kwargs = {key: _encode_argument(argument) for key, argument in node.kwargs.items()}
    args = _encode_argument(node.args)
    if _is_redundant_as_strided(node):
        return Step(node.name, "aten.alias.default", args[:1], {})
    return Step(node.name, operation, args, kwargs)


def program_to_graph(program: torch.export.ExportedProgram, prefix: str = "") -> StoredNetwork:
    """Convert an exported program into the arguments and tensors of a `GraphNetwork`.

    Args:
        program: A program with one input. The graph returns its first output.
        prefix: What a wrapper around the model has put before its weights' names. It is removed.
    """
    with warnings.catch_warnings(action="ignore"):
        program = program.run_decompositions()
    signature = program.graph_signature
    # An exported program takes its tensors as inputs. Each names its original in the model.
    model_names = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    model_tensors = {**program.state_dict, **program.constants}
    tensors = {name: model_tensors[original].detach() for name, original in model_names.items()}
    steps = [
        _node_to_step(node)
        for node in program.graph.nodes
        if node.op == "call_function" and node.users  # the unused ones only assert shapes
    ]
    config = {
        "tensors": tensor_specs(tensors),
        "source": signature.user_inputs[0],
        "steps": steps,
        "result": signature.user_outputs[0],
        "names": {
            name: original.removeprefix(prefix)
            for name, original in model_names.items()
            if original in program.state_dict
        },
        "trainable": list(signature.inputs_to_parameters),
    }
    return StoredNetwork(config, tensors)
