"""What the browser is sent while an explanation forms. `static/board.js` draws it."""

import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from xaidiff._render import words
from xaidiff._render.drawing import data_url
from xaidiff._render.html import render
from xaidiff._results import ABLATIONS, MAIN_KINDS, Explanation
from xaidiff._ui.jobs import LAMS, Job, Update

Message = dict[str, Any]
Store = Callable[[bytes, str], str]  # (an image file, its media type) -> its address

_COMMAND = re.compile(r"'xaidiff |\(--\w")
_RIM = 1 / 7  # of the side
_VALIDITIES = (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999)


def _height(validity: float) -> float:
    """From 0 to 1, in log-odds, so that 99% and 99.9% can be told apart."""
    shares = np.clip([_VALIDITIES[0], validity, _VALIDITIES[-1]], _VALIDITIES[0], _VALIDITIES[-1])
    low, here, high = np.log(shares / (1 - shares))
    return float((here - low) / (high - low))


def _place(result: Explanation) -> str:
    """Where the evidence lies, in words."""
    example = result.counterfactual
    if example.evidence is None or not example.valid:
        return "has not changed its mind."
    if result.mask is not None:
        return "changes its mind within the allowed region, but may rely on more than that."
    size = abs(example.evidence)
    rows, columns = (round(_RIM * side) for side in size.shape)
    rim = 1 - size[rows:-rows, columns:-columns].sum() / size.sum()
    if rim > 0.5:
        return f"relies on the background: {rim:.0%} of its evidence lies at the picture's edge."
    return f"relies on the subject: {1 - rim:.0%} of its evidence lies away from the edge."


def _for_visitors(notes: Iterable[str]) -> list[str]:
    """Without the sentences that tell a model's owner which command to run."""
    sentences = (re.split(r"(?<=\.) (?=[A-Z])", note) for note in notes)
    return [" ".join(s for s in each if not _COMMAND.search(s)) for each in sentences]


class Board:
    """Turns one job's updates into messages. Each adds to the state that the browser has."""

    def __init__(
        self, job: Job, titles: tuple[str, str], locked: bool = False, store: Store = data_url
    ) -> None:
        self.results: dict[float, Explanation] = {}
        self.alternatives: list[Explanation] = []  # each with one in the counterfactual's place
        self._job, self._titles, self._store = job, titles, store
        self._region = "painted region locked" if locked else "only the painted region may change"

    def _render(self, template: str, **values: Any) -> str:
        return render(template, store=self._store, **values)

    def _frame(self, result: Explanation) -> Message:
        extra = ABLATIONS if result.without_validity else ()
        return {
            "lam": result.settings.lam,
            "caption": words.caption(result, self._region),
            "notes": self._render("notes", notes=_for_visitors(result.notes)),
            "cards": self._render("cards", result=result, kinds=MAIN_KINDS),
            "extra": self._render("cards", result=result, kinds=extra) if extra else "",
            "evidence": self._render("evidence", result=result),
            "changes": self._render("changes", result=result, kinds=MAIN_KINDS[1:]),
            "picture": zlib.crc32(result.counterfactual.image.tobytes()),
        }

    def _tradeoff(self) -> str:
        results = [self.results[lam] for lam in sorted(self.results)]
        last = results[-1]
        others = [each.counterfactual for each in self.alternatives]
        shown = [last.adversarial, *others, *(each.counterfactual for each in results)]
        furthest = max(1.0, *(example.closeness for example in shown))
        # A mean over labels need not cross the boundary at exactly 50%, nor one class among many.
        two_sided = last.multilabel or len(last.original.probabilities) == 2
        return self._render(
            "tradeoff",
            results=results,
            others=others,
            ticks=list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, furthest)),
            validities=_VALIDITIES,
            height=_height,
            exact_boundary=two_sided and len(last.settings.target) == 1,
        )

    def apply(self, update: Update) -> Message:
        if update.error:
            return {"error": update.error}
        if progress := update.progress:
            if self.results:
                return {"fraction": progress.fraction}
            forming = {"original": self._job.framed.image, progress.stage: progress.image}
            return {
                "status": f"{words.TITLES[progress.stage]}…" if progress.image else "Measuring…",
                "fraction": progress.fraction,
                "forming": {kind: data_url(image) for kind, image in forming.items() if image},
            }
        if update.phase == "maps":
            image = self._job.framed.image
            return {"maps": self._render("maps", maps=update.maps, image=image)}
        (result,) = update.results
        if update.phase == "comparison":
            ours = self.results.get(result.settings.lam, result)
            pairs = [
                (name, each, _place(each))
                for name, each in zip(self._titles, (ours, result), strict=True)
            ]
            html = self._render("comparison", pairs=pairs)
            return {"comparison": {"lam": result.settings.lam, "html": html}}
        if update.phase == "alternatives":
            return self._with_alternative(result)
        self.results[result.settings.lam] = result
        message: Message = {"frame": self._frame(result)}
        if len(self.results) == len(LAMS):
            return message | {"status": "Looking for alternatives…", "tradeoff": self._tradeoff()}
        return message | (
            {"status": "Filling in the other λ…"} if "sweep" in self._job.phases else {}
        )

    def _with_alternative(self, result: Explanation) -> Message:
        # If a GPU's work is cut short, the CPU sends them all again.
        if any(result.counterfactual.image == e.counterfactual.image for e in self.alternatives):
            return {}
        self.alternatives.append(result)
        choices = [self.results[result.settings.lam], *self.alternatives]
        frame = self._frame(result) | {"choice": len(self.alternatives)}
        return {"alternative": frame, "choices": self._render("choices", results=choices)}

    def finish(self) -> Message:
        return {"done": True, "tradeoff": self._tradeoff() if len(self.results) > 1 else ""}
