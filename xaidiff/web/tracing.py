"""Turning a function of tensors into an ONNX graph, its backward passes included."""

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
from xaidiff.web.packages import packed

aten = torch.ops.aten
_BILINEAR, _ZEROS, _BORDER = 0, 0, 1  # as `grid_sampler_2d` numbers its modes
_FEWEST_HALVED = 256  # numbers in a tensor that is worth storing in 16 bits
_on_graph: ContextVar[Callable[[], object]] = ContextVar("on_graph", default=lambda: None)


@contextlib.contextmanager
def reporting_to(on_graph: Callable[[], object]) -> Iterator[None]:
    """Within this block, `on_graph` is called after each graph."""
    token = _on_graph.set(on_graph)
    try:
        yield
    finally:
        _on_graph.reset(token)


def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _, stride, padding, dilation, transposed, _, groups, _ = rest
    if transposed:
        return F.conv2d(gradient, weight, None, stride, padding, dilation, groups), None, None
    sides = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unseen = [(side + 2 * p - d * (kernel - 1) - 1) % s for side, kernel, s, p, d in sides]
    spread = F.conv_transpose2d(gradient, weight, None, stride, padding, unseen, groups, dilation)
    return spread, None, None


def _adaptive_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    sides = zip(x.shape[2:], gradient.shape[2:], strict=True)
    rows, columns = (F.adaptive_avg_pool1d(torch.eye(side), cells) for side, cells in sides)
    return rows @ gradient @ columns.T


def _max_pool_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    places = rest[-1].flatten(2)
    return torch.zeros_like(x).flatten(2).scatter_add(2, places, gradient.flatten(2)).view_as(x)


def _log_ndtr(x: Tensor) -> Tensor:
    """ONNX has only erf, which loses the left tail. There, the asymptotic series takes over."""
    tail = x.clamp(max=-4)
    series = (1 - tail**-2 + 3 * tail**-4) / (-tail * math.sqrt(2 * math.pi))
    middle = (1 + (x.clamp(min=-4) / math.sqrt(2)).erf()) / 2
    return torch.where(x < -4, series.log() - tail**2 / 2, middle.log())


def _grid_sample(x: Tensor, at: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    """Repeat the border by clamping the places. The runtime is much quicker with zero padding."""
    if (mode, padding, align_corners) != (_BILINEAR, _BORDER, False):
        return NotImplemented
    across, down = (1 - 1 / side for side in (x.shape[3], x.shape[2]))
    if across == down:
        inside = at.clamp(-across, across)
    else:
        inside = torch.stack([at[..., 0].clamp(-across, across), at[..., 1].clamp(-down, down)], 3)
    return aten.grid_sampler_2d(x, inside, _BILINEAR, _ZEROS, False)


# ONNX has no backward operations, so they are written as forward ones.
_REWRITTEN: dict[Any, Any] = {
    **{op: rule for op, rule in decomposition_table.items() if "backward" in str(op)},
    aten.convolution_backward.default: _convolution_backward,
    aten._adaptive_avg_pool2d_backward.default: _adaptive_pool_backward,  # noqa: SLF001
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    aten.special_log_ndtr.default: _log_ndtr,
    aten.grid_sampler_2d.default: _grid_sample,
}


def _traced(function: Callable[..., Any], inputs: Sequence[Tensor], branches: bool) -> Any:
    with fp32_only(), sdpa_kernel(SDPBackend.MATH):
        function(*inputs)  # so that the filters that it caches are constants
        tracer = make_fx(function, _REWRITTEN, _error_on_data_dependent_ops=not branches)
        module = tracer(*inputs)
    for node in module.graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):  # noqa: SLF001
            node.target = aten.reshape.default  # the exporter lays tensors out differently
        if node.target is aten.clamp.default and node.meta["val"].is_floating_point():
            x, *limits = node.args  # and it fails on a whole number beside a fraction
            node.args = x, *(each if each is None else float(each) for each in limits)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module.eval()


def _digest(module: fx.GraphModule, inputs: Mapping[str, Tensor], outputs: object) -> str:
    shapes = {name: each.shape for name, each in inputs.items()}
    found = hashlib.sha256(f"{torch.__version__} {shapes} {outputs} {module.code}".encode())
    for node in module.graph.find_nodes(op="get_attr"):
        tensor = getattr(module, str(node.target))
        found.update(str(tensor.shape).encode() + tensor.detach().numpy().tobytes())
    return found.hexdigest()[:16]


def _drop_unread_inputs(graph: onnx.GraphProto) -> None:
    read = {name for node in graph.node for name in node.input}
    for unread in [each for each in graph.input if each.name not in read]:
        graph.input.remove(unread)


def _shrunk(model: onnx.ModelProto) -> bytes:
    """Weights go into 16 bits where that loses nothing. The notes, which hold paths, go out."""
    graph = model.graph
    for tensor in graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        large = values.dtype == np.float32 and values.size >= _FEWEST_HALVED
        if large and np.array_equal(half := values.astype(np.float16), values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
    graph.ClearField("value_info")
    clear_notes(model)
    return packed(model.SerializeToString())


def exported(function: Callable[..., Any], branches: bool = False, **inputs: Tensor) -> str:
    """The graph's path, in the cache and in a site.

    With `branches`, the function may look at values, and the graph goes the way that these go.
    """
    return _stored(function, inputs, branches)


def _leaves(value: Any, name: str) -> dict[str, Tensor]:
    """Return the tensors in nested dicts and named tuples, under names such as "face.points"."""
    if isinstance(value, Tensor):
        return {name: value}
    parts = value if isinstance(value, dict) else value._asdict()
    found = (_leaves(part, f"{name}.{key}".lstrip(".")) for key, part in parts.items())
    return {path: tensor for each in found for path, tensor in each.items()}


def exported_step(function: Callable[..., Any], **inputs: Any) -> str:
    """Like `exported`, for a function that takes and returns named tuples of tensors.

    The scripts pass and get objects with the same fields. Fields that are not read are no inputs.
    """
    layout = pytree.tree_structure(inputs)

    def on_leaves(*leaves: Tensor) -> tuple[Tensor, ...]:
        result = function(**pytree.tree_unflatten(leaves, layout))
        # An input that is also an output would lose its name, so each output is a copy.
        return tuple(each.clone() for each in pytree.tree_leaves(result))

    outputs = list(_leaves(function(**inputs), "result"))
    return _stored(on_leaves, _leaves(inputs, ""), False, outputs)


def _stored(
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    branches: bool,
    outputs: Sequence[str] | None = None,
) -> str:
    examples = tuple(each.clone() for each in inputs.values())
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        module = _traced(function, examples, branches)
        if not is_cached(name := f"models/{_digest(module, inputs, outputs)}.bin"):
            names: Any = {"input_names": [*inputs], "output_names": outputs}
            program: Any = torch.onnx.export(
                module, examples, **names, dynamo=True, optimize=False, verbose=False
            )
            model = program.model_proto
            if outputs:  # a step's inputs go by name, and not by their place
                _drop_unread_inputs(model.graph)
            store(name, _shrunk(model))
    _on_graph.get()()
    return name
