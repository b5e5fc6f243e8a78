"""Running the networks on a device, with a fallback to the CPU.

A GPU can fail late: it may run out of memory, or lack one operation of the user's classifier. If
the user did not ask for that device, they would rather get a slower result than an error. So all
work on the networks goes through a `Placement`, which repeats failed work on the CPU.

A *bundle* is a classifier together with the networks that explain it, such as a diffusion model
that edits a photo until the classifier's answer changes. `Models` is those networks on one device.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from xaidiff.errors import InputError
from xaidiff.models.bundle import Bundle
from xaidiff.models.on_device import Models
from xaidiff.utils.device import best_device, fallback_note, is_automatic, pick_device

T = TypeVar("T")


@contextlib.contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Run a block in a known torch state, whatever state the caller has set.

    Inference mode is off, since some editing algorithms need gradients. Gradients are off until
    such an algorithm turns them on. Autocast is off and cuDNN is deterministic, so that a seed
    repeats its result.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(_deterministic_cudnn())
        yield


@contextlib.contextmanager
def _deterministic_cudnn() -> Iterator[None]:
    """Set two flags by hand, because `cudnn.flags` would also reset the caller's precision."""
    cudnn = torch.backends.cudnn
    previous = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark = False
    cudnn.deterministic = True
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic = previous


class Placement:
    """A bundle's networks on their device.

    If the device was chosen automatically and fails, the networks move to the CPU and stay there.
    A device that the user named never falls back.

    Attributes:
        bundle: The bundle whose networks these are.
        settings: The bundle's constants for sampling from its diffusion model, such as the step
            count.
        requested_device: What the user asked for. None and "auto" mean the best device.
        note: A sentence for the user after a fallback, and otherwise empty.
    """

    def __init__(self, bundle: Bundle, device: str | torch.device | None) -> None:
        self.bundle = bundle
        self._on_cpu = Models.from_bundle(bundle)
        self._models = self._on_cpu
        self._may_fall_back = is_automatic(device)
        self.settings = self._on_cpu.settings
        self.requested_device = device
        self.note = ""
        try:
            self._models = self._on_cpu.to(pick_device(device))
        except (InputError, RuntimeError) as error:
            if not self._may_fall_back:
                raise
            self.note = fallback_note(best_device(), error)

    @property
    def device(self) -> torch.device:
        """The device on which the networks are now."""
        return self._models.device

    def run(self, work: Callable[[Models], T], is_cancelled: Callable[[], bool] | None = None) -> T:
        """Return `work(models)`, from the device or, if that fails, from the CPU.

        If the CPU fails too, the device was not at fault: the error is raised, and the networks
        stay where they were.

        Args:
            work: Does something with the networks. It may be called twice.
            is_cancelled: Tells whether an exception was the user's way of cancelling the work.
                Cancelled work is not repeated.
        """
        models = self._models
        try:
            with plain_torch(models.device):
                return work(models)
        except Exception as error:
            cancelled = is_cancelled is not None and is_cancelled()
            if cancelled or not self._may_fall_back or models.device.type == "cpu":
                raise
            note = fallback_note(models.device, error)

        with plain_torch(self._on_cpu.device):
            result = work(self._on_cpu)
        self._models = self._on_cpu
        self.note = note
        return result
