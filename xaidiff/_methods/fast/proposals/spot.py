"""Trying a spot of plain colour, for a search that fell short.

A prior cannot draw what it has never seen, such as a sticker, and far from such a cue the gradient
does not point to it. Pushed on, a search would bend the whole image.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._methods.fast.scene import Candidate, Scene

NAME = "spot"
# From a spot's centre to its edge, as a share of the side. An edge between pixels has no gradient.
_REACH = 0.063
_ACROSS = 7  # places, up to 64 pixels; a larger classifier gets fewer
_KEPT, _STEPS = 3, 20
_RATES = (0.01, 0.01, 0.004, 0.004, 0.1)  # of the row, column, height, width and each channel


def _painted(scene: Scene, spots: Tensor) -> Tensor:
    """A spot is a row of numbers: its centre, its reach down and across, and its colour."""
    side = scene.x.shape[-1]
    line = (torch.arange(side, device=spots.device) + 0.5) / side
    inside = spots[:, 2:4, None].clamp(max=2 * _REACH) - (line - spots[:, :2, None]).abs()
    rows, columns = (side * inside + 0.5).clamp(0, 1).unbind(1)
    mask = rows[:, None, :, None] * columns[:, None, None, :]
    return scene.problem.confine(scene.x.lerp(spots[:, 4:, None, None].clamp(-1, 1), mask))


def _surveyed(scene: Scene) -> Tensor:
    """The best few colours, each at its best place on a grid."""
    colours = [*itertools.product((-0.8, 0.8), repeat=scene.x.shape[1])]
    across = max(2, _ACROSS * 64 // max(64, *scene.zoom.large.shape[-2:]))
    centres = [(index + 0.5) / across for index in range(across)]
    places = itertools.product(centres, repeat=2)
    spots = scene.x.new_tensor([[(*p, _REACH, _REACH, *c) for c in colours] for p in places])
    odds, best = torch.stack([scene.log_odds(_painted(scene, each)) for each in spots]).max(0)
    return torch.stack([spots[best[c], c] for c in odds.argsort(descending=True)[:_KEPT].tolist()])


@torch.enable_grad()
def _refined(scene: Scene, spots: Tensor) -> Tensor:
    rates = spots.new_tensor([*_RATES[:4], *_RATES[4:] * scene.x.shape[1]])
    best, most = spots, spots.new_full((len(spots), 1), -torch.inf)
    for step in range(_STEPS):
        odds = scene.log_odds(_painted(scene, spots.requires_grad_()))[:, None]
        (gradient,) = torch.autograd.grad(odds.sum(), spots)
        best, most = spots.where(odds > most, best).detach(), most.maximum(odds.detach())
        spots = spots.detach() + (1 - step / _STEPS) * rates * gradient.sign()
    return best


def propose(scene: Scene) -> list[Candidate]:
    spots = _surveyed(scene)
    images = _painted(scene, _refined(scene, spots) if scene.context.differentiable else spots)
    enough = scene.log_odds(images) > scene.settings.log_odds / 2
    return [replace(scene.straight(NAME, image[None]), solid=True) for image in images[enough]]
