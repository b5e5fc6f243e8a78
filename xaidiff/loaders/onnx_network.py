"""An ONNX model, run by ONNX Runtime. It has no gradient."""

import functools
import importlib
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.loaders.description import stated_in
from xaidiff.loaders.outputs import endings


def _library(name: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read when the runtime is imported
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError("ONNX models need one more package: pip install onnxruntime") from error


def clear_notes(message: Any) -> None:
    """Remove the comments and metadata from an ONNX model, or from any part of one.

    Exporters put local paths and lines of source code there.
    """
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                clear_notes(part)


class OnnxNetwork(nn.Module):
    """The model's file is a tensor of bytes, so a bundle stores it like any weights."""

    model: Tensor

    def __init__(self, length: int, batch: int | None, channels_last: bool) -> None:
        super().__init__()
        self.register_buffer("model", torch.zeros(length, dtype=torch.uint8))
        self.batch, self.channels_last = batch, channels_last

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @functools.cached_property
    def _session(self) -> Any:
        runtime = _library("onnxruntime")
        runtime.disable_telemetry_events()  # if the user's program imported it first
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        content = self.model.cpu().numpy().tobytes()
        return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def without_notes(self) -> bytes:
        """The model's file as it may be shared."""
        model = _library("onnx").load_from_string(self.model.cpu().numpy().tobytes())
        clear_notes(model)
        return model.SerializeToString()

    def endings(self, output: str) -> set[str]:
        """The kinds of step in which an output ends."""
        graph = _library("onnx").load_from_string(self.model.numpy().tobytes()).graph
        steps: dict[str, tuple[str, list[str]]] = {self._session.get_inputs()[0].name: ("", [])}
        for node in graph.node:  # they are in order, and those on weights or shapes are left out
            before = [name for name in node.input if name in steps]
            if before and node.op_type != "Shape":
                steps |= dict.fromkeys(node.output, (node.op_type, before))
        return endings(output, steps.__getitem__) if output in steps else set()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        session, batch = self._session, self.batch or len(x)
        filled = torch.cat([x, x[:1].expand(-len(x) % batch, -1, -1, -1)]).detach().cpu()
        filled = filled.permute(0, 2, 3, 1) if self.channels_last else filled
        source, parts = session.get_inputs()[0].name, filled.contiguous().split(batch)
        answers = zip(*(session.run(None, {source: part.numpy()}) for part in parts), strict=True)
        return {
            output.name: torch.cat([torch.from_numpy(a).reshape(batch, -1) for a in arrays])[
                : len(x)
            ].to(x.device)
            for output, arrays in zip(session.get_outputs(), answers, strict=True)
            if output.type == "tensor(float)"
        }


def read_onnx(path: Path) -> tuple[dict[str, Any], dict[str, Tensor], list[Any], dict[str, Any]]:
    """A recipe, its tensors, the channels, height and width if fixed, and what else it states."""
    onnx = _library("onnx")
    model = onnx.load(path)
    weights = {each.name for each in model.graph.initializer}
    inputs = [each.type.tensor_type for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1 or len(inputs[0].shape.dim) != 4:
        raise InputError(f"{path.name} must take one batch of images, and nothing else.")
    if inputs[0].elem_type != onnx.TensorProto.FLOAT:
        kind = onnx.TensorProto.DataType.Name(inputs[0].elem_type).lower()
        raise InputError(f"{path.name} takes {kind} pixels. Export it for float32.")
    batch, *shape = (dim.dim_value if dim.dim_value > 0 else None for dim in inputs[0].shape.dim)
    last = shape[0] not in (1, 3) and shape[2] in (1, 3)
    content = torch.frombuffer(bytearray(model.SerializeToString()), dtype=torch.uint8)
    recipe = {"length": len(content), "batch": batch, "channels_last": last}
    stated = stated_in({entry.key: entry.value for entry in model.metadata_props})
    return recipe, {"model": content}, [shape[2], *shape[:2]] if last else shape, stated
