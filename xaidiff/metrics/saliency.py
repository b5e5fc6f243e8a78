"""The usual saliency maps, to set beside our evidence map."""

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
    steps: int = 32


SALIENCY = SaliencyConfig()

_FEWEST_CELLS = 4
_ROUNDING = 1e-4  # of the terms that a map sums; a fainter map is noise


class _FeatureMaps(TorchFunctionMode):
    """Notes the tensors that lie on the latest convolution's grid, channels first.

    It watches operations and not layers, since a saved bundle has no layers. A convolution that
    only cuts the image into a transformer's patches has no features yet.
    """

    def __init__(self) -> None:
        super().__init__()
        self.maps: list[Tensor] = []
        self._grid: tuple[int, ...] = ()
        self._permuted = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if not isinstance(output, Tensor) or output.ndim != 4 or not output.requires_grad:
            return output
        name, side = getattr(func, "__name__", ""), output.shape[-1]
        if name.startswith(("conv2d", "convolution")) and side >= _FEWEST_CELLS:
            kernel = args[1].shape[-1]
            cuts_patches = not self._grid and 1 < kernel == args[0].shape[-1] // side
            self._grid = () if cuts_patches else tuple(output.shape[2:])
            self._permuted = False
        self._permuted ^= name.startswith("permute")  # to channels last, and back
        if output.shape[2:] == self._grid and not self._permuted:
            self.maps.append(output)
        return output


def grad_cam(log_odds: Callable[[Tensor], Tensor], x: Tensor) -> Tensor | None:
    """On the last feature map that the answer depends on (Selvaraju et al., 2017)."""
    with _FeatureMaps() as seen:
        answer = log_odds(x).sum()
    gradients = torch.autograd.grad(answer, seen.maps, allow_unused=True) if seen.maps else ()
    for features, gradient in reversed(list(zip(seen.maps, gradients, strict=True))):
        if gradient is not None:
            terms = features * gradient.mean((2, 3), keepdim=True)
            cam = terms.sum(1, keepdim=True).relu()
            is_clear = cam.max() > _ROUNDING * (features * gradient).abs().sum(1).max()
            return F.interpolate(cam, x.shape[2:], mode="bilinear")[0] if is_clear else None
    return None


def saliency_maps(classifier: Classifier, x: Tensor, signs: Tensor) -> dict[str, Tensor]:
    """Why one image has the labels with these signs: height x width maps, by name.

    Integrated gradients start from mid grey. Grad-CAM needs convolutions, and both a gradient.
    """
    from captum.attr import IntegratedGradients

    if not classifier.differentiable:
        return {}

    def log_odds(images: Tensor) -> Tensor:
        return (signs * classifier.log_odds(images)).sum(1)

    with torch.enable_grad():
        x = x.clone().requires_grad_()
        integrated = IntegratedGradients(log_odds).attribute(
            x, 0, n_steps=SALIENCY.steps, method="riemann_middle", internal_batch_size=8
        )
        maps = {"integrated_gradients": integrated.sum(1).nan_to_num(0, 0, 0)}
        if (cam := grad_cam(log_odds, x)) is not None:
            maps["grad_cam"] = cam
    return {name: values[0].detach().float().cpu() for name, values in maps.items()}
