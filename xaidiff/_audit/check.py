"""`xaidiff check`: every check of a classifier and a prior, on many images, before a long run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from xaidiff._engine.checks import (
    Finding,
    check_domain,
    check_gradient,
    check_logits,
    check_variation,
)
from xaidiff._engine.engine import Engine
from xaidiff._engine.placement import Models
from xaidiff._errors import InputError
from xaidiff._images.pixels import to_tensor
from xaidiff._images.resizing import resample
from xaidiff._models.classifier import probes

_SAMPLES = 16
_MISMATCHED = 0.1  # the share of images


def _gradient(models: Models, x: torch.Tensor) -> Finding:
    try:
        return check_gradient(models.classifier, x[:2])
    except InputError as error:
        return Finding("gradient", False, str(error))


def _size(size: int, changed: list[str], total: int) -> Finding:
    detail = (
        f"{len(changed)} of {total} images get another decision at the prior's "
        f"{size} pixels than on the original file"
    )
    if len(changed) > _MISMATCHED * total:
        remedy = "Use --full-size, or the explanations describe other decisions."
        return Finding(
            "same decision at the prior's size", False, f"{detail}, such as {changed[0]}. {remedy}"
        )
    return Finding("same decision at the prior's size", True, f"{detail}.")


def check(engine: Engine, files: Sequence[Path], align: bool | None = None) -> Iterator[Finding]:
    """Check the model on the files, and on the prior's own samples."""
    classifier, size, unproven = engine.classifier, engine.bundle.size, engine.prior.is_brief
    samples = probes(engine.prior.channels, size) if unproven else engine.samples(_SAMPLES)
    samples = resample(samples, size)
    try:
        engine.margins(samples[:1])
    except InputError as error:
        yield Finding("outputs match the labels", False, str(error))
        return
    yield Finding("outputs match the labels", True, f"{len(classifier.labels)} labels.")
    images, changed = [], []
    for file in files:
        try:
            framed = engine.frame(file, align)
        except InputError as error:
            yield Finding("skipped a file", True, str(error))
            continue
        yield from (Finding(f"read {file.name}", True, note) for note in framed.photo_notes)
        engine.predict(framed)  # it refuses an answer that is not finite
        images.append(to_tensor(framed.image))
        changed += [file.name] * engine.changes_with_size(framed)
    if files and not images:
        raise InputError("None of the images could be read.")

    def examine(models: Models) -> list[Finding]:
        x = torch.stack(images if unproven and len(images) > 1 else [*images, *samples])
        x, realistic = x.to(models.device), len(images) > 1 or not unproven
        return [
            check_logits(models.classifier),
            _gradient(models, x),
            check_variation(models.margins(x), classifier.multilabel, realistic),
            *([check_domain(models.prior, x[: len(images)])] if images and not unproven else []),
        ]

    yield from engine.placement.run(examine)
    if images and not engine.bundle.full_size:
        yield _size(engine.prior.size, changed, len(images))
    if engine.placement.note:
        yield Finding("device", True, engine.placement.note)
