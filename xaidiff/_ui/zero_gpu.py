"""Running orders on ZeroGPU, where each visitor has a few minutes of GPU a day.

The work happens in forked processes that come and go. So what depends on the models alone is
prepared here before any fork, or is sent back from the process that first needed it.
"""

import functools
import logging
import math
import multiprocessing
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import spaces

from xaidiff._errors import first_line
from xaidiff._settings import Settings
from xaidiff._ui.jobs import Order, Runner, Update
from xaidiff._ui.shelf import Shelf

# Estimates: models this small keep a GPU waiting for Python, whatever the batch.
_START_SECONDS, _PHASE_SECONDS, _STEP_SECONDS = 3, 1.5, 0.05
_MOST_SECONDS = 60
_NO_GPU = "No GPU was to be had, perhaps because your daily quota is spent, so the CPU was used."


def seconds_needed(shelf: Shelf, order: Order) -> int:
    """What to reserve. Work that outlasts it is stopped, and goes on on the CPU."""
    engine, options = shelf.entry(order.model).explainer._engine, order.options
    steps = engine.completed(Settings({}, method=options["method"], steps=options["steps"])).steps
    assert steps is not None
    examples = 4 if options["ablations"] else 2
    phase = _PHASE_SECONDS + _STEP_SECONDS * steps * examples
    return min(_MOST_SECONDS, math.ceil(_START_SECONDS + phase * len(order.phases)))


def _forked(runner: Runner, order: Order) -> Generator[Update, None, None]:
    """A backward pass here would look for GPUs, and later forks would inherit its finding none."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        receiver.close()
        for update in runner(order):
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
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._on_cpu = shelf, Runner(shelf)
        for explainer in shelf.explainers.values():
            explainer._engine.prepare()
        on_gpu = Runner(shelf, functools.cache(lambda explainer: explainer._on("auto")))

        def work(order: Order) -> Generator[Update, None, None]:
            yield from on_gpu(order)

        self._on_gpu = spaces.GPU(duration=functools.partial(seconds_needed, shelf))(work)

    def _updates(self, order: Order) -> Generator[Update, None, None]:
        try:
            with closing(self._on_gpu(order)) as updates:
                for update in updates:
                    if update.results:
                        order = replace(order, phases=order.phases[1:])
                    yield update
        except Exception as error:  # a refusal, a full cluster, or a worker that was stopped
            logging.getLogger(__name__).warning("No GPU: %s", first_line(error))
            with closing(_forked(self._on_cpu, order)) as updates:
                for update in updates:
                    results = (replace(r, notes=(*r.notes, _NO_GPU)) for r in update.results)
                    yield replace(update, results=tuple(results))

    def __call__(self, order: Order) -> Generator[Update, None, None]:
        with closing(self._updates(order)) as updates:
            for update in updates:
                for name, cache in update.caches.items():
                    self._shelf.explainers[name]._engine.cache.update(cache)
                yield update
