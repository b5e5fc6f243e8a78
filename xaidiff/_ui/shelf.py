"""The models that a page offers. Whoever starts the app chooses them; a visitor only picks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from xaidiff._errors import InputError
from xaidiff._explainer import Explainer
from xaidiff._images.loading import load_image
from xaidiff._render.html import render

_MOST_EXAMPLES = 12


@dataclass(frozen=True)
class Entry:
    explainer: Explainer
    companion: Explainer | None  # another classifier on the same prior, to set beside this one

    @property
    def examples(self) -> tuple[Path, ...]:
        return tuple(path.absolute() for path in self.explainer.prior._examples[:_MOST_EXAMPLES])

    @functools.cached_property
    def examples_html(self) -> str:
        def thumbnail(path: Path) -> Image.Image:
            return ImageOps.fit(load_image(path), (96, 96))

        return render("examples", examples=[(p.stem, thumbnail(p)) for p in self.examples])


def title(explainer: Explainer) -> str:
    return explainer._title or explainer._name


def _accompanies(other: Explainer, main: Explainer) -> bool:
    yes_no = other.classifier.multilabel and main.classifier.multilabel
    return yes_no and set(other.labels) <= set(main.labels) and other.prior._same_as(main.prior)


class Shelf:
    """A model that shares an earlier one's prior and labels becomes that one's companion."""

    def __init__(self, explainers: Sequence[Explainer]) -> None:
        self.entries: dict[str, Entry] = {}
        for explainer in explainers:
            if explainer._name in self.entries:
                raise InputError(f"Two models are called {explainer._name!r}. Rename one folder.")
            for name, entry in self.entries.items():
                if entry.companion is None and _accompanies(explainer, entry.explainer):
                    self.entries[name] = Entry(entry.explainer, explainer)
                    break
            else:
                self.entries[explainer._name] = Entry(explainer, None)
        self.explainers = {explainer._name: explainer for explainer in explainers}
        self.first = explainers[0]._name

    def entry(self, name: str) -> Entry:
        if name not in self.explainers:
            raise InputError(f"Unknown model {name!r}. This app has: {', '.join(self.explainers)}.")
        return self.entries.get(name) or Entry(self.explainers[name], None)
