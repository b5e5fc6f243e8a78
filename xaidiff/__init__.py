"""Explain an image classifier by example: show the nearest picture that changes its answer.

For a photo and a target such as "smiling: yes", an `Explainer` makes three images:

- a *counterfactual* is close to the photo, gets the target label, and is realistic;
- an *affirmative* is close to the counterfactual, gets the original label again, and is realistic;
- an *adversarial* example is close and gets the target label, but is not realistic.

The public interface is the names in `__all__`, the types in `xaidiff.extend`, and
`xaidiff.cli.main`. Everything else may change between releases.

Example:
    >>> import xaidiff
    >>> result = xaidiff.load().explain("me.jpg", target={"smiling": True})
    >>> result.counterfactual.image.save("smiling.png")
"""

import importlib as _importlib
import typing as _typing

from xaidiff._version import __version__ as __version__
from xaidiff.errors import InputError
from xaidiff.registry import register_dataset, register_method, register_prior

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
    "register_dataset",
    "register_method",
    "register_prior",
    "repair",
    "sportballs",
]

# These names are imported on first use, because their modules load torch. That keeps `--help`
# quick, and lets a Hugging Face Space import `spaces` before torch, as that package requires.
_MODULE_OF = {
    "FACE_FEATURES": "xaidiff.faces.features",
    "Change": "xaidiff.results",
    "Classifier": "xaidiff.classifier",
    "Example": "xaidiff.results",
    "Explainer": "xaidiff.explainer",
    "Progress": "xaidiff.results",
    "Result": "xaidiff.results",
    "Verdict": "xaidiff.results",
    "audit": "xaidiff.auditing.public",
    "edit_face": "xaidiff.edit",
    "load": "xaidiff.explainer",
    "load_prior": "xaidiff.models.bundle",
    "repair": "xaidiff.repairing.public",
    "sportballs": "xaidiff.data.sportballs",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'xaidiff' has no attribute {name!r}")
    return getattr(_importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
