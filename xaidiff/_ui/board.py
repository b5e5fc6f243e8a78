"""What the browser is sent while an explanation forms. `static/board.js` draws it."""

import io
import zipfile
from dataclasses import replace
from typing import Any

from matplotlib.ticker import MaxNLocator

from xaidiff._images.framing import Framed
from xaidiff._render import words
from xaidiff._render.drawing import data_url
from xaidiff._render.figure import animation
from xaidiff._render.folder import result_files
from xaidiff._render.html import render
from xaidiff._results import ABLATIONS, MAIN_KINDS, Explanation, examples_of
from xaidiff._ui.jobs import Update

_PHASES = {"comparison": "Asking the other classifier…", "sweep": "Filling in the other λ…"}


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _frame(result: Explanation) -> dict[str, Any]:
    files, kinds = result_files(result), list(examples_of(result))
    return {
        "lam": result.settings.lam,
        "caption": "  ·  ".join([words.caption(result), *result.notes]),
        "cards": render("cards", result=result, kinds=MAIN_KINDS),
        "extra": render("cards", result=result, kinds=ABLATIONS) if result.without_validity else "",
        "changes": render("changes", result=result, kinds=kinds[1:]),
        "counterfactual": data_url(files["counterfactual.png"]),
        "figure": data_url(files["figure.png"]),
        "archive": data_url(_archive(files), "application/zip"),
    }


def _tradeoff(results: list[Explanation]) -> str:
    first = results[0]
    furthest = max(1.0, first.adversarial.closeness, *(r.counterfactual.closeness for r in results))
    ticks = list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, furthest))
    # A mean over labels, or one class among many, need not cross the boundary at exactly 50%.
    exact = len(first.settings.target) == 1 and (
        first.multilabel or len(first.original.probabilities) == 2
    )
    return render("tradeoff", results=results, ticks=ticks, exact_boundary=exact)


class Board:
    """Each message holds the whole state, so none is missed; Gradio sends only the difference."""

    def __init__(self, ticket: float) -> None:
        self._results: list[Explanation] = []
        self._state: dict[str, Any] = {
            "ticket": ticket,
            "working": True,
            "fraction": 0,
            "forming": {},
            "frames": [],
            **dict.fromkeys(("status", "error", "comparison", "tradeoff", "animation"), ""),
        }

    def _message(self, **changes: Any) -> dict[str, Any]:
        self._state = self._state | changes
        return self._state

    def apply(self, update: Update, framed: Framed, companion: str) -> dict[str, Any]:
        if update.error:
            return self.finish(update.error)
        if progress := update.progress:
            forming = self._state["forming"] or {"original": data_url(framed.image)}
            if update.phase == "first" and progress.image:
                forming = forming | {progress.stage: data_url(progress.image)}
            doing = f"{words.TITLES[progress.stage]}…" if progress.image else "Measuring…"
            status = _PHASES.get(update.phase, doing)
            return self._message(status=status, fraction=progress.fraction, forming=forming)
        results = [replace(r, notes=framed.notes + r.notes) for r in update.results]
        if update.phase == "comparison":
            html = render("comparison", result=results[0], kinds=MAIN_KINDS, title=companion)
            return self._message(comparison=html)
        frames = self._state["frames"] + [_frame(r) for r in results]
        self._results = sorted(self._results + results, key=lambda result: result.settings.lam)
        if update.phase == "first":
            return self._message(frames=frames)
        film = data_url(animation(self._results), "image/gif")
        return self._message(frames=frames, tradeoff=_tradeoff(self._results), animation=film)

    def finish(self, error: str = "") -> dict[str, Any]:
        return self._message(working=False, status="", error=error or self._state["error"])
