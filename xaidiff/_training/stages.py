"""How an editor's training changes with the number of images that it has seen."""

from typing import NamedTuple

import numpy as np


class Stage(NamedTuple):
    """The first five are weights of the loss's terms, beside the critic's 1."""

    valid: float = 0.16
    short: float = 0.0  # of what an edit lacks to be well past the boundary
    held: float = 0.05
    partner: float = 1.0
    whole: float = 0.25  # the backbone's score of a whole window has a very noisy gradient
    unnamed: float = 0.3  # how much the critic is told of the other labels
    pasted: float = 0.6  # the share of ways back that start from a partner's pixels
    common_first: float = 0.0  # the share of pairs that start from the commoner answer
    back: float = 1.0  # the share of edits that get a way back
    pace: float = 1.0  # of the editor's learning, beside the critic's


# Pushed by the classifier from the start, an editor finds an adversarial edit before the true one.
_FIRST, _FIRM = Stage(), Stage(short=0.4)
# Partners teach shapes quickly, but at length they draw someone else.
_LATE = _FIRM._replace(
    valid=0.2,
    held=0.15,
    partner=0.4,
    whole=0.5,
    unnamed=1.0,
    pasted=0.35,
    common_first=0.35,
    back=0.5,
    pace=0.6,
)
_STAGES = {1000: _FIRST, 2500: _FIRM, 20_000: _FIRM, 60_000: _LATE}


def stage_at(images: int) -> Stage:
    """Between two stages, each number moves evenly."""
    columns = zip(*_STAGES.values(), strict=True)
    return Stage(*(float(np.interp(images, list(_STAGES), column)) for column in columns))
