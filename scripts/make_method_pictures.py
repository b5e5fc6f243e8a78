"""Remake docs/images/method/, the pictures that illustrate each idea of the documentation.

    python -m scripts.make_method_pictures [NAME ...]

With no NAME it draws all of them, which takes a few minutes. It uses only xaidiff's public
interface, its built-in models and the example images in assets/, so every picture and every
number in a caption is something that a reader can reproduce.

The pictures show three kinds of example. A *counterfactual* is a realistic image near the photo
that gets the target label, its *affirmative* is a realistic image near the counterfactual that
gets the original label again, and an *adversarial example* gets the target label through noise.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

import xaidiff

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs" / "images" / "method"
PANEL_INCHES = 1.9  # the side of one picture, with its margin
CAPTION_LINE_INCHES = 0.22
MAGNIFICATION = 8  # of a difference between two images, so that a few grey levels can be seen
EYEGLASSES = {"eyeglasses": True}
SMILING = {"smiling": True}

load = functools.cache(xaidiff.load)


class Panel(NamedTuple):
    """One picture of a figure, with the text above it."""

    caption: str
    image: Image.Image


Rows = Sequence[Sequence[Panel]]


def portrait(number: int) -> Path:
    return ROOT / "assets" / "faces" / f"portrait_{number:02}.jpg"


def enlarged(example: xaidiff.Example) -> Image.Image:
    """Return the sharp picture of an example that is meant for display."""
    return example.enlarged or example.image


def says(example: xaidiff.Example, label: str) -> str:
    """Return a caption's line with the probability that the classifier gives to a label."""
    return f"{label}: {example.probabilities[label]:.0%}"


def difference(before: Image.Image, after: Image.Image) -> Image.Image:
    """Return the magnified change between two images. Mid-grey means no change."""
    change = np.asarray(after, float) - np.asarray(before, float)
    return Image.fromarray((128 + MAGNIFICATION * change).clip(0, 255).astype(np.uint8))


def evidence_map(example: xaidiff.Example) -> Image.Image:
    """Return an example's evidence over its faded image: red earned log-odds, blue lost some."""
    assert example.evidence is not None
    scaled = (example.evidence / np.quantile(abs(example.evidence), 0.995)).clip(-1, 1)
    colours = colormaps["bwr"](scaled / 2 + 0.5)[..., :3]
    faded = 0.6 + 0.4 * np.asarray(example.image.convert("L"))[..., None] / 255
    return Image.fromarray((255 * colours * faded).astype(np.uint8))


def draw_examples() -> Rows:
    """Show the three kinds of example beside the photo."""
    result = load("faces-128").explain(portrait(7), target=EYEGLASSES)
    examples = {
        "The photo": result.original,
        "Counterfactual": result.counterfactual,
        "Affirmative": result.affirmative,
        "Adversarial example": result.adversarial,
    }
    row = []
    for title, example in examples.items():
        row.append(Panel(f"{title}\n{says(example, 'eyeglasses')}", enlarged(example)))
    return [row]


def lambda_row(method: str, number: int, label: str) -> list[Panel]:
    """Return the counterfactuals of one portrait for five values of λ."""
    results = load("faces-128").sweep(
        portrait(number), target={label: True}, lams=[0, 0.1, 0.2, 0.3, 1], method=method
    )
    row = []
    for result in results:
        example = result.counterfactual
        caption = f"λ = {result.settings.lam:g}\n{says(example, label)}"
        row.append(Panel(f"{caption}\ncloseness: {example.closeness:.1f}", enlarged(example)))
    return row


def draw_lambda() -> Rows:
    """Show how λ trades closeness for the classifier's confidence."""
    return [lambda_row("features", 1, "smiling")]


def draw_editor() -> Rows:
    """Show the editor's edit at growing strengths."""
    return [lambda_row("editor", 7, "eyeglasses")]


@functools.cache
def explain_with_snapshots(method: str) -> tuple[xaidiff.Result, list[Image.Image]]:
    """Give a portrait eyeglasses, and keep the counterfactual as it stood after each step."""
    snapshots = []

    def keep(progress: xaidiff.Progress) -> None:
        if progress.stage == "counterfactual" and progress.image is not None:
            snapshots.append(progress.image)

    explainer = load("faces")
    result = explainer.explain(portrait(7), target=EYEGLASSES, method=method, on_progress=keep)
    return result, snapshots


def draw_methods() -> Rows:
    """Show the four methods' answers to one question."""
    row = [Panel("The photo", enlarged(explain_with_snapshots("features")[0].original))]
    for method in ("features", "editor", "diffusion", "paper"):
        example = explain_with_snapshots(method)[0].counterfactual
        row.append(Panel(f"{method}\ncloseness: {example.closeness:.1f}", enlarged(example)))
    return [row]


def draw_paper_sampler() -> Rows:
    """Show the paper's sampler drawing a whole image from noise."""
    result, snapshots = explain_with_snapshots("paper")
    row = [Panel("The photo", result.original.image)]
    for share in (0.02, 0.2, 0.5):
        row.append(Panel(f"After {share:.0%} of the steps", snapshots[int(share * len(snapshots))]))
    return [[*row, Panel("Counterfactual", result.counterfactual.image)]]


def draw_diffusion() -> Rows:
    """Show guided diffusion on a digit and on a scene of balls."""
    digit = load("digits").explain(ROOT / "assets/digits/4.png", target="9")
    scene = load("sportballs").explain(
        ROOT / "assets/sportballs/1-apart.png", target={"soccerball": False}
    )
    row = []
    for result, answers in ((digit, ("4", "9")), (scene, ("soccerball: yes", "soccerball: no"))):
        row.append(Panel(f"Original\n{answers[0]}", result.original.image))
        row.append(Panel(f"Counterfactual\n{answers[1]}", result.counterfactual.image))
    return [row]


def draw_features() -> Rows:
    """Show nine of the named features, each drawn alone with an amount of 1."""
    photo = portrait(1)
    panels = [Panel("The photo", Image.open(photo))]
    names = ["smile", "age", "wrinkles", "beard", "masculine"]
    names += ["eyeglasses", "bangs", "blond_hair", "background"]
    panels += [Panel(name, xaidiff.edit_face(photo, {name: 1.0})) for name in names]
    return [panels[:5], panels[5:]]


def draw_feature_search() -> Rows:
    """Show a counterfactual's changes added one at a time, the most effective first."""
    explainer, photo = load("faces-128"), portrait(1)
    result = explainer.explain(photo, target={"young": False})
    row = [Panel(f"The photo\n{says(result.original, 'young')}", Image.open(photo))]
    amounts = {}
    for change in result.counterfactual.changes:
        amounts[change.feature] = change.amount
        edited = xaidiff.edit_face(photo, amounts, seed=result.counterfactual.style)
        probability = explainer.predict(edited)["young"]
        caption = f"and {change.feature} = {change.amount:.2f}\nyoung: {probability:.0%}"
        row.append(Panel(caption, edited))
    return [row]


def draw_pruning() -> Rows:
    """Illustrate pruning with an edit of two parts, of which the classifier needs only one."""
    explainer, photo = load("faces-128"), portrait(7)
    edits: dict[str, dict[str, float]] = {
        "The photo": {},
        "An edit of two parts": {"eyeglasses": 1, "lipstick": 1},
        "The lips alone: undone": {"lipstick": 1},
        "The frames alone: kept": {"eyeglasses": 1},
    }
    row = []
    for title, amounts in edits.items():
        edited = xaidiff.edit_face(photo, amounts)
        probability = explainer.predict(edited)["eyeglasses"]
        log_odds = math.log(probability / (1 - probability))
        row.append(Panel(f"{title}\neyeglasses: {log_odds:+.1f} log-odds", edited))
    return [row]


def draw_adversarial() -> Rows:
    """Show what an adversarial example changes, beside what a counterfactual changes."""
    result = load("faces-128").explain(portrait(7), target=EYEGLASSES)
    examples = {"Adversarial example": result.adversarial, "Counterfactual": result.counterfactual}
    row = []
    for title, example in examples.items():
        row.append(Panel(f"{title}\n{says(example, 'eyeglasses')}", example.image))
        change = difference(result.original.image, example.image)
        row.append(Panel(f"Its change,\nmagnified {MAGNIFICATION} times", change))
    return [row]


def draw_evidence() -> Rows:
    """Show where the evidence lies for an honest smile classifier, and for one that cheats."""
    rows = []
    for model in ("faces-128", "faces-shortcut"):
        result = load(model).explain(portrait(1), target=SMILING)
        original, example = result.original, result.counterfactual
        rows.append(
            [
                Panel(f"The photo, to {model}\n{says(original, 'smiling')}", enlarged(original)),
                Panel(f"Counterfactual\n{says(example, 'smiling')}", enlarged(example)),
                Panel("Evidence", evidence_map(example)),
            ]
        )
    return rows


def draw_fidelity() -> Rows:
    """Show that noise worsens fidelity, that a realistic edit hardly does, and that blur helps."""
    explainer = load("faces-128")
    result = explainer.explain(portrait(7), target=EYEGLASSES)
    original = result.original.image
    blurred = original.filter(ImageFilter.GaussianBlur(1.5))
    examples = {
        "The photo": result.original,
        "Counterfactual": result.counterfactual,
        "Adversarial example": result.adversarial,
        "The photo, blurred": explainer.assess(original, blurred, target=EYEGLASSES),
    }
    row = []
    for title, example in examples.items():
        row.append(Panel(f"{title}\n{example.fidelity:.2f} bits/dim", example.image))
    return [row]


def draw_verdict() -> Rows:
    """Show three images that all get the label eyeglasses, and their different verdicts."""
    explainer = load("faces-128")
    result = explainer.explain(portrait(7), target=EYEGLASSES)
    original = result.original.image
    stranger = explainer.explain(portrait(6), target={"eyeglasses": False}).original.image
    examples = {
        "Counterfactual": result.counterfactual,
        "Adversarial example": result.adversarial,
        "Another person": explainer.assess(original, stranger, target=EYEGLASSES),
    }
    row = [Panel("The photo", original)]
    for title, example in examples.items():
        assert example.verdict is not None
        checks = f"survives {example.verdict.survived} of 5 checks"
        row.append(Panel(f"{title}\n{checks}\nverdict: {example.verdict.kind}", example.image))
    return [row]


def draw_enlarging() -> Rows:
    """Show the three sizes in which a counterfactual comes."""
    # The portraits are cropped tightly, so a wider photo is made by repeating their sides.
    photo = np.pad(np.asarray(Image.open(portrait(7))), ((0, 0), (96, 96), (0, 0)), mode="edge")
    example = load("faces").explain(photo, target=EYEGLASSES, method="diffusion").counterfactual
    assert example.on_photo is not None
    pictures = {"image": example.image, "enlarged": enlarged(example), "on_photo": example.on_photo}
    row = []
    for name, image in pictures.items():
        row.append(Panel(f"{name}\n{image.width} by {image.height} pixels", image))
    return [row]


def draw_swap() -> Rows:
    """Illustrate an audit's test on the classifier that reads smiles from the side borders."""
    explainer = load("faces-shortcut")
    # The classifier's own crops of the portraits, from the least smiling to the most.
    paths = sorted(ROOT.glob("assets/faces/*.jpg"), key=lambda p: explainer.predict(p)["smiling"])
    image, control_donor, donor = (
        explainer.explain(path).original.image for path in (paths[0], paths[1], paths[-1])
    )

    def with_borders_of(source: Image.Image) -> Image.Image:
        pixels, border = np.array(image), image.width // 8
        for columns in (np.s_[:, :border], np.s_[:, -border:]):
            pixels[columns] = np.asarray(source)[columns]
        return Image.fromarray(pixels)

    pictures = {
        "An image": image,
        "Donor, other answer": donor,
        "Swap: with its borders": with_borders_of(donor),
        "Donor, same answer": control_donor,
        "Control: with its borders": with_borders_of(control_donor),
    }
    row = []
    for title, picture in pictures.items():
        row.append(Panel(f"{title}\nsmiling: {explainer.predict(picture)['smiling']:.0%}", picture))
    return [row]


PICTURES: dict[str, Callable[[], Rows]] = {
    "examples": draw_examples,
    "lambda": draw_lambda,
    "methods": draw_methods,
    "paper-sampler": draw_paper_sampler,
    "features": draw_features,
    "feature-search": draw_feature_search,
    "editor": draw_editor,
    "pruning": draw_pruning,
    "diffusion": draw_diffusion,
    "adversarial": draw_adversarial,
    "evidence": draw_evidence,
    "fidelity": draw_fidelity,
    "verdict": draw_verdict,
    "enlarging": draw_enlarging,
    "swap": draw_swap,
}


def save(rows: Rows, path: Path) -> None:
    """Lay the panels out in a grid, and write them as one picture."""
    columns = max(map(len, rows))
    lines = max(len(panel.caption.splitlines()) for row in rows for panel in row)
    row_inches = PANEL_INCHES + lines * CAPTION_LINE_INCHES
    figure = Figure((columns * PANEL_INCHES, len(rows) * row_inches), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for row, row_of_axes in zip(rows, grid, strict=True):
        for panel, axes in zip(row, row_of_axes, strict=True):
            axes.imshow(panel.image.convert("RGB"))
            axes.set_title(panel.caption, fontsize=9)
            axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=120, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or PICTURES:
        save(PICTURES[name](), FOLDER / f"{name}.webp")
