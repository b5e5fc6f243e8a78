"""Evidence: a map of how much each pixel of an edit added to a classifier's log-odds.

xaidiff explains a classifier by editing a photo until it gets the labels that the user wants. An
edit changes many pixels, and the classifier reacts to only some of them. The evidence map
attributes the change in the classifier's log-odds to the changed pixels, so that users see which
part of the edit mattered. It counts the log-odds of a `Goal`, which holds those labels as `signs`:
+1 for yes, -1 for no, and 0 for a label that does not matter. So a positive value in the map always
speaks for the wanted answers.

The attribution is by integrated gradients, from the image before the edit to the one after it. For
a classifier with no gradient, it is by occlusion: each cell of a grid is undone in turn.

Images here are not batches. They have the shape (channels, height, width) and the scale -1..1, and
a map has the shape (height, width).
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.images.batches import per_image
from xaidiff.images.blur import blur
from xaidiff.methods.goal import Goal


@dataclass(frozen=True)
class EvidenceConfig:
    """How finely the evidence is attributed."""

    # The number of gradients that integrated gradients averages.
    steps: int = 8
    # The number of cells along each side of the grid for occlusion.
    cells: int = 8
    # The width of the picture's edge for `rim_share`, as a share of the side.
    rim_width: float = 1 / 7
    # In pixels. A map with a longer side is blurred, since the values of its single pixels are
    # noisy and look like speckle.
    max_unblurred_side: int = 128
    # The sigma of that blur, as a share of the side.
    blur_sigma: float = 1 / 64
    # The most pixels in one batch for the classifier.
    batch_pixels: int = 16 * 64 * 64


EVIDENCE = EvidenceConfig()


def _total_log_odds(classifier: Classifier, goal: Goal, images: Tensor) -> Tensor:
    """Return each image's log-odds of the wanted answers, summed over the goal's labels."""
    # `guiding_log_odds` runs a faster copy of the classifier, whose last digits may differ.
    return (goal.signs * classifier.guiding_log_odds(images)).sum(1)


def _integrated_gradients(
    classifier: Classifier, goal: Goal, before: Tensor, after: Tensor
) -> Tensor:
    """Attribute by integrated gradients (Sundararajan et al., 2017), with `before` as baseline."""
    # attribution = (after - before) * mean over t of   gradient at before + t (after - before)
    midpoints = (torch.arange(EVIDENCE.steps, device=before.device) + 0.5) / EVIDENCE.steps
    batch_size = max(1, EVIDENCE.batch_pixels // before[0].numel())
    gradient_sum = torch.zeros_like(before)
    for positions in midpoints.split(batch_size):
        with torch.enable_grad():
            path = torch.lerp(before, after, per_image(positions)).requires_grad_()
            (gradients,) = torch.autograd.grad(_total_log_odds(classifier, goal, path).sum(), path)
            gradient_sum += gradients.sum(0)
    return (gradient_sum * (after - before)).sum(0).nan_to_num() / EVIDENCE.steps


def _occlusion(classifier: Classifier, goal: Goal, before: Tensor, after: Tensor) -> Tensor:
    """Attribute by undoing the edit in each cell of a grid, which needs no gradient."""
    magnitude = (after - before).abs().sum(0)
    one_hot_grids = torch.eye(EVIDENCE.cells**2).view(-1, 1, EVIDENCE.cells, EVIDENCE.cells)
    cell_masks = F.interpolate(one_hot_grids, magnitude.shape).to(magnitude.device)
    cell_masks = cell_masks[(cell_masks * magnitude).sum((1, 2, 3)) > 0]

    batch_size = max(1, EVIDENCE.batch_pixels // magnitude.numel())
    log_odds_without = [
        _total_log_odds(classifier, goal, after.lerp(before, masks))
        for masks in cell_masks.split(batch_size)
    ]
    losses = _total_log_odds(classifier, goal, after[None]) - torch.cat(log_odds_without)

    # A cell's loss is shared among its pixels, in proportion to how much each has changed.
    cell_magnitudes = (cell_masks * magnitude).sum((1, 2, 3))
    return (per_image(losses / cell_magnitudes) * cell_masks).sum((0, 1)) * magnitude


def calibrate_map(attribution: Tensor, magnitude: Tensor, gained: Tensor | float) -> Tensor:
    """Smooth a large map, and correct any map so that it sums to the true gain in log-odds.

    With few integration steps or grid cells, a map sums only roughly to that gain. The remainder
    goes to the pixels in proportion to their absolute attribution, or to their change if the map is
    empty.

    Args:
        attribution: The map to correct.
        magnitude: Each pixel's absolute change.
        gained: The log-odds that the whole edit gained.
    """
    side = max(magnitude.shape)
    if side > EVIDENCE.max_unblurred_side:
        attribution = blur(attribution, side * EVIDENCE.blur_sigma)
    # `where` stands in for an `if`, because the function is traced into an ONNX graph for the
    # version of xaidiff that runs in a browser.
    weights = attribution.abs().where(attribution.abs().sum() > 1e-6, magnitude)
    return attribution + (gained - attribution.sum()) * weights / weights.sum()


def evidence(
    classifier: Classifier, goal: Goal, before: Tensor, after: Tensor, gained: float
) -> Tensor:
    """Return the evidence map of an edit. It sums to `gained`, or is all 0 if nothing changed.

    Args:
        classifier: The classifier.
        goal: The wanted labels.
        before: The image before the edit.
        after: The image after it.
        gained: The measured change in the log-odds of the wanted answers, summed over the labels.
    """
    magnitude = (after - before).abs().sum(0)
    if not magnitude.any():
        return magnitude
    if classifier.differentiable:
        attribution = _integrated_gradients(classifier, goal, before, after)
    else:
        attribution = _occlusion(classifier, goal, before, after)
    return calibrate_map(attribution, magnitude, gained)


def rim_share(values: np.ndarray) -> float:
    """Return the share of a map's absolute values that lies along the picture's edge, from 0 to 1.

    In a portrait, evidence at the edge suggests that the classifier reads the background. The
    middle half of the lower edge does not count, since the chin and the neck are there.
    """
    magnitude = abs(values)
    if not magnitude.any():
        return 0.0
    height, width = values.shape
    rim_rows = round(EVIDENCE.rim_width * height)
    rim_columns = round(EVIDENCE.rim_width * width)
    is_rim = np.ones(values.shape, bool)
    is_rim[rim_rows : height - rim_rows, rim_columns : width - rim_columns] = False
    is_rim[height - rim_rows :, width // 4 : width - width // 4] = False
    return float(magnitude[is_rim].sum() / magnitude.sum())
