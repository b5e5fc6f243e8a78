"""Tiny models whose right answers are known: which colour is the square in a picture's middle?

`classes` is a PyTorch classifier of three competing classes. `onnx` has the same weights in an ONNX
file that takes batches of two with the channels last, and has a softmax as its second output. Both
have an editor that tints the square, and an analytic prior.
"""

import functools
import tempfile
from pathlib import Path

import onnx
import torch
from known import SIZE, GaussianDenoiser
from torch import nn

import xaidiff
from xaidiff.models.bundle import Bundle
from xaidiff.models.fitted import FittedNetwork
from xaidiff.models.networks.editor import EditLayers

NAMES = ("classes", "onnx")
LABELS = ("red", "green", "blue")


def _square():
    mask = torch.zeros(1, 1, SIZE, SIZE)
    mask[..., 4:12, 4:12] = 1
    return mask


def _weights():
    """Return weights that make each logit 20 times its channel's mean within the square."""
    return torch.eye(3).view(3, 3, 1, 1) * _square() * 20 / _square().sum()


class SquareTinter(nn.Module):
    """An editor that brightens the requested channel of the square, by more at a higher level."""

    size = (SIZE, SIZE)

    def __init__(self):
        super().__init__()
        self.register_buffer("square", _square())

    def forward(self, x, request):
        amounts = request.signs * (0.2 + 0.25 * request.levels + 0.05 * request.style[:, :3])
        offset = amounts[..., None, None] * self.square * (1 + 0.1 * request.grain)
        nothing = torch.zeros_like(x)
        return EditLayers(nothing, offset, nothing, nothing)


def _torch_classifier():
    layer = nn.Linear(3 * SIZE**2, len(LABELS), bias=False)
    layer.weight.data = _weights().flatten(1)
    return xaidiff.Classifier(nn.Sequential(nn.Flatten(), layer), labels=LABELS, size=SIZE)


def _onnx_classifier():
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        colours (float[2, {SIZE}, {SIZE}, 3] x) => (float[2, {3 * SIZE**2}] flat, float[2, 3] p) {{
            flat = Flatten(x)
            logits = MatMul(flat, weights)
            p = Softmax(logits)
        }}
    """)
    weights = _weights().permute(2, 3, 1, 0).reshape(-1, len(LABELS)).numpy()
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "colours.onnx")
        onnx.save(model, path)
        return xaidiff.Classifier.from_file(path, labels=LABELS)


@functools.cache
def tiny_bundle(name):
    classifier = _onnx_classifier() if name == "onnx" else _torch_classifier()
    editor = FittedNetwork(SquareTinter(), {"columns": [0, 1, 2], "typical": 5.0})
    return Bundle(name=name, classifier=classifier, denoiser=GaussianDenoiser(), editor=editor)
