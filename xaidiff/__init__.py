"""Explain an image classifier by example: show a small edit of a photo that changes its answer.

The user gives a photo and a *target*: the labels that an edit of the photo should get, such as
"smiling: yes". An `Explainer` then makes three images:

- a *counterfactual* is close to the photo, gets the target label, and is realistic;
- an *affirmative* is close to the counterfactual, gets the original label again, and is realistic;
- an *adversarial* example is close and gets the target label, but is not realistic.

The public interface is the names in `__all__`, the types in `xaidiff.extend`, and
`xaidiff.cli.main`. Everything else may change between releases.

In the example, `load()` opens the face classifier that ships with xaidiff, in an `Explainer`.

Example:
    >>> import xaidiff
    >>> result = xaidiff.load().explain("me.jpg", target={"smiling": True})
    >>> result.counterfactual.image.save("smiling.png")
"""

import importlib as _importlib
import typing as _typing

from xaidiff._version import __version__ as __version__
from xaidiff.errors import InputError, LimitError
from xaidiff.registry import register_dataset, register_method, register_prior

if _typing.TYPE_CHECKING:
    from xaidiff.auditing.public import audit
    from xaidiff.classifier import Classifier
    from xaidiff.data.sportballs import sportballs
    from xaidiff.edit import edit_face
    from xaidiff.evaluation.public import evaluate
    from xaidiff.evaluation.record import Evaluation
    from xaidiff.explainer import Explainer, load
    from xaidiff.faces.features import FACE_FEATURES
    from xaidiff.models.bundle import load_prior
    from xaidiff.repairing.public import repair
    from xaidiff.results import Change, Example, Progress, Result, Verdict

__all__ = [
    "FACE_FEATURES",
    "Change",
    "Classifier",
    "Evaluation",
    "Example",
    "Explainer",
    "InputError",
    "LimitError",
    "Progress",
    "Result",
    "Verdict",
    "audit",
    "edit_face",
    "evaluate",
    "load",
    "load_prior",
    "register_dataset",
    "register_method",
    "register_prior",
    "repair",
    "sportballs",
]

# These names are imported on first use, because their modules load torch. That keeps `--help`
# quick, and lets an app on Hugging Face Spaces import `spaces` (the package that lends it a GPU)
# before torch, as that package requires.
_MODULE_OF = {
    # the names of the edits that `edit_face` can draw, such as "smile"
    "FACE_FEATURES": "xaidiff.faces.features",
    # one such edit, with its amount
    "Change": "xaidiff.results",
    # the wrapper around a user's network
    "Classifier": "xaidiff.classifier",
    # the scores of many edits
    "Evaluation": "xaidiff.evaluation.record",
    # one image of an explanation, with its measurements
    "Example": "xaidiff.results",
    "Explainer": "xaidiff.explainer",
    # what a progress callback receives
    "Progress": "xaidiff.results",
    # one whole explanation
    "Result": "xaidiff.results",
    # whether an image's new label survives small perturbations
    "Verdict": "xaidiff.results",
    # finds what a classifier relies on in a folder of images
    "audit": "xaidiff.auditing.public",
    "edit_face": "xaidiff.edit",
    # scores many counterfactuals, from xaidiff or from any other tool
    "evaluate": "xaidiff.evaluation.public",
    "load": "xaidiff.explainer",
    # opens a prior: a diffusion model of the images, which says what is realistic
    "load_prior": "xaidiff.models.bundle",
    # fine-tunes a copy of a classifier to ignore unwanted cues that an audit has found
    "repair": "xaidiff.repairing.public",
    # draws a synthetic test scene of three balls
    "sportballs": "xaidiff.data.sportballs",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'xaidiff' has no attribute {name!r}")
    return getattr(_importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
