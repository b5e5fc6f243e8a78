"""A U-Net lean enough to train and to differentiate through on a laptop's CPU."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FREQUENCIES = 16
EMBEDDING = 96
_HEAD_WIDTH = 32


def normalise(x: Tensor) -> Tensor:
    """Normalise each position over its channels, so no statistic crosses the image."""
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // _HEAD_WIDTH)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        tokens = normalise(x).permute(0, 2, 3, 1).reshape(n, h * w, c)
        q, k, v = self.qkv(tokens).view(n, h * w, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if self.training and x.is_cpu:  # where the fused kernel's backward pass is slow
            mixed = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v)
        mixed = mixed.transpose(1, 2).reshape(n, h, w, c)
        return x + self.out(mixed).permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, width: int, attend: bool) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(EMBEDDING, 2 * width))
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = zeroed(nn.Conv2d(width, width, 3, padding=1, bias=False))
        self.attention = _Attention(width) if attend else nn.Identity()

    def restart(self, generator: torch.Generator) -> None:
        """Untrain the convolutions, in place. The attention keeps what it has learned."""
        for layer in (self.modulation, self.first, self.second):
            zeroed(layer)
        weight = torch.empty(self.first.weight.shape)
        self.first.weight.copy_(nn.init.kaiming_uniform_(weight, math.sqrt(5), generator=generator))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[:, :, None, None].chunk(2, dim=1)
        h = self.first(torch.addcmul(shift, normalise(x), 1 + scale))
        return self.attention(x + self.second(F.silu(h)))


class _Level(nn.Module):
    """One resolution of the U-Net, with every coarser one inside it."""

    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        width, count = widths[0], blocks[0]
        coarsest = len(widths) == 1
        before = count if coarsest else count // 2
        self.before = nn.ModuleList(Block(width, coarsest and i % 2 == 0) for i in range(before))
        self.after = nn.ModuleList(Block(width, False) for _ in range(count - before))
        self.inner = None if coarsest else _Level(widths[1:], blocks[1:])
        if not coarsest:
            self.down = nn.Conv2d(width, widths[1], 2, stride=2)
            self.up = nn.Conv2d(widths[1], 4 * width, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self.before:
            x = block(x, embedding)
        if self.inner is not None:
            x = x + F.pixel_shuffle(self.up(self.inner(self.down(x), embedding)), 2)
        for block in self.after:
            x = block(x, embedding)
        return x


class LeanUNet(nn.Module):
    """The network F of Karras et al. (2022), equation 7.

    It works on `patch` x `patch` cells, which divides the cost by `patch` squared. `blocks`
    counts the residual blocks at each width; only the coarsest level has attention. With
    `direct`, it also outputs a clean image and a gate for it (see `edm.denoise`).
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
        self.frequencies: Tensor
        frequencies = torch.logspace(-0.5, 0.8, _FREQUENCIES) * math.pi  # MPS has no logspace
        self.register_buffer("frequencies", frequencies, persistent=False)
        cells, depth = size // patch, channels * patch**2
        self.embed = nn.Sequential(
            nn.Linear(2 * _FREQUENCIES, EMBEDDING),
            nn.SiLU(),
            nn.Linear(EMBEDDING, EMBEDDING),
            nn.SiLU(),
        )
        self.stem = nn.Conv2d(depth, widths[0], 3, padding=1)
        self.position = nn.Parameter(torch.zeros(1, widths[0], cells, cells))
        self.body = _Level(widths, blocks)
        self.gain = zeroed(nn.Linear(EMBEDDING, widths[0]))
        outputs = 2 * depth + patch**2 if direct else depth
        self.head = zeroed(nn.Conv2d(widths[0], outputs, 3, padding=1))

    def forward(self, x: Tensor, noise_level: Tensor) -> Tensor:
        angles = noise_level[:, None] * self.frequencies
        embedding = self.embed(torch.cat([angles.sin(), angles.cos()], dim=1))
        h = F.pixel_unshuffle(x, self.patch).contiguous(memory_format=torch.channels_last)
        h = self.body(self.stem(h) + self.position, embedding)
        h = normalise(h) * (1 + self.gain(embedding)[:, :, None, None])
        return F.pixel_shuffle(self.head(h), self.patch)
