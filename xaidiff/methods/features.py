"""The method `features`: a counterfactual of a portrait, made of named changes to the face.

A counterfactual is a realistic image, close to a photo, that a classifier labels differently. Here
it is made of face features: named edits such as a smile or a beard, which a `FaceView` draws by
warping and recolouring the photo. This module looks for the fewest and smallest changes of features
that meet the goal, which is the set of labels that the user wants. That is the objective in
equation 11 of Vaeth et al., 2024 (arXiv:2410.20890), with those drawings in place of a generative
model. The search needs no gradient, and never reads a label's name: only the classifier's log-odds
choose among the features.

The search is greedy:

1. Try each feature once on the photo, to estimate its effect on the log-odds.
2. Try the most promising steps on the edit so far, and take the one with the most gain (the drop in
   the log-odds that are still lacking) for its price. Repeat until the goal's labels reach the
   wanted log-odds, or no step is worth its price.
3. Reduce each change as far as the goal allows. The config calls this easing.
4. Draw the edit at full quality, and strengthen it again if its log-odds are too low.

That edit is the result at the default λ. λ runs from 0 (stay close to the photo) to 1 (convince the
classifier), and other values of it scale the edit's amounts.

Terms:

- An `Edit` has an amount for each feature, where 0 is no change and ±1 a clear one. It also has a
  style, which chooses a variant of what is drawn, such as the frames of eyeglasses.
- A feature's price is what it costs in the search. It is higher if the feature changes more of the
  picture, or would be rare on this face.
- A draft (`view.draft`) is a quick drawing of an edit. The exact picture (`view.picture`) is the
  slow drawing that users get. `view.x` is the unedited photo. All these images have the shape (1,
  channels, height, width) and the scale -1..1.
- A held label is a yes/no label outside the goal that should keep its answer.
- An affirmative example is an edit of a counterfactual that gets the original label back. So a
  search may start from an edit that already has amounts, which it can then undo.
- `Models` holds the classifier. A `Problem` holds the start image `x`, the goal, the held labels,
  the `FaceView` (`face`), the style, and the features that may not be used (`banned`). A `Solution`
  gives an image for each λ, which together are called a path. `on_step` is a progress callback.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces.features import ASYMMETRIC_FEATURES, FEATURES, NAMES, Edit
from xaidiff.faces.view import FaceView
from xaidiff.images.pixels import pixel_key
from xaidiff.methods.problem import OnStep, Problem, Solution, fraction_beyond_default, line_search
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM


@dataclass(frozen=True)
class FeatureSearchConfig:
    """The constants of the search. Its JavaScript version, for browsers, reads them by name."""

    # The log-odds that each of the goal's labels should reach. With less, a blur often undoes the
    # label.
    wanted: float = 2.0
    # Some classifiers are never that confident. With their median log-odds on real images as
    # `typical`, the search asks for min(wanted, typical / typical_divisor).
    typical_divisor: float = 3.0

    # The log-odds that a held label should keep.
    held_margin: float = 0.5
    # The half-width, in log-odds, of a band around the decision boundary at 0.
    boundary: float = 0.25
    # The extra weight in the loss on log-odds that a held label loses within that band.
    crossing: float = 4.0
    # The weight of the held labels in the loss, where the goal has the weight 1. Each value is
    # tried only if the searches with the earlier values have failed.
    held_weights: tuple[float, ...] = (1.0, 0.3, 0.0)

    # The share of each feature's range of amounts that the search uses. The edit for λ = 1 may use
    # the whole range.
    room: float = 0.82
    # The smallest amount that a feature is given.
    smallest_step: float = 0.15
    # The most features for a goal of one label. Each further label adds one.
    most_features: int = 6
    # The number of steps that are tried on the edit so far, before one is chosen.
    shortlist: int = 4

    # The cost of using a feature at all: a step costs price * (fixed_price + |amount|).
    fixed_price: float = 1.0
    # The price, for an amount of 1, of undoing a change that the search started with.
    undoing_price: float = 0.6
    # The weight of a step's surplus: the log-odds that the whole step gives beyond those needed.
    surplus_weight: float = 0.5
    # The relative standard deviation of the noise on the prices, which breaks near ties at random.
    price_noise: float = 0.06
    # A feature is added only if it gains this many log-odds, times the square of its price.
    least_gain: float = 0.1
    # That threshold is at most this share of the log-odds that are still lacking.
    least_gain_cap: float = 0.9
    # Once the goal is met, the threshold is this times the cube of the price. So a costly feature,
    # such as hair dye, is not added only to keep a held label.
    least_gain_once_won: float = 0.8

    # The first change that the search chose keeps at least this amount, so that people can see it.
    least_amount: float = 0.5
    # Amounts are reduced to multiples of this.
    grid: float = 0.05
    # The most tries at reducing each feature.
    easings: int = 3
    # The log-odds that reducing a feature may cost.
    easing_tolerance: float = 0.02

    # The exact picture is accepted if it lacks less than this share of the wanted log-odds.
    accepted_lack: float = 0.5
    # Otherwise, the reduced amounts move back toward the unreduced ones: first by this share of
    # the way, and then all the way.
    restored_share: float = 0.4
    # The factor on the edit's amounts at λ = 1.
    boldest: float = 1.9
    # The most drafts in one batch for the classifier.
    batch: int = 16


FEATURE_SEARCH = FeatureSearchConfig()


class Step(NamedTuple):
    """One move of the search: it sets a feature to an end of its range, or back to 0."""

    feature: int  # An index into `NAMES`, the list of all the features' names.
    amount: float

    @property
    def is_undoing(self) -> bool:
        """Whether the step takes back a change that the search started with."""
        return self.amount == 0


def _extreme_amounts(view: FaceView) -> list[list[float]]:
    """Return for each feature the lowest and the highest amount that the search tries on this face.

    `view.limits` has each feature's possible range on this face. An end of the range is left out if
    it is too near 0 to make a step.
    """
    # `first_try` is the largest amount that the search tries, so that a higher λ can go beyond it.
    caps = torch.tensor([feature.first_try for feature in FEATURES.values()])
    ranges = (FEATURE_SEARCH.room * view.limits).minimum(caps).T.tolist()
    amounts = []
    for ends in ranges:
        amounts.append([round(end, 2) for end in ends if abs(end) >= FEATURE_SEARCH.smallest_step])
    return amounts


def _interpolate(start: Edit, end: Edit, share: float) -> Edit:
    """Return the edit at this share of the way from `start` to `end`, in the style of `end`."""
    if share == 1:
        return end  # Rounding errors would make it another edit, which must be drawn again.
    pairs = zip(start.amounts, end.amounts, strict=True)
    return Edit(tuple(first + share * (last - first) for first, last in pairs), end.style)


def _boldest_edit(start: Edit, edit: Edit, limits: Tensor) -> Edit:
    """Return the edit for λ = 1, which carries on from `start` past `edit`.

    Each feature stays within `limits`, whose two rows are the lowest and the highest amounts. A
    feature that is being undone stops at 0, which is the photo's own look.
    """
    amounts = []
    for start_amount, amount, (lowest, highest) in zip(
        start.amounts, edit.amounts, limits.T.tolist(), strict=True
    ):
        if start_amount:
            lowest = min(start_amount, 0)
            highest = max(start_amount, 0)
        extrapolated = start_amount + FEATURE_SEARCH.boldest * (amount - start_amount)
        amounts.append(min(max(extrapolated, lowest), highest))
    return Edit(tuple(amounts), edit.style)


class _FeatureSearch:
    """One greedy search from an edit. It classifies drafts, and draws only its result exactly.

    Log-odds are CPU tensors whose last axis is the classifier's labels. An effect is the difference
    that a step makes to them.
    """

    def __init__(
        self, models: Models, problem: Problem, view: FaceView, start: Edit, held_weight: float
    ) -> None:
        """Prepare a search.

        Args:
            models: The networks, of which only the classifier is asked.
            problem: The problem to solve.
            view: What draws edits on the photo. `view.x` is the unedited photo.
            start: The edit that `problem.x` shows.
            held_weight: The weight of the held labels in the loss, where the goal has the weight 1.
        """
        self.models = models
        self.problem = problem
        self.view = view
        self.start = start
        self.held_weight = held_weight
        # The wanted answers of the goal's labels and of the held labels: +1 for yes and -1 for no.
        # Each tensor is 0 for the labels outside its own set.
        self.goal_signs = problem.goal.signs[0].cpu()
        self.held_signs = problem.held[0].cpu()
        self.start_log_odds = models.log_odds(problem.x)[0].cpu()
        # The photo is its own draft, and has been classified already.
        view.log_odds.setdefault(pixel_key(view.x), models.log_odds(view.x)[0].cpu())

        typical_log_odds = models.typical_log_odds(problem.goal.signs)
        self.wanted_log_odds = min(
            FEATURE_SEARCH.wanted, typical_log_odds / FEATURE_SEARCH.typical_divisor
        )
        if any(start.amounts):
            # For an affirmative, going back to the photo must be good enough. So ask for no more
            # than the photo's own log-odds. `goal_log_odds` is the lowest among the goal's labels.
            photo_log_odds = problem.goal_log_odds(models, view.x)
            self.wanted_log_odds = min(self.wanted_log_odds, photo_log_odds)

        self.extreme_amounts = _extreme_amounts(view)
        # `view.renderer.prices` has each feature's price on this face. The noise is seeded.
        noise = problem.noise().normal(len(NAMES))[0].cpu()
        self.prices = (view.renderer.prices * (1 + FEATURE_SEARCH.price_noise * noise)).tolist()
        self._log_odds_by_edit = {start: self.start_log_odds}

    # Asking the classifier

    def classify(self, pictures: list[Tensor]) -> Tensor:
        """Return the log-odds of some drafts, with a row for each.

        The classifier sees a draft only once. Its answers stay in `view.log_odds`, since the
        searches for an affirmative and for alternatives try many of the same drafts.
        """
        known = self.view.log_odds
        clamped = [picture.clamp(-1, 1) for picture in pictures]
        keys = [pixel_key(picture) for picture in clamped]
        new = {key: picture for key, picture in zip(keys, clamped, strict=True) if key not in known}
        new_keys = list(new)
        for first in range(0, len(new_keys), FEATURE_SEARCH.batch):
            batch_keys = new_keys[first : first + FEATURE_SEARCH.batch]
            batch = torch.cat([new[key] for key in batch_keys]).to(self.models.device)
            # `guiding_log_odds` runs a faster copy of the classifier.
            log_odds = self.models.classifier.guiding_log_odds(batch).cpu()
            known.update(zip(batch_keys, log_odds, strict=True))
        return torch.stack([known[key] for key in keys])

    def draft_log_odds(self, edit: Edit) -> Tensor:
        """Return the log-odds of an edit's draft, and remember them."""
        if edit not in self._log_odds_by_edit:
            self._log_odds_by_edit[edit] = self.classify([self.view.draft(edit)])[0]
        return self._log_odds_by_edit[edit]

    def exact_log_odds(self, edit: Edit) -> Tensor:
        """Return the log-odds of an edit's exact picture."""
        return self.models.log_odds(self.view.picture(edit))[0].cpu()

    # The objective

    def meets_goal(self, log_odds: Tensor) -> bool:
        """Tell whether one picture has the goal's labels, however narrowly."""
        return bool(self.problem.goal.to(log_odds.device).is_met(log_odds[None]))

    def goal_deficits(self, log_odds: Tensor) -> Tensor:
        """Return the log-odds that each of the goal's labels lacks, and 0 for other labels."""
        # deficit = max(0, wanted - sign * log_odds)
        deficits = (self.wanted_log_odds - self.goal_signs * log_odds).clamp(min=0)
        return deficits * self.goal_signs.abs()

    def held_deficits(self, log_odds: Tensor, margin: float) -> Tensor:
        """Return how far each held label's log-odds are under a margin, and 0 for other labels.

        A label that started under the margin need only keep what it had.
        """
        # deficit = max(0, min(margin, |log_odds at the start|) - sign * log_odds)
        to_keep = self.start_log_odds.abs().clamp(max=margin)
        return (to_keep - self.held_signs * log_odds).clamp(min=0) * self.held_signs.abs()

    def loss(self, log_odds: Tensor) -> Tensor:
        """Return what the search brings to 0: the deficits of the goal and of the held labels."""
        # loss = sum(goal deficit + held_weight * (held deficit + crossing * crossed)) over labels
        # `crossed` is how far a held label has gone through the band around the decision boundary.
        crossed = self.held_deficits(log_odds, FEATURE_SEARCH.boundary).clamp(
            max=2 * FEATURE_SEARCH.boundary
        )
        held_loss = (
            self.held_deficits(log_odds, FEATURE_SEARCH.held_margin)
            + FEATURE_SEARCH.crossing * crossed
        )
        return (self.goal_deficits(log_odds) + self.held_weight * held_loss).sum(-1)

    # Estimating what each step does

    def possible_steps(self) -> list[Step]:
        """List the steps that may be taken. A feature that the start uses can only be undone."""
        steps = []
        for feature, amounts in enumerate(self.extreme_amounts):
            if self.start.amounts[feature]:
                steps.append(Step(feature, 0.0))
            elif NAMES[feature] not in self.problem.banned:
                steps += [Step(feature, amount) for amount in amounts]
        return steps

    def pixel_change(self, step: Step) -> Tensor:
        """Return the difference that a step makes to the pixels.

        Such differences add up, roughly. So a step can be tried on any edit with no new drawing.
        """
        if step.is_undoing:
            return self.view.draft(self.start.with_amount(*step)) - self.view.draft(self.start)
        step_alone = Edit(style=self.start.style).with_amount(*step)
        return self.view.draft(step_alone) - self.view.x

    def effects_on_photo(self) -> dict[int, list[tuple[float, Tensor]]]:
        """Try each feature alone on the photo, and return its (amount, effect) pairs by index.

        The pairs are cached in `view.effects`, for later searches on the same photo and style.
        """
        view = self.view
        style = self.start.style
        if style in view.effects:
            return view.effects[style]

        steps = []
        for feature, amounts in enumerate(self.extreme_amounts):
            # Unless a feature is in `ASYMMETRIC_FEATURES`, its two directions are opposites, and
            # one try will do.
            if amounts and NAMES[feature] not in ASYMMETRIC_FEATURES:
                amounts = [max(amounts, key=abs)]
            steps += [Step(feature, amount) for amount in amounts]
        drafts = [view.x + self.pixel_change(step) for step in steps]
        log_odds = self.classify([view.x, *drafts])

        effects: dict[int, list[tuple[float, Tensor]]] = {}
        for step, effect in zip(steps, log_odds[1:] - log_odds[0], strict=True):
            effects.setdefault(step.feature, []).append((step.amount, effect))
        view.effects[style] = effects
        return effects

    def estimate_effect(self, step: Step) -> Tensor:
        """Estimate a step's effect, by scaling that of the nearest amount which was tried."""
        if step.is_undoing:
            return self.draft_log_odds(self.start.with_amount(*step)) - self.start_log_odds
        tries = self.effects_on_photo()[step.feature]
        tried_amount, effect = min(tries, key=lambda pair: abs(pair[0] - step.amount))
        return effect * step.amount / tried_amount

    # Choosing steps

    def step_price(self, step: Step, share: float) -> float:
        """Return the price of taking this share of a step."""
        length = share * abs(step.amount - self.start.amounts[step.feature])
        if step.is_undoing:
            # Gains are divided by the price, so the small term keeps it above 0.
            return FEATURE_SEARCH.undoing_price * length + 1e-3
        return self.prices[step.feature] * (FEATURE_SEARCH.fixed_price + length)

    def minimum_gains(self, steps: list[Step], log_odds: Tensor) -> Tensor:
        """Return by how much each step must lower the loss, to justify one more changed feature."""
        prices = torch.tensor([self.prices[step.feature] for step in steps])
        if self.meets_goal(log_odds):
            gains = FEATURE_SEARCH.least_gain_once_won * prices**3
        else:
            cap = FEATURE_SEARCH.least_gain_cap * float(self.loss(log_odds))
            gains = (FEATURE_SEARCH.least_gain * prices**2).clamp(max=cap)
        adds_a_feature = torch.tensor([not step.is_undoing for step in steps])
        return gains * adds_a_feature

    def score_steps(self, steps: list[Step], log_odds: Tensor, effects: Tensor) -> Tensor:
        """Return each step's gain for its price, or -1 if the gain is not worth a further change.

        Args:
            steps: The steps to compare.
            log_odds: The log-odds of the edit so far.
            effects: The effect of each whole step, of shape (steps, labels).
        """
        # Among the goal's labels that a step helps, the one with the largest deficit decides how
        # much of the step is needed:   share = min(1, deficit / progress)
        progress_by_label = self.goal_signs * effects
        helped_deficits = self.goal_deficits(log_odds) * (progress_by_label > 0)
        deficit, label = helped_deficits.max(1, keepdim=True)
        progress = progress_by_label.gather(1, label)
        shares = torch.where(deficit > 0, deficit / progress, 1).clamp(max=1)

        gains = self.loss(log_odds) - self.loss(log_odds + shares * effects)
        steps_and_shares = zip(steps, shares.flatten().tolist(), strict=True)
        prices = torch.tensor([self.step_price(step, share) for step, share in steps_and_shares])
        # Near the decision boundary, many features would do. The surplus prefers the one that the
        # classifier responds to most, which is the better explanation.
        surplus = ((progress - deficit) * (deficit > 0)).clamp(min=0).flatten()

        scores = (gains + FEATURE_SEARCH.surplus_weight * surplus) / prices
        return torch.where(gains >= self.minimum_gains(steps, log_odds), scores, -1)

    def best_step(self, edit: Edit, log_odds: Tensor, effects: dict[Step, Tensor]) -> Step | None:
        """Try the most promising steps on an edit. Return the best, unless none is worth taking.

        Args:
            edit: The edit so far.
            log_odds: Its log-odds.
            effects: The estimated effect of each step that is left. The estimates of the steps
                that are tried here are replaced, in place, by what was measured.
        """
        steps = list(effects)
        estimated_scores = self.score_steps(steps, log_odds, torch.stack(list(effects.values())))
        best_first = estimated_scores.argsort(descending=True, stable=True).tolist()
        shortlist = [steps[index] for index in best_first[: FEATURE_SEARCH.shortlist]]

        drafts = [self.view.draft(edit) + self.pixel_change(step) for step in shortlist]
        measured_effects = self.classify(drafts) - log_odds
        effects.update(zip(shortlist, measured_effects, strict=True))
        scores = self.score_steps(shortlist, log_odds, measured_effects)
        return None if scores.max() < 0 else shortlist[scores.argmax()]

    def take_steps(self, on_step: OnStep) -> tuple[list[Step], Edit]:
        """Take the best step until the loss is 0 or none helps. Return the steps and the edit."""
        goal_labels = int(self.goal_signs.abs().sum())
        features_to_undo = sum(amount != 0 for amount in self.start.amounts)
        max_steps = FEATURE_SEARCH.most_features + (goal_labels - 1) + features_to_undo

        effects = {step: self.estimate_effect(step) for step in self.possible_steps()}
        taken: list[Step] = []
        edit = self.start
        log_odds = self.start_log_odds
        while effects and len(taken) < max_steps and self.loss(log_odds) > 0:
            best = self.best_step(edit, log_odds, effects)
            if best is None:
                break
            taken.append(best)
            edit = edit.with_amount(*best)
            # The step that satisfies the goal is reduced at once. An overshoot would disturb the
            # held labels, and the search would add further changes only to restore them.
            was_lacking = self.goal_deficits(log_odds).any()
            if was_lacking and not self.goal_deficits(self.draft_log_odds(edit)).any():
                edit = self.reduce(edit, best, is_main=len(taken) == 1)
            log_odds = self.draft_log_odds(edit)
            effects = {step: effects[step] for step in effects if step.feature != best.feature}
            on_step(len(taken) / (max_steps + 1), self.view.draft(edit))
        return taken, edit

    # Making the edit small

    def release_lost_labels(self, edit: Edit) -> None:
        """Give up the held labels that this edit flips, so that no change is kept for them."""
        is_kept = self.held_signs * self.draft_log_odds(edit) > 0
        self.held_signs = self.held_signs * is_kept

    def reduce(self, edit: Edit, step: Step, is_main: bool) -> Edit:
        """Take back as much of one step as the loss allows, by a secant search on its amount.

        Args:
            edit: The edit, which includes the step.
            step: The step to reduce.
            is_main: Whether it was the first step, which must stay large enough to be seen.
        """
        feature = step.feature
        # The search narrows the range between a weak amount, which falls short, and a strong one.
        strong_amount = edit.amounts[feature]
        strong_log_odds = self.draft_log_odds(edit)
        max_loss = self.loss(strong_log_odds) + FEATURE_SEARCH.easing_tolerance
        weak_amount = self.start.amounts[feature]
        weak_log_odds = self.draft_log_odds(edit.with_amount(feature, weak_amount))
        if self.loss(weak_log_odds) <= max_loss:
            return edit.with_amount(feature, weak_amount)

        min_amount = FEATURE_SEARCH.least_amount if is_main else FEATURE_SEARCH.smallest_step
        tenths = torch.arange(1, 10) / 10
        for _ in range(FEATURE_SEARCH.easings):
            # Guess the first tenth of the range that is enough, as if the log-odds were linear.
            predicted_log_odds = weak_log_odds.lerp(strong_log_odds, tenths[:, None])
            sufficient = tenths[self.loss(predicted_log_odds) <= max_loss]
            if not len(sufficient):
                break
            amount = weak_amount + float(sufficient[0]) * (strong_amount - weak_amount)
            amount = round(round(amount / FEATURE_SEARCH.grid) * FEATURE_SEARCH.grid, 2)
            if not step.is_undoing:
                amount = math.copysign(max(abs(amount), min_amount), step.amount)
            if not min(weak_amount, strong_amount) < amount < max(weak_amount, strong_amount):
                break

            log_odds = self.draft_log_odds(edit.with_amount(feature, amount))
            if self.loss(log_odds) <= max_loss:
                strong_amount = amount
                strong_log_odds = log_odds
            else:
                weak_amount = amount
                weak_log_odds = log_odds
        return edit.with_amount(feature, strong_amount)

    def correct_for_drafts(self, reduced: Edit, unreduced: Edit) -> Edit:
        """Restore some of what was reduced, if the exact picture lacks too many log-odds.

        The edit was reduced by the log-odds of drafts, which differ a little from the exact
        picture's.
        """
        partly_restored = _interpolate(reduced, unreduced, FEATURE_SEARCH.restored_share)
        deficits = {}
        for edit in (reduced, partly_restored, unreduced):
            deficits[edit] = float(self.goal_deficits(self.exact_log_odds(edit)).max())
            if deficits[edit] < FEATURE_SEARCH.accepted_lack * self.wanted_log_odds:
                break
        return min(deficits, key=lambda edit: deficits[edit])

    def run(self, on_step: OnStep) -> Edit | None:
        """Return a small edit whose exact picture meets the goal, or None if none is found."""
        steps, reduced = self.take_steps(on_step)
        self.release_lost_labels(reduced)
        unreduced = self.start
        for step in reversed(steps):
            unreduced = unreduced.with_amount(*step)
            reduced = self.reduce(reduced, step, is_main=step == steps[0])
        edit = self.correct_for_drafts(reduced, unreduced)

        # If the goal is still not met, try the larger amounts that are kept for a higher λ.
        boldest = _boldest_edit(self.start, edit, self.view.limits)
        for share in (0, 0.5, 1):
            bolder = _interpolate(edit, boldest, share)
            if self.meets_goal(self.exact_log_odds(bolder)):
                return bolder
        return None


def _find_edit(
    models: Models, problem: Problem, view: FaceView, start: Edit, on_step: OnStep
) -> Edit | None:
    """Search for an edit. After each failure, search again with less weight on the held labels."""
    held_weights = FEATURE_SEARCH.held_weights if problem.held.any() else (0.0,)
    for held_weight in held_weights:
        edit = _FeatureSearch(models, problem, view, start, held_weight).run(on_step)
        if edit is not None:
            return edit
    return None


def features_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Solve a problem by changing a face's features, and return an image for every λ.

    `problem.face` must be set, and `problem.x` must be its photo or a picture that it has drawn.
    If no edit meets the goal, the solution is the unchanged image.
    """
    view = problem.face
    assert view is not None
    start = view.edit_of(problem.x)  # The view remembers the edit behind each picture it has drawn.
    assert start is not None
    if not any(start.amounts):
        start = start._replace(style=problem.style)
    edit = _find_edit(models, problem, view, start, on_step)
    if edit is None:
        return problem.unchanged
    boldest = _boldest_edit(start, edit, view.limits)

    def draw_weaker(strength: float) -> Tensor:
        return view.picture(_interpolate(start, edit, strength)).to(models.device)

    def at(lam: float) -> Tensor:
        if lam < DEFAULT_LAM:
            # Bisect for the strength (the share of the edit, from 0 to 1) whose log-odds correspond
            # to this λ. Half of the default λ stands for the decision boundary.
            return line_search(models, problem, draw_weaker, lam)
        # The fraction runs from 0 at the default λ to 1 at λ = 1.
        bolder = _interpolate(edit, boldest, fraction_beyond_default(lam))
        return view.picture(bolder).to(models.device)

    return Solution("features", at)
