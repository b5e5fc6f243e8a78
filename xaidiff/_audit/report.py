"""An audit's two products: `report.html` and `results.csv`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xaidiff._audit.store import REPORT, TABLE, AuditStore, Item
from xaidiff._files import write_bytes
from xaidiff._models.bundle import Bundle
from xaidiff._render.html import render
from xaidiff._settings import Settings
from xaidiff._target import describe

_SHOWN = 8  # cases in each gallery
_COLUMNS = [field.name for field in fields(Item) if field.name != "digest"]
_FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = describe(value, multilabel=True)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return round(value, 4) if isinstance(value, float) else value


def _table(items: Sequence[Item]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(getattr(item, column)) for column in _COLUMNS] for item in items)
    return text.getvalue()


def mean_changes(store: AuditStore, items: Sequence[Item]) -> tuple[np.ndarray, ...]:
    """The mean original, the mean signed change and the mean absolute change, in grey levels."""
    totals: Any = 0.0
    for item in items:
        images = store.images(item.file)
        before, after = (
            np.asarray(images[k].convert("RGB"), float) for k in ("original", "counterfactual")
        )
        totals += np.stack([before, after - before, abs(after - before)])
    return tuple(totals / len(items))


def _change_maps(original: np.ndarray, signed: np.ndarray, absolute: np.ndarray) -> bytes:
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    before, after, where, how = figure.subplots(1, 4)
    before.imshow(original.round().astype(np.uint8))
    after.imshow((original + signed).round().clip(0, 255).astype(np.uint8))
    figure.colorbar(where.imshow(absolute.mean(2), cmap="inferno", vmin=0), label="grey levels")
    reach = max(abs(signed.mean(2)).max(), 1)
    shown = how.imshow(signed.mean(2), cmap="RdBu_r", vmin=-reach, vmax=reach)
    figure.colorbar(shown, label="grey levels")
    titles = ("Mean original", "Mean counterfactual", "Where it changes", "Lighter (red) or darker")
    for axes, title in zip((before, after, where, how), titles, strict=True):
        axes.set(title=title, xticks=[], yticks=[])
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def common_notes(items: Sequence[Item]) -> str:
    """The notes' sentences that apply to most of the images, and so to the audit as a whole."""
    read = [item for item in items if item.status != "error"]
    sentences = (dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", item.notes)) for item in read)
    counts = Counter(sentence for each in sentences for sentence in each)
    return " ".join(sentence for sentence, count in counts.items() if count > len(read) / 2).strip()


def write_report(
    store: AuditStore, items: Sequence[Item], settings: Settings, bundle: Bundle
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
        total=len(items),
        **by_status,
        genuine=sum(bool(item.genuine) for item in flipped),
        closeness=fmean(item.closeness or 0 for item in flipped) if flipped else None,
        maps=_change_maps(*mean_changes(store, flipped or tried)) if tried else None,
        has_others=bundle.classifier.multilabel
        and len(bundle.classifier.labels) > len(settings.target),
        moved=moved.most_common(),
        galleries={
            title: [(item, store.images(item.file)) for item in chosen]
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
