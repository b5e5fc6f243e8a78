"""Undoing the parts of an edit that the classifier does not care about.

A prior, and an editor's critic, also draw what merely goes with a label. A site exports the
steps as graphs, so only `seeds_of` and `pruner` may branch on a tensor's values.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import per_image, ramp
from xaidiff.images.blur import blur
from xaidiff.images.parts import connected_parts
from xaidiff.images.pixels import GREY_LEVEL, luma, quantise
from xaidiff.images.resizing import stretch
from xaidiff.methods.problem import Problem
from xaidiff.models.on_device import Models


@dataclass(frozen=True)
class PruningConfig:
    # an edit is cut into parts at this size
    side: int = 64
    max_parts: int = 6
    # of the largest change
    faint_threshold: float = 0.1
    bold_threshold: float = 0.3
    # the share of the squared change that makes a bold region a part of its own
    min_energy_share: float = 0.15
    # a part must earn this much of the log-odds gained, times its share of the change
    min_gain_share: float = 0.3
    finishing_sigma: float = 0.008


PRUNING = PruningConfig()


def _size(change: Tensor) -> Tensor:
    """How large the change is around each pixel."""
    return blur(change.abs().mean(1, keepdim=True), max(1, max(change.shape[2:]) / PRUNING.side))


def change_map(x: Tensor, edited: Tensor) -> Tensor:
    """The size of the change, in shares of the largest, on the grid where it is cut into parts."""
    size = _size(edited - x)
    return stretch(size / size.max(), [min(n, PRUNING.side) for n in size.shape[2:]])


def seeds_of(small: Tensor) -> Tensor:
    """A change map's largest connected regions. Bold ones stay apart if faint ones join them."""
    cores, regions = (
        connected_parts(small > PRUNING.bold_threshold),
        connected_parts(small > 1.5 * PRUNING.faint_threshold),
    )
    cores = cores[(cores * small**2).sum((1, 2, 3)) > PRUNING.min_energy_share * (small**2).sum()]
    seeds = torch.cat([cores, regions[(regions * cores.sum(0)).sum((1, 2, 3)) == 0]])
    return seeds[(seeds * small).sum((1, 2, 3)).argsort(descending=True)[: PRUNING.max_parts]]


def _parts(seeds: Tensor, like: Tensor) -> Tensor:
    """Masks that share out the image among the seeds. An empty seed gets nothing."""
    nearness = blur(seeds, max(seeds.shape[2:]) / 16) + 1e-20 * seeds.amax((2, 3), keepdim=True)
    return stretch(nearness / nearness.sum(0), like.shape[2:])


def _with_rest(parts: Tensor, size: Tensor) -> Tensor:
    """The parts where the change is not faint, and then the rest."""
    bold = ramp(size / (PRUNING.faint_threshold * size.max()))
    return torch.cat([parts * bold, 1 - bold])


def trials(x: Tensor, edited: Tensor, seeds: Tensor) -> Tensor:
    """The whole edit, then each part and the faint rest alone, then the edit without each."""
    parts = _with_rest(_parts(seeds, x), _size(edited - x))
    return torch.cat([edited, x.lerp(edited, parts), edited.lerp(x, parts)])


def _needed(problem: Problem, margins: Tensor, shares: Tensor) -> Tensor:
    """Whether each part earns log-odds, alone or as the last, or holds a non-target label."""
    odds, count = (problem.goal.signs + problem.held) * margins, len(margins) // 2 - 1
    before, full, alone, without = odds.split([1, 1, count, count])
    earns = (alone - before).maximum(full - without) > PRUNING.min_gain_share * shares * (
        full - before
    )
    holds = (problem.held != 0) & (full > 0) & (without < 0)
    needed = ((earns & problem.goal.named & (before <= 0)) | holds).any(1)
    return (needed | ~needed.any()).float()


def finished(models: Models, problem: Problem, image: Tensor) -> Tensor:
    """The 8-bit image, after one step of the fine prior wherever it has changed."""
    x = problem.x
    if models.fine is not None:
        cleaned = models.fine.denoise(image, x.new_full((1,), PRUNING.finishing_sigma))
        image = image.lerp(cleaned, ramp(_size(image - x) / GREY_LEVEL))
    # A grey classifier sees no colour, so whatever colour a grey photo gets is the prior's.
    if models.classifier.channels == 1:
        image = luma(image).where((x == x[:, :1]).all(), image)
    return quantise(problem.confine(image))


def pruned(
    models: Models,
    problem: Problem,
    edited: Tensor,
    seeds: Tensor,
    margins: Tensor,
    image: Tensor,
    *,
    feathers: bool = True,
) -> Tensor:
    """`image` is `edited` at any strength. `margins` are the photo's, and then its `trials`'."""
    x, size, parts = problem.x, _size(edited - problem.x), _parts(seeds, edited)
    changes = (_with_rest(parts, size) * (edited - x).abs().sum(1, keepdim=True)).sum((1, 2, 3))
    needed = _needed(problem, margins, changes[:, None] / changes.sum())
    kept_parts = (per_image(needed[:-1]) * parts).sum(0, keepdim=True)
    rest = 1 - ramp(_size(image - x).maximum(size) / (PRUNING.faint_threshold * size.max()))
    kept = (1 - rest) * kept_parts + rest * needed[-1]
    if feathers and problem.feathered_mask is not None:
        kept = kept * problem.feathered_mask
    return finished(models, problem, x.lerp(image, kept))


def pruner(
    models: Models, problem: Problem, edited: Tensor, *, feathers: bool = True
) -> Callable[[Tensor], Tensor]:
    """Weigh the parts of an edit, and its faint rest, by the classifier's evidence.

    The function that it returns prunes and finishes this edit, or a weaker or stronger one.
    With `feathers`, the edit fades out towards a mask's edge. An editor needs that, since it draws
    without seeing the mask. A diffusion draws within the mask, and fading would leave a ghost.
    """
    if torch.equal(x := problem.x, edited):
        return functools.partial(finished, models, problem)
    seeds = seeds_of(change_map(x, edited).cpu()).to(x.device)
    margins = [models.log_odds(x), models.classifier.guiding_log_odds(trials(x, edited, seeds))]
    weighed = edited, seeds, torch.cat(margins)
    return functools.partial(pruned, models, problem, *weighed, feathers=feathers)
