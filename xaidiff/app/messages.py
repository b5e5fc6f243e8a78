"""What the browser is sent while an explanation forms. The page collects it."""

import functools
from collections.abc import Callable
from typing import Any

from PIL import Image

from xaidiff.app.jobs import LAMS, ExplanationJob, Update
from xaidiff.images.pixels import png_bytes
from xaidiff.metrics.evidence import rim_share
from xaidiff.results import Result, examples_of
from xaidiff.utils.words import for_visitors
from xaidiff.viz import words
from xaidiff.viz.drawing import data_url, difference_map, evidence_map, photo_bytes
from xaidiff.viz.result_folder import result_record
from xaidiff.web.packages import packed

Message = dict[str, Any]
Store = Callable[[bytes, str], str]  # (an image file, its media type) -> its address


@functools.lru_cache(32)  # each frame of a sweep repeats several images
def _encoded(mode: str, size: tuple[int, int], pixels: bytes, lossy: bool) -> bytes:
    return (photo_bytes if lossy else png_bytes)(Image.frombytes(mode, size, pixels))


def address(store: Store, image: Image.Image, lossy: bool = False) -> str:
    data = _encoded(image.mode, image.size, image.tobytes(), lossy)
    return store(data, "image/webp" if lossy else "image/png")


class Board:
    """Turns one job's updates into messages. Each adds to the state that the browser has."""

    def __init__(
        self, job: ExplanationJob, store: Store = data_url, with_values: bool = False
    ) -> None:
        """`with_values` adds the evidence as numbers, for a page that makes its own downloads."""
        self.results: dict[float, Result] = {}
        self.alternatives: list[Result] = []  # each with one in the counterfactual's place
        self._job, self._address = job, functools.partial(address, store)
        self._store, self._with_values = store, with_values

    def _pictures(self, result: Result, kind: str) -> Message:
        example, image = getattr(result, kind), getattr(result, kind).image
        sharp = self._address(example.enlarged or image, True)
        pictures: Message = {"image": self._address(image), "enlarged": sharp}
        if kind in ("counterfactual", "affirmative", "adversarial"):
            start = result.counterfactual if kind == "affirmative" else result.original
            change, gain = difference_map(image, start.image)
            pictures |= {"change": self._address(change), "gain": gain}
        if kind in ("counterfactual", "affirmative"):
            shown = self._address(evidence_map(example.evidence, image), True)
            pictures |= {"evidence": shown, "rim": rim_share(example.evidence)}
            if self._with_values:
                values = packed(example.evidence.astype("<f4").tobytes())
                pictures["values"] = self._store(values, "application/bin")
        return pictures

    def _frame(self, result: Result) -> Message:
        return {
            "record": result_record(result),
            "notes": [for_visitors(note) for note in result.notes],
            "pictures": {kind: self._pictures(result, kind) for kind in examples_of(result)},
        }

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
            maps = {
                name: evidence_map(m, self._job.framed.image) for name, m in update.maps.items()
            }
            return {"maps": {name: self._address(each, True) for name, each in maps.items()}}
        (result,) = update.results
        if update.phase == "comparison":
            return {"comparison": self._frame(result)}
        if update.phase == "alternatives":
            # If a GPU's work is cut short, the CPU sends them all again.
            if result.counterfactual.image in [e.counterfactual.image for e in self.alternatives]:
                return {}
            self.alternatives.append(result)
            return {"alternative": self._frame(result)}
        self.results[result.settings.lam] = result
        status = "Filling in the other λ…" if len(self.results) < len(LAMS) else "Finishing…"
        return {"frame": self._frame(result), "status": status}
