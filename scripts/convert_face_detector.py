"""Rebuild checkpoints/face-detector/blazeface.safetensors from MediaPipe's own wheel.

pip install tflite && pip download --no-deps mediapipe==0.10.21
python scripts/convert_face_detector.py mediapipe-0.10.21-*.whl
"""

import sys
import zipfile

import numpy as np
import tflite
import torch
from safetensors.torch import save_file

from xaidiff._images.blazeface import BlazeFace
from xaidiff._images.faces import WEIGHTS


def main(wheel: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        data = archive.read("mediapipe/modules/face_detection/face_detection_short_range.tflite")
    model = tflite.Model.GetRootAsModel(data, 0)
    graph = model.Subgraphs(0)
    stored, weights = {}, []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        if kind == "DEQUANTIZE":
            source = graph.Tensors(operator.Inputs(0))
            values = model.Buffers(source.Buffer()).DataAsNumpy().view(np.float16)
            stored[operator.Outputs(0)] = torch.tensor(values.reshape(source.ShapeAsNumpy()))
        elif kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            order = (0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2)
            kernel, bias = stored[operator.Inputs(1)], stored[operator.Inputs(2)]
            weights += [kernel.permute(order).contiguous(), bias]
    save_file(dict(zip(BlazeFace().state_dict(), weights, strict=True)), WEIGHTS)


if __name__ == "__main__":
    main(sys.argv[1])
