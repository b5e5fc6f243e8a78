"""The term of the editor's loss that makes an edit change the classifier's prediction.

The editor is a network that edits an image toward a target label, and `training.editor` trains it.
An edit is *valid* if the classifier then predicts the target. This term asks for that. If the
classifier is *multilabel* (independent yes/no labels, not competing classes), it also asks that
the other labels stay as they were.

Predictions are given as *levels*: log-odds, scaled so that 0 is the decision boundary, 1 is a
typical image with the label, and -1 is a typical image without it. Each edit is given a level to
reach, in the direction of its target. There are two kinds of request:

- A *partial* edit is to stop at a level near the boundary: between `LOWEST_LEVEL`, which is
  negative, and `-LOWEST_LEVEL`. It is penalised for missing that level in either direction.
- A *full* edit has a higher level. It is penalised only for falling short.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.models.networks.editor import LOWEST_LEVEL
from xaidiff.training.pairs import MAX_LEVEL


@dataclass(frozen=True)
class ValidityLossConfig:
    """The settings of the validity term.

    For comparison, another term of the editor's loss has weight 1: the GAN loss, which asks that a
    discriminator take the edit for a real image.
    """

    # The weight of missing the requested level.
    target_weight: float = 0.16
    # The weight of any drift in the level of another label.
    drift_weight: float = 0.15
    # The drift, in levels, at which its smooth L1 loss turns from quadratic to linear.
    drift_beta: float = 0.3
    # The weight of another label losing its margin. That label's level should stay at least
    # min(|its original level|, confident_level) from the boundary, on its original side.
    margin_weight: float = 0.3
    # The level from which a prediction is beyond doubt.
    confident_level: float = 0.5
    # The share of full edits that may fail to cross the boundary.
    allowed_failure_rate: float = 0.04
    # The weight of each new batch in the moving average of that share.
    failure_rate_smoothing: float = 0.1
    # The most by which a Lagrange multiplier changes in one step.
    multiplier_step: float = 0.002
    # The largest value of a Lagrange multiplier.
    max_multiplier: float = 1.0


VALIDITY_LOSS = ValidityLossConfig()


class ValidityLoss(nn.Module):
    """The validity term, with Lagrange multipliers that keep the rate of failed edits low.

    Each label has one multiplier for turning it on, and one for turning it off. A multiplier rises
    while too many such edits fail, and falls otherwise. It starts at 0 and rises slowly. If it were
    high from the start, the editor would learn adversarial perturbations before it learned
    realistic edits.

    Attributes:
        multipliers: (2, 1, labels): those for turning on, then those for turning off.
        unflipped: The moving averages of the failure rates, in the same shape. Both names are keys
            in saved training states.
    """

    multipliers: Tensor
    unflipped: Tensor

    def __init__(self, labels: int, multilabel: bool) -> None:
        super().__init__()
        self.multilabel = multilabel
        self.register_buffer("multipliers", torch.zeros(2, 1, labels))
        self.register_buffer("unflipped", torch.zeros(2, 1, labels))

    def forward(
        self, edited_levels: Tensor, original_levels: Tensor, signs: Tensor, target_levels: Tensor
    ) -> Tensor:
        """Return the loss, and update the multipliers. Every argument is (images, labels).

        Args:
            edited_levels: The classifier's levels for the edited images.
            original_levels: Its levels for the images before the edit.
            signs: +1 where a label is to be turned on, -1 where off, and 0 where it is to stay.
            target_levels: The requested levels, counted in the direction of `signs`.
        """
        loss = self._target_loss(edited_levels, signs, target_levels)
        if self.multilabel:
            other_labels_loss = _other_labels_loss(edited_levels, original_levels)
        else:
            other_labels_loss = torch.zeros_like(loss)
        return torch.where(signs != 0, loss, other_labels_loss).sum(1).mean()

    def _target_loss(self, edited_levels: Tensor, signs: Tensor, target_levels: Tensor) -> Tensor:
        """Return the (images, labels) loss for not reaching the requested levels."""
        is_full = target_levels >= -LOWEST_LEVEL
        reached = signs * edited_levels
        # A full edit need only reach the midpoint between the highest partial level (-LOWEST_LEVEL)
        # and its requested level.
        sufficient_level = (target_levels - LOWEST_LEVEL) / 2
        shortfall = (sufficient_level - reached).relu()
        error = torch.where(is_full, shortfall, target_levels - reached)

        full_requests = torch.stack([signs > 0, signs < 0]) & is_full
        self._update_multipliers(full_requests, failed=reached <= 0)

        # loss = target_weight * smooth_l1(error) + multiplier * max(0, confident_level - reached)
        level_loss = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none")
        level_loss = VALIDITY_LOSS.target_weight * level_loss
        multiplier = (full_requests * self.multipliers).sum(0)
        return level_loss + multiplier * (VALIDITY_LOSS.confident_level - reached).relu()

    @torch.no_grad()
    def _update_multipliers(self, full_requests: Tensor, failed: Tensor) -> None:
        """Take one step of dual ascent.

        `full_requests` is a boolean (2, images, labels) tensor. It marks the full edits that turn a
        label on, and then those that turn a label off.
        """
        count = full_requests.sum(1, keepdim=True)
        failure_rate = (full_requests & failed).sum(1, keepdim=True) / count.clamp(min=1)
        # An average stays as it is if the batch has no full edit for that label and direction.
        self.unflipped.lerp_(failure_rate, VALIDITY_LOSS.failure_rate_smoothing * (count > 0))
        # multiplier += step * min(1, failure rate / allowed rate - 1)
        excess = (self.unflipped / VALIDITY_LOSS.allowed_failure_rate - 1).clamp(max=1)
        self.multipliers.add_(VALIDITY_LOSS.multiplier_step * excess)
        self.multipliers.clamp_(0, VALIDITY_LOSS.max_multiplier)


def _other_labels_loss(edited_levels: Tensor, original_levels: Tensor) -> Tensor:
    """Return the (images, labels) loss for moving labels that were to stay as they are."""
    # The original levels arrive clamped to this range, so the edited levels are clamped alike.
    edited_levels = edited_levels.clamp(-MAX_LEVEL, MAX_LEVEL)
    drift = F.smooth_l1_loss(
        edited_levels, original_levels, reduction="none", beta=VALIDITY_LOSS.drift_beta
    )
    required_margin = original_levels.abs().clamp(max=VALIDITY_LOSS.confident_level)
    lost_margin = (required_margin - original_levels.sign() * edited_levels).relu()
    return VALIDITY_LOSS.drift_weight * drift + VALIDITY_LOSS.margin_weight * lost_margin
