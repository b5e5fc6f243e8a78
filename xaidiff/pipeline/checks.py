"""Detecting the usual mistakes in wrapping a classifier or in choosing a prior.

To *wrap* a user's network is to put it in a `Classifier`, which also preprocesses its input.

A wrong normalisation, a broken gradient or an unsuitable prior (the diffusion model that says what
is realistic) raises no error by itself. It gives explanations that look fine and mean nothing. Each
check here finds one such mistake in a few passes through a network, and returns a `Finding`: a
status and a message.

The command `xaidiff check` prints all the findings. An explanation (a set of edits of a photo that
change the classifier's answer) mentions the failed ones in its notes to the user. Images are
batches of shape (images, channels, height, width), on the -1..1 scale.
"""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.errors import Finding, InputError, first_line
from xaidiff.methods.goal import predict_signs
from xaidiff.models.networks.denoiser import Denoiser


@dataclass(frozen=True)
class CheckConfig:
    """The thresholds at which a check fails."""

    # The check fails if every label's log-odds have a smaller standard deviation over the images,
    # since the input then hardly matters.
    min_spread: float = 0.1
    # A classifier whose log-odds are all larger than this in magnitude is saturated.
    saturated_log_odds: float = 30.0
    # The share of images that may be unlike the data that the prior was trained on.
    max_unfamiliar_share: float = 0.25
    # Fewer unfamiliar images than this may be chance, and give only a warning.
    min_unfamiliar_images: int = 2


CHECK = CheckConfig()


def check_gradient(classifier: Classifier, x: Tensor) -> Finding:
    """Check that the classifier's gradient reaches at least one of the images `x`.

    A gradient that is zero or not finite for every image gives a failed finding.

    Raises:
        InputError: If the backward pass cannot run at all.
    """
    if not classifier.differentiable:
        # `xaidiff fit` trains a network to edit images from the classifier's answers alone.
        return Finding("gradient", "note", "This model has none, and needs 'xaidiff fit' instead.")
    gradient = _input_gradient(classifier, x)
    if gradient is None:
        raise InputError(
            "The classifier gives no gradient. Remove no_grad, detach, argmax or NumPy from its "
            "forward pass. For a quantised model, Classifier.from_function needs none."
        )
    rows = gradient.flatten(1)
    is_usable = rows.any(1) & rows.isfinite().all(1)
    if not is_usable.any():
        detail = (
            "No usable gradient reaches the image. Remove rounding, thresholds or argmax from the "
            "model's forward pass."
        )
        return Finding("gradient", "FAIL", detail)
    return Finding("gradient", "ok", "The gradient reaches the image.")


def _input_gradient(classifier: Classifier, x: Tensor) -> Tensor | None:
    """Return the gradient of a weighted sum of the outputs, or None if the graph is cut."""
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # our own messages say what PyTorch would warn of
        x = x.clone().requires_grad_()
        outputs = classifier.outputs(x)
        if not outputs.requires_grad:
            return None
        try:
            # Unequal weights, because one output may be constant, and so is a softmax's sum.
            weights = torch.arange(1, outputs.shape[1] + 1).to(outputs)
            (gradient,) = torch.autograd.grad((outputs * weights).sum(), x, allow_unused=True)
        except Exception as error:  # whatever the model's own code raises
            raise InputError(
                f"The classifier's backward pass fails: {first_line(error).rstrip('.')}. xaidiff "
                "needs its gradient, so turn off checkpointing and in-place operations."
            ) from error
    return gradient


def check_variation(classifier: Classifier, log_odds: Tensor, realistic: bool) -> Finding:
    """Check that the classifier's answer depends on the image.

    Args:
        classifier: The classifier.
        log_odds: Its answers, of shape (images, labels).
        realistic: Whether these are many real images. Synthetic test images may well all get one
            decision, or all be saturated. So they fail only if they are constant and saturated at
            once.
    """
    # `predict_signs` gives +1 for each label that is predicted, and -1 for the others.
    distinct_decisions = len(predict_signs(log_odds, classifier.multilabel).cpu().unique(dim=0))
    is_constant = distinct_decisions == 1
    is_saturated = bool(log_odds.abs().min() > CHECK.saturated_log_odds)
    is_stuck = (is_constant or is_saturated) if realistic else (is_constant and is_saturated)
    is_flat = bool(log_odds.std(0).max() < CHECK.min_spread)
    if classifier.has_known_setup:  # its normalisation cannot be at fault
        advice = " Try other words for the labels." if classifier.is_zero_shot else ""
        if is_flat:
            detail = f"The model's answer hardly moves over {len(log_odds)} different images."
            return Finding("varied predictions", "FAIL", detail + advice)
        if is_constant:
            detail = "The images all get one answer, but its confidence varies."
            return Finding("varied predictions", "note", detail)
    elif is_stuck or is_flat:
        return Finding(
            "varied predictions",
            "FAIL",
            f"The model's answer is constant or saturated over {len(log_odds)} different images. "
            "The normalisation is probably wrong: mean and std apply to pixels in 0-1, so a "
            "model trained on 0-255 needs std=1/255.",
        )
    return Finding("varied predictions", "ok", f"{distinct_decisions} different answers.")


def check_domain(prior: Denoiser, x: Tensor) -> Finding:
    """Check that the images `x` resemble the data that the prior was trained on.

    On its own kind of data, a prior removes noise better than a plain blur does. An image on
    which it does worse counts as unfamiliar. Each image is tried alone, as when it is explained.
    """
    # `error_against_blur` is the prior's denoising error divided by that of the best blur.
    unfamiliar = sum(prior.error_against_blur(image) > 1 for image in x.split(1))
    name = "images suit the prior"
    detail = f"The prior denoises {unfamiliar} of {len(x)} images worse than a plain blur does."
    if unfamiliar <= CHECK.max_unfamiliar_share * len(x):
        return Finding(name, "ok", detail)
    if unfamiliar < CHECK.min_unfamiliar_images:
        return Finding(name, "warn", f"{detail} That may be chance: name more images.")
    remedy = (
        "They are unlike the prior's data, so the prior may misjudge what is realistic here. "
        "Crop like that data, or run 'xaidiff train prior' on such images."
    )
    return Finding(name, "FAIL", f"{detail} {remedy}")
