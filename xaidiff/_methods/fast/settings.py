"""The fast sampler's settings, tuned on validation faces."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from xaidiff._methods.samplers import unusable_setting

_MAY_BE_ZERO = (
    "soften",
    "momentum",
    "colour",
    "focus",
    "shrink",
    "survey",
    "erase_log_odds",
    "erase_share",
    "erase_noise",
)


@dataclass(frozen=True)
class FastSettings:
    """Pixel values and noise levels are on the -1..1 scale. A bundle can override each field."""

    steps: int = 9
    sigma_max: float = 4.0  # shapes too large for this noise to hide stay as they are
    sigma_min: float = 0.1
    unguided_below: float = 0.2  # under this noise, guidance would only paint pixel patterns
    gain: float = 60.0  # the push over all steps, from the default λ upward
    log_odds: float = 4.5  # how far past the decision boundary to go, at the default λ
    views: int = 4
    soften: float = 0.0  # pixels; the label must outlast this shift, which fades thin lines
    momentum: float = 0.0  # of the push; it helps to grow a whole object from nothing
    colour: float = 0.25  # the weight of the gradient's hue; at 1, dark hair turns green
    reach: float = 2.0  # pixels over which the size of a change is averaged
    focus: float = 0.15  # changes go where the gradient has had less than this share of its peak
    faint: float = 0.05  # smaller changes go
    repaint: float = 0.4  # under larger changes, the photo's own detail is let go
    shrink: float = 2.4  # the pull back to the photo over all steps, once the label is safe
    survey: int = 16  # the prior's guesses from which a label's usual place is found; 0 skips it
    erase_reach: float = 4.0  # pixels by which the erased place exceeds the evidence
    erase_log_odds: float = 0.0  # erasing stops here
    erase_share: float = 0.3  # the most of the image to erase; 0 never erases
    erase_noise: float = 0.5  # the share of the coarse noise under which it is painted anew
    draws: int = 1  # of the steered proposal, each on noise of its own
    farthest: float = 3.0  # times the closest candidate's distance: none can win from beyond
    realism: float = 0.36  # the most that a realistic edit disturbs the prior's errors

    @classmethod
    def with_overrides(cls, overrides: Mapping[str, Any]) -> "FastSettings":
        """The defaults, less what a bundle's `sampler` entry changes."""
        kinds: dict[str, Any] = {field.name: type(field.default) for field in fields(cls)}
        own = {name: value for name, value in overrides.items() if name in kinds}
        for name, value in own.items():
            usable = isinstance(value, Real) and 0 <= float(value) < 1e6
            if not usable or not (kinds[name](value) or name in _MAY_BE_ZERO):
                raise unusable_setting(name, value)
        return cls(**{name: kinds[name](value) for name, value in own.items()})
