"""The editor's path: λ is the level that it is asked for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution, line_search
from xaidiff.methods.pruning import pruner
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLES, EditRequest, FittedEditor
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM


@dataclass(frozen=True)
class EditorMethodConfig:
    # what each round adds to the level of a label that falls short
    level_steps: tuple[float, ...] = (0.5, 0.5, 1.0, 1.0, 0.0)
    # at λ = 1, and the most that one pass is asked for
    top_level: float = 2.0
    # the edit also grows by this share up to λ = 1, since an editor's levels saturate
    extra_gain: float = 0.2
    # of the styles: as with a GAN, the truncated ones are the cleaner
    style_truncation: float = 0.5
    # the share of the way under which the faintest edit fades into the photo
    fade_share: float = 0.2


EDITOR_METHOD = EditorMethodConfig()


def asked_signs(models: Models, goal: Goal, x: Tensor) -> Tensor | None:
    """What to ask the editor for, by label. None if there is none that has learned it."""
    if models.editor is None:
        return None
    margins = models.log_odds(x)
    known = margins.new_tensor([[n in models.editor.columns for n in range(margins.shape[1])]])
    if goal.multilabel or (goal.signs > 0).any():
        signs = goal.signs * (goal.signs * margins <= 0) if goal.multilabel else goal.signs
        return None if (signs * (1 - known)).any() else signs
    allowed = (known > 0) & ~goal.named  # any other class will do, so the likeliest is asked for
    best = margins.masked_fill(~allowed, -torch.inf).argmax(1, keepdim=True)
    return torch.zeros_like(margins).scatter(1, best, 1) if allowed.any() else None


def _drawn(editor: FittedEditor, problem: Problem, signs: Tensor, levels: Tensor) -> Tensor:
    """Each label gets a pass, the highest level first: together they are too rare to learn.

    What a level has above the top one goes to another pass, which fades in.
    """
    noise, image = problem.noise(), problem.x
    style, grain = (
        EDITOR_METHOD.style_truncation * noise.normal(STYLES),
        noise.normal(1, *editor.size),
    )
    signs, levels = signs[:, editor.columns], levels[:, editor.columns]
    for column in levels[0].argsort(descending=True, stable=True).tolist():
        one = signs * (torch.arange(signs.shape[1], device=signs.device) == column)
        level, share = float(levels[0, column]), float(one.any())
        while share > 0:
            ask = EditRequest(one, min(level, EDITOR_METHOD.top_level) * one.abs(), style, grain)
            image = image.lerp(editor.edited(image, ask), share)
            level -= EDITOR_METHOD.top_level
            share = min(level, 1)
    return problem.confine(image)


def editor_path(models: Models, problem: Problem, on_step: OnStep) -> Solution:
    """The default λ is level 1, or the first above it that convinces the classifier.

    A non-target label that moves is asked back.
    """
    editor, goal, asked = models.editor, problem.goal, asked_signs(models, problem.goal, problem.x)
    assert editor is not None and asked is not None
    wanted = goal.signs + problem.held if goal.multilabel else asked
    levels, attempts = asked.abs(), []
    for attempt, step in enumerate(EDITOR_METHOD.level_steps, 1):
        draft = _drawn(editor, problem, wanted * (levels > 0), levels)
        prune = pruner(models, problem, draft)
        attempts.append((levels, prune, image := prune(draft)))
        on_step(attempt / len(EDITOR_METHOD.level_steps), image)
        valid, firmness, holds = problem.merit(models, image)
        if valid and ((firmness == 0 and holds) or levels.max() >= EDITOR_METHOD.top_level):
            break
        short = wanted * models.log_odds(image) < problem.firm(models) * asked.abs()
        levels = levels + step * short
    levels, prune, whole = max(attempts, key=lambda each: problem.merit(models, each[2]))
    if not goal.met(models.log_odds(whole)):
        return problem.unchanged
    signs, top = (
        wanted * (levels > 0),
        (levels + EDITOR_METHOD.level_steps[0]).maximum(EDITOR_METHOD.top_level * asked.abs()),
    )

    def begun(share: float) -> Tensor:
        image = _drawn(editor, problem, signs, LOWEST_LEVEL + share * (levels - LOWEST_LEVEL))
        return prune(problem.x.lerp(image, min(1, share / EDITOR_METHOD.fade_share)))

    def at(lam: float) -> Tensor:
        if lam <= DEFAULT_LAM:
            return whole if lam == DEFAULT_LAM else line_search(models, problem, begun, lam)
        further = (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM)
        image = _drawn(editor, problem, signs, levels.lerp(top, further))
        return prune(problem.x.lerp(image, 1 + EDITOR_METHOD.extra_gain * further))

    return Solution("editor", at)
