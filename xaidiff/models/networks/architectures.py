"""The networks that xaidiff can build from a stored recipe."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xaidiff.errors import InputError, first_line
from xaidiff.io.migrate import checkpoint_header
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.models.networks.editor import Editor
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.networks.unet import LeanUNet
from xaidiff.models.networks.weights import fill, read_tensors

Recipe = Mapping[str, Any]


def _mobilenet(channels: int, outputs: int) -> nn.Module:
    from torchvision.models import mobilenet_v3_small

    network: Any = mobilenet_v3_small(num_classes=outputs)
    if channels != 3:
        network.features[0][0] = nn.Conv2d(channels, 16, 3, stride=2, padding=1, bias=False)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0.1  # torchvision's 0.01 lags behind a run of minutes
    return network


def _cnn(
    channels: int, outputs: int, widths: Sequence[int] = (16, 32, 64, 96), grid: int = 1
) -> nn.Module:
    """Two convolutions for each width, then a linear head on a `grid` x `grid` summary."""
    layers: list[nn.Module] = []
    for width in widths:
        for stride in (2, 1):
            convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
    head = nn.Linear(channels * grid**2, outputs)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(grid), nn.Flatten(), head)


class TimmNetwork(nn.Module):
    """One of timm's networks, on the -1..1 scale like ours. The name is one of timm's own."""

    def __init__(self, name: str, channels: int, outputs: int, pretrained: bool = False) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise InputError(f"{name} needs timm: pip install timm") from error
        if ":" in name or not timm.is_model(name):  # a checkpoint must not name a download
            raise InputError(f"timm has no model {name!r}.")
        self.body = timm.create_model(name, pretrained, in_chans=channels, num_classes=outputs)
        self.mean, self.std = (self.body.pretrained_cfg[key][:channels] for key in ("mean", "std"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return self.body(((x + 1) / 2 - mean) / std)


def _timm(name: str, channels: int, outputs: int) -> nn.Module:
    """A stored recipe cannot ask for `pretrained`, which would start a download."""
    return TimmNetwork(name, channels, outputs)


_ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "lean_unet": LeanUNet,
    "mobilenet_v3_small": _mobilenet,
    "cnn": _cnn,
    "timm": _timm,
    "editor": Editor,
    "enlarger": Enlarger,
    "fine_prior": FinePrior,
    "graph": GraphNetwork,
    "onnx": OnnxNetwork,
}


def build_network(recipe: Recipe) -> nn.Module:
    arguments = {name: value for name, value in recipe.items() if name != "architecture"}
    network: Any = _ARCHITECTURES[recipe["architecture"]](**arguments)
    if isinstance(network, GraphNetwork):  # its reshapes assume the usual layout
        return network
    return network.to(memory_format=torch.channels_last)


@torch.inference_mode(False)
def read_network(path: Path) -> tuple[nn.Module, dict[str, Any]]:
    """Return the frozen network in a checkpoint, and the checkpoint's header."""
    tensors, header = read_tensors(path)
    header = checkpoint_header(header)
    try:
        with torch.random.fork_rng(devices=[]):  # initialisation must not move the caller's seed
            network = build_network(header["network"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The checkpoint {path} describes an unknown network ({first_line(error)})."
        ) from error
    fill(network, tensors, path)
    return network.eval().requires_grad_(False), header
