"""Where the models run, and what happens when that device fails."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from xaidiff.errors import InputError
from xaidiff.models.bundle import Bundle
from xaidiff.models.on_device import Models
from xaidiff.utils.device import best_device, fallback_note, is_automatic, pick_device

T = TypeVar("T")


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


class Placement:
    """A device that was not asked for by name gives way to the CPU, for good, if it fails."""

    def __init__(self, bundle: Bundle, device: str | torch.device | None) -> None:
        self._on_cpu = self._models = Models.of(bundle)
        self.settings = self._on_cpu.settings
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

    def attempts(
        self, cancelled: Callable[[], bool] = bool
    ) -> Iterator[AbstractContextManager[Models]]:
        """One on the device, and one on the CPU if that fails. Enter each in turn.

        An error that the CPU repeats was not the device's fault, and is raised.
        """
        failure = ""

        @contextlib.contextmanager
        def attempt(models: Models) -> Iterator[Models]:
            nonlocal failure
            try:
                with plain_torch(models.device):
                    yield models
            except Exception as error:
                if not self._automatic or models.device.type == "cpu" or cancelled():
                    raise
                failure = fallback_note(models.device, error)

        yield attempt(self._models)
        if failure:
            yield attempt(self._on_cpu)
            self._models, self.note = self._on_cpu, failure

    def run(self, work: Callable[[Models], T]) -> T:
        for attempt in self.attempts():
            with attempt as models:
                result = work(models)
        return result
