"""The usual saliency maps, from Captum, to set beside our evidence map."""

import copy
from collections import Counter

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._models.classifier import TorchClassifier

_STEPS, _FEWEST_CELLS = 32, 4


def _last_map(classifier: TorchClassifier, x: Tensor) -> nn.Module | None:
    """The last layer that runs once and still tells places apart."""
    calls: list[nn.Module] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[-1] >= _FEWEST_CELLS:
            calls.append(layer)

    layers = [each for each in classifier.network.modules() if each is not classifier.network]
    if not any(isinstance(layer, nn.Conv2d) for layer in layers):
        return None
    hooks = [layer.register_forward_hook(note) for layer in layers]
    classifier.margins(x)
    for hook in hooks:
        hook.remove()
    counts = Counter(calls)
    return next((layer for layer in reversed(calls) if counts[layer] == 1), None)


def saliency_maps(classifier: TorchClassifier, x: Tensor, signs: Tensor) -> dict[str, Tensor]:
    """Why one image has the labels with these signs: height x width maps, by name.

    Integrated gradients start from mid grey. Grad-CAM needs convolutions, and both a gradient.
    """
    from captum.attr import IntegratedGradients, LayerGradCam

    if not classifier.differentiable:
        return {}
    own = copy.copy(classifier)  # Captum adds hooks, which other threads must not run into
    own.network = copy.deepcopy(classifier.network)

    def log_odds(images: Tensor) -> Tensor:
        return (signs * own.margins(images)).sum(1)

    layer = _last_map(own, x)
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        integrated = IntegratedGradients(log_odds).attribute(
            x, 0, n_steps=_STEPS, method="riemann_middle", internal_batch_size=8
        )
        maps = {"integrated_gradients": integrated.sum(1)}
        if layer is not None:
            cam = LayerGradCam(log_odds, layer).attribute(x)
            maps["grad_cam"] = F.interpolate(cam.relu(), x.shape[2:], mode="bilinear")[0]
    return {name: values[0].detach().float().cpu() for name, values in maps.items()}
