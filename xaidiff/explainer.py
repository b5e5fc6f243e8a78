"""A bundle at work: what the library, the page, the audit and the evaluation all call."""

import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaidiff.classifier import Classifier, probes
from xaidiff.config import Settings
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.faces.features import Edit
from xaidiff.faces.renderer import load_face_model
from xaidiff.faces.view import SHARP_FILTERS, FaceView
from xaidiff.images.framing import Framed, Framing, framed_alike
from xaidiff.images.loading import ImageLike
from xaidiff.images.masks import load_mask, mask_tensor
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.io.files import PathLike
from xaidiff.methods.goal import Goal
from xaidiff.metrics.evidence import evidence
from xaidiff.metrics.meter import Candidate, ExampleScorer
from xaidiff.metrics.saliency import saliency_maps
from xaidiff.models.bundle import Bundle, Prior, bundle_for, read_bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.models.saving import write_bundle
from xaidiff.pipeline import diagnostics
from xaidiff.pipeline.enlarging import SIDE, Enlargements, face_cuts
from xaidiff.pipeline.placement import Placement, plain_torch
from xaidiff.pipeline.search import ExampleSearch, ProgressReporter
from xaidiff.pipeline.unguided import sample_prior
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.results import ABLATIONS, MAIN_KINDS, Example, OnProgress, Result, Results
from xaidiff.target import TargetLike, describe, parse_target
from xaidiff.utils.lazy import amended, later
from xaidiff.utils.memory import memory_limit
from xaidiff.utils.words import note

_BATCH = 16


class Explainer:
    """Explains a classifier's decisions with examples that a diffusion prior finds realistic.

    `device` is "cpu", "cuda" or "mps"; by default the best one there is, and the CPU if that fails.
    Photos of faces need no `prior` and no `fit`. For other images, `fit` makes a prior.
    """

    prior: Prior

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
        self._use(prior.joined_by(classifier) if prior else bundle_for(classifier), device)
        self.prior = prior or self.bundle

    @classmethod
    def from_bundle(cls, bundle: Bundle, device: str | torch.device | None = None) -> "Explainer":
        explainer = cls.__new__(cls)
        explainer._use(bundle, device)  # noqa: SLF001
        return explainer

    def _use(self, bundle: Bundle, device: str | torch.device | None) -> None:
        self.bundle, self.classifier = bundle, bundle.classifier
        self.prior = bundle
        self.placement = Placement(bundle, device)
        self.prefers_features = bundle.prefers_features  # for the method `fast`
        vars(self).pop("_probed", None)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.classifier.labels

    def predict(
        self, image: ImageLike, *, align: bool | None = None, face: int | None = None
    ) -> dict[str, float]:
        """The probability of each label, for the image as the model sees it."""
        return self.predict_framed(self.frame(image, align, face))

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
        framed = self.frame(image, align, face)
        wanted = self.runner_up(framed) if target is None else self.target(target)
        settings = Settings(wanted, lam, seed, method, steps, hold_others, distance)
        (found,) = self.explain_framed(framed, [settings], ablations, mask, on_progress)
        return found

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
        variants = [(lam, seed) for lam in self.listed("lams", lams)]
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
        variants = [(lam, seed) for seed in self.listed("seeds", seeds)]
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
        return _assess(self, original, edited, target, align)

    def fit(
        self, folder: PathLike, minutes: float = 5, *, align: bool | None = None, check: bool = True
    ) -> "Explainer":
        """Train an editor on this classifier's answers for a folder of images, with no labels.

        Counterfactuals then take one pass, and need no gradient. Another call goes on from here,
        and `save` keeps what was learned. A fine prior, and a prior if there is none, get a
        share of the minutes. `align` changes the classifier's framing for good, and `check=False`
        skips the check of its answers. Returns this explainer.
        """
        from xaidiff.training.fit import fit_schedule, fitted

        if not isinstance(minutes, Real) or not 0 < float(minutes) < math.inf:
            raise InputError(f"minutes must be a number above 0, not {minutes!r}.")
        bundle = replace(self.bundle, classifier=self.classifier.aligning(align))
        if isinstance(bundle.denoiser, NoPrior):
            bundle = bundle_for(bundle.classifier)
        if check:
            DataLocation(str(folder)).vet(bundle.classifier)
        self._use(fitted(bundle, str(folder), fit_schedule(minutes)), self.placement.asked_for)
        return self

    def save(self, folder: PathLike) -> Path:
        """Write a bundle that `xaidiff.load` opens, and return its folder.

        A classifier from a function is left out: open that bundle with `xaidiff.load_prior`.
        """
        return write_bundle(self.bundle, folder)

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
        framed = self.frame(image, align, face)
        wanted = self.runner_up(framed) if target is None else self.target(target)
        settings = [Settings(wanted, *variant, **choices) for variant in variants]
        found = self.explain_framed(framed, settings, ablations, mask, on_progress)
        return Results(found)

    def without_features(self) -> "Explainer":
        changed = copy.copy(self)
        changed.prefers_features = False
        return changed

    def on(self, device: str | torch.device | None) -> "Explainer":
        moved = copy.copy(self)
        moved.placement = Placement(self.bundle, device)
        return moved

    def with_bundle(self, bundle: Bundle) -> "Explainer":
        return Explainer.from_bundle(bundle, self.placement.asked_for)

    def prepare(self) -> None:
        """Do now what would wait for the first use, as far as it needs no backward pass."""
        with plain_torch(torch.device("cpu")):
            self.classifier.guiding_log_odds(
                probes(self.bundle.denoiser.channels, self.classifier.size)[:1]
            )
            if self.prefers_features and self.bundle.framing == "face":
                load_face_model()

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        return self.bundle.frame(image, align, face)

    def target(self, target: TargetLike) -> dict[str, bool]:
        return parse_target(target, self.classifier.labels, self.classifier.multilabel)

    def goal(self, target: Mapping[str, bool]) -> Goal:
        return Goal.of([target], self.classifier)

    def completed(self, settings: Settings) -> Settings:
        """Fill in the defaults that depend on the method."""
        quick, hold = METHODS[settings.method].quick, settings.hold_others
        usual = self.placement.settings
        steps = settings.steps or (usual.steps if quick else usual.paper_steps)
        return replace(settings, steps=steps, hold_others=quick if hold is None else bool(hold))

    def listed(self, name: str, values: Iterable[Any]) -> list[Any]:
        """Values for one result each, unless there are none or too many."""
        # Bytes: the picture, the probabilities and the rest.
        example = (
            8 * math.prod(self.bundle.image_size)
            + 4 * SIDE**2
            + 100 * len(self.classifier.labels)
            + 2000
        )
        most = memory_limit() // (len(MAIN_KINDS) * example)
        listed = list(itertools.islice(values, most + 1)) if isinstance(values, Iterable) else []
        if not listed:
            raise InputError(f"{name} must be a list with at least one value, not {values!r}.")
        if len(listed) > most:
            raise InputError(f"More than {most:,} {name} would not fit in memory. Ask for fewer.")
        return listed

    def log_odds(self, x: Tensor) -> Tensor:
        return self.placement.run(lambda models: models.log_odds(x).cpu())

    def batched_log_odds(self, x: Tensor) -> Tensor:
        """Quicker, for a share or a mean of many images, to which a last digit does not matter."""

        def work(on: Models) -> Tensor:
            return torch.cat(
                [on.classifier.log_odds(b.to(on.device)).cpu() for b in x.split(_BATCH)]
            )

        return self.placement.run(work)

    def predict_framed(self, framed: Framed) -> dict[str, float]:
        return self.classifier.probabilities(self.log_odds(to_tensor(framed.image)[None]))

    def runner_up(self, framed: Framed) -> dict[str, bool]:
        """The second class, or the opposite of the least certain yes/no label."""
        margins = self.log_odds(to_tensor(framed.image)[None])[0]
        if not self.classifier.multilabel:
            return {self.classifier.labels[margins.topk(2).indices[1]]: True}
        nearest = margins.abs().argmin()
        return {self.classifier.labels[nearest]: bool(margins[nearest] <= 0)}

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        return bool(self.goal(target).met(self.log_odds(x[None])))

    def require_a_change(self, x: Tensor, target: Mapping[str, bool]) -> None:
        if self.meets(x, target):
            raise InputError(
                "The image already meets the target: the classifier says "
                f"“{describe(target, self.classifier.multilabel)}”. Ask for something that it "
                "does not say."
            )

    def samples(self, count: int) -> Tensor:
        """Of the prior alone."""
        return self.placement.run(lambda on: sample_prior(on.prior, count, on.device).cpu())

    @functools.cached_property
    def _probed(self) -> tuple[list[str], Tensor]:
        return self.placement.run(diagnostics.first_use)

    def model_notes(
        self, x: Tensor, counterfactuals: Tensor, ask_prior: bool = True
    ) -> tuple[str, ...]:
        """On how well the models suit each other, one image and the device."""
        probed, images = self._probed, torch.cat([x[None], counterfactuals])
        notes = self.placement.run(lambda on: diagnostics.objections(on, probed, images, ask_prior))
        if self.bundle.own_editor and not self.bundle.editor:
            notes.append(note("stale_editor"))
        return tuple(filter(None, [*notes, self.placement.note]))

    @property
    def can_explain(self) -> bool:
        """Whether it has an editor, or a prior that could draw on its images."""
        return bool(self.bundle.editor) or not diagnostics.against_diffusion(self.bundle)

    def tries_features(self, method: str) -> bool:
        return method == "features" or (method == "fast" and self.prefers_features)

    def face_view(self, framed: Framed, method: str, mask: Tensor | None = None) -> FaceView | None:
        """The face whose features this method will change, if there is one."""
        if not self.tries_features(method):
            return None
        with plain_torch(torch.device("cpu")):
            if (cuts := face_cuts(framed)) is None:
                return None
            is_lanczos = (framed.framing or Framing((1, 1))).interpolation in SHARP_FILTERS
            view = FaceView(cuts, to_tensor(framed.image)[None], is_lanczos, mask)
        return view if view.renderer.has_mesh else None

    def backs_up_features(self, method: str) -> bool:
        """Whether guided diffusion follows if the features find nothing: only on a named prior."""
        bundle = self.bundle
        is_named = not (bundle.editor or bundle.is_prior_implied)
        return method == "fast" and is_named and not diagnostics.against_diffusion(bundle)

    def searcher(
        self, framed: Framed, settings: Settings, mask: Tensor | None = None
    ) -> tuple[FaceView | None, Callable[[Models, int], ExampleSearch]]:
        """Return the face in use, and what makes a search for a seed. Refuses if none can work."""
        self._probed  # noqa: B018  # it refuses a classifier whose backward pass fails
        x, face = to_tensor(framed.image), self.face_view(framed, settings.method, mask)
        if face is None:
            self.placement.run(lambda on: diagnostics.require_a_way(on, self.bundle, x, settings))
        may_diffuse = self.backs_up_features(settings.method)

        def search(models: Models, seed: int) -> ExampleSearch:
            return ExampleSearch(models, x, replace(settings, seed=seed), mask, face, may_diffuse)

        return face, search

    def as_framed(self, x: Tensor | Framed) -> Framed:
        """Treat an image that is framed already, and has no photo, as its own photo."""
        if isinstance(x, Framed):
            return x
        image = to_image(x)
        whole = Region.whole(image)
        if self.bundle.framing == "face":
            return Framed(image.convert("RGB"), image, whole, faces=(whole,))
        return Framed(image.convert("RGB"), image, whole, framing=Framing(self.bundle.image_size))

    def evidence(self, goal: Goal, before: Tensor, after: Tensor) -> np.ndarray:
        def work(on: Models) -> np.ndarray:
            there, ends = goal.to(on.device), torch.stack([before, after]).to(on.device)
            gained = float((there.signs * on.log_odds(ends).diff(dim=0)).sum())
            return evidence(on.classifier, there, ends[0], ends[1], gained).cpu().numpy()

        return self.placement.run(work)

    def saliency(self, x: Tensor, target: Mapping[str, bool]) -> dict[str, np.ndarray]:
        """The usual maps of why the image is not at the target."""

        def work(on: Models) -> dict[str, np.ndarray]:
            goal = self.goal(target).to(on.device).from_prediction(on.log_odds(x[None]))
            maps = saliency_maps(on.classifier, x[None].to(on.device), goal.signs)
            return {name: values.numpy() for name, values in maps.items()}

        return self.placement.run(work)

    def with_evidence(
        self, examples: Mapping[str, Example], target: Mapping[str, bool]
    ) -> dict[str, Example]:
        """The maps are worked out when they are first read."""

        def made(kind: str) -> np.ndarray:
            goal, before = self.goal(target), to_tensor(examples["original"].image)
            if kind == "affirmative":
                goal = goal.from_prediction(self.log_odds(before[None]))
                before = to_tensor(examples["counterfactual"].image)
            return self.evidence(goal, before, to_tensor(examples[kind].image))

        maps = {kind: later(functools.partial(made, kind)) for kind in list(examples)[1:]}
        return {kind: replace(each, evidence=maps.get(kind)) for kind, each in examples.items()}

    def counterfactual(self, x: Tensor | Framed, settings: Settings) -> Candidate:
        """Of an image that is framed already, with nothing measured. It is no batch."""
        _, search = self.searcher(self.as_framed(x), settings := self.completed(settings))
        found = self.placement.run(
            lambda on: search(on, settings.seed).pictures(settings.lam, MAIN_KINDS[:2])
        )["counterfactual"]
        return found._replace(image=found.image[0].cpu())

    def examples(
        self, x: Tensor | Framed, settings: Settings, kinds: Sequence[str] = MAIN_KINDS
    ) -> dict[str, Example]:
        """The measured examples of an image that is framed already."""
        _, new_search = self.searcher(self.as_framed(x), settings := self.completed(settings))

        def work(models: Models) -> dict[str, Example]:
            search = new_search(models, settings.seed)
            return search.meter.examples(search.pictures(settings.lam, kinds), settings)

        return self.with_evidence(self.placement.run(work), settings.target)

    def explain_framed(
        self,
        framed: Framed,
        variants: Sequence[Settings],
        ablations: bool = False,
        mask: ImageLike | None = None,
        on_progress: OnProgress | None = None,
        given: Example | None = None,
    ) -> Iterator[Result]:
        """An explanation of the photo for each of the settings, which differ in λ and seed.

        Each is made only when it is asked for. A `given` example is taken as the counterfactual.
        """
        x, first = to_tensor(framed.image), self.completed(variants[0])
        self.require_a_change(x, first.target)
        region = None if mask is None else load_mask(mask, framed)
        free = mask_tensor(region)
        face, new_search = self.searcher(framed, first, free)
        if ablations and face and (cause := diagnostics.against_diffusion(self.bundle)):
            raise InputError(f"The ablations need guided diffusion, but {cause}.")
        chosen = _as_picture(given, face) if given else None
        kinds, notes = MAIN_KINDS + ABLATIONS * bool(ablations), None
        report = ProgressReporter(on_progress, len(variants))
        sharp = Enlargements(framed, self.bundle, self.placement, face)
        searches: dict[tuple[torch.device, int], ExampleSearch] = {}

        def search(models: Models, seed: int) -> ExampleSearch:
            if (key := (models.device, seed)) not in searches:
                searches.clear()
                searches[key] = new_search(models, seed)
            return searches[key]

        def shown(examples: Mapping[str, Example]) -> dict[str, Example]:
            return {
                kind: amended(
                    each,
                    enlarged=later(functools.partial(sharp.of, each.image)),
                    on_photo=later(functools.partial(sharp.on_photo, each.image)),
                )
                for kind, each in self.with_evidence(examples, first.target).items()
            }

        def alternatives(original: Example, of: Settings) -> tuple[Example, ...]:
            others = self.placement.run(lambda on: search(on, of.seed).alternatives(of.lam))
            return tuple(shown({"original": original, "other": each})["other"] for each in others)

        for settings in map(self.completed, variants):
            for attempt in self.placement.attempts(lambda: report.cancelled):
                with attempt as models:
                    current = search(models, settings.seed)
                    pictures = current.pictures(settings.lam, kinds, report, chosen)
                    measured = current.meter.examples(pictures, settings)
                    remarks = current.remarks(measured["counterfactual"], settings.lam)
            report("measuring", 1)
            report.finished += 1
            found = (examples := shown(measured))["counterfactual"]
            if notes is None:
                notes = framed.notes
                notes += self.model_notes(x, to_tensor(found.image)[None], not self.bundle.editor)
            others = later(functools.partial(alternatives, measured["original"], settings))
            examples["counterfactual"] = amended(
                found, alternatives=() if given else others, notes=remarks
            )
            yield Result(
                **examples,
                settings=settings,
                model=self.bundle.name,
                multilabel=self.classifier.multilabel,
                notes=(*notes, *remarks),
                mask=region,
            )


def _as_picture(example: Example, face: FaceView | None) -> Candidate:
    """An example with changes is drawn again, so that the face knows which edit it shows."""
    if face is None or not example.changes:
        return Candidate(to_tensor(example.image)[None], example.found_by)
    edit = Edit.of({change.feature: change.amount for change in example.changes}, example.style)
    with plain_torch(torch.device("cpu")):
        return Candidate(face.picture(edit), example.found_by)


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
    return Explainer.from_bundle(read_bundle(name), device)


def _assess(
    explainer: Explainer,
    original: ImageLike,
    edited: ImageLike,
    target: TargetLike,
    align: bool | None,
) -> Example:
    """The edit is cut where the original is, so that a face's alignment is no part of it."""
    settings, framed = Settings(explainer.target(target)), explainer.frame(original, align)
    other = explainer.classifier.framing.load(edited)
    if other.size != framed.photo.size:
        sizes = ("{}x{}".format(*each.size) for each in (framed.photo, other))
        raise InputError(
            "The original is {} pixels and the edited image {}. Save both at the same size, with "
            "the same crop.".format(*sizes)
        )
    x, z = to_tensor(framed.image), to_tensor(framed_alike(other, framed))
    explainer.require_a_change(x, settings.target)
    explainer.meets(z, settings.target)  # it refuses an answer that is not finite

    def measured(on: Models) -> dict[str, Example]:
        before, after = (Candidate(each[None].to(on.device)) for each in (x, z))
        meter = ExampleScorer(on, before.image, explainer.goal(settings.target).to(on.device))
        return meter.examples({"original": before, "assessed": after}, settings)

    found = explainer.with_evidence(explainer.placement.run(measured), settings.target)["assessed"]
    notes = dict.fromkeys([*framed.notes, *explainer.model_notes(x, z[None])])
    return amended(found, notes=tuple(notes))
