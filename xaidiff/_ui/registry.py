"""The models that a page offers. Whoever starts the app chooses them; a visitor only picks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError

_MOST_EXAMPLES = 12


@dataclass(frozen=True)
class Entry:
    engine: Engine
    companion: Engine | None  # another classifier on the same prior, to set beside this one

    @property
    def examples(self) -> tuple[Path, ...]:
        return tuple(path.absolute() for path in self.engine.bundle.examples[:_MOST_EXAMPLES])

    def example(self, name: object) -> Path:
        for path in self.examples:
            if path.stem == name:
                return path
        raise InputError(f"This model has no example {name!r}.")


def title(engine: Engine) -> str:
    return engine.bundle.title or engine.bundle.name


def _accompanies(other: Engine, main: Engine) -> bool:
    yes_no = other.classifier.multilabel and main.classifier.multilabel
    shared = set(other.classifier.labels) <= set(main.classifier.labels)
    same_size = other.bundle.size == main.bundle.size
    return yes_no and shared and same_size and other.prior.same_as(main.prior)


class Registry:
    """A model that shares an earlier one's prior and labels becomes that one's companion."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.entries: dict[str, Entry] = {}
        for engine in engines:
            if (name := engine.bundle.name) in self.entries:
                raise InputError(f"Two models are called {name!r}. Rename one folder.")
            for earlier, entry in self.entries.items():
                if entry.companion is None and _accompanies(engine, entry.engine):
                    self.entries[earlier] = Entry(entry.engine, engine)
                    break
            else:
                self.entries[name] = Entry(engine, None)
        self.engines = {engine.bundle.name: engine for engine in engines}
        self.first = engines[0].bundle.name

    def entry(self, name: str) -> Entry:
        if name not in self.engines:
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.engines)}.")
        return self.entries.get(name) or Entry(self.engines[name], None)
