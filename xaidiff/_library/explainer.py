"""`xaidiff.Explainer` and `xaidiff.load`."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from xaidiff._data.sources import Source
from xaidiff._engine.assessing import assess
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._images.loading import ImageLike
from xaidiff._library.classifier import Classifier
from xaidiff._library.prior import Prior
from xaidiff._library.result import Result, Results
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._models.bundles.bundle import bundle_for, read_bundle
from xaidiff._models.bundles.saving import write_bundle
from xaidiff._models.networks.denoiser import NoPrior
from xaidiff._results import Example, OnProgress
from xaidiff._settings import Settings
from xaidiff._target import TargetLike


class Explainer:
    """Explains a classifier's decisions with examples that a diffusion prior finds realistic.

    `device` is "cpu", "cuda" or "mps"; by default the best one there is, and the CPU if that fails.
    Photos of faces need no `prior` and no `fit`. For other images, `fit` makes a prior.
    """

    def __init__(
        self,
        *,
        classifier: Classifier,
        prior: Prior | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if not isinstance(classifier, Classifier):
            raise InputError("Wrap the model first: classifier=xaidiff.Classifier(module, ...).")
        if not isinstance(prior, Prior | None):
            raise InputError("Load the prior first: prior=xaidiff.load_prior(name).")
        model, parts = classifier._model, prior and prior._bundle  # noqa: SLF001
        bundle = parts.joined_by(model) if parts else bundle_for(model)
        self._classifier, self._prior = classifier, prior or Prior(bundle)
        self._engine = Engine(bundle, device)

    @classmethod
    def _around(cls, engine: Engine) -> "Explainer":
        explainer = cls.__new__(cls)
        classifier = Classifier._around(engine.classifier)  # noqa: SLF001
        vars(explainer).update(_classifier=classifier, _prior=Prior(engine.bundle), _engine=engine)
        return explainer

    @property
    def classifier(self) -> Classifier:
        return self._classifier

    @property
    def prior(self) -> Prior:
        return self._prior

    @property
    def labels(self) -> tuple[str, ...]:
        return self.classifier.labels

    def predict(
        self, image: ImageLike, *, align: bool | None = None, face: int | None = None
    ) -> dict[str, float]:
        """The probability of each label, for the image as the model sees it."""
        return self._engine.predict(self._engine.frame(image, align, face))

    def explain(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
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
            target: labels mapped to True or False, or the name of a class. By default, the
                runner-up class, or the opposite of the least certain yes/no label.
            lam: from 0 (stay close) to 1 (convince the classifier).
            seed: the same seed repeats a result, within one release and on one CPU.
            method: "features" changes named features of a face, "editor" uses the fitted editor,
                "diffusion" the prior, and "paper" equation 13. "fast" picks among the first three.
            steps: of a diffusion; more are slower and more careful.
            hold_others: keep the labels outside the target as they are. On by default, except
                with the paper's method.
            distance: "l1" or "l2", for the search and for `closeness`.
            ablations: also make `without_closeness` and `without_validity`.
            mask: an image that is white where pixels may change.
            align: None lets the classifier decide, False aligns nothing, True always aligns.
            face: which face to use, counting from 1, the largest.
            on_progress: called with a `Progress` after each step.
        """
        engine, framed = self._engine, self._engine.frame(image, align, face)
        wanted = engine.runner_up(framed) if target is None else engine.target(target)
        settings = Settings(wanted, lam, seed, method, steps, hold_others, distance)
        (found,) = engine.explain(framed, [settings], ablations, mask, on_progress)
        return Result(**vars(found))

    def sweep(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
        lams: Iterable[float] = (0.1, 0.3, 0.5, 0.7, 1.0),
        seed: int = 0,
        **options: Any,
    ) -> list[Result]:
        """One result for each λ, all on the same noise. The options are those of `explain`."""
        _check_options("sweep", options)
        variants = [(lam, seed) for lam in self._engine.listed("lams", lams)]
        return self._explain(image, variants, target=target, **options)

    def generations(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
        seeds: Iterable[int] = (0, 1, 2, 3),
        lam: float = DEFAULT_LAM,
        **options: Any,
    ) -> list[Result]:
        """One result for each seed. The options are those of `explain`."""
        _check_options("generations", options)
        variants = [(lam, seed) for seed in self._engine.listed("seeds", seeds)]
        return self._explain(image, variants, target=target, **options)

    def assess(
        self,
        original: ImageLike,
        edited: ImageLike,
        *,
        target: TargetLike,
        align: bool | None = None,
    ) -> Example:
        """Closeness, validity, fidelity and the verdict for an edit that any tool made.

        The two images have the same size. The other arguments are those of `explain`.
        """
        return assess(self._engine, original, edited, target, align)

    def fit(
        self, folder: PathLike, minutes: float = 5, *, align: bool | None = None, check: bool = True
    ) -> "Explainer":
        """Train an editor on this classifier's answers for a folder of images, with no labels.

        Counterfactuals then take one pass, and need no gradient. Another call goes on from here,
        and `save` keeps what was learned. A fine prior, and a prior if there is none, get a
        share of the minutes. `align` changes the classifier's framing for good, and `check=False`
        skips the check of its answers. Returns this explainer.
        """
        from xaidiff._training.fit import fit_schedule, fitted

        if not isinstance(minutes, Real) or not 0 < float(minutes) < math.inf:
            raise InputError(f"minutes must be a number above 0, not {minutes!r}.")
        bundle = replace(self._engine.bundle, classifier=self._engine.classifier.aligning(align))
        if isinstance(bundle.prior, NoPrior):
            bundle = bundle_for(bundle.classifier)
        if check:
            Source(str(folder)).vet(bundle.classifier)
        self._engine = self._engine.with_bundle(fitted(bundle, str(folder), fit_schedule(minutes)))
        self._classifier = Classifier._around(bundle.classifier)  # noqa: SLF001
        self._prior = Prior(self._engine.bundle)
        return self

    def save(self, folder: PathLike) -> Path:
        """Write a bundle that `xaidiff.load` opens, and return its folder.

        A classifier from a function is left out: open that bundle with `xaidiff.load_prior`.
        """
        return write_bundle(self._engine.bundle, folder)

    def _explain(
        self,
        image: ImageLike,
        variants: Sequence[tuple[float, int]],
        *,
        target: TargetLike | None,
        ablations: bool = False,
        mask: ImageLike | None = None,
        align: bool | None = None,
        face: int | None = None,
        on_progress: OnProgress | None = None,
        **choices: Any,
    ) -> list[Result]:
        engine, framed = self._engine, self._engine.frame(image, align, face)
        wanted = engine.runner_up(framed) if target is None else engine.target(target)
        settings = [Settings(wanted, *variant, **choices) for variant in variants]
        found = engine.explain(framed, settings, ablations, mask, on_progress)
        return Results(Result(**vars(explanation)) for explanation in found)


def _check_options(call: str, options: Mapping[str, Any]) -> None:
    """Refuse the further options of `sweep` or `generations` that `explain` does not share."""
    for name, value in options.items():
        if name in ("lam", "seed"):
            raise InputError(f"{call} takes a list, such as {name}s=[{value!r}], and no {name}.")
        if name not in inspect.signature(Explainer.explain).parameters:
            raise InputError(f"{call} has no option {name!r}.")


def load(name: PathLike = "faces-128", *, device: str | torch.device | None = None) -> Explainer:
    """Open a bundle: a built-in name, a folder or a hub id.

    The built-in names are "faces-128", "faces", "faces-shortcut", "sportballs" and "digits". They
    win over folders of the same name.
    """
    return Explainer._around(Engine(read_bundle(name), device))  # noqa: SLF001
