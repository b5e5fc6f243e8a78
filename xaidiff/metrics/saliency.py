"""The two usual saliency maps of a photo: integrated gradients and Grad-CAM.

xaidiff explains a classifier's decision with edited images. These maps are the conventional
explanation of the same decision, and are shown beside those images for comparison.

Grad-CAM needs a convolutional feature map. The classifier may be any network, or an exported graph
that has no layers to name. So `_FeatureMapRecorder` finds the feature maps by watching torch's
operations.

Images have the shape (1, channels, height, width) and the scale -1..1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from xaidiff.classifier import Classifier


@dataclass(frozen=True)
class SaliencyConfig:
    """The effort for integrated gradients, and what Grad-CAM accepts as a map."""

    # The number of gradients that integrated gradients averages.
    steps: int = 32
    # The most gradients that are computed in one batch.
    batch_size: int = 8
    # A convolution whose output has fewer columns than this is too coarse for Grad-CAM.
    min_grid_side: int = 4
    # A Grad-CAM map counts as rounding error if its peak is under this share of a reference value.
    # That value is the largest, over all positions, of |features * gradient| summed over the
    # channels.
    rounding_share: float = 1e-4


SALIENCY = SaliencyConfig()


class _FeatureMapRecorder(TorchFunctionMode):
    """A context that records the feature maps of any forward pass within it.

    A feature map may be the output of any operation. It must require a gradient, and have its
    channels first. It must also have the height and width of the latest convolution's output, not
    counting outputs that are narrower than `min_grid_side`.

    Attributes:
        maps: The feature maps, in the order in which they were computed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.maps: list[Tensor] = []
        self._grid_size: tuple[int, ...] = ()  # It is empty until a convolution gives features.
        self._is_channels_last = False

    def _note_convolution(self, inputs: Tensor, weight: Tensor, output: Tensor) -> None:
        """Take a convolution's output as the grid on which feature maps now lie."""
        kernel_side = weight.shape[-1]
        stride = inputs.shape[-1] // output.shape[-1]
        # A vision transformer's patch embedding is a convolution too, but gives no useful features.
        only_cuts_patches = not self._grid_size and kernel_side > 1 and kernel_side == stride
        self._grid_size = () if only_cuts_patches else tuple(output.shape[2:])
        self._is_channels_last = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if not isinstance(output, Tensor) or output.ndim != 4 or not output.requires_grad:
            return output
        name = getattr(func, "__name__", "")
        is_convolution = name.startswith(("conv2d", "convolution"))
        if is_convolution and output.shape[-1] >= SALIENCY.min_grid_side:
            self._note_convolution(inputs=args[0], weight=args[1], output=output)
        if name.startswith("permute"):
            # Networks such as ConvNeXt move the channels last, and then back.
            self._is_channels_last = not self._is_channels_last
        if output.shape[2:] == self._grid_size and not self._is_channels_last:
            self.maps.append(output)
        return output


def grad_cam(log_odds: Callable[[Tensor], Tensor], x: Tensor) -> Tensor | None:
    """Return Grad-CAM (Selvaraju et al., 2017) on the last feature map that the answer depends on.

    Args:
        log_odds: A function from images to the log-odds to explain, which are summed.
        x: The image, which must require a gradient.

    Returns:
        A map of shape (1, height, width). It is None if the network has no feature map, as in a
        vision transformer, or if the map is nothing but rounding error.
    """
    with _FeatureMapRecorder() as recorder:
        total_log_odds = log_odds(x).sum()
    if not recorder.maps:
        return None
    gradients = torch.autograd.grad(total_log_odds, recorder.maps, allow_unused=True)
    for features, gradient in zip(reversed(recorder.maps), reversed(gradients), strict=True):
        if gradient is None:
            continue
        # cam = relu(sum over channels of   features * mean of the gradient over the grid)
        weighted_features = features * gradient.mean((2, 3), keepdim=True)
        cam = weighted_features.sum(1, keepdim=True).relu()
        rounding_error = SALIENCY.rounding_share * (features * gradient).abs().sum(1).max()
        if cam.max() > rounding_error:
            return F.interpolate(cam, x.shape[2:], mode="bilinear")[0]
        return None
    return None


def saliency_maps(classifier: Classifier, x: Tensor, signs: Tensor) -> dict[str, Tensor]:
    """Return the saliency maps of one image, by name.

    Args:
        classifier: The classifier. Its `log_odds` gives one value for each image and label.
        x: The image.
        signs: The answers to explain, of shape (1, labels): +1 for "the image has this label",
            -1 for "it does not", and 0 to leave the label out.

    Returns:
        CPU tensors of shape (height, width). "integrated_gradients" (Sundararajan et al., 2017) has
        mid grey as its baseline. "grad_cam" is there only if `grad_cam` finds a map. There are no
        maps for a classifier with no gradient.
    """
    from captum.attr import IntegratedGradients

    if not classifier.differentiable:
        return {}

    def log_odds(images: Tensor) -> Tensor:
        return (signs * classifier.log_odds(images)).sum(1)

    with torch.enable_grad():
        x = x.clone().requires_grad_()
        attribution = IntegratedGradients(log_odds).attribute(
            x,
            baselines=0,
            n_steps=SALIENCY.steps,
            method="riemann_middle",
            internal_batch_size=SALIENCY.batch_size,
        )
        maps = {"integrated_gradients": attribution.sum(1).nan_to_num(nan=0, posinf=0, neginf=0)}
        cam = grad_cam(log_odds, x)
        if cam is not None:
            maps["grad_cam"] = cam
    return {name: values[0].detach().float().cpu() for name, values in maps.items()}
