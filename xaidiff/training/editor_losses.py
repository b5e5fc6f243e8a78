"""The terms of the editor's loss that are plain functions of tensors.

The editor is a network that edits an image until a classifier changes its prediction.
`training.editor` runs the networks, and adds these terms up. The editor returns its edit as
`EditLayers`: a colour adjustment (`gain` and `offset`), which keeps the image's texture, and over
that the *paint*: a layer of new `colour`, with the opacity `alpha`:

    adjusted = image + offset + gain * (image + 1)
    edited   = adjusted + alpha * (colour - adjusted)

Images are (batch, channels, height, width), from -1 to 1. Masks have one channel, and are resized
to fit whatever they weight. All weights are relative to that of the GAN loss, which is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL
from xaidiff.images.resizing import resize_antialiased
from xaidiff.models.networks.editor import EditLayers
from xaidiff.utils.device import fast_precision


@dataclass(frozen=True)
class ClosenessLossConfig:
    """The cost of changing an image. New detail and paint cost more than a colour adjustment."""

    # The weight of the L1 distance between the edited image and the original.
    change_weight: float = 1.5
    # The weight of the L1 size of the change's fine detail.
    detail_weight: float = 5.0
    # Detail is what a Gaussian blur removes. This is its sigma, as a share of the longer side.
    detail_blur: float = 1 / 32
    # The weight of the paint's mean opacity.
    opacity_weight: float = 0.6
    # The weight of how far the edited pixels lie outside -1 to 1.
    out_of_range_weight: float = 3.0


@dataclass(frozen=True)
class LayerMisuseConfig:
    """The penalties that keep each layer of an edit to its own job."""

    # The weight of *flattening* beyond `erasure_allowance`. The colour adjustment flattens an image
    # if it both raises black and lowers the contrast, which erases what was there.
    erasure_weight: float = 6.0
    # The flattening that is not penalised, on the -1 to 1 scale. Some is needed to lighten what is
    # dark.
    erasure_allowance: float = 0.25
    # The weight of how far the paint's colours lie outside -1 to 1.
    paint_out_of_range_weight: float = 0.5
    # The weight of how far the opacity's logarithm lies below its floor.
    vanishing_opacity_weight: float = 0.03
    # That floor, as a natural logarithm. An opacity that has sunk very low no longer learns.
    min_log_opacity: float = -7.0


CLOSENESS_LOSS = ClosenessLossConfig()
LAYER_MISUSE = LayerMisuseConfig()


class GanLosses(NamedTuple):
    """The two sides of the non-saturating logistic GAN loss."""

    generator: Tensor
    discriminator: Tensor


def patch_gan_losses(
    generator_logits: Tensor, discriminator_logits: Tensor, change_map: Tensor
) -> GanLosses:
    """Return the GAN losses for one map of discriminator logits, with one value for each channel.

    The map has a logit for each patch of an image. Each of its channels is a separate judgement
    by the discriminator.

    Args:
        generator_logits: The logits of being real for the patches of the edited images, from a
            pass whose gradient reaches only the editor.
        discriminator_logits: The logits for the real images followed by the edited ones, from a
            pass whose gradient reaches only the discriminator.
        change_map: How much each pixel was edited. A patch counts in proportion to its change, plus
            one 8-bit step (`GREY_LEVEL`), so that the weights are never all zero.
    """
    weights = resize_antialiased(change_map, generator_logits.shape[2:]) + GREY_LEVEL
    weights = weights / weights.mean((2, 3), keepdim=True)
    real_logits, edited_logits = discriminator_logits.chunk(2)
    generator_loss = F.softplus(-generator_logits)
    discriminator_loss = F.softplus(-real_logits) + F.softplus(edited_logits)
    return GanLosses(
        generator=(weights * generator_loss).mean((0, 2, 3)),
        discriminator=(weights * discriminator_loss).mean((0, 2, 3)),
    )


def l1_distance(
    outputs: Sequence[Tensor], references: Sequence[Tensor], mask: Tensor | None = None
) -> Tensor:
    """Return the mean absolute difference, averaged over pairs of images or of feature maps.

    Pixels outside `mask` count as no difference, so a smaller mask gives a smaller distance.
    """
    differences = [
        (output.float() - reference).abs().mean(1, keepdim=True)
        for output, reference in zip(outputs, references, strict=True)
    ]
    if mask is not None:
        differences = [
            difference * resize_antialiased(mask, difference.shape[2:])
            for difference in differences
        ]
    return torch.stack([difference.mean() for difference in differences]).mean()


def fine_detail(change: Tensor) -> Tensor:
    """Return the high frequencies of a change."""
    with fast_precision(change.device):  # bfloat16 where that is faster
        return change - blur(change, max(change.shape[2:]) * CLOSENESS_LOSS.detail_blur)


def _out_of_range(colours: Tensor) -> Tensor:
    """Return max(0, |colours| - 1)."""
    return F.softshrink(colours, 1).abs()


def closeness_loss(edited: Tensor, change: Tensor, detail: Tensor, opacity: Tensor) -> Tensor:
    """Return the cost of an edit's size.

    Args:
        edited: The edited images, not clamped.
        change: The edited images minus the originals.
        detail: The `fine_detail` of that change.
        opacity: The paint's alpha.
    """
    cost = (
        CLOSENESS_LOSS.change_weight * change.abs()
        + CLOSENESS_LOSS.detail_weight * detail.abs()
        + CLOSENESS_LOSS.out_of_range_weight * _out_of_range(edited)
    )
    return (cost + CLOSENESS_LOSS.opacity_weight * opacity).mean()


def layer_misuse_loss(layers: EditLayers) -> Tensor:
    """Penalise an edit whose layers do each other's jobs.

    Left alone, an editor erases things with its coarse colour adjustment, and draws with faint
    paint in colours far out of range. The old content then still shows through faintly.
    """
    # An adjustment flattens the image if it both raises black (offset > 0) and lowers the contrast
    # (gain < 0):  flattening = min(offset, -gain)
    flattening = layers.offset - (layers.offset + layers.gain).relu()
    erasure = (flattening - LAYER_MISUSE.erasure_allowance).relu()
    log_opacity = (layers.alpha + 1e-12).log()
    vanishing_opacity = (LAYER_MISUSE.min_log_opacity - log_opacity).relu()
    return (
        LAYER_MISUSE.erasure_weight * erasure.mean()
        + LAYER_MISUSE.paint_out_of_range_weight * _out_of_range(layers.colour).mean()
        + LAYER_MISUSE.vanishing_opacity_weight * vanishing_opacity.mean()
    )
