"""Reading an ONNX classifier, and running it as if it were a PyTorch module.

`loaders.model_file`, which opens a user's model file, calls `read_onnx`. The resulting
`OnnxNetwork` runs on the CPU with ONNX Runtime, and has no gradient. It keeps the whole ONNX file
as a tensor of bytes, so xaidiff saves and loads it like any other network's weights.

Exporters write local paths and lines of source code into a file's comments and metadata, its
*notes*. Those are removed before a model is saved for sharing or is put on a web page.
"""

import functools
import importlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.loaders.description import arguments_from_metadata
from xaidiff.loaders.graph import StoredNetwork, pad_batch
from xaidiff.loaders.outputs import GraphStep, find_final_layers

_LOG_ONLY_FATAL_ERRORS = 4  # ONNX Runtime's highest severity level


def import_onnx_package(name: str) -> Any:
    """Import `onnx` or `onnxruntime` with telemetry off, or say what to install."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read when the runtime is imported
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError("ONNX models need one more package: pip install onnxruntime") from error


def clear_notes(message: Any) -> None:
    """Remove the comments and metadata from an ONNX protobuf message and all inside it."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            is_single = hasattr(value, "ListFields")  # or else the field is a list of messages
            children = [value] if is_single else value
            for child in children:
                clear_notes(child)


def onnx_file_tensors(content: bytes) -> dict[str, Tensor]:
    """Return the state dict of the `OnnxNetwork` that runs an ONNX file with this content."""
    return {"model": torch.frombuffer(bytearray(content), dtype=torch.uint8)}


class OnnxNetwork(nn.Module):
    """A module that runs the ONNX file in its buffer `model`.

    A saved model stores the arguments below by name, so they must not be renamed. The buffer starts
    as zeros, and `load_state_dict` fills it.

    Args:
        length: The size of the file, in bytes.
        batch: The one batch size that the model takes, or None if it takes every size. Inputs are
            padded and split to that size.
        channels_last: Whether the model takes (images, height, width, channels). This module
            always takes the channels first.
    """

    model: Tensor

    def __init__(self, length: int, batch: int | None, channels_last: bool) -> None:
        super().__init__()
        self.register_buffer("model", torch.zeros(length, dtype=torch.uint8))
        self.batch = batch
        self.channels_last = channels_last

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the runtime's session, which cannot be copied. A copy starts its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def _file_content(self) -> bytes:
        return self.model.cpu().numpy().tobytes()

    @functools.cached_property
    def _session(self) -> Any:
        runtime = import_onnx_package("onnxruntime")
        runtime.disable_telemetry_events()  # in case the user's program imported it first
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _LOG_ONLY_FATAL_ERRORS
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return runtime.InferenceSession(self._file_content(), options, ["CPUExecutionProvider"])

    def without_notes(self) -> bytes:
        """Return the model's file without its comments and metadata, as it may be shared."""
        model = import_onnx_package("onnx").load_from_string(self._file_content())
        clear_notes(model)
        return model.SerializeToString()

    def final_layers(self, output_name: str) -> set[str]:
        """Return the kinds of layer that produce an output, such as {"softmax"} or {"linear"}.

        They show whether the output holds probabilities or logits. `find_final_layers` finds them
        by walking back from the output, past reshapes and the like.
        """
        graph = import_onnx_package("onnx").load_from_string(self._file_content()).graph
        # `steps` maps each value that depends on the image's pixels to the operation that produces
        # it, and to that operation's inputs. One pass is enough, since ONNX lists nodes in order.
        input_name = self._session.get_inputs()[0].name
        steps = {input_name: GraphStep(operation="", inputs=[])}
        for node in graph.node:
            inputs = [name for name in node.input if name in steps]
            if inputs and node.op_type != "Shape":
                steps |= dict.fromkeys(node.output, GraphStep(node.op_type, inputs))
        if output_name not in steps:
            return set()
        return find_final_layers(output_name, describe=steps.__getitem__)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Return the model's float32 outputs by name, each with one row for each image."""
        session = self._session
        batch_size = self.batch or len(x)
        images = pad_batch(x, batch_size).detach().cpu()
        if self.channels_last:
            images = images.permute(0, 2, 3, 1)
        input_name = session.get_inputs()[0].name
        batches = images.contiguous().split(batch_size)
        runs = [session.run(None, {input_name: batch.numpy()}) for batch in batches]

        outputs = {}
        for index, output in enumerate(session.get_outputs()):
            if output.type == "tensor(float)":
                rows = [torch.from_numpy(run[index]).reshape(batch_size, -1) for run in runs]
                outputs[output.name] = torch.cat(rows)[: len(x)].to(x.device)
        return outputs


class OnnxFile(NamedTuple):
    """What `read_onnx` finds in a file."""

    network: StoredNetwork  # the arguments and the state dict of an `OnnxNetwork`
    image_shape: list[int | None]  # channels, height and width, with None where any will do
    # What the file's metadata says about labels, size and preprocessing, as keyword arguments of
    # `xaidiff.Classifier`, the wrapper around a user's model.
    stated: dict[str, Any]


def read_onnx(path: Path) -> OnnxFile:
    """Read an ONNX file.

    Raises:
        InputError: If the model takes anything but one batch of float32 images.
    """
    onnx = import_onnx_package("onnx")
    model = onnx.load(path)
    # Some exporters list the weights among the inputs.
    weight_names = {weight.name for weight in model.graph.initializer}
    inputs = [item.type.tensor_type for item in model.graph.input if item.name not in weight_names]
    if len(inputs) != 1 or len(inputs[0].shape.dim) != 4:
        raise InputError(f"{path.name} must take one batch of images, and nothing else.")
    images = inputs[0]
    if images.elem_type != onnx.TensorProto.FLOAT:
        dtype = onnx.TensorProto.DataType.Name(images.elem_type).lower()
        raise InputError(f"{path.name} takes {dtype} pixels. Export it for float32.")

    batch_size, *shape = (dim.dim_value if dim.dim_value > 0 else None for dim in images.shape.dim)
    channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
    if channels_last:
        shape = [shape[2], *shape[:2]]
    content = model.SerializeToString()
    config = {"length": len(content), "batch": batch_size, "channels_last": channels_last}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return OnnxFile(
        network=StoredNetwork(config, onnx_file_tensors(content)),
        image_shape=shape,
        stated=arguments_from_metadata(metadata),
    )
