"""Run the web page's explanations on ZeroGPU, and on the CPU when no GPU is to be had.

ZeroGPU is Hugging Face's service of shared GPUs for hosted apps. The server itself has no GPU. A
function that is wrapped in `spaces.GPU` reserves one for some seconds, and runs in a forked
process. Each visitor has a quota of a few minutes a day, and a call is refused once that is spent.

`ZeroGpuRunner` takes the place of `JobRunner` there. Both take an `ExplanationJob`, and yield an
`Update` for each piece of its result. A job explains an image classifier by editing a photo until
it gets a wanted label. It lists its *phases*, such as "first" (the main result) and "maps"
(saliency maps). `ZeroGpuRunner` tries a GPU first. If the GPU is refused or its time runs out, the
runner finishes the job on the CPU.

All work happens in forked processes, which come and go. So whatever depends only on the models is
prepared once, before any fork. A *model*, or `explainer`, is a classifier with the generative
networks that edit images for it. `OfferedModels` holds the page's models by name. A *search* makes
one edited image, by one run of a diffusion model that the classifier's gradient steers.
"""

import functools
import logging
import math
import multiprocessing
import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

import psutil
import spaces

from xaidiff.app.jobs import ExplanationJob, JobRunner, Update
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.typed_labels import TYPED_LABELS
from xaidiff.errors import first_line
from xaidiff.explainer import Explainer
from xaidiff.utils.words import note


@dataclass(frozen=True)
class ReservationConfig:
    """Estimates of a job's time on a GPU.

    They do not depend on the batch size: with models this small, the GPU mostly waits for Python.
    """

    # Seconds before any work is done.
    start_seconds: float = 3
    # Seconds for each phase of the job.
    phase_seconds: float = 1.5
    # Seconds for one diffusion step of one search.
    step_seconds: float = 0.05
    # Diffusion searches that are budgeted for one classifier.
    searches: int = 4
    # Diffusion searches for one classifier if the job has ablations. Those are two further images:
    # one need not stay close to the photo, and one need not get the wanted label.
    searches_with_ablations: int = 5
    # The longest reservation, in seconds.
    max_seconds: int = 60


RESERVATION = ReservationConfig()


def seconds_needed(job: ExplanationJob) -> int:
    """Return for how long to reserve a GPU. ZeroGPU stops work that takes longer."""
    assert job.settings.steps is not None
    searches = RESERVATION.searches_with_ablations if job.ablations else RESERVATION.searches
    if "comparison" in job.phases:  # a second classifier is explained too
        searches *= 2
    # seconds = start + phase_seconds * phases + step_seconds * steps * searches
    phase_seconds = RESERVATION.phase_seconds * len(job.phases)
    search_seconds = RESERVATION.step_seconds * job.settings.steps * searches
    seconds = RESERVATION.start_seconds + (phase_seconds + search_seconds)
    return min(RESERVATION.max_seconds, math.ceil(seconds))


class ZeroGpuRunner:
    """Call it with a job to get a generator of updates. Closing that generator stops the work."""

    def __init__(self, models: OfferedModels) -> None:
        self._models = models
        for explainer in models.explainers.values():
            explainer.prepare()  # loads and warms up the networks
        self._cpu_runner = JobRunner(models)

        # ZeroGPU may use one forked process for several jobs. Typed labels make ever new models.
        @functools.lru_cache(len(models.explainers) + TYPED_LABELS.max_cached_sets)
        def to_gpu(explainer: Explainer) -> Explainer:
            return explainer.on("auto")  # a copy on the best device there is

        gpu_runner = JobRunner(models, to_device=to_gpu)

        # `spaces.GPU` streams only what it can see to be a generator function.
        def run_on_gpu(job: ExplanationJob) -> Generator[Update, None, None]:
            yield from gpu_runner(job)

        self._run_on_gpu = spaces.GPU(duration=seconds_needed)(run_on_gpu)

    def __call__(self, job: ExplanationJob) -> Generator[Update, None, None]:
        if self._needs_no_gpu(job):
            yield from _run_in_fork(self._cpu_runner, job)
            return
        remaining_job = job
        try:
            with closing(self._run_on_gpu(job)) as updates:
                for update in updates:
                    # These two phases have one update each. Once it is sent, the CPU need not redo
                    # that phase if the GPU fails later.
                    if update.phase in ("first", "maps"):
                        remaining_job = _without_phase(remaining_job, update.phase)
                    yield update
        except Exception as error:  # a spent quota, a full cluster, or a process that was stopped
            logging.getLogger(__name__).warning("No GPU: %s", first_line(error))
            with closing(_run_in_fork(self._cpu_runner, remaining_job)) as updates:
                for update in updates:
                    yield _with_cpu_note(update)

    def _needs_no_gpu(self, job: ExplanationJob) -> bool:
        """Return whether the job will only draw facial features, such as a smile, on the photo.

        Drawing features needs no diffusion and always runs on the CPU, so a GPU would only spend
        the visitor's quota.
        """
        explainer = self._models.entry(job.model).explainer
        method = job.settings.method  # the name of the editing algorithm
        may_need_diffusion = job.ablations or explainer.diffuses_if_features_fail(method)
        if may_need_diffusion:
            return False
        # `job.framed` is the photo with the classifier's crop of it. `face_view` returns None
        # unless the method draws features and that crop shows a face.
        return explainer.face_view(job.framed, method) is not None


def _without_phase(job: ExplanationJob, finished_phase: str) -> ExplanationJob:
    return replace(job, phases=tuple(phase for phase in job.phases if phase != finished_phase))


def _with_cpu_note(update: Update) -> Update:
    """Return the update with a note on its result, which tells the visitor that the CPU made it."""
    results = (replace(result, notes=(*result.notes, note("no_gpu"))) for result in update.results)
    return replace(update, results=tuple(results))


def _run_in_fork(runner: JobRunner, job: ExplanationJob) -> Generator[Update, None, None]:
    """Run a job on the CPU in a forked process, and yield its updates.

    It must not run in the server's own process. A backward pass makes PyTorch look for GPUs, and
    every later fork would inherit the finding that there are none.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run_in_child() -> None:
        receiver.close()
        _release_inherited_sockets()
        for update in runner(job):
            sender.send(update)
        sender.send(None)  # the end

    process = context.Process(target=run_in_child, daemon=True)
    with receiver, sender:
        process.start()
        sender.close()
        try:
            while (update := receiver.recv()) is not None:
                yield update
        finally:
            process.kill()
            process.join()


def _release_inherited_sockets() -> None:
    """Let go of the server's connections, which it cannot end while a child holds them too."""
    null_device = os.open(os.devnull, os.O_RDWR)
    for connection in psutil.Process().net_connections():
        # Closing would free the descriptor's number, which a Python object still owns.
        os.dup2(null_device, connection.fd)
