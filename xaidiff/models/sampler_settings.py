"""The settings of the two methods that sample from a diffusion model, and a bundle's overrides.

Both methods use the *prior*, an unconditional diffusion model of the images, to find a realistic
image that is close to a photo and gets the label that the user wants:

- *Guided diffusion* adds noise to the photo and denoises it again, while the classifier's gradient
  (the *guidance*) pushes it toward that label. It makes several such *draws*, and keeps the best.
- *The paper's sampler* is that of Vaeth et al. (2024), which xaidiff implements. It starts from
  pure noise, and is pushed toward the label and the photo.

A *bundle*, the folder that holds a classifier and its prior, can override any setting under
`sampler` in its bundle.json. So the fields' names are part of that file's format.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from xaidiff.errors import InputError

_MAY_BE_ZERO = ("additions", "momentum", "colour", "shrink")
_UPPER_BOUND = 1e6  # every override must be below this
_FEWEST_PAPER_STEPS = 2
_MOST_PAPER_STEPS = 1000


@dataclass(frozen=True)
class SamplerSettings:
    """The settings of guided diffusion and of the paper's sampler.

    Pixel values and noise levels are on the -1..1 scale, and lengths are in pixels of the square
    images that the prior models. All but `paper_steps` belong to guided diffusion. The *change* is
    the difference between the edited image and the photo.
    """

    # The standard deviation of the noise that a draw starts with. Shapes that stay visible under
    # that noise are not changed. The default is 0.65 * sqrt(the prior's side).
    sigma_max: float
    # The size of the change at a pixel is averaged over its neighbours by a Gaussian blur. This is
    # that blur's sigma, in pixels. The default is sqrt(the prior's side) / 4.
    reach: float
    # The number of denoising steps in a draw.
    steps: int = 9
    # The number of draws from the photo, each with its own noise.
    draws: int = 4
    # The number of further draws that may change only the photo's plain background, so as to paint
    # a new object there. They are made only if the user wants a label to be present, not absent.
    additions: int = 0
    # The guidance's total weight, which is spread over the steps.
    gain: float = 35.0
    # The share of the last step's guidance that carries over. It helps to grow an object from
    # nothing.
    momentum: float = 0.0
    # How much colour the classifier's gradient keeps: 0 makes it grey, and 1 leaves it unchanged.
    colour: float = 0.5
    # How far past the decision boundary the guidance pushes, in log-odds.
    log_odds: float = 9.0
    # The prior loses fine detail of the photo when it denoises, so each step adds that detail back.
    # That is not done where the change is larger than this, since the content there is new.
    repaint: float = 0.15
    # The total rate at which the change decays toward the photo, summed over all steps. The decay
    # is at full strength only once the classifier gives the wanted label confidently.
    shrink: float = 2.4
    # The number of steps of the paper's sampler. This is its authors' setting for CelebA.
    paper_steps: int = 400

    @classmethod
    def from_overrides(cls, overrides: Mapping[str, Any], side: int) -> "SamplerSettings":
        """Return the defaults for a prior of `side` pixels, with a bundle's overrides applied.

        Raises:
            InputError: If an override has an unknown name or an unusable value.
        """
        field_types: dict[str, Any] = {field.name: field.type for field in fields(cls)}
        values: dict[str, Any] = {"sigma_max": 0.65 * side**0.5, "reach": side**0.5 / 4}
        for name, value in overrides.items():
            if name not in field_types or not _is_usable(name, value, field_types[name]):
                raise InputError(f"The bundle's sampler setting {name}={value!r} cannot be used.")
            values[name] = field_types[name](value)
        return cls(**values)


def _is_usable(name: str, value: Any, field_type: type) -> bool:
    """Return whether a value from bundle.json is a number in the range of its setting."""
    if not isinstance(value, Real) or not 0 <= float(value) < _UPPER_BOUND:
        return False
    if name == "paper_steps":
        return _FEWEST_PAPER_STEPS <= float(value) <= _MOST_PAPER_STEPS
    return name in _MAY_BE_ZERO or field_type(value) > 0  # as an int, 0.5 would be 0
