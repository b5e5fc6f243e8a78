"""Erasing what speaks against the target label, so that a diffusion model can inpaint the gap.

A classifier's gradient is good at drawing a thing and bad at removing one: it bends the thing, and
a ghost stays. So the method `diffusion` also tries a start in which the thing is already gone:

1. The prior, an unconditional diffusion model, denoises the photo as if it were under very strong
   noise. That gives the fill: a vague picture with the photo's layout and no small things.
2. Integrated gradients find the pixels whose replacement by the fill helps the target most.
3. The region of those pixels is replaced. Steps 2 and 3 repeat, and the region grows, until the
   classifier gives the target or the region would be too large.

Images have the shape (1, channels, height, width) and the scale -1..1. The search runs at the
prior's size, and a `Zoom` carries its images to the classifier's size. A region is a soft mask with
one channel, from 0 to 1.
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
    # The noise level for the fill, for each pixel of the image's side. It hides all but the layout.
    fill_sigma: float = 0.5
    # A pixel is erased if its attribution is over this share of the largest.
    peak_share: float = 0.3
    # The sigma of the blurs that smooth and widen the region, as a share of the image's side.
    blur_sigma: float = 1 / 28
    # The largest region, as a share of the image's area.
    max_area: float = 0.45
    # The share of the way to the decision boundary, in log-odds, that erasing alone must go.
    min_progress: float = 0.5
    # A pixel beside the region that differs this much from the fill is left over from the thing.
    leftover_contrast: float = 0.9
    # A pixel is beside the region if a blur of twice `blur_sigma` gives it this much of the region.
    leftover_nearness: float = 0.1
    # A pixel outside the region is on its rim if a blur of `blur_sigma` gives it this much.
    rim_nearness: float = 0.2
    # The `gain` of `_soft_dilate` for the pixels with a high attribution.
    peak_dilation: float = 10.0
    # The `gain` of `_soft_dilate` for the leftovers.
    leftover_dilation: float = 6.0
    # A factor on the blurred region, which gives the wider mask in which the diffusion may work.
    margin_dilation: float = 4.0
    # The weight of the classifier's guidance while inpainting. More would spoil the erasing.
    guidance_weight: float = 0.4
    # A factor on the noise that decides shapes. With less of it, a small prior draws usual shapes.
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
    """Extend a region over the rest of the erased thing, which the classifier could do without."""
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
        name="repaint",
        photo=zoom.enlarge_final(photo.lerp(fill, region)),
        inpaint_mask=region,
        allowed_mask=region.maximum(margin),
        guidance_weight=ERASING.guidance_weight,
        coarse_noise_scale=ERASING.coarse_noise_scale,
    )
