"""From model-ready images to measured examples, a batch at a time."""

import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from xaidiff._checks import check_domain, check_gradient, check_logits, check_variation
from xaidiff._device import best_device, fallback_note, is_automatic, pick_device
from xaidiff._errors import InputError
from xaidiff._images.framing import Framed
from xaidiff._images.pixels import quantise, to_image, to_tensor
from xaidiff._images.region import cut
from xaidiff._methods import paper
from xaidiff._methods.adversarial import attack
from xaidiff._methods.fast import fast_sample
from xaidiff._methods.fast_settings import FastSettings
from xaidiff._methods.goal import Goal, decide
from xaidiff._methods.search import Cache, OnStep, Search, derive_seed
from xaidiff._methods.survey import Survey
from xaidiff._metrics.meter import Meter
from xaidiff._models.classifier import Classifier, probes
from xaidiff._models.prior import Prior
from xaidiff._models.weights import digest
from xaidiff._models.winograd import use_winograd
from xaidiff._results import MAIN_KINDS, Example, Progress
from xaidiff._settings import Settings

T = TypeVar("T")
OnProgress = Callable[[Progress], None]

# Each example's random stream. The ablations share the counterfactual's, so that only the
# missing criterion differs; the affirmative has noise of its own.
_STREAMS = {"counterfactual": 0, "affirmative": 1, "without_closeness": 0, "without_validity": 0}
_SAMPLING_SHARE = 0.9  # of the progress bar


@dataclass(frozen=True)
class Case:
    """One explanation to make. Cases in a batch may differ in image, target, λ and seed."""

    x: Tensor
    settings: Settings


@contextlib.contextmanager
def _repeatable_cudnn() -> Iterator[None]:
    """`cudnn.flags` would also overrule the caller's precision."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic = before


@contextlib.contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Undo the caller's inference mode or autocast, and keep cuDNN to the same algorithms."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(_repeatable_cudnn())
        yield


@dataclass(frozen=True)
class Models:
    """A classifier and a prior on one device."""

    classifier: Classifier
    prior: Prior
    device: torch.device

    def to(self, device: torch.device) -> "Models":
        return Models(self.classifier._to(device), self.prior._to(device), device)

    def margins(self, x: Tensor) -> Tensor:
        """Each image alone, since a batch can change the last digits and so a close decision."""
        return torch.cat([self.classifier._margins(one) for one in x.to(self.device).split(1)])


class Engine:
    """Takes and gives tensors on the CPU, wherever it works."""

    def __init__(
        self, classifier: Classifier, prior: Prior, device: str | torch.device | None
    ) -> None:
        self.classifier, self.prior = classifier, prior
        self.cache: Cache = {}
        tuning = dict(prior._sampler)
        self.paper_steps = tuning.pop("paper_steps", paper.STEPS)
        self.fast = FastSettings.with_overrides(tuning)
        if self.paper_steps not in range(2, paper.TIMESTEPS + 1):
            raise InputError("The bundle's sampler setting paper_steps must be from 2 to 1000.")
        self._place(device)

    def _place(self, device: str | torch.device | None) -> None:
        self._on_cpu = self._models = Models(self.classifier, self.prior, torch.device("cpu"))
        self._automatic, self.device_note = is_automatic(device), ""
        try:
            self._models = self._on_cpu.to(pick_device(device))
        except (InputError, RuntimeError) as error:
            if not self._automatic:
                raise
            self.device_note = fallback_note(best_device(), error)

    @property
    def device(self) -> torch.device:
        return self._models.device

    def on(self, device: str | torch.device | None) -> "Engine":
        """An engine on another device, which shares this one's cache."""
        moved = copy.copy(self)
        moved._place(device)
        return moved

    def prepare(self) -> None:
        """Do now what needs no backward pass and would wait for the first use."""
        with plain_torch(self._on_cpu.device):
            self.classifier._margins(probes(self.prior.channels, self.classifier._size)[:1], True)

    def run(self, work: Callable[[Models], T], cancelled: Callable[[], bool] = bool) -> T:
        """Do work with the models. An automatic device that fails gives way to the CPU for good.

        An error that the CPU repeats was not the device's fault, and is raised.
        """
        models = self._models
        try:
            with plain_torch(models.device):
                return work(models)
        except Exception as error:
            if not self._automatic or models.device.type == "cpu" or cancelled():
                raise
            note = fallback_note(models.device, error)
        with plain_torch(self._on_cpu.device):
            result = work(self._on_cpu)
        self._models, self.device_note = self._on_cpu, note
        return result

    def _run_reporting(
        self, work: Callable[[Models, OnProgress | None], T], on_progress: OnProgress | None
    ) -> T:
        """An exception from `on_progress` cancels the work, and is no failure of the device."""
        reporting = False

        def report(progress: Progress) -> None:
            nonlocal reporting
            assert on_progress is not None
            reporting = True
            on_progress(progress)
            reporting = False

        return self.run(lambda models: work(models, on_progress and report), lambda: reporting)

    def for_batches(self) -> "Engine":
        """An engine that takes seconds to start, and is then faster on large batches."""
        if self.device.type != "cpu":
            return self
        prior = copy.deepcopy(self.prior)
        use_winograd(prior._network)
        return Engine(self.classifier, prior, "cpu")

    def fingerprint(self) -> str:
        """Changes with the weights or the wrapping, so that stored work is not mixed with new."""
        networks = {"classifier": self.classifier._network, "prior": self.prior._network}
        weights = digest(torch.nn.ModuleDict(networks).state_dict())
        wrapping = json.dumps(
            [self.classifier._settings(), self.prior._framing, self.prior._sampler]
        )
        wrapping += self.classifier._output_kind[0] or ""
        return hashlib.sha256((weights + wrapping).encode()).hexdigest()[:16]

    def margins(self, x: Tensor) -> Tensor:
        return self.run(lambda models: models.margins(x).cpu())

    def goal(
        self, targets: Sequence[Mapping[str, bool]], device: str | torch.device = "cpu"
    ) -> Goal:
        labels = self.classifier.labels
        sides = [[2.0 * t[name] - 1 if name in t else 0.0 for name in labels] for t in targets]
        return Goal(torch.tensor(sides).to(device), self.classifier.multilabel)

    def _first_use(self, models: Models) -> tuple[list[str], list[list[float]]]:
        """Once for the models: what the checks object to, and the margins of the probes."""
        if "checks" not in self.cache:
            x = probes(self.prior.channels, (self.prior.size,) * 2).to(models.device)
            margins = models.classifier._margins(x).tolist()
            findings = check_logits(models.classifier), check_gradient(models.classifier, x)
            self.cache["checks"] = [f.detail for f in findings if not f.passed], margins
        return self.cache["checks"]

    def cautions(self, x: Tensor, examples: Tensor) -> list[str]:
        """What `xaidiff check` would object to, for one image and its counterfactuals."""

        def check(models: Models) -> list[str]:
            objections, probed = self._first_use(models)
            seen = models.margins(torch.cat([x[None], examples])).cpu()
            margins = torch.cat([torch.tensor(probed), seen])
            findings = (
                check_variation(margins, self.classifier.multilabel, realistic=False),
                check_domain(models.prior, x[None].to(models.device)),
            )
            return objections + [finding.detail for finding in findings if not finding.passed]

        return self.run(check) + [self.device_note] * bool(self.device_note)

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        return bool(self.goal([target]).met(self.margins(x[None])))

    def completed(self, settings: Settings) -> Settings:
        """Fill in the defaults that depend on the method."""
        fast = settings.method == "fast"
        return replace(
            settings,
            steps=settings.steps or (self.fast.steps if fast else self.paper_steps),
            hold_others=fast if settings.hold_others is None else bool(settings.hold_others),
        )

    def _sample(
        self, models: Models, search: Search, settings: Settings, on_step: OnStep
    ) -> Tensor:
        assert settings.steps is not None
        guides = models.prior._denoise, functools.partial(models.classifier._margins, guiding=True)
        if settings.method == "paper":
            found = paper.paper_sample(*guides, search, settings.steps, on_step)
        else:
            # One of many classes is a whole image, not a thing in a place.
            yes_or_no = self.classifier.multilabel or len(self.classifier.labels) == 2
            survey = Survey(*guides, search.mirror, self.cache) if yes_or_no else None
            fast = replace(self.fast, steps=settings.steps)
            found = fast_sample(*guides, search, fast, on_step, survey)
        if not found.isfinite().all():
            raise InputError("The classifier's gradient is NaN or infinite. Try 'xaidiff check'.")
        return quantise(found)

    def generate(
        self,
        cases: Sequence[Case],
        kinds: Sequence[str] = MAIN_KINDS,
        mask: Tensor | None = None,
        on_progress: OnProgress | None = None,
    ) -> dict[str, Tensor]:
        """The 8-bit images of each kind, one row a case. Kinds come in the order of a result."""
        settings = self.completed(cases[0].settings)
        sampled = [kind for kind in kinds if kind in _STREAMS]

        def work(models: Models, on_progress: OnProgress | None) -> dict[str, Tensor]:
            def report(kind: str, done: float, images: Tensor) -> None:
                if on_progress:
                    fraction = _SAMPLING_SHARE * (sampled.index(kind) + done) / len(sampled)
                    on_progress(Progress(kind, fraction, to_image(images[0])))

            self._first_use(models)
            x = torch.stack([case.x for case in cases]).to(models.device)
            goal = self.goal([case.settings.target for case in cases], models.device)
            now = models.margins(x)
            base = Search(
                x,
                goal,
                held=goal.others(now) * bool(settings.hold_others),
                lam=x.new_tensor([case.settings.lam for case in cases]),
                seeds=[case.settings.seed for case in cases],
                distance=settings.distance,
                mask=None if mask is None else mask.to(models.device),
                mirror=self.classifier.mirror,
            )
            images = {"original": x}
            for kind in kinds:
                if kind == "adversarial":
                    # It uses neither λ nor the seed, so a sweep needs it once.
                    found = attack(models.classifier._margins, base.without_repeats())
                    images[kind] = found.expand_as(x)
                elif kind in sampled:
                    seeds = [derive_seed(seed, _STREAMS[kind]) for seed in base.seeds]
                    search = replace(base, seeds=seeds)
                    if kind == "affirmative":  # from the counterfactual alone (definition 2)
                        start = images["counterfactual"]
                        held = goal.others(models.margins(start)) * bool(settings.hold_others)
                        search = replace(search, x=start, goal=goal.as_found(now), held=held)
                    elif kind == "without_closeness":
                        search = replace(search, distance=None)
                    elif kind == "without_validity":
                        search = replace(search, lam=0 * base.lam)
                    on_step = functools.partial(report, kind)
                    images[kind] = self._sample(models, search, settings, on_step)
                    report(kind, 1.0, images[kind])
            return {kind: batch.cpu() for kind, batch in images.items()}

        return self._run_reporting(work, on_progress)

    def measure(
        self,
        cases: Sequence[Case],
        images: Mapping[str, Tensor],
        on_progress: OnProgress | None = None,
    ) -> list[dict[str, Example]]:
        """The examples of each case, from the images that `generate` made for it."""

        def work(models: Models, on_progress: OnProgress | None) -> list[dict[str, Example]]:
            meter, measured = Meter(models.classifier, models.prior), []
            for row, case in enumerate(cases):
                mine = {kind: batch[row].to(models.device) for kind, batch in images.items()}
                goal = self.goal([case.settings.target], models.device)
                measured.append(meter.examples(mine, goal, case.settings.distance))
                if on_progress:
                    left = (1 - _SAMPLING_SHARE) * (1 - (row + 1) / len(cases))
                    on_progress(Progress("measuring", 1 - left, None))
            return measured

        return self._run_reporting(work, on_progress)

    def changes_with_size(self, framed: Framed, target: Mapping[str, bool] | None = None) -> bool:
        """Whether the classifier decides otherwise on the file's own pixels than on the framed.

        With a target, only the labels that it names count.
        """
        classifier = self.classifier
        larger = max(classifier._size) > framed.image.width
        sharper = larger and framed.photo.size != framed.image.size
        if framed.region is None or not (sharper or classifier._channels > self.prior.channels):
            return False
        full = cut(framed.photo, framed.region, max(classifier._size))
        small, native = (
            decide(self.margins(to_tensor(image)[None]), classifier.multilabel)
            for image in (framed.image, full)
        )
        counted = self.goal([target]).named if target and classifier.multilabel else True
        return bool(((small != native) & counted).any())

    def photo_notes(self, framed: Framed, target: Mapping[str, bool]) -> tuple[str, ...]:
        """On how the file became the image that is explained."""
        note = (
            "On the file's own pixels the classifier decides otherwise than at the prior's "
            f"{self.prior.size}, so this explains another decision. Use a prior of a larger size."
        )
        return framed.notes + (note,) * self.changes_with_size(framed, target)
