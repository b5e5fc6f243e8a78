"""Rebuild the weights in checkpoints/face-detector/ from MediaPipe's own wheel.

    pip install tflite && pip download --no-deps mediapipe==0.10.21
    python scripts/convert_mediapipe.py mediapipe-0.10.21-*.whl

xaidiff has PyTorch copies of three of MediaPipe's networks, so that it needs no MediaPipe at run
time: BlazeFace (finds faces), the face mesh (finds 468 landmarks), and the selfie segmentation
(gives a "matte", which is a soft mask of the person). This script reads the weights out of the
wheel's TensorFlow Lite files. It matches them to our networks by their order, and not by name.
"""

import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tflite
import torch
from safetensors.torch import save_file
from torch import Tensor

from xaidiff.faces.matte_network import MatteNetwork
from xaidiff.faces.mesh_network import MeshNetwork
from xaidiff.images.blazeface import BlazeFace
from xaidiff.io.files import shipped_path

# For each of our files: our network's class, and the model's path in the wheel.
MODELS = {
    "blazeface": (BlazeFace, "face_detection/face_detection_short_range"),
    "mesh": (MeshNetwork, "face_landmark/face_landmark"),
    "matte": (MatteNetwork, "selfie_segmentation/selfie_segmentation"),
}
# From TensorFlow's axes of a kernel to PyTorch's. The custom operator is a transposed convolution.
KERNEL_AXES = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CUSTOM": (3, 0, 1, 2)}


def order_by_output(graph: Any, operators: list[Any]) -> list[Any]:
    """Order the operators so that all that one output needs comes before the next output's."""
    producers = {operator.Outputs(0): operator for operator in operators}

    def needed_for(tensor: int) -> Iterator[Any]:
        """Yield, depth first, the operators that a tensor needs and that are not yet listed."""
        if operator := producers.pop(tensor, None):
            for source in operator.InputsAsNumpy():
                yield from needed_for(source)
            yield operator

    ordered: list[Any] = []
    for output in graph.OutputsAsNumpy():
        ordered.extend(needed_for(output))
    return ordered


def read_weights(data: bytes, has_interleaved_heads: bool) -> list[Tensor]:
    """Read a TensorFlow Lite model's weights, in the order in which our networks declare them.

    Args:
        data: The model's file.
        has_interleaved_heads: Whether the file alternates between the layers of its output heads.
            Our networks declare one whole head after the other.
    """
    model = tflite.Model.GetRootAsModel(data, 0)
    graph = model.Subgraphs(0)
    operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
    if has_interleaved_heads:
        operators = order_by_output(graph, operators)
    constants = {}  # by the index of the graph's tensor
    weights = []
    for operator in operators:
        kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        if (
            kind == "DEQUANTIZE"
        ):  # each weight is stored in 16 bits, and enters through one of these
            source = graph.Tensors(operator.Inputs(0))
            values = model.Buffers(source.Buffer()).DataAsNumpy().view(np.float16)
            constants[operator.Outputs(0)] = torch.tensor(values.reshape(source.ShapeAsNumpy()))
        elif kind in KERNEL_AXES:
            kernel = constants[operator.Inputs(1)]
            bias = constants[operator.Inputs(2)]
            weights += [kernel.permute(KERNEL_AXES[kind]).contiguous(), bias]
        elif kind == "PRELU":
            weights.append(constants[operator.Inputs(1)].flatten())
    return weights


def main(wheel: str) -> None:
    """Convert each of the `MODELS` from the wheel at this path."""
    with zipfile.ZipFile(wheel) as archive:
        for name, (network_class, source) in MODELS.items():
            data = archive.read(f"mediapipe/modules/{source}.tflite")
            weights = read_weights(data, has_interleaved_heads=network_class is MeshNetwork)
            state = dict(zip(network_class().state_dict(), weights, strict=True))
            network_class().load_state_dict(state)  # this checks the shapes
            save_file(state, shipped_path("checkpoints") / "face-detector" / f"{name}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1])
