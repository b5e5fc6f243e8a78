"""Measuring finished images."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.faces.redrawing import face_networks
from xaidiff.faces.view import FaceView, aligned_face
from xaidiff.faces.words import phrase, sentence
from xaidiff.images.pixels import GREY_LEVEL, pixel_key, to_image
from xaidiff.methods.goal import Goal
from xaidiff.methods.noise import Noise
from xaidiff.metrics.changes import changes_between
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.extent import is_too_far, is_visible_shape
from xaidiff.metrics.fidelity import fidelity, fidelity_noise
from xaidiff.metrics.verdict import (
    Change,
    compressed,
    verdict,
    verdict_on_change,
    views_in_any_colour,
)
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import Example, Verdict
from xaidiff.target import describe
from xaidiff.utils.words import WORDS


class Candidate(NamedTuple):
    image: Tensor  # (1, channels, height, width)
    found_by: str | None = None


class ExampleScorer:
    """Of one original's examples. It remembers, since a sweep repeats many of its images."""

    def __init__(self, models: Models, x: Tensor, goal: Goal, face: FaceView | None = None) -> None:
        """A classifier with no prior needs the `face`, which the face priors then judge."""
        self.models, self.x, self.goal, self.face = models, x, goal, face
        self.back = goal.from_prediction(models.log_odds(x))
        self._borrows_priors = face is not None and isinstance(models.prior, NoPrior)
        self._priors = face_networks() if self._borrows_priors else models
        self._noise = fidelity_noise(self._as_priors_see(x))
        self._fidelities: dict[bytes, float] = {}
        self._views: dict[bytes, Tensor] = {}

    def _as_priors_see(self, image: Tensor) -> Tensor:
        if self.face is None or not self._borrows_priors:
            return image
        return aligned_face(image.cpu(), self.face.cuts.to_frame)

    def _fidelity(self, image: Tensor) -> float:
        if (key := pixel_key(image)) not in self._fidelities:
            self._fidelities[key] = float(
                fidelity(self._priors, self._as_priors_see(image), self._noise)
            )
        return self._fidelities[key]

    def _survived(self, image: Tensor, aim: Goal) -> int:
        if (key := pixel_key(image)) not in self._views:
            priors = self._priors
            noise = Noise([1], priors.device).normal(priors.prior.channels, *image.shape[2:])
            altered = views_in_any_colour(priors, image.to(priors.device), noise)
            views = torch.cat([altered.to(image.device), compressed(image)])
            self._views[key] = self.models.classifier.log_odds(views)
        return int(aim.met(self._views[key]).sum())

    def _named(self, signs: Tensor) -> dict[str, bool]:
        pairs = zip(self.models.classifier.labels, signs[0].tolist(), strict=True)
        return {label: side > 0 for label, side in pairs if side}

    def _verdict(self, kind: str, image: Tensor, start: Tensor, aim: Goal, lam: float) -> Verdict:
        """On the change from `start` to `image`."""
        models = self.models
        if kind == "adversarial" and not models.classifier.differentiable:
            return verdict("unavailable")
        if not aim.met(models.log_odds(image)):
            outcome = "not_yet" if lam < DEFAULT_LAM and kind != "adversarial" else "failed"
            outcome = {"without_validity": "expected", "assessed": "invalid"}.get(kind, outcome)
            return verdict(outcome, aim=describe(self._named(aim.signs), aim.multilabel))
        if torch.equal(image, start):
            return verdict("unchanged")
        can_tell = self._priors.fine or not self._priors.prior.is_brief
        rise = self._fidelity(image) - max(map(self._fidelity, (start, self.x))) if can_tell else 0
        change = Change(
            survived=self._survived(image, aim),
            rise=rise,
            moved=closeness(image, start),
            boldest=float((image - start).abs().max()) / GREY_LEVEL,
            is_too_far=bool(is_too_far(start, image)),
            is_visible_shape=bool(is_visible_shape(start, image)),
        )
        return verdict_on_change(change)

    def in_words(
        self, picture: Candidate, start: Tensor, aim: Goal, holds: bool = False
    ) -> dict[str, Any]:
        """The fields of an example that only the method `features` fills."""
        view = self.face
        if view is None or picture.found_by != "features":
            return {}
        before, after = view.edit_of(start), view.edit_of(picture.image)
        assert before is not None and after is not None
        changes = changes_between(self.models, view, aim, before, after)
        summary = sentence(
            [phrase(c.feature, c.amount, holds and c.log_odds <= 0) for c in changes]
        )
        if not any(after.amounts):
            summary = WORDS["phrases"]["photo_again"].format(summary=summary)
        return {"changes": changes, "summary": summary, "style": after.style}

    def examples(self, pictures: Mapping[str, Candidate], settings: Settings) -> dict[str, Example]:
        """By kind. The second picture is the counterfactual."""
        x, goal, found = self.x, self.goal, list(pictures.values())[1].image
        others = goal.others(self.models.log_odds(x))
        holds = bool(settings.hold_others and others.any())

        def example(kind: str, image: Tensor, found_by: str | None) -> Example:
            aim = self.back if kind in ("original", "affirmative") else goal
            start, margins = found if kind == "affirmative" else x, self.models.log_odds(image)
            stripes = {"target": goal.met(margins), "original": self.back.met(margins)}
            is_changed = kind != "original"
            return Example(
                image=to_image(image[0]),
                closeness=closeness(image, x, settings.distance),
                validity=float(aim.validity(margins)),
                valid=bool(aim.met(margins)),
                fidelity=self._fidelity(image),
                fidelity_rise=self._fidelity(image) - self._fidelity(x),
                verdict=self._verdict(kind, image, start, aim, settings.lam)
                if is_changed
                else None,
                closeness_to_counterfactual=closeness(image, found, settings.distance),
                labelled_as=next((name for name, met in stripes.items() if met), "neither"),
                probabilities=self.models.classifier.probabilities(margins),
                also_changed=tuple(self._named(goal.others(margins) - others)),
                found_by=found_by,
                **self.in_words(Candidate(image, found_by), start, aim, holds),
            )

        return {kind: example(kind, *picture) for kind, picture in pictures.items()}
