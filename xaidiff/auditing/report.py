"""Write the two files that a user reads after an audit: `report.html` and `results.csv`.

An audit finds a classifier's *reasons*: regions or image properties that flip its prediction when
they are copied from one real image into another. It may also make a *counterfactual* for each
image: a realistic, slightly changed image that gets the *target*, which is the label or labels that
were asked for. An `Item` is one file's result, and an `AuditStore` holds the items' pictures and
their *evidence*: maps of how much each changed pixel added to the target's log-odds. A
counterfactual is *rated* if two slow measurements were made too: its realism, and its robustness
(whether its new label survives small perturbations).

The table has one row for each item. The report is a single page with its pictures embedded, from
the template `viz/templates/audit.html`. It opens with the `Summary` (the accuracy, the
mistakes and the groups' error rates), then shows the reasons, and then sums up the counterfactuals.
The command line prints some of the same sentences.

These fields of an item are used here:

- `status`: "flipped" if the counterfactual got the target, "failed" if it did not, "already_target"
  if the original had the target, and "error" if the file could not be used.
- `closeness`: the counterfactual's distance from the original, in grey levels of 255.
- `genuine`: whether a rated counterfactual is robust, and has stayed close to the original.
- `also_changed`: the labels outside the target that flipped too, with their new values. Only a
  *multilabel* classifier has those: one with independent yes/no labels, not competing classes.
- `on_background`: the share of the evidence outside the image's main object, if the user gave masks
  of the objects.
- `notes`: warnings about the image, as sentences.
- `digest`: a hash of the file's content.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any, NamedTuple

from PIL import Image

from xaidiff.auditing.answers import Answers
from xaidiff.auditing.reasons.describing import ReasonPictures
from xaidiff.auditing.reasons.record import Reason
from xaidiff.auditing.sentences import count_of, describe_gap
from xaidiff.auditing.shares import format_share
from xaidiff.auditing.store import REPORT_FILE, TABLE_FILE, AuditStore, Item
from xaidiff.auditing.summary import Summary
from xaidiff.config import Settings
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.io.files import write_bytes
from xaidiff.io.tables import csv_bytes
from xaidiff.models.bundle import Bundle
from xaidiff.target import describe_target
from xaidiff.viz.drawing import evidence_map
from xaidiff.viz.html import render

_EXAMPLES_PER_SECTION = 8
_ITEM_COLUMNS = [field.name for field in fields(Item) if field.name != "digest"]
_COLUMNS = [*_ITEM_COLUMNS, "prediction", "true_label"]
_SENTENCE_BOUNDARY = re.compile(r"(?<=\.) (?=[A-Z])")


class Findings(NamedTuple):
    """The result of a search for reasons, ready for a report."""

    reasons: Sequence[Reason]
    pictures: Sequence[ReasonPictures]  # one entry for each reason
    notes: Sequence[str]  # sentences on what the search could not do
    image_count: int  # how many images were searched


def write_report(
    store: AuditStore,
    items: Sequence[Item],
    settings: Settings,
    bundle: Bundle,
    findings: Findings,
    summary: Summary,
) -> None:
    """Write the table and the report into the store's folder.

    Args:
        store: The audit's folder.
        items: The rows of the table.
        settings: The options with which the counterfactuals were made.
        bundle: The audited classifier, with the networks that draw its counterfactuals.
        findings: The reasons.
        summary: The report's first page, with each image's prediction and true label.
    """
    classifier = bundle.classifier
    flipped = sorted(_with_status(items, "flipped"), key=lambda item: item.closeness or 0)
    failed = _with_status(items, "failed")
    page = render(
        "audit",
        model="your classifier" if bundle.name == Bundle.name else bundle.name,  # if it has none
        classes=() if classifier.multilabel else classifier.labels,
        target=describe_target(settings.target, classifier.multilabel),
        settings=settings,
        summary=summary,
        wording={"share": format_share, "count": count_of, "gap": describe_gap},
        findings=findings,
        store=store,
        flipped=flipped,
        failed=failed,
        already_target=_with_status(items, "already_target"),
        skipped=_with_status(items, "error"),
        with_notes=[item for item in items if item.notes],
        flipped_by_file={item.file: item for item in flipped},
        is_robust=[bool(item.genuine) for item in flipped if not item.is_unrated],
        mean_closeness=fmean(item.closeness or 0 for item in flipped) if flipped else None,
        mean_maps=_mean_maps(store, flipped or failed),
        background_summary=describe_background_evidence(items),
        has_other_labels=classifier.multilabel and len(classifier.labels) > len(settings.target),
        also_changed_counts=_count_also_changed(flipped),
        example_sections=_example_sections(flipped, failed),
        common_notes=common_notes(items),
    )
    table = csv_bytes(_COLUMNS, _table_cells(items, summary.answers))
    write_bytes(store.folder / TABLE_FILE, table)
    # A file's name need not be valid Unicode.
    write_bytes(store.folder / REPORT_FILE, page.encode(errors="backslashreplace"))


def describe_background_evidence(items: Sequence[Item]) -> str:
    """Return a sentence on how much evidence lies outside the objects, or "" without masks."""
    shares = [item.on_background for item in items if item.on_background is not None]
    if not shares:
        return ""
    summary = f"{fmean(shares):.0%} of the evidence lies on the background"
    flip_count = len(_with_status(items, "flipped"))
    if len(shares) < flip_count:
        return f"{summary}, in the {len(shares)} of {flip_count} flips with a usable mask."
    return f"{summary}."


def common_notes(items: Sequence[Item]) -> str:
    """Return the sentences that occur in most items' notes. They concern the whole audit."""
    usable = [item for item in items if item.status != "error"]
    # Some warnings arise only when an item is rated, so only rated items are counted, if there are
    # any. Otherwise such a warning could never reach a majority.
    counted = [item for item in usable if not item.is_unrated] or usable
    counts: Counter[str] = Counter()
    for item in counted:
        for sentence in dict.fromkeys(_SENTENCE_BOUNDARY.split(item.notes)):  # once each, in order
            counts[sentence] += 1
    common = [sentence for sentence, count in counts.items() if count > len(counted) / 2]
    return " ".join(common).strip()


def _with_status(items: Sequence[Item], status: str) -> list[Item]:
    return [item for item in items if item.status == status]


def _describe_labels(labels: dict[str, bool]) -> str:
    """Write labels with their values, in the form of yes/no labels: "smiling: yes"."""
    return describe_target(labels, True)


def _count_also_changed(flipped: Sequence[Item]) -> list[tuple[str, int]]:
    """Count how often each label outside the target took each value, commonest first."""
    counts: Counter[str] = Counter()
    for item in flipped:
        for label, value in item.also_changed.items():
            counts[_describe_labels({label: value})] += 1
    return counts.most_common()


def _example_sections(flipped: list[Item], failed: list[Item]) -> dict[str, list[Item]]:
    """Return the items to show under each heading. `flipped` has the smallest changes first."""
    easy_count = min(_EXAMPLES_PER_SECTION, (len(flipped) + 1) // 2)
    largest_first = flipped[easy_count:][::-1]
    return {
        "Easiest: the smallest changes": flipped[:easy_count],
        "Hardest: the largest changes": largest_first[:_EXAMPLES_PER_SECTION],
        "Failed": failed[:_EXAMPLES_PER_SECTION],
    }


def _mean_maps(store: AuditStore, items: Sequence[Item]) -> dict[str, Image.Image]:
    """Return pictures of the items' mean image, mean change and mean evidence, by caption."""
    if not items:
        return {}
    mean_original: Any = 0.0
    mean_change: Any = 0.0
    for item in items:
        images = store.images(item.file)
        original = to_tensor(images["original"])
        counterfactual = to_tensor(images["counterfactual"])
        mean_original += original / len(items)
        mean_change += (counterfactual - original).abs() / len(items)

    backdrop = to_image(mean_original)
    maps = {
        "Mean original": backdrop,
        "Where the edits change it": evidence_map(mean_change.mean(0).numpy(), backdrop),
    }
    evidence = store.mean_evidence(items)
    if evidence is not None:
        maps["Mean evidence"] = evidence_map(evidence, backdrop)
    return maps


def _table_cells(items: Sequence[Item], answers: Answers) -> Iterator[list[Any]]:
    """Yield each item's fields, followed by its file's prediction and true label."""
    row_by_file = {file: row for row, file in enumerate(answers.files)}
    for item in items:
        values = [getattr(item, field) for field in _ITEM_COLUMNS]
        cells = [_describe_labels(value) if isinstance(value, dict) else value for value in values]
        row = row_by_file.get(item.file)
        for side in (answers.predicted, answers.true):
            cells.append(None if row is None else answers.questions.describe(side[row]))
        yield cells
