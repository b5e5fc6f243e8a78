"""The critic that trains an editor: small heads on a frozen ResNet-18, and one on the pixels.

As in Projected GAN (Sauer et al., 2021), but each head is also told the classifier's answers. It
asks whether an image looks like the real ones that get those answers.
"""

import os
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from xaidiff._errors import InputError, first_line
from xaidiff._images.resizing import stretch
from xaidiff._models.manifest import ModelFiles
from xaidiff._models.unet import EMBEDDING, Block, normalise

BACKBONE = "timm/resnet18.a1_in1k"
BACKBONE_FOLDER = "XAIDIFF_BACKBONE"  # this environment variable names a downloaded copy
WINDOW = 64  # the side of what the backbone sees
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WIDTH, _DEEP_WIDTH, _GRID = 64, 96, 8


class Backbone(nn.Module):
    """ResNet-18's first three stages."""

    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        with torch.random.fork_rng(devices=[]):
            network = resnet18().eval()
        name = os.environ.get(BACKBONE_FOLDER) or BACKBONE
        try:
            network.load_state_dict(load_file(ModelFiles(name).require("model.safetensors")))
        except (InputError, SafetensorError, RuntimeError) as error:
            raise InputError(
                f"Fitting needs the pretrained network {BACKBONE}, and could not get it: "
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
        x = x.float()
        mean, std = (x.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        h = (((x + 1) / 2 - mean) / std).contiguous(memory_format=torch.channels_last)
        features = []
        for stage in self.stages:
            h = stage(h)
            features.append(h * (h.square().mean((1, 2, 3), keepdim=True) + 1e-6).rsqrt())
        return features


def _convolution(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, kernel, stride, padding=(kernel - 1) // 2)
    # The newer `parametrizations.spectral_norm` needs vdot, which MPS lacks.
    return nn.Sequential(nn.utils.spectral_norm(layer), nn.LeakyReLU(0.2))


def _pixel_stem(channels: int) -> nn.Module:
    return nn.Sequential(_convolution(channels, 32, 6, 4), _convolution(32, _WIDTH, 3, 2))


class _Head(nn.Module):
    """Scores for each patch and for the whole: one for any image, and one for each label."""

    def __init__(self, stem: nn.Module, grid: int, labels: int) -> None:
        super().__init__()
        self.stem, self.grid = stem, grid
        # A patch that does not know its place would accept a nostril on a cheek.
        self.position = nn.Parameter(0.1 * torch.randn(1, _WIDTH, grid, grid))
        self.body = _convolution(_WIDTH, _WIDTH, 3)
        self.patches = nn.Conv2d(_WIDTH, 1 + labels, 1)
        self.whole = nn.Linear(_WIDTH * grid**2, 1 + labels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = self.body(self.stem(x) + self.position)
        return 4 * self.patches(h).float(), self.whole(h.permute(0, 2, 3, 1).flatten(1)).float()


class _Gridded(nn.Module):
    def forward(self, h: Tensor) -> Tensor:
        return stretch(h, (_GRID, _GRID)).contiguous(memory_format=torch.channels_last)


def _pixel_head(size: Sequence[int], channels: int, labels: int) -> _Head:
    layers = [_pixel_stem(channels)]
    for _ in range((max(size) > 96) + (max(size) > 192)):
        layers.append(_convolution(_WIDTH, _WIDTH, 3, 2))
    return _Head(nn.Sequential(*layers, _Gridded()), _GRID, labels)


def _scored(outputs: Tensor, answers: Tensor) -> Tensor:
    """The log-odds of being real, in two channels: with the answers, and without."""
    weights = F.pad(answers, (1, 0), value=1.0)[..., None, None]
    return torch.cat([(outputs * weights).sum(1, True), outputs[:, :1]], dim=1)


class _DeepHead(nn.Module):
    """It joins the backbone's stages, and its layers are told which labels were `named`.

    In a long fit, the editor fools the small heads with edits that are plainly misshapen.
    """

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.labels = nn.Parameter(torch.randn(labels, EMBEDDING))
        self.stems = nn.ModuleList(
            nn.Conv2d(width, _DEEP_WIDTH, side, side)
            for width, side in ((64, 2), (128, 1), (256, 1))
        )
        self.position = nn.Parameter(0.1 * torch.randn(1, _DEEP_WIDTH, _GRID, _GRID))
        self.down = nn.Conv2d(_DEEP_WIDTH, _DEEP_WIDTH, 2, 2)
        self.blocks = nn.ModuleList(Block(_DEEP_WIDTH, attend=coarse) for coarse in (False, True))
        self.outputs = nn.ModuleList(nn.Conv2d(_DEEP_WIDTH, 1 + labels, 1) for _ in self.blocks)

    def forward(self, features: Sequence[Tensor], named: Tensor, answers: Tensor) -> list[Tensor]:
        """A fine and a coarse map of scores."""
        first, second, third = (stem(each) for stem, each in zip(self.stems, features, strict=True))
        fine = first + second + F.interpolate(third, scale_factor=2) + self.position
        fine = self.blocks[0](fine, asked := named @ self.labels)
        coarse = self.blocks[1](self.down(fine) + third, asked)
        pairs = zip(self.outputs, (fine, coarse), strict=True)
        return [_scored(2 * output(F.silu(normalise(h))).float(), answers) for output, h in pairs]


class Critic(nn.Module):
    """With a `student`, it also imitates a classifier that has no gradient of its own."""

    def __init__(self, size: Sequence[int], channels: int, labels: int, student: bool) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            [
                _Head(_convolution(64, _WIDTH, 3, 2), WINDOW // 8, labels),
                _Head(_convolution(128, _WIDTH, 1), WINDOW // 8, labels),
                _Head(_convolution(256, _WIDTH, 1), WINDOW // 16, labels),
                _pixel_head(size, channels, labels),
            ]
        )
        self.student = _pixel_head(size, channels, labels) if student else None
        self.deep = _DeepHead(labels)

    def forward(self, features: Sequence[Tensor], x: Tensor, answers: Tensor) -> list[Tensor]:
        """Maps of scores. The last two are of `x`, the others of its window."""
        scores = []
        for head, given in zip(self.heads, [*features, 3 * x], strict=True):
            patches, whole = head(given)
            scores += [_scored(each, answers) for each in (patches, whole[..., None, None])]
        return scores


def imitated(student: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor) -> Tensor:
    patches, whole = student(3 * x)
    return (patches.mean((2, 3)) + whole)[:, 1:]
