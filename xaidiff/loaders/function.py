"""Running a classifier that is only a Python function of pixels, as if it were a PyTorch module.

`Classifier.from_function` uses this for models with no gradient, such as scikit-learn, ONNX or
quantised ones. `FunctionNetwork` hands the function 8-bit images as a NumPy array, and turns
whatever it returns into tensors. `loaders.outputs` then picks the *scores* among those: the logits
or probabilities, with one row for each image. `Classifier` is the wrapper through which xaidiff
runs any user's model.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xaidiff.errors import InputError

_MAX_CAUSE_LENGTH = 400  # how many characters of the function's own error a message repeats


def _numeric_outputs(outputs: Mapping[Any, Any]) -> dict[Any, Tensor]:
    """Return the outputs that are arrays of numbers, as tensors on the CPU."""
    tensors = {}
    for key, value in outputs.items():
        if isinstance(value, Tensor):
            tensors[key] = value.detach().cpu()
            continue
        try:
            tensors[key] = torch.tensor(np.array(value))
        except (TypeError, ValueError):  # text, or rows of different lengths
            continue
    return tensors


class FunctionNetwork(nn.Module):
    """A module without weights or gradient, which calls a function.

    Args:
        function: It takes a uint8 array of shape (images, height, width, channels). It returns an
            array, a list of rows, or a dict, list or tuple of several outputs.
        label_count: How many labels the classifier has.
    """

    def __init__(self, function: Callable[[np.ndarray], Any], label_count: int) -> None:
        super().__init__()
        # This module gets deep-copied. If `function` is a bound method, that would copy the whole
        # model behind it. A lambda is not copied, so it prevents that.
        self._function = lambda pixels: function(pixels)
        self._label_count = label_count
        # Whether a returned list has one entry for each image. None until a list has come back.
        self._list_is_per_image: bool | None = None

    def _call_function(self, pixels: np.ndarray) -> Any:
        try:
            with torch.no_grad():
                return self._function(pixels)
        except Exception as error:  # the user's own code
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_CAUSE_LENGTH]
            message = (
                f"The function failed on a uint8 array of shape {pixels.shape}, with "
                f"{cause.rstrip('.')}. It must take any number of images."
            )
            if pixels.shape[3] == 3:
                message += " If it takes grey images, pass channels=1."
            raise InputError(message) from error

    def _named_outputs(self, pixels: np.ndarray) -> Mapping[Any, Any]:
        """Call the function, and return its outputs by name or by position."""
        returned = self._call_function(pixels)
        if isinstance(returned, list | tuple):
            if self._list_is_per_image is None:
                # The list may hold one row for each image, or one array for each of the model's
                # outputs. Only the first kind gets longer when the batch does.
                larger_batch = np.concatenate([pixels, pixels[:1]])
                self._list_is_per_image = len(self._call_function(larger_batch)) != len(returned)
            if not self._list_is_per_image:
                return dict(enumerate(returned))
        return returned if isinstance(returned, Mapping) else {0: returned}

    def _possible_scores(self, tensors: dict[Any, Tensor], image_count: int) -> dict[Any, Tensor]:
        """Return the outputs that can be scores. One integer for each image is a class id."""
        scores = {
            key: tensor
            for key, tensor in tensors.items()
            if tensor.is_floating_point() or tensor.numel() > image_count
        }
        if not scores:
            if len(tensors) == 1 and self._label_count <= 2:
                return tensors  # a bare decision of 0 or 1 can stand for a probability
            returned = "one class id an image" if tensors else "no array of numbers"
            raise InputError(
                f"The function returned {returned}. It must return logits or probabilities, with "
                "one row an image and one column a label."
            )
        columns = [tensor.flatten() for tensor in tensors.values() if tensor.numel() == image_count]
        has_one_output_per_label = len(columns) == len(scores) == len(tensors) == self._label_count
        if has_one_output_per_label:
            return {0: torch.stack(columns, dim=1)}
        return scores

    def forward(self, x: Tensor) -> dict[Any, Tensor]:
        """Return the function's outputs for images (images, channels, height, width) in 0..1."""
        pixels = (255 * x.detach()).round().clamp(0, 255).to(torch.uint8)
        array = pixels.permute(0, 2, 3, 1).cpu().contiguous().numpy()
        tensors = _numeric_outputs(self._named_outputs(array))
        scores = self._possible_scores(tensors, image_count=len(x))
        return {key: tensor.float().to(x.device) for key, tensor in scores.items()}
