"""An audit's two products: `report.html` and `results.csv`."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any, NamedTuple

from xaidiff.auditing.reasons.record import Reason
from xaidiff.auditing.store import REPORT, TABLE, AuditStore, Item
from xaidiff.config import Settings
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.io.files import write_bytes
from xaidiff.models.bundle import Bundle
from xaidiff.target import describe
from xaidiff.viz.drawing import evidence_map
from xaidiff.viz.html import render

_SHOWN = 8  # cases in each gallery
_COLUMNS = [field.name for field in fields(Item) if field.name != "digest"]
_FORMULA_STARTS = ("=", "+", "-", "@")


class Findings(NamedTuple):
    reasons: Sequence[Reason]
    pictures: Sequence[dict[str, Any]]  # of each reason
    notes: Sequence[str]
    images: int  # that were looked at
    no_truth: str  # why there are no true labels, if there are none


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = describe(value, True)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return round(value, 4) if isinstance(value, float) else value


def _table(items: Sequence[Item]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(getattr(item, column)) for column in _COLUMNS] for item in items)
    return text.getvalue()


def on_background(items: Sequence[Item]) -> str:
    if not (shares := [item.on_background for item in items if item.on_background is not None]):
        return ""
    said = f"{fmean(shares):.0%} of the evidence lies on the background"
    if len(shares) < (flipped := sum(item.status == "flipped" for item in items)):
        return f"{said}, in the {len(shares)} of {flipped} flips with a usable mask."
    return f"{said}."


def common_notes(items: Sequence[Item]) -> str:
    """The notes' sentences that apply to most of the images, and so to the audit as a whole."""
    read = [item for item in items if item.status != "error"]
    read = [item for item in read if not item.is_unrated] or read
    sentences = (dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", item.notes)) for item in read)
    counts = Counter(sentence for each in sentences for sentence in each)
    return " ".join(sentence for sentence, count in counts.items() if count > len(read) / 2).strip()


def mean_maps(store: AuditStore, items: Sequence[Item]) -> dict[str, Any]:
    """By their captions."""
    totals: Any = defaultdict(float)
    for item in items:
        images = store.images(item.file)
        before, after = to_tensor(images["original"]), to_tensor(images["counterfactual"])
        totals["original"] += before / len(items)
        totals["size"] += (after - before).abs() / len(items)
    mean = to_image(totals["original"])
    maps = {"Mean original": mean}
    maps["Where the edits change it"] = evidence_map(totals["size"].mean(0).numpy(), mean)
    if (evidence := store.mean_evidence(items)) is not None:
        maps["Mean evidence"] = evidence_map(evidence, mean)
    return maps


def write_report(
    store: AuditStore, items: Sequence[Item], settings: Settings, bundle: Bundle, found: Findings
) -> None:
    by_status = {
        status: [item for item in items if item.status == status]
        for status in ("flipped", "failed", "already_target", "error")
    }
    flipped = sorted(by_status["flipped"], key=lambda item: item.closeness or 0)
    tried, classifier = flipped + by_status["failed"], bundle.classifier
    easiest = flipped[: min(_SHOWN, (len(flipped) + 1) // 2)]
    galleries = {
        "Easiest: the smallest changes": easiest,
        "Hardest: the largest changes": flipped[len(easiest) :][::-1][:_SHOWN],
        "Failed": by_status["failed"][:_SHOWN],
    }
    moved = Counter(
        describe({name: on}, True) for item in flipped for name, on in item.also_changed.items()
    )
    page = render(
        "audit",
        model=bundle.name,
        classes=() if classifier.multilabel else classifier.labels,
        target=describe(settings.target, classifier.multilabel),
        settings=settings,
        found=found,
        store=store,
        **by_status,
        edited={item.file: item for item in flipped},
        verdicts=[bool(item.genuine) for item in flipped if not item.is_unrated],
        closeness=fmean(item.closeness or 0 for item in flipped) if flipped else None,
        maps=mean_maps(store, flipped or tried) if tried else {},
        on_background=on_background(items),
        has_others=classifier.multilabel and len(classifier.labels) > len(settings.target),
        moved=moved.most_common(),
        galleries=galleries,
        noted=[item for item in items if item.notes],
        common_notes=common_notes(items),
    )
    # A file's name need not be valid Unicode.
    write_bytes(store.folder / TABLE, _table(items).encode(errors="backslashreplace"))
    write_bytes(store.folder / REPORT, page.encode(errors="backslashreplace"))
