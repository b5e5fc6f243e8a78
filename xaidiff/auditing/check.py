"""`xaidiff check`: every check of a classifier and a prior, on many images, before a long run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from xaidiff.classifier import probes
from xaidiff.data.truth import true_labels
from xaidiff.data.vetting import THOROUGH_IMAGES, examine
from xaidiff.errors import Finding, InputError
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import to_tensor
from xaidiff.pipeline.checks import check_domain, check_gradient, check_variation

_IMAGES = 16


def _answers(
    explainer: Explainer, folder: Path, names: Sequence[str], table: Path | None
) -> Iterator[Finding]:
    truth = true_labels(explainer.classifier, folder, names, table)
    try:
        yield from examine(explainer.classifier, folder, names, truth, None, THOROUGH_IMAGES)
    except InputError as error:
        yield Finding("options", "FAIL", str(error))


def check(
    explainer: Explainer, folder: Path, names: Sequence[str], table: Path | None = None
) -> Iterator[Finding]:
    """Check the model on some of a folder's images, or else on fixed patterns."""
    classifier, images = explainer.classifier, []
    yield Finding("outputs", "ok", f"{len(classifier.labels)} labels, as {classifier.output_kind}.")
    for name in names[:: max(1, len(names) // _IMAGES)][:_IMAGES]:
        try:
            images.append(to_tensor(explainer.frame(folder / name).image))
        except InputError as error:
            yield Finding("skipped a file", "warn", str(error))
    if names and not images:
        raise InputError("None of the images could be read.")
    if names:
        yield from _answers(explainer, folder, names, table)
    x = torch.stack([*images, *probes(explainer.bundle.denoiser.channels, classifier.size)])
    try:
        yield explainer.placement.run(
            lambda on: check_gradient(on.classifier, x[[0, -1]].to(on.device))
        )
    except InputError as error:
        yield Finding("gradient", "FAIL", str(error))
    yield check_variation(explainer.log_odds(x), classifier.multilabel, realistic=len(images) > 1)
    if images and not explainer.bundle.denoiser.is_brief:
        own = x[: len(images)]
        yield explainer.placement.run(lambda on: check_domain(on.prior, own.to(on.device)))
    if explainer.placement.note:
        yield Finding("device", "note", explainer.placement.note)
