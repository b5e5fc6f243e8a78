"""The method `paper`: the sampler of Vaeth et al., 2024 (arXiv:2410.20890), as published.

It draws a counterfactual, which is a realistic image near a photo that a classifier labels
differently. The prior, an unconditional diffusion model, runs as a DDPM (Ho et al., 2020) from pure
noise. Each step's mean is pushed toward the target label y, which the user asks for, and toward the
photo x. This is the paper's equation 13:

    mean' = mean + variance * nu(g)
    g = gradient, with respect to x_t, of   λ log p(y | x0) - distance(x0, x)

Here x0 is the prior's estimate of the clean image from the noisy x_t, and nu is Adam's update. λ
runs from 0 (stay close) to 1 (convince the classifier). The whole image is drawn anew for each λ,
so this is much slower than xaidiff's other methods, and runs only when a user asks for it.

Images have the shape (images, channels, height, width) and the scale -1..1. An explanation has one
image, and a benchmark may pass several, which are drawn independently. The diffusion runs at the
prior's size. A `Zoom` holds the photo at that size (`small`). It carries an edit back to the
photo's own size, either cheaply (`enlarge_draft`) or at full quality (`enlarge_final`).

`Models` holds the classifier and the prior. A `Problem` holds the photo, the target labels (its
`goal`) and the user's options. A `Solution` gives an image for each λ, which together are called a
path. `on_step` is a progress callback.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff.images.resizing import resize
from xaidiff.images.zoom import Zoom
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.methods.pruning import finish_image
from xaidiff.models.on_device import Models

# The linear schedule of Ho et al., 2020. Beta is the variance that one timestep adds.
TIMESTEPS = 1000
_FIRST_BETA = 1e-4
_LAST_BETA = 0.02

# A pixel at the prior's size may change if the user's mask of editable pixels covers more than this
# share of it.
_MASK_THRESHOLD = 0.25


class AdamDirection:
    """The function nu of equation 13: the update of Adam (Kingma and Ba, 2017) at step size 1.

    Call it with each step's gradient in turn. It has Adam's usual constants.
    """

    def __init__(self) -> None:
        self.first_moment: Tensor | float = 0.0
        self.second_moment: Tensor | float = 0.0
        self.steps = 0

    def __call__(self, gradient: Tensor) -> Tensor:
        self.steps += 1
        # m <- 0.9 m + 0.1 g,   v <- 0.999 v + 0.001 g²
        self.first_moment = 0.9 * self.first_moment + 0.1 * gradient
        self.second_moment = 0.999 * self.second_moment + 0.001 * gradient**2
        # nu = m̂ / (sqrt(v̂) + epsilon), where m̂ and v̂ are corrected for their start at 0
        first_corrected = self.first_moment / (1 - 0.9**self.steps)
        second_corrected = self.second_moment / (1 - 0.999**self.steps)
        return first_corrected / (second_corrected.sqrt() + 1e-8)


def alpha_bars(steps: int) -> list[float]:
    """Return ᾱ at each timestep that the sampler visits, noisiest first, and then 1 for no noise.

    ᾱ_t = prod(1 - β_s for s <= t) is the signal's share of the variance of x_t. The timesteps are
    spaced as the library diffusers spaces them, so 400 steps start from t = 798.
    """
    betas = torch.linspace(_FIRST_BETA, _LAST_BETA, TIMESTEPS, dtype=torch.float64)
    at_every_timestep = (1 - betas).cumprod(0)
    visited = at_every_timestep[:: TIMESTEPS // steps][:steps]
    return [*visited.flip(0).tolist(), 1.0]


def _distance(difference: Tensor, kind: str | None) -> Tensor:
    """Return each image's root mean square for "l2", mean absolute value for "l1", or else 0."""
    values = difference.flatten(1)
    if kind == "l2":
        return (values.square().mean(1) + 1e-12).sqrt()
    if kind == "l1":
        return values.abs().mean(1)
    return 0 * values.abs().mean(1)  # Autograd needs a graph, even where this is the only term.


@dataclass(frozen=True)
class _Sampler:
    """The guided DDPM for one problem."""

    models: Models
    problem: Problem
    on_step: OnStep
    zoom: Zoom
    goal: Goal  # The target labels, and the other labels whose predictions should not change.
    may_change: Tensor  # True for the pixels, at the prior's size, that the user allows to change.

    def _estimate_and_gradient(
        self, x_t: Tensor, alpha_bar: float, lam: float
    ) -> tuple[Tensor, Tensor]:
        """Return x0, the estimate of the clean image, and the gradient g of equation 13."""
        photo = self.zoom.small
        # The prior takes image + sigma * noise. That is x_t / sqrt(ᾱ), with sigma² = 1 / ᾱ - 1.
        sigma = photo.new_full((len(photo),), (1 / alpha_bar - 1) ** 0.5)
        with torch.enable_grad():
            estimate = self.models.prior.denoise(x_t.requires_grad_() / alpha_bar**0.5, sigma)
            estimate = estimate.clamp(-1, 1).where(self.may_change, photo)
            # λ log p(y | x0) - distance(x0, x). Both terms are means, as in the authors' settings.
            objective = -_distance(estimate - photo, self.problem.distance)
            if lam:
                # `guiding_log_odds` runs a faster copy of the classifier.
                log_odds = self.models.classifier.guiding_log_odds(
                    self.zoom.enlarge_draft(estimate)
                )
                objective = objective + lam * self.goal.log_probability(log_odds)
            (g,) = torch.autograd.grad(objective.sum(), x_t)
        return estimate.detach(), g

    def sample(self, lam: float) -> Tensor:
        """Run the diffusion, and return its result as an 8-bit image at the photo's size."""
        problem = self.problem
        shape = self.zoom.small.shape[1:]
        noise = problem.noise(len(problem.x))
        nu = AdamDirection()
        x_t = noise.normal(*shape)
        for step, (alpha_bar, next_alpha_bar) in enumerate(pairwise(alpha_bars(problem.steps)), 1):
            estimate, g = self._estimate_and_gradient(x_t, alpha_bar, lam)
            x_t = x_t.detach()

            # The DDPM posterior, with ᾱ' for the next and less noisy timestep, and β = 1 - ᾱ / ᾱ':
            #   mean = (sqrt(ᾱ') β x0 + sqrt(1 - β) (1 - ᾱ') x_t) / (1 - ᾱ)
            #   variance = β (1 - ᾱ') / (1 - ᾱ)
            beta = 1 - alpha_bar / next_alpha_bar
            estimate_weight = next_alpha_bar**0.5 * beta
            x_t_weight = (1 - beta) ** 0.5 * (1 - next_alpha_bar)
            mean = (estimate_weight * estimate + x_t_weight * x_t) / (1 - alpha_bar)
            variance = beta * (1 - next_alpha_bar) / (1 - alpha_bar)

            # Equation 13: the next x_t is drawn from N(mean + variance * nu(g), variance).
            x_t = mean + variance * nu(g) + variance**0.5 * noise.normal(*shape)
            self.on_step(step / problem.steps, estimate)
        # Each image is enlarged alone, since the photo's sharpness decides how much detail it gets.
        enlarged = [
            replace(self.zoom, large=large[None], small=small[None]).enlarge_final(z[None])
            for large, small, z in zip(self.zoom.large, self.zoom.small, x_t, strict=True)
        ]
        # Finishing denoises the changed pixels lightly, applies the mask, and rounds to 8 bits.
        return finish_image(self.models, problem, torch.cat(enlarged))


def paper_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Return a solution that runs a whole diffusion for each λ, always on the same noise."""
    zoom = problem.zoom(models)
    if problem.mask is None:
        mask = torch.ones_like(zoom.small)
    else:
        mask = resize(problem.mask, (models.prior.size, models.prior.size))
    sampler = _Sampler(
        models=models,
        problem=problem,
        on_step=on_step,
        zoom=zoom,
        # Both terms are +1 for a label that should be "yes", -1 for "no", and otherwise 0. `held`
        # covers the labels outside the target whose predictions should not change.
        goal=Goal(problem.goal.signs + problem.held, problem.goal.multilabel),
        may_change=mask > _MASK_THRESHOLD,
    )
    return Solution("paper", sampler.sample)
