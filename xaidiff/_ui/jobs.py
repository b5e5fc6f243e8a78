"""Running an explanation for a visitor: streamed, and cancellable."""

import logging
import os
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from xaidiff._errors import InputError
from xaidiff._explainer import Explainer
from xaidiff._memory import is_out_of_memory
from xaidiff._methods.search import Cache
from xaidiff._results import Progress, Result
from xaidiff._ui.shelf import Shelf

LAMS = tuple(step / 10 for step in range(11))  # the slider's stops
_PROGRESS_SECONDS = 0.15
_REMEMBERED_VISITORS = 2000


@dataclass(frozen=True)
class Order:
    """What to compute. It holds plain data, since ZeroGPU sends it to another process."""

    model: str
    image: Image.Image  # already framed
    lam: float
    options: dict[str, Any]  # for `explain`
    phases: tuple[str, ...] = ("first",)  # then perhaps "comparison" and "sweep"


@dataclass(frozen=True)
class Update:
    """A phase with its progress, or with what it gave."""

    phase: str
    progress: Progress | None = None
    results: tuple[Result, ...] = ()
    error: str = ""
    caches: dict[str, Cache] = field(default_factory=dict)  # by model, for another process


class Tickets:
    """Each visitor's newest request. A request with an older ticket should stop."""

    def __init__(self) -> None:
        self._newest: OrderedDict[str | None, float] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, visitor: str | None, ticket: float) -> None:
        with self._lock:
            self._newest[visitor] = max(ticket, self._newest.pop(visitor, ticket))
            if len(self._newest) > _REMEMBERED_VISITORS:
                self._newest.popitem(last=False)

    def is_stale(self, visitor: str | None, ticket: float) -> bool:
        return self._newest.get(visitor, ticket) > ticket


class _CancelledError(Exception):
    pass


def explain_error(error: Exception) -> str:
    """For the visitor. Only our own messages are sure to hold nothing of the server's."""
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("An explanation failed.", exc_info=error)
    cause = "it ran out of memory" if is_out_of_memory(error) else type(error).__name__
    return f"The explanation failed on the server ({cause}). The server's log has the details."


class Runner:
    """Yields an order's updates, and stops the work when it is closed.

    The work stays on one thread: a generator may resume on any, and PyTorch's modes are per thread.
    """

    def __init__(
        self, shelf: Shelf, place: Callable[[Explainer], Explainer] = lambda explainer: explainer
    ) -> None:
        self._shelf, self._place = shelf, place
        self._workers: dict[int, ThreadPoolExecutor] = {}  # by process: no thread survives a fork

    def _perform(self, order: Order, phase: str, send: Callable[[Update], None]) -> None:
        entry, options = self._shelf.entry(order.model), order.options
        explainer, lams = entry.explainer, [order.lam]
        if phase == "sweep":
            lams = [lam for lam in LAMS if lam != order.lam]
        elif phase == "comparison":
            assert entry.companion is not None
            explainer, now = entry.companion, entry.companion.predict(order.image)
            shared = [label for label in options["target"] if label in now] or list(now)[:1]
            opposite = {label: now[label] <= 0.5 for label in shared}
            options = options | {"target": opposite, "ablations": False}
        results = self._place(explainer).sweep(
            order.image, lams=lams, on_progress=lambda step: send(Update(phase, step)), **options
        )
        caches = {explainer._name: dict(explainer._engine.cache)}
        send(Update(phase, results=tuple(results), caches=caches))

    def __call__(self, order: Order) -> Generator[Update, None, None]:
        updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        closed, sent_at = threading.Event(), 0.0

        def send(update: Update) -> None:
            nonlocal sent_at
            if closed.is_set():
                raise _CancelledError
            if update.results or time.monotonic() - sent_at > _PROGRESS_SECONDS:
                sent_at = time.monotonic()
                updates.put(update)

        def perform() -> None:
            for phase in order.phases:
                self._perform(order, phase, send)

        work = self._workers.setdefault(os.getpid(), ThreadPoolExecutor(1)).submit(perform)
        work.add_done_callback(lambda _: updates.put(None))
        try:
            yield from iter(updates.get, None)
            work.result()
        except Exception as error:  # as data: ZeroGPU would replace an exception's message
            yield Update("error", error=explain_error(error))
        finally:
            closed.set()
