"""The paper's three kinds of example and its two ablations, each as a problem for a method."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.faces.renderer import STYLES
from xaidiff.faces.view import FaceView
from xaidiff.images.pixels import pixel_key, to_image
from xaidiff.methods.adversarial import attack_path
from xaidiff.methods.diffusion import diffusion_path
from xaidiff.methods.editor import asked_signs
from xaidiff.methods.features import features_path
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.metrics.changes import rests_on_surroundings
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.meter import Candidate, ExampleScorer
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM, METHODS, method_function
from xaidiff.results import MAIN_KINDS, Example, OnProgress, Progress
from xaidiff.utils.words import note


@dataclass(frozen=True)
class SearchConfig:
    # the counterfactual, and two tries at an alternative
    tries: int = 3
    # of the edit's size: how far an alternative lies from the others, at least
    min_alternative_distance: float = 0.3


SEARCH = SearchConfig()

_DRAWING = 0.9  # of the progress bar


class ProgressReporter:
    """The progress of several explanations. An exception from the callback cancels them."""

    def __init__(self, on_progress: OnProgress | None = None, count: int = 1) -> None:
        self._on_progress, self._count, self._fraction = on_progress, count, 0.0
        self.finished, self.cancelled = 0, False

    def __call__(self, stage: str, share: float, image: Tensor | None = None) -> None:
        if self._on_progress:
            self._fraction = max(self._fraction, (self.finished + share) / self._count)
            self.cancelled = True
            shown = None if image is None else to_image(image[0])
            self._on_progress(Progress(stage, self._fraction, shown))
            self.cancelled = False

    def drawing(self, kind: str, kinds: Sequence[str], done: float, image: Tensor) -> None:
        self(kind, _DRAWING * (kinds.index(kind) + done) / len(kinds), image)


class ExampleSearch:
    """For one image and one seed. It keeps the paths that it finds, since they serve every λ."""

    def __init__(
        self,
        models: Models,
        x: Tensor,
        settings: Settings,
        mask: Tensor | None = None,
        face: FaceView | None = None,
        may_diffuse: bool = False,
    ) -> None:
        """With a `face`, the method is `features`. With `may_diffuse`, diffusion backs that up."""
        assert settings.steps is not None
        x, goal = x[None].to(models.device), Goal.of([settings.target], models.classifier)
        goal, mask = goal.to(models.device), None if mask is None else mask.to(models.device)
        held = goal.others(models.log_odds(x)) * bool(settings.hold_others)
        self.models, self.settings, self.meter = (
            models,
            settings,
            ExampleScorer(models, x, goal, face),
        )
        self.problem = Problem(
            x, goal, held, settings.seed, settings.steps, settings.distance, mask, face
        )
        self._may_diffuse = may_diffuse
        self._paths: dict[tuple[object, ...], Solution] = {}

    def _posed(self, kind: str, counterfactual: Tensor, style: int) -> Problem:
        """Definitions 1 to 3. The affirmative gets nothing of the original but its label."""
        problem = self.problem
        if kind == "affirmative":
            held = problem.goal.others(self.models.log_odds(counterfactual)) * (problem.held != 0)
            return replace(problem, x=counterfactual, goal=self.meter.back, held=held).reseeded(1)
        distance = None if kind == "without_closeness" else problem.distance
        problem = replace(problem, distance=distance, style=self.settings.seed % STYLES)
        if problem.face and style:
            problem = self._unlike_the_first(problem, style)
        return problem.reseeded(2 * style)

    def _unlike_the_first(self, problem: Problem, number: int) -> Problem:
        """The first alternative does without the main feature. The second has another style."""
        if number > 1:
            return replace(problem, style=(problem.style + 1) % STYLES)
        first = self.pictures(DEFAULT_LAM, MAIN_KINDS[:2])["counterfactual"]
        changes = self.meter.in_words(first, problem.x, problem.goal).get("changes", ())
        return replace(problem, banned=frozenset(change.feature for change in changes[:1]))

    def _method(self, kind: str, problem: Problem, lam: float) -> Callable[..., Solution]:
        name, models = self.settings.method, self.models
        if kind == "adversarial":
            return attack_path
        nothing_to_do = lam == 0 or problem.goal.met(models.log_odds(problem.x))
        if nothing_to_do and problem.distance and METHODS[name].quick:
            return _no_path
        if name in ("fast", "features", "editor"):
            if not problem.distance:
                name = "diffusion"  # only a prior can let go of the photo
            elif problem.face and problem.face.edit_of(problem.x):
                return _features_then_diffusion if self._may_diffuse else features_path
            else:
                can_edit = asked_signs(models, problem.goal, problem.x) is not None
                name = "editor" if can_edit else "diffusion"
        return method_function(name)

    def pictures(
        self,
        lam: float,
        kinds: Sequence[str],
        report: ProgressReporter | None = None,
        given: Candidate | None = None,
        style: int = 0,
    ) -> dict[str, Candidate]:
        """In the order of a result. A `given` picture is taken as the counterfactual."""
        x, report = self.problem.x, report or ProgressReporter()
        found = {"original": Candidate(x)}
        if given:
            found["counterfactual"] = given._replace(image=given.image.to(x.device))
        for kind in (missing := [kind for kind in kinds if kind not in found]):
            problem = self._posed(kind, found.get("counterfactual", found["original"]).image, style)
            strength = 0 if kind == "without_validity" else lam
            method = self._method(kind, problem, strength)
            on_step = functools.partial(report.drawing, kind, missing)
            if (key := (kind, method, style, pixel_key(problem.x))) not in self._paths:
                self._paths[key] = method(self.models, problem, on_step)
            image, name = self._paths[key].at(strength), self._paths[key].found_by
            if not image.isfinite().all():
                raise InputError("The classifier's gradient is not finite. Try 'xaidiff check'.")
            found[kind] = Candidate(image, None if torch.equal(image, problem.x) else name)
            on_step(1, image)
        return found

    def remarks(self, counterfactual: Example, lam: float) -> tuple[str, ...]:
        """The notes on how the search went."""
        problem, codes = self.problem, []
        if not METHODS[self.settings.method].quick:
            return ()
        if not counterfactual.valid and lam >= DEFAULT_LAM:
            cause = "no_features" if problem.face else "not_found"
            codes.append(cause if problem.mask is None else "none_in_region")
        elif self.settings.hold_others and counterfactual.also_changed:
            codes.append("labels_moved")
        if counterfactual.found_by == "features" and self._rests_on_surroundings:
            codes.append("surroundings")
        return tuple(map(note, codes))

    @functools.cached_property
    def _rests_on_surroundings(self) -> bool:
        """It is judged at the default λ, so that the note stays as the slider moves."""
        problem, edited = self.problem, self.pictures(DEFAULT_LAM, MAIN_KINDS[:2])["counterfactual"]
        assert problem.face is not None
        return rests_on_surroundings(self.models, problem.face, problem.goal, edited.image)

    def alternatives(self, lam: float) -> list[Example]:
        """Valid edits with other features or in other styles, if they are unlike each other."""
        kinds, kept = MAIN_KINDS[:2], dict[str, Candidate]()
        pictures = self.pictures(lam, kinds)
        if (first := pictures["counterfactual"]).found_by not in ("features", "editor"):
            return []
        least = SEARCH.min_alternative_distance * closeness(first.image, self.problem.x)
        for style in range(1, SEARCH.tries):
            other = self.pictures(lam, kinds, style=style)["counterfactual"]
            apart = min(closeness(other.image, each.image) for each in (first, *kept.values()))
            is_alike_in_kind = other.found_by == first.found_by
            if (
                is_alike_in_kind
                and apart > least
                and self.problem.goal.met(self.models.log_odds(other.image))
            ):
                kept[f"alternative_{style}"] = other
        measured = self.meter.examples(pictures | kept, replace(self.settings, lam=lam))
        return sorted((measured[name] for name in kept), key=lambda example: example.closeness)


def _features_then_diffusion(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    path = features_path(models, problem, on_step)
    if path.found_by or problem.banned:
        return path
    return diffusion_path(models, problem, on_step)


def _no_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    return problem.unchanged
