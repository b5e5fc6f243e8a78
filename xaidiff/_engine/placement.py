"""Where the models run, and what happens when that device fails."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from xaidiff._device import best_device, fallback_note, is_automatic, pick_device
from xaidiff._errors import InputError
from xaidiff._images.zoom import Doubler
from xaidiff._methods.problem import Steer
from xaidiff._models.bundle import Bundle
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.denoiser import Denoiser
from xaidiff._models.editor import FittedEditor
from xaidiff._models.enlarger import Enlarger
from xaidiff._models.freezing import on_device
from xaidiff._models.steering import SteeredPrior
from xaidiff._results import OnProgress, Progress

T = TypeVar("T")
_REMEMBERED = 16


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

    classifier: TorchClassifier
    prior: Denoiser
    device: torch.device
    adapter: nn.Module | None = None
    enlarger: Enlarger | None = None
    editor: FittedEditor | None = None
    realism: nn.Module | None = None  # if the bundle has a judge that can be trusted
    _answers: dict[object, Tensor] = field(default_factory=dict, init=False, compare=False)

    @property
    def doubler(self) -> Doubler | None:
        return self.enlarger and self.enlarger.doubled

    @functools.cached_property
    def steered(self) -> Steer | None:
        return self.adapter and functools.partial(SteeredPrior(self.prior).denoise, self.adapter)

    def to(self, device: torch.device) -> "Models":
        if device == self.device:
            return self
        adapter = self.adapter and on_device(self.adapter, device)
        enlarger: Any = self.enlarger and on_device(self.enlarger, device)
        network: Any = self.editor and on_device(self.editor.network, device)
        editor = self.editor and replace(self.editor, network=network)
        classifier, prior = self.classifier.to(device), self.prior.to(device)
        realism = self.realism and on_device(self.realism, device)
        return Models(classifier, prior, device, adapter, enlarger, editor, realism)

    def margins(self, x: Tensor) -> Tensor:
        """Each image alone, since a batch can change the last digits and so a close decision."""
        return torch.cat([self._margins_of_one(one) for one in x.split(1)])

    def _margins_of_one(self, x: Tensor) -> Tensor:
        """The latest are kept: the checks, the search and the metrics all ask about one photo."""
        key = x.shape, hashlib.sha256(x.cpu().numpy().tobytes()).digest()
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[key] = answer = self.classifier.margins(x.to(self.device))
        return answer


class Placement:
    """A device that was not asked for by name gives way to the CPU, for good, if it fails."""

    def __init__(self, bundle: Bundle, device: str | torch.device | None) -> None:
        editor: Any = bundle.editor
        self._on_cpu = self._models = Models(
            bundle.classifier,
            bundle.prior,
            torch.device("cpu"),
            bundle.steering.network if bundle.steering else None,
            bundle.enlarger,
            editor and FittedEditor.of(editor.network, editor.header),
            bundle.realism.network if bundle.realism and bundle.realism.trusted else None,
        )
        self.asked_for, self._automatic, self.note = device, is_automatic(device), ""
        try:
            self._models = self._on_cpu.to(pick_device(device))
        except (InputError, RuntimeError) as error:
            if not self._automatic:
                raise
            self.note = fallback_note(best_device(), error)

    @property
    def device(self) -> torch.device:
        return self._models.device

    def run(self, work: Callable[[Models], T], cancelled: Callable[[], bool] = bool) -> T:
        """Do work with the models.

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
        self._models, self.note = self._on_cpu, note
        return result

    def run_reporting(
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
