"""Reading TorchScript and `torch.export` files, and converting both into one kind of graph.

A *graph* here is the form of `loaders.graph`: a JSON list of PyTorch's core tensor operations, with
the weights. It can be saved without code, and `GraphNetwork` replays it with a gradient.
`loaders.model_file` first reads a file (`read_exported`, `read_script`), and converts it
(`exported_to_graph`, `script_to_graph`) once the input's size and the labels are known.

A graph is passed around as a `StoredNetwork`, with the weights in `tensors` and the arguments of
`GraphNetwork` in `config`. Of those arguments, `steps` is the list of operations, `result` names
the value to return, and `batch` is the only batch size that works, if there is such a limit.

The conversion also does three things, so that xaidiff can run the model on its own batches:

- Of several outputs, it keeps only the *scores*: the logits or probabilities of the labels.
- It refuses a model that was exported in training mode.
- Where it can, it frees the graph from the batch size that it was exported with.
"""

import logging
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._serialization import load as load_script  # no public name from torch 2.16
from torch.utils import _pytree as pytree

from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import (
    Step,
    StoredNetwork,
    build_graph_network,
    program_to_graph,
    tensor_specs,
)
from xaidiff.loaders.outputs import find_scores_name, output_tensors

# Batch norm on the batch's own statistics, and random numbers.
_TRAINING_OPERATION = re.compile(
    r"aten\.(_native_batch_norm_legit(_functional)?\.default|bernoulli|rand|normal)"
)
# `torch.jit.trace` records a private form of the convolution. Its first nine arguments are those
# of the public form, and the rest are flags for the backends.
_PRIVATE_CONVOLUTION = torch.ops.aten._convolution.default  # noqa: SLF001
_DECOMPOSITIONS = {_PRIVATE_CONVOLUTION: lambda *args: torch.convolution(*args[:9])}


@dataclass(frozen=True)
class BatchTestConfig:
    """The test of whether a graph still gives the same scores at another batch size."""

    # How many more images than the exported batch the test has.
    extra_images: int = 2
    # The test images are noise, scaled from this factor for the first...
    lowest_scale: float = 0.1
    # ...to this one for the last. If the images were alike, the test would miss a graph that mixes
    # them, since the batch's statistics would equal those of each image.
    highest_scale: float = 2
    # The scores must agree within this, relatively and absolutely.
    tolerance: float = 1e-3


BATCH_TEST = BatchTestConfig()


def _fixed_noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _with_config(graph: StoredNetwork, **changes: Any) -> StoredNetwork:
    """Return a graph with some arguments of its `GraphNetwork` set."""
    return StoredNetwork(graph.config | changes, graph.tensors)


def _run_graph(graph: StoredNetwork, x: Tensor) -> Tensor:
    """Return a graph's result, with one row for each image."""
    return build_graph_network(graph)(x).reshape(len(x), -1)


def _free_batch_dimension(step: Step, batch_size: int) -> Step:
    """If a step reshapes to (batch_size, ...), return one that reshapes to (-1, ...)."""
    if step.operation != "aten.view.default":
        return step
    tensor, shape = step.args
    if shape[:1] != [batch_size] or -1 in shape:
        return step
    return step._replace(args=[tensor, [-1, *shape[1:]]])


def _for_any_batch_size(graph: StoredNetwork, example: Tensor) -> StoredNetwork:
    """Make a graph that was recorded on the batch `example` take any number of images.

    In most graphs the batch size appears only in reshapes, so those are rewritten. If the rewritten
    graph fails or gives other scores, the original steps are kept. The graph then splits its input
    into batches of the recorded size.
    """
    batch_size = len(example)
    fixed_graph = _with_config(graph, batch=batch_size)
    free_steps = [_free_batch_dimension(step, batch_size) for step in graph.config["steps"]]
    free_graph = _with_config(graph, steps=free_steps)

    count = batch_size + BATCH_TEST.extra_images
    scales = torch.linspace(BATCH_TEST.lowest_scale, BATCH_TEST.highest_scale, count)
    images = (_fixed_noise(count, *example.shape[1:]) + 1) * scales.view(-1, 1, 1, 1)
    expected = _run_graph(fixed_graph, images)
    try:
        scores = _run_graph(free_graph, images)
        agrees = scores.allclose(expected, rtol=BATCH_TEST.tolerance, atol=BATCH_TEST.tolerance)
    except RuntimeError:
        agrees = False
    return free_graph if agrees else fixed_graph


def _refuse_training_mode(model_name: str, graph: StoredNetwork) -> None:
    for step in graph.config["steps"]:
        # A dropout's last argument says whether it is in training mode.
        is_active_dropout = "dropout" in step.operation and step.args[-1] is not False
        if _TRAINING_OPERATION.match(step.operation) or is_active_dropout:
            raise InputError(
                f"{model_name} was exported in training mode, so its answers vary with the batch "
                "or by chance. Call model.eval() first, and export it again."
            )


# `torch.export` files


def _load_program_quietly(path: Path) -> ExportedProgram:
    logger = logging.getLogger("torch.export")  # it prints a traceback before it raises
    was_disabled = logger.disabled
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        logger.disabled = True
        try:
            return torch.export.load(file)
        finally:
            logger.disabled = was_disabled


def read_exported(path: Path) -> tuple[ExportedProgram, list[int | None]]:
    """Read a `torch.export` file.

    Returns:
        The program, and its input's (batch, channels, height, width), with None where any will do.

    Raises:
        InputError: If the program takes anything but one batch of float32 images.
    """
    program = _load_program_quietly(path)
    input_names = program.graph_signature.user_inputs
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in input_names]
    if len(input_names) != 1 or inputs[0].ndim != 4:
        raise InputError(f"{path.name} must take one batch of images, and nothing else.")
    images = inputs[0]
    if images.dtype != torch.float32:
        raise InputError(
            f"{path.name} takes {images.dtype} pixels. Export it for float32: model.float()."
        )
    return program, [side if isinstance(side, int) else None for side in images.shape]


def _with_scores_as_result(
    graph: StoredNetwork, program: ExportedProgram, example: Tensor, label_count: int
) -> StoredNetwork:
    """Return the graph of `program` with the output that holds the scores as its result."""
    result_names = program.run_decompositions().graph_signature.user_outputs
    if len(result_names) <= 1:
        return graph
    images = _fixed_noise(*example.shape)
    results = [
        _run_graph(_with_config(graph, result=name), images) if name else name  # it may be None
        for name in result_names
    ]
    # The model's own tuple or dict is put together again, since its keys help to tell the scores.
    output = pytree.tree_unflatten(results, program.call_spec.out_spec)
    # `output_tensors` gives the tensors by key, and `find_scores_name` picks the scores' key.
    scores = output_tensors(output)[find_scores_name(output, label_count)]
    index = next(index for index, result in enumerate(results) if result is scores)
    return _with_config(graph, result=result_names[index])


def exported_to_graph(
    model_name: str,
    program: ExportedProgram,
    example: Tensor,
    label_count: int,
    has_fixed_batch: bool,
) -> StoredNetwork:
    """Convert an exported program into a graph that returns its scores.

    Args:
        model_name: What an error message calls the model.
        program: The result of `read_exported`.
        example: A batch of a shape that the program takes.
        label_count: The number of labels, by which the scores are told from other outputs.
        has_fixed_batch: Whether the program takes only that batch size.
    """
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(program, "cpu")
    graph = program_to_graph(program)
    _refuse_training_mode(model_name, graph)
    graph = _with_scores_as_result(graph, program, example, label_count)
    return _for_any_batch_size(graph, example) if has_fixed_batch else graph


# TorchScript files


def read_script(path: Path) -> nn.Module:
    """Read a TorchScript file, as a float32 module in evaluation mode on the CPU."""
    with warnings.catch_warnings(action="ignore"):  # TorchScript warns that it is deprecated
        return load_script(path, map_location="cpu").eval().float()


def _export_script(
    model_name: str, module: nn.Module, example: Tensor, label_count: int
) -> ExportedProgram:
    """Export the scores of a TorchScript module.

    `torch.export` takes no TorchScript, so the operations of one forward pass are recorded first.
    """
    try:
        output = module(_fixed_noise(*example.shape))
    except RuntimeError as error:
        raise InputError(
            f"{model_name} failed on a batch of shape {tuple(example.shape)}. Check the size. "
            f"{first_line(error)}"
        ) from error
    scores_name = find_scores_name(output, label_count)
    record = make_fx(lambda images: output_tensors(module(images))[scores_name], _DECOMPOSITIONS)
    try:
        recording = record(example)
    except RuntimeError as error:
        raise InputError(
            f"{model_name} cannot be stored as a graph: it may branch on its pixels' values, as "
            "with 'if x.max() > 1'. Remove that, or wrap the module in xaidiff.Classifier and name "
            "it with --classifier module:function."
        ) from error
    return torch.export.export(recording, (example,))


def _with_original_names(graph: StoredNetwork, module: nn.Module) -> StoredNetwork:
    """Record what the module calls each of a graph's tensors, and which ones are its parameters.

    Recording the forward pass lost those names, so tensors are matched by their memory addresses.
    Tensors that the graph does not use are added to it. So after fine-tuning the graph, xaidiff can
    write a whole state dict that the user's module loads.
    """
    tensors = dict(graph.tensors)
    names_by_memory = {(tensor.data_ptr(), tensor.shape): name for name, tensor in tensors.items()}
    original_names = {}
    for index, (original, tensor) in enumerate(module.state_dict().items()):
        name = names_by_memory.pop((tensor.data_ptr(), tensor.shape), f"unused_{index}")
        original_names[name] = original
        tensors[name] = tensor
    parameters = dict(module.named_parameters())
    trainable = [name for name, original in original_names.items() if original in parameters]
    changes = {"tensors": tensor_specs(tensors), "names": original_names, "trainable": trainable}
    return StoredNetwork(graph.config | changes, tensors)


def script_to_graph(
    model_name: str, module: nn.Module, example: Tensor, label_count: int
) -> StoredNetwork:
    """Convert a module that is or contains TorchScript into a graph that returns its scores.

    The arguments are as for `exported_to_graph`.
    """
    with (
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        torch.jit.optimized_execution(False),
    ):
        graph = program_to_graph(_export_script(model_name, module, example, label_count))
    _refuse_training_mode(model_name, graph)
    return _for_any_batch_size(_with_original_names(graph, module), example)
