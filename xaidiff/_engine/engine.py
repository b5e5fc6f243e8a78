"""A bundle at work: what the library, the page, the audit and the evaluation all call."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaidiff._engine import cautions
from xaidiff._engine.enlarging import SIDE, Enlargements, face_cuts
from xaidiff._engine.placement import Placement, plain_torch
from xaidiff._engine.search import Reporter, Search
from xaidiff._engine.unguided import sample_prior
from xaidiff._errors import InputError
from xaidiff._images.framing import Framed, Framing
from xaidiff._images.loading import ImageLike
from xaidiff._images.masks import load_mask, mask_tensor
from xaidiff._images.pixels import to_image, to_tensor
from xaidiff._images.region import Region
from xaidiff._lazy import amended, later
from xaidiff._memory import memory_limit
from xaidiff._methods.goal import Goal
from xaidiff._methods.samplers import METHODS
from xaidiff._metrics.evidence import evidence
from xaidiff._metrics.meter import Picture
from xaidiff._metrics.saliency import saliency_maps
from xaidiff._models.bundles.bundle import Bundle
from xaidiff._models.bundles.on_device import Models
from xaidiff._models.classifiers.classifier import probes
from xaidiff._results import ABLATIONS, MAIN_KINDS, Example, Explanation, OnProgress
from xaidiff._settings import Settings
from xaidiff._target import TargetLike, describe, parse_target
from xaidiff._words import note
from xaidiff.faces.features import Edit
from xaidiff.faces.renderer import load_face_model
from xaidiff.faces.view import SHARP_FILTERS, FaceView

_BATCH = 16


class Engine:
    """Takes and gives tensors on the CPU, wherever it works."""

    def __init__(self, bundle: Bundle, device: str | torch.device | None = None) -> None:
        self.bundle, self.classifier, self.prior = bundle, bundle.classifier, bundle.prior
        self.placement = Placement(bundle, device)
        self.prefers_features = bundle.prefers_features  # for the method `fast`

    def without_features(self) -> "Engine":
        changed = copy.copy(self)
        changed.prefers_features = False
        return changed

    def on(self, device: str | torch.device | None) -> "Engine":
        moved = copy.copy(self)
        moved.placement = Placement(self.bundle, device)
        return moved

    def with_bundle(self, bundle: Bundle) -> "Engine":
        return Engine(bundle, self.placement.asked_for)

    def prepare(self) -> None:
        """Do now what would wait for the first use, as far as it needs no backward pass."""
        with plain_torch(torch.device("cpu")):
            self.classifier.guiding_margins(probes(self.prior.channels, self.classifier.size)[:1])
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

    def batched_margins(self, x: Tensor) -> Tensor:
        """Quicker, for a share or a mean of many images, to which a last digit does not matter."""

        def work(on: Models) -> Tensor:
            return torch.cat(
                [on.classifier.margins(b.to(on.device)).cpu() for b in x.split(_BATCH)]
            )

        return self.placement.run(work)

    def predict(self, framed: Framed) -> dict[str, float]:
        return self.classifier.probabilities(self.margins(to_tensor(framed.image)[None]))

    def runner_up(self, framed: Framed) -> dict[str, bool]:
        """The second class, or the opposite of the least certain yes/no label."""
        margins = self.margins(to_tensor(framed.image)[None])[0]
        if not self.classifier.multilabel:
            return {self.classifier.labels[margins.topk(2).indices[1]]: True}
        nearest = margins.abs().argmin()
        return {self.classifier.labels[nearest]: bool(margins[nearest] <= 0)}

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        return bool(self.goal(target).met(self.margins(x[None])))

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
        return self.placement.run(cautions.first_use)

    def model_notes(
        self, x: Tensor, counterfactuals: Tensor, ask_prior: bool = True
    ) -> tuple[str, ...]:
        """On how well the models suit each other, one image and the device."""
        probed, images = self._probed, torch.cat([x[None], counterfactuals])
        notes = self.placement.run(lambda on: cautions.objections(on, probed, images, ask_prior))
        if self.bundle.own_editor and not self.bundle.editor:
            notes.append(note("stale_editor"))
        return tuple(filter(None, [*notes, self.placement.note]))

    @property
    def can_explain(self) -> bool:
        """Whether it has an editor, or a prior that could draw on its images."""
        return bool(self.bundle.editor) or not cautions.against_diffusion(self.bundle)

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
        return method == "fast" and is_named and not cautions.against_diffusion(bundle)

    def searcher(
        self, framed: Framed, settings: Settings, mask: Tensor | None = None
    ) -> tuple[FaceView | None, Callable[[Models, int], Search]]:
        """Return the face in use, and what makes a search for a seed. Refuses if none can work."""
        self._probed  # noqa: B018  # it refuses a classifier whose backward pass fails
        x, face = to_tensor(framed.image), self.face_view(framed, settings.method, mask)
        if face is None:
            self.placement.run(lambda on: cautions.require_a_way(on, self.bundle, x, settings))
        may_diffuse = self.backs_up_features(settings.method)

        def search(models: Models, seed: int) -> Search:
            return Search(models, x, replace(settings, seed=seed), mask, face, may_diffuse)

        return face, search

    def as_framed(self, x: Tensor | Framed) -> Framed:
        """Treat an image that is framed already, and has no photo, as its own photo."""
        if isinstance(x, Framed):
            return x
        image = to_image(x)
        whole = Region.whole(image)
        if self.bundle.framing == "face":
            return Framed(image.convert("RGB"), image, whole, faces=(whole,))
        return Framed(image.convert("RGB"), image, whole, framing=Framing(self.bundle.size))

    def evidence(self, goal: Goal, before: Tensor, after: Tensor) -> np.ndarray:
        def work(on: Models) -> np.ndarray:
            there, ends = goal.to(on.device), torch.stack([before, after]).to(on.device)
            gained = float((there.signs * on.margins(ends).diff(dim=0)).sum())
            return evidence(on.classifier, there, ends[0], ends[1], gained).cpu().numpy()

        return self.placement.run(work)

    def saliency(self, x: Tensor, target: Mapping[str, bool]) -> dict[str, np.ndarray]:
        """The usual maps of why the image is not at the target."""

        def work(on: Models) -> dict[str, np.ndarray]:
            goal = self.goal(target).to(on.device).as_found(on.margins(x[None]))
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
                goal = goal.as_found(self.margins(before[None]))
                before = to_tensor(examples["counterfactual"].image)
            return self.evidence(goal, before, to_tensor(examples[kind].image))

        maps = {kind: later(functools.partial(made, kind)) for kind in list(examples)[1:]}
        return {kind: replace(each, evidence=maps.get(kind)) for kind, each in examples.items()}

    def counterfactual(self, x: Tensor | Framed, settings: Settings) -> Picture:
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

    def explain(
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
        x, first = to_tensor(framed.image), self.completed(variants[0])
        self.require_a_change(x, first.target)
        region = None if mask is None else load_mask(mask, framed)
        free = mask_tensor(region)
        face, new_search = self.searcher(framed, first, free)
        if ablations and face and (cause := cautions.against_diffusion(self.bundle)):
            raise InputError(f"The ablations need guided diffusion, but {cause}.")
        chosen = _as_picture(given, face) if given else None
        kinds, notes = MAIN_KINDS + ABLATIONS * bool(ablations), None
        report = Reporter(on_progress, len(variants))
        sharp = Enlargements(framed, self.bundle, self.placement, face)
        searches: dict[tuple[torch.device, int], Search] = {}

        def search(models: Models, seed: int) -> Search:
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
            yield Explanation(
                **examples,
                settings=settings,
                model=self.bundle.name,
                multilabel=self.classifier.multilabel,
                notes=(*notes, *remarks),
                mask=region,
            )


def _as_picture(example: Example, face: FaceView | None) -> Picture:
    """An example with changes is drawn again, so that the face knows which edit it shows."""
    if face is None or not example.changes:
        return Picture(to_tensor(example.image)[None], example.found_by)
    edit = Edit.of({change.feature: change.amount for change in example.changes}, example.style)
    with plain_torch(torch.device("cpu")):
        return Picture(face.picture(edit), example.found_by)
