"""The public object that joins a classifier, a prior and the methods."""

import copy
import itertools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from xaidiff._engine import Case, Engine, OnProgress
from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._images.framing import Framed, frame
from xaidiff._images.loading import ImageLike, Photo, load_photo
from xaidiff._images.masks import load_mask
from xaidiff._images.pixels import to_tensor
from xaidiff._memory import memory_limit
from xaidiff._models.bundle import (
    CLASSIFIER,
    bundle_folder,
    load_prior,
    read_classifier,
)
from xaidiff._models.classifier import Classifier
from xaidiff._models.manifest import read_manifest
from xaidiff._models.prior import Prior
from xaidiff._models.saving import write_bundle
from xaidiff._results import ABLATIONS, MAIN_KINDS, Progress, Result
from xaidiff._settings import DEFAULT_LAM, Settings
from xaidiff._target import TargetLike, describe, parse_target

_BATCH_PIXELS = 12 * 64 * 64  # larger batches take more memory and are no faster on a CPU
_NONE_IN_REGION = "No counterfactual was found within the region that may change."


class Explainer:
    """Explains a classifier's decisions with examples that a diffusion prior finds realistic.

    `device` is "cpu", "cuda" or "mps"; by default the best one there is, and the CPU if that fails.
    """

    def __init__(
        self, *, classifier: Classifier, prior: Prior, device: str | torch.device | None = None
    ) -> None:
        if not isinstance(classifier, Classifier):
            raise InputError("Wrap the model first: classifier=xaidiff.Classifier(module, ...).")
        if not isinstance(prior, Prior):
            raise InputError("Load the prior first: prior=xaidiff.load_prior(name).")
        self._engine = Engine(classifier, prior, device)
        self._name, self._title = "custom", ""
        self._folder: Path | None = None

    @property
    def classifier(self) -> Classifier:
        return self._engine.classifier

    @property
    def prior(self) -> Prior:
        return self._engine.prior

    @property
    def labels(self) -> tuple[str, ...]:
        return self.classifier.labels

    def predict(
        self, image: ImageLike, *, align: bool | None = None, face: int | None = None
    ) -> dict[str, float]:
        """The probability of each label, for the image as the model sees it.

        What a result would say in its notes about the file or the outputs comes as a warning.
        """
        photo = load_photo(image)
        x = to_tensor(self._frame(photo, align, face).image)
        margins = self._engine.margins(x[None])
        for note in filter(None, (*photo.notes, self.classifier._output_note)):
            warnings.warn(note, stacklevel=2)
        return self.classifier._probabilities(margins)

    def explain(
        self,
        image: ImageLike,
        *,
        target: TargetLike,
        lam: float = DEFAULT_LAM,
        seed: int = 0,
        method: str = "fast",
        steps: int | None = None,
        hold_others: bool | None = None,
        distance: str = "l1",
        ablations: bool = False,
        mask: ImageLike | None = None,
        align: bool | None = None,
        face: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Make and measure a counterfactual, an affirmative and an adversarial example.

        Args:
            image: a path, a PIL image or a uint8 array.
            target: labels mapped to True or False, or the name of a class.
            lam: from 0 (stay close) to 1 (convince the classifier).
            seed: the same seed repeats a result, within one release and on one CPU.
            method: "fast", or "paper" for equation 13.
            steps: more are slower and more careful.
            hold_others: keep the labels outside the target as they are. On by default for the
                fast method, and off for the paper's.
            distance: "l1" or "l2", for the search and for `closeness`.
            ablations: also make `without_closeness` and `without_validity`.
            mask: an image that is white where pixels may change.
            align: None lets the bundle decide, False only resizes, True always aligns.
            face: which face to use, counting from 1, the largest.
            on_progress: called with a `Progress` after each step.
        """
        return self._explain(
            image,
            [(lam, seed)],
            target=target,
            method=method,
            steps=steps,
            hold_others=hold_others,
            distance=distance,
            ablations=ablations,
            mask=mask,
            align=align,
            face=face,
            on_progress=on_progress,
        )[0]

    def sweep(
        self,
        image: ImageLike,
        *,
        target: TargetLike,
        lams: Iterable[float] = (0.1, 0.3, 0.5, 0.7, 1.0),
        seed: int = 0,
        **options: Any,
    ) -> list[Result]:
        """One result for each λ, all on the same noise. The options are those of `explain`."""
        variants = [(lam, seed) for lam in self._listed("lams", lams)]
        return self._explain(image, variants, target=target, **options)

    def generations(
        self,
        image: ImageLike,
        *,
        target: TargetLike,
        seeds: Iterable[int] = (0, 1, 2, 3),
        lam: float = DEFAULT_LAM,
        **options: Any,
    ) -> list[Result]:
        """One result for each seed. The options are those of `explain`."""
        variants = [(lam, seed) for seed in self._listed("seeds", seeds)]
        return self._explain(image, variants, target=target, **options)

    def save(self, folder: PathLike) -> Path:
        """Write a bundle that `xaidiff.load` opens, and return its folder."""
        return write_bundle(folder, self.classifier, self.prior, self._title, self._folder)

    def _on(self, device: str) -> "Explainer":
        moved = copy.copy(self)
        moved._engine = self._engine.on(device)
        return moved

    def _frame(self, photo: Photo, align: bool | None = None, face: int | None = None) -> Framed:
        return frame(photo, self.prior._framing, self.prior.size, self.prior.channels, align, face)

    def _target(self, target: TargetLike) -> dict[str, bool]:
        return parse_target(target, self.labels, self.classifier.multilabel)

    def _batch_size(self) -> int:
        pixels = max(self.prior.size**2, self.classifier._size[0] * self.classifier._size[1])
        return max(1, min(64, _BATCH_PIXELS // pixels))

    def _explain(
        self,
        image: ImageLike,
        variants: Sequence[tuple[float, int]],
        *,
        target: TargetLike,
        ablations: bool = False,
        mask: ImageLike | None = None,
        align: bool | None = None,
        face: int | None = None,
        on_progress: OnProgress | None = None,
        **choices: Any,
    ) -> list[Result]:
        engine, wanted = self._engine, self._target(target)
        settings = [engine.completed(Settings(wanted, *variant, **choices)) for variant in variants]
        framed = self._frame(load_photo(image), align, face)
        x = to_tensor(framed.image)
        if engine.meets(x, wanted):
            aim = describe(wanted, self.classifier.multilabel)
            raise InputError(
                f"The image already meets the target: the classifier says “{aim}”. "
                f"Ask for something that it does not say. {self.classifier._output_note}".strip()
            )
        region = None if mask is None else load_mask(mask, framed)
        free = None if region is None else (to_tensor(region)[None] + 1) / 2
        kinds = MAIN_KINDS + ABLATIONS if ablations else MAIN_KINDS
        measured, size = [], self._batch_size()
        for start in range(0, len(settings), size):
            cases = [Case(x, each) for each in settings[start : start + size]]
            report = on_progress and _within(on_progress, start, len(cases), len(settings))
            images = engine.generate(cases, kinds, free, report)
            measured += engine.measure(cases, images, report)
        notes = (*engine.photo_notes(framed, wanted), *engine.cautions(x, images["counterfactual"]))
        return [
            Result(
                **examples,
                settings=each,
                model=self._name,
                multilabel=self.classifier.multilabel,
                notes=notes
                + (_NONE_IN_REGION,) * bool(region and not examples["counterfactual"].valid),
                mask=region,
            )
            for each, examples in zip(settings, measured, strict=True)
        ]

    def _listed(self, name: str, values: Iterable[Any]) -> list[Any]:
        most = self._most_results()
        listed = list(itertools.islice(values, most + 1)) if isinstance(values, Iterable) else []
        if not listed:
            raise InputError(f"{name} must be a list with at least one value, not {values!r}.")
        if len(listed) > most:
            raise InputError(f"More than {most:,} {name} would not fit in memory. Ask for fewer.")
        return listed

    def _most_results(self) -> int:
        probabilities = 100 * len(self.labels)  # bytes, as for the picture and the rest below
        example = 4 * self.prior.size**2 + probabilities + 2000
        return memory_limit() // (len(MAIN_KINDS) * example)


def _within(on_progress: OnProgress, start: int, count: int, total: int) -> OnProgress:
    """Report one batch's progress as progress of the whole call."""

    def report(progress: Progress) -> None:
        on_progress(replace(progress, fraction=(start + count * progress.fraction) / total))

    return report


def load(name: PathLike = "faces", *, device: str | torch.device | None = None) -> Explainer:
    """Open a bundle: a built-in name, a folder or a hub id.

    The built-in names are "faces", "faces-shortcut", "sportballs" and "digits". They win over
    folders of the same name.
    """
    folder = bundle_folder(name)
    manifest = read_manifest(folder)
    classifier = read_classifier(folder / CLASSIFIER)
    explainer = Explainer(classifier=classifier, prior=load_prior(name), device=device)
    explainer._name = Path(name).resolve().name  # never the whole path: results get shared
    explainer._title, explainer._folder = manifest.title, folder
    return explainer
