"""Trying a spot of plain colour, for a search that fell short.

A prior cannot draw what it has never seen, such as a sticker, and far from such a cue the gradient
does not point to it. Pushed on, a search would bend the whole image. So squares and bars are tried
all over it, and the best few are varied at random. That needs no gradient.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from xaidiff._methods.fast.scene import Candidate, Scene

NAME = "spot"
_SQUARE, _BARS = (1 / 8, 1 / 8), ((1 / 16, 1 / 5), (1 / 5, 1 / 16))  # height and width, in sides
_THINNEST, _LONGEST = 1 / 32, 1 / 4
_ACROSS = 7  # places on a grid, up to 64 pixels; a larger classifier gets fewer tries of all kinds
_KEPT, _ROUNDS = 3, 12
_MOVE, _TINT = 1 / 64, 0.1  # the spread of a variation: of the box in sides, and of the colour
_JUMPS = 0.25  # the share of variations that go to a new place


def _painted(scene: Scene, spots: Tensor) -> Tensor:
    """A spot is a row of numbers: its centre, its height and width, and its colour."""
    side, spots = scene.x.shape[-1], spots.to(scene.x.device)
    line = (torch.arange(side, device=spots.device) + 0.5) / side
    rows, columns = ((line - spots[:, :2, None]).abs() <= spots[:, 2:4, None] / 2).unbind(1)
    inside = rows[:, None, :, None] & columns[:, None, None, :]
    return scene.problem.confine(spots[:, 4:, None, None].where(inside, scene.x))


def _boxes(across: int, generator: torch.Generator) -> Tensor:
    """Squares on a grid, and bars at random places."""
    centres = [(index + 0.5) / across for index in range(across)]
    squares = torch.tensor([(*place, *_SQUARE) for place in itertools.product(centres, repeat=2)])
    bars = torch.tensor(_BARS).repeat(2 * across, 1)
    places = torch.rand(len(bars), 2, generator=generator)
    return torch.cat([squares, torch.cat([places, bars], dim=1)])


def _varied(spot: Tensor, count: int, generator: torch.Generator) -> Tensor:
    spreads = torch.tensor([_MOVE] * 4 + [_TINT] * (len(spot) - 4))
    spots = spot + spreads * torch.randn(count, len(spot), generator=generator)
    sizes, colours = spots[:, 2:4].clamp(_THINNEST, _LONGEST), spots[:, 4:].clamp(-1, 1)
    jumps = torch.rand(count, 1, generator=generator) < _JUMPS
    centres = torch.rand(count, 2, generator=generator).where(jumps, spots[:, :2])
    return torch.cat([centres, sizes, colours], dim=1)


def propose(scene: Scene) -> list[Candidate]:
    generator = torch.Generator().manual_seed(scene.problem.seeds[0])
    across = max(2, _ACROSS * 64 // max(64, *scene.zoom.large.shape[-2:]))

    def best(spots: Tensor) -> tuple[float, Tensor]:
        odds = scene.log_odds(_painted(scene, spots))
        return float(odds.max()), spots[int(odds.argmax())]

    def first(colour: tuple[float, ...]) -> tuple[float, Tensor]:
        boxes = _boxes(across, generator)
        return best(torch.cat([boxes, torch.tensor(colour).expand(len(boxes), -1)], dim=1))

    colours = itertools.product((-0.8, 0.8), repeat=scene.x.shape[1])
    found = []
    for odds, spot in sorted(map(first, colours), key=lambda each: -each[0])[:_KEPT]:
        for _ in range(_ROUNDS):
            if odds >= scene.settings.log_odds:
                break
            odds, spot = best(torch.cat([spot[None], _varied(spot, 2 * across, generator)]))
        if odds > scene.settings.log_odds / 2:
            found.append(scene.straight(NAME, _painted(scene, spot[None])))
    return [replace(candidate, solid=True) for candidate in found]
