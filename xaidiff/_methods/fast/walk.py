"""Walking a candidate's path to the log-odds that λ asks for, and scoring what is there."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL, VISIBLE, quantise
from xaidiff._images.zoom import shrink
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.realism import denoising_errors
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._methods.views import shifted_views

# The log-odds that λ asks for, as multiples of the default λ's.
_LAMS, _MULTIPLES = (0.1, 0.2, DEFAULT_LAM, 1.0), (-0.35, 0.35, 1.0, 2.0)
_FINER = 5  # more halvings, where a steep path jumps the boundary that λ should stop short of
_STICKER = 0.5  # the unrealism from which the prior undoes most of an edit
_BETA = 3  # the weight of unrealism, against the logarithm of the distance
# Times the distance: the price of a fragile label, a held one that moves, or an edit that is not
# local. That is one which changes this share of the pixels by so many grey levels.
_FLAW, _LOCAL, _CHANGED = 3, 0.4, 4


def target_log_odds(lam: float, start: float, default: float) -> float:
    """From the image's own at λ = 0, through the decision boundary near λ = 0.15."""
    wanted = [start, *(default * each for each in _MULTIPLES)]
    wanted[1] = max(wanted[1], start / 2)
    return float(np.interp(lam, (0, *_LAMS), wanted))


@dataclass(frozen=True, eq=False)
class Walk:
    """A candidate with the classifier's answers along its path, which every λ shares."""

    scene: Scene
    candidate: Candidate
    _points: dict[float, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def _along(self, strengths: list[float]) -> tuple[Tensor, Tensor]:
        """The images at these strengths, and their log-odds."""
        if new := [each for each in strengths if each not in self._points]:
            images = quantise(self.candidate.path(self.scene.photo.new_tensor(new)))
            points = zip(images, self.scene.log_odds(images), strict=True)
            self._points.update(zip(new, points, strict=True))
        images, odds = map(torch.stack, zip(*map(self._points.__getitem__, strengths), strict=True))
        return images, odds

    def _first(self, strengths: list[float], wanted: float) -> int | None:
        images, odds = self._along(strengths)
        reached = odds >= (wanted * self.scene.share(images) if wanted > 0 else wanted)
        return next((index for index, yes in enumerate(reached.tolist()) if yes), None)

    def at(self, lam: float) -> Tensor:
        """The first point that reaches λ's log-odds, or else the one that comes nearest."""
        scene, (least, high) = self.scene, self.candidate.strengths
        wanted = target_log_odds(lam, scene.start, scene.settings.log_odds)
        if lam == 0 or wanted <= scene.start:
            return scene.photo
        low = least * (lam >= DEFAULT_LAM)  # from there up, a part of an edit would be a ghost
        whole, own = self._along([low]) if low else (scene.photo, scene.start)
        if low and own >= scene.firm and self._first([low], wanted) is not None:
            return whole
        for count in self.candidate.splits:
            strengths = np.linspace(low, high, 1 + count).tolist()
            if (index := self._first(strengths[1:], wanted)) is None:
                images, odds = self._along(strengths[1:])
                return images[odds.argmax()][None] if odds.max() > own else whole
            low, high = strengths[index : index + 2]
        for _ in range(_FINER):
            if not wanted < 0 < self._along([high])[1]:
                break
            middle = (low + high) / 2
            low, high = (middle, high) if self._first([middle], wanted) is None else (low, middle)
        return self._along([high])[0]

    @functools.cached_property
    def image(self) -> Tensor:
        """What is scored: the least of the edit if that will do, or else the default λ's point."""
        if least := self.candidate.strengths[0]:
            whole, own = self._along([least])
            if own >= self.scene.firm:
                return whole
        return self.at(DEFAULT_LAM)

    def distance(self, image: Tensor) -> float:
        change, squared = (image - self.scene.photo) / GREY_LEVEL, self.scene.problem.distance
        return float(change.square().mean().sqrt() if squared == "l2" else change.abs().mean())

    @functools.cached_property
    def margins(self) -> Tensor:
        return self.scene.context.margins(self.image)

    @property
    def log_odds(self) -> float:
        return float(self.scene.problem.goal.weakest(self.margins))

    @functools.cached_property
    def unrealism(self) -> float:
        """The denoising error that the edit adds, over its own squared size.

        It is near 1 where the prior undoes all of it, and near -1 where it removes such a thing.
        """
        if self.candidate.unrealism is not None:
            return self.candidate.unrealism
        scene, x = self.scene, self.scene.problem.x
        small = shrink(self.image, x.shape[-1])
        added = denoising_errors(scene.context.denoise, small) - scene.errors
        return float((added / (small - x).square().mean().clamp(min=1e-12)).clamp(-1, 1))

    @property
    def usable(self) -> bool:
        """Valid, and no sticker."""
        return bool(self.scene.problem.goal.met(self.margins)) and self.unrealism < _STICKER

    @functools.cached_property
    def robust(self) -> bool:
        """Well past the boundary, and either plain to see or still past it in shifted views.

        A classifier may want its cue in one exact place. Then real images fail those views too.
        """
        scene = self.scene
        if self.log_odds < min(scene.firm, scene.settings.log_odds / 2) or not self.usable:
            return False
        if (self.image - scene.photo).abs().max() >= VISIBLE * GREY_LEVEL:
            return True
        in_views = scene.context.margins(shifted_views(self.image)).mean(0, keepdim=True)
        return bool(scene.problem.goal.met(in_views))

    @property
    def holds(self) -> bool:
        return bool((self.scene.problem.held * self.margins >= 0).all())

    @property
    def width(self) -> float:
        """From 0 to 1, where the edit is no longer local."""
        changed = (self.image - self.scene.photo).abs().mean(1) > _CHANGED * GREY_LEVEL
        return min(1, float(changed.float().mean()) / _LOCAL)

    @property
    def score(self) -> float:
        """Equation 11, with the prior's part made explicit. Lower is better."""
        width = self.width if self.candidate.unrealism is None else 0
        flaws = (not self.robust) + (not self.holds) + width**2
        return math.log(self.distance(self.image) * _FLAW**flaws + 1e-9) + _BETA * self.unrealism
