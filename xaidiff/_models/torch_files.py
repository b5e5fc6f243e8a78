"""TorchScript and `torch.export` files, reduced to the graph that a bundle stores."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from xaidiff._errors import InputError
from xaidiff._models.graph import GraphNetwork, describe_program, shapes_of
from xaidiff._models.outputs import logits_in

Graph = tuple[dict[str, Any], dict[str, Tensor]]

_TRAINING = ("_native_batch_norm_legit_functional", "_native_batch_norm_legit.default", "dropout")
# `torch.jit.trace` records a private form, with the backends' flags at its end.
_TRACED = {torch.ops.aten._convolution.default: lambda *args: torch.convolution(*args[:9])}  # noqa: SLF001


def _answers(arguments: dict[str, Any], tensors: dict[str, Tensor], x: Tensor) -> Tensor:
    network = GraphNetwork(**arguments)
    network.load_state_dict(tensors)
    return network(x).reshape(len(x), -1)


def _for_any_batch(arguments: dict[str, Any], tensors: dict[str, Tensor], x: Tensor) -> Graph:
    """In most graphs only a reshape names the batch. The others run a fixed batch at a time."""

    def freed(name: str, operation: str, args: list[Any], kwargs: Any) -> list[Any]:
        is_fixed = (
            operation == "aten.view.default" and args[1][:1] == [len(x)] and -1 not in args[1]
        )
        return [name, operation, [args[0], [-1, *args[1][1:]]] if is_fixed else args, kwargs]

    fixed = arguments | {"batch": len(x)}
    free = arguments | {"steps": [freed(*step) for step in arguments["steps"]]}
    trial = torch.randn(len(x) + 2, *x.shape[1:], generator=torch.Generator().manual_seed(0))
    expected = _answers(fixed, tensors, trial)
    try:
        same = _answers(free, tensors, trial).allclose(expected, 1e-3, 1e-3)
    except RuntimeError:
        same = False
    return free if same else fixed, tensors


def _graph(path: Path, program: torch.export.ExportedProgram) -> Graph:
    arguments, tensors = describe_program(program)
    for _, operation, args, _ in arguments["steps"]:
        if any(name in operation for name in _TRAINING) and args[-1] is not False:
            raise InputError(
                f"{path.name} was exported in training mode, so its answers vary with the batch "
                "or by chance. Call model.eval() first, and export it again."
            )
    return arguments, tensors


def read_exported(path: Path) -> tuple[torch.export.ExportedProgram, list[int | None]]:
    """The program, and its input's shape as far as that is fixed."""
    logger = logging.getLogger("torch.export")  # it prints a traceback before it raises
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        logger.disabled, before = True, logger.disabled
        try:
            program = torch.export.load(file)
        finally:
            logger.disabled = before
    sources = program.graph_signature.user_inputs
    shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in sources]
    if len(sources) != 1 or len(shapes[0]) != 4:
        raise InputError(f"{path.name} must take one batch of images, and nothing else.")
    return program, [side if isinstance(side, int) else None for side in shapes[0]]


def exported_graph(
    path: Path, program: torch.export.ExportedProgram, x: Tensor, fixed: bool, widths: list[int]
) -> Graph:
    """`x` is a batch that it takes."""
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(program, "cpu")
    arguments, tensors = _graph(path, program)
    if len(outputs := program.run_decompositions().graph_signature.user_outputs) > 1:
        each = {name: _answers(arguments | {"result": name}, tensors, x) for name in outputs}
        logits = logits_in(each, widths)
        arguments["result"] = next(name for name in each if each[name] is logits)
    return _for_any_batch(arguments, tensors, x) if fixed else (arguments, tensors)


def read_script(path: Path) -> nn.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated
        return torch.jit.load(path, map_location="cpu").eval().float()


def script_graph(path: Path, module: nn.Module, x: Tensor, widths: list[int]) -> Graph:
    """`torch.export` takes no TorchScript, so the operations of one pass are recorded first."""
    own, parameters = module.state_dict(), dict(module.named_parameters())
    with warnings.catch_warnings(), torch.no_grad(), torch.jit.optimized_execution(False):
        warnings.simplefilter("ignore")
        traced = make_fx(lambda images: logits_in(module(images), widths), _TRACED)(x)
        arguments, tensors = _graph(path, torch.export.export(traced, (x,)))
    where = {(t.data_ptr(), t.shape): name for name, t in tensors.items()}
    names = {}
    for index, (name, tensor) in enumerate(own.items()):
        node = where.pop((tensor.data_ptr(), tensor.shape), f"unused_{index}")
        names[node], tensors[node] = name, tensor
    trainable = [node for node, name in names.items() if name in parameters]
    arguments |= {"tensors": shapes_of(tensors), "names": names, "trainable": trainable}
    return _for_any_batch(arguments, tensors, x)
