"""The verdict: whether an edit changes a label robustly, or only fools the classifier.

xaidiff edits a photo until a classifier labels it differently. A real change, such as an added
smile, keeps its label when the image is slightly perturbed. An adversarial pixel pattern does not.
So an edited image that has got its new label is put through five checks, which the editing
algorithms never see: a blur, a small rotation each way, noise that is then denoised, and JPEG
compression. This module makes those perturbed images, and has the rule that turns the measurements
into a `Verdict`. `scorer.py` takes the measurements.

The rule also reads the *fidelity*, which is the image's negative ELBO under a diffusion model, in
bits per dimension. Lower is more realistic, and noise raises this number. The verdict does not
judge whether an image looks right.

Images have the shape (1, channels, height, width) and the scale -1..1. A grey level is 1/255 of
that range.
"""

import io
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.images.blur import blur
from xaidiff.images.pixels import VISIBLE_CHANGE, luma, to_image, to_tensor
from xaidiff.models.on_device import Models
from xaidiff.results import CHECKS, Verdict
from xaidiff.utils.words import WORDS


@dataclass(frozen=True)
class VerdictConfig:
    """The strength of the checks, and the thresholds of the verdict."""

    # The quality of the JPEG check, from 1 to 100.
    jpeg_quality: int = 40
    # The sigma of the blur check, in pixels.
    blur_sigma: float = 0.8
    # In pixels. A narrower image gets less blur, or real images would fail the check too.
    full_blur_side: int = 64
    # The cosine and the sine of the rotation by 5°, each times 0.92 so that no corner is empty.
    rotation_cos: float = 0.9165
    rotation_sin: float = 0.0802
    # The standard deviation of the noise that is added and then denoised, on the -1..1 scale.
    noise_sigma: float = 0.1

    # A change that survives this many checks is robust.
    genuine_from: int = 4
    # A change that survives fewer checks, but at least this many, is fragile. A real but subtle
    # change can be fragile too.
    fragile_from: int = 2
    # The rise in fidelity that is allowed for each grey level of mean change, in bits/dim.
    # Adversarial attacks cost over 0.5 for each grey level, and real edits under 0.15.
    rise_per_level: float = 0.25
    # A further rise that is allowed for a change of any size, in bits/dim.
    free_rise: float = 0.05
    # An edit counts as invisible if its mean change is under this many grey levels, and no pixel
    # changes by `VISIBLE_CHANGE` grey levels.
    faint_change: float = 1.0


VERDICT = VerdictConfig()


def _rotations(x: Tensor) -> Tensor:
    """Return a batch of the image rotated one way and the other."""
    cos = VERDICT.rotation_cos
    sines = (VERDICT.rotation_sin, -VERDICT.rotation_sin)
    matrices = x.new_tensor([[[cos, -sin, 0], [sin, cos, 0]] for sin in sines])
    grid = F.affine_grid(matrices, [2, *x.shape[1:]], align_corners=False)
    return F.grid_sample(x.expand(2, -1, -1, -1), grid, align_corners=False)


def perturbed_views(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """Return the images of four checks: blurred, rotated each way, and noised then denoised.

    Args:
        models: The networks. Only `denoise_fine` is used, which removes weak noise with a small
            denoiser, or else with the diffusion model (`models.prior`).
        x: The image, with as many channels as that denoiser takes.
        noise: Standard normal noise of the same shape.
    """
    rotated = _rotations(x)
    noisy = x + VERDICT.noise_sigma * noise
    denoised = models.denoise_fine(noisy, x.new_full((1,), VERDICT.noise_sigma))
    blur_scale = min(1, x.shape[-1] / VERDICT.full_blur_side) ** 0.5
    blurred = blur(x, VERDICT.blur_sigma * blur_scale)
    return torch.cat([blurred, rotated, denoised]).clamp(-1, 1)


def perturbed_views_any_channels(models: Models, x: Tensor, noise: Tensor) -> Tensor:
    """Return `perturbed_views`, even of a grey image when the denoiser takes colour images.

    The noise has the denoiser's channels, and the result has those of `x`.
    """
    views = perturbed_views(models, x.expand(-1, models.prior.channels, -1, -1), noise)
    return luma(views) if x.shape[1] == 1 else views


def jpeg_compress(x: Tensor) -> Tensor:
    """Return the image of the fifth check: `x` after JPEG compression."""
    buffer = io.BytesIO()
    to_image(x[0]).save(buffer, "JPEG", quality=VERDICT.jpeg_quality)
    return to_tensor(Image.open(buffer))[None].to(x.device)


def make_verdict(
    kind: str, *, template: str = "why", survived: int | None = None, **values: str
) -> Verdict:
    """Build a verdict, with its sentence for the user.

    Args:
        kind: The verdict's kind, which is a key of `WORDS["verdicts"]`. That dict holds the title
            and the sentences that the user is shown for each kind.
        template: Which of that kind's sentences to use. "why" gives the usual reason.
        survived: The number of checks that the label survived, if they were run.
        **values: The texts for the sentence's other placeholders.
    """
    words = WORDS["verdicts"][kind]
    sentence = words[template].format(survived=survived, checks=CHECKS, **values)
    return Verdict(
        genuine=kind == "genuine",
        reason=f"{words['title']}: {sentence}",
        kind=kind,
        survived=survived,
    )


class ChangeMeasurements(NamedTuple):
    """What was measured of an edit that has got its new label.

    Attributes:
        survived: The number of checks in which the label stayed.
        fidelity_rise: How much less realistic the edit made the image, in bits per dimension.
        mean_change: The mean absolute change of the pixels, in grey levels.
        max_change: Their largest absolute change, in grey levels.
        is_too_far: Whether the image is about as far from the unedited image as an unrelated one.
        is_visible_shape: Whether the change is smooth and strong enough to be seen as a thing.
    """

    survived: int
    fidelity_rise: float
    mean_change: float
    max_change: float
    is_too_far: bool = False
    is_visible_shape: bool = False


def verdict_on_change(change: ChangeMeasurements) -> Verdict:
    """Decide whether an edit is "too_far", "fools" the classifier, is "fragile" or "genuine"."""
    survived = change.survived
    if change.is_too_far:
        return make_verdict("too_far", survived=survived)
    if survived < VERDICT.fragile_from:
        return make_verdict("fools", survived=survived)

    # A change that costs much realism for its size is noise, unless it forms a visible shape. An
    # object that the diffusion model has never seen, such as a half-transparent ball, also has a
    # poor fidelity, but it is not noise.
    allowed_rise = VERDICT.free_rise + VERDICT.rise_per_level * change.mean_change
    if change.fidelity_rise > allowed_rise and not change.is_visible_shape:
        return make_verdict(
            "fools",
            template="why_rise",
            survived=survived,
            rise=f"{change.fidelity_rise:.2f}",
            moved=f"{change.mean_change:.1f}",
        )
    is_invisible = change.mean_change < VERDICT.faint_change and change.max_change < VISIBLE_CHANGE
    if is_invisible:
        return make_verdict(
            "fools", template="why_faint", survived=survived, boldest=f"{change.max_change:.0f}"
        )
    kind = "genuine" if survived >= VERDICT.genuine_from else "fragile"
    return make_verdict(kind, survived=survived)
