"""A classifier that is only a function of pixels: ONNX, scikit-learn, a quantised model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xaidiff.errors import InputError

_LONGEST_CAUSE = 400  # characters


def _numbers(value: Any) -> Tensor | None:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        return torch.tensor(np.array(value))
    except (TypeError, ValueError):  # text, or rows of different lengths
        return None


class FunctionNetwork(nn.Module):
    """Takes pixels in 0-1, and hands the function uint8 (images, height, width, channels)."""

    def __init__(self, function: Callable[[np.ndarray], Any], labels: int) -> None:
        super().__init__()
        self._function = lambda pixels: function(pixels)  # which copies leave alone
        self._labels = labels
        self._lists_images: bool | None = None

    def _call(self, pixels: np.ndarray) -> Any:
        try:
            with torch.no_grad():
                return self._function(pixels)
        except Exception as error:  # the user's own code
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_CAUSE]
            grey = " If it takes grey images, pass channels=1." * (pixels.shape[3] == 3)
            raise InputError(
                f"The function failed on a uint8 array of shape {pixels.shape}, with "
                f"{cause.rstrip('.')}. It must take any number of images.{grey}"
            ) from error

    def _by_output(self, returned: Any, pixels: np.ndarray) -> Mapping[Any, Any]:
        """A list has one entry an image or one an output. Only the first grows with the batch."""
        if isinstance(returned, list | tuple) and self._lists_images is None:
            more = np.concatenate([pixels, pixels[:1]])
            self._lists_images = len(self._call(more)) != len(returned)
        if isinstance(returned, list | tuple) and not self._lists_images:
            return dict(enumerate(returned))
        return returned if isinstance(returned, Mapping) else {0: returned}

    def forward(self, x: Tensor) -> dict[Any, Tensor]:
        pixels = (255 * x.detach()).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)
        array = pixels.cpu().contiguous().numpy()
        outputs = self._by_output(self._call(array), array)
        found = {k: t for k, value in outputs.items() if (t := _numbers(value)) is not None}
        singles = [t for t in found.values() if t.numel() == len(x)]
        scores = {k: t for k, t in found.items() if t.is_floating_point() or t.numel() > len(x)}
        if not scores and (len(found) != 1 or self._labels > 2):
            kind = "one class id an image" if found else "no array of numbers"
            raise InputError(
                f"The function returned {kind}. It must return logits or probabilities, with one "
                "row an image and one column a label."
            )
        if len(singles) == len(scores) == len(found) == self._labels:  # one head a label
            scores = {0: torch.stack([each.flatten() for each in singles], dim=1)}
        return {key: values.float().to(x.device) for key, values in (scores or found).items()}
