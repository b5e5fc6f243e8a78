"""Run explanations for the web page's visitors in the background, and stream the results.

An explanation's main result is a *counterfactual*: a realistic image, close to the visitor's photo,
to which the classifier gives the *target* label. λ (`lam`) sets how bold it is, from 0 (stay close)
to 1 (convince the classifier). The page has a slider for λ, and wants one result at once and the
rest later. So an `ExplanationJob` lists *phases*, which run in this order:

    "first"         The result for the λ that the visitor chose.
    "sweep"         The results for the slider's other values.
    "comparison"    After each of those results, the result at that λ for the model's *companion*: a
                    second classifier, which the page shows beside the first.
    "maps"          Saliency maps of the original image, such as Grad-CAM.
    "alternatives"  Results with other counterfactuals for the same target.

A job for a slow classifier is *on demand*: it has only the phases of the one part that the page has
asked for, and continues the search of the jobs before it. `on_demand.py` says why. It may have two
more phases:

    "counterfactual"  The first result's counterfactual, as soon as that is found.
    "evidence"        The heat maps of one result, which other results of such a job come without.

`actions.py` builds the job. A `JobRunner` computes it on a worker thread, and yields an `Update`
for each piece. A new visitor's first result goes ahead of other visitors' later phases, and the
work stops when nobody listens any more.

A *model*, or `Explainer`, is a classifier with the generative networks that edit images for it. Its
`bundle` holds the networks. A model's `entry` holds its explainer and its companion. A `Framed` is
a `photo` with the classifier's input that was cut from it, as `image`. A `Result` holds the
counterfactual for one λ, and the images that are shown with it.
"""

import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.on_demand import ON_DEMAND, KeptExplanation
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import to_tensor
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.results import Example, OnProgress, Progress, Result, examples_of
from xaidiff.utils.lazy import replace_lazily
from xaidiff.utils.memory import is_out_of_memory
from xaidiff.utils.passes import watching_passes

# The values of λ on the page's slider: 0, 0.1, ..., 1.
LAMS = tuple(step / 10 for step in range(11))

# The shortest time between two progress reports to a visitor.
_PROGRESS_INTERVAL_SECONDS = 0.15
# The longest silence of a job on demand. The server notices that a visitor has gone only when it
# has something to send.
_HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class ExplanationJob:
    """What to compute. It holds only plain data, since it may be sent to another process."""

    # The name of one of the page's models.
    model: str
    framed: Framed
    # The target, λ, the seed and the algorithm, with every default filled in.
    settings: Settings
    # Whether to add two images for contrast: one that need not stay close to the photo, and one
    # that need not get the target label.
    ablations: bool = False
    # White where the image may change.
    mask: Image.Image | None = None
    phases: tuple[str, ...] = ("first",)
    # For a job on demand, what it has in common with the other jobs of its explanation.
    subject: Hashable | None = None
    # Whose evidence is wanted: 0 for the main result's, and n for the nth alternative's.
    choice: int = 0

    @property
    def is_on_demand(self) -> bool:
        """Whether the job computes only one part of an explanation."""
        return self.subject is not None


@dataclass(frozen=True)
class Update:
    """One piece of a job's output. Only the fields that belong to its `phase` are filled."""

    # One of the job's phases, or "progress" or "error".
    phase: str
    progress: Progress | None = None
    # For the progress of a job on demand: what it is doing, and how many images it has classified.
    activity: str = ""
    images: int = 0
    # In the phase "counterfactual": that and the original, and whether the classifier's labels are
    # independent yes/no questions.
    examples: Mapping[str, Example] = field(default_factory=dict)
    multilabel: bool = False
    # One result, in the phases that give results.
    results: tuple[Result, ...] = ()
    # Saliency maps of height x width, by the name of their technique.
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    error: str = ""


def error_message(error: Exception) -> str:
    """Return a text about this error that is safe to show to a visitor.

    Only an `InputError`'s text is sure to reveal nothing of the server. Any other error is logged.
    """
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("An explanation failed.", exc_info=error)
    cause = "it ran out of memory" if is_out_of_memory(error) else type(error).__name__
    return f"The explanation failed on the server ({cause}). The server's log has the details."


class _CancelledError(Exception):
    """Raised inside a job's computation, to unwind it once nobody listens."""


class _QueuedTask(NamedTuple):
    """An entry of a worker's queue. The smallest tuple runs next."""

    has_started: bool
    arrival: int
    steps: Iterator[None]


class _Worker:
    """A thread that runs tasks one step at a time. A task is an iterator, and `next` is a step.

    A task that has not started goes ahead of all that have. Apart from that, the oldest goes first.
    """

    def __init__(self) -> None:
        self._queue: queue.PriorityQueue[_QueuedTask] = queue.PriorityQueue()
        self._arrivals = itertools.count()
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, steps: Iterator[None]) -> None:
        self._queue.put(_QueuedTask(has_started=False, arrival=next(self._arrivals), steps=steps))

    def _work(self) -> None:
        while True:
            task = self._queue.get()
            try:
                next(task.steps)
            except StopIteration:
                continue
            self._queue.put(task._replace(has_started=True))


class _Channel:
    """Carries one job's updates from the worker thread to the thread that sends them on."""

    def __init__(self) -> None:
        # None marks the end.
        self.updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        # Set when the receiver has stopped listening.
        self.closed = threading.Event()
        self._last_progress_time = 0.0
        # For a job on demand: what it is doing, and how many images it has classified.
        self.activity = "Starting"
        self._images = 0

    def raise_if_closed(self) -> None:
        if self.closed.is_set():
            raise _CancelledError

    def send_progress(self, progress: Progress) -> None:
        """Pass on a progress report, unless the last was too recent. A cancelled job ends here."""
        self.raise_if_closed()
        if time.monotonic() - self._last_progress_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            self.updates.put(Update("progress", progress))

    def count_pass(self, images: int) -> None:
        """Report that the classifier is about to run. A cancelled job ends here."""
        self.raise_if_closed()
        self._images += images
        self.updates.put(Update("progress", activity=self.activity, images=self._images))

    def receive(self, timeout: float | None) -> Update | None:
        """Return the next update, or an empty progress report if none has come in time."""
        try:
            return self.updates.get(timeout=timeout)
        except queue.Empty:
            return Update("progress")


class JobRunner:
    """Call it with a job to get a generator of updates. Closing that generator stops the work.

    The work does not run inside the generator, but on a worker thread. A web server may resume a
    generator on any of its threads, and PyTorch's modes, such as `no_grad`, are set per thread.
    """

    def __init__(
        self,
        models: OfferedModels,
        to_device: Callable[[Explainer], Explainer] = lambda explainer: explainer,
    ) -> None:
        """`to_device` can move each explainer to another device before it is used."""
        self._models = models
        self._to_device = to_device
        self._workers: dict[tuple[int, bool, bool], _Worker] = {}
        self._workers_lock = threading.Lock()
        self._kept = ExpiringCache[KeptExplanation](ON_DEMAND.max_kept)

    def __call__(self, job: ExplanationJob) -> Generator[Update, None, None]:
        channel = _Channel()
        self._worker_for(job).add(self._steps(job, channel))
        timeout = _HEARTBEAT_SECONDS if job.is_on_demand else None
        try:
            while (update := channel.receive(timeout)) is not None:
                yield update
        finally:
            channel.closed.set()

    def _worker_for(self, job: ExplanationJob) -> _Worker:
        """Return the job's worker, and start it if need be.

        Slow algorithms (those that `METHODS` does not mark as `quick`) have a worker of their own,
        so that they hold up only each other. So do slow classifiers. Each process has its own
        workers too, since no thread survives a fork.
        """
        key = (os.getpid(), METHODS[job.settings.method].quick, job.is_on_demand)
        with self._workers_lock:
            if key not in self._workers:
                self._workers[key] = _Worker()
            return self._workers[key]

    def _steps(self, job: ExplanationJob, channel: _Channel) -> Iterator[None]:
        """Run the job as a worker's task: each step puts one update into the channel."""
        try:
            channel.raise_if_closed()
            if job.is_on_demand:
                updates = _counting_passes(self._run_on_demand(job, channel), channel)
            else:
                updates = self._run_phases(job, channel.send_progress)
            for update in updates:
                channel.updates.put(update)
                yield
                channel.raise_if_closed()
        except _CancelledError:
            pass
        except Exception as error:
            # The error travels as data. Hugging Face's ZeroGPU, which runs jobs in other
            # processes, would replace an exception's message.
            channel.updates.put(Update("error", error=error_message(error)))
        channel.updates.put(None)

    def _run_phases(self, job: ExplanationJob, on_progress: OnProgress) -> Iterator[Update]:
        """Compute the job's phases, each only when its update is asked for."""
        entry = self._models.entry(job.model)
        explainer = self._to_device(entry.explainer)
        other_lams = []
        if "sweep" in job.phases:
            other_lams = [lam for lam in LAMS if lam != job.settings.lam]
        lams = [job.settings.lam, *other_lams]

        results = _explain_each_lam(explainer, job, lams, on_progress)
        first_result = next(results)
        if "first" in job.phases:
            yield _result_update("first", first_result)

        companion_results = None
        if entry.companion and "comparison" in job.phases:
            companion = self._to_device(entry.companion)
            companion_job = _job_for_companion(companion, job)
            companion_results = _explain_each_lam(companion, companion_job, lams, on_progress)
            yield _result_update("comparison", next(companion_results))

        # The alternatives come from the result at the default λ, because some values of λ, such as
        # 0, give no alternatives.
        default_result = first_result
        for lam in other_lams:
            result = next(results)
            yield _result_update("sweep", result)
            if lam == DEFAULT_LAM:
                default_result = result
            if companion_results is not None:
                yield _result_update("comparison", next(companion_results))

        if "maps" in job.phases:
            maps = explainer.saliency(to_tensor(job.framed.image), job.settings.target)
            yield Update("maps", maps=maps)

        if "alternatives" in job.phases:
            for alternative in default_result.alternatives:
                # `given` fixes the counterfactual, so that only the result's other images are made.
                (result,) = explainer.explain_framed(
                    job.framed,
                    [default_result.settings],
                    job.ablations,
                    job.mask,
                    on_progress,
                    given=alternative,
                )
                yield _result_update("alternatives", result)

    def _run_on_demand(self, job: ExplanationJob, channel: _Channel) -> Iterator[Update]:
        """Compute the phases of a job on demand, from what the jobs before it have left."""
        entry = self._models.entry(job.model)
        explainer = self._to_device(entry.explainer)
        kept = self._kept_explanation(explainer, job)
        on_progress = channel.send_progress
        needs_evidence = "evidence" in job.phases
        # A comparison shows the evidence of both classifiers.
        main_needs_evidence = (needs_evidence and not job.choice) or "comparison" in job.phases

        done = 0.0
        if "counterfactual" in job.phases:
            done = ON_DEMAND.counterfactual_share
            channel.activity = "Looking for the counterfactual"
            examples = kept.counterfactual(job.settings.lam, _between(0, done, on_progress))
            multilabel = explainer.classifier.multilabel
            yield Update("counterfactual", examples=_computed(examples), multilabel=multilabel)

        lams = [job.settings.lam] if "first" in job.phases else []
        if "sweep" in job.phases:
            lams = list(LAMS)
        bounds = np.linspace(done, 1, len(lams) + 1).tolist()
        for lam, (start, end) in zip(lams, itertools.pairwise(bounds), strict=True):
            on_lam_progress = _between(start, end, on_progress)
            channel.activity = f"Making the examples at λ = {lam:g}"
            if needs_evidence:
                channel.activity = f"Computing the evidence at λ = {lam:g}"
            result = kept.result(lam, 0, main_needs_evidence, on_lam_progress)
            yield _result_update("first", result)
            if entry.companion and "comparison" in job.phases:
                channel.activity = "Explaining the other classifier"
                companion = self._to_device(entry.companion)
                theirs = self._kept_explanation(companion, _job_for_companion(companion, job))
                yield _result_update("comparison", theirs.result(lam, 0, True, on_lam_progress))

        if "maps" in job.phases:
            channel.activity = "Computing the saliency maps"
            if kept.saliency is None:
                kept.saliency = explainer.saliency(to_tensor(job.framed.image), job.settings.target)
            yield Update("maps", maps=kept.saliency)

        if "alternatives" in job.phases:
            channel.activity = "Computing the evidence" if needs_evidence else "Trying other ways"
            for choice in range(1, kept.count_alternatives(on_progress) + 1):
                is_chosen = needs_evidence and choice == job.choice
                result = kept.result(DEFAULT_LAM, choice, is_chosen, on_progress)
                yield _result_update("alternatives", result)

    def _kept_explanation(self, explainer: Explainer, job: ExplanationJob) -> KeptExplanation:
        """Return the explanation that earlier jobs have begun, or else begin it."""
        key = (explainer, job.subject)
        kept = self._kept.get(key)
        if kept is None:
            started = explainer.start_explanation(job.framed, job.settings, job.ablations, job.mask)
            kept = KeptExplanation(started, job.settings, job.ablations)
            self._kept.put(key, kept)
        return kept


def _between(start: float, end: float, on_progress: OnProgress) -> OnProgress:
    """Return the callback for a step that takes the job's progress from `start` to `end`."""
    return lambda step: on_progress(replace(step, fraction=start + step.fraction * (end - start)))


def _counting_passes(updates: Iterator[Update], channel: _Channel) -> Iterator[Update]:
    """Yield the updates, and tell the channel of the classifier's passes that compute them.

    The watching pauses between two updates, because the worker then turns to other jobs.
    """
    while True:
        with watching_passes(channel.count_pass):
            update = next(updates, None)
        if update is None:
            return
        yield update


def _explain_each_lam(
    explainer: Explainer, job: ExplanationJob, lams: list[float], on_progress: OnProgress
) -> Iterator[Result]:
    """Return an iterator that computes the job's result for one λ after the other."""
    variants = [replace(job.settings, lam=lam) for lam in lams]
    return explainer.explain_framed(job.framed, variants, job.ablations, job.mask, on_progress)


def _result_update(phase: str, result: Result) -> Update:
    """Return an update with a copy of the result that has nothing left to compute."""
    return Update(phase, results=(replace_lazily(result, **_computed(examples_of(result))),))


def _computed(examples: Mapping[str, Example]) -> dict[str, Example]:
    """Return copies of a result's examples that have nothing left to compute.

    Each image of a result is an `Example`, and has a `kind` such as "original" or "counterfactual".
    An `Example` computes some of its fields when they are first read. That must happen here, and
    not on the thread that encodes the messages. `replace_lazily` copies a dataclass without reading
    such fields, whereas `replace` reads them all.
    """
    computed = {}
    for kind, example in examples.items():
        # Two fields are dropped. `on_photo`, the whole photo with the edit, is made only for a
        # download, and `alternatives` have their own phase.
        example = replace_lazily(example, on_photo=None)
        if kind == "counterfactual":
            example = replace_lazily(example, alternatives=())
        computed[kind] = replace(example)
    return computed


def _job_for_companion(companion: Explainer, job: ExplanationJob) -> ExplanationJob:
    """Adapt a job to the companion: the same crop at its input size, and its own target.

    The two classifiers may disagree about the photo. So the companion's target is the opposite of
    its own answer, for each label of the job's target.
    """
    has_same_size = job.framed.image.size == companion.bundle.image_size
    # In a job, `photo` is not the whole photo. It is the same crop as `image`, at a higher
    # resolution.
    crop = job.framed.image if has_same_size else job.framed.photo
    framed = replace(job.framed, image=companion.frame(crop, align=False).image)
    probabilities = companion.predict_framed(framed)
    target = {label: probabilities[label] <= 0.5 for label in job.settings.target}
    settings = replace(job.settings, target=target)
    return replace(job, framed=framed, settings=settings, ablations=False)
