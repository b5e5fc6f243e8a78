"""`Settings`: the choices that a user makes for one explanation.

An explanation edits a photo until an image classifier gives it other labels. The Python library,
the command line and the web app all build a `Settings` for it, so that bad values get the same
message everywhere. A `Result` (a finished explanation) keeps its settings, so that it can be
repeated. Numbers that users do not choose are not here: each lies in a config dataclass beside the
code that it tunes.
"""

from dataclasses import dataclass
from numbers import Integral, Real

from xaidiff.errors import InputError
from xaidiff.registry import DEFAULT_LAM, METHODS

_MIN_STEPS = 2
_MAX_STEPS = 1000


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `Explainer.explain`, the call that makes an explanation.

    In the settings that a `Result` keeps, none of them is None.

    Attributes:
        target: The labels that the edited image should get (True) or lose (False).
        lam: The weight λ, from 0 (stay close to the photo) to 1 (convince the classifier).
        seed: The seed of all randomness.
        method: The algorithm that finds the edit, as a key of the table `METHODS`. "fast" picks one
            that suits the classifier and the photo.
        steps: The number of denoising steps, if the method runs a diffusion model. None takes the
            default that is stored with that diffusion model.
        hold_others: For a classifier with several independent yes/no labels, whether its answers
            for the labels outside the target must stay as they are. None takes the method's
            default.
        distance: How closeness to the photo is measured: "l1" or "l2".

    Raises:
        InputError: If a value has the wrong type or is out of range.
    """

    target: dict[str, bool]
    lam: float = DEFAULT_LAM
    seed: int = 0
    method: str = "fast"
    steps: int | None = None
    hold_others: bool | None = None
    distance: str = "l1"

    def __post_init__(self) -> None:
        lam = self.lam
        if not isinstance(lam, Real) or isinstance(lam, bool) or not 0 <= lam <= 1:
            raise InputError(f"λ (lam) must be a number from 0 to 1, not {lam!r}.")
        seed = self.seed
        if not isinstance(seed, Integral) or isinstance(seed, bool) or seed < 0:
            raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
        if self.method not in list(METHODS):  # a list also answers for an unhashable value
            raise InputError(f"Unknown method {self.method!r}. Use {' or '.join(METHODS)}.")
        steps = self.steps
        is_in_range = isinstance(steps, Integral) and _MIN_STEPS <= int(steps) <= _MAX_STEPS
        if steps is not None and not is_in_range:
            raise InputError(
                f"steps must be a whole number from {_MIN_STEPS} to {_MAX_STEPS}, not {steps!r}."
            )
        if self.hold_others not in (None, True, False):
            raise InputError(f"hold_others must be True or False, not {self.hold_others!r}.")
        if self.distance not in ("l1", "l2"):
            raise InputError(f"Unknown distance {self.distance!r}. Use l1 or l2.")

        # NumPy's numbers pass the checks above, but cannot be saved as JSON.
        object.__setattr__(self, "lam", float(lam))
        object.__setattr__(self, "seed", int(seed))
        if steps is not None:
            object.__setattr__(self, "steps", int(steps))
