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

A server may also offer *typed labels*. A name then holds a visitor's labels, and `typed_labels.py`
makes a model of them. Such a model is in no list here, so no other visitor learns of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xaidiff.app.typed_labels import TypedLabels, is_typed
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import shipped_path
from xaidiff.models.bundle import Prior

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
        return offered_examples(self.explainer.bundle)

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
        typed_labels: What makes models of typed labels, or None if they are not offered.
    """

    def __init__(
        self, explainers: Sequence[Explainer], typed_labels: TypedLabels | None = None
    ) -> None:
        self.typed_labels = typed_labels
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
            if is_typed(name):
                return ModelEntry(self.require_typed_labels().explainer(name), companion=None)
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.explainers)}.")
        return self.entries.get(name) or ModelEntry(self.explainers[name], companion=None)

    def require_typed_labels(self) -> TypedLabels:
        """Return `typed_labels`, or refuse the request if this server does not offer them."""
        if self.typed_labels is None:
            raise InputError("This server does not offer typed labels.")
        return self.typed_labels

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


def offered_examples(prior: Prior) -> tuple[Path, ...]:
    """Return the example photos of a bundle or a prior that the page offers, in its order."""
    paths = [path.absolute() for path in prior.examples[:_MAX_EXAMPLES]]
    first = shipped_path("assets") / _FIRST_EXAMPLE
    # The sort is stable, so the others keep their order.
    return tuple(sorted(paths, key=lambda path: path.with_suffix("") != first))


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
