"""COUT, the counterfactual transition metric of Khorram and Fuxin, 2022.

A counterfactual is an edit of an image that makes a classifier give a chosen *target* label in
place of the original label. In a good one, the largest changes are those that flip the label. COUT
tests this by pasting the counterfactual's pixels into the original, the most changed first, and
watching the classifier's probabilities:

    COUT = mean over the sequence of   p(target label) - p(original label)

It runs from -1 to 1, and is near 1 if the first few pixels are enough. `xaidiff.evaluate` reports
it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from xaidiff.explainer import Explainer

# The pixels are pasted in this many equal steps.
_STEPS = 50
# So many images of the sequence are in memory at once.
_BATCH_SIZE = 8


def cout(explainer: Explainer, target: Mapping[str, bool], before: Tensor, after: Tensor) -> float:
    """Return the COUT of one counterfactual.

    Args:
        explainer: The object that runs the classifier.
        target: The labels that the counterfactual aims at, each with its wanted answer, such as
            {"smiling": True}.
        before: The original image, of shape (channels, height, width) on the -1..1 scale.
        after: The counterfactual.
    """
    change = (after - before).abs().sum(0)
    # The most changed pixel has rank 0.
    most_changed_first = change.flatten().argsort(descending=True, stable=True)
    ranks = most_changed_first.argsort().view(change.shape)
    pasted_counts = torch.linspace(0, ranks.numel(), _STEPS + 1).round()
    # Once every changed pixel is in, the remaining images are the same, and are classified once.
    distinct_counts, image_of_step = pasted_counts.clamp(max=int(change.count_nonzero())).unique(
        return_inverse=True
    )
    log_odds = torch.cat(
        [
            explainer.batched_log_odds(after.where(ranks < counts, before))
            for counts in distinct_counts.view(-1, 1, 1, 1).split(_BATCH_SIZE)
        ]
    )[image_of_step]

    # A goal is a set of wanted answers in tensor form. `from_prediction` gives the goal that asks
    # for the classifier's answers on the first image of the sequence, which is the original.
    target_labels = explainer.goal(target)
    original_labels = target_labels.from_prediction(log_odds[:1])
    # `validity` is the probability of a goal's answers, for each image of the sequence.
    gap = target_labels.validity(log_odds) - original_labels.validity(log_odds)
    return float(torch.trapezoid(gap) / _STEPS)
