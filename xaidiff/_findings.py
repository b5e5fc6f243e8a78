"""The outcome of one check of a classifier or a prior."""

from dataclasses import dataclass
from typing import Literal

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
