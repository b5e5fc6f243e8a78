"""Deciding whether an explanation is possible, and which warnings to show the user with it.

An explanation shows a *counterfactual*: an edit of the photo to which the classifier gives the
*target*, the label that the user wants. One of three *methods* draws it:

- "features" uses named edits of a face, such as a smile. This needs a face in the picture.
- "editor" uses an *editor*, a network that `xaidiff fit` has trained for this classifier and this
  label.
- "diffusion" uses guided diffusion. This needs the classifier's gradient, and a *prior*: a
  diffusion model of such images.

A *bundle* holds the classifier and whichever of these networks it has. Its `denoiser` is the prior,
or the placeholder `NoPrior`. `Models` is a bundle's networks on one device, and
`placement.run(work)` calls `work` with those `Models`. The functions here tell the user what is
missing before any long work starts. `ModelWarnings` finds the lesser problems, which allow a result
but should be mentioned with it.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.classifier import probe_images
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.methods.editor import editor_request_signs
from xaidiff.methods.goal import Goal
from xaidiff.models.bundle import Bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.pipeline.checks import check_gradient, check_variation
from xaidiff.pipeline.placement import Placement
from xaidiff.utils.words import note


@dataclass(frozen=True)
class PriorFitConfig:
    """How badly a prior may suit the images."""

    # Images may be this many times as wide as the prior's. On wider images, the shapes that the
    # prior draws are too coarse.
    max_scale: int = 4
    # An image gets a warning if the prior's denoising error is this many times a plain blur's. The
    # ratio is above 1 for one ordinary face in twenty, and above this value for none of 600
    # validation faces.
    max_error_ratio: float = 1.3


PRIOR_FIT = PriorFitConfig()


def diffusion_obstacle(bundle: Bundle) -> str:
    """Return why guided diffusion cannot explain this classifier, or "" if it can."""
    if isinstance(bundle.denoiser, NoPrior):
        return "it has no prior"
    if not bundle.classifier.differentiable:
        return "it has no gradient to guide a diffusion"
    side = max(bundle.image_size)
    if side > PRIOR_FIT.max_scale * bundle.denoiser.size:
        return f"a prior of {bundle.denoiser.size} pixels cannot draw on images of {side}"
    return ""


def require_method_without_face(
    models: Models, bundle: Bundle, x: Tensor, settings: Settings
) -> None:
    """Raise an `InputError` unless the chosen method can work on `x` without editing a face.

    `x` is one image, of shape (channels, height, width). The default method, "fast", takes the
    editor if the editor has learned the target's labels, and otherwise diffusion.
    """
    method = settings.method
    obstacle = diffusion_obstacle(bundle)
    if method == "features":
        raise InputError("The features method needs a face, and none was found in this picture.")
    if method not in ("fast", "editor"):
        if obstacle:
            raise InputError(
                f"The {method} method cannot explain this model: {obstacle}. Use the fast "
                "method, after 'xaidiff fit'."
            )
        return

    # A `Goal` is the target as a tensor. `editor_request_signs` is None if there is no editor, or
    # if the editor has not learned the labels.
    goal = Goal.from_targets([settings.target], models.classifier).to(models.device)
    editor_knows_target = editor_request_signs(models, goal, x[None].to(models.device)) is not None
    if editor_knows_target or (method == "fast" and not obstacle):
        return

    # `own_editor` says that the bundle's editor came from the user, and not with xaidiff.
    if bundle.editor:
        problem = "This model has no editor for this target"
    elif bundle.own_editor:
        # The user has trained an editor, but it was dropped since it belongs to another classifier.
        problem = "This model has no editor yet (its editor was fitted to other weights)"
    else:
        problem = "This model has no editor yet"
    if obstacle:
        problem += f", and {obstacle}"
    raise InputError(
        f"{problem}. Run 'xaidiff fit' or Explainer.fit on a folder of such images first."
    )


class _Trial(NamedTuple):
    """How the classifier behaved on a few fixed, synthetic images."""

    warnings: list[str]
    log_odds: Tensor  # of shape (images, labels)


class ModelWarnings:
    """Finds the warnings about one bundle. It tries the classifier once, and keeps the outcome."""

    def __init__(self) -> None:
        self._trial: _Trial | None = None

    def try_classifier(self, placement: Placement) -> _Trial:
        """Run the classifier forward and backward, unless that was done already.

        Raises:
            InputError: If its backward pass fails.
        """
        if self._trial is None:
            self._trial = placement.run(_try_classifier)
        return self._trial

    def for_images(self, placement: Placement, images: Tensor, check_prior: bool) -> list[str]:
        """Return the warnings for one explanation.

        Args:
            placement: The bundle's networks on their device.
            images: The original image, followed by its counterfactuals.
            check_prior: Whether to test that the original resembles the prior's training data.
        """
        trial = self.try_classifier(placement)
        warnings = placement.run(functools.partial(_warnings, trial, images, check_prior))
        if placement.bundle.own_editor and not placement.bundle.editor:
            warnings.append(note("stale_editor"))  # the user's editor is for another classifier
        if placement.note:
            warnings.append(placement.note)  # the device failed, and the CPU took over
        return warnings


def _try_classifier(models: Models) -> _Trial:
    size = (models.prior.size, models.prior.size)
    x = probe_images(models.prior.channels, size).to(models.device)
    log_odds = models.classifier.log_odds(x).cpu()
    # One image with a gradient is enough, so the whole batch is tried only if the last has none.
    # A check returns a finding: whether it `passed`, and a message (`detail`).
    finding = check_gradient(models.classifier, x[-1:])
    if not finding.passed:
        finding = check_gradient(models.classifier, x)
    return _Trial([] if finding.passed else [finding.detail], log_odds)


def _warnings(trial: _Trial, images: Tensor, check_prior: bool, models: Models) -> list[str]:
    # `note(key)` below returns the text of a warning, from `utils/words.json`.
    warnings = list(trial.warnings)
    log_odds = torch.cat([trial.log_odds, models.log_odds(images).cpu()])
    # Check that the answer depends on the image. `realistic=False` makes the check lenient, since
    # synthetic images may well all get one answer.
    variation = check_variation(models.classifier, log_odds, realistic=False)
    if not variation.passed:
        warnings.append(variation.detail)

    prior = models.prior
    if isinstance(prior, NoPrior):
        return warnings  # a face was edited, and xaidiff's own face prior measured its realism
    if prior.is_undertrained:
        warnings.append(note("brief_prior"))  # it has been trained on too few images
    elif check_prior:
        error_ratio = prior.error_against_blur(images[:1].to(models.device))
        if error_ratio > PRIOR_FIT.max_error_ratio:
            warnings.append(note("unlike_prior"))
    return warnings
