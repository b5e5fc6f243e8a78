"""An audit's two products: `report.html` and `results.csv`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any

from xaidiff._audit.charts import chart
from xaidiff._audit.reasons.pictures import pictures
from xaidiff._audit.reasons.record import Reason
from xaidiff._audit.store import REPORT, TABLE, AuditStore, Item
from xaidiff._files import write_bytes
from xaidiff._models.bundle import Bundle
from xaidiff._render.html import render
from xaidiff._settings import Settings
from xaidiff._target import describe

_SHOWN = 8  # cases in each gallery
_COMPARABLE = 2  # times a counterfactual's change: a stronger adjustment may only be destroying it
_WORTH_NAMING = 0.2  # of the images
_DOINGS = {"blur": "blurring", "noise": "adding noise", "colour cast": "a colour cast"}
_COLUMNS = [field.name for field in fields(Item) if field.name != "digest"]
_FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        flags = all(isinstance(each, bool) for each in value.values())
        value = describe(value, True) if flags else [f"{k}: {v:.1f}" for k, v in value.items()]
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return round(value, 4) if isinstance(value, float) else value


def _table(items: Sequence[Item]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(getattr(item, column)) for column in _COLUMNS] for item in items)
    return text.getvalue()


def findings(items: Sequence[Item]) -> list[str]:
    """What a map cannot show, in words: causes in the whole image, and the background's share."""
    tried = [item for item in items if item.whole_image is not None]
    flips = Counter(name for item in tried for name in item.whole_image or {})
    comparable = Counter(
        name
        for item in tried
        for name, change in (item.whole_image or {}).items()
        if item.status == "failed" or change <= _COMPARABLE * (item.closeness or 0)
    )
    found = []
    for name, count in comparable.most_common():
        some = f", but only {count / len(tried):.0%} within twice the counterfactual's change"
        share = f"{flips[name] / len(tried):.0%}{some * (count < flips[name])}"
        if count >= _WORTH_NAMING * len(tried):
            found.append(f"{_DOINGS.get(name, name).capitalize()} alone flips {share}.")
    if shares := [item.on_background for item in items if item.on_background is not None]:
        flipped = sum(item.status == "flipped" for item in items)
        among = f", in the {len(shares)} of {flipped} flips with a usable mask"
        found.append(
            f"{fmean(shares):.0%} of the evidence lies on the background"
            f"{among * (len(shares) < flipped)}."
        )
    return found


def common_notes(items: Sequence[Item]) -> str:
    """The notes' sentences that apply to most of the images, and so to the audit as a whole."""
    read = [item for item in items if item.status != "error"]
    read = [item for item in read if not item.is_unrated] or read
    sentences = (dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", item.notes)) for item in read)
    counts = Counter(sentence for each in sentences for sentence in each)
    return " ".join(sentence for sentence, count in counts.items() if count > len(read) / 2).strip()


def write_report(
    store: AuditStore,
    items: Sequence[Item],
    settings: Settings,
    bundle: Bundle,
    reasons: Sequence[Reason],
    no_truth: str,
) -> None:
    by_status = {
        status: [item for item in items if item.status == status]
        for status in ("flipped", "failed", "already_target", "error")
    }
    flipped = sorted(by_status["flipped"], key=lambda item: item.closeness or 0)
    tried = flipped + by_status["failed"]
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
        target=describe(settings.target, bundle.classifier.multilabel),
        settings=settings,
        reasons=[(reason, pictures(reason)) for reason in reasons],
        no_truth=no_truth,
        fitted=bool(bundle.editor),
        total=len(items),
        **by_status,
        verdicts=[bool(item.genuine) for item in flipped if not item.is_unrated],
        closeness=fmean(item.closeness or 0 for item in flipped) if flipped else None,
        maps=chart(store, flipped or tried) if tried else None,
        findings=findings(items),
        found_by=Counter(item.found_by or "an earlier release" for item in flipped).most_common(),
        alternatives=Counter(name for item in flipped for name in item.alternatives).most_common(),
        has_others=bundle.classifier.multilabel
        and len(bundle.classifier.labels) > len(settings.target),
        moved=moved.most_common(),
        galleries={
            title: [(item, store.images(item.file), store.evidence(item.file)) for item in chosen]
            for title, chosen in galleries.items()
            if chosen
        },
        resized=[item for item in items if item.changes_with_size],
        noted=[item for item in items if item.notes],
        common_notes=common_notes(items),
    )
    # A file's name need not be valid Unicode.
    write_bytes(store.folder / TABLE, _table(items).encode(errors="backslashreplace"))
    write_bytes(store.folder / REPORT, page.encode(errors="backslashreplace"))
