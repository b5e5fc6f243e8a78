"""An adapter that conditions a frozen prior on a classifier's own answers.

Bundles that release 0.3 fitted hold one.

Equation 12 needs the gradient of log p(y | x_t). The difference between two conditioned estimates
gives it without any gradient of the classifier, and no true label enters.
"""

import copy
import functools
from collections.abc import Sequence
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff._models.denoiser import Denoiser

_GRID = 8  # cells a side of a learned map
_RANK = 24  # many labels share this many maps
_FREQUENCIES = (0.5, 1.0, 2.0)
_SATURATION = 4.0  # log-odds; a surer answer says little more

# The prior's layers have no argument for them, and several threads may share one prior.
_offsets: ContextVar[Sequence[Tensor]] = ContextVar("offsets", default=())


class Adapter(nn.Module):
    """What to add to a few layers' outputs. `shapes` are theirs: (channels) or with two sides."""

    def __init__(self, labels: int, shapes: Sequence[Sequence[int]]) -> None:
        super().__init__()
        rank, self.shapes = min(2 * labels, _RANK), shapes
        self.reduce = (
            nn.Linear(2 * labels, rank, bias=False) if rank < 2 * labels else nn.Identity()
        )
        self.maps = nn.ParameterList(
            torch.zeros(rank, channels, *(min(_GRID, side // 2) for side in sides))
            for channels, *sides in shapes
        )
        self.gates = nn.ParameterList(torch.zeros(2 * len(_FREQUENCIES), s[0]) for s in shapes)

    def forward(self, margins: Tensor, known: Tensor, sigma: Tensor) -> list[Tensor]:
        """`known` is 0 for a label that is left open."""
        condition = self.reduce(torch.cat([(margins / _SATURATION).tanh() * known, known], dim=1))
        angles = sigma.log()[:, None] * sigma.new_tensor(_FREQUENCIES)
        level, offsets = torch.cat([angles.sin(), angles.cos()], dim=1), []
        for maps, gates, (_, *sides) in zip(self.maps, self.gates, self.shapes, strict=True):
            offset, gate = torch.tensordot(condition, maps, dims=1), 1 + level @ gates
            if sides:
                offset = F.interpolate(offset * gate[..., None, None], sides, mode="bilinear")
            offsets.append(offset if sides else offset * gate)
        return offsets


def _add_offset(index: int, _: nn.Module, __: object, output: Tensor) -> Tensor:
    return output + offsets[index].to(output.dtype) if (offsets := _offsets.get()) else output


class SteeredPrior:
    @torch.inference_mode(False)
    def __init__(self, prior: Denoiser) -> None:
        self._prior = copy.deepcopy(prior)
        for index, site in enumerate(self._prior.steering_sites()):
            site.register_forward_hook(functools.partial(_add_offset, index))

    def denoise(
        self, adapter: nn.Module, noisy: Tensor, sigma: Tensor, margins: Tensor, known: Tensor
    ) -> Tensor:
        """The expected clean image, given that the classifier has these log-odds for it."""
        token = _offsets.set(adapter(margins, known, sigma))
        try:
            return self._prior.denoise(noisy, sigma)
        finally:
            _offsets.reset(token)
