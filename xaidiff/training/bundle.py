"""Training one part of a bundle: what `xaidiff train` does."""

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
from xaidiff.loaders.freezing import moved
from xaidiff.metrics.accuracy import Accuracy
from xaidiff.models.networks.architectures import read_network
from xaidiff.training.classifier import ClassifierTask, accuracy
from xaidiff.training.enlarger import EnlargerTask
from xaidiff.training.fine_prior import FinePriorTask
from xaidiff.training.loop import Schedule, TrainingTask, check_memory, train_somewhere
from xaidiff.training.prior import PriorTask
from xaidiff.utils.device import launched_accelerator

_WITH_LABELS = ("classifier", "judge")
_MINUTES = 30  # for a prior or an enlarger
_ENLARGED_SIZE = 256
_CLASSIFIER_EPOCHS, _FEWEST_IMAGES = 8, 20_000
_JUDGE_NOISE = 0.2


@dataclass(frozen=True)
class TrainingJob:
    part: str  # prior, fine, classifier, judge or enlarger
    source: DataLocation
    out: Path
    schedule: Schedule
    prior: str | None = None  # a prior to use in place of one trained here
    architecture: str | None = None
    widths: tuple[int, ...] | None = None
    blocks: tuple[int, ...] | None = None
    centre: float = 1.0
    boost: Mapping[str, float] = field(default_factory=dict)
    mirror: bool | None = None
    shift: int | None = None
    shortcut: str | None = None


def _split(job: TrainingJob, split: str) -> Dataset:
    source = replace(job.source, labelled=job.part in _WITH_LABELS or bool(job.boost))
    if job.part == "enlarger":
        source = replace(source, size=source.size or _ENLARGED_SIZE)
    data = source.load(split)
    if job.part in _WITH_LABELS and not data.labels:
        raise InputError(
            f"{job.source.location} has no labels. Sort the images into one subfolder for each "
            "class, or name a CSV file with --labels."
        )
    if job.shortcut:
        data = plant_shortcut(data, job.shortcut)
    return data if job.mirror is None else replace(data, mirror=job.mirror)


def _weights(data: Dataset, boost: Mapping[str, float]) -> Tensor:
    weights = torch.ones(len(data))
    for label, factor in boost.items():
        weights[data.column(label)] *= factor
    return weights


def _task(job: TrainingJob, data: Dataset, val: Dataset) -> TrainingTask:
    weights = _weights(data, job.boost)
    if job.part == "prior":
        return PriorTask(data, val, weights, job.widths, job.blocks, job.centre)
    if job.part == "fine":
        return FinePriorTask(data, val)
    if job.part == "enlarger":
        return EnlargerTask(data, val, weights)
    # MobileNet shrinks its input 32 times, which leaves nothing of a small image.
    plain = job.part == "judge" or data.pixels.shape[-1] <= 32
    architecture = job.architecture or ("cnn" if plain else "mobilenet_v3_small")
    noise = _JUDGE_NOISE * (job.part == "judge")
    return ClassifierTask(data, val, weights, architecture, noise, job.shift)


def _manifest(job: TrainingJob) -> Manifest:
    if (job.out / MANIFEST).exists():
        manifest = read_manifest(job.out)
    else:
        manifest = Manifest(framing=job.source.framing)
    if job.part == "prior":
        return replace(manifest, prior=Manifest.prior)
    if job.prior:
        is_folder = Path(job.prior).is_dir() and not is_built_in(job.prior)
        relative = Path(os.path.relpath(Path(job.prior).resolve(), job.out.resolve())).as_posix()
        return replace(manifest, prior=relative if is_folder else job.prior)
    return manifest


def _found(data: Dataset) -> str:
    counts = zip(data.labels, data.targets.sum(0).tolist(), strict=True)
    listed = ", ".join(f"{label} ({count:,})" for label, count in counts)
    kind = "Yes/no labels" if data.multilabel else "Classes"
    return f"{kind} in {len(data):,} training images: {listed}."


def run_job(job: TrainingJob) -> Accuracy | None:
    """Train, and return a classifier's accuracy on the test split (else nothing)."""
    accelerator: Accelerator = launched_accelerator()
    check_folder(job.out)
    manifest = _manifest(job)
    data = _split(job, "train")
    task = _task(job, data, _split(job, "val"))
    schedule = job.schedule
    if not schedule.images and not schedule.minutes:
        if job.part not in _WITH_LABELS:
            schedule = replace(schedule, minutes=_MINUTES)
        else:
            images = max(_CLASSIFIER_EPOCHS * len(data), _FEWEST_IMAGES)
            schedule = replace(schedule, images=images)
    path = job.out / f"{job.part}.safetensors"

    def start() -> None:
        if accelerator.is_main_process:
            write_manifest(job.out, manifest)
            if job.part in _WITH_LABELS:
                print(_found(data), flush=True)

    check_memory(task, schedule.batch, accelerator.device)
    device = train_somewhere(task, path, schedule, accelerator, start)
    if job.part not in _WITH_LABELS or not accelerator.is_main_process:
        return None
    return accuracy(moved(read_network(path)[0], device), _split(job, "test"), device)
