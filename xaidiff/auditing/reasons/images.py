"""Real images in memory, and the part that each of their patches belongs to."""

import functools
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor

from xaidiff.images.pixels import from_bytes
from xaidiff.images.resizing import stretch
from xaidiff.models.networks.discriminator import Backbone
from xaidiff.utils.device import fast_precision
from xaidiff.utils.progress import progress

BATCH = 16
_SIDE = 168  # at which the feature network sees an image; a patch has 8 of those pixels
_PARTS, _CLUSTERED_IMAGES, _CLUSTERED_PATCHES = 24, 128, 16_000

backbone = functools.cache(Backbone)


@torch.no_grad()
def _features(pixels: Tensor) -> Tensor:
    """(images, rows, columns, features). The second stage has the detail, the third the meaning."""
    x = stretch(from_bytes(pixels), (_SIDE, _SIDE)).expand(-1, 3, -1, -1)
    with fast_precision(x.device):
        _, fine, deep = (stage.float() for stage in backbone()(x))
    stages = F.avg_pool2d(fine, 3, 1, 1, count_include_pad=False), stretch(deep, fine.shape[2:])
    return torch.cat([F.normalize(stage) for stage in stages], 1).permute(0, 2, 3, 1)


def part_centres(pixels: Tensor) -> Tensor:
    """By k-means of the patches' features."""
    batches = pixels[:_CLUSTERED_IMAGES].split(BATCH)
    patches = torch.cat([_features(batch).flatten(0, 2) for batch in batches])
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    patches = patches[order[:_CLUSTERED_PATCHES]]
    distinct = patches[:2000].unique(dim=0).numpy()  # a flat background repeats one patch
    start = kmeans2(distinct, min(_PARTS, len(distinct)), 1, minit="++", rng=0)[0]
    return torch.from_numpy(kmeans2(patches.numpy(), start, 20, minit="matrix")[0])


@dataclass
class Images:
    pixels: Tensor  # uint8
    _parts: dict[bytes, Tensor] = field(default_factory=dict)  # by their centres

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return from_bytes(self.pixels[rows])

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(len(self)).split(BATCH)

    def parts(self, centres: Tensor) -> Tensor:
        """Each patch's nearest centre: (images, 1, rows, columns)."""
        key = centres.numpy().tobytes()
        if key not in self._parts:
            batches = progress(self.pixels.split(BATCH), "Finding parts")
            nearest = [torch.cdist(_features(each), centres).argmin(3) for each in batches]
            self._parts[key] = torch.cat(nearest)[:, None]
        return self._parts[key]
