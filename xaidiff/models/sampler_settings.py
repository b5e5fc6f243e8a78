"""The settings of the two diffusions, which `sampler` in bundle.json can override."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from xaidiff.errors import InputError


@dataclass(frozen=True)
class SamplerSettings:
    """Pixel values and noise levels are on the -1..1 scale."""

    sigma_max: float  # shapes too large for this noise to hide stay as they are
    reach: float  # pixels over which the size of a change is averaged
    steps: int = 9
    draws: int = 4  # diffusions from the photo, each on its own noise
    additions: int = 0  # more of them, which each draw a new thing on the plain ground
    gain: float = 35.0  # the guidance's weight over all steps
    momentum: float = 0.0  # of the guidance; it helps to grow a whole object from nothing
    colour: float = 0.5  # the weight of the gradient's hue, beside its brightness
    log_odds: float = 9.0  # how far past the decision boundary the guidance pushes
    repaint: float = 0.15  # under larger changes, the photo's own detail is let go
    shrink: float = 2.4  # the pull back to the photo over all steps, once the label is safe
    paper_steps: int = 400  # the authors' setting for CelebA

    @classmethod
    def of(cls, overrides: Mapping[str, Any], side: int) -> "SamplerSettings":
        """The defaults for a prior of this side, less what a bundle's `sampler` entry changes."""
        kinds: dict[str, Any] = {field.name: field.type for field in fields(cls)}
        for name, value in overrides.items():
            usable = name in kinds and isinstance(value, Real) and 0 <= float(value) < 1e6
            if usable and name not in ("additions", "momentum", "colour", "shrink"):
                usable = 2 <= value <= 1000 if name == "paper_steps" else kinds[name](value) > 0
            if not usable:
                raise InputError(f"The bundle's sampler setting {name}={value!r} cannot be used.")
        scaled = {"sigma_max": 0.65 * side**0.5, "reach": side**0.5 / 4}
        return cls(**scaled | {name: kinds[name](value) for name, value in overrides.items()})
