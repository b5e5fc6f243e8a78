"""The fast sampler's settings, tuned on validation faces."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from xaidiff._methods.samplers import unusable_setting

_MAY_BE_ZERO = ("momentum", "colour", "shrink")
# Stored bundles may hold these. They have no effect.
RETIRED = (
    *("sigma_min", "unguided_below", "views", "soften", "focus", "faint", "survey"),
    *("erase_reach", "erase_log_odds", "erase_share", "erase_noise", "farthest", "realism"),
)


@dataclass(frozen=True)
class FastSettings:
    """Pixel values and noise levels are on the -1..1 scale. A bundle can override each field."""

    steps: int = 9
    draws: int = 1  # diffusions from the photo, each on its own noise
    sigma_max: float = 4.0  # shapes too large for this noise to hide stay as they are
    gain: float = 35.0  # the guidance's weight over all steps
    momentum: float = 0.0  # of the guidance; it helps to grow a whole object from nothing
    colour: float = 0.25  # the weight of the gradient's hue, beside its brightness
    log_odds: float = 4.5  # how far past the decision boundary to go, at the default λ
    reach: float = 2.0  # pixels over which the size of a change is averaged
    repaint: float = 0.4  # under larger changes, the photo's own detail is let go
    shrink: float = 2.4  # the pull back to the photo over all steps, once the label is safe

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
