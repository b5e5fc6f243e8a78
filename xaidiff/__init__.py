"""Explain an image classifier with counterfactual, affirmative and adversarial examples.

The names in `__all__` are the public interface. Every module inside the package is private, and
may change.
"""

import importlib as _importlib
import typing as _typing

from xaidiff._errors import InputError
from xaidiff._version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from xaidiff._data.sportballs import sportballs
    from xaidiff._library.audit import audit
    from xaidiff._library.classifier import Classifier
    from xaidiff._library.editing import edit_face
    from xaidiff._library.explainer import Explainer, load
    from xaidiff._library.prior import load_prior
    from xaidiff._library.repair import repair
    from xaidiff._library.result import Result
    from xaidiff._results import Change, Example, Progress, Verdict
    from xaidiff.faces.features import FACE_FEATURES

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
    "_library.explainer": ("Explainer", "load"),
    "_library.audit": ("audit",),
    "_library.repair": ("repair",),
    "_library.prior": ("load_prior",),
    "_library.classifier": ("Classifier",),
    "_library.result": ("Result",),
    "_library.editing": ("edit_face",),
    "faces.features": ("FACE_FEATURES",),
    "_results": ("Change", "Example", "Progress", "Verdict"),
    "_data.sportballs": ("sportballs",),
}


def __getattr__(name: str) -> _typing.Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(_importlib.import_module(f"xaidiff.{module}"), name)
    raise AttributeError(f"module 'xaidiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
