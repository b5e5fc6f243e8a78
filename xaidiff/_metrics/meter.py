"""Measuring finished images."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from xaidiff._images.pixels import GREY_LEVEL, to_bytes, to_image
from xaidiff._images.resizing import resample
from xaidiff._images.zoom import shrink
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Margins, Sample
from xaidiff._metrics.closeness import closeness
from xaidiff._metrics.fidelity import fidelity
from xaidiff._metrics.verdict import Facts, judge_example, unseen_views
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.denoiser import Denoiser
from xaidiff._models.realism_judge import damage
from xaidiff._results import Example
from xaidiff._settings import Settings
from xaidiff._target import describe

_AIMS_AT_ORIGINAL = ("original", "affirmative")


@dataclass(frozen=True, eq=False)
class _Reading:
    """One image. Each measure is taken when it is first asked for."""

    classifier: TorchClassifier
    prior: Denoiser
    x: Tensor
    margins_of: Margins

    @functools.cached_property
    def small(self) -> Tensor:
        return shrink(self.x[None], self.prior.size)

    @functools.cached_property
    def margins(self) -> Tensor:
        return self.margins_of(self.x[None])

    @functools.cached_property
    def view_margins(self) -> Tensor:
        return self.classifier.margins(unseen_views(self.prior.denoise, self.x, self.small[0]))

    @functools.cached_property
    def fidelity(self) -> float:
        return fidelity(self.prior.denoise, self.small[0])

    @property
    def texture(self) -> Tensor:
        """What the prior cannot see."""
        return self.x - resample(self.small[0], self.x.shape[1:])


class Meter:
    """Remembers what it has measured, since a sweep repeats many of its images."""

    def __init__(
        self,
        classifier: TorchClassifier,
        prior: Denoiser,
        device: torch.device,
        judge: nn.Module | None,
        in_domain: Callable[[Tensor], bool],
        margins: Margins,
    ) -> None:
        """`in_domain` says whether an image is like the prior's data."""
        self.classifier, self.prior, self.device = classifier, prior, device
        self._judge, self._in_domain, self._margins = judge, in_domain, margins
        self._readings: dict[bytes, _Reading] = {}

    def _damage(self, first: _Reading, now: _Reading) -> float | None:
        return float(damage(self._judge, now.x[None], first.x[None])) if self._judge else None

    def _read(self, sample: Sample) -> _Reading:
        key, x = to_bytes(sample.image).cpu().numpy().tobytes(), sample.image[0].to(self.device)
        return self._readings.setdefault(
            key, _Reading(self.classifier, self.prior, x, self._margins)
        )

    def _named(self, signs: Tensor) -> dict[str, bool]:
        pairs = zip(self.classifier.labels, signs[0].tolist(), strict=True)
        return {label: side > 0 for label, side in pairs if side}

    def _by_texture(self, aim: Goal, start: _Reading, now: _Reading) -> bool:
        """Whether the change of what the prior cannot see is enough on its own."""
        if now.x.shape == now.small.shape[1:]:
            return False
        only = (start.x - start.texture + now.texture).clamp(-1, 1)
        return bool(aim.met(self.classifier.margins(only[None])))

    def examples(
        self, samples: Mapping[str, Sample], goal: Goal, settings: Settings
    ) -> dict[str, Example]:
        """Measure the images of one explanation, by kind. `goal` has one row."""
        first, found = (self._read(samples[kind]) for kind in ("original", "counterfactual"))
        as_found = goal.as_found(first.margins)

        def example(kind: str, sample: Sample) -> Example:
            now, aim = self._read(sample), as_found if kind in _AIMS_AT_ORIGINAL else goal
            start, margins = found if kind == "affirmative" else first, now.margins
            drawn = sample.found_by == "editor"  # at full size, so its detail is no accident
            facts = Facts(
                kind=kind,
                aim=describe(self._named(aim.signs), goal.multilabel),
                lam=settings.lam,
                valid=bool(aim.met(margins)),
                unchanged=now is start,
                possible=kind != "adversarial" or self.classifier.differentiable,
                rise=0.0 if self.prior.is_brief else now.fidelity - first.fidelity,
                moved=closeness(now.x, first.x, "l1"),
                boldest=float((now.x - first.x).abs().max()) / GREY_LEVEL,
                damage=self._damage(first, now),
                survived=lambda: aim.met(now.view_margins).tolist(),
                in_domain=lambda: self._in_domain(first.x),
                by_texture=lambda: not drawn and self._by_texture(aim, start, now),
            )
            stripes = {"target": goal.met(margins), "original": as_found.met(margins)}
            others = (example(kind, other) for other in sample.alternatives)
            return Example(
                image=to_image(now.x),
                closeness=closeness(now.x, first.x, settings.distance),
                validity=float(aim.validity(margins)),
                valid=facts.valid,
                fidelity=now.fidelity,
                verdict=None if kind == "original" else judge_example(facts),
                closeness_to_counterfactual=closeness(now.x, found.x, settings.distance),
                labelled_as=next((name for name, met in stripes.items() if met), "neither"),
                probabilities=self.classifier.probabilities(margins),
                also_changed=tuple(self._named(goal.others(margins) - goal.others(first.margins))),
                found_by=sample.found_by if facts.possible else None,
                alternatives=tuple(other for other in others if other.valid),
                notes=sample.notes,
            )

        return {kind: example(kind, sample) for kind, sample in samples.items()}
