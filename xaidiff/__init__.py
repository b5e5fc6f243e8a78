"""Explain an image classifier with counterfactual, affirmative and adversarial examples.

The names in `__all__` are the public interface. Every module inside the package is private, and
may change.
"""

import importlib as _importlib
import typing as _typing

from xaidiff._version import __version__ as __version__
from xaidiff.errors import InputError

if _typing.TYPE_CHECKING:
    from xaidiff.auditing.public import audit
    from xaidiff.classifier import Classifier
    from xaidiff.data.sportballs import sportballs
    from xaidiff.edit import edit_face
    from xaidiff.explainer import Explainer, load
    from xaidiff.faces.features import FACE_FEATURES
    from xaidiff.models.bundle import load_prior
    from xaidiff.repairing.public import repair
    from xaidiff.results import Change, Example, Progress, Result, Verdict

__all__ = [
    "FACE_FEATURES",
    "Change",
    "Classifier",
    "Example",
    "Explainer",
    "InputError",
    "Progress",
    "Result",
    "Verdict",
    "audit",
    "edit_face",
    "load",
    "load_prior",
    "repair",
    "sportballs",
]

# Imported on first use: `--help` stays quick, and a Space can import `spaces` before torch.
_HOMES = {
    "explainer": ("Explainer", "load"),
    "auditing.public": ("audit",),
    "repairing.public": ("repair",),
    "models.bundle": ("load_prior",),
    "classifier": ("Classifier",),
    "edit": ("edit_face",),
    "faces.features": ("FACE_FEATURES",),
    "results": ("Result", "Change", "Example", "Progress", "Verdict"),
    "data.sportballs": ("sportballs",),
}


def __getattr__(name: str) -> _typing.Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(_importlib.import_module(f"xaidiff.{module}"), name)
    raise AttributeError(f"module 'xaidiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
