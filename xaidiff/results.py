"""What explaining gives: frozen values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from xaidiff.config import Settings
from xaidiff.io.files import PathLike
from xaidiff.utils.lazy import lazy_fields

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAIN_KINDS = ("original", "counterfactual", "affirmative", "adversarial")
ABLATIONS = ("without_closeness", "without_validity")
CHECKS = 5  # altered views of an example, in which its label should survive


@dataclass(frozen=True)
class Verdict:
    """Whether an example is a robust change that stays close, and why. It does not judge looks."""

    genuine: bool
    reason: str
    kind: str  # "genuine", "fragile", "fools" or "too_far", or why the label has not changed
    survived: int | None = None  # of the checks, if there is a change of label to check


@dataclass(frozen=True)
class Change:
    """One feature of a face that an example has changed."""

    feature: str  # one of `xaidiff.FACE_FEATURES`
    amount: float  # how far, and which way; 1 is a plain change
    log_odds: float  # what the example's aim loses if this change alone is undone


@lazy_fields("evidence", "alternatives", "enlarged", "on_photo")
@dataclass(frozen=True, kw_only=True)
class Example:
    """An 8-bit image and the measurements of exactly that image.

    `evidence`, `alternatives`, `enlarged` and `on_photo` are worked out when they are first read.
    """

    image: Image.Image = field(repr=False)
    closeness: float  # distance from the original, in grey levels
    validity: float  # the probability of the labels it aims at
    valid: bool  # whether the classifier gives all of them
    fidelity: float  # negative ELBO in bits/dim; lower is more realistic
    fidelity_rise: float  # over the original's
    verdict: Verdict | None  # None on the original
    closeness_to_counterfactual: float
    labelled_as: str  # "original", "target" or "neither": the paper's stripe
    probabilities: dict[str, float]
    also_changed: tuple[str, ...]  # labels outside the target that differ from the original's
    found_by: str | None = None  # how it was made, such as "features" or "editor"
    # With the method "features", largest effect first. An affirmative's are its own steps.
    changes: tuple[Change, ...] = ()
    summary: str = ""  # the changes, as one sentence
    style: int = 0  # of what they draw, such as frames: the seed that `edit_face` would need
    # Height x width: the log-odds toward its aim that each pixel of its change earned.
    evidence: np.ndarray | None = field(default=None, repr=False, compare=False)
    alternatives: tuple["Example", ...] = field(default=(), repr=False)  # closest first
    notes: tuple[str, ...] = ()  # on how it was chosen
    # A sharp picture to show, 256 pixels wide. It shrinks back to the measured `image`.
    enlarged: Image.Image | None = field(default=None, repr=False)
    # The whole photo with the edit, at its own size. It may show bystanders, so it is never saved.
    on_photo: Image.Image | None = field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str:
        """For notebooks. The lookup is late, since drawing stands above these values."""
        from xaidiff.viz.html import render

        return render("notebook_example", example=self)


@dataclass(frozen=True)
class Progress:
    """What `on_progress` receives. Raising an exception in the callback cancels the work."""

    stage: str  # the example being made, or "measuring"
    fraction: float  # of the whole call, 0 to 1
    image: Image.Image | None  # the example as it stands


OnProgress = Callable[[Progress], None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One explanation. The two ablations are None unless they were asked for."""

    original: Example
    counterfactual: Example
    affirmative: Example
    adversarial: Example
    without_closeness: Example | None = None
    without_validity: Example | None = None
    settings: Settings
    model: str
    multilabel: bool
    notes: tuple[str, ...] = ()  # what the reader should know, such as "No face was found"
    mask: Image.Image | None = field(default=None, repr=False)  # white where change was allowed

    @property
    def alternatives(self) -> tuple[Example, ...]:
        """Other valid counterfactuals, with other features or in other styles, closest first."""
        return self.counterfactual.alternatives

    def save(self, folder: PathLike) -> Path:
        """Write each example's PNGs, the evidence, `figure.png` and `result.json`.

        An earlier result there is replaced as a whole. No other file is. Returns the folder.
        """
        from xaidiff.viz.result_folder import write_result

        return write_result(self, Path(folder))

    @classmethod
    def load(cls, folder: PathLike) -> "Result":
        """Read a folder that `save` wrote."""
        from xaidiff.viz.result_folder import read_result

        return read_result(Path(folder))

    def figure(self) -> "Figure":
        """The examples, their metrics and their evidence. Its `savefig` writes PNG, SVG or PDF."""
        from xaidiff.viz.figure import figure

        return figure(self)

    def _repr_html_(self) -> str:
        from xaidiff.viz.html import render

        return render("notebook", result=self, results=(), kinds=list(examples_of(self)))


class Results(list[Result]):
    """A list that a notebook shows as a filmstrip."""

    def _repr_html_(self) -> str | None:
        from xaidiff.viz.html import render

        return render("notebook", result=None, results=self) if self else None


def examples_of(result: Result) -> dict[str, Example]:
    """Those that it has, by kind."""
    found = {kind: getattr(result, kind) for kind in MAIN_KINDS + ABLATIONS}
    return {kind: example for kind, example in found.items() if example is not None}
