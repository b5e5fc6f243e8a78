"""A model before and after its repair, on held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from xaidiff._audit.reasons import trials
from xaidiff._audit.reasons.edits import decisions
from xaidiff._audit.reasons.record import Reason
from xaidiff._audit.reasons.trials import Share
from xaidiff._audit.reasons.wording import place_name
from xaidiff._engine.engine import Engine
from xaidiff._engine.placement import Models
from xaidiff._images.blur import blur
from xaidiff._images.pixels import to_image
from xaidiff._render.drawing import evidence_map

_LOOKED_AT = 64


@dataclass(frozen=True)
class Scores:
    accuracy: Share
    worst: Share | None  # of the groups by an unwanted reason and the true label
    flips: list[Share]  # by each of the audit's reasons
    sensitivity: Image.Image
    peak: str  # where that is highest, in words


def _sensitivity(on: Models, x: Tensor, label: int) -> Tensor:
    total = torch.zeros(x.shape[2:])
    for part in x.split(8):
        with torch.enable_grad():
            seen = part.to(on.device).clone().requires_grad_()
            (slope,) = torch.autograd.grad(on.classifier.margins(seen)[:, label].sum(), seen)
        energy = slope.square().sum(1).nan_to_num().cpu()
        total += (energy / energy.sum((1, 2), keepdim=True).clamp(min=1e-20)).sum(0)
    return blur(total, max(total.shape) / 32)


def scores(
    engine: Engine, x: Tensor, truth: Tensor, reasons: Sequence[Reason], unwanted: Sequence[Reason]
) -> Scores:
    said, groups = decisions(engine, x), []
    for reason in unwanted:
        label, presence = reason.edits.label, reason.cause.presence(x)
        has, right = presence > trials.threshold(presence), said[:, label] == truth[:, label]
        found = trials.groups(right, truth[:, label], has)
        groups += [found[name] for name in filter(None, [trials.worst_group(found)])]
    tests = [(reason, reason.edits.tested) for reason in reasons]
    label = unwanted[0].edits.label
    heat = engine.placement.run(lambda on: _sensitivity(on, x[:_LOOKED_AT], label))
    return Scores(
        Share.among(((said == truth) | (truth == 0)).all(1)),
        min(groups, default=None),
        [trials.flips(engine, test, reason.cause.part(test)) for reason, test in tests],
        evidence_map(heat.numpy(), to_image(x.mean(0))),
        place_name((heat >= 0.7 * heat.max()).float()[None, None], engine.bundle.framing == "face"),
    )


def summary(before: Scores, after: Scores) -> str:
    def change(old: Share, new: Share) -> str:
        return f"from {old.value:.0%} to {new.value:.0%}"

    overall = f"overall accuracy went {change(before.accuracy, after.accuracy)}"
    if not (before.worst and after.worst):
        return f"It is not known whether the model got better: no group was found, and {overall}."
    verdict = "got better" if after.worst.value > before.worst.value else "got no better"
    doubt = " The groups are too small to be sure of that."
    is_unsure = after.worst.low <= before.worst.high and before.worst.low <= after.worst.high
    return (
        f"The model {verdict}: its worst group's accuracy went {change(before.worst, after.worst)}"
        f", and {overall}.{doubt * is_unsure}"
    )
