"""Evidence: the log-odds that each pixel of a change earned."""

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
    steps: int = 8
    # a side, of the regions that are undone
    cells: int = 8
    # of the side
    rim_width: float = 1 / 7


EVIDENCE = EvidenceConfig()

_SHARP, _REGIONS = 128, 64  # on larger images, single pixels earn by chance and look like speckle
_BATCH_PIXELS = 16 * 64 * 64


def _earned(classifier: Classifier, goal: Goal, images: Tensor) -> Tensor:
    return (goal.signs * classifier.guiding_log_odds(images)).sum(1)


def _integrated(classifier: Classifier, goal: Goal, before: Tensor, after: Tensor) -> Tensor:
    """Integrated gradients (Sundararajan et al., 2017), with the image before as the baseline."""
    along = (torch.arange(EVIDENCE.steps, device=before.device) + 0.5) / EVIDENCE.steps
    total = torch.zeros_like(before)
    for part in along.split(max(1, _BATCH_PIXELS // before[0].numel())):
        with torch.enable_grad():
            path = torch.lerp(before, after, per_image(part)).requires_grad_()
            total += torch.autograd.grad(_earned(classifier, goal, path).sum(), path)[0].sum(0)
    return (total * (after - before)).sum(0).nan_to_num() / EVIDENCE.steps


def _undone(classifier: Classifier, goal: Goal, before: Tensor, after: Tensor) -> Tensor:
    """What is lost by undoing each region, shared among its pixels by their change."""
    size = (after - before).abs().sum(0)
    cells = F.interpolate(
        torch.eye(EVIDENCE.cells**2).view(-1, 1, EVIDENCE.cells, EVIDENCE.cells), size.shape
    )
    cells = cells.to(size.device)
    cells = cells[(cells * size).sum((1, 2, 3)) > 0]
    parts = cells.split(max(1, _BATCH_PIXELS // size.numel()))
    left = torch.cat([_earned(classifier, goal, after.lerp(before, part)) for part in parts])
    lost = _earned(classifier, goal, after[None]) - left
    return (per_image(lost / (cells * size).sum((1, 2, 3))) * cells).sum((0, 1)) * size


def balanced(found: Tensor, size: Tensor, gained: Tensor | float) -> Tensor:
    """What a few steps or regions miss goes to the pixels in proportion to what they have."""
    if (side := max(size.shape)) > _SHARP:
        found = blur(found, side / _REGIONS)
    shares = found.abs().where(found.abs().sum() > 1e-6, size)
    return found + (gained - found.sum()) * shares / shares.sum()


def evidence(
    classifier: Classifier, goal: Goal, before: Tensor, after: Tensor, gained: float
) -> Tensor:
    """A map that sums to `gained`, the true change in the log-odds of the goal's labels."""
    size = (after - before).abs().sum(0)
    if not size.any():
        return size
    found = (_integrated if classifier.differentiable else _undone)(classifier, goal, before, after)
    return balanced(found, size, gained)


def rim_share(values: np.ndarray) -> float:
    """How much of a map lies at the picture's edge.

    The middle half of the lower edge does not count: a portrait has its chin and neck there.
    """
    size, (height, width) = abs(values), values.shape
    rows, columns = round(EVIDENCE.rim_width * height), round(EVIDENCE.rim_width * width)
    is_rim = np.ones(size.shape, bool)
    is_rim[rows : height - rows, columns : width - columns] = False
    is_rim[height - rows :, width // 4 : width - width // 4] = False
    return float(size[is_rim].sum() / size.sum()) if size.any() else 0.0
