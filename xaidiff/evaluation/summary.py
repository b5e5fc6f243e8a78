"""Summing up an evaluation's rows: each figure with its interval, and the notes for the reader.

A *row* holds one original's scores. Its edit *flips* if it gets the *target*, the labels that the
user asked for. The kernel distance is a figure of whole sets of images, and so comes from their
*embeddings*: one vector of DINOv2's features for each image.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xaidiff.evaluation.record import FIGURES, Row
from xaidiff.metrics.intervals import Estimate, estimate_mean, estimate_share
from xaidiff.metrics.kernel_distance import MIN_IMAGES, kernel_distance


@dataclass(frozen=True)
class SummaryConfig:
    """When the reader is warned."""

    # With fewer images than this, the intervals of means may be too narrow.
    few_images: int = 30


SUMMARY = SummaryConfig()

# The columns that are averaged, each with the range that its values can have.
_MEANS = {
    "validity": (0, 1),
    "cout": (-1, 1),
    "closeness": (0, 255),
    "fidelity": (-math.inf, math.inf),
    "original_fidelity": (-math.inf, math.inf),
    "fidelity_rise": (-math.inf, math.inf),
    "other_labels_changed": (0, math.inf),
    "judge_other_labels_changed": (0, math.inf),
    "similarity": (-1, 1),
}


class Embeddings(NamedTuple):
    """Tensors of shape (images, features). The first two have one row for each scored edit."""

    originals: Tensor
    edits: Tensor
    real: Tensor  # other real images, which have the target


def summarise(rows: Sequence[Row], embeddings: Embeddings | None) -> dict[str, Any]:
    """Return the counts and the figures of `summary.json`. At least one row must be scored."""
    scored = [row for row in rows if row.status == "scored"]
    flipped = [row for row in scored if row.flipped]
    estimates = _row_estimates(scored)
    flipped_estimates = _row_estimates(flipped)
    if embeddings:
        originals, edits, real = embeddings
        flipped_edits = edits[torch.tensor([bool(row.flipped) for row in scored])]
        estimates |= {
            "kernel_distance": _distance(edits, real),
            "original_kernel_distance": _distance(originals, real),
            "kernel_distance_floor": _distance(real[0::2], real[1::2]),
        }
        flipped_estimates["kernel_distance"] = _distance(flipped_edits, real)
    else:
        flipped_estimates["kernel_distance"] = None
    del flipped_estimates["flip_rate"]
    return {
        "images": len(scored),
        "flipped": len(flipped),
        "skipped": dict(Counter(row.status for row in rows if row.status != "scored")),
        "real_images": len(embeddings.real) if embeddings else 0,
        **as_figures(dict.fromkeys(FIGURES) | estimates),
        "flipped_only": as_figures(flipped_estimates),
    }


def as_figures(estimates: Mapping[str, Estimate | None]) -> dict[str, Any]:
    """Return each estimate's value by its name, and their intervals under the key "intervals"."""
    values: dict[str, Any] = dict.fromkeys(estimates)
    intervals: dict[str, Any] = dict.fromkeys(estimates)
    for name, estimate in estimates.items():
        if estimate is not None:
            values[name] = estimate.value
            intervals[name] = list(estimate.interval) if estimate.interval else None
    return {**values, "intervals": intervals}


def _distance(first: Tensor, second: Tensor) -> Estimate | None:
    return kernel_distance(first, second) if min(len(first), len(second)) >= MIN_IMAGES else None


def _row_estimates(rows: Sequence[Row]) -> dict[str, Estimate | None]:
    """Return the figures that are shares or means, each over the rows that have its column."""

    def column(name: str) -> list[Any]:
        return [value for row in rows if (value := getattr(row, name)) is not None]

    answers = {
        "flip_rate": column("flipped"),
        "robust_rate": [verdict == "genuine" for verdict in column("verdict")],
        "judge_agrees": column("judge_agrees"),
    }
    estimates = {
        name: estimate_share(sum(hits), len(hits)) if hits else None
        for name, hits in answers.items()
    }
    for name, (lowest, highest) in _MEANS.items():
        values = column(name)
        estimates[name] = estimate_mean(values, lowest, highest) if values else None
    return estimates


def describe_rows(rows: Sequence[Row]) -> list[str]:
    """Return notes on the images that were left out, or that were scored only in part."""
    by_status: dict[str, list[Row]] = {}
    for row in rows:
        by_status.setdefault(row.status, []).append(row)
    scored = by_status.get("scored", [])

    def with_example(title: str, group: Sequence[Row]) -> str:
        return f"{title}: {len(group)}, such as {group[0].name}. {group[0].note}"

    notes = []
    if group := by_status.get("has_target"):
        notes.append(f"Originals that have the target already, and are not scored: {len(group)}.")
    if group := by_status.get("unreadable"):
        notes.append(with_example("Originals that cannot be read", group))
    if group := by_status.get("no_edit"):
        notes.append(with_example("Originals with no usable edit", group))
        if scored:
            rate = sum(bool(row.flipped) for row in scored) / (len(scored) + len(group))
            notes.append(f"If those count as failures, the flip rate is {rate:.1%}.")
    if group := [row for row in scored if row.note]:
        notes.append(with_example("Scored images with a note", group))
    if group := [row for row in scored if row.fidelity is None]:
        notes.append(
            f"Edits with no fidelity and no verdict: {len(group)}. Those need a face or a prior, "
            "which 'xaidiff fit' trains."
        )
    if 0 < len(scored) < SUMMARY.few_images:
        notes.append(f"With fewer than {SUMMARY.few_images} edits, the intervals are rough.")
    return notes


def describe_embeddings(embeddings: Embeddings) -> list[str]:
    """Return a note if there are too few images for the kernel distance or for its floor."""
    real_count = len(embeddings.real)
    remedy = "Name more with real= or --real."
    if len(embeddings.edits) < MIN_IMAGES:
        return [f"The kernel distance needs at least {MIN_IMAGES} edits."]
    if real_count < MIN_IMAGES:
        return [
            f"The kernel distance needs at least {MIN_IMAGES} real images that have the target, "
            f"and there are {real_count}. {remedy}"
        ]
    if real_count < 2 * MIN_IMAGES:
        return [f"The kernel distance's floor needs {2 * MIN_IMAGES} real images. {remedy}"]
    if real_count < SUMMARY.few_images:
        return [f"The kernel distance rests on only {real_count} real images. {remedy}"]
    return []
