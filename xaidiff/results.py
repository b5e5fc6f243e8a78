"""What an explanation returns: a `Result`, which holds several `Example`s.

An explanation edits a photo until a classifier gives it the *target*, which is the set of labels
that the user asks for. An `Example` is one image with its measurements:

| Example | What it is |
| --- | --- |
| original | The photo, as the classifier sees it. |
| counterfactual | A realistic image near the original that gets the target label. |
| affirmative | A realistic image near the counterfactual that gets the original label again. |
| adversarial | An image near the original that gets the target label, and is not realistic. |

Each example has three measurements: *closeness* (how little changed), *validity* (how sure the
classifier is) and *fidelity* (how realistic a diffusion model of such images, the *prior*, finds
it). All the classes here are frozen.

Drawing and saving are in `xaidiff.viz`, which itself imports these classes. So the methods that
need it import it when they are called.
"""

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

# The names of the examples in a result. The two ablations are optional counterfactuals that each
# drop one requirement, as `Result` describes.
MAIN_KINDS = ("original", "counterfactual", "affirmative", "adversarial")
ABLATIONS = ("without_closeness", "without_validity")
# The number of robustness checks: blur, JPEG, a small turn each way, and denoising.
CHECKS = 5


@dataclass(frozen=True)
class Verdict:
    """Whether an example's new label is robust, and its image is close to the unedited one.

    The verdict does not judge whether the image looks right.

    Attributes:
        genuine: Whether the change of label is robust, and the image has stayed close.
        reason: One or two sentences for the reader.
        kind: "genuine", "fragile" (the label survives only some checks), "fools" (the change acts
            like an adversarial attack) or "too_far" (the image is about as far from the unedited
            one as an unrelated image is). If the label has not changed, it is a word for the cause,
            such as "failed", or "not_yet" if the user asked for a smaller edit than the default.
        survived: In how many of five checks the new label survives: blur, JPEG, a small turn each
            way, and denoising. It is None if there is no new label to check.
    """

    genuine: bool
    reason: str
    kind: str
    survived: int | None = None


@dataclass(frozen=True)
class Change:
    """One named feature of a face that an example has changed.

    Attributes:
        feature: One of `xaidiff.FACE_FEATURES`, such as "smile".
        amount: The signed strength of the change. A negative amount means less of the feature. 1 is
            a clear but ordinary change.
        log_odds: How much the wanted labels' log-odds fall if this change alone is undone.
    """

    feature: str
    amount: float
    log_odds: float


@lazy_fields("evidence", "alternatives", "enlarged", "on_photo")
@dataclass(frozen=True, kw_only=True)
class Example:
    """An 8-bit image, and the measurements of exactly that image.

    An example's *wanted labels* are the target, or the original's labels for the original and the
    affirmative. `evidence`, `alternatives`, `enlarged` and `on_photo` are computed when they are
    first read.

    Attributes:
        image: The picture that the classifier saw, at the size of its input.
        closeness: The distance from the original, in grey levels of 255. Lower is closer.
        validity: The probability of the wanted labels, averaged if there are several.
        valid: Whether the classifier gives all the wanted labels.
        fidelity: The prior's negative evidence lower bound (ELBO), in bits per dimension. Lower
            is more realistic.
        fidelity_rise: This example's fidelity minus the original's.
        verdict: Whether the change is robust. It is None for the original.
        closeness_to_counterfactual: The distance from the counterfactual, in grey levels.
        labelled_as: Which labels the classifier gives: "original", "target" or "neither".
        probabilities: The probability of every label.
        also_changed: The labels outside the target whose decision differs from the original's.
        found_by: What made the image, such as "features" (named edits of a face, such as a smile)
            or "editor" (a network trained to edit images). None if nothing changed.
        changes: The face's changed features, largest effect first, if `found_by` is "features". An
            affirmative lists its changes from the counterfactual, and not from the original.
        summary: The changes, as one sentence.
        style: A number that chooses the look of what the changes draw, such as the frames of
            eyeglasses. Pass it to `xaidiff.edit_face`, which draws features on a photo, as the seed
            to get the same look.
        evidence: An array of shape (height, width): how much each pixel's change added to the
            log-odds of the wanted labels.
        alternatives: For a counterfactual, other valid ones, closest first.
        notes: Sentences for the reader on how the image was found.
        enlarged: A sharp version for display, 256 pixels wide. Reduced again, it is close to
            `image`.
        on_photo: The uncropped photo with the edit, at its own size. It may show bystanders, so
            `Result.save` never writes it.
    """

    image: Image.Image = field(repr=False)
    closeness: float
    validity: float
    valid: bool
    fidelity: float
    fidelity_rise: float
    verdict: Verdict | None
    closeness_to_counterfactual: float
    labelled_as: str
    probabilities: dict[str, float]
    also_changed: tuple[str, ...]
    found_by: str | None = None
    changes: tuple[Change, ...] = ()
    summary: str = ""
    style: int = 0
    evidence: np.ndarray | None = field(default=None, repr=False, compare=False)
    alternatives: tuple["Example", ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()
    enlarged: Image.Image | None = field(default=None, repr=False)
    on_photo: Image.Image | None = field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows."""
        from xaidiff.viz.html import render

        return render("notebook_example", example=self)


@dataclass(frozen=True)
class Progress:
    """What the callback `on_progress` receives. If the callback raises, the work is cancelled.

    Attributes:
        stage: The example that is being made, such as "counterfactual", or "measuring".
        fraction: How much of the whole call is done, from 0 to 1.
        image: A preview of the unfinished example, if there is one to show.
    """

    stage: str
    fraction: float
    image: Image.Image | None


OnProgress = Callable[[Progress], None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One explanation, which a notebook shows as pictures.

    `explain` returns it. That is a method of `Explainer`, which holds a classifier and its prior.

    Attributes:
        original: The photo, as the classifier sees it.
        counterfactual: A realistic image near the original that aims at the target.
        affirmative: A realistic image near the counterfactual that aims at the original's labels.
        adversarial: An image near the original that aims at the target, realistic or not.
        without_closeness: A counterfactual that was free to drift from the original. It is None
            unless `explain` was called with `ablations=True`.
        without_validity: A counterfactual with no push from the classifier. It is None unless
            `explain` was called with `ablations=True`.
        settings: The options that were used, such as the target, with their defaults filled in.
        model: The name under which the classifier and its prior were loaded, such as "faces-128".
        multilabel: Whether the classifier's labels are independent yes/no decisions, and not
            competing classes.
        notes: What the reader should know, such as that no face was found.
        mask: An image that is white where change was allowed, if a mask was given.
    """

    original: Example
    counterfactual: Example
    affirmative: Example
    adversarial: Example
    without_closeness: Example | None = None
    without_validity: Example | None = None
    settings: Settings
    model: str
    multilabel: bool
    notes: tuple[str, ...] = ()
    mask: Image.Image | None = field(default=None, repr=False)

    @property
    def alternatives(self) -> tuple[Example, ...]:
        """Other valid counterfactuals, with other face features or another look, closest first."""
        return self.counterfactual.alternatives

    def save(self, folder: PathLike) -> Path:
        """Write each example's PNG files, the evidence maps, `figure.png` and `result.json`.

        Args:
            folder: Where to write. An earlier result there is replaced as a whole.

        Returns:
            The folder.

        Raises:
            InputError: If the folder cannot be written, or another file would be overwritten.

        Example:
            >>> result.save("result")
        """
        from xaidiff.viz.result_folder import write_result

        return write_result(self, Path(folder))

    @classmethod
    def load(cls, folder: PathLike) -> "Result":
        """Read a result that this or an earlier release has saved.

        Args:
            folder: What `save` or `xaidiff explain` wrote.

        Returns:
            The result. Its examples have no `on_photo`, since that is never saved.

        Raises:
            InputError: If the folder is damaged, or comes from a later release.

        Example:
            >>> xaidiff.Result.load("result").counterfactual.validity
        """
        from xaidiff.viz.result_folder import read_result

        return read_result(Path(folder))

    def figure(self) -> "Figure":
        """Draw the examples side by side, with their measurements and evidence maps.

        It takes no arguments, and raises no error of its own.

        Returns:
            A matplotlib figure. Its `savefig` writes PNG, SVG or PDF.

        Example:
            >>> result.figure().savefig("explanation.pdf")
        """
        from xaidiff.viz.figure import lay_out_figure
        from xaidiff.viz.matplotlib_figure import matplotlib_figure

        return matplotlib_figure(lay_out_figure(self))

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows."""
        from xaidiff.viz.html import render

        return render("notebook", result=self, results=(), kinds=list(examples_of(self)))


class Results(list[Result]):
    """A list of results, which a notebook shows as a strip of pictures."""

    def _repr_html_(self) -> str | None:
        from xaidiff.viz.html import render

        return render("notebook", result=None, results=self) if self else None


def examples_of(result: Result) -> dict[str, Example]:
    """Return the examples that a result has, by their names, in the order of showing them."""
    examples = {kind: getattr(result, kind) for kind in MAIN_KINDS + ABLATIONS}
    return {kind: example for kind, example in examples.items() if example is not None}
