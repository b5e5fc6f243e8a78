"""The models that the web page offers, and which of them it shows side by side.

Whoever starts the server chooses the models. A visitor can only pick one by name, and so can never
make the server load a file. Each model is an `Explainer`: an image classifier with generative
networks, which explain it by editing a photo until its answer changes. The explainer's `bundle`
holds those networks, the model's name and some example photos.

Most models get an entry in the page's menu. A model becomes another's *companion* instead, if the
two are comparable: they share labels and see the same crop of a photo (`_can_accompany` has the
exact rule). The page can then show both explanations side by side. Among the built-in models (those
that ship with xaidiff), the only companion is "faces-shortcut", which was trained to read smiles
from the background. It accompanies "faces-128" and "faces", which were trained on ordinary data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import shipped_path

# The page opens with an explanation of this label, if the classifier has it.
FIRST_LABEL = "smiling"
# It opens with this photo from xaidiff's `assets` folder, if the model has it. The smile that an
# explanation draws on it is easy to see at the default settings.
_FIRST_EXAMPLE = "faces/portrait_02"
# These built-in models always get their own entry.
_NEVER_COMPANIONS = ("faces-128", "faces")
# The most example photos that the page offers for one model.
_MAX_EXAMPLES = 12


@dataclass(frozen=True)
class ModelEntry:
    """A model, and its companion if it has one."""

    explainer: Explainer
    companion: Explainer | None

    @property
    def example_paths(self) -> tuple[Path, ...]:
        """The example photos on offer. The page opens with the first."""
        paths = [path.absolute() for path in self.explainer.bundle.examples[:_MAX_EXAMPLES]]
        first = shipped_path("assets") / _FIRST_EXAMPLE
        # The sort is stable, so the others keep their order.
        return tuple(sorted(paths, key=lambda path: path.with_suffix("") != first))

    def example_path(self, name: str) -> Path:
        """Return the example photo whose file has this name, without the extension."""
        for path in self.example_paths:
            if path.stem == name:
                return path
        raise InputError(f"This model has no example {name!r}.")


class OfferedModels:
    """All models of one page.

    Attributes:
        explainers: Every model by name, companions included.
        entries: The menu's entries by name, in the order in which the models were given.
        default_name: The first model's name.
    """

    def __init__(self, explainers: Sequence[Explainer]) -> None:
        self.explainers = {explainer.bundle.name: explainer for explainer in explainers}
        self.default_name = explainers[0].bundle.name
        self.entries: dict[str, ModelEntry] = {}
        for explainer in explainers:
            self._add(explainer)

        # So far, each companion is paired only with models that come before it in `explainers`.
        # Pair it with the suitable later models too.
        companions = [
            explainer for explainer in explainers if explainer.bundle.name not in self.entries
        ]
        for companion in companions:
            self._pair_up(companion)

    def entry(self, name: str) -> ModelEntry:
        """Return the entry of the named model. A companion can be asked for alone, too."""
        if name not in self.explainers:
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.explainers)}.")
        return self.entries.get(name) or ModelEntry(self.explainers[name], companion=None)

    def _add(self, explainer: Explainer) -> None:
        """Make the model a companion of earlier ones if it can be, or else give it an entry."""
        name = explainer.bundle.name
        if name in self.entries:
            raise InputError(f"Two models are called {name!r}. Rename one folder.")
        if not self._pair_up(explainer):
            self.entries[name] = ModelEntry(explainer, companion=None)

    def _pair_up(self, candidate: Explainer) -> bool:
        """Make `candidate` the companion of each suitable entry that has no companion yet.

        Return whether there was such an entry.
        """
        was_paired = False
        for name, entry in self.entries.items():
            if entry.companion is None and _can_accompany(candidate, entry.explainer):
                self.entries[name] = ModelEntry(entry.explainer, companion=candidate)
                was_paired = True
        return was_paired


def model_title(explainer: Explainer) -> str:
    """Return what the page calls this model."""
    return explainer.bundle.title or explainer.bundle.name


def _can_accompany(candidate: Explainer, main: Explainer) -> bool:
    """Return whether `candidate` can be the companion of `main`."""
    return (
        candidate.bundle.name not in _NEVER_COMPANIONS
        # Both have independent yes/no labels, and `main` has all of the candidate's.
        and candidate.classifier.multilabel
        and main.classifier.multilabel
        and set(candidate.classifier.labels) <= set(main.classifier.labels)
        # Both cut their input from a photo in the same way.
        and candidate.bundle.framing == main.bundle.framing
        # Both use the same diffusion model to tell which images are realistic.
        and candidate.bundle.denoiser.has_same_weights(main.bundle.denoiser)
    )
