"""A bundle at work: what the library, the page, the audit and the evaluation all call."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaidiff._engine import batch, cautions
from xaidiff._engine.batch import Case
from xaidiff._engine.enlarging import SIDE, Enlargements
from xaidiff._engine.placement import Models, Placement, plain_torch
from xaidiff._errors import InputError
from xaidiff._images.framing import Framed, frame
from xaidiff._images.loading import ImageLike, load_photo
from xaidiff._images.masks import load_mask
from xaidiff._images.pixels import to_tensor
from xaidiff._lazy import amended, later
from xaidiff._memory import memory_limit
from xaidiff._methods.fast.sampler import sufficient_adjustments
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Cache, Context, Sample
from xaidiff._methods.samplers import DEFAULT_LAM, check_settings, find_sampler
from xaidiff._methods.unguided import sample_prior
from xaidiff._metrics.evidence import evidence
from xaidiff._metrics.meter import Meter
from xaidiff._metrics.saliency import saliency_maps
from xaidiff._models.bundle import Bundle
from xaidiff._models.classifier import probes
from xaidiff._results import (
    ABLATIONS,
    MAIN_KINDS,
    Example,
    Explanation,
    OnProgress,
    Progress,
    Verdict,
)
from xaidiff._settings import Settings
from xaidiff._target import TargetLike, describe, parse_target

_BATCH_PIXELS = 12 * 64 * 64  # larger batches take more memory and are no faster on a CPU
_NONE_IN_REGION = "No counterfactual was found within the region that may change."
_NOT_FOUND = (
    "No counterfactual was found. Run 'xaidiff fit' or Explainer.fit on a folder of such images: "
    "an editor learns cues that the prior has never seen."
)
_UNFITTED = (
    "This classifier has no gradient and no editor is fitted to it, so only adjustments of "
    "the whole image were tried. Run 'xaidiff fit' or Explainer.fit first."
)
_STALE = (
    "The bundle's editor was fitted to other weights, so it was not used: this classifier answers "
    "differently. Run 'xaidiff fit' or Explainer.fit again."
)

Measure = Callable[[Case, Mapping[str, Sample]], dict[str, Example]]


class _Sweep(NamedTuple):
    """What the cases of one photo and one seed share."""

    searches: dict[Any, Any]
    measure: Measure


def _within(on_progress: OnProgress, start: int, count: int, total: int) -> OnProgress:
    """Report one batch's progress as progress of the whole call."""

    def report(progress: Progress) -> None:
        on_progress(replace(progress, fraction=(start + count * progress.fraction) / total))

    return report


class Engine:
    """Takes and gives tensors on the CPU, wherever it works."""

    def __init__(self, bundle: Bundle, device: str | torch.device | None = None) -> None:
        check_settings(bundle.settings)
        self.bundle, self.classifier, self.prior = bundle, bundle.classifier, bundle.prior
        self.placement = Placement(bundle, device)
        self.cache: Cache = {}

    def on(self, device: str | torch.device | None) -> "Engine":
        """An engine on another device, which shares this one's cache."""
        moved = copy.copy(self)
        moved.placement = Placement(self.bundle, device)
        return moved

    def with_bundle(self, bundle: Bundle) -> "Engine":
        return Engine(bundle, self.placement.asked_for)

    def prepare(self) -> None:
        """Do now what would wait for the first use, as far as it needs no backward pass."""
        with plain_torch(torch.device("cpu")):
            self.classifier.guiding_margins(probes(self.prior.channels, self.classifier.size)[:1])

    @property
    def batch_size(self) -> int:
        height, width = self.classifier.size
        return max(1, min(64, _BATCH_PIXELS // max(self.prior.size**2, height * width)))

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        framing, size = self.bundle.framing, self.bundle.size
        return frame(load_photo(image), framing, size, self.prior.channels, align, face)

    def target(self, target: TargetLike) -> dict[str, bool]:
        return parse_target(target, self.classifier.labels, self.classifier.multilabel)

    def goal(self, target: Mapping[str, bool]) -> Goal:
        return Goal.of([target], self.classifier)

    def completed(self, settings: Settings) -> Settings:
        """Fill in the defaults that depend on the method."""
        sampler, hold = find_sampler(settings.method), settings.hold_others
        return replace(
            settings,
            steps=settings.steps or sampler.default_steps(self.bundle.settings),
            hold_others=sampler.holds_others if hold is None else bool(hold),
        )

    def listed(self, name: str, values: Iterable[Any]) -> list[Any]:
        """Values for one result each, unless there are none or too many."""
        # Bytes: the picture, the probabilities and the rest.
        example = (
            8 * math.prod(self.bundle.size) + 4 * SIDE**2 + 100 * len(self.classifier.labels) + 2000
        )
        most = memory_limit() // (len(MAIN_KINDS) * example)
        listed = list(itertools.islice(values, most + 1)) if isinstance(values, Iterable) else []
        if not listed:
            raise InputError(f"{name} must be a list with at least one value, not {values!r}.")
        if len(listed) > most:
            raise InputError(f"More than {most:,} {name} would not fit in memory. Ask for fewer.")
        return listed

    def margins(self, x: Tensor) -> Tensor:
        return self.placement.run(lambda models: models.margins(x).cpu())

    def _own_margins(self, x: Tensor) -> Tensor:
        """Of one image that is the user's."""
        self.placement.run(lambda on: on.classifier.require_finite(x[None].to(on.device)))
        return self.margins(x[None])

    def predict(self, framed: Framed) -> dict[str, float]:
        return self.classifier.probabilities(self._own_margins(to_tensor(framed.image)))

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        return bool(self.goal(target).met(self._own_margins(x)))

    def samples(self, count: int) -> Tensor:
        """Of the prior alone."""
        return self.placement.run(lambda on: sample_prior(on.prior, count, on.device).cpu())

    def changes_with_size(self, framed: Framed, target: Mapping[str, bool] | None = None) -> bool:
        return self.placement.run(lambda on: cautions.changes_with_size(on, framed, target))

    def photo_notes(self, framed: Framed, target: Mapping[str, bool]) -> tuple[str, ...]:
        """On how the file became the image that is explained."""
        height, width = self.classifier.size
        sizes = f"The classifier takes {width}x{height} but gets the prior's {self.prior.size}"
        if self.changes_with_size(framed, target):
            return *framed.notes, (
                f"{sizes}. On the file's own pixels it decides otherwise, so this explains "
                "another decision. Turn on full_size (--full-size)."
            )
        blurred = max(self.classifier.size) > max(self.bundle.size)
        return framed.notes + (f"{sizes}. Turn on full_size (--full-size).",) * blurred

    def model_notes(
        self, x: Tensor, counterfactuals: Tensor, ask_prior: bool = True
    ) -> tuple[str, ...]:
        """On how well the models suit each other, one image and the device."""
        notes = self.placement.run(
            lambda on: cautions.objections(on, self.cache, x, counterfactuals, ask_prior)
        )
        bundle = self.bundle
        unfitted = not (self.classifier.differentiable or bundle.editor or bundle.steering)
        fitting = _STALE * (bundle.own_editor and not bundle.editor) or _UNFITTED * unfitted
        return tuple(filter(None, [*notes, fitting, self.placement.note]))

    def _context(self, models: Models) -> Context:
        return Context(
            models.prior.denoise,
            models.classifier.guiding_margins,
            self.bundle.settings,
            models.steered,
            self.classifier.differentiable,
            self.prior.size,
            models.doubler,
            models.editor,
        )

    def adjustments(self, case: Case) -> dict[str, float]:
        """The whole-image adjustments that reach the target alone, and their changes."""

        def work(models: Models) -> dict[str, float]:
            problem = batch.pose(models, [case], None, self.classifier.mirror)
            return sufficient_adjustments(self._context(models), problem)

        return self.placement.run(work)

    def evidence(self, goal: Goal, before: Tensor, after: Tensor) -> np.ndarray:
        def work(on: Models) -> np.ndarray:
            there = replace(goal, signs=goal.signs.to(on.device))
            ends = torch.stack([before, after]).to(on.device)
            gained = float((there.signs * on.margins(ends).diff(dim=0)).sum())
            return evidence(on.classifier, there, ends[0], ends[1], gained).cpu().numpy()

        return self.placement.run(work)

    def saliency(self, x: Tensor, target: Mapping[str, bool]) -> dict[str, np.ndarray]:
        """The usual maps of why the image is not at the target."""

        def work(on: Models) -> dict[str, np.ndarray]:
            goal = Goal.of([target], on.classifier, on.device).as_found(on.margins(x[None]))
            maps = saliency_maps(on.classifier, x[None].to(on.device), goal.signs)
            return {name: values.numpy() for name, values in maps.items()}

        return self.placement.run(work)

    def _require_a_way(self, settings: Settings) -> None:
        if self.classifier.differentiable:
            return
        if find_sampler(settings.method).needs_gradient:
            raise InputError(
                f"The {settings.method} method needs the classifier's gradient, and this one "
                "has none. Use the fast method."
            )

    def generate(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
        searches: dict[Any, Any] | None = None,
    ) -> dict[str, list[Sample]]:
        """The images of each kind, for one batch."""
        self._require_a_way(cases[0].settings)
        cases = [replace(case, settings=self.completed(case.settings)) for case in cases]

        def work(models: Models, report: OnProgress | None) -> dict[str, list[Sample]]:
            cautions.first_use(models, self.cache)
            context = replace(self._context(models), searches={} if searches is None else searches)
            problem = batch.pose(models, cases, mask, self.classifier.mirror)
            found = batch.generate(models, context, problem, cases, kinds, report)
            return {kind: [*map(batch.on_cpu, samples)] for kind, samples in found.items()}

        return self.placement.run_reporting(work, on_progress)

    def _measurer(self) -> Measure:
        """A function that measures one case's samples, and remembers the images it has seen."""
        meters: dict[torch.device, Meter] = {}

        def measure(case: Case, samples: Mapping[str, Sample], on: Models) -> dict[str, Example]:
            if on.device not in meters:
                meters[on.device] = Meter(
                    on.classifier,
                    on.prior,
                    on.device,
                    on.realism,
                    lambda x: cautions.domain(on, self.cache, x).passed,
                    on.margins,
                )
            goal = Goal.of([case.settings.target], on.classifier, on.device)
            return meters[on.device].examples(samples, goal, case.settings)

        return lambda case, samples: self.placement.run(lambda on: measure(case, samples, on))

    def _examples(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str],
        mask: Tensor | None,
        on_progress: OnProgress | None,
        sweep: _Sweep | None = None,
    ) -> Iterator[dict[str, Example]]:
        """The cases of a sweep go one by one, so that the first need not wait for the others."""
        for start in range(0, len(cases), size := 1 if sweep else self.batch_size):
            part = cases[start : start + size]
            searches, measure = sweep or _Sweep({}, self._measurer())
            report = on_progress and _within(on_progress, start, len(part), len(cases))
            samples = self.generate(part, kinds, mask, report, searches)
            for row, case in enumerate(part):
                examples = measure(case, {kind: found[row] for kind, found in samples.items()})
                if report:
                    left = (1 - batch.SAMPLING_SHARE) * (1 - (row + 1) / len(part))
                    report(Progress("measuring", 1 - left, None))
                yield self._with_evidence(examples, case.settings.target)

    def _with_evidence(
        self, examples: Mapping[str, Example], target: Mapping[str, bool]
    ) -> dict[str, Example]:
        original, counterfactual = (examples[kind].image for kind in MAIN_KINDS[:2])

        def added(kind: str, example: Example) -> Example:
            def make() -> np.ndarray:
                before, after = to_tensor(original), to_tensor(example.image)
                if kind != "affirmative":
                    return self.evidence(self.goal(target), before, after)
                back = self.goal(target).as_found(self.margins(before[None]))
                return self.evidence(back, to_tensor(counterfactual), after)

            others = tuple(added(kind, other) for other in example.alternatives)
            return replace(example, evidence=later(make), alternatives=others)

        return {kind: e if kind == "original" else added(kind, e) for kind, e in examples.items()}

    def examples(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[dict[str, Example]]:
        """The measured examples of any number of cases."""
        return list(self._examples(cases, kinds, mask, on_progress))

    def _require_a_change(self, x: Tensor, target: Mapping[str, bool]) -> None:
        if self.meets(x, target):
            raise InputError(
                "The image already meets the target: the classifier says "
                f"“{describe(target, self.classifier.multilabel)}”. Ask for something that it "
                f"does not say. {self.classifier.output_kind.note}".strip()
            )

    def explain_each(
        self,
        framed: Framed,
        variants: Sequence[Settings],
        ablations: bool = False,
        mask: ImageLike | None = None,
        on_progress: OnProgress | None = None,
        given: Example | None = None,
    ) -> Iterator[Explanation]:
        """An explanation of the photo for each of the settings, which differ in λ and seed.

        Each is made only when it is asked for. A `given` example is taken as the counterfactual.
        """
        x, target = to_tensor(framed.image), variants[0].target
        self._require_a_change(x, target)
        region = None if mask is None else load_mask(mask, framed)
        free = None if region is None else (to_tensor(region)[None] + 1) / 2
        sample = Sample(to_tensor(given.image)[None], given.found_by) if given else None
        cases = [Case(x, self.completed(settings), given=sample) for settings in variants]
        kinds, notes = MAIN_KINDS + ABLATIONS * bool(ablations), None
        pictures, quick = (
            Enlargements(framed, self.placement),
            find_sampler(variants[0].method).quick,
        )
        one_search = quick and len({settings.seed for settings in variants}) == 1
        sweep = _Sweep({}, self._measurer()) if one_search else None

        def sharp(example: Example) -> Example:
            return amended(example, enlarged=later(lambda: pictures.of(example.image)))

        def alternatives(case: Case) -> tuple[Example, ...]:
            asked = [replace(case, alternatives=True)]
            (again,) = self._examples(asked, MAIN_KINDS[:2], free, None, sweep)
            return tuple(map(sharp, again["counterfactual"].alternatives))

        measured = self._examples(cases, kinds, free, on_progress, sweep)
        for case, examples in zip(cases, measured, strict=True):
            others = later(functools.partial(alternatives, case)) if quick and not given else ()
            examples["counterfactual"] = found = amended(
                examples["counterfactual"], alternatives=others
            )
            if notes is None:
                notes = self.photo_notes(framed, target)
                notes += self.model_notes(x, to_tensor(found.image)[None])
            failed = not found.valid and case.settings.lam >= DEFAULT_LAM
            fit_helps = quick and self.classifier.differentiable and not self.bundle.editor
            advice = _NONE_IN_REGION if region is not None else _NOT_FOUND * fit_helps
            yield Explanation(
                **{kind: sharp(example) for kind, example in examples.items()},
                settings=case.settings,
                model=self.bundle.name,
                multilabel=self.classifier.multilabel,
                notes=(*notes, *found.notes, *[advice] * bool(failed and advice)),
                mask=region,
            )

    def assess(self, original: Image.Image, edited: Image.Image, settings: Settings) -> Example:
        """Measure anyone's edit. Both images are framed already."""
        x = to_tensor(original)
        self._require_a_change(x, settings.target)
        self._own_margins(z := to_tensor(edited))
        samples = {"original": Sample(x[None]), "counterfactual": Sample(z[None])}
        examples = self._measurer()(Case(x, settings), samples)
        found = self._with_evidence(examples, settings.target)["counterfactual"]
        if not found.valid:  # there was no search that could have failed
            aim = describe(settings.target, self.classifier.multilabel)
            verdict = Verdict(False, f"Not valid: the classifier does not say “{aim}”.")
            found = amended(found, verdict=verdict)
        return amended(found, notes=self.model_notes(x, z[None]))

    def explain(self, *arguments: Any, **options: Any) -> list[Explanation]:
        """All of `explain_each`."""
        return list(self.explain_each(*arguments, **options))
