"""An example of giving xaidiff a classifier that is only a function, and so has no gradient.

    xaidiff fit CELEBA --classifier scripts/onnx_copy.py:build --prior faces --out fitted

The option `--classifier FILE:build` makes xaidiff call `build` below. It exports xaidiff's own face
classifier to ONNX, and runs the copy with onnxruntime. The copy gives the same answers as the
original, so it also serves to test that explanations work without a gradient.

The command above trains a network that edits faces for this classifier. `--prior faces` names the
diffusion model that keeps the edits realistic.
"""

import io
import warnings

import numpy as np
import onnxruntime
import torch
from torch import nn

import xaidiff
from xaidiff.models.bundle import read_bundle

_SIDE = 64  # pixels, of the face classifier's input


def _export_to_onnx(network: nn.Module) -> bytes:
    """Return an ONNX model whose input, "images", is a batch of any size."""
    file = io.BytesIO()
    # torch's older exporter has fewer dependencies than the new one, but it prints warnings.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, _SIDE, _SIDE),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            dynamic_axes={"images": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()


def build() -> xaidiff.Classifier:
    """Return the face classifier's copy, which has independent yes/no labels and aligns faces."""
    original = read_bundle("faces").classifier
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # further threads would spin idly while torch works
    session = onnxruntime.InferenceSession(_export_to_onnx(original.network), options)

    def predict_logits(images: np.ndarray) -> np.ndarray:
        """Map 8-bit images of shape (batch, height, width, 3) to logits of (batch, labels)."""
        channels_first = images.transpose(0, 3, 1, 2)
        scaled = channels_first / np.float32(127.5) - 1  # the network takes -1..1
        outputs = session.run(None, {"images": scaled})
        return outputs[0]

    return xaidiff.Classifier.from_function(
        predict_logits, labels=original.labels, size=_SIDE, multilabel=True, align=True
    )
