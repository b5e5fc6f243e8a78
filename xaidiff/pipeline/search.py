"""Finding the images of one explanation, for one photo and one seed.

An explanation shows how a photo must change for a classifier to give it the *target*: the labels
that the user wants. The table below defines its kinds of image. Each kind is the same optimisation
with other inputs: stay near a start image, and make the classifier give certain labels. These are
definitions 1 to 3 of "the paper" (Vaeth et al., 2024, *Generative Example-Based Explanations*), and
its two ablations. λ (`lam`) is the user's setting from 0 (stay close) to 1 (convince the
classifier).

| Kind | Start | Wanted labels | Particulars |
| --- | --- | --- | --- |
| counterfactual | the photo | the target | must be realistic |
| affirmative | the counterfactual | the photo's | must be realistic |
| adversarial | the photo | the target | gradient steps on the pixels |
| without_closeness | the photo | the target | need not stay near the start |
| without_validity | the photo | the target | λ = 0, so the labels have no weight |

`ExampleSearch` writes each kind as a `Problem`: a start image `x`, the wanted labels as a tensor
(the `Goal`), and options. It then picks the *method*, or algorithm, that solves the problem: named
edits of a face ("features"), a trained one-pass network ("editor") or a diffusion model guided by
the classifier's gradient. The default method, "fast", stands for this choice. A user can also ask
for the paper's own slow diffusion sampler, which is the only method that is not marked as `quick`.
A method is a function named `..._path`, and a *search* is one run of it. It returns a `Solution`,
which gives an image for any λ. Solutions are cached, so another λ needs no new search.

A `Candidate` is an image with the name of what made it (`found_by`). An `Example` is such an image
with its measurements. It is *valid* if it gets the wanted labels, and its *closeness* is its
distance from the photo. Images have the shape (1, channels, height, width), and are on the -1..1
scale.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.faces.renderer import STYLE_COUNT
from xaidiff.faces.view import FaceView
from xaidiff.images.pixels import pixel_key, quantise
from xaidiff.methods.adversarial import attack_path
from xaidiff.methods.diffusion import diffusion_path
from xaidiff.methods.editor import editor_request_signs
from xaidiff.methods.features import features_path
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.metrics.changes import rests_on_surroundings
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.scorer import Candidate, ExampleScorer
from xaidiff.models.on_device import Models
from xaidiff.pipeline.progress import ProgressReporter
from xaidiff.registry import DEFAULT_LAM, METHODS, method_function
from xaidiff.results import Example
from xaidiff.utils.words import note

MethodFunction = Callable[[Models, Problem, OnStep], Solution]


@dataclass(frozen=True)
class SearchConfig:
    """How alternative counterfactuals are looked for."""

    # The number of searches: one for the counterfactual, and the others for alternatives.
    tries: int = 3
    # An alternative must differ from each other counterfactual by this share of the distance
    # between the first counterfactual and the photo.
    min_alternative_distance: float = 0.3


SEARCH = SearchConfig()


class ExampleSearch:
    """Finds the images of an explanation, and remembers the solutions behind them.

    Args:
        models: The classifier and the other networks, on one device.
        x: The classifier's view of the photo, of shape (channels, height, width).
        settings: The user's choices, with the defaults filled in.
        mask: 1 where a pixel may change. By default, all may.
        face: What draws named edits (*features*), such as a smile, on the photo's face. It is None
            if the method "features" is not to be used.
        may_diffuse: Whether guided diffusion takes over if no edit of the face works.

    Attributes:
        problem: The counterfactual's problem. The other kinds' problems are derived from it.
        scorer: Measures the images that are found.
    """

    def __init__(
        self,
        models: Models,
        x: Tensor,
        settings: Settings,
        mask: Tensor | None = None,
        face: FaceView | None = None,
        may_diffuse: bool = False,
    ) -> None:
        assert settings.steps is not None
        x = x[None].to(models.device)
        goal = Goal.from_targets([settings.target], models.classifier).to(models.device)
        # With `hold_others`, the labels outside the target should keep their answers, if the labels
        # are independent yes/no questions and not competing classes. `held` is +1 for such a "yes",
        # -1 for such a "no", and 0 for every other label.
        held = goal.other_labels(models.log_odds(x)) * bool(settings.hold_others)
        self.models = models
        self.settings = settings
        self.scorer = ExampleScorer(models, x, goal, face)
        self.problem = Problem(
            x=x,
            goal=goal,
            held=held,
            seed=settings.seed,
            steps=settings.steps,
            distance=settings.distance,
            mask=None if mask is None else mask.to(models.device),
            face=face,
        )
        self._may_diffuse = may_diffuse
        self._solutions: dict[tuple[object, ...], Solution] = {}

    def pictures(
        self,
        lam: float,
        kinds: Sequence[str],
        reporter: ProgressReporter | None = None,
        given: Candidate | None = None,
        attempt: int = 0,
    ) -> dict[str, Candidate]:
        """Return the original and an image of each kind, not yet measured.

        Args:
            lam: From 0 (stay close) to 1 (convince the classifier).
            kinds: Those to draw. The affirmative must come after the counterfactual.
            reporter: Is told of each step.
            given: An image to take as the counterfactual, in place of searching for one.
            attempt: 0 for the usual search. Higher numbers look for alternatives to its result.
        """
        reporter = reporter or ProgressReporter()
        images = {"original": Candidate(self.problem.x)}
        if given:
            images["counterfactual"] = given._replace(image=given.image.to(self.problem.x.device))
        missing = [kind for kind in kinds if kind not in images]
        for kind in missing:
            if kind == "affirmative":
                start = images.get("counterfactual", images["original"])
                problem = self._affirmative_problem(start.image)
            else:
                problem = self._target_problem(kind, attempt)
            on_step = functools.partial(reporter.drawing, kind, missing)
            kind_lam = 0 if kind == "without_validity" else lam
            images[kind] = self._solve(kind, problem, kind_lam, attempt, on_step)
        return images

    def counterfactual(self, lam: float, attempt: int = 0) -> Candidate:
        """Return the counterfactual alone. The arguments are those of `pictures`."""
        return self.pictures(lam, ["counterfactual"], None, None, attempt)["counterfactual"]

    def alternatives(self, lam: float) -> list[Example]:
        """Return other valid counterfactuals, measured and closest first.

        Each comes from the same method as the first, and looks clearly unlike the others.
        """
        images = self.pictures(lam, ["counterfactual"])
        first = images["counterfactual"]
        if first.found_by not in ("features", "editor"):
            return []
        min_distance = SEARCH.min_alternative_distance * closeness(first.image, self.problem.x)
        kept: dict[str, Candidate] = {}
        for attempt in range(1, SEARCH.tries):
            other = self.counterfactual(lam, attempt)
            distance = min(closeness(other.image, known.image) for known in (first, *kept.values()))
            if other.found_by != first.found_by or distance <= min_distance:
                continue
            if self.problem.goal.is_met(self.models.log_odds(other.image)):
                kept[f"alternative_{attempt}"] = other
        examples = self.scorer.examples(images | kept, replace(self.settings, lam=lam))
        return sorted((examples[name] for name in kept), key=lambda example: example.closeness)

    def notes(self, counterfactual: Example, lam: float) -> tuple[str, ...]:
        """Return sentences for the user on how the search went. The paper's sampler gets none."""
        if not METHODS[self.settings.method].quick:
            return ()
        codes = []  # keys of the table of notes in utils/words.json
        # For a λ below the default, a counterfactual may stop short of the target on purpose.
        if not counterfactual.valid and lam >= DEFAULT_LAM:
            if self.problem.mask is not None:
                codes.append("none_in_region")  # nothing was found within the user's mask
            else:
                # No edit of the face works, or no other method has found anything.
                codes.append("no_features" if self.problem.face else "not_found")
        elif self.settings.hold_others and counterfactual.also_changed:
            codes.append("labels_moved")  # some labels outside the target have flipped
        if counterfactual.found_by == "features" and self._background_matters:
            codes.append("surroundings")  # the classifier also reads something outside the face
        return tuple(note(code) for code in codes)

    @functools.cached_property
    def _background_matters(self) -> bool:
        """Whether the classifier's answer also depends strongly on what lies around the face.

        This is tested at the default λ, so that the note does not come and go as λ changes.
        """
        problem = self.problem
        assert problem.face is not None
        edited = self.counterfactual(DEFAULT_LAM).image
        return rests_on_surroundings(self.models, problem.face, problem.goal, edited)

    def _affirmative_problem(self, counterfactual: Tensor) -> Problem:
        """Pose the problem of going from the counterfactual back to the photo's labels.

        The problem uses only the photo's labels, and never the photo's pixels.
        """
        other_labels = self.problem.goal.other_labels(self.models.log_odds(counterfactual))
        held = other_labels * (self.problem.held != 0)
        problem = replace(self.problem, x=counterfactual, goal=self.scorer.original_goal, held=held)
        # Each number gives an independent seed. `_target_problem` uses the even numbers.
        return problem.reseeded(1)

    def _target_problem(self, kind: str, attempt: int) -> Problem:
        """Pose the problem for a kind that goes from the photo to the target."""
        # A style chooses the look of what is drawn on a face, such as the frames of eyeglasses.
        problem = replace(self.problem, style=self.settings.seed % STYLE_COUNT)
        if kind == "without_closeness":
            problem = replace(problem, distance=None)
        # On a face, the first alternative may not use the counterfactual's main feature, and a
        # later alternative is drawn in the next style.
        if problem.face and attempt == 1:
            problem = replace(problem, banned=self._main_feature())
        elif problem.face and attempt > 1:
            problem = replace(problem, style=(problem.style + 1) % STYLE_COUNT)
        return problem.reseeded(2 * attempt)

    def _main_feature(self) -> frozenset[str]:
        """Return the face feature that moved the classifier most in the first counterfactual.

        The set is empty if that counterfactual was not made from face features.
        """
        first = self.counterfactual(DEFAULT_LAM)
        description = self.scorer.describe_changes(first, self.problem.x, self.problem.goal)
        changes = description.get("changes", ())
        return frozenset(change.feature for change in changes[:1])

    def _solve(
        self, kind: str, problem: Problem, lam: float, attempt: int, on_step: OnStep
    ) -> Candidate:
        """Return the problem's image at this λ, from the cache of solutions if possible."""
        method = self._choose_method(kind, problem, lam)
        key = (kind, method, attempt, pixel_key(problem.x))
        if key not in self._solutions:
            self._solutions[key] = method(self.models, problem, on_step)
        solution = self._solutions[key]
        image = solution.at(lam)
        if not image.isfinite().all():
            raise InputError("The classifier's gradient is not finite. Try 'xaidiff check'.")
        image = quantise(image)  # a user's own method may not have rounded it to 8 bits
        on_step(1, image)
        is_unchanged = torch.equal(image, problem.x)
        return Candidate(image, None if is_unchanged else solution.found_by)

    def _choose_method(self, kind: str, problem: Problem, lam: float) -> MethodFunction:
        name = self.settings.method
        if kind == "adversarial":
            return attack_path
        # The paper's sampler redraws the image even when there is nothing to gain. The other
        # methods then leave it unchanged.
        nothing_to_gain = lam == 0 or problem.goal.is_met(self.models.log_odds(problem.x))
        if nothing_to_gain and problem.distance and METHODS[name].quick:
            return _leave_unchanged
        if name not in ("fast", "features", "editor"):
            return method_function(name)

        if not problem.distance:  # the kind "without_closeness"
            return method_function("diffusion")  # only a diffusion can draw an unrelated image
        # `edit_of` knows the start image only if it is the photo, or was drawn from face features.
        if problem.face and problem.face.edit_of(problem.x):
            return _features_then_diffusion if self._may_diffuse else features_path
        # The signs are None if there is no editor, or if it has not learned the goal's labels.
        editor_knows_goal = editor_request_signs(self.models, problem.goal, problem.x) is not None
        return method_function("editor" if editor_knows_goal else "diffusion")


@dataclass(frozen=True)
class SearchInputs:
    """The arguments of an `ExampleSearch` that depend neither on the device nor on the seed."""

    x: Tensor
    settings: Settings
    mask: Tensor | None
    face: FaceView | None
    may_diffuse: bool

    def start(self, models: Models, seed: int) -> ExampleSearch:
        """Return a new search with these networks and this seed."""
        settings = replace(self.settings, seed=seed)
        return ExampleSearch(models, self.x, settings, self.mask, self.face, self.may_diffuse)


def _features_then_diffusion(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Edit the face, and diffuse if that fails, unless a feature is banned for an alternative."""
    solution = features_path(models, problem, on_step)
    if solution.found_by or problem.banned:
        return solution
    return diffusion_path(models, problem, on_step)


def _leave_unchanged(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    return problem.unchanged
