"""The choices behind one explanation."""

from dataclasses import dataclass
from numbers import Integral, Real

from xaidiff.errors import InputError
from xaidiff.registry import DEFAULT_LAM, METHODS

_STEPS = (2, 1000)


@dataclass(frozen=True)
class Settings:
    """The arguments of `Explainer.explain`, checked. In a result, none of them is None."""

    target: dict[str, bool]
    lam: float = DEFAULT_LAM
    seed: int = 0
    method: str = "fast"
    steps: int | None = None
    hold_others: bool | None = None
    distance: str = "l1"

    def __post_init__(self) -> None:
        lam, seed, steps = self.lam, self.seed, self.steps
        if not isinstance(lam, Real) or isinstance(lam, bool) or not 0 <= lam <= 1:
            raise InputError(f"λ (lam) must be a number from 0 to 1, not {lam!r}.")
        if not isinstance(seed, Integral) or isinstance(seed, bool) or seed < 0:
            raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
        if self.method not in list(METHODS):
            raise InputError(f"Unknown method {self.method!r}. Use {' or '.join(METHODS)}.")
        fewest, most = _STEPS
        if steps is not None and not (isinstance(steps, Integral) and fewest <= steps <= most):
            raise InputError(
                f"steps must be a whole number from {fewest} to {most}, not {steps!r}."
            )
        if self.hold_others not in (None, True, False):
            raise InputError(f"hold_others must be True or False, not {self.hold_others!r}.")
        if self.distance not in ("l1", "l2"):
            raise InputError(f"Unknown distance {self.distance!r}. Use l1 or l2.")
        # NumPy's numbers pass the checks above, but not JSON's encoder.
        object.__setattr__(self, "lam", float(lam))
        object.__setattr__(self, "seed", int(seed))
        object.__setattr__(self, "steps", steps and int(steps))
