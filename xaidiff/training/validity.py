"""The term of an editor's loss that asks for the target, and for the other labels as they were."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.models.networks.editor import LOWEST_LEVEL
from xaidiff.training.answers import HIGHEST_LEVEL

_AIM, _STAY, _MARGIN = 0.16, 0.15, 0.3  # weights, beside the critic's 1
_FIRM = 0.5  # the level from which an answer is beyond doubt
_UNFLIPPED, _MEMORY = 0.04, 0.1  # the share of edits that may fail, and how fast it is tracked
_MULTIPLIER_RATE, _LARGEST_MULTIPLIER = 0.002, 1.0


class Validity(nn.Module):
    """A Lagrange multiplier for each label's yes and no holds the flip rate at 96%.

    It starts at 0 and rises slowly: pushed hard from the start, an editor would find an
    adversarial edit before the true one.
    """

    def __init__(self, labels: int, multilabel: bool) -> None:
        super().__init__()
        self.multilabel = multilabel
        self.multipliers: Tensor
        self.unflipped: Tensor
        self.register_buffer("multipliers", torch.zeros(2, 1, labels))
        self.register_buffer("unflipped", torch.zeros(2, 1, labels))

    @torch.no_grad()
    def _adapt(self, asked: Tensor, failed: Tensor) -> None:
        count = asked.sum(1, keepdim=True)
        share = (asked & failed).sum(1, keepdim=True) / count.clamp(min=1)
        self.unflipped.lerp_(share, _MEMORY * (count > 0))
        excess = (self.unflipped / _UNFLIPPED - 1).clamp(max=1)
        self.multipliers.add_(_MULTIPLIER_RATE * excess).clamp_(0, _LARGEST_MULTIPLIER)

    def forward(self, got: Tensor, own: Tensor, signs: Tensor, levels: Tensor) -> Tensor:
        """An edit should stop at a level near the boundary, and may go beyond a higher one."""
        whole, reached = levels >= -LOWEST_LEVEL, signs * got
        short = ((levels - LOWEST_LEVEL) / 2 - reached).relu().where(whole, levels - reached)
        asked = torch.stack([signs > 0, signs < 0]) & whole
        self._adapt(asked, reached <= 0)
        missed = _AIM * F.smooth_l1_loss(short, 0 * short, reduction="none")
        missed = missed + (asked * self.multipliers).sum(0) * (_FIRM - reached).relu()
        got = got.clamp(-HIGHEST_LEVEL, HIGHEST_LEVEL)
        moved = F.smooth_l1_loss(got, own, reduction="none", beta=0.3)
        doubted = (own.abs().clamp(max=_FIRM) - own.sign() * got).relu()
        others = (_STAY * moved + _MARGIN * doubted) * self.multilabel
        return torch.where(signs != 0, missed, others).sum(1).mean()
