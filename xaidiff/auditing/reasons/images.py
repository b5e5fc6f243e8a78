"""Hold a set of real images in memory, and divide them into recurring parts.

An *audit* looks for what a classifier relies on by moving pieces between real images. A *part* is a
piece whose position differs from image to image: an eye, a ball, the sky. To find parts without
labels, each patch of an image is described by the features of a frozen, pretrained ResNet-18 (the
*backbone*), and the patches of many images are clustered with k-means. A patch belongs to the
cluster with the nearest *centre*. `auditing.reasons.regions` defines each part as one cluster, or a
group of clusters.
"""

import functools
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor

from xaidiff.images.pixels import from_uint8
from xaidiff.images.resizing import resize_antialiased
from xaidiff.models.networks.discriminator import Backbone
from xaidiff.utils.device import fast_precision
from xaidiff.utils.progress import progress

_BATCH_SIZE = 16


@dataclass(frozen=True)
class PatchClusteringConfig:
    """How patches are described and clustered."""

    # The side, in pixels, to which images are resized for the backbone. A patch is 8 by 8 pixels of
    # the resized image.
    input_side: int = 168
    # The number of clusters.
    clusters: int = 24
    # The most images from which patches are taken.
    max_images: int = 128
    # The most patches that are clustered.
    max_patches: int = 16_000
    # How many of those patches the k-means++ initialisation looks at.
    initialisation_patches: int = 2000
    # The iterations of k-means.
    iterations: int = 20


PATCH_CLUSTERING = PatchClusteringConfig()


@functools.cache
def load_backbone() -> Backbone:
    """Load the pretrained network, once. An `InputError` says if it cannot be downloaded."""
    return Backbone()


@torch.no_grad()
def _patch_features(pixels: Tensor) -> Tensor:
    """Return the patches' features for uint8 images, as (images, rows, columns, features).

    A patch's vector joins two of the backbone's stages, each scaled to unit length. The second
    stage has the finer detail, and the third says more about what is shown.
    """
    side = PATCH_CLUSTERING.input_side
    images = resize_antialiased(from_uint8(pixels), (side, side)).expand(-1, 3, -1, -1)
    with fast_precision(images.device):  # bfloat16 where that is faster
        _, second_stage, third_stage = (stage.float() for stage in load_backbone()(images))
    local = F.avg_pool2d(second_stage, kernel_size=3, stride=1, padding=1, count_include_pad=False)
    semantic = resize_antialiased(third_stage, second_stage.shape[2:])
    return torch.cat([F.normalize(local), F.normalize(semantic)], dim=1).permute(0, 2, 3, 1)


def part_centres(pixels: Tensor) -> Tensor:
    """Cluster the patches of uint8 images, and return the (clusters, features) centres."""
    config = PATCH_CLUSTERING
    batches = pixels[: config.max_images].split(_BATCH_SIZE)
    patches = torch.cat([_patch_features(batch).flatten(0, 2) for batch in batches])
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    patches = patches[order[: config.max_patches]]

    # A flat background repeats one patch many times, so the initialisation sees distinct ones only.
    distinct = patches[: config.initialisation_patches].unique(dim=0).numpy()
    cluster_count = min(config.clusters, len(distinct))
    initial_centres, _ = kmeans2(distinct, cluster_count, iter=1, minit="++", rng=0)
    centres, _ = kmeans2(patches.numpy(), initial_centres, iter=config.iterations, minit="matrix")
    return torch.from_numpy(centres)


@dataclass
class ImageSet:
    """Images of one size, kept as bytes. Indexing gives images as floats from -1 to 1."""

    pixels: Tensor  # uint8 (images, channels, height, width)
    _clusters_by_centres: dict[bytes, Tensor] = field(default_factory=dict)  # for patch_clusters

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return from_uint8(self.pixels[rows])

    def batch_rows(self) -> tuple[Tensor, ...]:
        """Return the indices of all the images, split into batches."""
        return torch.arange(len(self)).split(_BATCH_SIZE)

    def patch_clusters(self, centres: Tensor) -> Tensor:
        """Return the index of each patch's nearest centre, as (images, 1, rows, columns)."""
        key = centres.numpy().tobytes()
        if key not in self._clusters_by_centres:
            batches = progress(self.pixels.split(_BATCH_SIZE), "Finding parts")
            nearest = [torch.cdist(_patch_features(batch), centres).argmin(3) for batch in batches]
            self._clusters_by_centres[key] = torch.cat(nearest)[:, None]
        return self._clusters_by_centres[key]
