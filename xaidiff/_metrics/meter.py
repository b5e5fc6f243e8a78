"""Measuring finished images."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL, to_bytes, to_image
from xaidiff._images.resizing import resample
from xaidiff._images.zoom import shrink
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Sample
from xaidiff._methods.realism import Critic
from xaidiff._metrics.closeness import closeness
from xaidiff._metrics.fidelity import fidelity
from xaidiff._metrics.likeness import detail_kept, face_change
from xaidiff._metrics.verdict import Facts, judge_example, unseen_views
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.denoiser import Denoiser
from xaidiff._results import Example
from xaidiff._settings import Settings
from xaidiff._target import describe

_AIMS_AT_ORIGINAL = ("original", "affirmative")
_FOREIGN = 4.0  # the strain from which an edit has put on a face what no face has


@dataclass(frozen=True, eq=False)
class _Reading:
    """One image. Each measure is taken when it is first asked for."""

    classifier: TorchClassifier
    prior: Denoiser
    x: Tensor

    @functools.cached_property
    def small(self) -> Tensor:
        return shrink(self.x[None], self.prior.size)

    @functools.cached_property
    def margins(self) -> Tensor:
        return self.classifier.margins(self.x[None])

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
        limit: float,
        faces: bool,
    ) -> None:
        """`limit` is that of a realistic edit's disturbance. Aligned `faces` have a better test."""
        self.classifier, self.prior, self.device, self.faces = classifier, prior, device, faces
        self._readings: dict[bytes, _Reading] = {}
        self._critic = functools.cache(lambda first: Critic(prior.denoise, first.small, limit))
        self._realism = functools.cache(lambda first, now: self._critic(first)(now.small))

    def _plausible(self, first: _Reading, now: _Reading) -> bool:
        realism = self._realism(first, now)
        return realism.strain <= _FOREIGN if self.faces else realism.plausible

    def _read(self, sample: Sample) -> _Reading:
        key, x = to_bytes(sample.image).cpu().numpy().tobytes(), sample.image[0].to(self.device)
        return self._readings.setdefault(key, _Reading(self.classifier, self.prior, x))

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
            facts = Facts(
                kind=kind,
                aim=describe(self._named(aim.signs), goal.multilabel),
                lam=settings.lam,
                valid=bool(aim.met(margins)),
                unchanged=now is start,
                possible=kind != "adversarial" or self.classifier.differentiable,
                rise=now.fidelity - first.fidelity,
                moved=closeness(now.x, first.x, "l1"),
                boldest=float((now.x - first.x).abs().max()) / GREY_LEVEL,
                face_change=face_change(now.small, first.small) if self.faces else 0.0,
                detail=detail_kept(now.small, first.small) if self.faces else 1.0,
                survived=lambda: aim.met(now.view_margins).tolist(),
                in_domain=lambda: self._critic(first).in_domain,
                plausible=lambda: self._plausible(first, now),
                by_texture=lambda: self._by_texture(aim, start, now),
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
