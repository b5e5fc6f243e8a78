"""A classifier that is only a function of pixels: ONNX, scikit-learn, a quantised model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class FunctionNetwork(nn.Module):
    """Takes pixels in 0-1, and hands the function uint8 (images, height, width, channels)."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        super().__init__()
        self._call = lambda pixels: function(pixels)  # a plain function, which copies leave alone

    def forward(self, x: Tensor) -> Tensor:
        pixels = (255 * x.detach()).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)
        with torch.no_grad():
            output = self._call(pixels.cpu().contiguous().numpy())
        if isinstance(output, list) and len(output) == 1 and np.ndim(output[0]) > 1:
            output = output[0]  # onnxruntime lists a model's outputs
        values = (
            output if isinstance(output, Tensor) else torch.tensor(np.array(output, np.float32))
        )
        return values.float().to(x.device)
