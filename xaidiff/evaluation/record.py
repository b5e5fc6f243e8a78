"""What an evaluation gives: a `Row` for each image, and an `Evaluation` that sums them up.

An evaluation scores *edits* of images, which aim at the *target*: the labels that the classifier
should give them. An edit *flips* if it gets those labels. The *judge* is a second classifier, which
some saved models have. docs/method/metrics.md defines every figure.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

# "has_target": the original gets the target unedited. "no_edit": its edit is missing or unusable.
Status = Literal["scored", "has_target", "no_edit", "unreadable"]


@dataclass(slots=True)
class Row:
    """One original's line in `results.csv`. Only a "scored" one has figures."""

    name: str
    status: Status
    file: str | None = None  # the edit's PNG, relative to the output folder
    flipped: bool | None = None
    validity: float | None = None
    closeness: float | None = None
    fidelity: float | None = None
    original_fidelity: float | None = None
    fidelity_rise: float | None = None
    verdict: str | None = None  # a `Verdict.kind`
    cout: float | None = None
    similarity: float | None = None
    other_labels_changed: int | None = None
    also_changed: str | None = None  # those labels' names
    judge_agrees: bool | None = None
    judge_other_labels_changed: int | None = None
    found_by: str | None = None
    changes: str | None = None  # a face's changed features, as a sentence
    seed: int | None = None
    note: str = ""


# The summary's figures, in the order in which they are printed, each with its number format.
FIGURES = {
    "flip_rate": ".1%",
    "robust_rate": ".1%",
    "judge_agrees": ".1%",
    "validity": ".3f",
    "cout": ".3f",
    "closeness": ".2f",
    "fidelity": ".3f",
    "original_fidelity": ".3f",
    "fidelity_rise": ".3f",
    "other_labels_changed": ".2f",
    "judge_other_labels_changed": ".2f",
    "similarity": ".3f",
    "kernel_distance": ".2f",
    "original_kernel_distance": ".2f",
    "kernel_distance_floor": ".2f",
}


@dataclass(frozen=True)
class Evaluation:
    """The scores of many edits, from `xaidiff.evaluate`. Printing it gives a table of them.

    Attributes:
        summary: The content of `summary.json`. Its figures are numbers under keys such as
            "flip_rate", "cout", "similarity" and "kernel_distance", and are over all the scored
            edits, failed ones included. "intervals" has each figure's 95% interval, and
            "flipped_only" has the figures of the edits that got the target. A figure that could
            not be measured is None, and "notes" has remarks for the reader.
        rows: One dict for each original, with the columns of `results.csv` as its keys.

    Example:
        >>> scores = xaidiff.evaluate(explainer, "photos", target={"smiling": True})
        >>> low, high = scores.summary["intervals"]["flip_rate"]
        >>> failures = [row["name"] for row in scores.rows if row["flipped"] is False]
    """

    summary: dict[str, Any]
    rows: list[dict[str, Any]] = field(repr=False)

    def __str__(self) -> str:
        summary = self.summary
        columns = {f"All {summary['images']} edits": summary}
        if 0 < summary["flipped"] < summary["images"]:
            columns[f"The {summary['flipped']} that flipped"] = summary["flipped_only"]
        table = [["Figure (95% interval)", *columns]]
        for name in FIGURES:
            if summary[name] is not None:
                table.append([name, *(format_figure(name, part) for part in columns.values())])
        lines = ["  ".join(f"{cell:<26}" for cell in cells).rstrip() for cells in table]
        return "\n".join([*lines, *summary["notes"]])


def format_figure(name: str, figures: dict[str, Any]) -> str:
    """Return a summary's figure with its interval, as "0.93 (0.91 to 0.95)", or "" if none."""
    if figures.get(name) is None:
        return ""
    spec = FIGURES[name]
    text = f"{figures[name]:z{spec}}"
    if interval := figures["intervals"][name]:
        text += f" ({interval[0]:z{spec}} to {interval[1]:z{spec}})"
    return text
