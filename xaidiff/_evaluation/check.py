"""The usual mistakes in wrapping a classifier or choosing a prior, found before a long run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from xaidiff._engine import plain_torch
from xaidiff._errors import InputError
from xaidiff._evaluation.prior_checks import error_against_blur, sample_prior
from xaidiff._explainer import Explainer
from xaidiff._images.framing import Framed
from xaidiff._images.loading import load_image
from xaidiff._images.pixels import to_tensor
from xaidiff._images.region import cut
from xaidiff._methods.goal import Goal, decide

_SAMPLES = 16
_FLAT = 0.1  # a spread of the logits below which the input hardly matters
_SATURATED = 30.0
_MISMATCHED = 0.1  # the share of images


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    detail: str  # for a failure, its cause and its remedy


def changes_with_size(
    explainer: Explainer, photo: Image.Image, framed: Framed, goal: Goal | None = None
) -> bool:
    """Whether the classifier decides otherwise on the file's own pixels than at the prior's size.

    With a goal, only the labels that it names count.
    """
    classifier, engine = explainer.classifier, explainer._engine
    larger = max(classifier._size) > framed.image.width
    if framed.region is None or not (larger or classifier._channels > explainer.prior.channels):
        return False
    full = cut(photo, framed.region, max(classifier._size))
    small, native = (
        decide(engine.margins(to_tensor(image)[None]), classifier.multilabel)
        for image in (framed.image, full)
    )
    counted = goal.named if goal is not None and goal.multilabel else True
    return bool(((small != native) & counted).any())


def _logits(outputs: Tensor) -> Finding:
    bounded = outputs.min() >= 0 and outputs.max() <= 1 and outputs.std(0).max() > 0
    if bounded:
        return Finding(
            "logits",
            False,
            "Every output lies between 0 and 1, so these look like probabilities. Remove the "
            "final sigmoid or softmax: xaidiff needs logits.",
        )
    return Finding("logits", True, f"Outputs run from {outputs.min():.3g} to {outputs.max():.3g}.")


def _gradient(explainer: Explainer, x: Tensor) -> Finding:
    with torch.enable_grad():
        x = x[:2].clone().requires_grad_()
        outputs = explainer.classifier._outputs(x)
        gradient = None
        if outputs.requires_grad:
            (gradient,) = torch.autograd.grad(outputs[:, 0].sum(), x, allow_unused=True)
    if gradient is None or not gradient.any() or not gradient.isfinite().all():
        return Finding(
            "gradient",
            False,
            "No usable gradient reaches the image. Remove no_grad, detach, rounding, argmax or "
            "NumPy from the model's forward pass.",
        )
    return Finding("gradient", True, "The gradient reaches the image.")


def _variation(margins: Tensor, multilabel: bool) -> Finding:
    decisions = decide(margins, multilabel)
    spread, nearest = margins.std(0).max(), margins.abs().min()
    if (decisions == decisions[0]).all() or spread < _FLAT or nearest > _SATURATED:
        return Finding(
            "varied predictions",
            False,
            f"The model's answer is constant or saturated over {len(margins)} different images. "
            "The normalisation is probably wrong: mean and std apply to pixels in 0-1, so a "
            "model trained on 0-255 needs std=1/255.",
        )
    return Finding("varied predictions", True, f"{len(decisions.unique(dim=0))} different answers.")


def _domain(explainer: Explainer, x: Tensor) -> Finding:
    ratio = error_against_blur(explainer.prior, x)
    detail = f"The prior's error in denoising them is {ratio:.2f} times that of a plain blur."
    if ratio > 1:
        remedy = (
            "They are far from its data: crop them like it, or run 'xaidiff train prior' on them."
        )
        return Finding("images suit the prior", False, f"{detail} {remedy}")
    return Finding("images suit the prior", True, detail)


def _size(explainer: Explainer, changed: list[str], total: int) -> Finding:
    detail = (
        f"{len(changed)} of {total} images get another decision at the prior's "
        f"{explainer.prior.size} pixels than on the original file"
    )
    if len(changed) > _MISMATCHED * total:
        remedy = "Train a prior with a larger --size, or the explanations describe other decisions."
        return Finding(
            "same decision at the prior's size", False, f"{detail}, such as {changed[0]}. {remedy}"
        )
    return Finding("same decision at the prior's size", True, f"{detail}.")


def check(
    explainer: Explainer, files: Sequence[Path], align: bool | None = None
) -> Iterator[Finding]:
    """Check the model on the files, and on the prior's own samples."""
    classifier, device = explainer.classifier, explainer._engine.device
    with plain_torch(device):
        samples = sample_prior(explainer.prior, _SAMPLES, device)
    try:
        explainer._engine.margins(samples[:1])
    except InputError as error:
        yield Finding("outputs match the labels", False, str(error))
        return
    yield Finding("outputs match the labels", True, f"{len(classifier.labels)} labels.")
    images, changed = [], []
    for file in files:
        try:
            photo = load_image(file)
            framed = explainer._frame(photo, align)
        except InputError as error:
            yield Finding("skipped a file", True, str(error))
            continue
        images.append(to_tensor(framed.image).to(device))
        changed += [file.name] * changes_with_size(explainer, photo, framed)
    if files and not images:
        raise InputError("None of the images could be read.")
    with plain_torch(device):
        x = torch.stack([*images, *samples])
        findings = [
            _logits(
                torch.cat([classifier._outputs(part) for part in torch.cat([x, -samples]).split(8)])
            ),
            _gradient(explainer, x),
            _variation(explainer._engine.margins(x), classifier.multilabel),
        ]
        if images:
            findings += [
                _domain(explainer, x[: len(images)]),
                _size(explainer, changed, len(images)),
            ]
    yield from findings
