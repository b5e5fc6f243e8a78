"""A bundle at work: what the library, the page, the audit and the evaluation all call."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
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
from xaidiff._memory import memory_limit
from xaidiff._methods.fast.sampler import sufficient_adjustments
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Cache, Context, Sample
from xaidiff._methods.samplers import DEFAULT_LAM, check_settings, find_sampler
from xaidiff._methods.unguided import sample_prior
from xaidiff._metrics.evidence import evidence
from xaidiff._metrics.meter import Meter
from xaidiff._metrics.saliency import saliency_maps
from xaidiff._models.bundle import Bundle
from xaidiff._models.classifier import probes
from xaidiff._results import ABLATIONS, MAIN_KINDS, Example, Explanation, OnProgress, Progress
from xaidiff._settings import Settings
from xaidiff._target import TargetLike, describe, parse_target

_BATCH_PIXELS = 12 * 64 * 64  # larger batches take more memory and are no faster on a CPU
_LONGEST_SWEEP = 32
_NONE_IN_REGION = "No counterfactual was found within the region that may change."
_UNFITTED = (
    "This classifier has no gradient and the prior is not fitted to it, so only adjustments of "
    "the whole image were tried. Run 'xaidiff fit' or Explainer.fit first."
)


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

    def predict(self, framed: Framed) -> dict[str, float]:
        return self.classifier.probabilities(self.margins(to_tensor(framed.image)[None]))

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        return bool(self.goal(target).met(self.margins(x[None])))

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

    def model_notes(self, x: Tensor, counterfactuals: Tensor) -> tuple[str, ...]:
        """On how well the models suit each other, one image and the device."""
        notes = self.placement.run(
            lambda on: cautions.objections(on, self.cache, x, counterfactuals)
        )
        unfitted = not (self.classifier.differentiable or self.bundle.steering)
        return tuple(filter(None, [*notes, _UNFITTED * unfitted, self.placement.note]))

    def _context(self, models: Models) -> Context:
        return Context(
            models.prior.denoise,
            models.classifier.guiding_margins,
            self.bundle.settings,
            self.cache,
            models.steered,
            self.classifier.differentiable,
            self.prior.size,
            models.doubler,
        )

    def adjustments(self, case: Case) -> dict[str, float]:
        """The whole-image adjustments that reach the target alone, and their changes."""

        def work(models: Models) -> dict[str, float]:
            problem = batch.pose(models, [case], None, self.classifier.mirror)
            return sufficient_adjustments(self._context(models), problem)

        return self.placement.run(work)

    def evidence(self, case: Case, after: Tensor) -> np.ndarray:
        """For a counterfactual that was made earlier."""

        def work(on: Models) -> np.ndarray:
            goal, ends = (
                Goal.of([case.settings.target], on.classifier, on.device),
                torch.stack([case.x, after]).to(on.device),
            )
            gained = float((goal.signs * on.margins(ends).diff(dim=0)).sum())
            return evidence(on.classifier, goal, ends[0], ends[1], gained).cpu().numpy()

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
                f"The {settings.method} method needs the classifier's gradient, and a function "
                "has none. Use the fast method."
            )

    def generate(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
    ) -> dict[str, list[Sample]]:
        """The images of each kind, for one batch."""
        self._require_a_way(cases[0].settings)
        cases = [replace(case, settings=self.completed(case.settings)) for case in cases]

        def work(models: Models, report: OnProgress | None) -> dict[str, list[Sample]]:
            cautions.first_use(models, self.cache)
            context = self._context(models)
            problem = batch.pose(models, cases, mask, self.classifier.mirror)
            found = batch.generate(models, context, problem, cases[0].settings, kinds, report)
            return {kind: [*map(batch.on_cpu, samples)] for kind, samples in found.items()}

        return self.placement.run_reporting(work, on_progress)

    def _measurer(self) -> Callable[[Case, Mapping[str, Sample]], dict[str, Example]]:
        """A function that measures one case's samples, and remembers the images it has seen."""
        limit, meters = FastSettings.with_overrides(self.bundle.settings).realism, {}
        faces = self.bundle.framing == "face"

        def measure(case: Case, samples: Mapping[str, Sample], on: Models) -> dict[str, Example]:
            if on.device not in meters:
                meters[on.device] = Meter(on.classifier, on.prior, on.device, limit, faces)
            goal = Goal.of([case.settings.target], on.classifier, on.device)
            return meters[on.device].examples(samples, goal, case.settings)

        return lambda case, samples: self.placement.run(lambda on: measure(case, samples, on))

    def _examples(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str],
        mask: Tensor | None,
        on_progress: OnProgress | None,
    ) -> Iterator[dict[str, Example]]:
        # A sweep shares one search, so it stays together.
        sweep = 0 < len(cases) <= _LONGEST_SWEEP and len({c.settings.seed for c in cases}) == 1
        together = sweep and find_sampler(cases[0].settings.method).quick
        for start in range(0, len(cases), size := len(cases) if together else self.batch_size):
            part, measure = cases[start : start + size], self._measurer()
            report = on_progress and _within(on_progress, start, len(part), len(cases))
            samples = self.generate(part, kinds, mask, report)
            for row, case in enumerate(part):
                examples = measure(case, {kind: found[row] for kind, found in samples.items()})
                if report:
                    left = (1 - batch.SAMPLING_SHARE) * (1 - (row + 1) / len(part))
                    report(Progress("measuring", 1 - left, None))
                yield examples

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
        enlarge: bool = True,
    ) -> Iterator[Explanation]:
        """An explanation of the photo for each of the settings, which differ in λ and seed.

        Each is measured only when it is asked for.
        """
        x, target = to_tensor(framed.image), variants[0].target
        self._require_a_change(x, target)
        region = None if mask is None else load_mask(mask, framed)
        free = None if region is None else (to_tensor(region)[None] + 1) / 2
        cases = [Case(x, self.completed(settings)) for settings in variants]
        kinds, notes = MAIN_KINDS + ABLATIONS * bool(ablations), None
        pictures = Enlargements(framed, self.placement)
        measured = self._examples(cases, kinds, free, on_progress)
        for case, examples in zip(cases, measured, strict=True):
            found = examples["counterfactual"]
            if notes is None:
                notes = self.photo_notes(framed, target)
                notes += self.model_notes(x, to_tensor(found.image)[None])
            locked_out = region is not None and not found.valid and case.settings.lam >= DEFAULT_LAM
            yield Explanation(
                **{kind: pictures.added(e) if enlarge else e for kind, e in examples.items()},
                settings=case.settings,
                model=self.bundle.name,
                multilabel=self.classifier.multilabel,
                notes=(*notes, *found.notes, *[_NONE_IN_REGION] * locked_out),
                mask=region,
            )

    def explain(self, *arguments: Any, **options: Any) -> list[Explanation]:
        """All of `explain_each`."""
        return list(self.explain_each(*arguments, **options))
