"""Running a fit, into a bundle's folder or in memory."""

import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from xaidiff._data.dataset import Dataset
from xaidiff._data.sources import Source
from xaidiff._device import launched_accelerator
from xaidiff._errors import InputError
from xaidiff._files import write_bytes
from xaidiff._images.pixels import from_bytes, to_bytes
from xaidiff._images.resizing import resample
from xaidiff._models.bundle import Bundle
from xaidiff._models.editor import LARGEST_SIDE
from xaidiff._models.fitted import EDITOR, Fitted
from xaidiff._models.saving import write_bundle
from xaidiff._training.answers import FEWEST, listed
from xaidiff._training.editor import EditorTask
from xaidiff._training.loop import Schedule, train_somewhere

_BATCH, _RATE, _WARM_UP = 14, 2e-3, 20
_MOST_PIXELS, _MOST_VAL = 2**29, 200
# Each image is read and classified first, and a short run could not use them all.
_IMAGES_A_MINUTE, _ALWAYS_READ = 600, 3000


def fit_schedule(
    minutes: float | None, images: int | None = None, seed: int = 0, decay: float = Schedule.decay
) -> Schedule:
    return Schedule(images, minutes, _BATCH, _RATE, decay, 60, seed, _WARM_UP)


def _size(bundle: Bundle, earlier: Fitted | None) -> tuple[int, int]:
    scale = min(1, LARGEST_SIDE / max(bundle.size))
    own = [max(1, round(scale * side)) for side in bundle.size]
    height, width = earlier.header["network"]["size"] if earlier else own
    return height, width


def _load(source: Source, split: str, size: tuple[int, int]) -> Dataset:
    data = source.load(split)
    if data.pixels.shape[2:] == size:
        return data
    parts = (to_bytes(resample(from_bytes(part), size)) for part in data.pixels.split(64))
    return replace(data, pixels=torch.cat(list(parts)))


def _task(
    bundle: Bundle, data: str, align: bool | None, schedule: Schedule, earlier: Fitted | None
) -> EditorTask:
    size, framing = _size(bundle, earlier), "resize" if align is False else bundle.framing
    usable = schedule.images or _IMAGES_A_MINUTE * (schedule.minutes or 0)
    most = min(max(_ALWAYS_READ, round(usable)), _MOST_PIXELS // max(size) ** 2)
    source = Source(data, max(size), bundle.prior.channels, own_framing=framing, limit=most)
    train = _load(source, "train", size)
    if len(train) < 2 * FEWEST:
        raise InputError(
            f"{data} has too few images: {len(train)} are left to learn from once a fifth is held "
            f"out, and fitting needs {2 * FEWEST}. It does well from a few hundred."
        )
    val = _load(replace(source, limit=_MOST_VAL), "val", size)
    task = EditorTask(bundle.classifier, train, val, earlier.header["columns"] if earlier else None)
    if task.left_out:
        print(f"Not fitted: the classifier gives {listed(task.left_out)}.", file=sys.stderr)
    return task


def fit_into(bundle: Bundle, data: str, align: bool | None, schedule: Schedule, out: Path) -> None:
    """Save the bundle to `out`, and fit it there, from where an earlier run stopped."""
    path, accelerator = out / EDITOR, launched_accelerator()
    if (there := Fitted.read(path)) and not there.suits(bundle.classifier, bundle.prior):
        raise InputError(
            f"{path} was fitted to other models: this classifier answers differently. Remove "
            "that file, or choose another --out."
        )
    task = _task(bundle, data, align, schedule, there or bundle.editor)
    accelerator.wait_for_everyone()  # all must have found the same editor there
    if accelerator.is_main_process:
        write_bundle(replace(bundle, editor=there or bundle.editor), out)
    accelerator.wait_for_everyone()
    train_somewhere(task, path, schedule, accelerator)


def fitted(bundle: Bundle, data: str, align: bool | None, schedule: Schedule) -> Fitted | None:
    """Ctrl-C ends the fit early, and keeps what it has learned."""
    task = _task(bundle, data, align, schedule, bundle.editor)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / EDITOR
        if bundle.editor:
            write_bytes(path, bundle.editor.encoded())
        with contextlib.suppress(KeyboardInterrupt):
            train_somewhere(task, path, schedule, launched_accelerator())
        return Fitted.read(path)
