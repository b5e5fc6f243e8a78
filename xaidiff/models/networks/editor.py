"""The editor: one pass from a photo and a target to an edit. docs/method.md describes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.images.resizing import resample, stretch
from xaidiff.models.networks.unet import EMBEDDING, Block, normalise, zeroed

LARGEST_SIDE = 256
LOWEST_LEVEL = -0.6  # of an ask: the label has begun to show, and is not yet given
STYLES = 4  # numbers that choose among the edits that would do
_WIDTHS = (128, 64, 32, 24)  # at about 8, 16, 32 and 64 cells a side
_COARSEST = 10  # cells a side, at most
_PLACES = 16  # maps that a target lays over the coarsest cells
_STYLE_NOISE = 0.7
_NOTCHED_FROM, _NOTCH = 128, 1.5  # pixels; in a smaller image, true detail is often one pixel wide
_QUICKER = 8  # so that a fixed pattern, such as a watermark, is learned within minutes


class EditRequest(NamedTuple):
    """One row an image. A column of `signs` and `levels` is one of the editor's labels."""

    signs: Tensor  # +1 to turn a label on, -1 to turn it off, 0 to leave it
    levels: Tensor  # how far: 0 is the decision boundary, and 1 a typical image beyond it
    style: Tensor  # (rows, STYLES), standard normal
    grain: Tensor  # (rows, 1, height, width), standard normal


class Layers(NamedTuple):
    """An edit, at the photo's size. A tint keeps the texture under it, and paint replaces it."""

    gain: Tensor
    offset: Tensor
    paint: Tensor
    opacity: Tensor

    def over(self, x: Tensor) -> Tensor:
        tinted = torch.addcmul(x + self.offset, self.gain, x + 1)
        return tinted + self.opacity * (self.paint - tinted)


def _notch(side: int) -> Tensor:
    """A filter that takes out what alternates from pixel to pixel, and keeps the rest."""
    line = torch.arange(side)
    signs, gaps = 1 - 2 * (line % 2), line - line[:, None]
    near = (-(gaps**2) / (2 * _NOTCH**2)).softmax(1) * (gaps.abs() < 5 * _NOTCH)
    return torch.eye(side) - signs[:, None] * near * signs


def _blocks(width: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(Block(width, attend=False) for _ in range(count))


class _Level(nn.Module):
    """One resolution of a U-Net, with every coarser one inside it."""

    def __init__(self, depth: int, cells: Sequence[int], scale: int) -> None:
        super().__init__()
        width = scale * _WIDTHS[depth]
        self.position = nn.Parameter(torch.zeros(1, width, *cells))
        self.inner = _Level(depth - 1, [side // 2 for side in cells], scale) if depth else None
        if depth:
            self.down = nn.Conv2d(width, scale * _WIDTHS[depth - 1], 3, stride=2, padding=1)
            self.up = nn.Conv2d(scale * _WIDTHS[depth - 1], width, 1)
        else:
            self.places = nn.Linear(EMBEDDING, _PLACES * math.prod(cells))
            self.placed = nn.Conv2d(_PLACES, width, 1)
        self.before = Block(width, attend=not depth) if depth < 2 else None
        self.after = Block(width, attend=False)
        self.further = _blocks(width, scale - 1 if depth else 0)

    def forward(self, h: Tensor, target: Tensor) -> Tensor:
        h = h + self.position
        if self.inner is None:
            places = self.places(target).view(len(h), *h.shape[2:], -1).permute(0, 3, 1, 2)
            h = h + self.placed(places)
        if self.before is not None:
            h = self.before(h, target)
        if self.inner is not None:
            inner = self.inner(self.down(F.silu(h)), target)
            h = h + F.interpolate(self.up(inner), scale_factor=2)
        for block in (self.after, *self.further):
            h = block(h, target)
        return h


class Editor(nn.Module):
    """A U-Net on cells of 4x4 pixels, under a thin layer that draws single pixels."""

    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int = 1) -> None:
        """A `width` of 2 doubles every layer's channels, and adds blocks at the finer levels."""
        super().__init__()
        self.size, self.channels = (size[0], size[1]), channels
        depth = max(0, math.ceil(math.log2(max(size) / 4 / _COARSEST)))
        self.padded = [-(-side // (4 << depth)) * (4 << depth) for side in size]
        scale, width = width, width * _WIDTHS[depth]
        thin = max(16 * scale, width // 2)
        self.targets = nn.Parameter(torch.randn(4 * labels, EMBEDDING))
        self.styles = nn.Linear(STYLES, EMBEDDING, bias=False)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU())
        self.stem = nn.Conv2d(channels, width, 6, stride=4, padding=1)
        self.body = _Level(depth, [side // 4 for side in self.padded], scale)
        self.modulation = zeroed(nn.Linear(EMBEDDING, width + thin))
        self.tint = zeroed(nn.Conv2d(width, 2 * channels, 1))
        self.up = nn.Conv2d(width, thin, 1)
        self.pixels = nn.Conv2d(channels + 1, thin, 4, stride=2, padding=1)
        self.position = nn.Parameter(torch.zeros(1, thin, *(side // 2 for side in self.padded)))
        self.further = _blocks(thin, scale - 1)
        self.fine = nn.Conv2d(thin, thin + 8, 3, padding=1)
        # What a cell's four pixels share is drawn apart from how they differ. The difference
        # starts at zero, or a grid pattern would be there from the start.
        self.shared = zeroed(nn.Conv2d(thin + 8, channels + 1, 1))
        self.apart = zeroed(nn.Linear(thin + 8, 4 * (2 * channels + 1)))
        self.rows: Tensor
        self.columns: Tensor
        for name, side in zip(("rows", "columns"), self.padded, strict=True):
            self.register_buffer(name, _notch(side), persistent=False)
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, 16, 4, stride=4),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, STYLES),
            nn.Tanh(),
        )

    def forward(self, x: Tensor, ask: EditRequest, toward: Tensor | None = None) -> Layers:
        """In training, an edit may be told a little of the image that it should give.

        That gives the styles a meaning, as in a conditional VAE, so seeds give different edits.
        """
        style = ask.style
        if toward is not None:
            style = self.encoder(8 * stretch(toward - x, (16, 16))) + _STYLE_NOISE * style
        sides = torch.cat([ask.signs > 0, ask.signs < 0], dim=1).float()
        wanted = torch.cat([sides, sides * (ask.levels.repeat(1, 2) - 1)], dim=1)
        target = self.embed(wanted @ self.targets + self.styles(style))
        (height, width), (rows, columns) = self.size, self.padded
        given = F.pad(
            torch.cat([2 * x, 0.3 * ask.grain], 1), (0, columns - width, 0, rows - height)
        )
        given = given.contiguous(memory_format=torch.channels_last)
        scales = 1 + self.modulation(target)[..., None, None]
        coarse, fine = scales.split([self.up.in_channels, self.up.out_channels], dim=1)
        h = normalise(self.body(self.stem(given[:, :-1]), target)) * coarse
        gain, offset = stretch(0.2 * self.tint(h).float(), (rows, columns)).chunk(2, dim=1)
        h = F.interpolate(self.up(h), scale_factor=2) + self.pixels(given) * fine
        # Only real photos teach the fixed pattern: a critic would stamp a texture there.
        h = h + _QUICKER * (self.position.detach() if toward is None else self.position)
        for block in self.further:
            h = block(h, target)
        h = F.leaky_relu(self.fine(F.leaky_relu(h, 0.2)), 0.2)
        # This product has its channels first, and the copy is much quicker than `pixel_shuffle`.
        weight, bias = self.apart.parameters()
        apart = torch.baddbmm(bias[:, None], weight.expand(len(x), -1, -1), h.flatten(2))
        apart = apart.view(len(x), -1, 2, 2, *h.shape[2:]).permute(0, 1, 4, 2, 5, 3)
        apart = apart.reshape(len(x), -1, rows, columns).float()
        if max(self.size) >= _NOTCHED_FROM:  # or the cells leave a grid
            apart = self.rows @ apart @ self.columns.T
        detail, drawn = apart.split([self.channels, self.channels + 1], dim=1)
        drawn = drawn + stretch(self.shared(h).float(), (rows, columns))
        paint, opacity = drawn.split([self.channels, 1], dim=1)
        layers = gain, offset + 0.2 * detail, paint, (4 * opacity - 3).sigmoid()
        return Layers(*(layer[..., :height, :width] for layer in layers))


@dataclass(frozen=True)
class FittedEditor:
    network: Editor
    columns: list[int]  # the classifier's labels that it has learned
    typical: float = math.inf  # the median log-odds of the answer that is given least surely
    typicals: Sequence[Sequence[float]] = ()  # of each column's yes, and of its no

    @classmethod
    def of(cls, network: Editor, header: Mapping[str, Any]) -> Self:
        stated = {key: header[key] for key in ("typical", "typicals") if key in header}
        return cls(network, header["columns"], **stated)

    @property
    def size(self) -> tuple[int, int]:
        return self.network.size

    def typical_for(self, signs: Tensor, multilabel: bool) -> float:
        """The lowest among the answers that `signs` name. Classes share one figure."""
        if not (multilabel and self.typicals):
            return self.typical
        named = torch.stack([signs > 0, signs < 0])[:, self.columns].cpu()
        return min(torch.tensor(self.typicals)[named].tolist(), default=math.inf)

    def edited(self, x: Tensor, ask: EditRequest) -> Tensor:
        """Images of another size keep their own detail wherever the layers let it through."""
        layers = self.network(resample(x, self.size), ask)
        return Layers(*(stretch(layer, x.shape[2:]) for layer in layers)).over(x).clamp(-1, 1)
