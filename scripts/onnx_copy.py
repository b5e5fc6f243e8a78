"""The face classifier as an ONNX model, run by onnxruntime: a classifier with no gradient.

xaidiff fit CELEBA --classifier scripts/onnx_copy.py:build --prior faces --out fitted
"""

import io
import warnings

import numpy as np
import onnxruntime
import torch

import xaidiff
from xaidiff.models.bundle import read_bundle


def build() -> xaidiff.Classifier:
    original, file = read_bundle("faces").classifier, io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of the older exporter, which needs less
        torch.onnx.export(
            original.network,
            (torch.zeros(1, 3, 64, 64),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            dynamic_axes={"images": {0: "batch"}},
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads would spin while the prior works
    session = onnxruntime.InferenceSession(file.getvalue(), options)

    def logits(images: np.ndarray) -> np.ndarray:
        return session.run(None, {"images": images.transpose(0, 3, 1, 2) / np.float32(127.5) - 1})[
            0
        ]

    return xaidiff.Classifier.from_function(
        logits, labels=original.labels, size=64, multilabel=True, align=True
    )
