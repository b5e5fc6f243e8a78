"""An audit's mean maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xaidiff._audit.store import AuditStore, Item
from xaidiff._render.figure import png_of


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


def mean_evidence(store: AuditStore, items: Sequence[Item]) -> np.ndarray:
    """Each image counts alike, however many log-odds it gained: percent for each pixel."""
    maps = (store.evidence(item.file) for item in items)
    total: Any = sum(each / max(abs(each).sum(), 1e-9) for each in maps)
    return 100 * total / len(items)


def chart(store: AuditStore, items: Sequence[Item]) -> bytes:
    (original, signed, absolute), evidence = mean_changes(store, items), mean_evidence(store, items)
    figure = Figure(figsize=(10, 5), dpi=110, layout="constrained")
    titles = [
        "Evidence",
        "Mean original",
        "Mean counterfactual",
        "Where it changes",
        "Lighter (red) or darker",
    ]
    main, before, after, where, how = titles
    layout: Any = [[main, before, after], [main, where, how]]
    axes = figure.subplot_mosaic(layout, width_ratios=(2.1, 1, 1))

    def diverging(title: str, values: np.ndarray, reach: float, unit: str) -> None:
        shown = axes[title].imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach)
        figure.colorbar(shown, label=unit, shrink=0.7)

    reach = max(float(np.percentile(abs(evidence), 99.8)), 1e-6)
    diverging(main, evidence, reach, "% of the log-odds")
    diverging(how, signed.mean(2), max(abs(signed.mean(2)).max(), 1), "grey levels")
    axes[before].imshow(original.round().astype(np.uint8))
    axes[after].imshow((original + signed).round().clip(0, 255).astype(np.uint8))
    size = axes[where].imshow(absolute.mean(2), cmap="inferno", vmin=0)
    figure.colorbar(size, label="grey levels", shrink=0.7)
    for title, each in axes.items():
        each.set(title=title, xticks=[], yticks=[])
    return png_of(figure)
