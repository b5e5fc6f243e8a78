"""The models that a page offers. Whoever starts the app chooses them; a visitor only picks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import shipped

_MOST_EXAMPLES = 12
FIRST_LABEL = "smiling"  # the page opens on this target, if the classifier has such a label
_OPENING = "faces/portrait_02"  # in `assets`: its smile is easy to see at the default λ


@dataclass(frozen=True)
class Entry:
    explainer: Explainer
    companion: Explainer | None  # another classifier on the same prior, to set beside this one

    @property
    def examples(self) -> tuple[Path, ...]:
        """The page opens on the first of them."""
        paths = [path.absolute() for path in self.explainer.bundle.examples[:_MOST_EXAMPLES]]
        opening = shipped("assets") / _OPENING
        return tuple(sorted(paths, key=lambda path: path.with_suffix("") != opening))

    def example(self, name: object) -> Path:
        for path in self.examples:
            if path.stem == name:
                return path
        raise InputError(f"This model has no example {name!r}.")


def title(explainer: Explainer) -> str:
    return explainer.bundle.title or explainer.bundle.name


def _accompanies(other: Explainer, main: Explainer) -> bool:
    if other.bundle.name in ("faces-128", "faces"):  # models in their own right
        return False
    yes_no = other.classifier.multilabel and main.classifier.multilabel
    shared = set(other.classifier.labels) <= set(main.classifier.labels)
    same_view = other.bundle.framing == main.bundle.framing
    return yes_no and shared and same_view and other.bundle.denoiser.same_as(main.bundle.denoiser)


class OfferedModels:
    """A model that shares the prior and labels of earlier ones becomes their companion."""

    def __init__(self, explainers: Sequence[Explainer]) -> None:
        self.entries: dict[str, Entry] = {}
        for explainer in explainers:
            if (name := explainer.bundle.name) in self.entries:
                raise InputError(f"Two models are called {name!r}. Rename one folder.")
            lone = [entry.explainer for entry in self.entries.values() if entry.companion is None]
            joined = {
                e.bundle.name: Entry(e, explainer) for e in lone if _accompanies(explainer, e)
            }
            if joined:
                self.entries |= joined
            else:
                self.entries[name] = Entry(explainer, None)
        companions = [
            explainer for explainer in explainers if explainer.bundle.name not in self.entries
        ]
        for name, entry in self.entries.items():  # a model may come after its companion, too
            suited = (other for other in companions if _accompanies(other, entry.explainer))
            self.entries[name] = Entry(entry.explainer, entry.companion or next(suited, None))
        self.explainers = {explainer.bundle.name: explainer for explainer in explainers}
        self.first = explainers[0].bundle.name

    def entry(self, name: str) -> Entry:
        if name not in self.explainers:
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.explainers)}.")
        return self.entries.get(name) or Entry(self.explainers[name], None)
