"""Running an explanation for a visitor: streamed, and cancellable."""

import logging
import os
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from PIL import Image

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._memory import is_out_of_memory
from xaidiff._methods.problem import Cache
from xaidiff._results import Explanation, Progress
from xaidiff._settings import Settings
from xaidiff._ui.registry import Registry

LAMS = tuple(step / 10 for step in range(11))  # the slider's stops
_PROGRESS_SECONDS = 0.15
_REMEMBERED_VISITORS = 2000


@dataclass(frozen=True)
class Job:
    """What to compute. It holds plain data, since ZeroGPU sends it to another process."""

    model: str
    image: Image.Image  # already framed
    settings: Settings  # completed
    ablations: bool = False
    mask: Image.Image | None = None
    phases: tuple[str, ...] = ("first",)  # then perhaps "comparison" and "sweep"


@dataclass(frozen=True)
class Update:
    """A phase with its progress, or with what it gave."""

    phase: str
    progress: Progress | None = None
    results: tuple[Explanation, ...] = ()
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
    """Yields a job's updates, and stops the work when it is closed.

    The work stays on one thread: a generator may resume on any, and PyTorch's modes are per thread.
    """

    def __init__(
        self, registry: Registry, place: Callable[[Engine], Engine] = lambda engine: engine
    ) -> None:
        self._registry, self._place = registry, place
        self._workers: dict[int, ThreadPoolExecutor] = {}  # by process: no thread survives a fork

    def _perform(self, job: Job, phase: str, send: Callable[[Update], None]) -> None:
        entry, settings, ablations = self._registry.entry(job.model), job.settings, job.ablations
        engine, variants = entry.engine, [settings]
        if phase == "sweep":
            variants = [replace(settings, lam=lam) for lam in LAMS if lam != settings.lam]
        elif phase == "comparison":
            assert entry.companion is not None
            engine, ablations = entry.companion, False
            now = engine.predict(engine.frame(job.image))
            shared = [label for label in settings.target if label in now] or list(now)[:1]
            variants = [replace(settings, target={label: now[label] <= 0.5 for label in shared})]
        results = self._place(engine).explain(
            engine.frame(job.image),
            variants,
            ablations,
            job.mask,
            lambda progress: send(Update(phase, progress)),
        )
        caches = {engine.bundle.name: dict(engine.cache)}
        send(Update(phase, results=tuple(results), caches=caches))

    def __call__(self, job: Job) -> Generator[Update, None, None]:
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
            for phase in job.phases:
                self._perform(job, phase, send)

        work = self._workers.setdefault(os.getpid(), ThreadPoolExecutor(1)).submit(perform)
        work.add_done_callback(lambda _: updates.put(None))
        try:
            yield from iter(updates.get, None)
            work.result()
        except Exception as error:  # as data: ZeroGPU would replace an exception's message
            yield Update("error", error=explain_error(error))
        finally:
            closed.set()
