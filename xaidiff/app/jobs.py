"""Running an explanation for a visitor: streamed, cancellable, and first results first."""

import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from xaidiff.app.offered_models import OfferedModels
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import to_tensor
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.results import Progress, Result, examples_of
from xaidiff.utils.lazy import amended
from xaidiff.utils.memory import is_out_of_memory

LAMS = tuple(step / 10 for step in range(11))  # the slider's stops
_PROGRESS_SECONDS = 0.15


@dataclass(frozen=True)
class ExplanationJob:
    """What to compute. It holds plain data, since ZeroGPU sends it to another process."""

    model: str
    framed: Framed
    settings: Settings  # completed
    ablations: bool = False
    mask: Image.Image | None = None
    phases: tuple[str, ...] = ("first",)  # then perhaps comparison, sweep, maps and alternatives


@dataclass(frozen=True)
class Update:
    """A phase with its progress, or with what it gave."""

    phase: str
    progress: Progress | None = None
    results: tuple[Result, ...] = ()
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    error: str = ""


def _settled(result: Result) -> Result:
    """With all that the page shows worked out here, and not on the thread that draws it."""
    result = replace(result, counterfactual=amended(result.counterfactual, alternatives=()))
    shown = {kind: amended(each, on_photo=None) for kind, each in examples_of(result).items()}
    return amended(result, **{kind: replace(each) for kind, each in shown.items()})


def _opposed(explainer: Explainer, job: ExplanationJob) -> ExplanationJob:
    """The same view at this classifier's size, and the other way from what it says of it."""
    view = (
        job.framed.image
        if job.framed.image.size == explainer.bundle.image_size
        else job.framed.photo
    )
    framed = replace(job.framed, image=explainer.frame(view, align=False).image)
    now = explainer.predict_framed(framed)
    target = {label: now[label] <= 0.5 for label in job.settings.target}
    return replace(
        job, framed=framed, settings=replace(job.settings, target=target), ablations=False
    )


class _CancelledError(Exception):
    pass


def explain_error(error: Exception) -> str:
    """For the visitor. Only our own messages are sure to hold nothing of the server's."""
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("An explanation failed.", exc_info=error)
    cause = "it ran out of memory" if is_out_of_memory(error) else type(error).__name__
    return f"The explanation failed on the server ({cause}). The server's log has the details."


class _Worker:
    """One thread that takes turns among jobs, a step at a time. First steps go ahead of others."""

    def __init__(self) -> None:
        self._waiting: queue.PriorityQueue[tuple[bool, int, Iterator[None]]] = queue.PriorityQueue()
        self._numbers = itertools.count()
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, steps: Iterator[None]) -> None:
        self._waiting.put((False, next(self._numbers), steps))

    def _work(self) -> None:
        while True:
            _, number, steps = self._waiting.get()
            if next(steps, True) is None:
                self._waiting.put((True, number, steps))


class JobRunner:
    """Yields a job's updates, and stops the work when it is closed.

    The work stays on one thread: a generator may resume on any, and PyTorch's modes are per thread.
    """

    def __init__(
        self,
        registry: OfferedModels,
        place: Callable[[Explainer], Explainer] = lambda explainer: explainer,
    ) -> None:
        self._registry, self._place = registry, place
        # By process, since no thread survives a fork. A slow sampler waits only for its like.
        self._workers: dict[tuple[int, bool], _Worker] = {}
        self._starting = threading.Lock()

    def _updates(self, job: ExplanationJob, report: Callable[[Progress], None]) -> Iterator[Update]:
        entry, settings = self._registry.entry(job.model), job.settings
        others = [lam for lam in LAMS if lam != settings.lam] * ("sweep" in job.phases)
        explainer, lams = self._place(entry.explainer), (settings.lam, *others)

        def explaining(on: Explainer, job: ExplanationJob) -> Iterator[Result]:
            variants = [replace(job.settings, lam=lam) for lam in lams]
            return on.explain_framed(job.framed, variants, job.ablations, job.mask, report)

        def update(phase: str, result: Result) -> Update:
            return Update(phase, results=(_settled(result),))

        main, beside = explaining(explainer, job), None
        first = next(main)
        if "first" in job.phases:
            yield update("first", first)
        if entry.companion and "comparison" in job.phases:
            other = self._place(entry.companion)
            beside = explaining(other, _opposed(other, job))
            yield update("comparison", next(beside))
        usual = first  # any λ but 0 has the alternatives
        for lam in others:
            yield update("sweep", result := next(main))
            usual = result if lam == DEFAULT_LAM else usual
            if beside:
                yield update("comparison", next(beside))
        if "maps" in job.phases:
            yield Update(
                "maps", maps=explainer.saliency(to_tensor(job.framed.image), settings.target)
            )
        for example in usual.alternatives if "alternatives" in job.phases else ():
            asked = job.framed, [usual.settings], job.ablations, job.mask, report
            yield update("alternatives", next(explainer.explain_framed(*asked, given=example)))

    def __call__(self, job: ExplanationJob) -> Generator[Update, None, None]:
        updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        closed, sent_at = threading.Event(), 0.0

        def report(progress: Progress | None) -> None:
            nonlocal sent_at
            if closed.is_set():
                raise _CancelledError
            if progress and time.monotonic() - sent_at > _PROGRESS_SECONDS:
                sent_at = time.monotonic()
                updates.put(Update("progress", progress))

        def steps() -> Iterator[None]:
            try:
                report(None)
                for update in self._updates(job, report):
                    updates.put(update)
                    yield
                    report(None)
            except _CancelledError:
                pass
            except Exception as error:  # as data: ZeroGPU would replace an exception's message
                updates.put(Update("error", error=explain_error(error)))
            updates.put(None)

        lane = os.getpid(), METHODS[job.settings.method].quick
        with self._starting:
            if lane not in self._workers:
                self._workers[lane] = _Worker()
        self._workers[lane].add(steps())
        try:
            yield from iter(updates.get, None)
        finally:
            closed.set()
