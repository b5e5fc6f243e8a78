"""The method `editor`: a counterfactual from a network that edits an image in one pass.

A counterfactual is a realistic image, close to a photo, that a classifier labels differently. The
editor is a network that `xaidiff fit` has trained to draw those for one classifier. A request to it
names a label, a sign (+1 to turn the label on, -1 to turn it off) and a level, which says how
strongly the label should show. Level 0 stands for the decision boundary, and level 1 for a typical
real image beyond it. The *goal*, or target, is the set of labels that the user wants. Its `signs`
are +1 for a wanted label, -1 for an unwanted one, and 0 where either will do.

1. Ask for each target label at level 1.
2. Prune the edit, which undoes the parts of it that the classifier ignores.
3. Raise the level of each label that falls short, and try again. This includes the held labels:
   those outside the target that should keep their answers. If a held label has flipped, the editor
   is asked to restore it.
4. Give an image for each value of the setting λ, from 0 (stay close to the photo) to 1 (convince
   the classifier). At `DEFAULT_LAM`, that image is the best attempt. Other values of λ draw the
   edit anew at lower or higher levels, since a blend of two images would show, for example, two
   mouths.

`Models` holds the classifier and the editor. A `Problem` holds the photo `x`, the goal and the
signs of the held labels. A `Solution` gives an image for each λ, which together are called a path.
Images have the shape (1, channels, height, width) and the scale -1..1. Signs and levels have the
shape (1, labels), in the order of the classifier's labels. `editor.columns` lists the indices of
the labels that the editor has learned.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import (
    OnStep,
    Problem,
    Rank,
    Solution,
    fraction_beyond_default,
    line_search,
)
from xaidiff.methods.pruning import Pruner, make_pruner
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLE_SIZE, EditRequest, FittedEditor
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM


@dataclass(frozen=True)
class EditorMethodConfig:
    """The levels at which the editor is asked."""

    # There is one attempt for each entry. After that attempt, the entry is added to the level of
    # each label whose log-odds are still too low.
    level_steps: tuple[float, ...] = (0.5, 0.5, 1.0, 1.0, 0.0)
    # The level at λ = 1, and the most that one pass of the editor is asked for.
    top_level: float = 2.0
    # The edit is also scaled up, by this share at λ = 1, since an editor's levels saturate.
    extra_gain: float = 0.2
    # The standard deviation of the random style vector, which chooses among possible edits. As with
    # a GAN's truncation trick, a value under 1 gives cleaner images.
    style_truncation: float = 0.5
    # For a λ below the default, the edit is weakened to a strength from 0 (the photo) to 1 (the
    # best attempt). If that strength is below this value, the edited image is also blended with the
    # photo.
    fade_share: float = 0.2


EDITOR_METHOD = EditorMethodConfig()


class _Attempt(NamedTuple):
    """One try at the edit."""

    levels: Tensor
    prune: Pruner  # The function that prunes this edit, at any strength.
    image: Tensor  # It is pruned already.
    # A tuple that prefers images that meet the goal (`is_valid`), then those that do so by a safe
    # margin of log-odds (`is_confident`), then those that keep the held labels (`holds_others`).
    rank: Rank


def editor_request_signs(models: Models, goal: Goal, x: Tensor) -> Tensor | None:
    """Return the signs to ask the editor for, so that the image `x` meets the goal.

    The sign is 0 for a label that needs no edit. The result is None if there is no editor, or if
    the goal needs a label that the editor has not learned.
    """
    if models.editor is None:
        return None
    log_odds = models.log_odds(x)
    is_learned = torch.zeros_like(log_odds, dtype=torch.bool)
    is_learned[:, models.editor.columns] = True

    if goal.multilabel:  # The labels are independent yes/no questions, and not competing classes.
        is_unmet = goal.signs * log_odds <= 0
        signs = goal.signs * is_unmet
    elif (goal.signs > 0).any():
        signs = goal.signs
    else:
        # The goal only rules classes out, and `goal.named` marks those. Ask for the likeliest of
        # the other classes.
        is_allowed = is_learned & ~goal.named
        if not is_allowed.any():
            return None
        likeliest = log_odds.masked_fill(~is_allowed, -torch.inf).argmax(1, keepdim=True)
        signs = torch.zeros_like(log_odds).scatter(1, likeliest, 1)
    return None if signs[~is_learned].any() else signs


def _run_editor(editor: FittedEditor, problem: Problem, signs: Tensor, levels: Tensor) -> Tensor:
    """Edit `problem.x` toward each label that has a sign, and return the image unpruned.

    Each label gets a pass of its own, the highest level first, since combinations of labels are
    too rare for the editor to learn. If a level exceeds `top_level`, the excess is requested in a
    further pass. That pass is blended in gradually, so that the image does not jump as the level
    rises.
    """
    # The editor's two random inputs: a vector that chooses among edits, and noise for texture.
    noise = problem.noise()
    style = EDITOR_METHOD.style_truncation * noise.normal(STYLE_SIZE)
    grain = noise.normal(1, *editor.size)

    signs = signs[:, editor.columns]
    levels = levels[:, editor.columns]
    columns = torch.arange(signs.shape[1], device=signs.device)
    image = problem.x
    for column in levels[0].argsort(descending=True, stable=True).tolist():
        if not signs[0, column]:
            continue
        one_sign = signs * (columns == column)
        remaining_level = float(levels[0, column])
        blend = 1.0
        while blend > 0:
            level = min(remaining_level, EDITOR_METHOD.top_level)
            request = EditRequest(one_sign, level * one_sign.abs(), style, grain)
            image = image.lerp(editor.edit(image, request), blend)
            remaining_level -= EDITOR_METHOD.top_level
            blend = min(remaining_level, 1)
    return problem.confine(image)  # This undoes any change outside the user's mask.


def _search_levels(
    models: Models, problem: Problem, signs: Tensor, first_levels: Tensor, on_step: OnStep
) -> _Attempt:
    """Raise the levels until the classifier is convinced, and return the best attempt.

    Args:
        models: The networks, which include an editor.
        problem: The problem to solve.
        signs: The wanted answers of the target labels and of the held labels.
        first_levels: 1 for each label that needs an edit. The others have 0, and get no pass
            until they flip.
        on_step: The progress callback.
    """
    assert models.editor is not None
    # A label that is being edited must pass the decision boundary by a safe margin. Any other label
    # need only stay on its side of the boundary.
    required_log_odds = problem.required_log_odds(models) * first_levels
    levels = first_levels
    attempts = []
    for number, level_step in enumerate(EDITOR_METHOD.level_steps, 1):
        unpruned = _run_editor(models.editor, problem, signs * (levels > 0), levels)
        prune = make_pruner(models, problem, unpruned)
        image = prune(unpruned)
        on_step(number / len(EDITOR_METHOD.level_steps), image)
        rank = problem.rank(models, image)
        attempts.append(_Attempt(levels=levels, prune=prune, image=image, rank=rank))

        is_satisfying = rank.is_confident and rank.holds_others
        if rank.is_valid and (is_satisfying or levels.max() >= EDITOR_METHOD.top_level):
            break
        falls_short = signs * models.log_odds(image) < required_log_odds
        levels = levels + level_step * falls_short
    return max(attempts, key=lambda attempt: attempt.rank)


def editor_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """Solve a problem with the editor, and return an image for every λ.

    The caller must have checked with `editor_request_signs` that the editor can serve the goal. If
    no attempt meets the goal, the solution is the unchanged image.
    """
    editor = models.editor
    goal = problem.goal
    asked = editor_request_signs(models, goal, problem.x)
    assert editor is not None and asked is not None
    wanted_signs = goal.signs + problem.held if goal.multilabel else asked
    best = _search_levels(models, problem, wanted_signs, asked.abs(), on_step)
    if not best.rank.is_valid:
        return problem.unchanged

    signs = wanted_signs * (best.levels > 0)
    # At λ = 1 every level is at least one step higher, and the asked ones reach the top level.
    one_step_higher = best.levels + EDITOR_METHOD.level_steps[0]
    highest_levels = one_step_higher.maximum(EDITOR_METHOD.top_level * asked.abs())

    def draw_weaker(strength: float) -> Tensor:
        """Draw between the photo, at strength 0, and the best attempt, at 1."""
        # At `LOWEST_LEVEL`, which is negative, a label has begun to show and is not yet given.
        levels = LOWEST_LEVEL + strength * (best.levels - LOWEST_LEVEL)
        image = _run_editor(editor, problem, signs, levels)
        # Even the editor's lowest level changes the image, so the weakest edits fade into the
        # photo.
        opacity = min(1, strength / EDITOR_METHOD.fade_share)
        return best.prune(problem.x.lerp(image, opacity))

    def at(lam: float) -> Tensor:
        if lam < DEFAULT_LAM:
            # Bisect for the strength whose log-odds correspond to this λ.
            return line_search(models, problem, draw_weaker, lam)
        if lam == DEFAULT_LAM:
            return best.image
        fraction = fraction_beyond_default(lam)  # 0 at the default λ, and 1 at λ = 1
        image = _run_editor(editor, problem, signs, best.levels.lerp(highest_levels, fraction))
        return best.prune(problem.x.lerp(image, 1 + EDITOR_METHOD.extra_gain * fraction))

    return Solution("editor", at)
