"""The U-Net of xaidiff's own diffusion models, and the layers that its other networks share.

xaidiff steers a diffusion model with a classifier's gradient, which passes back through this
network at every denoising step. Users also train the network on a laptop's CPU. So it is much
leaner than the usual diffusion U-Net:

- It works on *cells* of several pixels, which are folded into the channels.
- Its skip connections add, and do not concatenate.
- Only the coarsest resolution has attention.

The function `denoise` in `edm.py` turns it into a denoiser, by scaling its input and output as in
Karras et al. (2022). Tensors are (images, channels, height, width), and a `width` argument is a
number of channels. The arguments of `LeanUNet` and the names of all layers are stored in
checkpoints.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Module)

# The length of the vector that conditions each block. In `LeanUNet` it encodes the noise level.
EMBEDDING_SIZE = 96
_FREQUENCY_COUNT = 16  # of the sines and cosines that encode the noise level
_CHANNELS_PER_HEAD = 32  # in attention


def normalise_channels(x: Tensor) -> Tensor:
    """Apply layer normalisation to each position's channels, so no statistic crosses the image."""
    channels_last = x.permute(0, 2, 3, 1)
    return F.layer_norm(channels_last, x.shape[1:2]).permute(0, 3, 1, 2)


def zero_init(layer: Layer) -> Layer:
    """Set a layer's parameters to zero and return it, so that it starts by adding nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _Attention(nn.Module):
    """Residual multi-head self-attention among all positions of a feature map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // _CHANNELS_PER_HEAD)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = zero_init(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, rows, columns = x.shape
        tokens = normalise_channels(x).permute(0, 2, 3, 1).reshape(batch, rows * columns, channels)
        projections = self.qkv(tokens).view(batch, rows * columns, 3, self.heads, -1)
        query, key, value = projections.permute(2, 0, 3, 1, 4)  # (batch, heads, tokens, channels)
        if self.training and x.is_cpu:  # where the fused kernel's backward pass is slow
            weights = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)
            attended = weights @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        attended = attended.transpose(1, 2).reshape(batch, rows, columns, channels)
        return x + self.out(attended).permute(0, 3, 1, 2)


class Block(nn.Module):
    """A residual block of two convolutions, whose input an embedding scales and shifts.

    Args:
        width: The number of channels.
        attend: Whether self-attention follows the convolutions.
    """

    def __init__(self, width: int, attend: bool) -> None:
        super().__init__()
        self.modulation = zero_init(nn.Linear(EMBEDDING_SIZE, 2 * width))
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = zero_init(nn.Conv2d(width, width, 3, padding=1, bias=False))
        self.attention = _Attention(width) if attend else nn.Identity()

    def reinitialise(self, generator: torch.Generator) -> None:
        """Give all but the attention new initial weights, in place. Gradients must be off.

        Training does this to a dead block, which adds almost nothing to its input.
        """
        for layer in (self.modulation, self.first, self.second):
            zero_init(layer)
        weight = torch.empty(self.first.weight.shape)
        nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)  # as `Conv2d` does
        self.first.weight.copy_(weight)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[:, :, None, None].chunk(2, dim=1)
        # shift + normalised * (1 + scale)
        modulated = torch.addcmul(shift, normalise_channels(x), 1 + scale)
        residual = self.second(F.silu(self.first(modulated)))
        return self.attention(x + residual)


class _Level(nn.Module):
    """One resolution of the U-Net, with all coarser ones nested inside it as `inner`.

    Half of its blocks come `before` the inner level and half `after`. The coarsest level has all of
    them before, and attention in every other one.

    Args:
        widths: The channels at this level and at each coarser one.
        blocks: The number of residual blocks at each of those levels.
    """

    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        width = widths[0]
        is_coarsest = len(widths) == 1
        blocks_before = blocks[0] if is_coarsest else blocks[0] // 2
        blocks_after = blocks[0] - blocks_before
        self.before = nn.ModuleList(
            Block(width, attend=is_coarsest and index % 2 == 0) for index in range(blocks_before)
        )
        self.after = nn.ModuleList(Block(width, attend=False) for _ in range(blocks_after))
        self.inner = None if is_coarsest else _Level(widths[1:], blocks[1:])
        if not is_coarsest:
            self.down = nn.Conv2d(width, widths[1], 2, stride=2)
            self.up = nn.Conv2d(widths[1], 4 * width, 1)  # for a 2x2 pixel shuffle

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self.before:
            x = block(x, embedding)
        if self.inner is not None:
            coarse = self.inner(self.down(x), embedding)
            x = x + F.pixel_shuffle(self.up(coarse), 2)
        for block in self.after:
            x = block(x, embedding)
        return x


class LeanUNet(nn.Module):
    """The network F in equation 7 of Karras et al. (2022), for square images of one size.

    Args:
        size: The images' side, in pixels.
        channels: The images' channels.
        widths: The channels at each resolution, from the finest. Each resolution has half the side
            of the one before it.
        blocks: The number of residual blocks at each resolution.
        patch: The side of a cell, in pixels. It divides the cost by `patch` squared.
        direct: Whether the network also returns a direct estimate of the clean image. Its usual
            output is a residual, which `edm.denoise` mixes with the noisy image. One more channel
            then says where `edm.denoise` should prefer the direct estimate to that mix.
    """

    def __init__(
        self,
        size: int,
        channels: int,
        widths: Sequence[int],
        blocks: Sequence[int],
        patch: int,
        direct: bool = False,
    ) -> None:
        super().__init__()
        self.patch = patch
        # They are computed once, here, since MPS has no logspace.
        self.frequencies: Tensor
        frequencies = torch.logspace(-0.5, 0.8, _FREQUENCY_COUNT) * math.pi
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.embed = nn.Sequential(
            nn.Linear(2 * _FREQUENCY_COUNT, EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE),
            nn.SiLU(),
        )
        cells_per_side = size // patch
        self.stem = nn.Conv2d(channels * patch**2, widths[0], 3, padding=1)
        self.position = nn.Parameter(torch.zeros(1, widths[0], cells_per_side, cells_per_side))
        self.body = _Level(widths, blocks)
        self.gain = zero_init(nn.Linear(EMBEDDING_SIZE, widths[0]))
        output_channels = 2 * channels + 1 if direct else channels
        self.head = zero_init(nn.Conv2d(widths[0], output_channels * patch**2, 3, padding=1))

    def forward(self, x: Tensor, noise_level: Tensor) -> Tensor:
        """Return F(x; noise_level), where `noise_level` has one value for each image.

        It is log(sigma) / 4, where sigma is the standard deviation of the image's noise.
        """
        angles = noise_level[:, None] * self.frequencies
        embedding = self.embed(torch.cat([angles.sin(), angles.cos()], dim=1))
        cells = F.pixel_unshuffle(x, self.patch).contiguous(memory_format=torch.channels_last)
        hidden = self.body(self.stem(cells) + self.position, embedding)
        hidden = normalise_channels(hidden) * (1 + self.gain(embedding)[:, :, None, None])
        return F.pixel_shuffle(self.head(hidden), self.patch)
