"""Classifier guidance: the direction in which a diffusion should push a noisy image.

The sampler in `twin.py` edits a photo with the prior, an unconditional diffusion model. At each
step it asks `Guidance` how to move the noisy image so that the classifier gives the *target*
labels, which are those that the user wants. The move must also keep the answers of the *held*
labels, which are yes/no labels outside the target.

A classifier's raw gradient is mostly an adversarial pixel pattern. Three things make it a
meaningful direction:

1. The classifier sees the prior's estimate of the clean image, and not the noisy image.
2. Its log-odds are averaged over shifted and noisy views of that estimate.
3. The gradient is passed back through the prior's denoiser. That keeps the directions along which
   images stay realistic, and removes the others.

Images are batches of shape (images, channels, height, width) on the -1..1 scale, at the prior's
size. A `Zoom` holds the start images at that size (`small`), and its `enlarge_draft` carries an
edit to the classifier's size, differentiably. `Models` holds the classifier and the prior.
`models.settings` holds the sampler's constants, which can be saved with a prior.

A `Problem` holds the photo `x`, and the wanted answers as signs: +1 for yes, -1 for no, and
otherwise 0. `goal.signs` has the signs of the target labels, `goal.named` is true for those labels,
and `held` has the signs of the held labels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import normalise_l2, per_image, soft_step
from xaidiff.images.blur import blur
from xaidiff.images.zoom import Zoom
from xaidiff.methods.noise import Noise
from xaidiff.methods.problem import Problem
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class GuidanceConfig:
    """The views that the classifier sees, and how long each label is pushed."""

    # The number of random views of each image.
    views: int = 4
    # The largest shift of a view, as a share of the image's shorter side.
    max_shift: float = 3 / 64
    # The standard deviation of a view's pixel noise, on the -1..1 scale.
    view_noise: float = 0.03
    # A held label may lose this many log-odds. If c is the size of its log-odds on the photo, it is
    # pushed to min(c - held_slack, held_log_odds).
    held_slack: float = 2.0
    # The log-odds that are enough for any held label.
    held_log_odds: float = 1.0
    # A label's weight falls from 1 to 0 as the label passes its wanted log-odds. Under this weight,
    # the label is satisfied and no gradient is computed.
    min_weight: float = 0.05
    # The gradients' sizes at each pixel are blurred, and summed over the steps into a map. This is
    # the sigma of that blur, in multiples of `settings.reach`. The reach is the width, in pixels,
    # over which the sampler averages the size of a change.
    focus_blur: float = 1.5
    # An edit stays where that map has about this share of its peak, or more.
    focus_threshold: float = 0.15


GUIDANCE = GuidanceConfig()


def random_views(x: Tensor, noise: Noise, may_flip: bool) -> Tensor:
    """Return shifted and noisy views of each image, so that no pixel pattern works in them all.

    Args:
        x: A batch of images.
        noise: The source of random numbers, with one row for each image.
        may_flip: Whether every second view is also flipped horizontally.

    Returns:
        One batch, with the first image's `GUIDANCE.views` views first.
    """
    count, channels, height, width = x.shape
    max_shift = max(1, round(GUIDANCE.max_shift * min(height, width)))
    shifts = (noise.uniform(GUIDANCE.views, 2, 1) * (2 * max_shift + 1)).long() - max_shift
    row_shifts, column_shifts = shifts.unbind(2)

    # Each view reads these rows and columns of its image. Clamping repeats the border's pixels.
    rows = (torch.arange(height, device=x.device) + row_shifts).clamp(0, height - 1)
    columns = (torch.arange(width, device=x.device) + column_shifts).clamp(0, width - 1)
    if may_flip:
        columns[:, 1::2] = columns[:, 1::2].flip(-1)
    pixel_indices = (rows[..., None] * width + columns[..., None, :]).view(count, 1, -1)
    views = x.flatten(2).gather(2, pixel_indices.expand(-1, channels, -1))
    views = views.view(count, channels, GUIDANCE.views, height, width).transpose(1, 2)

    pixel_noise = GUIDANCE.view_noise * noise.normal(GUIDANCE.views, channels, height, width)
    return (views + pixel_noise).flatten(0, 1)


class Guidance:
    """The classifier's guidance over one run of the sampler, for a batch of images.

    Attributes:
        unmet: For each image, how far its weakest target label was from the wanted log-odds at
            the latest step, from 0 (well past them) to 1 (far short). Its shape is
            (images, 1, 1, 1).
    """

    def __init__(self, models: Models, problem: Problem, zoom: Zoom, allowed: Tensor) -> None:
        """Start a run.

        Args:
            models: The networks.
            problem: The problem, which gives the target labels and the held labels.
            zoom: The images that the run starts from, at the classifier's size and at the prior's.
            allowed: A one-channel mask for each image. Nothing is pushed where it is 0.
        """
        self._classifier = models.classifier
        self._settings = models.settings
        self._problem = problem
        self._zoom = zoom
        self._allowed = allowed
        self._noise = problem.reseeded(1).noise(len(allowed))  # independent of the sampler's noise

        # The log-odds that each label is pushed to. Every label first gets the value for a held
        # label, and the target labels then get `settings.log_odds` instead.
        confidence = models.log_odds(problem.x).abs()
        self._wanted_log_odds = (confidence - GUIDANCE.held_slack).clamp(max=GUIDANCE.held_log_odds)
        self._wanted_log_odds[problem.goal.named] = self._settings.log_odds

        self._velocity = torch.zeros_like(zoom.small)
        self._past_gradients = torch.zeros_like(allowed)
        self.unmet = allowed.new_ones(len(allowed), 1, 1, 1)

    def _signed_log_odds(self, images: Tensor, signs: Tensor) -> Tensor:
        """Return the log-odds of each label's wanted answer, averaged over random views."""
        # `mirror` says that a horizontal flip keeps an image's labels.
        views = random_views(self._zoom.enlarge_draft(images), self._noise, self._classifier.mirror)
        log_odds = self._classifier.guiding_log_odds(views)  # from a faster copy of the network
        return signs * log_odds.unflatten(0, (-1, GUIDANCE.views)).mean(1)

    def step(self, estimate: Tensor, noisy: Tensor) -> Tensor:
        """Return the push for one step of the sampler. It fades as the labels are reached.

        Args:
            estimate: The estimates of the clean images, with an autograd graph back to `noisy`.
            noisy: The noisy images.
        """
        problem = self._problem
        is_target = problem.goal.named[0]
        signs = problem.goal.signs + problem.held
        # The graph is cut here, so that the gradient can be changed before it enters the denoiser.
        classifier_input = estimate.detach().requires_grad_()
        log_odds = self._signed_log_odds(classifier_input, signs)

        # weight = sigmoid(wanted - log_odds), the slope of log(sigmoid(log_odds - wanted))
        weights = (self._wanted_log_odds - log_odds.detach()).sigmoid() * (signs != 0)
        self.unmet = per_image(weights[:, is_target].amax(1))

        # Each target label gets a direction of its own, or the easiest would drown the others:
        #   total = sum over target labels of   urgency * gradient / |gradient|
        # The urgency is the largest weight among that target label and the held labels.
        total = torch.zeros_like(noisy)
        labels = torch.arange(len(is_target), device=log_odds.device)
        for label in is_target.nonzero()[:, 0].tolist():
            label_weights = weights * ((labels == label) | (problem.held != 0))
            urgency = label_weights.amax(1)
            urgency = urgency * (urgency >= GUIDANCE.min_weight)
            if not urgency.any():
                continue
            objective = (label_weights * log_odds).sum()
            (gradient,) = torch.autograd.grad(objective, classifier_input, retain_graph=True)
            # The gradient keeps all of its brightness, and the share `colour` of its hue.
            gradient = gradient.mean(1, keepdim=True).lerp(gradient, self._settings.colour)
            # The denoiser's Jacobian keeps the directions along which images stay realistic.
            (gradient,) = torch.autograd.grad(estimate, noisy, gradient, retain_graph=True)
            total += per_image(urgency) * normalise_l2(gradient * self._allowed)

        focus_sigma = GUIDANCE.focus_blur * self._settings.reach
        self._past_gradients += blur(total.abs().mean(1, keepdim=True), focus_sigma)

        # Momentum turns the push, and does not lengthen it:
        #   velocity <- momentum * velocity + total / |total|
        #   push = |total| * velocity / |velocity|
        self._velocity = self._settings.momentum * self._velocity + normalise_l2(total)
        return per_image(total.flatten(1).norm(dim=1)) * normalise_l2(self._velocity)

    def focus_mask(self) -> Tensor:
        """Return a soft mask that is 1 where the guidance has pushed so far, and 0 elsewhere.

        A change outside the mask comes from the prior alone. With no gradient so far, the mask is
        all 1.
        """
        threshold = GUIDANCE.focus_threshold * self._past_gradients.amax((2, 3), keepdim=True)
        # `soft_step` rises linearly from 0 at a ratio of 0.5, to 1 at a ratio of 1.5.
        return soft_step((self._past_gradients + 1e-12) / (threshold + 1e-13))
