"""Testing a reason: by intervention, and against true labels."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._audit.reasons.edits import Edits, decisions
from xaidiff._engine.engine import Engine
from xaidiff._images.pixels import quantise

_Z = 1.96
_CELLS = 16  # a side, in each of which a control edit keeps or turns the change's sign


class Share(NamedTuple):
    """With its 95% Wilson interval."""

    value: float
    low: float
    high: float
    of: int

    @classmethod
    def among(cls, hits: Tensor) -> "Share":
        count, value = len(hits), float(hits.float().mean())
        centre, scale = value + _Z**2 / (2 * count), 1 + _Z**2 / count
        reach = _Z * math.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2))
        return cls(value, max(0, centre - reach) / scale, min(1, (centre + reach) / scale), count)


def flips(engine: Engine, edits: Edits, change: Tensor) -> Share:
    """The share of the decisions that a change turns the way of the edits."""
    before, after = (decisions(engine, quantise(edits.x + each)) for each in (0, change))
    turned = after[:, edits.label] == edits.signs
    return Share.among(turned & (before[:, edits.label] != edits.signs))


def control(change: Tensor) -> Tensor:
    """As large at every pixel, but with its signs scrambled."""
    cells = torch.rand(len(change), 1, _CELLS, _CELLS, generator=torch.Generator().manual_seed(0))
    return change * F.interpolate(torch.where(cells < 0.5, -1.0, 1.0), change.shape[2:])


def elsewhere(change: Tensor, mask: Tensor) -> Tensor:
    """As large in sum, but moved out of its mask."""
    moved = change.roll([side // 2 for side in change.shape[2:]], (2, 3)) * (1 - mask)
    before, after = (each.abs().sum((1, 2, 3), keepdim=True) for each in (change, moved))
    return moved * before / after.clamp(min=1e-6)


def swapped(
    edits: Edits, others: Tensor, sides: Tensor, region: Tensor
) -> tuple[Edits, Tensor] | None:
    """The change that fills a place from real images with the other answer, if there are any."""
    pools = {sign: others[sides == sign] for sign in edits.signs.unique().tolist()}
    if not all(map(len, pools.values())):
        return None
    donors = [pools[sign][i % len(pools[sign])] for i, sign in enumerate(edits.signs.tolist())]
    return edits, region * (torch.stack(donors) - edits.x)


def transplanted(edits: Edits, masks: Tensor, side: int) -> tuple[Edits, Tensor] | None:
    """The images that lack a thing, and the change that pastes a real one into each."""
    lacking, donors = (edits.signs == side).nonzero()[:, 0], masks.flatten(1).any(1).nonzero()[:, 0]
    if not (len(lacking) and len(donors)):
        return None
    donors = donors[torch.arange(len(lacking)) % len(donors)]
    return edits.rows(lacking), masks[donors] * (edits.x[donors] - edits.x[lacking])


def threshold(presence: Tensor) -> float:
    """Between the images that have a reason and those that lack it, by Otsu's method."""
    values = presence.sort().values.double()
    below = torch.arange(1, len(values))
    sums, above = values.cumsum(0)[:-1], len(values) - below
    cut = int((below * above * (sums / below - (values.sum() - sums) / above) ** 2).argmax())
    return float(values[cut : cut + 2].mean())


def groups(right: Tensor, truth: Tensor, has: Tensor) -> dict[str, Share]:
    """Accuracy by whether an image has the reason, and within that by its true label."""
    found = {}
    for side, rows in (("with", has), ("without", ~has)):
        found[side] = rows & (truth != 0)
        found |= {f"{side}, {name}": rows & (truth == s) for name, s in (("yes", 1), ("no", -1))}
    return {name: Share.among(right[rows]) for name, rows in found.items() if rows.any()}


def worst_group(accuracies: Mapping[str, Share]) -> str | None:
    cells = [name for name in accuracies if "," in name]
    return min(cells, key=lambda name: accuracies[name].value, default=None)
