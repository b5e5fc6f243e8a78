"""A super-resolution network that doubles an image's side."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.utils.device import fast_precision

FACTOR = 2


def coordinates(x: Tensor) -> Tensor:
    """Two channels with each pixel's row and column, from -1 to 1."""
    rows, columns = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")).expand(len(x), -1, -1, -1)


class Enlarger(nn.Module):
    """Residual blocks and a pixel shuffle, which learn what bicubic interpolation misses.

    It is told where each pixel lies: in aligned images, that tells teeth from hair.
    """

    def __init__(self, size: int, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.size, self.channels = size, channels  # of the inputs that it learned from
        self.stem = nn.Conv2d(channels + 2, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1),
                nn.SiLU(),
                nn.Conv2d(width, width, 3, padding=1),
            )
            for _ in range(blocks)
        )
        self.head = nn.Conv2d(width, channels * FACTOR**2, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, where: Tensor | None = None) -> Tensor:
        """`where` holds the `coordinates` of a patch in its whole image."""
        h = torch.cat([x, coordinates(x) if where is None else where], dim=1)
        h = self.stem(h.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            h = h + block(h)
        detail = F.pixel_shuffle(self.head(h), FACTOR)
        return F.interpolate(x, scale_factor=FACTOR, mode="bicubic") + detail

    def doubled(self, x: Tensor, needed: Tensor) -> Tensor:
        """The network sees only the box around where it is `needed`, and the rest is bicubic."""
        reach, used = 2 * len(self.blocks) + 2, needed.amax((0, 1)) > 0
        lines = (used.any(dim).nonzero()[:, 0].tolist() for dim in (1, 0))
        rows, columns = (slice(max(0, at[0] - reach), at[-1] + 1 + reach) for at in lines)
        with fast_precision(x.device):
            part = self(x[..., rows, columns], coordinates(x)[..., rows, columns])
        large = F.interpolate(x, scale_factor=FACTOR, mode="bicubic")
        top, left = FACTOR * rows.start, FACTOR * columns.start
        large[..., top : top + part.shape[2], left : left + part.shape[3]] = part
        return large
