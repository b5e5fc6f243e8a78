"""The ways in which xaidiff reports a problem.

An `InputError` stops the work. The command line and the web app show its message as it is, with no
traceback. A `Finding` is the outcome of a check that may pass or fail, such as whether a
classifier's gradient reaches the image. The command `xaidiff check` tests whether a user's
classifier is set up correctly, and prints a list of findings. A `LimitError` says that a classifier
was measured, and is worse than the user allows.
"""

from dataclasses import dataclass
from typing import Literal


class InputError(ValueError):
    """Something that the caller gave cannot be used. The message names the cause.

    Example:
        >>> try:
        ...     explainer.explain("missing.jpg")
        ... except xaidiff.InputError as error:
        ...     print(error)
    """


class LimitError(Exception):
    """An audited classifier does not meet `min_accuracy` or `max_gap`. The message says which.

    The audit has written all its files by then.

    Example:
        >>> try:
        ...     xaidiff.audit(explainer, "photos", out="audit", min_accuracy=0.9)
        ... except xaidiff.LimitError as error:
        ...     print(error)
    """


# A traceback then shows their public names.
InputError.__module__ = "xaidiff"
LimitError.__module__ = "xaidiff"

# Only "ok" says that something is right. A "note" states a fact, and a "warn" a doubt.
Status = Literal["ok", "note", "warn", "FAIL"]


@dataclass(frozen=True)
class Finding:
    """The outcome of one check of a classifier, or of the diffusion model that edits its images."""

    name: str  # what was checked
    status: Status
    detail: str  # a sentence or two; for a failure, its cause and its remedy

    @property
    def passed(self) -> bool:
        """Whether work may go on. Only a failure stops it."""
        return self.status != "FAIL"


def first_line(error: BaseException) -> str:
    """Shorten another library's error to the one line that fits into a message of ours."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    if "TorchScript interpreter" in lines[0]:
        return lines[-1]  # TorchScript puts a traceback first, and the cause last
    return lines[0]
