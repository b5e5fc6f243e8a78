"""Heat maps that show which pixels mattered to the classifier.

An *evidence map* belongs to a change between two images. It says how much each pixel's change added
to the log-odds of the labels that the user wants. A `Goal` holds those labels as `signs`: +1 for
yes, -1 for no, and 0 for a label that does not matter. A *saliency map*, such as Grad-CAM, belongs
to one image, and is offered for comparison. `xaidiff.metrics` computes both. This module runs those
computations, and attaches the maps to the images of a *result*, which is xaidiff's explanation of
the classifier's answer for one photo.

An `Example` is one image of a result, with its measurements. The "counterfactual" is an edit of the
"original" photo that gets the wanted labels. The "affirmative" is an edit of the counterfactual
that gets the original's labels again. A `Placement` keeps the networks (`Models`), including the
classifier, on their device. `placement.run(work)` calls `work` with those `Models`.

Images here have the shape (channels, height, width), and are on the -1..1 scale.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from xaidiff.images.pixels import to_tensor
from xaidiff.methods.goal import Goal
from xaidiff.metrics.evidence import evidence
from xaidiff.metrics.saliency import saliency_maps
from xaidiff.models.on_device import Models
from xaidiff.pipeline.placement import Placement
from xaidiff.results import Example
from xaidiff.utils.lazy import later


def evidence_map(placement: Placement, goal: Goal, before: Tensor, after: Tensor) -> np.ndarray:
    """Return the evidence for the change from `before` to `after`, of shape (height, width)."""

    def compute(models: Models) -> np.ndarray:
        goal_on_device = goal.to(models.device)
        pair = torch.stack([before, after]).to(models.device)
        # The map sums to the log-odds that the whole change gained.
        gain_by_label = goal_on_device.signs * models.log_odds(pair).diff(dim=0)
        gain = float(gain_by_label.sum())
        return evidence(models.classifier, goal_on_device, pair[0], pair[1], gain).cpu().numpy()

    return placement.run(compute)


def saliency_by_method(placement: Placement, goal: Goal, x: Tensor) -> dict[str, np.ndarray]:
    """Return saliency maps for the classifier's present answer about the labels in `goal`.

    The keys name the technique: "integrated_gradients" and "grad_cam".
    """

    def compute(models: Models) -> dict[str, np.ndarray]:
        # A goal that asks for the answers that the classifier already gives.
        present = goal.to(models.device).from_prediction(models.log_odds(x[None]))
        maps = saliency_maps(models.classifier, x[None].to(models.device), present.signs)
        return {name: values.numpy() for name, values in maps.items()}

    return placement.run(compute)


def with_evidence(
    placement: Placement, goal: Goal, examples: Mapping[str, Example]
) -> dict[str, Example]:
    """Give each example but the original an evidence map, which is computed when it is first read.

    `examples` are keyed by their kind, such as "original" or "counterfactual".
    """

    def compute(kind: str) -> np.ndarray:
        original = to_tensor(examples["original"].image)
        image = to_tensor(examples[kind].image)
        if kind != "affirmative":
            return evidence_map(placement, goal, original, image)
        # The affirmative goes the other way: from the counterfactual to the original's labels.
        log_odds = placement.run(lambda models: models.log_odds(original[None]).cpu())
        counterfactual = to_tensor(examples["counterfactual"].image)
        return evidence_map(placement, goal.from_prediction(log_odds), counterfactual, image)

    completed = dict(examples)
    for kind, example in examples.items():
        if kind != "original":
            completed[kind] = replace(example, evidence=later(functools.partial(compute, kind)))
    return completed
