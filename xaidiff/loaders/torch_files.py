"""TorchScript and `torch.export` files, reduced to the graph that a bundle stores."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._serialization import load as load_script  # from 2.16, it has no public name
from torch.utils import _pytree as pytree

from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import GraphNetwork, describe_program, shapes_of
from xaidiff.loaders.outputs import scores_name, tensors_in

Graph = tuple[dict[str, Any], dict[str, Tensor]]  # a `GraphNetwork`'s arguments and tensors

_TRAINING = re.compile(
    r"aten\.(_native_batch_norm_legit(_functional)?\.default|bernoulli|rand|normal)"
)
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
    # Unlike images, or statistics over the batch would pass for those of one image.
    trial = torch.randn(len(x) + 2, *x.shape[1:], generator=torch.Generator().manual_seed(0))
    trial = (trial + 1) * torch.linspace(0.1, 2, len(trial)).view(-1, 1, 1, 1)
    expected = _answers(fixed, tensors, trial)
    try:
        same = _answers(free, tensors, trial).allclose(expected, 1e-3, 1e-3)
    except RuntimeError:
        same = False
    return free if same else fixed, tensors


def _graph(name: str, program: torch.export.ExportedProgram) -> Graph:
    arguments, tensors = describe_program(program)
    for _, operation, args, _ in arguments["steps"]:
        if _TRAINING.match(operation) or ("dropout" in operation and args[-1] is not False):
            raise InputError(
                f"{name} was exported in training mode, so its answers vary with the batch or by "
                "chance. Call model.eval() first, and export it again."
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
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in sources]
    if len(sources) != 1 or inputs[0].ndim != 4:
        raise InputError(f"{path.name} must take one batch of images, and nothing else.")
    if inputs[0].dtype != torch.float32:
        raise InputError(
            f"{path.name} takes {inputs[0].dtype} pixels. Export it for float32: model.float()."
        )
    return program, [side if isinstance(side, int) else None for side in inputs[0].shape]


def exported_graph(
    name: str, program: torch.export.ExportedProgram, x: Tensor, fixed: bool, labels: int
) -> Graph:
    """`x` is a batch that it takes."""
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(program, "cpu")
    arguments, tensors = _graph(name, program)
    if len(results := program.run_decompositions().graph_signature.user_outputs) > 1:
        trial = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        values = [
            each and _answers(arguments | {"result": each}, tensors, trial) for each in results
        ]
        output = pytree.tree_unflatten(values, program.call_spec.out_spec)
        scores = tensors_in(output)[scores_name(output, labels)]
        arguments["result"] = next(r for r, v in zip(results, values, strict=True) if v is scores)
    return _for_any_batch(arguments, tensors, x) if fixed else (arguments, tensors)


def read_script(path: Path) -> nn.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated
        return load_script(path, map_location="cpu").eval().float()


def script_graph(name: str, module: nn.Module, x: Tensor, labels: int) -> Graph:
    """`torch.export` takes no TorchScript, so the operations of one pass are recorded first."""
    own, parameters = module.state_dict(), dict(module.named_parameters())
    with warnings.catch_warnings(), torch.no_grad(), torch.jit.optimized_execution(False):
        warnings.simplefilter("ignore")
        try:
            output = module(torch.randn(x.shape, generator=torch.Generator().manual_seed(0)))
        except RuntimeError as error:
            raise InputError(
                f"{name} failed on a batch of shape {tuple(x.shape)}. Check the size. "
                f"{first_line(error)}"
            ) from error
        scores = scores_name(output, labels)
        try:
            traced = make_fx(lambda images: tensors_in(module(images))[scores], _TRACED)(x)
        except RuntimeError as error:
            raise InputError(
                f"{name} cannot be stored as a graph: it may branch on its pixels' values, as with "
                "'if x.max() > 1'. Remove that, or wrap the module in xaidiff.Classifier and name "
                "it with --classifier module:function."
            ) from error
        arguments, tensors = _graph(name, torch.export.export(traced, (x,)))
    where = {(t.data_ptr(), t.shape): node for node, t in tensors.items()}
    names = {}
    for index, (key, tensor) in enumerate(own.items()):
        node = where.pop((tensor.data_ptr(), tensor.shape), f"unused_{index}")
        names[node], tensors[node] = key, tensor
    trainable = [node for node, key in names.items() if key in parameters]
    arguments |= {"tensors": shapes_of(tensors), "names": names, "trainable": trainable}
    return _for_any_batch(arguments, tensors, x)
