"""Rebuild the weights in checkpoints/face-detector/ from MediaPipe's own wheel.

pip install tflite && pip download --no-deps mediapipe==0.10.21
python scripts/convert_mediapipe.py mediapipe-0.10.21-*.whl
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
from xaidiff.io.files import shipped

# For each of our files: the network, and the model in the wheel.
MODELS = {
    "blazeface": (BlazeFace, "face_detection/face_detection_short_range"),
    "mesh": (MeshNetwork, "face_landmark/face_landmark"),
    "matte": (MatteNetwork, "selfie_segmentation/selfie_segmentation"),
}
# From TensorFlow's axes of a kernel to PyTorch's. The custom operator is a transposed convolution.
AXES = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CUSTOM": (3, 0, 1, 2)}


def branch_by_branch(graph: Any, operators: list[Any]) -> list[Any]:
    """Order the operators so that all that one output needs comes before the next output's."""
    makers = {operator.Outputs(0): operator for operator in operators}

    def needed_for(tensor: int) -> Iterator[Any]:
        if operator := makers.pop(tensor, None):
            for source in operator.InputsAsNumpy():
                yield from needed_for(source)
            yield operator

    return [operator for output in graph.OutputsAsNumpy() for operator in needed_for(output)]


def weights_in(data: bytes, has_interleaved_heads: bool) -> list[Tensor]:
    """Read a TensorFlow Lite model's weights, in the order in which our networks declare them."""
    model = tflite.Model.GetRootAsModel(data, 0)
    graph = model.Subgraphs(0)
    operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
    if has_interleaved_heads:
        operators = branch_by_branch(graph, operators)
    stored, weights = {}, []
    for operator in operators:
        kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        if kind == "DEQUANTIZE":
            source = graph.Tensors(operator.Inputs(0))
            values = model.Buffers(source.Buffer()).DataAsNumpy().view(np.float16)
            stored[operator.Outputs(0)] = torch.tensor(values.reshape(source.ShapeAsNumpy()))
        elif kind in AXES:
            kernel, bias = stored[operator.Inputs(1)], stored[operator.Inputs(2)]
            weights += [kernel.permute(AXES[kind]).contiguous(), bias]
        elif kind == "PRELU":
            weights.append(stored[operator.Inputs(1)].flatten())
    return weights


def main(wheel: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for name, (network, source) in MODELS.items():
            data = archive.read(f"mediapipe/modules/{source}.tflite")
            weights = weights_in(data, has_interleaved_heads=network is MeshNetwork)
            state = dict(zip(network().state_dict(), weights, strict=True))
            network().load_state_dict(state)  # which checks the shapes
            save_file(state, shipped("checkpoints") / "face-detector" / f"{name}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1])
