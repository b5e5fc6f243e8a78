"""What each changed feature earned, and whether the answer rests on something else as well."""

from dataclasses import dataclass

from torch import Tensor

from xaidiff.faces.features import NAMES, Edit
from xaidiff.faces.view import FaceView
from xaidiff.methods.goal import Goal
from xaidiff.models.on_device import Models
from xaidiff.results import Change


@dataclass(frozen=True)
class SurroundingsConfig:
    # the share of an edit's gain, from which the surroundings are worth a note
    min_gain_share: float = 0.3
    # log-odds; an honest classifier moves this much on an unfamiliar backdrop
    min_swing: float = 3.0


SURROUNDINGS = SurroundingsConfig()


def _log_odds(models: Models, goal: Goal, picture: Tensor) -> float:
    return float((goal.signs * models.log_odds(picture)).sum())


def changes_between(
    models: Models, view: FaceView, goal: Goal, start: Edit, end: Edit
) -> tuple[Change, ...]:
    """List the features that differ, with the log-odds that are lost when one alone is undone."""
    whole, changes = _log_odds(models, goal, view.picture(end)), []
    for feature, (before, after) in enumerate(zip(start.amounts, end.amounts, strict=True)):
        if before != after:
            undone = _log_odds(models, goal, view.picture(end.moved(feature, before)))
            changes.append(Change(NAMES[feature], after - before, whole - undone))
    return tuple(sorted(changes, key=lambda change: -change.log_odds))


def rests_on_surroundings(models: Models, view: FaceView, goal: Goal, edited: Tensor) -> bool:
    """Tell whether other surroundings move the answer by a good share of what the edit does."""
    own, edit = _log_odds(models, goal, view.x), view.edit_of(edited)
    assert edit is not None
    gain = _log_odds(models, goal, edited) - own
    replaced = view.in_other_surroundings(edit.style).split(1)
    swing = max(abs(_log_odds(models, goal, each) - own) for each in replaced)
    return swing >= max(SURROUNDINGS.min_swing, SURROUNDINGS.min_gain_share * gain)
