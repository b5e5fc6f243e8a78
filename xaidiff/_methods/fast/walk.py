"""Walking a candidate back to the log-odds that λ asks for."""

import functools
from dataclasses import dataclass, field

import torch
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL, VISIBLE, quantise
from xaidiff._images.zoom import shrink
from xaidiff._methods.fast.aims import aim_of
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.realism import Realism
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._methods.views import shifted_views, softened

_FIRM = 1.5  # log-odds; under them, small changes of view often undo a label
_FADING = 0.5  # the log-odds that softening may cost
_GRID = 6  # strengths, and as many again within the one in which the aim is passed


@dataclass(frozen=True)
class _Stretch:
    """Evenly spaced points of a path."""

    strengths: list[float]
    images: Tensor
    odds: Tensor
    lasting: Tensor  # the odds, or less where softening the image costs much of them
    shares: Tensor  # of the aim, that each must reach

    def first(self, aim: float, lasting: bool) -> int | None:
        reached = (self.lasting if lasting else self.odds) >= (
            aim * self.shares if aim > 0 else aim
        )
        return next((index for index, yes in enumerate(reached.tolist()) if yes), None)


@dataclass(frozen=True, eq=False)
class Walk:
    """A candidate with the classifier's answers along its path, which every λ shares."""

    scene: Scene
    candidate: Candidate
    _stretches: dict[tuple[float, float], _Stretch] = field(default_factory=dict)

    def _along(self, low: float, high: float, count: int = _GRID) -> _Stretch:
        if (low, high) not in self._stretches:
            scene, strengths = self.scene, torch.linspace(low, high, count + 1)[1:]
            images = quantise(self.candidate.path(strengths.to(scene.x.device)))
            may_be_thin = scene.context.differentiable and not self.candidate.everywhere
            if scene.settings.soften and may_be_thin:
                both = torch.cat([images, softened(images, scene.settings.soften)])
                odds, soft = scene.log_odds(both).split(count)
            else:
                odds = soft = scene.log_odds(images)
            self._stretches[low, high] = _Stretch(
                strengths.tolist(), images, odds, odds.minimum(soft + _FADING), scene.share(images)
            )
        return self._stretches[low, high]

    def at(self, lam: float) -> Tensor:
        """The first point that reaches λ's aim, or else the one that comes nearest."""
        scene, candidate = self.scene, self.candidate
        aim = aim_of(lam, scene.start, scene.settings.log_odds)
        if lam == 0 or aim <= scene.start:
            return scene.zoom.large
        low, plain = 0.0, lam >= DEFAULT_LAM  # from there up, the change must be plain to see
        if candidate.whole and plain:
            full = self._along(0, 1, count=1)
            if full.odds >= _FIRM:
                if full.first(aim, plain) is not None or lam == DEFAULT_LAM:
                    return full.images
                more = self._along(1, candidate.longest)
                if (index := more.first(aim, plain)) is None:
                    index = int(more.odds.argmax())
                return more.images[index][None] if more.odds[index] > full.odds else full.images
        coarse = self._along(low, candidate.longest)
        if (index := coarse.first(aim, plain)) is not None:
            fine = self._along([low, *coarse.strengths][index], coarse.strengths[index])
            return fine.images[-1 if (index := fine.first(aim, plain)) is None else index][None]
        best = int(coarse.odds.argmax())
        is_better = lam <= DEFAULT_LAM or coarse.odds[best] > self.log_odds
        return coarse.images[best][None] if is_better else self.image

    @functools.cached_property
    def image(self) -> Tensor:
        return self.at(DEFAULT_LAM)

    @property
    def change(self) -> Tensor:
        return self.image - self.scene.zoom.large

    @functools.cached_property
    def distance(self) -> float:
        change, squared = self.change / GREY_LEVEL, self.scene.problem.distance == "l2"
        return float(change.square().mean().sqrt() if squared else change.abs().mean())

    @functools.cached_property
    def margins(self) -> Tensor:
        """Of the image, and then of its shifted views."""
        return self.scene.context.margins(torch.cat([self.image, shifted_views(self.image)]))

    @property
    def log_odds(self) -> float:
        return float(self.scene.problem.goal.weakest(self.margins[:1]))

    @property
    def valid(self) -> bool:
        return bool(self.scene.problem.goal.met(self.margins[:1]))

    @property
    def decisive(self) -> bool:
        """Whether its path goes on to the whole aim, with no allowance for its size."""
        return bool(
            self._along(0, self.candidate.longest).odds.max() >= self.scene.settings.log_odds
        )

    @property
    def robust(self) -> bool:
        """Whether it is well past the boundary, and stays past it when the view shifts."""
        in_views = self.scene.problem.goal.met(self.margins[1:].mean(0, keepdim=True))
        firm = self.log_odds >= min(_FIRM, self.scene.settings.log_odds / 2)
        return firm and (self.candidate.solid or bool(in_views))

    @property
    def sound(self) -> bool:
        """Enough for a learned edit: robust, or well past the boundary and plain to see.

        A classifier may want its cue in one exact place. Then real images fail shifted views too.
        """
        bold = self.log_odds >= _FIRM and float(self.change.abs().max()) >= VISIBLE * GREY_LEVEL
        return self.valid and (self.robust or bold)

    def holds(self, held: Tensor) -> bool:
        return bool((held * self.margins[:1] >= 0).all())

    @property
    def small(self) -> Tensor:
        return shrink(self.image, self.scene.x.shape[-1])

    @functools.cached_property
    def realism(self) -> Realism:
        return self.scene.critic(self.small)
