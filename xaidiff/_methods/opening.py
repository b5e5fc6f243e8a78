"""How the fast sampler opens a search: what it recolours, what it erases and where it pushes."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.erasure import erase_evidence, erase_place
from xaidiff._methods.fast_settings import FastSettings
from xaidiff._methods.recolouring import recolour
from xaidiff._methods.search import Denoiser, Margins, Search, per_image
from xaidiff._methods.survey import Habit, Survey
from xaidiff._settings import DEFAULT_LAM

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


def by_lam(search: Search) -> Tensor:
    """The factor on an aim: one column, and 1 at the default λ."""
    return (search.lam[:, None] / DEFAULT_LAM) ** 0.4


def _plain(search: Search, now: Tensor, settings: FastSettings) -> Opening:
    """Nothing is prepared, and every label may push anywhere. `now` is the images' margins."""
    nowhere, everywhere = torch.zeros_like(search.x[:, :1]), torch.ones_like(search.x[:, :1])
    # A label that the classifier is very sure of needs more to become plain to a person.
    aims = settings.log_odds * (now.abs() / _USUAL_LOG_ODDS).clamp(0.8, 1.6) * by_lam(search)
    aims = aims * search.goal.named.sum(1, keepdim=True) ** -0.2  # several labels compete
    return Opening(
        photo=search.x,
        edit=torch.zeros_like(search.x),
        erased=nowhere,
        free=nowhere,
        room=everywhere,
        textured=nowhere,
        cooled=nowhere,
        sharpening=nowhere,
        aims=aims,
        efforts=torch.ones_like(aims),
        places=dict.fromkeys(search.goal.named.any(0).nonzero()[:, 0].tolist(), everywhere),
    )


def _grown(region: Tensor, settings: FastSettings, factor: float) -> Tensor:
    return region.maximum((factor * blur(region, settings.reach)).clamp(max=1))


class _Opener:
    """Prepares rows that share their image and goal, and so differ only in λ and seed."""

    def __init__(
        self, denoise: Denoiser, margins: Margins, search: Search, settings: FastSettings
    ) -> None:
        self.denoise, self.margins, self.search, self.settings = denoise, margins, search, settings
        sides, now = search.goal.sides[0], margins(search.x[:1])
        self.unmet, self.to_erase = sides * now[0] < 0, sides < 0
        self.opening = _plain(search, now, settings)

    def _ease(self, label: int, effort: float, aim: float) -> None:
        """The opening's own work ends at the default λ, so beyond it the push must grow faster."""
        more = by_lam(self.search)[:, 0]
        self.opening.efforts[:, label] = (effort * more**2).clamp(max=1)
        self.opening.aims[:, label] = aim * more**1.5

    def _confine(self, label: int, place: Tensor) -> None:
        if self.search.mask is None:  # else the user has said where
            self.opening.places[label] = place.expand_as(self.opening.room)

    def _recolour(self, label: int, habit: Habit) -> None:
        before, aims = self.opening, self.opening.aims[:, label]
        photo, room = recolour(self.margins, self.search, before.photo, label, habit, aims)
        self.opening = replace(before, photo=photo, textured=before.textured.maximum(room))
        self._confine(label, room)
        self._ease(label, *(_AFTER_DYEING_OFF if self.to_erase[label] else _AFTER_DYEING_ON))
        self.to_erase[label] = False

    def _erase(self, habits: list[Habit]) -> None:
        settings, before, first = self.settings, self.opening, self.search.rows([0])
        alone = torch.equal(self.to_erase, first.goal.named[0])
        first = replace(first, goal=replace(first.goal, sides=-1.0 * self.to_erase[None]))
        models = self.denoise, self.margins, first
        limits = settings.erase_reach, settings.erase_log_odds, settings.erase_share
        whole = erase_place(*models, habits, settings.erase_reach) if habits else None
        region, fill, depth = whole or (*erase_evidence(*models, *limits), 1.0)
        if not region.any():
            return
        erased = region * per_image(self.search.lam / DEFAULT_LAM).clamp(max=1)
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
                habit = survey.habit(label, self.search.x, settings.survey)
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
    denoise: Denoiser,
    margins: Margins,
    search: Search,
    settings: FastSettings,
    survey: Survey | None,
) -> Opening:
    x = search.x
    if search.distance is None:  # nothing of the photo is kept
        plain = _plain(search, margins(x), settings)
        return replace(plain, edit=-x, erased=plain.room)
    alike = len(search.without_repeats().x) == 1
    groups = [search] if alike else [search.rows([row]) for row in range(len(x))]
    parts = [_Opener(denoise, margins, group, settings).open(survey) for group in groups]
    names = [field.name for field in fields(Opening) if field.name != "places"]
    return Opening(
        **{name: torch.cat([getattr(part, name) for part in parts]) for name in names},
        places={
            label: torch.cat([part.places.get(label, 0 * part.room) for part in parts])
            for label in sorted({label for part in parts for label in part.places})
        },
    )
