"""COUT (Khorram and Fuxin, 2022): how soon the largest changes alone flip the label."""

from collections.abc import Mapping

import torch
from torch import Tensor

from xaidiff.explainer import Explainer

_STEPS = 50


def cout(explainer: Explainer, target: Mapping[str, bool], before: Tensor, after: Tensor) -> float:
    """The area under p(target) less that under p(original), as pixels are pasted in."""
    ranks = (after - before).abs().sum(0).flatten().argsort(descending=True, stable=True).argsort()
    counts = torch.linspace(0, len(ranks), _STEPS + 1).round().view(-1, 1, 1, 1)
    images = after.where(ranks.view(before.shape[1:]) < counts, before)
    goal, margins = explainer.goal(target), explainer.batched_log_odds(images)
    gap = goal.validity(margins) - goal.from_prediction(margins[:1]).validity(margins)
    return float(torch.trapezoid(gap) / _STEPS)
