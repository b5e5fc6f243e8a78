"""A bundle at work: what the library, the page, the audit and the evaluation all call."""

import copy
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from xaidiff._engine import batch, cautions
from xaidiff._engine.batch import Case
from xaidiff._engine.placement import Models, Placement, plain_torch
from xaidiff._errors import InputError
from xaidiff._images.framing import Framed, frame
from xaidiff._images.loading import ImageLike, load_photo
from xaidiff._images.masks import load_mask
from xaidiff._images.pixels import to_tensor
from xaidiff._memory import memory_limit
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Cache, Context
from xaidiff._methods.samplers import check_settings, find_sampler
from xaidiff._methods.unguided import sample_prior
from xaidiff._models.bundle import Bundle
from xaidiff._models.classifier import probes
from xaidiff._results import ABLATIONS, MAIN_KINDS, Example, Explanation, OnProgress, Progress
from xaidiff._settings import Settings
from xaidiff._target import TargetLike, describe, parse_target

_BATCH_PIXELS = 12 * 64 * 64  # larger batches take more memory and are no faster on a CPU
_NONE_IN_REGION = "No counterfactual was found within the region that may change."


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

    def prepare(self) -> None:
        """Do now what would wait for the first use, as far as it needs no backward pass."""
        with plain_torch(torch.device("cpu")):
            self.classifier.guiding_margins(probes(self.prior.channels, self.classifier.size)[:1])

    @property
    def batch_size(self) -> int:
        height, width = self.classifier.size
        return max(1, min(64, _BATCH_PIXELS // max(self.prior.size**2, height * width)))

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        prior = self.prior
        return frame(
            load_photo(image), self.bundle.framing, prior.size, prior.channels, align, face
        )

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
        example = 4 * self.prior.size**2 + 100 * len(self.classifier.labels) + 2000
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
        note = (
            "On the file's own pixels the classifier decides otherwise than at the prior's "
            f"{self.prior.size}, so this explains another decision. Use a prior of a larger size."
        )
        return framed.notes + (note,) * self.changes_with_size(framed, target)

    def model_notes(self, x: Tensor, counterfactuals: Tensor) -> tuple[str, ...]:
        """On how well the models suit each other, one image and the device."""
        notes = self.placement.run(
            lambda on: cautions.objections(on, self.cache, x, counterfactuals)
        )
        return tuple(filter(None, [*notes, self.placement.note]))

    def generate(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
    ) -> dict[str, Tensor]:
        """The images of each kind, for one batch."""
        cases = [replace(case, settings=self.completed(case.settings)) for case in cases]

        def work(models: Models, report: OnProgress | None) -> dict[str, Tensor]:
            cautions.first_use(models, self.cache)
            guides = models.prior.denoise, models.classifier.guiding_margins
            context = Context(*guides, self.bundle.settings, self.cache)
            problem = batch.pose(models, cases, mask, self.classifier.mirror)
            found = batch.generate(models, context, problem, cases[0].settings, kinds, report)
            return {kind: images.cpu() for kind, images in found.items()}

        return self.placement.run_reporting(work, on_progress)

    def examples(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[dict[str, Example]]:
        """The measured examples of any number of cases."""
        measured = []
        for start in range(0, len(cases), self.batch_size):
            part = cases[start : start + self.batch_size]
            report = on_progress and _within(on_progress, start, len(part), len(cases))
            measured += self._measure(part, self.generate(part, kinds, mask, report), report)
        return measured

    def _measure(
        self, cases: Sequence[Case], images: Mapping[str, Tensor], on_progress: OnProgress | None
    ) -> list[dict[str, Example]]:
        return self.placement.run_reporting(
            lambda models, report: batch.measure(models, cases, images, report), on_progress
        )

    def explain(
        self,
        framed: Framed,
        variants: Sequence[Settings],
        ablations: bool = False,
        mask: ImageLike | None = None,
        on_progress: OnProgress | None = None,
    ) -> list[Explanation]:
        """One explanation of the photo for each of the settings, which differ in λ and seed."""
        x, target = to_tensor(framed.image), variants[0].target
        if self.meets(x, target):
            aim, doubt = (
                describe(target, self.classifier.multilabel),
                self.classifier.output_kind.note,
            )
            raise InputError(
                f"The image already meets the target: the classifier says “{aim}”. "
                f"Ask for something that it does not say. {doubt}".strip()
            )
        region = None if mask is None else load_mask(mask, framed)
        free = None if region is None else (to_tensor(region)[None] + 1) / 2
        cases = [Case(x, self.completed(settings)) for settings in variants]
        kinds = MAIN_KINDS + ABLATIONS if ablations else MAIN_KINDS
        measured = self.examples(cases, kinds, free, on_progress)
        found = [examples["counterfactual"] for examples in measured]
        notes = self.photo_notes(framed, target)
        notes += self.model_notes(x, to_tensor(found[-1].image)[None])
        return [
            Explanation(
                **examples,
                settings=case.settings,
                model=self.bundle.name,
                multilabel=self.classifier.multilabel,
                notes=notes if region is None or example.valid else (*notes, _NONE_IN_REGION),
                mask=region,
            )
            for case, examples, example in zip(cases, measured, found, strict=True)
        ]
