"""Draw training batches in which a classifier's unwanted cues say nothing about the labels.

An *audit* finds what a classifier relies on. A *cue* is one such thing, which makes the classifier
give some *answer* (one of several competing classes, or yes or no to an independent label). A cue
is a `Region` of pixels such as a watermark, smooth `Shading` such as a glow, fine `Stripes`, or a
`Property` of the whole image such as blur. `repairing.repair` fine-tunes the classifier on these
batches, so that it learns to ignore the cues. Two things are done:

- **Shuffling.** Regions and stripes are copied between the real images at random. Shading and
  properties are given to all of them, in random amounts. Edits from a generative model would not
  do: the classifier would learn to tell a generated watermark from the real one. So real pixels are
  moved, and the images of every class are edited alike, so that no trace of the editing gives a
  class away.
- **Reweighting.** Rare combinations of cue and true label are drawn more often, and so are the
  images that the classifier gets wrong, as in Just Train Twice (Liu et al., 2021).

Images are (batch, channels, height, width), from -1 to 1. *Rows* are indices into an `ImageSet`,
which holds the training images in memory. Labels are *signs*: +1 for each label that holds, -1 for
each that does not, and 0 if unknown.

A cue's `is_present` tells for each image whether it has the cue. A region's `mask` is its alpha in
some images. A property's `apply` adds an amount of the property to each image. The audit measured
how much more of the property the images with the cue's answer have than the other images. That
difference is an amount of 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from xaidiff.auditing.folder import predict_all
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.regions import REGIONS, Region
from xaidiff.auditing.reasons.shading import Shading
from xaidiff.auditing.reasons.stripes import Stripes
from xaidiff.auditing.reasons.trials import Answer, Cue
from xaidiff.explainer import Explainer
from xaidiff.repairing.tuning import BatchSampler

# (a batch, perhaps changed by an earlier shuffle; its rows; a generator) -> the shuffled batch
Shuffle = Callable[[Tensor, Tensor, Generator], Tensor]


@dataclass(frozen=True)
class PropertyShuffleConfig:
    """How much of a property is added at random, once every image has it."""

    # The largest amount, as a multiple of the difference that the audit measured.
    max_extra_amount: float = 2
    # The images are first shifted by up to this many pixels, so that the blocks of a new JPEG
    # compression do not line up with the blocks that an image has already.
    max_shift: int = 2


PROPERTY_SHUFFLE = PropertyShuffleConfig()


@dataclass(frozen=True)
class ShadingShuffleConfig:
    """How much shading an image gets. An amount of 1 is the strength that the audit fitted."""

    # Every image is brought to a random amount between these. The range reaches beyond 0 and 1, so
    # that it drowns the errors of the fitted shape and of its detector.
    min_amount: float = -0.5
    max_amount: float = 1.5


SHADING_SHUFFLE = ShadingShuffleConfig()


class UnwantedCue(NamedTuple):
    """A cue to ignore, with the answer that it makes the classifier give."""

    cue: Cue
    answer: Answer


def make_batch_sampler(
    explainer: Explainer,
    images: ImageSet,
    true_signs: Tensor,
    unwanted: Sequence[UnwantedCue],
    batch_size: int,
) -> BatchSampler:
    """Return a function that draws a batch with shuffled cues, and the signs to train on.

    `explainer` holds the classifier as it is before the repair.
    """
    shuffles: list[Shuffle] = []
    regions = [cue for cue, _ in unwanted if isinstance(cue, Region)]
    if regions:
        shuffles.append(RegionShuffle(regions, images))
    for cue, _ in unwanted:
        if isinstance(cue, Property):
            shuffles.append(PropertyShuffle(cue, images))
        elif isinstance(cue, Shading):
            shuffles.append(ShadingShuffle(cue, images))
        elif isinstance(cue, Stripes):
            shuffles.append(StripesShuffle(cue, images))

    predictions = predict_all(explainer, images)
    weights = _sampling_weights(images, true_signs, predictions, unwanted)
    # Where a true label is unknown, the classifier is trained to keep its own prediction.
    target_signs = torch.where(true_signs != 0, true_signs, predictions)

    def draw_batch(generator: Generator) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(weights, batch_size, replacement=True, generator=generator)
        batch = images[rows]
        for shuffle in shuffles:
            batch = shuffle(batch, rows, generator)
        return batch, target_signs[rows]

    return draw_batch


def _sampling_weights(
    images: ImageSet, true_signs: Tensor, predictions: Tensor, unwanted: Sequence[UnwantedCue]
) -> Tensor:
    """Return each image's sampling weight, which is 1 / sqrt(the size of the image's group).

    Images are grouped by whether they have each cue, whether each cue's answer is true of them, and
    whether the classifier gets them wrong. Mistakes matter where every image has the region, as
    every face has eyes. The region's presence then separates no images, and only the classifier's
    mistakes reveal the images in which it misleads. The square root keeps a tiny group from being
    drawn so often that it is learned by heart.
    """
    traits = []
    for cue, answer in unwanted:
        traits.append(cue.is_present(images))
        traits.append(answer.matches(true_signs))
    is_mistake = (predictions == -true_signs).any(1)
    traits.append(is_mistake)
    _, groups, sizes = torch.stack(traits, 1).unique(dim=0, return_inverse=True, return_counts=True)
    return sizes[groups].rsqrt()


class RegionShuffle:
    """A `Shuffle` that replaces some regions with pixels from other images.

    The regions move together, as their union, since one cue can be spread over several.
    """

    def __init__(self, regions: Sequence[Region], images: ImageSet) -> None:
        self._images = images
        mask_batches = []
        for rows in images.batch_rows():
            union = torch.stack([region.mask(images, rows) for region in regions]).amax(0)
            mask_batches.append((255 * union).round().byte())
        self._masks = torch.cat(mask_batches)  # as bytes, to save memory

        areas = self._masks.flatten(1).sum(1) / (255 * self._masks[0].numel())
        # The mean area, weighted by area, so that images without the region do not count.
        typical_area = areas.square().sum() / areas.sum().clamp(min=1e-9)
        # A small region is a *mark*, such as a logo. `small_area` is a share of the image.
        self._is_small_mark = bool(typical_area <= REGIONS.small_area)
        # An image counts as having the region unless the region is far smaller there than usual.
        self._has_region = areas >= typical_area / REGIONS.presence_ratio
        self._rows_with_region = self._has_region.nonzero()[:, 0]

    def __call__(self, batch: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        # A donor is a random image that supplies pixels or a mask to an image of the batch.
        shape = (2, len(batch))
        mark_donors, cover_donors = torch.randint(len(self._images), shape, generator=generator)
        choices = torch.randint(len(self._rows_with_region), shape, generator=generator)
        scene_donors, mask_donors = self._rows_with_region[choices]

        # Pixels are pasted into an image without the region too, under a donor's mask. Otherwise
        # the traces of pasting would give the class away.
        lacks_region = ~self._has_region[rows].view(-1, 1, 1, 1)
        alpha = self._masks[rows].maximum(self._masks[mask_donors] * lacks_region) / 255

        if self._is_small_mark:
            # Cover the image's own mark. Then paste in a random image's mark, if that image has
            # one.
            covered = batch.lerp(self._images[cover_donors], alpha)
            return covered.lerp(self._images[mark_donors], self._masks[mark_donors] / 255)

        # A large region is a scene around a subject. It is replaced with a donor's scene, in which
        # the donor's own subject is filled in with that scene's mean colour.
        donors = self._images[scene_donors]
        scene_mask = self._masks[scene_donors] / 255
        scene_area = scene_mask.sum((2, 3), keepdim=True)
        mean_colour = (donors * scene_mask).sum((2, 3), keepdim=True) / scene_area
        empty_scene = mean_colour.expand_as(batch).lerp(donors, scene_mask)
        return batch.lerp(empty_scene, alpha)


class PropertyShuffle:
    """A `Shuffle` that gives a property to every image, and then a random amount more.

    It can only add, because blur and JPEG compression cannot be undone.
    """

    def __init__(self, cue: Property, images: ImageSet) -> None:
        self._cue = cue
        self._lacks_property = ~cue.is_present(images)

    def __call__(self, batch: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        batch = self._cue.apply(batch, self._lacks_property[rows].float())

        max_shift = PROPERTY_SHUFFLE.max_shift
        shift = torch.randint(-max_shift, max_shift + 1, (2,), generator=generator).tolist()
        # The edit that adds the property runs at amount * cue.strength, on a scale from 0 to 1.
        max_amount = min(PROPERTY_SHUFFLE.max_extra_amount, 1 / self._cue.strength)
        amounts = max_amount * torch.rand(len(batch), generator=generator)
        return self._cue.apply(batch.roll(shift, dims=(2, 3)), amounts)


class ShadingShuffle:
    """A `Shuffle` that brings every image to a random amount of some shading."""

    def __init__(self, cue: Shading, images: ImageSet) -> None:
        self._cue = cue
        self._has_shading = cue.is_present(images)

    def __call__(self, batch: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        wanted = torch.empty(len(batch)).uniform_(
            SHADING_SHUFFLE.min_amount, SHADING_SHUFFLE.max_amount, generator=generator
        )
        return self._cue.apply(batch, wanted - self._has_shading[rows].float())


class StripesShuffle:
    """A `Shuffle` that gives every image a random image's stripes, or its lack of them."""

    def __init__(self, cue: Stripes, images: ImageSet) -> None:
        self._cue = cue
        self._images = images

    def __call__(self, batch: Tensor, rows: Tensor, generator: Generator) -> Tensor:
        donors = torch.randint(len(self._images), (len(batch),), generator=generator)
        return self._cue.transfer(batch, self._images[donors])
