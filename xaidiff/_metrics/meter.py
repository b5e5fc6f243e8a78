"""Measuring finished images."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from xaidiff._images.pixels import to_bytes, to_image
from xaidiff._methods.goal import Goal
from xaidiff._metrics.closeness import closeness
from xaidiff._metrics.fidelity import fidelity
from xaidiff._metrics.verdict import judge_example, unseen_views
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.denoiser import Denoiser
from xaidiff._results import Example
from xaidiff._target import describe

_AIMS_AT_ORIGINAL = ("original", "affirmative")


@dataclass(frozen=True)
class _Reading:
    margins: Tensor
    view_margins: Tensor
    fidelity: float


class Meter:
    """Remembers each image it has read, since a sweep repeats its original and its attack."""

    def __init__(self, classifier: TorchClassifier, prior: Denoiser) -> None:
        self.classifier, self.prior = classifier, prior
        self.readings: dict[bytes, _Reading] = {}

    def _read(self, x: Tensor) -> _Reading:
        key = to_bytes(x).cpu().numpy().tobytes()
        if key not in self.readings:
            margins, denoise = self.classifier.margins, self.prior.denoise
            views = margins(unseen_views(denoise, x))
            self.readings[key] = _Reading(margins(x[None]), views, fidelity(denoise, x))
        return self.readings[key]

    def _named(self, signs: Tensor) -> dict[str, bool]:
        pairs = zip(self.classifier.labels, signs[0].tolist(), strict=True)
        return {label: side > 0 for label, side in pairs if side}

    def examples(
        self, images: Mapping[str, Tensor], goal: Goal, distance: str
    ) -> dict[str, Example]:
        """Measure the images of one explanation, by kind. `goal` has one row."""
        first = self._read(images["original"])
        as_found = goal.as_found(first.margins)

        def example(kind: str, x: Tensor) -> Example:
            reading, aim = self._read(x), as_found if kind in _AIMS_AT_ORIGINAL else goal
            margins = reading.margins
            valid = bool(aim.met(margins))
            verdict = judge_example(
                valid,
                aim.met(reading.view_margins).tolist(),
                reading.fidelity - first.fidelity,
                closeness(x, images["original"], "l1"),
                describe(self._named(aim.signs), goal.multilabel),
            )
            stripes = {"target": goal.met(margins), "original": as_found.met(margins)}
            return Example(
                image=to_image(x),
                closeness=closeness(x, images["original"], distance),
                validity=float(aim.validity(margins)),
                valid=valid,
                fidelity=reading.fidelity,
                verdict=None if kind == "original" else verdict,
                closeness_to_counterfactual=closeness(x, images["counterfactual"], distance),
                labelled_as=next((name for name, met in stripes.items() if met), "neither"),
                probabilities=self.classifier.probabilities(margins),
                also_changed=tuple(self._named(goal.others(margins) - goal.others(first.margins))),
            )

        return {kind: example(kind, x) for kind, x in images.items()}
