"""Running a fit, into a bundle's folder or in memory.

It trains what an explanation needs: a prior if there is none, the editor, and a fine prior.
"""

import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from xaidiff.data.dataset import Dataset
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.io.files import write_bytes
from xaidiff.io.manifest import Manifest
from xaidiff.models.bundle import Bundle
from xaidiff.models.fitted import EDITOR, Fitted
from xaidiff.models.networks.editor import LARGEST_SIDE
from xaidiff.models.networks.fine_prior import FINE
from xaidiff.models.networks.lean_prior import LeanPrior
from xaidiff.models.networks.weights import halved, write_tensors
from xaidiff.models.saving import write_bundle
from xaidiff.training.answers import FEWEST, listed
from xaidiff.training.editor import EditorTask
from xaidiff.training.fine_prior import FinePriorTask
from xaidiff.training.loop import Schedule, TrainingTask, train_somewhere
from xaidiff.training.preview import claim_preview
from xaidiff.training.prior import SmallPriorTask
from xaidiff.utils.device import launched_accelerator

_BATCH, _RATE, _WARM_UP = 14, 2e-3, 20
# In a batch, at most. With large images, a short run needs its steps more than their accuracy.
_PIXELS, _FEWEST_PAIRS = 2**18, 3
_WIDE_BATCH, _WIDE_PIXELS = 64, 2**20  # for a wide editor on a GPU
_MOST_PIXELS, _MOST_VAL = 2**29, 200
# Each image is read and classified first, and a short run could not use them all.
_IMAGES_A_MINUTE, _ALWAYS_READ, _READ_SIDE = 600, 3000, 80  # larger images count as several
_PRIOR_SHARE, _FINE_SHARE = 0.15, 0.1  # of the minutes
_OTHERS_BATCH, _OTHERS_IMAGES = 32, 2  # of the two priors; images for each of the editor's
_READY = 0.8  # the share of bare edits that flip, at which higher levels mend most of the rest
_FINE_IMAGES = 60_000  # patches, after which the fine prior gains little


def fit_schedule(
    minutes: float | None, images: int | None = None, seed: int = 0, decay: float = Schedule.decay
) -> Schedule:
    return Schedule(images, minutes, _BATCH, _RATE, decay, 60, seed, _WARM_UP)


def _size(bundle: Bundle) -> tuple[int, int]:
    scale = min(1, LARGEST_SIDE / max(bundle.image_size))
    own = [max(1, round(scale * side)) for side in bundle.image_size]
    height, width = bundle.editor.header["network"]["size"] if bundle.editor else own
    return height, width


def _with_mirror_images(data: Dataset) -> Dataset:
    pixels = torch.cat([data.pixels, data.pixels.flip(3)])
    return replace(data, pixels=pixels, targets=data.targets.repeat(2, 1))


class _Fit:
    """Making one reads the images, and fails on all that speaks against the run."""

    def __init__(
        self,
        bundle: Bundle,
        data: str,
        schedule: Schedule,
        wide: bool = False,
        preview: Path | None = None,
    ) -> None:
        self.bundle, self.schedule, self.started = bundle, schedule, time.monotonic()
        size, framing = _size(bundle), bundle.classifier.framing
        earlier = bundle.editor.header if bundle.editor else None
        if wide and earlier and earlier["network"].get("width", 1) == 1:
            raise InputError(
                f"--wide is for a new editor. Use a copy of the bundle without {EDITOR}."
            )
        timely = max(_ALWAYS_READ, _IMAGES_A_MINUTE * (schedule.minutes or 0))
        usable = max(schedule.images or 0, timely * min(1, _READ_SIDE**2 / math.prod(size)))
        most = _MOST_PIXELS // max(size) ** 2
        most = most if wide else min(round(usable), most)
        source = DataLocation(
            data,
            max(size),
            bundle.denoiser.channels,
            own_framing=framing,
            limit=most,
            labelled=False,
        )
        train = source.load("train").resized(size)
        self.train = replace(train, mirror=train.mirror and bundle.classifier.mirror)
        if len(self.train) < 2 * FEWEST:
            raise InputError(
                f"{data} has too few images: {len(self.train)} are left to learn from once a fifth "
                f"is held out, and fitting needs {2 * FEWEST}. It does well from a few hundred."
            )
        self.val = replace(source, limit=_MOST_VAL).load("val").resized(size)
        data_set = self.train
        # Never a user's folder: the editor would learn to write a watermark backwards.
        if wide and data_set.mirror and source.kind != "folder":
            data_set = _with_mirror_images(data_set)
        classifier = bundle.classifier
        if wide:
            classifier = classifier.to(launched_accelerator().device)
        self.task = EditorTask(classifier, data_set, self.val, earlier, 2 if wide else 1, preview)
        if left_out := self.task.left_out:
            print(f"Not fitted: the classifier gives {listed(left_out)}.", file=sys.stderr)

    def _minutes(self, share: float, until: float) -> float | None:
        """Up to a share of the whole budget. Slow reading costs a part half of its own at most."""
        if (minutes := self.schedule.minutes) is None:
            return None
        return max(until * minutes - (time.monotonic() - self.started) / 60, share * minutes / 2)

    def _editors_schedule(self, minutes: float | None) -> Schedule:
        width, batch, pixels = self.task.width, self.schedule.batch, _PIXELS
        if width > 1 and launched_accelerator().device.type == "cuda":
            batch, pixels = _WIDE_BATCH, _WIDE_PIXELS
        batch = min(batch, 2 * max(_FEWEST_PAIRS, pixels // self.train.pixels[0, 0].numel() // 2))
        return replace(self.schedule, minutes=minutes, batch=batch, lr=self.schedule.lr / width)

    def _other(self, task: TrainingTask, path: Path, share: float, seen: int) -> None:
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
        bundle, prior = self.bundle, self.bundle.denoiser
        if prior.is_brief:
            train, val = (each.resized((prior.size, prior.size)) for each in (self.train, self.val))
            self._other(
                SmallPriorTask(train, val), folder / Manifest.prior, _PRIOR_SHARE, prior.images
            )
        seen = bundle.fine.header["images"] if bundle.fine else 0
        if seen < _FINE_IMAGES:
            self._other(FinePriorTask(self.train, self.val), folder / FINE, _FINE_SHARE, seen)
        own = self._editors_schedule(self._minutes(1 - _FINE_SHARE - _PRIOR_SHARE, 1))
        train_somewhere(self.task, folder / EDITOR, own, accelerator := launched_accelerator())
        if accelerator.is_main_process and (editor := Fitted.read(folder / EDITOR)):
            print(self._readiness(editor.header), file=sys.stderr)

    def _readiness(self, header: Mapping[str, Any]) -> str:
        flipped, images = header["validation"]["flipped"], header["images"]
        found = f"its first try flips {flipped:.0%} of the held-out images"
        if flipped >= _READY:
            return f"The editor is ready: {found}."
        earlier = self.bundle.editor.header["images"] if self.bundle.editor else 0
        minutes = (time.monotonic() - self.started) / 60 * images / max(1, images - earlier)
        return (
            f"The editor is not ready: {found}, and should flip {_READY:.0%}. Fit it again with "
            f"--minutes {math.ceil(minutes)}, to about double its {images:,} images."
        )


def _with_parts_in(folder: Path, bundle: Bundle) -> Bundle:
    prior, editor = folder / Manifest.prior, Fitted.read(folder / EDITOR)
    return replace(
        bundle,
        denoiser=LeanPrior.read(prior)
        if bundle.denoiser.is_brief and prior.exists()
        else bundle.denoiser,
        editor=editor or bundle.editor,
        own_editor=bool(editor) or bundle.own_editor,
        fine=Fitted.read(folder / FINE) or bundle.fine,
    )


def fit_into(bundle: Bundle, data: str, schedule: Schedule, out: Path, wide: bool = False) -> None:
    """Save the bundle to `out`, and fit it there, from where an earlier run stopped."""
    path, accelerator = out / EDITOR, launched_accelerator()
    if (there := Fitted.read(path)) and not there.suits(bundle.classifier, bundle.denoiser):
        raise InputError(
            f"{path} was fitted to other models: this classifier answers differently. Remove "
            "that file, or choose another --out."
        )
    fit = _Fit(_with_parts_in(out, bundle), data, schedule, wide, claim_preview(out))
    accelerator.wait_for_everyone()  # all must have found the same parts there
    if accelerator.is_main_process:
        write_bundle(fit.bundle, out)
    accelerator.wait_for_everyone()
    fit.run(out)


def fitted(bundle: Bundle, data: str, schedule: Schedule) -> Bundle:
    """Ctrl-C ends the fit early, and keeps what it has learned."""
    fit = _Fit(bundle, data, schedule)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, part in ((EDITOR, bundle.editor), (FINE, bundle.fine)):
            if part:
                write_tensors(folder / file, halved(part.network.state_dict()), part.header)
        for file, content in bundle.denoiser.files().items() if bundle.denoiser.is_brief else ():
            write_bytes(folder / file, content)
        with contextlib.suppress(KeyboardInterrupt):
            fit.run(folder)
        return _with_parts_in(folder, bundle)
