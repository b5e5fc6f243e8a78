"""How much each change to a face moved a classifier's answer, and whether the background does.

The algorithm in `methods/features.py` changes a classifier's answer with named edits of a portrait,
such as a smile or a beard. An `Edit` holds an amount (a signed strength) for each of those
features, in the order of `NAMES`. It also has a `style`, which chooses among the looks of what is
drawn, such as the frames of eyeglasses. A `FaceView` draws edits on the photo (`picture`), and
remembers the edit behind each picture (`edit_of`). This module supplies two parts of that
algorithm's result:

- the list of changes, each with the log-odds that it added (or "earned") for the goal, which is the
  set of labels that the user wants;
- a test of whether the classifier's answer also depends on something outside the face, so that the
  user can be warned. No list of face features could show such a cue, for example a background or a
  watermark.

`Models` holds the classifier. `goal.signs` is +1 for a wanted label, -1 for an unwanted one, and 0
for any other. Pictures have the shape (1, channels, height, width) and the scale -1..1.
"""

from dataclasses import dataclass

from torch import Tensor

from xaidiff.faces.features import NAMES, Edit
from xaidiff.faces.view import FaceView
from xaidiff.methods.goal import Goal
from xaidiff.models.on_device import Models
from xaidiff.results import Change


@dataclass(frozen=True)
class SurroundingsConfig:
    """How far other surroundings must move the classifier's answer, for the user to be warned."""

    # The least move, as a share of the log-odds that the edit of the face gained.
    min_gain_share: float = 0.3
    # The least move in log-odds. Even a classifier that reads only the face can move this much on
    # an unfamiliar backdrop.
    min_swing: float = 3.0


SURROUNDINGS = SurroundingsConfig()


def _total_log_odds(models: Models, goal: Goal, picture: Tensor) -> float:
    """Return the sum of the log-odds of the goal's labels, each multiplied by its sign."""
    return float((goal.signs * models.log_odds(picture)).sum())


def changes_between(
    models: Models, view: FaceView, goal: Goal, start: Edit, end: Edit
) -> tuple[Change, ...]:
    """List the features that differ between two edits, the one that earned most first.

    A feature earns the log-odds that the picture of `end` loses when that feature alone is set
    back to its amount in `start`.
    """
    log_odds_at_end = _total_log_odds(models, goal, view.picture(end))
    changes = []
    for feature, (before, after) in enumerate(zip(start.amounts, end.amounts, strict=True)):
        if before == after:
            continue
        undone = view.picture(end.with_amount(feature, before))
        earned = log_odds_at_end - _total_log_odds(models, goal, undone)
        changes.append(Change(feature=NAMES[feature], amount=after - before, log_odds=earned))
    return tuple(sorted(changes, key=lambda change: -change.log_odds))


def rests_on_surroundings(models: Models, view: FaceView, goal: Goal, edited: Tensor) -> bool:
    """Tell whether the classifier's answer depends much on what lies around the face.

    The classifier is shown the unedited head in front of plain backdrops, and with all but the face
    blurred. The largest change in its log-odds is compared with what the edit gained.

    Args:
        models: The networks, of which only the classifier is asked.
        view: What draws edits on the photo. `view.x` is the unedited photo.
        goal: The labels whose log-odds count.
        edited: A picture that `view` has drawn, and that gets the goal's labels.
    """
    edit = view.edit_of(edited)
    assert edit is not None
    photo_log_odds = _total_log_odds(models, goal, view.x)
    gain = _total_log_odds(models, goal, edited) - photo_log_odds
    swing = max(
        abs(_total_log_odds(models, goal, picture) - photo_log_odds)
        for picture in view.in_other_surroundings(edit.style).split(1)
    )
    return swing >= max(SURROUNDINGS.min_swing, SURROUNDINGS.min_gain_share * gain)
