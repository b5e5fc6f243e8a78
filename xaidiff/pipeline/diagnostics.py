"""What stands in the way of an explanation, and what a result says of it in its notes."""

import torch
from torch import Tensor

from xaidiff.classifier import probes
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.methods.editor import asked_signs
from xaidiff.methods.goal import Goal
from xaidiff.models.bundle import Bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.pipeline.checks import FAR_UNLIKE, check_gradient, check_variation
from xaidiff.utils.words import note

_LARGEST_ZOOM = 4  # beyond it, a prior draws shapes that are too coarse for the image


def against_diffusion(bundle: Bundle) -> str:
    """Why the prior cannot draw this classifier's counterfactuals, if it cannot."""
    if isinstance(bundle.denoiser, NoPrior):
        return "it has no prior"
    if not bundle.classifier.differentiable:
        return "it has no gradient to guide a diffusion"
    if (side := max(bundle.image_size)) > _LARGEST_ZOOM * bundle.denoiser.size:
        return f"a prior of {bundle.denoiser.size} pixels cannot draw on images of {side}"
    return ""


def require_a_way(models: Models, bundle: Bundle, x: Tensor, settings: Settings) -> None:
    """Refuse at once what no method could do, for a picture whose features are not used."""
    cause, x = against_diffusion(bundle), x[None].to(models.device)
    if settings.method == "features":
        raise InputError("The features method needs a face, and none was found in this picture.")
    if settings.method not in ("fast", "editor"):
        if cause:
            raise InputError(
                f"The {settings.method} method cannot explain this model: {cause}. Use the fast "
                "method, after 'xaidiff fit'."
            )
        return
    goal = Goal.of([settings.target], models.classifier).to(models.device)
    if asked_signs(models, goal, x) is not None:
        return
    if cause or settings.method == "editor":
        stale = " (its editor was fitted to other weights)" * bundle.own_editor
        lacking = "for this target" if bundle.editor else f"yet{stale}"
        raise InputError(
            f"This model has no editor {lacking}{cause and f', and {cause}'}. Run 'xaidiff fit' or "
            "Explainer.fit on a folder of such images first."
        )


def first_use(models: Models) -> tuple[list[str], Tensor]:
    """What the checks object to in the classifier alone, and its margins for the probes."""
    x = probes(models.prior.channels, (models.prior.size,) * 2).to(models.device)
    margins = models.classifier.log_odds(x).cpu()
    gradient = check_gradient(models.classifier, x[-1:])  # one image with a gradient will do
    gradient = gradient if gradient.passed else check_gradient(models.classifier, x)
    return [] if gradient.passed else [gradient.detail], margins


def objections(
    models: Models, probed: tuple[list[str], Tensor], images: Tensor, ask_prior: bool
) -> list[str]:
    """For one image, followed by its counterfactuals. `probed` is from `first_use`."""
    notes, margins = list(probed[0]), torch.cat([probed[1], models.log_odds(images).cpu()])
    if not (varied := check_variation(margins, models.classifier.multilabel, False)).passed:
        notes.append(varied.detail)
    if isinstance(models.prior, NoPrior):  # a face was explained, and the face priors measured it
        return notes
    if models.prior.is_brief:
        notes.append(note("brief_prior"))
    elif ask_prior and models.prior.error_against_blur(images[:1].to(models.device)) > FAR_UNLIKE:
        notes.append(note("unlike_prior"))
    return notes
