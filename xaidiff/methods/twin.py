"""The sampler of the editing algorithm `diffusion`. It samples a change to add to a photo.

The aim is an image near the photo to which a classifier gives the *target* labels, those that the
user wants. The prior is a small unconditional diffusion model, with the denoiser D. If it simply
denoised a noisy photo, it would change details everywhere, and those errors would hide the change
that the classifier asked for. So each guided run has a twin: an unguided run on the same noise n.
The twin should give back the photo x, so its error is known. That error is added back:

    lost_detail = x - D(x + n)
    estimate    = D(x + n + edit) + lost_detail

`edit` is the change to the photo. While it is 0, the estimate is exactly the photo. The edit starts
at 0, and each step

1. moves it toward `estimate - x`, as a DDPM step does (Ho et al., 2020),
2. adds the guidance, a push along the classifier's gradient toward the target labels, and
3. shrinks it, so that the result stays close to the photo.

Where the edit is large, the lost detail belongs to something that is no longer there. Such a
region is called repainted, and its detail is not added back.

Images are batches on the -1..1 scale. A noise level, sigma, is a standard deviation on that scale.
The diffusion runs at the prior's size, and a `Zoom` carries the edit back to the photo's size. A
`Problem` holds the photo `x` and the user's options: the seed, the number of steps, a mask of
editable pixels, and the distance to keep small ("l1" or "l2"). `Models` holds the classifier and
the prior. `models.settings` holds constants that can be saved with a prior:

- `sigma_max` is the first noise level.
- `gain` is the total weight of the guidance, and `shrink` the total rate at which the edit decays.
- `reach` is the width, in pixels, of the blur over which the size of a change is averaged.
- `repaint` is the size of change above which a region counts as repainted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.images.batches import soft_step
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize
from xaidiff.images.zoom import Zoom, resize_and_quantise
from xaidiff.methods.guidance import Guidance
from xaidiff.methods.noise import noise_levels
from xaidiff.methods.problem import OnStep, Problem
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class TwinSamplerConfig:
    """The noise levels of the sampler, and how it keeps an edit small."""

    # The first noise level if the result need not resemble the photo. It hides the whole image.
    pure_noise_sigma: float = 80.0
    # The last noise level above 0.
    min_sigma: float = 0.1
    # Guidance stops at this noise level. Under it, guidance would only paint pixel patterns.
    unguided_sigma: float = 0.2
    # Noise above this level decides shapes, and noise below it decides texture.
    coarse_sigma: float = 0.8
    # With the L1 distance, a change under about this size is removed, on the -1..1 scale.
    faint_change: float = 0.05
    # The most steps of a run that remove faint changes. If every step of a long run removed them,
    # no edit could grow.
    max_removals: int = 20
    # The strength of an unsharp mask on inpainted regions, which weak noise leaves washed out.
    sharpening: float = 0.3
    # A pixel at the prior's size may change if the user's mask covers more than this share of it.
    mask_threshold: float = 0.25
    # The most pixels in one batch of the twin's passes through the denoiser.
    twin_batch_pixels: int = 16 * 64 * 64


TWIN_SAMPLER = TwinSamplerConfig()


@dataclass(frozen=True)
class Start:
    """The image and the options with which one diffusion begins.

    A mask has the shape (1, 1, side, side) at the prior's size, with values from 0 to 1. A number
    stands for a mask with that value everywhere.

    Attributes:
        name: The word by which a result from this start tells the user how it was made.
        photo: The image to edit, at the size of `Problem.x`.
        inpaint_mask: Where the prior draws freely. There, the photo's detail is not added back,
            and the edit is not shrunk.
        allowed_mask: Where the image may change.
        guidance_weight: A factor on the classifier's guidance.
        coarse_noise_scale: A factor on the noise above `coarse_sigma`, which decides shapes. With
            less of that noise, a small prior draws more usual shapes.
    """

    name: str
    photo: Tensor
    inpaint_mask: Tensor | float = 0.0
    allowed_mask: Tensor | float = 1.0
    guidance_weight: float = 1.0
    coarse_noise_scale: float = 1.0


class _TwinStep(NamedTuple):
    """The unguided twin at one noise level."""

    noisy_photos: Tensor  # x + n
    lost_detail: Tensor  # x - D(x + n)


class _Sampler:
    """Runs the diffusions from several starts, as one batch."""

    def __init__(self, models: Models, problem: Problem, starts: Sequence[Start]) -> None:
        self.models = models
        self.problem = problem
        self.settings = models.settings
        # A distance of None asks for an ablation, in which nothing keeps the result near the photo.
        self.stays_close = problem.distance is not None

        side = models.prior.size
        large_photos = torch.cat([start.photo for start in starts])
        self.photos = resize_and_quantise(large_photos, side)
        # A `Zoom` holds images at the photo's size (`large`) and at the prior's size (`small`).
        # `problem_zoom` holds `problem.x`, and `zoom` holds the starts' images.
        self.problem_zoom = problem.zoom(models)
        self.zoom: Zoom = replace(self.problem_zoom, large=large_photos, small=self.photos)

        self.inpaint_mask = self._stack_maps([start.inpaint_mask for start in starts])
        self.allowed_mask = self._stack_maps([start.allowed_mask for start in starts])
        self.guidance_weight = self._stack_maps([start.guidance_weight for start in starts])
        self.coarse_noise_scale = self._stack_maps([start.coarse_noise_scale for start in starts])
        if problem.mask is not None:
            is_free = resize(problem.mask, (side, side)) > TWIN_SAMPLER.mask_threshold
            self.allowed_mask = self.allowed_mask * is_free

        max_sigma = self.settings.sigma_max if self.stays_close else TWIN_SAMPLER.pure_noise_sigma
        self.sigmas = noise_levels(max_sigma, TWIN_SAMPLER.min_sigma, problem.steps)
        self.guidance = Guidance(models, problem, self.zoom, self.allowed_mask)

    def _stack_maps(self, values: Sequence[Tensor | float]) -> Tensor:
        """Turn one mask or number for each start into a batch of one-channel maps."""
        zeros = torch.zeros_like(self.photos[:1, :1])
        return torch.cat([zeros + value for value in values])

    def _noisy_photos(self) -> list[Tensor]:
        """Return x + n at each noise level, as a DDPM with a perfect denoiser would visit them."""
        photos = self.photos
        source = self.problem.noise(len(photos))  # seeded random numbers, a row for each start

        def draw_noise(sigma: float) -> Tensor:
            scale = self.coarse_noise_scale if sigma > TWIN_SAMPLER.coarse_sigma else 1
            return sigma * scale * source.normal(*photos.shape[1:])

        noise = draw_noise(self.sigmas[0])
        noisy_photos = []
        for sigma, next_sigma in pairwise(self.sigmas):
            noisy_photos.append(photos + noise)
            # n <- r n + sqrt(1 - r) next_sigma N(0, 1),   with r = (next_sigma / sigma)²
            ratio = (next_sigma / sigma) ** 2
            noise = ratio * noise + (1 - ratio) ** 0.5 * draw_noise(next_sigma)
        return noisy_photos

    def _run_twin(self) -> list[_TwinStep]:
        """Run the unguided twin. No step depends on another, so they share batches."""
        photos = self.photos
        noisy_photos = self._noisy_photos()
        sigmas = photos.new_tensor(self.sigmas[:-1]).repeat_interleave(len(photos))
        batch_size = max(1, TWIN_SAMPLER.twin_batch_pixels // photos[0, 0].numel())
        batches = zip(
            torch.cat(noisy_photos).split(batch_size), sigmas.split(batch_size), strict=True
        )
        estimates = torch.cat([self.models.prior.denoise(noisy, sigma) for noisy, sigma in batches])
        lost_details = photos - estimates.unflatten(0, (-1, len(photos)))
        return [_TwinStep(*pair) for pair in zip(noisy_photos, lost_details, strict=True)]

    def _estimate_and_push(
        self, twin: _TwinStep, edit: Tensor, repainted: Tensor, sigma: float
    ) -> tuple[Tensor, Tensor | None]:
        """Return the estimates of the clean images, and the guidance if this step has any."""
        photos = self.photos
        is_guided = sigma > TWIN_SAMPLER.unguided_sigma and bool(self.guidance_weight.any())
        with torch.set_grad_enabled(is_guided):
            # estimate = D(x + n + edit) + (1 - repainted) * lost_detail
            noisy = (twin.noisy_photos + edit).requires_grad_(is_guided)
            denoised = self.models.prior.denoise(noisy, photos.new_full((len(photos),), sigma))
            estimate = denoised + (1 - repainted) * twin.lost_detail
            estimate = estimate.clamp(-1, 1).where(self.allowed_mask > 0, photos)
            push = self.guidance.step(estimate, noisy) if is_guided else None
        if is_guided and self.stays_close:
            high_frequencies = estimate - blur(estimate, self.settings.reach)
            estimate += TWIN_SAMPLER.sharpening * self.inpaint_mask * high_frequencies
        return estimate, push

    def _share_to_keep(self, magnitude: Tensor, sigma: float, step: int) -> Tensor:
        """Return the factor, from 0 to 1 for each pixel, that shrinks the edit toward the photo.

        Args:
            magnitude: The edit's mean absolute value around each pixel.
            sigma: The step's noise level.
            step: The step's number, from 1.
        """
        steps = self.problem.steps
        # `pull` is the rate at which the edit decays toward the photo. It is lower under strong
        # guidance, whose edit would otherwise look muddy.
        pull = self.settings.shrink / self.guidance_weight.clamp(min=1) ** 2
        # `unmet` falls from 1 to 0 as the target labels are reached, and only then does the edit
        # decay:
        #   share = exp(-pull / steps * min(1, sigma) * (1 - unmet))
        share = (-pull / steps * min(1, sigma) * (1 - self.guidance.unmet)).exp()

        # The L1 distance asks for a sparse edit. So evenly spaced steps remove the changes that are
        # faint, or that lie outside `focus_mask`, the region where the guidance has pushed.
        is_removal_step = step * TWIN_SAMPLER.max_removals % steps < TWIN_SAMPLER.max_removals
        if self.problem.distance == "l1" and is_removal_step:
            # `soft_step(r)` is a soft version of `r > 1`.
            is_strong = soft_step(magnitude / TWIN_SAMPLER.faint_change)
            share = share * is_strong * self.guidance.focus_mask()
        return (share * self.allowed_mask).maximum(self.inpaint_mask)

    def sample(self, on_step: OnStep) -> Tensor:
        """Run all steps, and return the edited images at the size of `Problem.x`."""
        photos = self.photos
        steps = self.problem.steps
        edit = torch.zeros_like(photos)
        repainted = self.inpaint_mask
        previous_estimate = None
        schedule = zip(pairwise(self.sigmas), self._run_twin(), strict=True)
        for step, ((sigma, next_sigma), twin) in enumerate(schedule, 1):
            estimate, push = self._estimate_and_push(twin, edit, repainted, sigma)

            # With so few steps, a repainted region would come out blurred. So there the step is of
            # second order: it extrapolates the estimate by half of its latest change.
            extrapolated = estimate
            if previous_estimate is not None and next_sigma > 0:
                extrapolated = estimate + repainted * (estimate - previous_estimate) / 2
            previous_estimate = estimate

            # The DDPM step minus the twin's own step, so that the noise cancels:
            #   edit <- r edit + (1 - r) (estimate - x),   with r = (next_sigma / sigma)²
            edit = edit.lerp(extrapolated - photos, 1 - (next_sigma / sigma) ** 2)
            if push is not None:
                # edit <- edit + guidance_weight * gain / steps * sqrt(sigma) * push
                edit = edit + self.guidance_weight * self.settings.gain / steps * sigma**0.5 * push
            if self.stays_close:
                magnitude = blur(edit.abs().mean(1, keepdim=True), self.settings.reach)
                edit = edit * self._share_to_keep(magnitude, sigma, step)
                repainted = self.inpaint_mask.maximum(soft_step(magnitude / self.settings.repaint))
            on_step(step / steps, estimate[:1].detach())

        edited = (photos + edit).clamp(-1, 1).where(self.allowed_mask > 0, photos)
        if self.stays_close:
            return self.zoom.enlarge_final(edited)
        # This image need not resemble the photo, so it is enlarged without the photo's detail.
        return self.problem_zoom.enlarge_unrelated(edited)


def diffuse(models: Models, problem: Problem, starts: Sequence[Start], on_step: OnStep) -> Tensor:
    """Run one guided diffusion from each start, each on its own noise.

    After each step, `on_step` gets the share of the steps that are done, and the current estimate
    of the first start's clean image.

    Returns:
        A batch with one edited image for each start, at the size of `problem.x`. The images are
        not yet rounded to 8 bits.
    """
    return _Sampler(models, problem, starts).sample(on_step)
