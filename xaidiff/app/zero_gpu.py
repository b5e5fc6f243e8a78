"""Running jobs on ZeroGPU, where each visitor has a few minutes of GPU a day.

The work happens in forked processes that come and go. So what depends on the models alone is
prepared here, before any fork.
"""

import functools
import logging
import math
import multiprocessing
import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import psutil
import spaces

from xaidiff.app.jobs import ExplanationJob, JobRunner, Update
from xaidiff.app.offered_models import OfferedModels
from xaidiff.errors import first_line
from xaidiff.utils.words import note

# Estimates: models this small keep a GPU waiting for Python, whatever the batch.
_START_SECONDS, _PHASE_SECONDS, _STEP_SECONDS = 3, 1.5, 0.05
_MOST_SECONDS = 60


def seconds_needed(job: ExplanationJob) -> int:
    """What to reserve. Work that outlasts it is stopped, and goes on on the CPU."""
    assert job.settings.steps is not None
    searches = (5 if job.ablations else 4) * (1 + ("comparison" in job.phases))
    work = _PHASE_SECONDS * len(job.phases) + _STEP_SECONDS * job.settings.steps * searches
    return min(_MOST_SECONDS, math.ceil(_START_SECONDS + work))


def _close_sockets() -> None:
    """While a child holds a visitor's connection, the server cannot end it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for connection in psutil.Process().net_connections():
        os.dup2(nothing, connection.fd)  # the number stays taken, since objects still own it


def _forked(runner: JobRunner, job: ExplanationJob) -> Generator[Update, None, None]:
    """A backward pass here would look for GPUs, and later forks would inherit its finding none."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        receiver.close()
        _close_sockets()
        for update in runner(job):
            sender.send(update)
        sender.send(None)

    process = context.Process(target=work, daemon=True)
    with receiver, sender:
        process.start()
        sender.close()
        try:
            yield from iter(receiver.recv, None)
        finally:
            process.kill()
            process.join()


class ZeroGpuRunner:
    def __init__(self, registry: OfferedModels) -> None:
        self._registry, self._on_cpu = registry, JobRunner(registry)
        for explainer in registry.explainers.values():
            explainer.prepare()
        on_gpu = JobRunner(registry, functools.cache(lambda explainer: explainer.on("auto")))

        def work(job: ExplanationJob) -> Generator[Update, None, None]:
            yield from on_gpu(job)

        self._on_gpu = spaces.GPU(duration=seconds_needed)(work)

    def _uses_only_features(self, job: ExplanationJob) -> bool:
        """They run on the CPU, so a GPU would only spend the visitor's quota."""
        explainer, method = self._registry.entry(job.model).explainer, job.settings.method
        if job.ablations or explainer.backs_up_features(method):
            return False
        return explainer.face_view(job.framed, method) is not None

    def __call__(self, job: ExplanationJob) -> Generator[Update, None, None]:
        if self._uses_only_features(job):
            yield from _forked(self._on_cpu, job)
            return
        try:
            with closing(self._on_gpu(job)) as updates:
                for update in updates:
                    if update.phase in ("first", "maps") and not update.progress:
                        job = replace(job, phases=tuple(p for p in job.phases if p != update.phase))
                    yield update
        except Exception as error:  # a refusal, a full cluster, or a worker that was stopped
            logging.getLogger(__name__).warning("No GPU: %s", first_line(error))
            with closing(_forked(self._on_cpu, job)) as updates:
                for update in updates:
                    results = (replace(r, notes=(*r.notes, note("no_gpu"))) for r in update.results)
                    yield replace(update, results=tuple(results))
