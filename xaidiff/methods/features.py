"""The method `features`: equation 11, with the face model as the generative model.

It looks for the fewest and smallest changes of named features that win the goal. It asks the
classifier only for its answers, and never reads a label's name.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces.features import FEATURES, NAMES, UNEVEN, Edit
from xaidiff.faces.view import FaceView
from xaidiff.methods.problem import OnStep, Problem, Solution, line_search
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM


@dataclass(frozen=True)
class FeatureSettings:
    wanted: float = 2.0  # log-odds that the goal should reach; under them, a blur often undoes it
    held_margin: float = 0.5  # log-odds that a held label should keep
    boundary: float = 0.25  # log-odds on either side of 0, within which a held label is being lost
    crossing: float = 4.0  # how much more a log-odd counts there
    # What the held labels count against the goal. Each is tried only if those before it failed.
    held_weights: tuple[float, ...] = (1.0, 0.3, 0.0)
    room: float = 0.82  # the share of each limit that the search uses; λ = 1 uses all of it
    smallest_step: float = 0.15
    most_features: int = 6  # for a goal of one label; each further label adds one
    shortlist: int = 4  # steps that are tried on the edit so far, before one is chosen
    fixed_price: float = 1.0  # of using a feature at all, as an amount
    undoing_price: float = 0.6  # of an amount of 1, for taking back a change that is there
    surplus_weight: float = 0.5  # of the log-odds that a whole step would give beyond the need
    price_noise: float = 0.06  # by which a seed breaks near ties
    least_gain: float = 0.1  # log-odds for which a feature is added, over the square of its price
    least_gain_once_won: float = 0.8  # over the cube, so that no dye comes only to hold a label
    least_amount: float = 0.5  # of the main change, so that people can see it
    grid: float = 0.05  # amounts are eased to multiples of this
    easings: int = 3  # tries for each feature
    boldest: float = 1.9  # times the default's change, at λ = 1
    batch: int = 16


SETTINGS = FeatureSettings()


class Step(NamedTuple):
    """Moving one feature to an end of its range."""

    feature: int
    end: float


class _Search:
    """A greedy search from one edit. Candidates are drafts, and only the result is exact."""

    def __init__(
        self, models: Models, problem: Problem, view: FaceView, start: Edit, held_weight: float
    ) -> None:
        self.held_weight = held_weight
        self.models, self.problem, self.view, self.start = models, problem, view, start
        self.signs, self.held = problem.goal.signs[0].cpu(), problem.held[0].cpu()
        self.before = models.log_odds(problem.x)[0].cpu()
        self.wanted = min(SETTINGS.wanted, models.typical(problem.goal.signs) / 3)
        if any(start.amounts):  # on the way back, the photo itself must be good enough
            self.wanted = min(self.wanted, problem.goal_log_odds(models, view.x))
        self.draft = view.draft
        first_tries = torch.tensor([feature.first_try for feature in FEATURES.values()])
        self.ends = [
            [round(end, 2) for end in ends if abs(end) >= SETTINGS.smallest_step]
            for ends in (SETTINGS.room * view.limits).minimum(first_tries).T.tolist()
        ]
        self._answers = {start: self.before}
        noise = problem.noise().normal(len(NAMES))[0].cpu()
        self.prices = (view.renderer.prices * (1 + SETTINGS.price_noise * noise)).tolist()

    def answers(self, pictures: list[Tensor]) -> Tensor:
        batches = torch.cat(pictures).clamp(-1, 1).split(SETTINGS.batch)
        classifier, device = self.models.classifier, self.models.device
        return torch.cat([classifier.guiding_log_odds(each.to(device)).cpu() for each in batches])

    def answer(self, edit: Edit) -> Tensor:
        if edit not in self._answers:
            self._answers[edit] = self.answers([self.draft(edit)])[0]
        return self._answers[edit]

    def needs(self, margins: Tensor) -> Tensor:
        """Return the log-odds that each of the goal's labels still lacks."""
        return (self.wanted - self.signs * margins).clamp(min=0) * self.signs.abs()

    def shortfall(self, margins: Tensor) -> Tensor:
        """Return what the search brings to 0: the goal's needs, and those of the held labels."""

        def under(margin: float) -> Tensor:
            kept = self.before.abs().clamp(max=margin)
            return (kept - self.held * margins).clamp(min=0) * self.held.abs()

        crossed = under(SETTINGS.boundary).clamp(max=2 * SETTINGS.boundary)
        strayed = under(SETTINGS.held_margin) + SETTINGS.crossing * crossed
        return (self.needs(margins) + self.held_weight * strayed).sum(-1)

    def is_won(self, margins: Tensor) -> bool:
        return bool(self.problem.goal.to(margins.device).met(margins[None]))

    def steps(self) -> list[Step]:
        """A feature that is in use can only be undone."""
        found = []
        for feature, ends in enumerate(self.ends):
            if self.start.amounts[feature]:
                found.append(Step(feature, 0.0))
            elif NAMES[feature] not in self.problem.banned:
                found += [Step(feature, end) for end in ends]
        return found

    def change_of(self, step: Step) -> Tensor:
        """Return how a step changes the pixels. Such changes add up, roughly."""
        alone = Edit(style=self.start.style)
        if step.end:
            return self.draft(alone.moved(*step)) - self.view.x
        return self.draft(self.start.moved(*step)) - self.draft(self.start)

    def _effects_on_photo(self) -> dict[int, list[tuple[float, Tensor]]]:
        """Return for each feature some amounts, with how each moves the photo's log-odds.

        A feature that acts evenly in both directions is tried in only one.
        """
        view, tried = self.view, list[Step]()
        if self.start.style not in view.effects:
            for feature, ends in enumerate(self.ends):
                is_even = NAMES[feature] not in UNEVEN
                ends = [max(ends, key=abs)] if is_even and ends else ends
                tried += [Step(feature, end) for end in ends]
            found = self.answers([view.x, *(view.x + self.change_of(step) for step in tried)])
            known = view.effects[self.start.style] = {}
            for step, effect in zip(tried, found[1:] - found[0], strict=True):
                known.setdefault(step.feature, []).append((step.end, effect))
        return view.effects[self.start.style]

    def guessed_effect(self, step: Step) -> Tensor:
        if not step.end:
            return self.answer(self.start.moved(*step)) - self.before
        tried = self._effects_on_photo()[step.feature]
        amount, effect = min(tried, key=lambda pair: abs(pair[0] - step.end))
        return effect * step.end / amount

    def merits(self, steps: list[Step], now: Tensor, effects: Tensor) -> Tensor:
        """Return the gain for the price, of as much of each step as is needed.

        It is -1 for a step whose gain is not worth a further change.
        """
        needs, gains = self.needs(now), self.signs * effects
        need, helped = (needs * (gains > 0)).max(1, keepdim=True)
        shares = torch.where(need > 0, need / gains.gather(1, helped), 1).clamp(max=1)
        gain = self.shortfall(now) - self.shortfall(now + shares * effects)
        prices = []
        for step, share in zip(steps, shares.flatten().tolist(), strict=True):
            length = share * abs(step.end - self.start.amounts[step.feature])
            price = self.prices[step.feature] * (SETTINGS.fixed_price + length)
            prices.append(price if step.end else SETTINGS.undoing_price * length + 1e-3)
        # Near the boundary many features would do. The one that the classifier reads most is meant.
        surplus = ((gains.gather(1, helped) - need) * (need > 0)).clamp(min=0).flatten()
        merits = (gain + SETTINGS.surplus_weight * surplus) / torch.tensor(prices)
        return torch.where(gain >= self.least_gains(steps, now), merits, -1)

    def choose(self, on_step: OnStep) -> tuple[list[Step], Edit]:
        """Take the best step, and again, until the goal is won or no step helps."""
        effects = {step: self.guessed_effect(step) for step in self.steps()}
        chosen, edit, now = list[Step](), self.start, self.before
        most = SETTINGS.most_features - 1 + int(self.signs.abs().sum())
        most += sum(map(bool, self.start.amounts))
        while effects and len(chosen) < most and self.shortfall(now) > 0:
            steps = list(effects)
            guesses = self.merits(steps, now, torch.stack(list(effects.values())))
            order = guesses.argsort(descending=True, stable=True)[: SETTINGS.shortlist]
            shortlist = [steps[index] for index in order.tolist()]
            tried = self.answers([self.draft(edit) + self.change_of(s) for s in shortlist]) - now
            effects.update(zip(shortlist, tried, strict=True))
            merits = self.merits(shortlist, now, tried)
            if merits.max() < 0:
                break
            chosen.append(best := shortlist[merits.argmax()])
            edit = edit.moved(*best)
            # An overshoot disturbs the held labels, and further changes would come for their sake.
            if self.needs(now).any() and not self.needs(self.answer(edit)).any():
                edit = self.eased(edit, best, is_main=len(chosen) == 1)
            now = self.answer(edit)
            effects = {step: each for step, each in effects.items() if step.feature != best.feature}
            on_step(len(chosen) / (most + 1), self.draft(edit))
        return chosen, edit

    def least_gains(self, steps: list[Step], now: Tensor) -> Tensor:
        """Return the gain for which each step is worth its place in the sentence."""
        prices = torch.tensor([self.prices[step.feature] for step in steps])
        if self.is_won(now):
            least = SETTINGS.least_gain_once_won * prices**3
        else:
            least = (SETTINGS.least_gain * prices**2).clamp(max=0.9 * float(self.shortfall(now)))
        return least * torch.tensor([bool(step.end) for step in steps])  # undoing adds nothing

    def release_lost_labels(self, edit: Edit) -> None:
        """Stop holding the labels that could not be held, so no change stays for their sake."""
        self.held = self.held * (self.held * self.answer(edit) > 0)

    def eased(self, edit: Edit, step: Step, is_main: bool) -> Edit:
        """Take back as much of a step as the goal can spare, by a secant search."""
        allowed = self.shortfall(high := self.answer(edit)) + 0.02
        least = SETTINGS.least_amount if is_main else SETTINGS.smallest_step
        near, far = self.start.amounts[step.feature], edit.amounts[step.feature]
        if self.shortfall(low := self.answer(edit.moved(step.feature, near))) <= allowed:
            return edit.moved(step.feature, near)
        for _ in range(SETTINGS.easings):
            shares = torch.arange(1, 10) / 10
            enough = shares[self.shortfall(low.lerp(high, shares[:, None])) <= allowed]
            if not len(enough):
                break
            share = float(enough[0])
            amount = round(round((near + share * (far - near)) / SETTINGS.grid) * SETTINGS.grid, 2)
            if step.end:
                amount = math.copysign(max(abs(amount), least), step.end)
            if not min(near, far) < amount < max(near, far):
                break
            margins = self.answer(edit.moved(step.feature, amount))
            if self.shortfall(margins) <= allowed:
                far, high = amount, margins
            else:
                near, low = amount, margins
        return edit.moved(step.feature, far)

    def exact(self, edit: Edit) -> Tensor:
        return self.models.log_odds(self.view.picture(edit))[0].cpu()


def between(start: Edit, end: Edit, share: float) -> Edit:
    pairs = zip(start.amounts, end.amounts, strict=True)
    return Edit(tuple(b if share == 1 else a + share * (b - a) for a, b in pairs), end.style)


def _boldest(start: Edit, found: Edit, limits: Tensor) -> Edit:
    """Return the edit for λ = 1. A feature that is being undone stops at the photo's own."""
    amounts = []
    for first, amount, (low, high) in zip(
        start.amounts, found.amounts, limits.T.tolist(), strict=True
    ):
        if first:
            low, high = min(first, 0), max(first, 0)
        further = first + SETTINGS.boldest * (amount - first)
        amounts.append(min(max(further, low), high))
    return Edit(tuple(amounts), found.style)


def _smallest_edit(search: _Search, on_step: OnStep) -> Edit | None:
    start = whole = search.start
    view = search.view
    chosen, found = search.choose(on_step)
    search.release_lost_labels(found)
    for step in reversed(chosen):
        whole = whole.moved(*step)
        found = search.eased(found, step, is_main=step == chosen[0])
    # The drafts are a little off, so the exact picture may need some of what was eased off.
    lacking = {}
    for edit in (found, between(found, whole, 0.4), whole):
        lacking[edit] = float(search.needs(search.exact(edit)).max())
        if lacking[edit] < search.wanted / 2:
            break
    edit = min(lacking, key=lacking.__getitem__)
    # Only a goal that is still lost may use the room that is kept for λ.
    tries = (between(edit, _boldest(start, edit, view.limits), share) for share in (0, 0.5, 1))
    return next((each for each in tries if search.is_won(search.exact(each))), None)


def features_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """The default λ gives the smallest change that is firm. Other values of λ scale that change."""
    view = problem.face
    start = view.edit_of(problem.x) if view else None
    assert view is not None and start is not None
    start = start if any(start.amounts) else start._replace(style=problem.style)
    weights = SETTINGS.held_weights if problem.held.any() else (0.0,)
    searches = (_Search(models, problem, view, start, weight) for weight in weights)
    found = next(filter(None, (_smallest_edit(search, on_step) for search in searches)), None)
    if found is None:
        return problem.unchanged
    boldest = _boldest(start, found, view.limits)

    def picture(edit: Edit) -> Tensor:
        return view.picture(edit).to(models.device)

    def at(lam: float) -> Tensor:
        if lam < DEFAULT_LAM:
            return line_search(models, problem, lambda s: picture(between(start, found, s)), lam)
        return picture(between(found, boldest, (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM)))

    return Solution("features", at)
