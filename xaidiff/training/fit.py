"""Train all that is needed to explain a classifier: the work behind `xaidiff fit`.

xaidiff explains a classifier by editing images until the prediction changes. A *fit* trains the
networks for that. It needs a folder of images and no labels. It starts from a `Bundle`, which is a
classifier with the networks that help to explain it, and trains up to three of those networks in
turn:

1. The *prior*, an unconditional diffusion model of the images (`bundle.denoiser`). It is trained
   only if it `is_undertrained`: it is the small kind of prior that a fit itself creates (a
   `LeanPrior`), and it has not seen enough images yet. Any other prior is left as it is.
2. The *fine prior* (`bundle.fine`), a small denoiser for low noise levels, which helps to measure
   how realistic an edit is. It is trained on patches, until it has seen enough of them.
3. The *editor*, which edits an image toward a target label in one pass. It gets most of the budget.
   Its *width* is a multiplier on its channel counts. A *wide* editor has a width of 2, and is meant
   for long runs on a GPU.

Each network goes on from where an earlier fit left it. `fit_into` works in a bundle's folder, for
the command line. `fit_in_memory` returns a new bundle in memory, for `Explainer.fit`. A
`FittedNetwork` is one trained network with its checkpoint's *header* (its metadata). The header's
"images" counts the images that the network has trained on. `EDITOR_FILE`, `FINE_PRIOR_FILE` and
`Manifest.prior` are the file names of the three checkpoints. A `Schedule` holds a budget, in
minutes or in images, with the batch size and the learning rate.
"""

import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from xaidiff.data.dataset import Dataset
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.io.files import write_bytes
from xaidiff.io.manifest import Manifest
from xaidiff.models.bundle import Bundle
from xaidiff.models.fitted import EDITOR_FILE, FittedNetwork
from xaidiff.models.networks.editor import LARGEST_SIDE
from xaidiff.models.networks.fine_prior import FINE_PRIOR_FILE
from xaidiff.models.networks.lean_prior import LeanPrior
from xaidiff.models.networks.weights import to_half_precision, write_tensors
from xaidiff.models.saving import write_bundle
from xaidiff.training.editor import EditorTask
from xaidiff.training.fine_prior import FinePriorTask
from xaidiff.training.loop import Schedule, TrainingTask, train_with_cpu_fallback
from xaidiff.training.predictions import MIN_IMAGES_PER_SIDE, summarise_left_out
from xaidiff.training.preview import claim_preview
from xaidiff.training.prior import SmallPriorTask
from xaidiff.utils.device import launched_accelerator


@dataclass(frozen=True)
class FitConfig:
    """How a fit reads its images, and divides its budget."""

    # The peak learning rate. The editor's is divided by its width.
    learning_rate: float = 2e-3
    # The steps over which the learning rate rises to its peak.
    warm_up_steps: int = 20
    # The seconds between saves.
    save_every: float = 60

    # The images in one of the editor's batches, at most.
    batch_size: int = 14
    # The pixels in such a batch, at most. With large images, a short run gains more from many steps
    # with small batches than from a few steps with large ones.
    batch_pixels: int = 2**18
    # The editor trains on pairs of similar images that the classifier tells apart. A batch has at
    # least this many pairs, however large the images are.
    min_batch_pairs: int = 3
    # `batch_size` for a wide editor on a CUDA device.
    wide_batch_size: int = 64
    # `batch_pixels` for a wide editor on a CUDA device.
    wide_batch_pixels: int = 2**20

    # The pixels of all the training images that are held in memory, at most.
    max_training_pixels: int = 2**29
    # The held-out images that are read, at most.
    max_validation_images: int = 200
    # The training images that are read for each minute of the budget. Each must be read and
    # classified first, and a short run could not use them all.
    images_read_per_minute: int = 600
    # The training images that are read however short the budget is.
    min_images_read: int = 3000
    # The side, in pixels, for which the two settings above hold. A larger image counts as several.
    images_read_side: int = 80

    # The prior's share of a budget in minutes.
    prior_share: float = 0.15
    # The fine prior's share of a budget in minutes.
    fine_prior_share: float = 0.1
    # If the budget is in images, the prior and the fine prior each train on this many images for
    # every image that the editor trains on.
    prior_images_per_editor_image: int = 2
    # The images in a batch of either prior.
    prior_batch_size: int = 32
    # The patches after which the fine prior gains little, and later fits skip it.
    fine_prior_enough_images: int = 60_000

    # An editor is ready once its *first try* flips the prediction for this share of held-out
    # images. The first try is one forward pass, which asks for the label to show as clearly as in a
    # typical image. In use, a failed edit is retried asking for more, which mends most failures.
    ready_flip_rate: float = 0.8


FIT = FitConfig()


def fit_schedule(
    minutes: float | None, images: int | None = None, seed: int = 0, decay: float = Schedule.decay
) -> Schedule:
    """Return the schedule of a whole fit.

    Args:
        minutes: The time for all the networks together, or None for no limit.
        images: The images at which the editor stops, earlier fits included, or None for no limit.
        seed: The seed of the initial weights and of the batches.
        decay: The last share of each network's budget, over which the learning rate falls to 0.
    """
    return Schedule(
        images=images,
        minutes=minutes,
        batch=FIT.batch_size,
        lr=FIT.learning_rate,
        decay=decay,
        save_every=FIT.save_every,
        seed=seed,
        warm_up=FIT.warm_up_steps,
    )


def fit_into(bundle: Bundle, data: str, schedule: Schedule, out: Path, wide: bool = False) -> None:
    """Save a bundle to the folder `out`, and fit it there, from where an earlier run stopped.

    Args:
        bundle: The classifier, with whatever other networks it has.
        data: A folder of images, or the name of a data set.
        schedule: The budget, from `fit_schedule`.
        out: The bundle's folder. Networks that an earlier fit left there replace the bundle's own.
        wide: Whether a new editor is a wide one.

    Raises:
        InputError: The folder's editor belongs to another classifier, or the classifier's
            predictions on the images vary too little to learn an edit from.
    """
    accelerator = launched_accelerator()  # Hugging Face Accelerate's, for multi-process training
    editor_path = out / EDITOR_FILE
    stored_editor = FittedNetwork.read(editor_path)
    if stored_editor and not stored_editor.was_fitted_to(bundle.classifier, bundle.denoiser):
        raise InputError(
            f"{editor_path} was fitted to other models: this classifier answers differently. "
            "Remove that file, or choose another --out."
        )
    bundle = _with_networks_from(out, bundle)
    # The preview is a picture of some edits, drawn at each save. `claim_preview` returns its path,
    # after checking that no file of the user's is there.
    run = _FitRun(bundle, data, schedule, wide=wide, preview_path=claim_preview(out))
    accelerator.wait_for_everyone()  # every process must have read the folder before it changes
    if accelerator.is_main_process:
        write_bundle(bundle, out)
    accelerator.wait_for_everyone()
    run.train_in(out)


def fit_in_memory(bundle: Bundle, data: str, schedule: Schedule) -> Bundle:
    """Fit in a temporary folder, and return a copy of the bundle with the trained networks.

    Ctrl-C ends the fit early, and keeps what it has learned. The arguments are as for `fit_into`.
    """
    run = _FitRun(bundle, data, schedule)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_trainable_networks(bundle, folder)
        with contextlib.suppress(KeyboardInterrupt):
            run.train_in(folder)
        return _with_networks_from(folder, bundle)


def _write_trainable_networks(bundle: Bundle, folder: Path) -> None:
    """Write the checkpoints that a fit resumes from, with their weights in half precision."""
    for name, part in ((EDITOR_FILE, bundle.editor), (FINE_PRIOR_FILE, bundle.fine)):
        if part:
            write_tensors(folder / name, to_half_precision(part.network.state_dict()), part.header)
    if bundle.denoiser.is_undertrained:
        for name, content in bundle.denoiser.files().items():
            write_bytes(folder / name, content)


def _with_networks_from(folder: Path, bundle: Bundle) -> Bundle:
    """Return the bundle with its trainable networks replaced by those in a folder, if any."""
    editor = FittedNetwork.read(folder / EDITOR_FILE)
    denoiser = bundle.denoiser
    prior_path = folder / Manifest.prior
    if denoiser.is_undertrained and prior_path.exists():
        denoiser = LeanPrior.read(prior_path)
    return replace(
        bundle,
        denoiser=denoiser,
        editor=editor or bundle.editor,
        own_editor=bool(editor) or bundle.own_editor,  # whether it is the user's, not one we ship
        fine=FittedNetwork.read(folder / FINE_PRIOR_FILE) or bundle.fine,
    )


def _editor_image_size(bundle: Bundle) -> tuple[int, int]:
    """Return the height and width of the images that the editor trains on.

    An existing editor keeps its size. A new one takes the size at which the bundle's images are
    explained, shrunk if its longer side exceeds `LARGEST_SIDE`.
    """
    if bundle.editor:
        height, width = bundle.editor.header["network"]["size"]
    else:
        scale = min(1, LARGEST_SIDE / max(bundle.image_size))
        height, width = (max(1, round(scale * side)) for side in bundle.image_size)
    return height, width


def _training_image_limit(schedule: Schedule, size: tuple[int, int], wide: bool) -> int:
    """Return how many training images to read: as many as the run can use and memory can hold."""
    memory_limit = FIT.max_training_pixels // max(size) ** 2
    if wide:
        return memory_limit
    time_limit = max(FIT.min_images_read, FIT.images_read_per_minute * (schedule.minutes or 0))
    time_limit *= min(1, FIT.images_read_side**2 / math.prod(size))
    usable = max(schedule.images or 0, time_limit)
    return min(round(usable), memory_limit)


def _with_horizontal_flips(data: Dataset) -> Dataset:
    """Return the data set followed by a flipped copy of each image."""
    pixels = torch.cat([data.pixels, data.pixels.flip(3)])
    return replace(data, pixels=pixels, targets=data.targets.repeat(2, 1))


class _FitRun:
    """One fit. Creating it reads and classifies the images, and writes nothing.

    Bad input therefore raises an `InputError` before the bundle's folder is touched.
    """

    def __init__(
        self,
        bundle: Bundle,
        data: str,
        schedule: Schedule,
        wide: bool = False,
        preview_path: Path | None = None,
    ) -> None:
        self._bundle = bundle
        self._schedule = schedule
        self._started_at = time.monotonic()

        resumed_header = bundle.editor.header if bundle.editor else None
        if wide and resumed_header and resumed_header["network"].get("width", 1) == 1:
            raise InputError(
                f"--wide is for a new editor. Use a copy of the bundle without {EDITOR_FILE}."
            )

        size = _editor_image_size(bundle)
        source = DataLocation(
            data,
            max(size),
            bundle.denoiser.channels,
            classifier_framing=bundle.classifier.framing,  # crop and align as for the classifier
            limit=_training_image_limit(schedule, size, wide),
            labelled=False,
        )
        train_data = source.load("train").resized(size)
        # `mirror` says whether a horizontal flip keeps an image's labels.
        may_flip = train_data.mirror and bundle.classifier.mirror
        self.train_data = replace(train_data, mirror=may_flip)
        # To learn a label, `MIN_IMAGES_PER_SIDE` images must get it, and as many must not.
        min_images = 2 * MIN_IMAGES_PER_SIDE
        if len(train_data) < min_images:
            raise InputError(
                f"{data} has too few images: {len(train_data)} are left to learn from once a fifth "
                f"is held out, and fitting needs {min_images}. It does well from a few hundred."
            )
        self.val_data = replace(source, limit=FIT.max_validation_images).load("val").resized(size)

        editor_data = self.train_data
        # A user's folder is never flipped: the editor would learn to write a watermark backwards.
        if wide and may_flip and source.kind != "folder":
            editor_data = _with_horizontal_flips(editor_data)
        classifier = bundle.classifier
        if wide:
            classifier = classifier.to(launched_accelerator().device)
        self._editor_task = EditorTask(
            classifier,
            editor_data,
            self.val_data,
            resumed_header,
            width=2 if wide else 1,
            preview_path=preview_path,
        )
        # `left_out` describes the labels that the editor cannot learn from these images.
        if self._editor_task.left_out:
            summary = summarise_left_out(self._editor_task.left_out)
            print(f"Not fitted: the classifier gives {summary}.", file=sys.stderr)

    @property
    def _minutes_elapsed(self) -> float:
        return (time.monotonic() - self._started_at) / 60

    @property
    def _earlier_editor_images(self) -> int:
        """How many images the editor had trained on before this fit."""
        return self._bundle.editor.header["images"] if self._bundle.editor else 0

    def train_in(self, folder: Path) -> None:
        """Train the checkpoints in a folder, which must hold those that the bundle already has."""
        prior = self._bundle.denoiser
        if prior.is_undertrained:
            size = (prior.size, prior.size)
            task = SmallPriorTask(self.train_data.resized(size), self.val_data.resized(size))
            self._train_prior(task, folder / Manifest.prior, FIT.prior_share, prior.images)

        fine_images = self._bundle.fine.header["images"] if self._bundle.fine else 0
        if fine_images < FIT.fine_prior_enough_images:
            fine_task = FinePriorTask(self.train_data, self.val_data)
            self._train_prior(
                fine_task, folder / FINE_PRIOR_FILE, FIT.fine_prior_share, fine_images
            )

        schedule = self._editor_schedule()
        accelerator = launched_accelerator()
        train_with_cpu_fallback(self._editor_task, folder / EDITOR_FILE, schedule, accelerator)
        if accelerator.is_main_process:
            editor = FittedNetwork.read(folder / EDITOR_FILE)
            if editor:
                print(self._describe_readiness(editor.header), file=sys.stderr)

    def _train_prior(
        self, task: TrainingTask, path: Path, time_share: float, earlier_images: int
    ) -> None:
        """Train the prior or the fine prior, which has seen `earlier_images` before this fit."""
        elapsed = self._minutes_elapsed
        schedule = replace(self._schedule, batch=FIT.prior_batch_size, minutes_before=elapsed)
        if schedule.minutes:
            minutes = time_share * schedule.minutes
            minutes_after = max(0, schedule.minutes - elapsed - minutes)
            schedule = replace(schedule, minutes=minutes, minutes_after=minutes_after)
        if schedule.images:
            editor_images_left = schedule.images - self._earlier_editor_images
            if editor_images_left <= 0 and path.exists():
                return
            new_images = FIT.prior_images_per_editor_image * max(1, editor_images_left)
            schedule = replace(schedule, images=earlier_images + new_images)
        train_with_cpu_fallback(task, path, schedule, launched_accelerator())

    def _editor_schedule(self) -> Schedule:
        """Return the time that is left, and a batch size and learning rate to suit the editor."""
        minutes = self._schedule.minutes
        if minutes is not None:
            # If reading the images was slow, the editor still gets half of its planned share.
            editor_share = 1 - FIT.fine_prior_share - FIT.prior_share
            minutes = max(minutes - self._minutes_elapsed, editor_share * minutes / 2)

        width = self._editor_task.width
        max_images = self._schedule.batch
        max_pixels = FIT.batch_pixels
        if width > 1 and launched_accelerator().device.type == "cuda":
            max_images = FIT.wide_batch_size
            max_pixels = FIT.wide_batch_pixels
        image_pixels = math.prod(self.train_data.pixels.shape[2:])
        pairs = max(FIT.min_batch_pairs, max_pixels // image_pixels // 2)
        return replace(
            self._schedule,
            minutes=minutes,
            minutes_before=self._minutes_elapsed,
            batch=min(max_images, 2 * pairs),
            lr=self._schedule.lr / width,
        )

    def _describe_readiness(self, editor_header: Mapping[str, Any]) -> str:
        """Tell the user whether the editor is good enough, and if not, how long to fit it again."""
        flip_rate = editor_header["validation"]["flipped"]
        result = f"its first try flips {flip_rate:.0%} of the held-out images"
        if flip_rate >= FIT.ready_flip_rate:
            return f"The editor is ready: {result}."
        images = editor_header["images"]
        new_images = max(1, images - self._earlier_editor_images)
        minutes_to_double = math.ceil(self._minutes_elapsed * images / new_images)
        return (
            f"The editor is not ready: {result}, and should flip {FIT.ready_flip_rate:.0%}. Fit it "
            f"again with --minutes {minutes_to_double}, to about double its {images:,} images."
        )
