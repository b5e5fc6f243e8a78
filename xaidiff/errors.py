"""The one exception that callers need to know."""

from dataclasses import dataclass
from typing import Literal


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause."""


InputError.__module__ = "xaidiff"


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits in one of our messages."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]  # a traceback first


# Only "ok" says that something is right. A "note" states a fact, and a "warn" a doubt.
Status = Literal["ok", "note", "warn", "FAIL"]


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str  # for a failure, its cause and its remedy

    @property
    def passed(self) -> bool:
        return self.status != "FAIL"
