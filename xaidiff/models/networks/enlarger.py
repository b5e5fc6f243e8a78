"""The enlarger: a small super-resolution network that doubles an image's height and width.

xaidiff explains a classifier by editing an image. It often makes the edit at a smaller size than
the picture that it shows, and then enlarges the edit with this network. The command
`xaidiff train enlarger` trains it. The network learns only what bicubic interpolation misses, so an
untrained one is exactly bicubic.

Images are (images, channels, height, width) on the -1..1 scale. The constructor's arguments and the
layers' names are stored in checkpoints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.models.networks.unet import zero_init
from xaidiff.utils.device import fast_precision

SCALE_FACTOR = 2  # by which each side grows


def coordinates(x: Tensor) -> Tensor:
    """Return two channels for the images `x`: each pixel's row and its column, from -1 to 1."""
    height, width = x.shape[2:]
    rows = torch.linspace(-1, 1, height, device=x.device)
    columns = torch.linspace(-1, 1, width, device=x.device)
    grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))
    return grid.expand(len(x), -1, -1, -1)


def _span(is_set: Tensor, margin: int) -> slice:
    """Return the slice from the first True to the last, with a margin at both ends."""
    indices = is_set.nonzero()[:, 0].tolist()
    return slice(max(0, indices[0] - margin), indices[-1] + 1 + margin)


class Enlarger(nn.Module):
    """Residual blocks and a pixel shuffle, whose output is added to a bicubic enlargement.

    Its input also has each pixel's coordinates. Faces are cropped so that the eyes and the mouth
    are always in the same places, so the coordinates help it to tell teeth from hair.

    Args:
        size: The side, in pixels, of the inputs that it was trained on. It takes any size.
        channels: The images' channels.
        width: The channels of the hidden layers.
        blocks: The number of residual blocks.
    """

    def __init__(self, size: int, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.size = size
        self.channels = channels
        self.stem = nn.Conv2d(channels + 2, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1),
                nn.SiLU(),
                nn.Conv2d(width, width, 3, padding=1),
            )
            for _ in range(blocks)
        )
        self.head = zero_init(nn.Conv2d(width, channels * SCALE_FACTOR**2, 3, padding=1))

    def forward(self, x: Tensor, where: Tensor | None = None) -> Tensor:
        """Enlarge images. If they are crops, `where` is the same crop of their `coordinates`."""
        if where is None:
            where = coordinates(x)
        inputs = torch.cat([x, where], dim=1).contiguous(memory_format=torch.channels_last)
        hidden = self.stem(inputs)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        detail = F.pixel_shuffle(self.head(hidden), SCALE_FACTOR)
        return F.interpolate(x, scale_factor=SCALE_FACTOR, mode="bicubic") + detail

    def upscale(self, x: Tensor, needed: Tensor) -> Tensor:
        """Enlarge images with the network where it is needed, and by bicubic filter elsewhere.

        Args:
            x: The images.
            needed: A map with the images' height and width, which is above 0 where detail is
                needed. At least one pixel must be above 0. The network runs only on the bounding
                box of those pixels.
        """
        receptive_radius = 2 * len(self.blocks) + 2  # one pixel for each 3x3 convolution
        is_needed = needed.amax((0, 1)) > 0
        rows = _span(is_needed.any(dim=1), margin=receptive_radius)
        columns = _span(is_needed.any(dim=0), margin=receptive_radius)
        with fast_precision(x.device):  # bf16 where that is faster
            box = self(x[..., rows, columns], coordinates(x)[..., rows, columns])
        large = F.interpolate(x, scale_factor=SCALE_FACTOR, mode="bicubic")
        top = SCALE_FACTOR * rows.start
        left = SCALE_FACTOR * columns.start
        large[..., top : top + box.shape[2], left : left + box.shape[3]] = box
        return large
