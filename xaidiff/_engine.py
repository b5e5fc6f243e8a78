"""From model-ready images to measured examples, a batch at a time."""

import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._errors import InputError
from xaidiff._images.pixels import quantise, to_image
from xaidiff._methods import paper
from xaidiff._methods.adversarial import attack
from xaidiff._methods.fast import fast_sample
from xaidiff._methods.fast_settings import FastSettings
from xaidiff._methods.goal import Goal
from xaidiff._methods.search import OnStep, Search, derive_seed
from xaidiff._methods.survey import Survey
from xaidiff._metrics.meter import Meter
from xaidiff._models.classifier import Classifier
from xaidiff._models.prior import Prior
from xaidiff._models.weights import digest
from xaidiff._models.winograd import use_winograd
from xaidiff._results import MAIN_KINDS, Example, Progress
from xaidiff._settings import Settings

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
def plain_torch(device: torch.device) -> Iterator[None]:
    """Undo the caller's inference mode or autocast, and make cuDNN repeatable."""
    repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        repeatable if device.type == "cuda" else contextlib.nullcontext(),
    ):
        yield


class Engine:
    def __init__(self, classifier: Classifier, prior: Prior, device: torch.device) -> None:
        self.device = device
        self.classifier, self.prior = classifier._to(device), prior._to(device)
        tuning = dict(prior._sampler)
        self.paper_steps = tuning.pop("paper_steps", paper.STEPS)
        self.fast = FastSettings.with_overrides(tuning)
        guiding = functools.partial(self.classifier._margins, guiding=True)
        self.models = self.prior._denoise, guiding
        # One of many classes is a whole image, not a thing in a place.
        yes_or_no = self.classifier.multilabel or len(self.classifier.labels) == 2
        self.survey = Survey(*self.models, self.classifier.mirror) if yes_or_no else None
        if self.paper_steps not in range(2, paper.TIMESTEPS + 1):
            raise InputError("The bundle's sampler setting paper_steps must be from 2 to 1000.")

    def for_batches(self) -> "Engine":
        """An engine that takes seconds to start, and is then faster on large batches."""
        prior = copy.deepcopy(self.prior)
        use_winograd(prior._network)
        return Engine(self.classifier, prior, self.device)

    def fingerprint(self) -> str:
        """Changes with the weights or the wrapping, so that stored work is not mixed with new."""
        networks = {"classifier": self.classifier._network, "prior": self.prior._network}
        weights = digest(torch.nn.ModuleDict(networks).state_dict())
        wrapping = json.dumps(
            [self.classifier._settings(), self.prior._framing, self.prior._sampler]
        )
        return hashlib.sha256((weights + wrapping).encode()).hexdigest()[:16]

    def margins(self, x: Tensor) -> Tensor:
        """Each image alone, since a batch can change the last digits and so a close decision."""
        with plain_torch(self.device):
            return torch.cat([self.classifier._margins(one) for one in x.to(self.device).split(1)])

    def goal(self, targets: Sequence[Mapping[str, bool]]) -> Goal:
        labels = self.classifier.labels
        sides = [[2.0 * t[name] - 1 if name in t else 0.0 for name in labels] for t in targets]
        return Goal(torch.tensor(sides, device=self.device), self.classifier.multilabel)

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

    def _sample(self, search: Search, settings: Settings, on_step: OnStep) -> Tensor:
        assert settings.steps is not None
        if settings.method == "paper":
            found = paper.paper_sample(*self.models, search, settings.steps, on_step)
        else:
            fast = replace(self.fast, steps=settings.steps)
            found = fast_sample(*self.models, search, fast, on_step, self.survey)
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

        def report(kind: str, done: float, images: Tensor) -> None:
            if on_progress:
                fraction = _SAMPLING_SHARE * (sampled.index(kind) + done) / len(sampled)
                on_progress(Progress(kind, fraction, to_image(images[0])))

        with plain_torch(self.device):
            x = torch.stack([case.x for case in cases]).to(self.device)
            goal, now = self.goal([case.settings.target for case in cases]), self.margins(x)
            base = Search(
                x,
                goal,
                held=goal.others(now) * bool(settings.hold_others),
                lam=x.new_tensor([case.settings.lam for case in cases]),
                seeds=[case.settings.seed for case in cases],
                distance=settings.distance,
                mask=None if mask is None else mask.to(self.device),
                mirror=self.classifier.mirror,
            )
            images = {"original": x}
            for kind in kinds:
                if kind == "adversarial":
                    # It uses neither λ nor the seed, so a sweep needs it once.
                    found = attack(self.classifier._margins, base.without_repeats())
                    images[kind] = found.expand_as(x)
                elif kind in sampled:
                    seeds = [derive_seed(seed, _STREAMS[kind]) for seed in base.seeds]
                    search = replace(base, seeds=seeds)
                    if kind == "affirmative":  # from the counterfactual alone (definition 2)
                        start = images["counterfactual"]
                        held = goal.others(self.margins(start)) * bool(settings.hold_others)
                        search = replace(search, x=start, goal=goal.as_found(now), held=held)
                    elif kind == "without_closeness":
                        search = replace(search, distance=None)
                    elif kind == "without_validity":
                        search = replace(search, lam=0 * base.lam)
                    images[kind] = self._sample(search, settings, functools.partial(report, kind))
                    report(kind, 1.0, images[kind])
        return images

    def measure(
        self,
        cases: Sequence[Case],
        images: Mapping[str, Tensor],
        on_progress: OnProgress | None = None,
    ) -> list[dict[str, Example]]:
        """The examples of each case, from the images that `generate` made for it."""
        meter, measured = Meter(self.classifier, self.prior), []
        with plain_torch(self.device):
            for row, case in enumerate(cases):
                mine = {kind: batch[row] for kind, batch in images.items()}
                goal = self.goal([case.settings.target])
                measured.append(meter.examples(mine, goal, case.settings.distance))
                if on_progress:
                    left = (1 - _SAMPLING_SHARE) * (1 - (row + 1) / len(cases))
                    on_progress(Progress("measuring", 1 - left, None))
        return measured
