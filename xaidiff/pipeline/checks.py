"""The usual mistakes in wrapping a classifier or choosing a prior.

Each check takes a few passes at most. `xaidiff check` reports them all, and an explanation names
those that fail in its notes.
"""

import warnings

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.errors import Finding, InputError, first_line
from xaidiff.methods.goal import decide
from xaidiff.models.networks.denoiser import Denoiser

_FLAT = 0.1  # a spread of the logits below which the input hardly matters
_SATURATED = 30.0
_UNLIKE = 0.25  # the share of images that may be unlike the prior's data
_FEWEST_UNLIKE = 2
# The prior's error over a blur's, from which a single image gets a note. One ordinary face in
# twenty is above 1, and none of 600 validation faces is above this.
FAR_UNLIKE = 1.3


def check_gradient(classifier: Classifier, x: Tensor) -> Finding:
    """A backward pass that cannot run is an error. One that gives only zeros is a finding."""
    if not classifier.differentiable:
        return Finding("gradient", "note", "This model has none, and needs 'xaidiff fit' instead.")
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the message below says what PyTorch would warn of
        x = x.clone().requires_grad_()
        outputs, gradient = classifier.outputs(x), None
        try:
            if outputs.requires_grad:
                # Any one output may be constant, and so may their plain sum.
                total = (outputs * torch.arange(1, outputs.shape[1] + 1).to(outputs)).sum()
                (gradient,) = torch.autograd.grad(total, x, allow_unused=True)
        except Exception as error:  # whatever the model's own code raises
            raise InputError(
                f"The classifier's backward pass fails: {first_line(error).rstrip('.')}. xaidiff "
                "needs its gradient, so turn off checkpointing and in-place operations."
            ) from error
    if gradient is None:
        raise InputError(
            "The classifier gives no gradient. Remove no_grad, detach, argmax or NumPy from its "
            "forward pass. For a quantised model, Classifier.from_function needs none."
        )
    if not (gradient.flatten(1).any(1) & gradient.flatten(1).isfinite().all(1)).any():
        detail = (
            "No usable gradient reaches the image. Remove rounding, thresholds or argmax from the "
            "model's forward pass."
        )
        return Finding("gradient", "FAIL", detail)
    return Finding("gradient", "ok", "The gradient reaches the image.")


def check_variation(margins: Tensor, multilabel: bool, realistic: bool) -> Finding:
    """Only among many `realistic` images is it odd that all get the same decision."""
    answers = len(decide(margins, multilabel).cpu().unique(dim=0))
    spread, nearest = margins.std(0).max(), margins.abs().min()
    stuck = answers == 1 and (realistic or nearest > _SATURATED)
    if stuck or spread < _FLAT or (realistic and nearest > _SATURATED):
        return Finding(
            "varied predictions",
            "FAIL",
            f"The model's answer is constant or saturated over {len(margins)} different images. "
            "The normalisation is probably wrong: mean and std apply to pixels in 0-1, so a "
            "model trained on 0-255 needs std=1/255.",
        )
    return Finding("varied predictions", "ok", f"{answers} different answers.")


def check_domain(prior: Denoiser, x: Tensor) -> Finding:
    """Each image on its own, as when it is explained. A single odd one proves nothing."""
    unlike = sum(prior.error_against_blur(one) > 1 for one in x.split(1))
    name = "images suit the prior"
    detail = f"The prior denoises {unlike} of {len(x)} images worse than a plain blur does."
    if unlike <= _UNLIKE * len(x):
        return Finding(name, "ok", detail)
    if unlike < _FEWEST_UNLIKE:
        return Finding(name, "warn", f"{detail} That may be chance: name more images.")
    remedy = (
        "They are unlike the prior's data, so the prior may misjudge what is realistic here. "
        "Crop like that data, or run 'xaidiff train prior' on such images."
    )
    return Finding(name, "FAIL", f"{detail} {remedy}")
