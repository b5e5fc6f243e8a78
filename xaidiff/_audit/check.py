"""`xaidiff check`: every check of a classifier and a prior, on many images, before a long run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from xaidiff._data.truth import true_labels
from xaidiff._data.vetting import THOROUGH_IMAGES, examine
from xaidiff._engine.checks import check_domain, check_gradient, check_variation
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._findings import Finding
from xaidiff._images.pixels import to_tensor
from xaidiff._models.classifiers.classifier import probes

_IMAGES = 16


def _answers(
    engine: Engine, folder: Path, names: Sequence[str], table: Path | None
) -> Iterator[Finding]:
    truth = true_labels(engine.classifier, folder, names, table)
    try:
        yield from examine(engine.classifier, folder, names, truth, None, THOROUGH_IMAGES)
    except InputError as error:
        yield Finding("options", "FAIL", str(error))


def check(
    engine: Engine, folder: Path, names: Sequence[str], table: Path | None = None
) -> Iterator[Finding]:
    """Check the model on some of a folder's images, or else on fixed patterns."""
    classifier, images = engine.classifier, []
    yield Finding("outputs", "ok", f"{len(classifier.labels)} labels, as {classifier.output_kind}.")
    for name in names[:: max(1, len(names) // _IMAGES)][:_IMAGES]:
        try:
            images.append(to_tensor(engine.frame(folder / name).image))
        except InputError as error:
            yield Finding("skipped a file", "warn", str(error))
    if names and not images:
        raise InputError("None of the images could be read.")
    if names:
        yield from _answers(engine, folder, names, table)
    x = torch.stack([*images, *probes(engine.prior.channels, classifier.size)])
    try:
        yield engine.placement.run(
            lambda on: check_gradient(on.classifier, x[[0, -1]].to(on.device))
        )
    except InputError as error:
        yield Finding("gradient", "FAIL", str(error))
    yield check_variation(engine.margins(x), classifier.multilabel, realistic=len(images) > 1)
    if images and not engine.prior.is_brief:
        own = x[: len(images)]
        yield engine.placement.run(lambda on: check_domain(on.prior, own.to(on.device)))
    if engine.placement.note:
        yield Finding("device", "note", engine.placement.note)
