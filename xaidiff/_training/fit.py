"""Running a fit, into a bundle's folder or in memory."""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from xaidiff._data.sources import Source
from xaidiff._device import launched_accelerator
from xaidiff._errors import InputError
from xaidiff._files import write_bytes
from xaidiff._models.bundle import STEERING, Bundle, Steering, read_steering
from xaidiff._models.saving import write_bundle
from xaidiff._training.loop import Schedule, train_somewhere
from xaidiff._training.steering import SteeringTask

_BATCH, _RATE, _DECAY = 16, 1e-2, 0.5
_MOST_PIXELS = 2**27
_MOST_IMAGES = 8000  # a run of minutes gains nothing from more, and each is read and classified


def fit_schedule(minutes: float | None, images: int | None = None, seed: int = 0) -> Schedule:
    return Schedule(images, minutes, _BATCH, _RATE, _DECAY, save_every=60, seed=seed)


def _task(bundle: Bundle, data: str, align: bool | None) -> SteeringTask:
    prior, framing = bundle.prior, "resize" if align is False else bundle.framing
    side = max(prior.size, *bundle.size)
    most = min(_MOST_IMAGES, _MOST_PIXELS // side**2)
    source = Source(data, side, prior.channels, own_framing=framing, limit=most)
    return SteeringTask(bundle, source.load("train"), source.load("val"))


def _continue_from(bundle: Bundle, path: Path) -> None:
    if bundle.steering and not path.exists():
        write_bytes(path, bundle.steering.encoded())


def fit_into(bundle: Bundle, data: str, align: bool | None, schedule: Schedule, out: Path) -> None:
    """Save the bundle to `out`, and fit it there, from where an earlier run stopped."""
    path, accelerator = out / STEERING, launched_accelerator()
    if (earlier := read_steering(out)) and not earlier.suits(bundle.classifier, bundle.prior):
        raise InputError(f"{path} was fitted to other models. Choose another --out.")
    task = _task(bundle, data, align)
    if accelerator.is_main_process:
        write_bundle(replace(bundle, steering=earlier), out)
        _continue_from(bundle, path)
    accelerator.wait_for_everyone()
    train_somewhere(task, path, schedule, accelerator)


def fitted(bundle: Bundle, data: str, align: bool | None, schedule: Schedule) -> Steering | None:
    """Ctrl-C ends the fit early, and keeps what it has learned."""
    task = _task(bundle, data, align)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / STEERING
        _continue_from(bundle, path)
        with contextlib.suppress(KeyboardInterrupt):
            train_somewhere(task, path, schedule, launched_accelerator())
        return read_steering(Path(folder))
