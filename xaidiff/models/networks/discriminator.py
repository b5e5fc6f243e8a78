"""The helper networks of adversarial training. They judge generated images, and draw none.

The *editor* is a network that edits an image until a classifier gives it a wanted label. The
command `xaidiff fit` trains it. The *enlarger* is a super-resolution network. Each is trained as
the generator of a GAN:

- `Backbone` is a frozen, pretrained ResNet-18. Its features also serve perceptual losses.
- `Discriminator` trains the editor. As in Projected GAN (Sauer et al., 2021) it has small heads on
  the backbone's features, and it has one more on the pixels. Each head is also told the
  classifier's answers, and asks whether an image looks like the real ones that get those answers.
- `Surrogate` learns to imitate a classifier that has no gradient, so that the editor can follow the
  surrogate's gradient instead.
- `DetailDiscriminator` trains the enlarger.

The classifier's *answer* for a label is yes or no, and the networks get it as a *level*. The level
is the label's log-odds, divided by the median absolute log-odds of the real images that get the
same answer. So a level is about +1 for a usual yes, and -1 for a usual no.

Images are (images, channels, height, width) on the -1..1 scale. An argument called `width` is a
multiplier on a network's channels and blocks, where 1 is the smallest network. A training run saves
the weights under the layers' attribute names in order to resume, so those names must not change.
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
from xaidiff.images.resizing import resize_antialiased
from xaidiff.io.manifest import ModelFiles

_BACKBONE_ID = "timm/resnet18.a1_in1k"  # on the Hugging Face Hub
_BACKBONE_VARIABLE = "XAIDIFF_BACKBONE"  # this environment variable names a downloaded copy
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)

# In the editor's training, the backbone sees only a crop around the edit. That crop is resized to a
# side of this many pixels, times `width`.
BACKBONE_CROP_SIDE = 64

_HEAD_CHANNELS = 64  # at a `width` of 1
_PIXEL_HEAD_GRID = 8  # the head on the pixels scores a grid of this many patches a side
_EXTRA_STAGE_SIDES = (96, 192)  # above each of these image sides, that head downsamples once more
_LEAKY_SLOPE = 0.2
_PIXEL_GAIN = 3  # the factor on an image that goes into a head
_DETAIL_GAIN = 8  # the factor on an enlargement's detail, which is faint
_PATCH_LOGIT_GAIN = 4  # the factor on each patch's output


def _load_resnet18() -> Any:
    """Return the pretrained ResNet-18 without its last stage and its head."""
    from torchvision.models import resnet18

    with torch.random.fork_rng(devices=[]):  # initialisation must not move the caller's seed
        network = resnet18().eval()
    network.layer4 = nn.Identity()
    network.fc = nn.Identity()
    source = os.environ.get(_BACKBONE_VARIABLE) or _BACKBONE_ID
    try:
        # `ModelFiles` finds the file in a folder, or downloads it from the Hugging Face Hub.
        weights = load_file(ModelFiles(source).require("model.safetensors"))
        network.load_state_dict({key: weights[key] for key in network.state_dict()})
    except (InputError, SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(
            f"The pretrained network {_BACKBONE_ID} is needed, and could not be had: "
            f"{first_line(error).rstrip('.')}. Without a network, run 'hf download {_BACKBONE_ID} "
            f"--local-dir FOLDER' elsewhere, copy the folder, and set {_BACKBONE_VARIABLE} to it."
        ) from error
    return network


def _fold_resnet_batch_norms(network: nn.Module) -> None:
    """Merge each of a ResNet's batch norms into its convolution, in place, for speed."""
    pairs = (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1"))  # the last is a downsampling shortcut
    for module in list(network.modules()):
        for convolution_name, norm_name in pairs:
            norm = getattr(module, norm_name, None)
            if isinstance(norm, nn.BatchNorm2d):
                convolution = getattr(module, convolution_name)
                setattr(module, convolution_name, fuse_conv_bn_eval(convolution, norm))
                setattr(module, norm_name, nn.Identity())


class Backbone(nn.Module):
    """The first three stages of an ImageNet ResNet-18, frozen. It is downloaded on first use.

    Raises:
        InputError: If its weights cannot be had.
    """

    def __init__(self) -> None:
        super().__init__()
        network = _load_resnet18()
        _fold_resnet_batch_norms(network)
        first_stage = nn.Sequential(network.conv1, nn.ReLU(), network.maxpool, network.layer1)
        self.stages = nn.ModuleList([first_stage, network.layer2, network.layer3])
        self.requires_grad_(False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return each stage's features, scaled to a mean square of 1 in each image.

        They have 64, 128 and 256 channels, at 1/4, 1/8 and 1/16 of the images' sides.
        """
        x = x.float()
        hidden = ((x + 1) / 2 - per_channel(x, _IMAGENET_MEAN)) / per_channel(x, _IMAGENET_STD)
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        features = []
        for stage in self.stages:
            hidden = stage(hidden)
            mean_square = hidden.square().mean((1, 2, 3), keepdim=True)
            features.append(hidden * (mean_square + 1e-6).rsqrt())
        return features


class _SpectralConv(nn.Conv2d):
    """A convolution under spectral normalisation (Miyato et al., 2018), and a leaky ReLU.

    The weights are divided by their largest singular value. The buffer `direction` estimates the
    singular vector for that value. Unlike PyTorch's own layer, this one does no power iteration in
    its forward pass, since that pass is compiled. `update_spectral_norms` runs the iteration.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> None:
        padding = (kernel - stride + 1) // 2
        super().__init__(in_channels, out_channels, kernel, stride, padding=padding)
        self.direction: Tensor
        self.register_buffer("direction", torch.randn(self.weight[0].numel()))

    @torch.no_grad()
    def power_iteration(self) -> None:
        """Take one step: v = normalise(W^T W v)."""
        matrix = self.weight.flatten(1)
        self.direction.copy_(F.normalize(matrix @ self.direction @ matrix, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        singular_value = (self.weight.flatten(1) * self.direction).sum(1).norm()  # |W v|
        output = F.conv2d(x, self.weight / singular_value, self.bias, self.stride, self.padding)
        return F.leaky_relu(output, _LEAKY_SLOPE)


class _ResidualBlock(nn.Sequential):
    """Two 3x3 convolutions, added to their input."""

    def __init__(self, channels: int) -> None:
        super().__init__(_SpectralConv(channels, channels, 3), _SpectralConv(channels, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        first, second = self
        return x + second(first(x))


def _stage(
    in_channels: int, out_channels: int, *, kernel: int, stride: int, width: int
) -> list[nn.Module]:
    """Return a convolution, and `width` - 1 residual blocks after it."""
    convolution = _SpectralConv(in_channels, out_channels, kernel, stride)
    blocks = [_ResidualBlock(out_channels) for _ in range(width - 1)]
    return [convolution, *blocks]


class _Head(nn.Module):
    """A small network that gives `outputs` numbers for each patch of a grid and for the image.

    Args:
        stem: The first layers. Their result is resized to the grid.
        channels: The channels of that result.
        grid: The number of patches a side.
        outputs: How many numbers to give.
    """

    def __init__(self, stem: Sequence[nn.Module], channels: int, grid: int, outputs: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(*stem)
        self.grid = grid
        # A patch that does not know its place would accept a nostril on a cheek.
        self.position = nn.Parameter(0.1 * torch.randn(1, channels, grid, grid))
        self.body = _SpectralConv(channels, channels, 3)
        self.patches = nn.Conv2d(channels, outputs, 1)
        self.whole = nn.Linear(channels * grid**2, outputs)
        # The layer `whole` scores the whole image. A layer with more inputs would learn faster, so
        # its output is scaled down if it has more inputs than at a `width` of 1.
        self.whole_gain = min(1, _HEAD_CHANNELS * _PIXEL_HEAD_GRID**2 / self.whole.in_features)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for the patches, and those for the whole image.

        Their shapes are (images, outputs, grid, grid) and (images, outputs, 1, 1).
        """
        hidden = resize_antialiased(self.stem(x), (self.grid, self.grid))
        hidden = self.body(hidden.contiguous(memory_format=torch.channels_last) + self.position)
        whole = self.whole_gain * self.whole(hidden.permute(0, 2, 3, 1).flatten(1))
        patches = _PATCH_LOGIT_GAIN * self.patches(hidden).float()
        return patches, whole.float()[..., None, None]


def _pixel_head(size: Sequence[int], channels: int, width: int, outputs: int) -> _Head:
    """Return a head for images of this height and width, and with these channels."""
    hidden_channels = _HEAD_CHANNELS * width**2
    stem = _stage(channels, hidden_channels // 2, kernel=6, stride=4, width=width)
    stem += _stage(hidden_channels // 2, hidden_channels, kernel=3, stride=2, width=width)
    for side in _EXTRA_STAGE_SIDES:
        if max(size) > side:
            stem += _stage(hidden_channels, hidden_channels, kernel=3, stride=2, width=width)
    return _Head(stem, hidden_channels, _PIXEL_HEAD_GRID, outputs)


class Discriminator(nn.Module):
    """The editor's discriminator: three heads on the backbone's stages, and one on the pixels.

    The arguments are the editor's own: its images' height and width, their channels, the number of
    labels that it learns, and its size multiplier.
    """

    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int) -> None:
        super().__init__()
        hidden_channels = _HEAD_CHANNELS * width
        grid = BACKBONE_CROP_SIDE * width // 8  # the side of the backbone's second stage
        outputs = 1 + labels

        def feature_head(in_channels: int, kernel: int, stride: int, grid: int) -> _Head:
            stem = _stage(in_channels, hidden_channels, kernel=kernel, stride=stride, width=width)
            return _Head(stem, hidden_channels, grid, outputs)

        heads = [
            feature_head(64, kernel=3, stride=2, grid=grid),
            feature_head(128, kernel=1, stride=1, grid=grid),
            feature_head(256, kernel=1, stride=1, grid=grid // 2),
            _pixel_head(size, channels, width, outputs),
        ]
        self.heads = nn.ModuleList(heads)

    def forward(self, features: Sequence[Tensor], x: Tensor, levels: Tensor) -> list[Tensor]:
        """Return maps of the log-odds that images are real.

        Args:
            features: The backbone's features of a crop of the images, around the edit.
            x: The whole images.
            levels: The answers that the images have or are meant to have, as (images, labels).

        Returns:
            Eight maps: for each head in turn, a map for its patches and one for its whole input.
            So the first six maps judge the crop, and the last two judge `x`. Channel 0 of a map
            takes `levels` into account, and channel 1 does not.
        """
        # conditional = output_0 + sum over labels i of level_i * output_i
        weights = F.pad(levels.clamp(-1, 1), (1, 0), value=1.0)[..., None, None]
        head_outputs: list[Tensor] = []
        for head, inputs in zip(self.heads, [*features, _PIXEL_GAIN * x], strict=True):
            head_outputs.extend(head(inputs))
        maps = []
        for outputs in head_outputs:
            conditional = (outputs * weights).sum(1, keepdim=True)
            unconditional = outputs[:, :1]
            maps.append(torch.cat([conditional, unconditional], dim=1))
        return maps


class Surrogate(nn.Module):
    """A small network that learns a classifier's levels. Its arguments are `Discriminator`'s."""

    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int) -> None:
        super().__init__()
        self.head = _pixel_head(size, channels, width, outputs=labels)

    def forward(self, x: Tensor) -> Tensor:
        """Return the predicted levels, of shape (images, labels)."""
        patches, whole = self.head(_PIXEL_GAIN * x)
        return (patches + whole).mean((2, 3))


class DetailDiscriminator(nn.Sequential):
    """The enlarger's discriminator, for images with this many channels."""

    def __init__(self, channels: int) -> None:
        first = _stage(2 * channels, _HEAD_CHANNELS, kernel=4, stride=2, width=2)
        second = _stage(_HEAD_CHANNELS, 2 * _HEAD_CHANNELS, kernel=4, stride=2, width=2)
        super().__init__(*first, *second, nn.Conv2d(2 * _HEAD_CHANNELS, 1, 1))

    def forward(self, large: Tensor, small: Tensor) -> Tensor:  # type: ignore[override]
        """Return each patch's log-odds that the detail which `large` adds to `small` is real."""
        smooth = resize_antialiased(small, large.shape[2:])
        inputs = torch.cat([_DETAIL_GAIN * (large - smooth), smooth], dim=1)
        return _PATCH_LOGIT_GAIN * super().forward(inputs).float()


def call_frozen(network: nn.Module, *arguments: Any) -> Any:
    """Call a trainable network so that a gradient reaches its inputs, but not its weights."""
    network.requires_grad_(False)
    outputs = network(*arguments)
    network.requires_grad_(True)
    return outputs


def update_spectral_norms(network: nn.Module) -> None:
    """Take one step of power iteration in each spectrally normalised layer of a network."""
    for layer in network.modules():
        if isinstance(layer, _SpectralConv):
            layer.power_iteration()
