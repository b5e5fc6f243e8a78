"""Turn a PyTorch function into an ONNX graph that a browser can run.

`xaidiff.web.graphs` and `xaidiff.web.face_graphs` call this module for each tensor computation that
xaidiff's static web page runs in the visitor's browser. The exported function may close over
networks, and may call `torch.autograd.grad`.

1. `make_fx` runs the function on example inputs, and records PyTorch's low-level (ATen) operations.
   ONNX has no backward operations, so those are replaced by forward ones as they are recorded.
2. The recording is hashed. If the cache on disk (`xaidiff.web.cache`) has a graph with that hash,
   we are done.
3. Otherwise `torch.onnx.export` converts the recording, and the graph is gzipped into the cache.

A graph has the fixed shapes of its example inputs. It is known by its path, "models/HASH.bin",
which is the same in the cache and among the web page's files.
"""

import contextlib
import hashlib
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from xaidiff.loaders.onnx_network import clear_notes
from xaidiff.utils.device import fp32_only
from xaidiff.web.cache import is_cached, store
from xaidiff.web.packages import gzip_for_browser

aten = torch.ops.aten

# The numbers by which `aten.grid_sampler_2d` knows its interpolation and padding modes.
_BILINEAR = 0
_ZERO_PADDING = 0
_BORDER_PADDING = 1

_MIN_SIZE_FOR_FLOAT16 = 256  # elements; a smaller weight tensor is not worth storing in 16 bits

_on_graph: ContextVar[Callable[[], object]] = ContextVar("on_graph", default=lambda: None)


@contextlib.contextmanager
def reporting_graphs_to(on_graph: Callable[[], object]) -> Iterator[None]:
    """Call `on_graph` after each graph that is exported within this block, to show progress."""
    token = _on_graph.set(on_graph)
    try:
        yield
    finally:
        _on_graph.reset(token)


def _convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor, None, None]:
    """Return a 2-D convolution's gradient for its input. Its weight and bias get none."""
    _bias_sizes, stride, padding, dilation, is_transposed, _output_padding, groups, _mask = options
    layout = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        return F.conv2d(gradient, weight, **layout), None, None

    # A stride can leave the last rows or columns of the input unread. They are padded back on.
    unread = []
    for axis, side in enumerate(x.shape[2:]):
        kernel_span = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        unread.append((side + 2 * padding[axis] - kernel_span) % stride[axis])
    return F.conv_transpose2d(gradient, weight, output_padding=unread, **layout), None, None


def _adaptive_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    """Return an adaptive average pool's gradient for its input."""
    # The pool is linear: y = Rᵀ x C, where R and C pool an identity matrix. So dx = R dy Cᵀ.
    rows = F.adaptive_avg_pool1d(torch.eye(x.shape[2]), gradient.shape[2])
    columns = F.adaptive_avg_pool1d(torch.eye(x.shape[3]), gradient.shape[3])
    return rows @ gradient @ columns.T


def _max_pool_backward(gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    """Return a max pool's gradient for its input. Only the maximum of each window gets any."""
    indices_of_maxima = options[-1].flatten(2)
    zeros = torch.zeros_like(x).flatten(2)
    return zeros.scatter_add(2, indices_of_maxima, gradient.flatten(2)).view_as(x)


def _log_ndtr(x: Tensor) -> Tensor:
    """Return log Φ(x), the logarithm of the standard normal distribution function.

    ONNX has only erf, which loses all precision in the left tail. Below -4, the asymptotic series
    takes over.
    """
    # Φ(x) ≈ exp(-x² / 2) (1 - 1/x² + 3/x⁴) / (-x √(2π))
    tail = x.clamp(max=-4)
    series = (1 - tail**-2 + 3 * tail**-4) / (-tail * math.sqrt(2 * math.pi))
    # Φ(x) = (1 + erf(x / √2)) / 2
    exact = (1 + (x.clamp(min=-4) / math.sqrt(2)).erf()) / 2
    return torch.where(x < -4, series.log() - tail**2 / 2, exact.log())


def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    """Replace bilinear sampling with border padding by an equal operation that runs faster.

    ONNX Runtime is much quicker with zero padding. That gives the same values once the grid is
    clamped to the centres of the outermost pixels. Other modes are left as they are.
    """
    if (mode, padding, align_corners) != (_BILINEAR, _BORDER_PADDING, False):
        return NotImplemented
    x_limit = 1 - 1 / x.shape[3]
    y_limit = 1 - 1 / x.shape[2]
    if x_limit == y_limit:
        clamped = grid.clamp(-x_limit, x_limit)
    else:
        grid_x = grid[..., 0].clamp(-x_limit, x_limit)
        grid_y = grid[..., 1].clamp(-y_limit, y_limit)
        clamped = torch.stack([grid_x, grid_y], 3)
    return aten.grid_sampler_2d(x, clamped, _BILINEAR, _ZERO_PADDING, False)


# The operations that are replaced in a recording. PyTorch has rules for most backward operations.
_DECOMPOSITIONS: dict[Any, Any] = {
    **{op: rule for op, rule in decomposition_table.items() if "backward" in str(op)},
    aten.convolution_backward.default: _convolution_backward,
    aten._adaptive_avg_pool2d_backward.default: _adaptive_pool_backward,  # noqa: SLF001
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    aten.special_log_ndtr.default: _log_ndtr,
    aten.grid_sampler_2d.default: _grid_sample,
}


def _adapt_to_exporter(node: fx.Node) -> None:
    """Change a recorded operation in place, if the ONNX exporter would fail on it."""
    # The exporter lays tensors out differently in memory, so a view may have to be a copy.
    if node.target in (aten.view.default, aten._unsafe_view.default):  # noqa: SLF001
        node.target = aten.reshape.default
    # It also fails on a clamp with one whole-number limit and one fractional limit.
    if node.target is aten.clamp.default and node.meta["val"].is_floating_point():
        arguments: Any = node.args
        x, *limits = arguments
        node.args = (x, *(None if limit is None else float(limit) for limit in limits))


def _trace(
    function: Callable[..., Any], examples: Sequence[Tensor], may_branch: bool
) -> fx.GraphModule:
    """Record the operations that a function performs on example inputs."""
    # Record in 32-bit floats, and with attention written out as plain matrix operations.
    with fp32_only(), sdpa_kernel(SDPBackend.MATH):
        # A first call fills the function's caches, so that what they hold is recorded as constant.
        function(*examples)
        tracer = make_fx(function, _DECOMPOSITIONS, _error_on_data_dependent_ops=not may_branch)
        module = tracer(*examples)
    for node in module.graph.nodes:
        _adapt_to_exporter(node)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module.eval()


def _digest(
    module: fx.GraphModule, inputs: Mapping[str, Tensor], output_names: Sequence[str] | None
) -> str:
    """Return a hash of all that determines a graph: its interface, operations and weights."""
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    digest = hashlib.sha256(f"{torch.__version__} {shapes} {output_names} {module.code}".encode())
    for node in module.graph.find_nodes(op="get_attr"):
        constant = getattr(module, str(node.target))
        digest.update(str(constant.shape).encode() + constant.detach().numpy().tobytes())
    return digest.hexdigest()[:16]


def _drop_unread_inputs(graph: onnx.GraphProto) -> None:
    read_names = {name for node in graph.node for name in node.input}
    unread = [value for value in graph.input if value.name not in read_names]
    for value in unread:
        graph.input.remove(value)


def _store_weights_as_float16(graph: onnx.GraphProto) -> None:
    """Halve the size of each weight tensor that 16 bits hold exactly. The graph casts it back."""
    for tensor in graph.initializer:
        name = tensor.name
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size < _MIN_SIZE_FOR_FLOAT16:
            continue
        as_float16 = values.astype(np.float16)
        if np.array_equal(as_float16, values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(as_float16, f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)


def _convert_to_onnx(
    module: fx.GraphModule,
    examples: tuple[Tensor, ...],
    input_names: Sequence[str],
    output_names: Sequence[str] | None,
) -> bytes:
    """Return a recording as the content of a small ONNX file."""
    program: Any = torch.onnx.export(
        module,
        examples,
        input_names=input_names,
        output_names=output_names,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    model = program.model_proto
    # Only `export_named_graph` names outputs. The inputs of its graphs are passed by name and not
    # by position, so unused inputs can be dropped.
    if output_names:
        _drop_unread_inputs(model.graph)
    _store_weights_as_float16(model.graph)
    model.graph.ClearField("value_info")  # the shapes of intermediate values
    clear_notes(model)  # the exporter's comments, which hold local file paths
    return model.SerializeToString()


def _export(
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str] | None = None,
    may_branch: bool = False,
) -> str:
    """Put a function's graph into the cache unless it is there, and return its path."""
    examples = tuple(tensor.clone() for tensor in inputs.values())
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        module = _trace(function, examples, may_branch)
        path = f"models/{_digest(module, inputs, output_names)}.bin"
        if not is_cached(path):
            content = _convert_to_onnx(module, examples, list(inputs), output_names)
            store(path, gzip_for_browser(content))
    report_progress = _on_graph.get()
    report_progress()
    return path


def export_graph(
    function: Callable[..., Any], *, may_branch: bool = False, **inputs: Tensor
) -> str:
    """Export a function of tensors, and return its graph's path.

    Args:
        function: it is called with the inputs as positional arguments.
        may_branch: whether the function may branch on a tensor's values. The graph then always
            takes the branch that the examples took. By default, such a function raises an error.
        **inputs: an example of each argument. The JavaScript passes them in this order.
    """
    return _export(function, inputs, may_branch=may_branch)


def _flatten(value: Any, prefix: str) -> dict[str, Tensor]:
    """Return the tensors in nested dicts and named tuples, under names such as "face.points"."""
    if isinstance(value, Tensor):
        return {prefix: value}
    fields = value if isinstance(value, dict) else value._asdict()
    tensors: dict[str, Tensor] = {}
    for key, field in fields.items():
        tensors |= _flatten(field, f"{prefix}.{key}" if prefix else key)
    return tensors


def export_named_graph(function: Callable[..., Any], **inputs: Any) -> str:
    """Export a function whose arguments and result may be named tuples or dicts of tensors.

    Each tensor becomes an input or output of the graph, under a name such as "face.points" or
    "result.warp". So the JavaScript passes and gets objects with the same fields as in Python. A
    field that the function never reads is left out of the graph's inputs.

    Args:
        function: it is called with the inputs as keyword arguments.
        **inputs: an example of each argument.

    Returns:
        The graph's path.
    """
    input_structure = pytree.tree_structure(inputs)

    def flat_function(*tensors: Tensor) -> tuple[Tensor, ...]:
        result = function(**pytree.tree_unflatten(tensors, input_structure))
        # An input that is also an output would lose its name, so each output is a copy.
        return tuple(tensor.clone() for tensor in pytree.tree_leaves(result))

    output_names = list(_flatten(function(**inputs), "result"))
    return _export(flat_function, _flatten(inputs, ""), output_names)
