"""Erasing what speaks against the target label, so that a diffusion model can inpaint the gap.

`diffusion.py` edits a photo until a classifier gives it the *target*, or *goal*: the labels that
the user wants. It steers a diffusion model with the classifier's gradient, which is called
guidance. That gradient is good at drawing an object and bad at removing one: it distorts the
object, and a faint trace stays. `diffusion.py` samples several times, so one of its runs gets a
`Start` (its first image, and its options) in which the object is already gone:

1. The prior, an unconditional diffusion model, denoises the photo as if it were under very strong
   noise. That gives the fill: a vague picture with the photo's layout and no small things.
2. Integrated gradients find the pixels whose replacement by the fill helps the target most.
3. The region of those pixels is replaced. Steps 2 and 3 repeat, and the region grows, until the
   classifier gives the target or the region would be too large.

Images have the shape (1, channels, height, width) and the scale -1..1. `Models` holds the
classifier and the prior, and a `Problem` holds the photo `x` and the goal. The erasing runs at the
prior's resolution. A `Zoom` holds the photo at that resolution (`small`), and carries an edit to
the classifier's resolution, either cheaply (`enlarge_draft`) or at full quality (`enlarge_final`).
A region is a soft mask with one channel, from 0 to 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import per_image
from xaidiff.images.blur import blur
from xaidiff.methods.problem import Problem
from xaidiff.methods.twin import Start
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class ErasingConfig:
    """How the erased region is found, and how it is inpainted."""

    # The most times that the region grows.
    rounds: int = 5
    # The number of gradients that integrated gradients averages.
    path_points: int = 4
    # The noise level for the fill is this number times the image's side in pixels. Such noise hides
    # all but the layout.
    fill_sigma: float = 0.5
    # A pixel is erased if its attribution is over this share of the largest.
    peak_share: float = 0.3
    # The sigma of the blurs that smooth and widen the region, as a share of the image's side.
    blur_sigma: float = 1 / 28
    # The largest region, as a share of the image's area.
    max_area: float = 0.45
    # Erasing alone must move the log-odds by this share of their distance from the decision
    # boundary.
    min_progress: float = 0.5
    # A pixel beside the region that differs this much from the fill is a leftover of the object.
    leftover_contrast: float = 0.9
    # A pixel is beside the region if the region's mask, blurred by twice `blur_sigma`, exceeds
    # this.
    leftover_nearness: float = 0.1
    # A pixel outside the region is on its rim if the mask, blurred by `blur_sigma`, exceeds this.
    rim_nearness: float = 0.2
    # The `gain` of `_soft_dilate` for the pixels with a high attribution.
    peak_dilation: float = 10.0
    # The `gain` of `_soft_dilate` for the leftovers.
    leftover_dilation: float = 6.0
    # A factor on the blurred region, which gives the wider mask in which the diffusion may work.
    margin_dilation: float = 4.0
    # The weight of the classifier's guidance while inpainting. More would spoil the erasing.
    guidance_weight: float = 0.4
    # A factor on the noise of the diffusion's early, noisiest steps, which decide shapes. With less
    # of that noise, a small prior draws more usual shapes.
    coarse_noise_scale: float = 0.5


ERASING = ErasingConfig()


def _soft_dilate(mask: Tensor, sigma: float, gain: float) -> Tensor:
    """Widen a mask and soften its edge. A larger gain widens it further."""
    return (gain * blur(mask, sigma) - 0.5).clamp(0, 1)


def _erasure_gains(log_odds: Callable[[Tensor], Tensor], image: Tensor, fill: Tensor) -> Tensor:
    """Return a map of how much the log-odds gain by replacing each pixel with the fill's.

    This is integrated gradients (Sundararajan et al., 2017), up to a constant factor. A pixel whose
    replacement would lose log-odds gets 0.
    """
    # gain = sum over the midpoints t of   d/de log_odds(image + (t + e) (fill - image)) at e = 0,
    # where e has one value for each pixel
    midpoints = (torch.arange(ERASING.path_points, device=image.device) + 0.5) / ERASING.path_points
    with torch.enable_grad():
        erasure = torch.zeros_like(image[:, :1]).requires_grad_()
        path = image + (per_image(midpoints) + erasure) * (fill - image)
        (gains,) = torch.autograd.grad(log_odds(path).sum(), erasure)
    return gains.clamp(min=0)


def _match_colour(fill: Tensor, photo: Tensor, region: Tensor, sigma: float) -> Tensor:
    """Shift each channel of the fill by its median difference from the photo around the region."""
    rim = (region < 0.5) & (blur(region, sigma) > ERASING.rim_nearness)
    differences = (photo - fill).masked_fill(~rim, torch.nan).flatten(2)
    # Apple's GPUs have no `nanmedian`.
    shift = differences.cpu().nanmedian(2).values.nan_to_num()[..., None, None]
    return (fill + shift.to(photo.device)).clamp(-1, 1)


def _with_leftovers(region: Tensor, photo: Tensor, fill: Tensor, sigma: float) -> Tensor:
    """Extend a region over the rest of the erased object, which the attribution has missed."""
    stands_out = (photo - fill).abs().amax(1, keepdim=True) > ERASING.leftover_contrast
    is_beside = blur(region, 2 * sigma) > ERASING.leftover_nearness
    leftovers = (stands_out & is_beside).float()
    return region.maximum(_soft_dilate(leftovers, sigma, ERASING.leftover_dilation))


def erased_start(models: Models, problem: Problem) -> Start | None:
    """Return a diffusion's start in which the evidence against `problem.goal` is erased.

    The result is None if erasing does not bring the classifier near enough to the goal.
    """
    zoom = problem.zoom(models)
    photo = zoom.small
    side = models.prior.size
    sigma = ERASING.blur_sigma * side

    def goal_log_odds(images: Tensor) -> Tensor:
        # The log-odds of the goal's least satisfied label, from a faster copy of the classifier.
        return problem.goal.weakest(models.classifier.guiding_log_odds(zoom.enlarge_draft(images)))

    initial_log_odds = problem.goal_log_odds(models, problem.x)
    vague = models.prior.denoise(photo, photo.new_full((1,), ERASING.fill_sigma * side))
    vague = vague.clamp(-1, 1)

    region = torch.zeros_like(photo[:, :1])
    fill = vague
    log_odds = initial_log_odds
    for _ in range(ERASING.rounds):
        gains = blur(_erasure_gains(goal_log_odds, photo.lerp(fill, region), fill), sigma)
        peaks = (gains > ERASING.peak_share * gains.max()).float()
        grown_region = region.maximum(_soft_dilate(peaks, sigma, ERASING.peak_dilation))
        if grown_region.mean() > ERASING.max_area:
            break
        region = grown_region
        fill = _match_colour(vague, photo, region, sigma)
        log_odds = float(goal_log_odds(photo.lerp(fill, region)))
        if log_odds >= 0:
            break
    # The initial log-odds are negative, and the decision boundary is at 0.
    if log_odds <= (1 - ERASING.min_progress) * initial_log_odds:
        return None

    region = _with_leftovers(region, photo, fill, sigma)
    # The diffusion may also change a margin around the region, to tidy what the erasing missed.
    margin = (ERASING.margin_dilation * blur(region, sigma)).clamp(max=1)
    return Start(
        name="repaint",  # what the result tells the user about how it was made
        photo=zoom.enlarge_final(photo.lerp(fill, region)),
        inpaint_mask=region,  # where the prior draws freely
        allowed_mask=region.maximum(margin),  # where pixels may change at all
        guidance_weight=ERASING.guidance_weight,
        coarse_noise_scale=ERASING.coarse_noise_scale,
    )
