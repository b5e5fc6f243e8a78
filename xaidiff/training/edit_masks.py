"""Find where a batch of edits lies, and paste real pixels there as a reference for the editor.

The editor is a network that edits an image until a classifier changes its prediction. It trains on
pairs of similar images that the classifier labels differently. Each image is the other's *partner*,
and is edited toward the partner's label. The training data does not mark which part of an image
decides its label, so `training.editor` infers the place from the edits themselves. If the editor
changes the mouth, then the partner's real mouth, pasted in, shows what the edit should have looked
like.

Images are (batch, channels, height, width), from -1 to 1. A *change map* says how much each pixel
was edited. Its *relative change* is its value divided by its largest value in that image. Maps and
masks have one channel, and no gradient. `partners` reorders a batch so that each row is replaced by
its partner.
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from xaidiff.images.batches import weighted_mean_colour
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize_antialiased
from xaidiff.training.pairs import partners


@dataclass(frozen=True)
class EditMaskConfig:
    """How a change map becomes a mask."""

    # The side, in cells, of the grid on which `strong_change_mask` is computed.
    strong_grid_side: int = 16
    # In each cell of that grid:  mask = min(1, strong_gain * the cell's mean relative change).
    strong_gain: float = 3
    # The standard deviation of the blur before pasting, as a share of the image's longer side.
    paste_blur: float = 1 / 22
    # The relative change from which the partner starts to fade in.
    paste_start: float = 0.15
    # The relative change from which the partner replaces the image fully.
    paste_full: float = 0.35
    # A pasted area is *compact* if it covers less than this share of the image. The editor learns
    # only from compact areas. A larger area holds so much of the partner that it would teach the
    # editor to draw another person or object.
    max_compact_area: float = 0.25


EDIT_MASKS = EditMaskConfig()


def pair_change_map(change: Tensor) -> Tensor:
    """Return the absolute change of each pixel, summed over an image and its partner."""
    size = change.detach().abs().mean(1, keepdim=True)
    return size + partners(size)


def _relative_to_peak(change_map: Tensor) -> Tensor:
    return change_map / change_map.amax((2, 3), keepdim=True).clamp(min=1e-9)


def strong_change_mask(change_map: Tensor) -> Tensor:
    """Return a mask that is 1 where the change is strong, and falls softly to 0 around that."""
    side = EDIT_MASKS.strong_grid_side
    coarse = resize_antialiased(_relative_to_peak(change_map), (side, side))
    mask = (EDIT_MASKS.strong_gain * coarse).clamp(max=1)
    return resize_antialiased(mask, change_map.shape[2:])


class Composite(NamedTuple):
    """Real images with a region filled from their partners."""

    images: Tensor
    is_compact: Tensor  # (batch, 1, 1, 1): whether the region is small enough to learn from


def paste_from_partners(images: Tensor, change_map: Tensor) -> Composite:
    """Replace the changed region of each image with the same pixels of its partner."""
    smooth = blur(change_map, EDIT_MASKS.paste_blur * max(images.shape[2:]))
    fade_range = EDIT_MASKS.paste_full - EDIT_MASKS.paste_start
    alpha = ((_relative_to_peak(smooth) - EDIT_MASKS.paste_start) / fade_range).clamp(0, 1)

    # The partner's colours are shifted so that, on average, the two images agree along the seam.
    donors = partners(images)
    seam = alpha * (1 - alpha)  # highest where the two images are blended
    matched = donors + weighted_mean_colour(seam, images - donors)

    area = alpha.mean((1, 2, 3), keepdim=True)
    return Composite(images.lerp(matched, alpha).clamp(-1, 1), area < EDIT_MASKS.max_compact_area)
