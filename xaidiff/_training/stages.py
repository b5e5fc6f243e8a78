"""How an editor's training changes with the number of images that it has seen."""

from typing import NamedTuple

import numpy as np


class Stage(NamedTuple):
    """The first eleven are weights of the loss's terms, beside the critic's 1."""

    close: float = 1.0
    valid: float = 0.16
    short: float = 0.0  # of what an edit lacks to be well past the boundary
    held: float = 0.05
    blind: float = 0.0  # of the critic's scores without the answers, which ask only for realism
    deep: float = 0.0  # of the critic's deep head, which costs no time while this is 0
    deep_blind: float = 0.0  # of its scores without the answers
    margin: float = 0.0  # of how far a held label has moved into doubt
    layers: float = 0.0  # of keeping each layer to its job
    hidden: float = 0.0  # of paint that is unlike the partner, even where it does not show
    whole: float = 0.25  # the backbone's score of a whole window has a very noisy gradient
    unnamed: float = 0.3  # how much the critic is told of the other labels
    drawn: float = 0.0  # how much a tint's fine detail counts as paint, where partners are compared
    common_first: float = 0.0  # the share of pairs that start from the commoner answer
    back: float = 1.0  # the share of edits that get a way back
    pasted: float = 0.6  # the share of ways back that start from a partner's pixels
    pace: float = 1.0  # of the editor's learning, beside the critic's


_LATE = Stage(
    valid=0.1,
    short=0.5,
    held=0.12,
    blind=0.3,
    layers=1.0,
    whole=0.5,
    unnamed=1.0,
    drawn=1.0,
    common_first=0.35,
    back=0.5,
    pace=0.8,
)
_LAST = _LATE._replace(
    close=0.8,
    valid=0.13,
    short=1.2,
    held=0.2,
    blind=0.5,
    deep=0.35,
    deep_blind=0.1,  # at 0.7, the editor learns to pinch noses
    margin=0.3,
    hidden=32.0,
    common_first=0.5,
    pasted=0.9,
)
_LONG = {60_000: _LATE, 250_000: _LATE, 280_000: _LAST}
_STAGES = {20_000: Stage(), **_LONG}
# Where the classifier sees only some edits, too many stay short. But pushed hard from the start,
# an editor would find an adversarial edit before the true one.
_SELDOM_ASKED = {1000: Stage(), 2500: Stage(short=0.4), 20_000: Stage(short=0.4), **_LONG}


def stage_at(images: int, seldom_asked: bool) -> Stage:
    """Between two stages, each number moves evenly."""
    stages = _SELDOM_ASKED if seldom_asked else _STAGES
    columns = zip(*stages.values(), strict=True)
    return Stage(*(float(np.interp(images, list(stages), column)) for column in columns))
