"""Train one network of a bundle: the work behind `xaidiff train`.

xaidiff explains a classifier by editing images until the prediction changes. A *bundle* is a folder
that holds a classifier, the networks that make and measure those edits, and a *manifest*
(`bundle.json`). The manifest says where the bundle's diffusion model is. It also gives the
*framing*: how a photo is cropped and aligned into the classifier's input. The networks, or *parts*,
are:

- `classifier`: the model to be explained.
- `judge`: a second, independent classifier. It only checks whether an edit that convinced the first
  classifier convinces it too.
- `prior`: an unconditional diffusion model of the images.
- `fine`: the *fine prior*, a small denoiser for low noise levels. It helps to measure realism.
- `enlarger`: a super-resolution network.

The command line builds a `TrainingJob`. `run_job` loads its data, chooses the part's `TrainingTask`
(its loss and its validation), and trains `PART.safetensors` in the folder, resuming it if it
exists.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor

from xaidiff.data.dataset import Dataset
from xaidiff.data.shortcut import plant_shortcut
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.io.files import check_folder
from xaidiff.io.manifest import MANIFEST, Manifest, is_built_in, read_manifest, write_manifest
from xaidiff.loaders.freezing import move_to_device
from xaidiff.metrics.accuracy import Accuracy
from xaidiff.models.networks.architectures import read_network
from xaidiff.training.classifier import SMALL_IMAGE_SIDE, ClassifierTask, measure_accuracy
from xaidiff.training.enlarger import EnlargerTask
from xaidiff.training.fine_prior import FinePriorTask
from xaidiff.training.loop import Schedule, TrainingTask, check_memory, train_with_cpu_fallback
from xaidiff.training.prior import PriorTask
from xaidiff.utils.device import launched_accelerator


@dataclass(frozen=True)
class JobDefaults:
    """What a job uses where the user has set nothing."""

    # How long a prior, a fine prior or an enlarger trains.
    minutes: float = 30
    # How many passes over its data a classifier or a judge makes.
    classifier_epochs: int = 8
    # The fewest images, counting repeats, that a classifier or a judge trains on. A small data set
    # therefore gets more passes.
    classifier_min_images: int = 20_000
    # The side of an enlarger's output, in pixels.
    enlarger_size: int = 256
    # The largest standard deviation of the pixel noise that makes a judge hard to fool, on the
    # -1 to 1 scale.
    judge_noise: float = 0.2


JOB_DEFAULTS = JobDefaults()


@dataclass(frozen=True)
class TrainingJob:
    """The options of one `xaidiff train` command.

    Attributes:
        part: Which network to train: prior, fine, classifier, judge or enlarger.
        source: Where the images are, and how to read them.
        out: The bundle's folder.
        schedule: The budget (in images or in minutes), the batch size and the learning rate.
        prior: An existing prior for the bundle to use: the name of a bundle that ships with
            xaidiff, a folder, or a Hugging Face repository's id.
        architecture: A classifier's or a judge's network.
        widths: The channels of each level of a prior's U-Net.
        blocks: The residual blocks of each of those levels.
        centre: How many times as much a prior's error counts in the centre of an image.
        boost: For some labels, how many times as often the images that have them are drawn.
        mirror: Whether images may be flipped horizontally. None leaves that to the data set.
        shift: The longest random shift of a classifier's training images, in pixels.
        shortcut: A label to confound on purpose, so that the classifier learns to rely on the
            background. An image with the label is kept only if its left and right edges are bright,
            and an image without the label only if they are dark.
    """

    part: str
    source: DataLocation
    out: Path
    schedule: Schedule
    prior: str | None = None
    architecture: str | None = None
    widths: tuple[int, ...] | None = None
    blocks: tuple[int, ...] | None = None
    centre: float = 1.0
    boost: Mapping[str, float] = field(default_factory=dict)
    mirror: bool | None = None
    shift: int | None = None
    shortcut: str | None = None

    @property
    def is_supervised(self) -> bool:
        """Whether the part learns from true labels."""
        return self.part in ("classifier", "judge")


def run_job(job: TrainingJob) -> Accuracy | None:
    """Train the job's part, and write it and the manifest into the bundle's folder.

    Returns:
        The accuracy on the test split, for a classifier or a judge in the main process. Else None.
    """
    accelerator: Accelerator = launched_accelerator()
    check_folder(job.out)
    manifest = _updated_manifest(job)
    data = _load_split(job, "train")
    task = _build_task(job, data, _load_split(job, "val"))
    schedule = _schedule_with_budget(job, len(data))
    path = job.out / f"{job.part}.safetensors"

    def on_start() -> None:
        # The loop calls this only after all the checks have passed, so that a run which fails a
        # check leaves the folder as it was.
        if accelerator.is_main_process:
            write_manifest(job.out, manifest)
            if job.is_supervised:
                print(_describe_labels(data), flush=True)

    check_memory(task, schedule.batch, accelerator.device)
    device = train_with_cpu_fallback(task, path, schedule, accelerator, on_start)
    if not job.is_supervised or not accelerator.is_main_process:
        return None
    network, _ = read_network(path)
    return measure_accuracy(move_to_device(network, device), _load_split(job, "test"), device)


def _updated_manifest(job: TrainingJob) -> Manifest:
    """Return the folder's manifest, or a new one, with its `prior` entry updated.

    A job that trains a prior points the entry to the new file. Any other job points it to
    `job.prior`, if that is set.
    """
    if (job.out / MANIFEST).exists():
        manifest = read_manifest(job.out)
    else:
        manifest = Manifest(framing=job.source.framing)
    if job.part == "prior":
        return replace(manifest, prior=Manifest.prior)  # the default: the bundle's own file
    if not job.prior:
        return manifest
    if Path(job.prior).is_dir() and not is_built_in(job.prior):
        relative_path = os.path.relpath(Path(job.prior).resolve(), job.out.resolve())
        return replace(manifest, prior=Path(relative_path).as_posix())
    return replace(manifest, prior=job.prior)


def _load_split(job: TrainingJob, split: str) -> Dataset:
    """Load the "train", "val" or "test" images, with the job's options applied."""
    source = replace(job.source, labelled=job.is_supervised or bool(job.boost))
    if job.part == "enlarger":
        source = replace(source, size=source.size or JOB_DEFAULTS.enlarger_size)
    data = source.load(split)
    if job.is_supervised and not data.labels:
        raise InputError(
            f"{job.source.location} has no labels. Sort the images into one subfolder for each "
            "class, or name a CSV file with --labels."
        )
    if job.shortcut:
        data = plant_shortcut(data, job.shortcut)
    if job.mirror is not None:
        data = replace(data, mirror=job.mirror)
    return data


def _sampling_weights(data: Dataset, boost: Mapping[str, float]) -> Tensor:
    """Return, for each image, the product of the factors of its boosted labels."""
    weights = torch.ones(len(data))
    for label, factor in boost.items():
        # `column` tells for each image whether it has the label.
        weights[data.column(label)] *= factor
    return weights


def _build_task(job: TrainingJob, data: Dataset, val: Dataset) -> TrainingTask:
    """Return the task that trains the job's part."""
    weights = _sampling_weights(data, job.boost)
    if job.part == "prior":
        return PriorTask(
            data, val, weights, widths=job.widths, blocks=job.blocks, centre_weight=job.centre
        )
    if job.part == "fine":
        return FinePriorTask(data, val)
    if job.part == "enlarger":
        return EnlargerTask(data, val, weights)

    is_judge = job.part == "judge"
    # MobileNet shrinks its input 32 times, which leaves nothing of a small image.
    is_small = data.pixels.shape[-1] <= SMALL_IMAGE_SIDE
    default_architecture = "cnn" if is_judge or is_small else "mobilenet_v3_small"
    return ClassifierTask(
        data,
        val,
        weights,
        architecture=job.architecture or default_architecture,
        max_noise=JOB_DEFAULTS.judge_noise if is_judge else 0.0,
        max_shift=job.shift,
    )


def _schedule_with_budget(job: TrainingJob, data_size: int) -> Schedule:
    """Return the job's schedule, with the default budget if the user gave none."""
    if job.schedule.images or job.schedule.minutes:
        return job.schedule
    if not job.is_supervised:
        return replace(job.schedule, minutes=JOB_DEFAULTS.minutes)
    images = max(JOB_DEFAULTS.classifier_epochs * data_size, JOB_DEFAULTS.classifier_min_images)
    return replace(job.schedule, images=images)


def _describe_labels(data: Dataset) -> str:
    """Return a sentence that counts each label's images, so that the user can spot a mistake."""
    # `targets` is an (images, labels) tensor that is True where an image has a label.
    counts = zip(data.labels, data.targets.sum(0).tolist(), strict=True)
    listing = ", ".join(f"{label} ({count:,})" for label, count in counts)
    # An image can have any number of yes/no labels, but has exactly one class.
    kind = "Yes/no labels" if data.multilabel else "Classes"
    return f"{kind} in {len(data):,} training images: {listing}."
