"""Draw the editor's training batches: pairs of similar images that a classifier tells apart.

The editor is a network that edits an image until the classifier changes its prediction. In
training (`training.editor`), each image of a pair is edited toward the prediction of the other,
its *partner*. The partner's real pixels then show roughly what the edit should look like, so the
two images should be alike in everything but the label.

A pair is drawn in three steps:

1. Choose a label. A *multilabel* classifier has independent yes/no labels. Any other classifier has
   competing classes, and then a second class, the *rival*, is chosen too.
2. Draw an image from one of two *sides*. The "yes" side holds the images that are predicted to have
   the label. The "no" side holds those that are predicted to lack it or, among classes, to have the
   rival class.
3. Draw many candidates from the other side. The partner is the one that best matches the first
   image in its *layout* (where its edges lie), and in its other labels.

Predictions are expressed as *levels*. A level is a label's log-odds divided by the median absolute
log-odds of the images on the same side of the decision boundary. So for any classifier, however
confident, 0 is the boundary, 1 is a typical image with the label, and -1 is a typical image without
it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import from_uint8, luma
from xaidiff.images.resizing import resize_antialiased

MAX_LEVEL = 2.0  # the levels of real images are clamped to -MAX_LEVEL..MAX_LEVEL
_CHUNK_SIZE = 256  # images that are converted to floats at a time


@dataclass(frozen=True)
class PairingConfig:
    """How pairs are drawn."""

    # How many images are considered as a partner.
    candidates: int = 400
    # The side, in pixels, of the thumbnail in which the layouts of two images are compared.
    layout_side: int = 24
    # The standard deviation, in pixels of the thumbnail, of a blur. The edges are the thumbnail
    # minus its blurred copy.
    edge_sigma: float = 2
    # The standard deviation, in the same unit, of the area over which edges are normalised.
    contrast_sigma: float = 3
    # What a candidate partner is charged for differing by one level in another label. The cosine
    # similarity of the two layouts has weight 1.
    other_labels_weight: float = 0.03
    # A pair *swaps* a label if each image is to get the other's prediction for it. This is the
    # share of a multilabel classifier's pairs that swap every label on which they clearly differ,
    # and not just one.
    swap_all_share: float = 0.25
    # Two images clearly differ on a label if the product of their levels is below this.
    clear_difference: float = -0.1
    # The share of pairs whose first image comes from the larger side. The first image mostly comes
    # from the smaller side, so that all of that side's images are seen. If it always did, an image
    # of the larger side would be edited only if it resembled one of the smaller side.
    larger_side_first_share: float = 0.4


PAIRING = PairingConfig()


class PairBatch(NamedTuple):
    """A batch in which row i and row i + len(batch) / 2 are partners."""

    images: Tensor  # (batch, channels, height, width), from -1 to 1
    levels: Tensor  # (batch, labels): each image's own levels
    swapped: Tensor  # (batch, labels): 1 where an image is to take its partner's prediction, else 0


def partners(rows: Tensor) -> Tensor:
    """Reorder any tensor with one row for each image of a `PairBatch`, so that partners swap."""
    return rows.roll(len(rows) // 2, 0)


def _layout_vectors(images: Tensor) -> Tensor:
    """Return a unit vector for each image, which describes where its edges lie.

    The dot product of two vectors is high if the images have similar edges, above all near their
    centres. Colour and contrast are ignored.
    """
    side = PAIRING.layout_side
    thumbnails = resize_antialiased(luma(images), (side, side))
    axis = torch.linspace(-1, 1, side)
    centre_weight = (-2 * (axis**2 + axis[:, None] ** 2)).exp()
    edges = thumbnails - blur(thumbnails, PAIRING.edge_sigma)
    local_contrast = (blur(edges.square(), PAIRING.contrast_sigma) + 1e-3).sqrt()
    edges = edges / local_contrast
    return F.normalize((centre_weight * edges).flatten(1))


class _Side(NamedTuple):
    """For each pair, the images to draw from.

    Each label ranks all the images by falling log-odds. A side is the `size` consecutive images of
    the ranking for `label` that begin at the rank `start`.
    """

    label: Tensor
    start: Tensor
    size: Tensor


def _select_side(condition: Tensor, if_true: _Side, if_false: _Side) -> _Side:
    """Choose between two sides for each pair, as `torch.where` does."""
    return _Side(
        label=torch.where(condition, if_true.label, if_false.label),
        start=torch.where(condition, if_true.start, if_false.start),
        size=torch.where(condition, if_true.size, if_false.size),
    )


class PairSampler:
    """Draws `PairBatch`es from a data set, and converts log-odds to levels.

    The editor may learn only some of the classifier's labels. The `labels` axis of the sampler's
    results covers only those, in the order of `columns`.

    Args:
        pixels: The training images, as uint8 (images, channels, height, width).
        log_odds: Their (images, classifier's labels) log-odds, with 0 at the decision boundary.
        columns: The indices of the classifier's labels that the editor has inputs for.
        drawn_columns: Those of `columns` for which pairs are drawn. They are fewer than `columns`
            if an editor resumes its training on data in which one of its labels is too rare.
        multilabel: Whether the labels are independent, and not competing classes.
    """

    def __init__(
        self,
        pixels: Tensor,
        log_odds: Tensor,
        columns: list[int],
        drawn_columns: list[int],
        multilabel: bool,
    ) -> None:
        self.columns = columns
        self._pixels = pixels
        self._multilabel = multilabel
        self._column_indices = torch.tensor(columns)
        self._drawn_labels = torch.tensor([columns.index(column) for column in drawn_columns])

        by_label = log_odds[:, columns].T
        # A label's ranking starts with the images that are predicted to have it.
        self._ranking = by_label.argsort(descending=True)
        self._positive_counts = (by_label > 0).sum(1)

        medians = []
        for is_on_side in (by_label > 0, by_label <= 0):
            sizes = by_label.abs().where(is_on_side, torch.nan)
            medians.append(sizes.nanmedian(1).values)
        # (2, labels): for the images with each label, and for those without. An empty side gets 1.
        self._medians = torch.stack(medians).nan_to_num(1).clamp(min=1e-3)

        self._levels = self.to_levels(log_odds).clamp(-MAX_LEVEL, MAX_LEVEL)
        chunks = pixels.split(_CHUNK_SIZE)
        self._layouts = torch.cat([_layout_vectors(from_uint8(chunk)) for chunk in chunks])

    @property
    def median_log_odds(self) -> list[list[float]]:
        """Each label's median absolute log-odds: one list for "yes", and one for "no"."""
        return self._medians.tolist()

    @property
    def lowest_median_log_odds(self) -> float:
        """The smallest of those medians among the drawn labels. For classes, only "yes" counts."""
        medians = self._medians if self._multilabel else self._medians[:1]
        return float(medians[:, self._drawn_labels].min())

    def to_levels(self, log_odds: Tensor) -> Tensor:
        """Convert log-odds for all the classifier's labels to levels for the editor's labels."""
        log_odds = log_odds[:, self._column_indices]
        median_yes, median_no = self._medians.to(log_odds.device)
        return log_odds / torch.where(log_odds > 0, median_yes, median_no)

    def draw(self, batch_size: int, generator: torch.Generator) -> PairBatch:
        """Draw `batch_size // 2` pairs."""
        pair_count = batch_size // 2
        label, rival = self._draw_labels(pair_count, generator)
        all_labels = torch.arange(len(self.columns))
        swapped = ((all_labels == label[:, None]) | (all_labels == rival[:, None])).float()

        first_side, partner_side = self._draw_sides(label, rival, generator)
        swap_all_share = PAIRING.swap_all_share if self._multilabel else 0.0
        swaps_all = torch.rand(pair_count, 1, generator=generator) < swap_all_share
        first = self._draw_confident_images(first_side, 1, generator)
        candidates = self._draw_confident_images(partner_side, PAIRING.candidates, generator)

        # cost = weight * sum of |difference in level| over the other labels - cosine of layouts
        # Pairs that swap all labels are meant to differ in them, so they omit the first term.
        level_gaps = (self._levels[candidates] - self._levels[first]).abs()
        other_labels_gap = level_gaps @ (1 - swapped)[..., None]
        similarity = self._layouts[candidates] @ self._layouts[first].mT
        cost = PAIRING.other_labels_weight * other_labels_gap * ~swaps_all[..., None] - similarity
        partner = candidates.gather(1, cost.argmin(1))

        rows = torch.cat([first, partner])[:, 0]
        levels = self._levels[rows]
        clearly_differ = (levels * partners(levels))[:pair_count] < PAIRING.clear_difference
        swapped = swapped.maximum((clearly_differ & swaps_all).float())
        return PairBatch(from_uint8(self._pixels[rows]), levels, swapped.repeat(2, 1))

    def _draw_labels(self, pair_count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return each pair's label and its rival. A yes/no label is returned twice.

        The labels take turns from a random start, so that a batch covers them evenly.
        """
        label_count = len(self._drawn_labels)
        start = (label_count * torch.rand(1, generator=generator)).long()
        turns = start + torch.arange(pair_count)
        offsets = 1 + ((label_count - 1) * torch.rand(pair_count, generator=generator)).long()
        label = self._drawn_labels[turns % label_count]
        if self._multilabel:
            return label, label
        return label, self._drawn_labels[(turns + offsets) % label_count]

    def _draw_sides(
        self, label: Tensor, rival: Tensor, generator: torch.Generator
    ) -> tuple[_Side, _Side]:
        """Return the side that each pair's first image comes from, and that of its partner."""
        top = torch.zeros_like(label)
        yes = _Side(label, start=top, size=self._positive_counts[label])
        if self._multilabel:
            no = _Side(label, start=yes.size, size=len(self._pixels) - yes.size)
        else:
            no = _Side(rival, start=top, size=self._positive_counts[rival])
        larger_first = torch.rand(len(label), generator=generator) < PAIRING.larger_side_first_share
        yes_first = (yes.size <= no.size) ^ larger_first
        return _select_side(yes_first, yes, no), _select_side(yes_first, no, yes)

    def _draw_confident_images(self, side: _Side, count: int, generator: torch.Generator) -> Tensor:
        """Return (pairs, count) indices of images from each pair's side.

        Each is the more confidently predicted of two random images, because an image near the
        decision boundary may not visibly show what the label depends on.
        """
        label, start, size = (field[:, None, None] for field in side)
        uniform = torch.rand(len(label), count, 2, generator=generator)
        ranks = start + (uniform * size).long().minimum(size - 1)
        two_images = self._ranking[label, ranks]
        more_confident = self._levels[two_images, label].abs().argmax(2, keepdim=True)
        return two_images.gather(2, more_confident)[..., 0]
