"""Running a fit, into a bundle's folder or in memory.

It trains what an explanation needs: a prior if there is none, the editor, and a judge of realism.
"""

import contextlib
import sys
import tempfile
import time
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
from xaidiff._models.bundle import Bundle, read_realism
from xaidiff._models.editor import LARGEST_SIDE
from xaidiff._models.fitted import EDITOR, Fitted
from xaidiff._models.lean_prior import LeanPrior
from xaidiff._models.manifest import Manifest
from xaidiff._models.realism_judge import REALISM
from xaidiff._models.saving import write_bundle
from xaidiff._models.weights import halved, write_tensors
from xaidiff._training.answers import FEWEST, listed
from xaidiff._training.editor import EditorTask
from xaidiff._training.loop import Schedule, Task, train_somewhere
from xaidiff._training.prior import SmallPriorTask
from xaidiff._training.realism import RealismTask, judged_size

_BATCH, _RATE, _WARM_UP = 14, 2e-3, 20
_MOST_PIXELS, _MOST_VAL = 2**29, 200
# Each image is read and classified first, and a short run could not use them all.
_IMAGES_A_MINUTE, _ALWAYS_READ = 600, 3000
_PRIOR_SHARE, _JUDGE_SHARE = 0.15, 0.08  # of the minutes
_OTHERS_BATCH, _OTHERS_IMAGES = 32, 2  # of the prior and the judge; images for each of the editor's
_EDITS = 256  # that the judge's spoiled images borrow


def fit_schedule(
    minutes: float | None, images: int | None = None, seed: int = 0, decay: float = Schedule.decay
) -> Schedule:
    return Schedule(images, minutes, _BATCH, _RATE, decay, 60, seed, _WARM_UP)


def _size(bundle: Bundle) -> tuple[int, int]:
    scale = min(1, LARGEST_SIDE / max(bundle.size))
    own = [max(1, round(scale * side)) for side in bundle.size]
    height, width = bundle.editor.header["network"]["size"] if bundle.editor else own
    return height, width


def _resized(data: Dataset, size: tuple[int, int]) -> Dataset:
    if data.pixels.shape[2:] == size:
        return data
    parts = (to_bytes(resample(from_bytes(part), size)) for part in data.pixels.split(64))
    return replace(data, pixels=torch.cat(list(parts)))


class _Fit:
    """Making one reads the images, and fails on all that speaks against the run."""

    def __init__(self, bundle: Bundle, data: str, align: bool | None, schedule: Schedule) -> None:
        self.bundle, self.schedule, self.started = bundle, schedule, time.monotonic()
        size, framing = _size(bundle), "resize" if align is False else bundle.framing
        usable = schedule.images or _IMAGES_A_MINUTE * (schedule.minutes or 0)
        most = min(max(_ALWAYS_READ, round(usable)), _MOST_PIXELS // max(size) ** 2)
        source = Source(data, max(size), bundle.prior.channels, own_framing=framing, limit=most)
        self.train = _resized(source.load("train"), size)
        if len(self.train) < 2 * FEWEST:
            raise InputError(
                f"{data} has too few images: {len(self.train)} are left to learn from once a fifth "
                f"is held out, and fitting needs {2 * FEWEST}. It does well from a few hundred."
            )
        self.val = _resized(replace(source, limit=_MOST_VAL).load("val"), size)
        columns = bundle.editor.header["columns"] if bundle.editor else None
        self.task = EditorTask(bundle.classifier, self.train, self.val, columns)
        if left_out := self.task.left_out:
            print(f"Not fitted: the classifier gives {listed(left_out)}.", file=sys.stderr)

    def _minutes(self, share: float, until: float) -> float | None:
        """Up to a share of the whole budget. Slow reading costs a part half of its own at most."""
        if (minutes := self.schedule.minutes) is None:
            return None
        return max(until * minutes - (time.monotonic() - self.started) / 60, share * minutes / 2)

    def _other(self, task: Task, path: Path, share: float, seen: int) -> None:
        """`seen` is the number of images that this part had before."""
        minutes, images = self.schedule.minutes, self.schedule.images
        if images:
            earlier = self.bundle.editor.header["images"] if self.bundle.editor else 0
            if images <= earlier and path.exists():
                return
            images = seen + _OTHERS_IMAGES * max(1, images - earlier)
        own = {"minutes": minutes and share * minutes, "images": images, "batch": _OTHERS_BATCH}
        train_somewhere(task, path, replace(self.schedule, **own), launched_accelerator())  # type: ignore[arg-type]

    def run(self, folder: Path) -> None:
        """The folder holds the parts that the bundle has, and they are trained on there."""
        bundle, prior = self.bundle, self.bundle.prior
        if prior.is_brief:
            train, val = (_resized(each, (prior.size,) * 2) for each in (self.train, self.val))
            self._other(
                SmallPriorTask(train, val), folder / Manifest.prior, _PRIOR_SHARE, prior.images
            )
        share = 1 - _JUDGE_SHARE - _PRIOR_SHARE * prior.is_brief
        own = replace(self.schedule, minutes=self._minutes(share, 1 - _JUDGE_SHARE))
        device = train_somewhere(self.task, folder / EDITOR, own, launched_accelerator())
        if editor := Fitted.read(folder / EDITOR):
            judge = bundle.realism
            size = judge.header["network"]["size"] if judge else judged_size(max(bundle.size))
            count = min(_EDITS, _EDITS * 64**2 // self.train.pixels[0, 0].numel() + 32)
            edits = self.task.changes(editor.network.to(device), count, device)
            task = RealismTask(self.train, self.val, edits, size)
            self._other(
                task, folder / REALISM, _JUDGE_SHARE, judge.header["images"] if judge else 0
            )


def _with_parts_in(folder: Path, bundle: Bundle) -> Bundle:
    prior, editor = folder / Manifest.prior, Fitted.read(folder / EDITOR)
    return replace(
        bundle,
        prior=LeanPrior.read(prior) if bundle.prior.is_brief and prior.exists() else bundle.prior,
        editor=editor or bundle.editor,
        own_editor=bool(editor) or bundle.own_editor,
        realism=read_realism(folder / REALISM) or bundle.realism,
    )


def fit_into(bundle: Bundle, data: str, align: bool | None, schedule: Schedule, out: Path) -> None:
    """Save the bundle to `out`, and fit it there, from where an earlier run stopped."""
    path, accelerator = out / EDITOR, launched_accelerator()
    if (there := Fitted.read(path)) and not there.suits(bundle.classifier, bundle.prior):
        raise InputError(
            f"{path} was fitted to other models: this classifier answers differently. Remove "
            "that file, or choose another --out."
        )
    fit = _Fit(_with_parts_in(out, bundle), data, align, schedule)
    accelerator.wait_for_everyone()  # all must have found the same parts there
    if accelerator.is_main_process:
        write_bundle(fit.bundle, out)
    accelerator.wait_for_everyone()
    fit.run(out)


def fitted(bundle: Bundle, data: str, align: bool | None, schedule: Schedule) -> Bundle:
    """Ctrl-C ends the fit early, and keeps what it has learned."""
    fit = _Fit(bundle, data, align, schedule)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, part in ((EDITOR, bundle.editor), (REALISM, bundle.realism)):
            if part:
                write_tensors(folder / file, halved(part.network.state_dict()), part.header)
        for file, content in bundle.prior.files().items() if bundle.prior.is_brief else ():
            write_bytes(folder / file, content)
        with contextlib.suppress(KeyboardInterrupt):
            fit.run(folder)
        return _with_parts_in(folder, bundle)
