"""The table of samplers. Reading it loads none of them, so `--help` needs no torch."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xaidiff._errors import InputError

if TYPE_CHECKING:
    from xaidiff._methods.problem import Context, OnStep, Problem, Sample

DEFAULT_LAM = 0.3

SAMPLERS = {
    "fast": "xaidiff._methods.fast.sampler:SAMPLER",
    "diffusion": "xaidiff._methods.fast.sampler:DIFFUSION",
    "paper": "xaidiff._methods.paper:SAMPLER",
}


@dataclass(frozen=True)
class Sampler:
    title: str  # on the page
    sample: Callable[["Context", "Problem", int, "OnStep"], list["Sample"]]  # int: the steps
    # From a bundle's `sampler` entry. It raises InputError if one of its own `keys` is unusable.
    default_steps: Callable[[Mapping[str, Any]], int]
    keys: tuple[str, ...] = ()
    holds_others: bool = False  # by default
    quick: bool = False  # whether the page may fill in every λ, and offer more steps
    needs_gradient: bool = True  # of the classifier


def find_sampler(method: str) -> Sampler:
    return pkgutil.resolve_name(SAMPLERS[method])


def unusable_setting(name: str, value: object) -> InputError:
    return InputError(f"The bundle's sampler setting {name}={value!r} cannot be used.")


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuse a bundle's `sampler` entry unless each key belongs to a sampler that can use it."""
    samplers = [find_sampler(method) for method in SAMPLERS]
    for name, value in settings.items():
        if not any(name in sampler.keys for sampler in samplers):
            raise unusable_setting(name, value)
    for sampler in samplers:
        sampler.default_steps(settings)
