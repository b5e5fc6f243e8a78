"""Building a network from its config, and reading a whole network from a checkpoint.

A checkpoint holds no code. Its *header* (its JSON metadata) has a *config* under `network`, such as

    {"architecture": "cnn", "channels": 1, "outputs": 10}

`architecture` is a key of `_ARCHITECTURES`, and the other entries are that builder's keyword
arguments. So those names are part of the file format, and a checkpoint from a stranger can build
only what this table lists. Training builds its networks from the same configs.

The classifiers that the command `xaidiff train` offers are defined here too. They take images of
shape (images, channels, height, width) on the -1..1 scale, and return `outputs` logits for each.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.errors import InputError, first_line
from xaidiff.io.migrate import upgrade_checkpoint_header
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.models.networks.editor import Editor
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.networks.unet import LeanUNet
from xaidiff.models.networks.weights import load_weights, read_tensors

# The momentum of MobileNet's batch norms. With torchvision's 0.01, the running statistics would lag
# behind the weights in a training run that lasts only minutes.
_BATCH_NORM_MOMENTUM = 0.1


def _build_mobilenet(channels: int, outputs: int) -> nn.Module:
    """Return an untrained MobileNetV3-Small."""
    from torchvision.models import mobilenet_v3_small

    network: Any = mobilenet_v3_small(num_classes=outputs)
    if channels != 3:  # replace the first convolution, which expects RGB
        network.features[0][0] = nn.Conv2d(channels, 16, 3, stride=2, padding=1, bias=False)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = _BATCH_NORM_MOMENTUM
    return network


def _build_cnn(
    channels: int, outputs: int, widths: Sequence[int] = (16, 32, 64, 96), grid: int = 1
) -> nn.Module:
    """Return a plain convolutional classifier.

    Each of `widths` gives a stage of two convolutions with that many channels, which halves the
    image's sides. The last stage is pooled to `grid` x `grid` cells for a linear head.
    """
    layers: list[nn.Module] = []
    in_channels = channels
    for width in widths:
        for stride in (2, 1):
            convolution = nn.Conv2d(in_channels, width, 3, stride=stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            in_channels = width
    head = nn.Linear(in_channels * grid**2, outputs)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(grid), nn.Flatten(), head)


class TimmNetwork(nn.Module):
    """One of timm's classifiers, which takes images on the -1..1 scale like our own.

    Args:
        name: A model that timm itself defines, such as "resnet18".
        channels: The images' channels.
        outputs: The number of logits.
        pretrained: Whether to download timm's weights, and start from those.
    """

    def __init__(self, name: str, channels: int, outputs: int, pretrained: bool = False) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise InputError(f"{name} needs timm: pip install timm") from error
        # A checkpoint must not name a download, as "hf-hub:owner/name" would.
        if ":" in name or not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}.")
        self.body = timm.create_model(name, pretrained, in_chans=channels, num_classes=outputs)
        self.mean = self.body.pretrained_cfg["mean"][:channels]
        self.std = self.body.pretrained_cfg["std"][:channels]

    def forward(self, x: Tensor) -> Tensor:
        mean = x.new_tensor(self.mean).view(-1, 1, 1)
        std = x.new_tensor(self.std).view(-1, 1, 1)
        return self.body(((x + 1) / 2 - mean) / std)


def _build_timm(name: str, channels: int, outputs: int) -> nn.Module:
    """Return an untrained `TimmNetwork`. A config cannot ask for `pretrained`, which downloads."""
    return TimmNetwork(name, channels, outputs)


_ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    # Classifiers that xaidiff trains.
    "mobilenet_v3_small": _build_mobilenet,
    "cnn": _build_cnn,
    "timm": _build_timm,
    # Users' classifiers: as a list of PyTorch's tensor operations, or as an ONNX file.
    "graph": GraphNetwork,
    "onnx": OnnxNetwork,
    # The networks that explain a classifier.
    "lean_unet": LeanUNet,  # the U-Net of an unconditional diffusion model
    "fine_prior": FinePrior,  # a small denoiser for low noise levels
    "editor": Editor,  # it edits an image toward a wanted label in one pass
    "enlarger": Enlarger,  # a super-resolution network
}


def build_network(config: Mapping[str, Any]) -> nn.Module:
    """Return a new, untrained network for a config, in the faster channels-last memory layout."""
    arguments = dict(config)
    builder = _ARCHITECTURES[arguments.pop("architecture")]
    network: Any = builder(**arguments)
    if isinstance(network, GraphNetwork):  # its stored operations assume channels-first memory
        return network
    return network.to(memory_format=torch.channels_last)


@torch.inference_mode(False)
def read_network(path: Path) -> tuple[nn.Module, dict[str, Any]]:
    """Return the network in a checkpoint, frozen and in evaluation mode, and the header.

    Raises:
        InputError: If the checkpoint is missing or damaged, or describes an unknown network.
    """
    tensors, header = read_tensors(path)
    header = upgrade_checkpoint_header(header)  # an older release's header gets today's entries
    try:
        with torch.random.fork_rng(devices=[]):  # initialisation must not move the caller's seed
            network = build_network(header["network"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The checkpoint {path} describes an unknown network ({first_line(error)})."
        ) from error
    load_weights(network, tensors, path)
    return network.eval().requires_grad_(False), header
