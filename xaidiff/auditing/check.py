"""Test on a few images that a classifier was loaded correctly: the work behind `xaidiff check`.

Wrong normalisation, a wrong order of classes or a detached gradient all give explanations that
look plausible and mean nothing. An explanation is an image that was edited until the classifier
changed its prediction. This command looks for the mistakes in the classifier's setup before a long
run. It checks:

1. The classifier's predictions on the user's images, against their true labels if they have any.
2. That the classifier has a usable gradient.
3. That its outputs vary from image to image.
4. That the images resemble those on which the *prior* was trained. The prior is the diffusion model
   that keeps edits realistic.

The checks themselves are in `data.vetting` and `pipeline.checks`. Each gives a `Finding`: a name,
a status and a sentence for the user. An `Explainer` runs a *bundle*, which holds the classifier and
the prior (`bundle.denoiser`).
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from xaidiff.classifier import probe_images
from xaidiff.data.truth import true_labels
from xaidiff.data.vetting import THOROUGH_IMAGES, examine
from xaidiff.errors import Finding, InputError
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import to_tensor
from xaidiff.pipeline.checks import check_domain, check_gradient, check_variation

_CHECKED_IMAGES = 16  # for checks 2 to 4, spread evenly over the folder


def check(
    explainer: Explainer, folder: Path, names: Sequence[str], table: Path | None = None
) -> Iterator[Finding]:
    """Yield the findings one by one, so that each can be printed as soon as it is known.

    Args:
        explainer: The classifier to check, with its prior.
        folder: The folder of images.
        names: The images' paths within it. With none, only fixed synthetic images are used.
        table: A CSV file of true labels, if the subfolders do not give them.

    Raises:
        InputError: None of the chosen images can be read, or the table does not match the
            classifier's labels.
    """
    classifier = explainer.classifier
    prior = explainer.bundle.denoiser
    # `output_kind` says in what form the network gives its scores, such as "logits".
    yield Finding("outputs", "ok", f"{len(classifier.labels)} labels, as {classifier.output_kind}.")

    images = []
    stride = max(1, len(names) // _CHECKED_IMAGES)
    for name in names[::stride][:_CHECKED_IMAGES]:
        try:
            # `frame` reads a photo, and crops and resizes it into the classifier's input.
            images.append(to_tensor(explainer.frame(folder / name).image))
        except InputError as error:
            yield Finding("skipped a file", "warn", str(error))
    if names:
        if not images:
            raise InputError("None of the images could be read.")
        yield from _check_predictions(explainer, folder, names, table)

    # Fixed test patterns: black, white, and noise from coarse to fine.
    synthetic_images = probe_images(prior.channels, classifier.size)
    batch = torch.stack([*images, *synthetic_images])
    first_and_last = batch[[0, -1]]
    # `placement.run` calls a function with `models`: the classifier and the prior, moved to the
    # device in use. If an automatically chosen device fails, `run` tries the CPU, and says so in
    # `placement.note`.
    try:
        yield explainer.placement.run(
            lambda models: check_gradient(models.classifier, first_and_last.to(models.device))
        )
    except InputError as error:
        yield Finding("gradient", "FAIL", str(error))

    log_odds = explainer.log_odds(batch)
    # `realistic` says that the batch has several real images, whose predictions should differ.
    yield check_variation(classifier, log_odds, realistic=len(images) > 1)

    # Check 4, `check_domain`, is skipped for a prior that has had too little training to tell which
    # images are familiar.
    if images and not prior.is_undertrained:
        real_images = batch[: len(images)]
        yield explainer.placement.run(
            lambda models: check_domain(models.prior, real_images.to(models.device))
        )
    if explainer.placement.note:
        yield Finding("device", "note", explainer.placement.note)


def _check_predictions(
    explainer: Explainer, folder: Path, names: Sequence[str], table: Path | None
) -> Iterator[Finding]:
    """Examine the predictions on many images.

    If the classifier was loaded with a wrong option, such as its normalisation, a finding fails.
    """
    truth = true_labels(explainer.classifier, folder, names, table)
    if truth.unused_columns:
        yield Finding("labels", "note", truth.describe_unused_columns())
    try:
        # None leaves face alignment to the classifier's own preprocessing. `THOROUGH_IMAGES` is the
        # number of images to examine.
        yield from examine(explainer.classifier, folder, names, truth, None, THOROUGH_IMAGES)
    except InputError as error:
        yield Finding("options", "FAIL", str(error))
