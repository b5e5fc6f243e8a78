"""The critic that trains an editor: heads on a frozen ResNet-18, and one on the pixels.

As in Projected GAN (Sauer et al., 2021), but each head is also told the classifier's answers. It
asks whether an image looks like the real ones that get those answers.
"""

import os
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import per_channel
from xaidiff.images.resizing import stretch
from xaidiff.io.manifest import ModelFiles

BACKBONE = "timm/resnet18.a1_in1k"
BACKBONE_FOLDER = "XAIDIFF_BACKBONE"  # this environment variable names a downloaded copy
WINDOW = 64  # the side of what the backbone sees, for each unit of the editor's width
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHANNELS, _GRID = 64, 8


class Backbone(nn.Module):
    """ResNet-18's first three stages."""

    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        with torch.random.fork_rng(devices=[]):
            network = resnet18().eval()
        network.layer4 = network.fc = nn.Identity()
        name = os.environ.get(BACKBONE_FOLDER) or BACKBONE
        try:
            stored = load_file(ModelFiles(name).require("model.safetensors"))
            network.load_state_dict({key: stored[key] for key in network.state_dict()})
        except (InputError, SafetensorError, RuntimeError, KeyError) as error:
            raise InputError(
                f"The pretrained network {BACKBONE} is needed, and could not be had: "
                f"{first_line(error).rstrip('.')}. Without a network, run 'hf download {BACKBONE} "
                f"--local-dir FOLDER' elsewhere, copy the folder, and set {BACKBONE_FOLDER} to it."
            ) from error
        for layer in list(network.modules()):
            for first, second in (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1")):
                if isinstance(norm := getattr(layer, second, None), nn.BatchNorm2d):
                    setattr(layer, first, fuse_conv_bn_eval(getattr(layer, first), norm))
                    setattr(layer, second, nn.Identity())
        first_stage = nn.Sequential(network.conv1, nn.ReLU(), network.maxpool, network.layer1)
        self.stages = nn.ModuleList([first_stage, network.layer2, network.layer3])
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> list[Tensor]:
        """Each stage's features, with a mean square of 1 in each image."""
        h = ((x.float() + 1) / 2 - per_channel(x.float(), _MEAN)) / per_channel(x.float(), _STD)
        h, features = h.contiguous(memory_format=torch.channels_last), []
        for stage in self.stages:
            h = stage(h)
            features.append(h * (h.square().mean((1, 2, 3), keepdim=True) + 1e-6).rsqrt())
        return features


class _Layer(nn.Conv2d):
    """A convolution under spectral normalisation (Miyato et al., 2018), and its activation.

    Unlike PyTorch's own, it keeps the power iteration out of the forward pass, which is compiled.
    """

    def __init__(self, before: int, after: int, kernel: int, stride: int = 1) -> None:
        super().__init__(before, after, kernel, stride, padding=(kernel - stride + 1) // 2)
        self.direction: Tensor
        self.register_buffer("direction", torch.randn(self.weight[0].numel()))

    @torch.no_grad()
    def iterate(self) -> None:
        matrix = self.weight.flatten(1)
        self.direction.copy_(F.normalize(matrix @ self.direction @ matrix, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        largest = (self.weight.flatten(1) * self.direction).sum(1).norm()
        h = F.conv2d(x, self.weight / largest, self.bias, self.stride, self.padding)
        return F.leaky_relu(h, 0.2)


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(_Layer(channels, channels, 3), _Layer(channels, channels, 3))

    def forward(self, h: Tensor) -> Tensor:
        return h + self[1](self[0](h))


def _level(before: int, after: int, kernel: int, stride: int, width: int) -> list[nn.Module]:
    return [_Layer(before, after, kernel, stride), *(_Residual(after) for _ in range(width - 1))]


class _Head(nn.Module):
    """Outputs for each patch, and for the whole."""

    def __init__(self, stem: Sequence[nn.Module], channels: int, grid: int, outputs: int) -> None:
        super().__init__()
        self.stem, self.grid = nn.Sequential(*stem), grid
        # A patch that does not know its place would accept a nostril on a cheek.
        self.position = nn.Parameter(0.1 * torch.randn(1, channels, grid, grid))
        self.body = _Layer(channels, channels, 3)
        self.patches = nn.Conv2d(channels, outputs, 1)
        self.whole = nn.Linear(channels * grid**2, outputs)
        self.gain = min(1, _CHANNELS * _GRID**2 / self.whole.in_features)  # so it learns no faster

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = stretch(self.stem(x), (self.grid, self.grid))
        h = self.body(h.contiguous(memory_format=torch.channels_last) + self.position)
        whole = self.gain * self.whole(h.permute(0, 2, 3, 1).flatten(1))
        return 4 * self.patches(h).float(), whole.float()[..., None, None]


def _pixel_head(size: Sequence[int], channels: int, width: int, outputs: int) -> _Head:
    wide = _CHANNELS * width**2
    stem = _level(channels, wide // 2, 6, 4, width) + _level(wide // 2, wide, 3, 2, width)
    for _ in range((max(size) > 96) + (max(size) > 192)):
        stem += _level(wide, wide, 3, 2, width)
    return _Head(stem, wide, _GRID, outputs)


class Discriminator(nn.Module):
    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int) -> None:
        super().__init__()
        wide, grid, outputs = _CHANNELS * width, WINDOW * width // 8, 1 + labels
        heads = [
            _Head(_level(64, wide, 3, 2, width), wide, grid, outputs),
            _Head(_level(128, wide, 1, 1, width), wide, grid, outputs),
            _Head(_level(256, wide, 1, 1, width), wide, grid // 2, outputs),
            _pixel_head(size, channels, width, outputs),
        ]
        self.heads = nn.ModuleList(heads)

    def forward(self, features: Sequence[Tensor], x: Tensor, levels: Tensor) -> list[Tensor]:
        """Maps of the log-odds of being real: given the answers, and without them.

        The last two are of `x`, the others of its window.
        """
        weights = F.pad(levels.clamp(-1, 1), (1, 0), value=1.0)[..., None, None]
        pairs = zip(self.heads, [*features, 3 * x], strict=True)
        maps = [each for head, given in pairs for each in head(given)]
        return [torch.cat([(each * weights).sum(1, True), each[:, :1]], dim=1) for each in maps]


class Surrogate(nn.Module):
    """It imitates a classifier that has no gradient, and lends its own."""

    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int) -> None:
        super().__init__()
        self.head = _pixel_head(size, channels, width, labels)

    def forward(self, x: Tensor) -> Tensor:
        patches, whole = self.head(3 * x)
        return (patches + whole).mean((2, 3))


class DetailDiscriminator(nn.Sequential):
    """For an enlarger: the log-odds that each patch's detail is real, given the small image."""

    def __init__(self, channels: int) -> None:
        first = _level(2 * channels, _CHANNELS, 4, 2, 2)
        second = _level(_CHANNELS, 2 * _CHANNELS, 4, 2, 2)
        super().__init__(*first, *second, nn.Conv2d(2 * _CHANNELS, 1, 1))

    def forward(self, large: Tensor, small: Tensor) -> Tensor:  # type: ignore[override]
        smooth = stretch(small, large.shape[2:])
        return 4 * super().forward(torch.cat([8 * (large - smooth), smooth], dim=1)).float()


def frozen(network: nn.Module, *arguments: Any) -> Any:
    """A pass through which a gradient flows without training the network."""
    network.requires_grad_(False)
    outputs = network(*arguments)
    network.requires_grad_(True)
    return outputs


def iterate_norms(network: nn.Module) -> None:
    """One step of the power iteration, in each layer that has one."""
    for layer in network.modules():
        if isinstance(layer, _Layer):
            layer.iterate()
