"""How the fast sampler opens a search: what it recolours, what it erases and where it pushes."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.erasure import erase_evidence, erase_place
from xaidiff._methods.fast.recolouring import recolour
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.fast.survey import Habit, Survey
from xaidiff._methods.problem import Denoise, Margins, Problem
from xaidiff._methods.samplers import DEFAULT_LAM

_USUAL_LOG_ODDS = 5.0
_COMPACT = 0.3  # the most of the image that a label's place may cover, to count as one
_BY_COLOUR = 3.0  # the least log-odds that colour alone must be worth
# Where the opening has done the work, a full push would spoil it: (share of the push, aim).
_AFTER_DYEING_ON, _AFTER_DYEING_OFF = (0.7, 4.0), (0.5, 2.5)
_AFTER_ERASING_PLACE, _AFTER_ERASING_EVIDENCE = (0.4, 2.0), (0.3, 2.0)
_SHARPENING = 0.3  # in an erased place; under weak noise, a prior paints it washed out


@dataclass(frozen=True)
class Opening:
    """One row an example. Maps have one channel, and run from 0 to 1."""

    photo: Tensor  # what the edit is added to: the image, perhaps recoloured
    edit: Tensor
    erased: Tensor  # the map of what is painted anew
    free: Tensor  # where closeness leaves the edit alone
    room: Tensor  # where else an edit may stay
    textured: Tensor  # where the photo's detail stays even under a large change
    cooled: Tensor  # where the noise is weaker
    sharpening: Tensor  # of the prior's estimates
    aims: Tensor  # for each label, the log-odds to reach
    efforts: Tensor  # for each label, its share of the push
    places: dict[int, Tensor]  # where each target label, by its column, may push


def by_lam(problem: Problem) -> Tensor:
    """The factor on an aim: one column, and 1 at the default λ."""
    return (problem.lam[:, None] / DEFAULT_LAM) ** 0.4


def _plain(problem: Problem, now: Tensor, settings: FastSettings) -> Opening:
    """Nothing is prepared, and every label may push anywhere. `now` is the images' margins."""
    nowhere, everywhere = torch.zeros_like(problem.x[:, :1]), torch.ones_like(problem.x[:, :1])
    # A label that the classifier is very sure of needs more to become plain to a person.
    aims = settings.log_odds * (now.abs() / _USUAL_LOG_ODDS).clamp(0.8, 1.6) * by_lam(problem)
    aims = aims * problem.goal.named.sum(1, keepdim=True) ** -0.2  # several labels compete
    return Opening(
        photo=problem.x,
        edit=torch.zeros_like(problem.x),
        erased=nowhere,
        free=nowhere,
        room=everywhere,
        textured=nowhere,
        cooled=nowhere,
        sharpening=nowhere,
        aims=aims,
        efforts=torch.ones_like(aims),
        places=dict.fromkeys(problem.goal.named.any(0).nonzero()[:, 0].tolist(), everywhere),
    )


def _grown(region: Tensor, settings: FastSettings, factor: float) -> Tensor:
    return region.maximum((factor * blur(region, settings.reach)).clamp(max=1))


class _Opener:
    """Prepares rows that share their image and goal, and so differ only in λ and seed."""

    def __init__(
        self, denoise: Denoise, margins: Margins, problem: Problem, settings: FastSettings
    ) -> None:
        self.denoise, self.margins, self.problem, self.settings = (
            denoise,
            margins,
            problem,
            settings,
        )
        signs, now = problem.goal.signs[0], margins(problem.x[:1])
        self.unmet, self.to_erase = signs * now[0] < 0, signs < 0
        self.opening = _plain(problem, now, settings)

    def _ease(self, label: int, effort: float, aim: float) -> None:
        """The opening's own work ends at the default λ, so beyond it the push must grow faster."""
        more = by_lam(self.problem)[:, 0]
        self.opening.efforts[:, label] = (effort * more**2).clamp(max=1)
        self.opening.aims[:, label] = aim * more**1.5

    def _confine(self, label: int, place: Tensor) -> None:
        if self.problem.mask is None:  # else the user has said where
            self.opening.places[label] = place.expand_as(self.opening.room)

    def _recolour(self, label: int, habit: Habit) -> None:
        before, aims = self.opening, self.opening.aims[:, label]
        photo, room = recolour(self.margins, self.problem, before.photo, label, habit, aims)
        self.opening = replace(before, photo=photo, textured=before.textured.maximum(room))
        self._confine(label, room)
        self._ease(label, *(_AFTER_DYEING_OFF if self.to_erase[label] else _AFTER_DYEING_ON))
        self.to_erase[label] = False

    def _erase(self, habits: list[Habit]) -> None:
        settings, before, first = self.settings, self.opening, self.problem.rows([0])
        alone = torch.equal(self.to_erase, first.goal.named[0])
        first = replace(first, goal=replace(first.goal, signs=-1.0 * self.to_erase[None]))
        models = self.denoise, self.margins, first
        limits = settings.erase_reach, settings.erase_log_odds, settings.erase_share
        whole = erase_place(*models, habits, settings.erase_reach) if habits else None
        region, fill, depth = whole or (*erase_evidence(*models, *limits), 1.0)
        if not region.any():
            return
        erased = region * per_image(self.problem.lam / DEFAULT_LAM).clamp(max=1)
        around = _grown(region, settings, 4)
        self.opening = replace(
            before,
            edit=erased * (fill - first.x),
            erased=erased * depth,
            # A usual place covers the whole thing. Evidence needs a rim, to tidy what it missed.
            free=_grown(region, settings, 1 if whole else 4).expand_as(erased),
            textured=before.textured.maximum(around) if whole else before.textured,
            room=before.room * (not alone),
            cooled=around.clamp(min=float(alone)).expand_as(erased),
            sharpening=_SHARPENING * erased * depth if whole else before.sharpening,
        )
        effort, aim = _AFTER_ERASING_PLACE if whole else _AFTER_ERASING_EVIDENCE
        for label in self.to_erase.nonzero()[:, 0].tolist():
            self._confine(label, before.places[label].maximum(region))
            self._ease(label, depth * effort, aim)

    def open(self, survey: Survey | None) -> Opening:
        settings, removals = self.settings, []
        if survey and settings.survey:
            for label in list(self.opening.places):
                habit = survey.habit(label, self.problem.x, settings.survey)
                if 0 < habit.place.mean() <= _COMPACT:
                    self._confine(label, habit.place)
                    if self.unmet[label] and self.to_erase[label] and settings.erase_share:
                        removals.append(habit)
                elif self.unmet[label] and habit.colour_gain > _BY_COLOUR:
                    self._recolour(label, habit)
        self._erase(removals)
        places = torch.stack(list(self.opening.places.values())).amax(0)
        return replace(self.opening, room=self.opening.room * _grown(places, settings, 2))


def open_search(
    denoise: Denoise,
    margins: Margins,
    problem: Problem,
    settings: FastSettings,
    survey: Survey | None,
) -> Opening:
    x = problem.x
    if problem.distance is None:  # nothing of the photo is kept
        plain = _plain(problem, margins(x), settings)
        return replace(plain, edit=-x, erased=plain.room)
    alike = len(problem.without_repeats().x) == 1
    groups = [problem] if alike else [problem.rows([row]) for row in range(len(x))]
    parts = [_Opener(denoise, margins, group, settings).open(survey) for group in groups]
    names = [field.name for field in fields(Opening) if field.name != "places"]
    return Opening(
        **{name: torch.cat([getattr(part, name) for part in parts]) for name in names},
        places={
            label: torch.cat([part.places.get(label, 0 * part.room) for part in parts])
            for label in sorted({label for part in parts for label in part.places})
        },
    )
