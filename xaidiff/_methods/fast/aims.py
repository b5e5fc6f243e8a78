"""How sure the classifier must become."""

import numpy as np
from torch import Tensor

from xaidiff._images.pixels import GREY_LEVEL
from xaidiff._methods.samplers import DEFAULT_LAM

# The log-odds that λ asks for, as multiples of the default λ's.
_LAMS, _AIMS = (0.1, 0.2, DEFAULT_LAM, 1.0), (-0.35, 0.35, 1.0, 2.0)
_SURE, _SUREST = 6.0, 8.0  # log-odds against the target, between which the aim grows
_SHARES = (0.6, 1.5)


def aim_of(lam: float, start: float, default: float) -> float:
    """From the image's own log-odds at λ = 0, through the decision boundary near λ = 0.15."""
    aims = [start, *(default * each for each in _AIMS)]
    aims[1] = max(aims[1], start / 2)
    return float(np.interp(lam, (0, *_LAMS), aims))


def share_of_aim(edits: Tensor, start: float) -> Tensor:
    """How much of an aim each edit must reach: all of it, at one grey level of mean change.

    Equation 11 trades certainty for closeness. So a large edit stops early, before it pushes a
    hesitant classifier beyond any real image, and a faint one goes on until it can be seen.
    """
    size = edits.abs().mean((1, 2, 3)) / GREY_LEVEL
    return (min(max(-start, _SURE), _SUREST) / _SURE * size ** (-1 / 3)).clamp(*_SHARES)
