"""Running an explanation for a visitor: streamed, cancellable, and ready for ZeroGPU."""

import os
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from PIL import Image

from xaidiff._errors import InputError
from xaidiff._explainer import Explainer
from xaidiff._results import Progress, Result
from xaidiff._ui import on_zero_gpu
from xaidiff._ui.shelf import Shelf

LAMS = tuple(step / 10 for step in range(11))  # the slider's stops
_PROGRESS_SECONDS = 0.15
_GPU_SECONDS = 60
_REMEMBERED_VISITORS = 2000


@dataclass(frozen=True)
class Order:
    """What to compute. It holds plain data, since ZeroGPU sends it to another process."""

    model: str
    image: Image.Image  # already framed
    lam: float
    options: dict[str, Any]  # for `explain`
    sweep: bool = False
    compare: bool = False


@dataclass(frozen=True)
class Update:
    """A phase ("first", "comparison" or "sweep") with its progress, or with what it gave."""

    phase: str
    progress: Progress | None = None
    results: tuple[Result, ...] = ()
    error: str = ""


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


def _placed(explainer: Explainer) -> Explainer:
    """On ZeroGPU the GPU exists only while the work runs, so the models move there each time."""
    return explainer._on("auto") if on_zero_gpu() else explainer


def _perform(shelf: Shelf, order: Order, send: Callable[[Update], None]) -> None:
    def phase(name: str, explainer: Explainer, lams: list[float], **changes: Any) -> None:
        results = _placed(explainer).sweep(
            order.image,
            lams=lams,
            on_progress=lambda progress: send(Update(name, progress)),
            **order.options | changes,
        )
        send(Update(name, results=tuple(results)))

    entry = shelf.entry(order.model)
    phase("first", entry.explainer, [order.lam])
    if order.compare and entry.companion:
        now = entry.companion.predict(order.image)
        shared = [label for label in order.options["target"] if label in now] or list(now)[:1]
        opposite = {label: now[label] <= 0.5 for label in shared}
        phase("comparison", entry.companion, [order.lam], target=opposite, ablations=False)
    if order.sweep:
        phase("sweep", entry.explainer, [lam for lam in LAMS if lam != order.lam])


def make_runner(shelf: Shelf) -> Callable[[Order], Generator[Update, None, None]]:
    """A function that yields an order's updates, and stops the work when it is closed.

    The work stays on one thread: a generator may resume on any, and PyTorch's modes are per thread.
    """
    workers: dict[int, ThreadPoolExecutor] = {}  # by process: a thread does not survive a fork

    def run(order: Order) -> Generator[Update, None, None]:
        updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        closed, sent_at = threading.Event(), 0.0

        def send(update: Update) -> None:
            nonlocal sent_at
            if closed.is_set():
                raise _CancelledError
            if update.results or time.monotonic() - sent_at > _PROGRESS_SECONDS:
                sent_at = time.monotonic()
                updates.put(update)

        worker = workers.setdefault(os.getpid(), ThreadPoolExecutor(1))
        work = worker.submit(_perform, shelf, order, send)
        work.add_done_callback(lambda _: updates.put(None))
        try:
            yield from iter(updates.get, None)
            work.result()
        except InputError as error:  # as data: ZeroGPU would replace an exception's message
            yield Update("error", error=str(error))
        finally:
            closed.set()

    if not on_zero_gpu():
        return run
    import spaces

    return spaces.GPU(duration=_GPU_SECONDS)(run)
