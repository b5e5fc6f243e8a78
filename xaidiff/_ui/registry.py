"""The models that a page offers. Whoever starts the app chooses them; a visitor only picks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._files import shipped

_MOST_EXAMPLES = 12
FIRST_LABEL = "smiling"  # the page opens on this target, if the classifier has such a label
_OPENING = "faces/portrait_02"  # in `assets`: its smile is easy to see at the default λ


@dataclass(frozen=True)
class Entry:
    engine: Engine
    companion: Engine | None  # another classifier on the same prior, to set beside this one

    @property
    def examples(self) -> tuple[Path, ...]:
        """The page opens on the first of them."""
        paths = [path.absolute() for path in self.engine.bundle.examples[:_MOST_EXAMPLES]]
        opening = shipped("assets") / _OPENING
        return tuple(sorted(paths, key=lambda path: path.with_suffix("") != opening))

    def example(self, name: object) -> Path:
        for path in self.examples:
            if path.stem == name:
                return path
        raise InputError(f"This model has no example {name!r}.")


def title(engine: Engine) -> str:
    return engine.bundle.title or engine.bundle.name


def _accompanies(other: Engine, main: Engine) -> bool:
    if other.bundle.name in ("faces-128", "faces"):  # models in their own right
        return False
    yes_no = other.classifier.multilabel and main.classifier.multilabel
    shared = set(other.classifier.labels) <= set(main.classifier.labels)
    same_view = other.bundle.framing == main.bundle.framing
    return yes_no and shared and same_view and other.prior.same_as(main.prior)


class Registry:
    """A model that shares the prior and labels of earlier ones becomes their companion."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.entries: dict[str, Entry] = {}
        for engine in engines:
            if (name := engine.bundle.name) in self.entries:
                raise InputError(f"Two models are called {name!r}. Rename one folder.")
            lone = [entry.engine for entry in self.entries.values() if entry.companion is None]
            joined = {e.bundle.name: Entry(e, engine) for e in lone if _accompanies(engine, e)}
            if joined:
                self.entries |= joined
            else:
                self.entries[name] = Entry(engine, None)
        companions = [engine for engine in engines if engine.bundle.name not in self.entries]
        for name, entry in self.entries.items():  # a model may come after its companion, too
            suited = (other for other in companions if _accompanies(other, entry.engine))
            self.entries[name] = Entry(entry.engine, entry.companion or next(suited, None))
        self.engines = {engine.bundle.name: engine for engine in engines}
        self.first = engines[0].bundle.name

    def entry(self, name: str) -> Entry:
        if name not in self.engines:
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.engines)}.")
        return self.entries.get(name) or Entry(self.engines[name], None)
