"""What the page's requests do, in plain values."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from xaidiff.app import jobs, on_zero_gpu
from xaidiff.app.downloads import Downloads
from xaidiff.app.jobs import ExplanationJob, JobRunner, Update
from xaidiff.app.kept import Kept
from xaidiff.app.messages import Board, Message, Store, address
from xaidiff.app.offered_models import Entry, OfferedModels
from xaidiff.app.paper_results import as_frame, paper_results
from xaidiff.app.playground import Playground
from xaidiff.app.request import Request
from xaidiff.app.uploads import find_upload
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import contained
from xaidiff.images.region import cut
from xaidiff.pipeline.enlarging import reduced
from xaidiff.pipeline.placement import plain_torch
from xaidiff.registry import METHODS
from xaidiff.results import Result
from xaidiff.utils.words import note
from xaidiff.viz.drawing import data_url

_PHOTOS_AT_ONCE = 2  # a large one takes a gigabyte to read
_PREVIEW = 440
_MOST_REPLAYS = 12  # runs on examples, of about 12 MB each
_LARGEST_SEED = 2**63 - 1  # Gradio cannot put a larger number into its answer


def _make_runner(
    registry: OfferedModels,
) -> Callable[[ExplanationJob], Generator[Update, None, None]]:
    if not on_zero_gpu():
        return JobRunner(registry)
    from xaidiff.app.zero_gpu import ZeroGpuRunner

    return ZeroGpuRunner(registry)


def _why_not_compared(entry: Entry, job: ExplanationJob) -> str:
    other = entry.companion
    if other is None or not set(job.settings.target) <= set(other.classifier.labels):
        known = ", ".join(other.classifier.labels) if other else "nothing"
        return note("not_compared", known=known)
    return ""


def _is_for_everyone(request: Request, board: Board, messages: list[Message]) -> bool:
    """Whether a finished run holds nothing of one visitor's: no picture, error or GPU quota."""
    has_failed = any("error" in message for message in messages)
    lacked_gpu = any(note("no_gpu") in result.notes for result in board.results.values())
    return bool(request.example) and not (request.painted or has_failed or lacked_gpu)


class Actions:
    def __init__(self, registry: OfferedModels, store: Store | None = None) -> None:
        """A static site passes the `store` that takes its files. The app sends them inline."""
        self.registry, self._run = registry, _make_runner(registry)
        self._store, self._is_static = store or data_url, store is not None
        self.downloads = Downloads()
        # Every visitor opens on the same example and takes the same tour, so those run only once.
        self.replays = Kept[tuple[Board, list[Message]]](_MOST_REPLAYS)
        self.playground = Playground(registry, self.framed)
        self._reading = threading.Semaphore(_PHOTOS_AT_ONCE)

    def framed(self, request: Request) -> Framed:
        entry = self.registry.entry(request.model)
        path = entry.example(request.example) if request.example else find_upload(request.photo)
        align, face = (None, request.face or None) if request.align else (False, None)
        with self._reading:
            return entry.explainer.frame(path, align, face)

    def look(self, request: Request) -> Message:
        """What the classifier makes of a picture."""
        explainer, framed = self.registry.entry(request.model).explainer, self.framed(request)
        faces = [cut(framed.photo, region, 64) for region in framed.faces]
        return {
            "photo": address(self._store, contained(framed.photo, _PREVIEW), True),
            "image": address(self._store, framed.image),
            "probabilities": explainer.predict_framed(framed),
            "faces": [address(self._store, face, True) for face in faces],
            "size": framed.image.size,
            "isPhoto": framed.region is not None,
            "notes": framed.notes,
        }

    def paper_result(self, request: Request) -> Message:
        """The paper's counterfactual as a `frame`, or None if it was not computed beforehand."""
        for result in paper_results(self.registry.entry(request.model).explainer):
            if (result["example"], (result["target"],)) == (request.example, request.target):
                return {"frame": as_frame(result, self._store)}
        return {"frame": None}

    def _job(self, request: Request) -> ExplanationJob:
        entry = self.registry.entry(request.model)
        explainer, seed = entry.explainer, request.seed
        explainers = filter(None, [explainer, entry.companion if request.compare else None])
        with_face = any(each.tries_features(request.method) for each in explainers)
        with plain_torch(torch.device("cpu")):
            framed = reduced(self.framed(request), with_face)
        seed = int(seed) if isinstance(seed, float) and seed.is_integer() else seed
        choices: dict[str, Any] = {
            "seed": seed,
            "method": request.method,
            "distance": request.distance,
        }
        settings = explainer.completed(
            Settings(explainer.target(request.target), request.lam, **choices)
        )
        if settings.seed > _LARGEST_SEED:
            raise InputError(f"The seed must be at most {_LARGEST_SEED}.")
        quick = METHODS[settings.method].quick
        settings = replace(settings, hold_others=bool(request.hold and settings.hold_others))
        phases = ("first", "maps", *["sweep", "alternatives"] * quick)
        job = ExplanationJob(
            request.model, framed, settings, request.ablations, request.mask(), phases
        )
        notes = list[str]() if request.align else [note("not_aligned")]
        if request.compare and (reason := _why_not_compared(entry, job)):
            notes.append(reason)
        elif request.compare:
            job = replace(job, phases=(*phases, "comparison"))
        return replace(job, framed=replace(framed, notes=(*framed.notes, *notes)))

    def explain(self, request: Request) -> Generator[Message, None, None]:
        """Messages for the board. Closing the iterator stops the work."""
        key = request, jobs.LAMS
        if replay := self.replays.get(key):
            board, messages = replay
            yield {"token": self.downloads.keep(board.results, board.alternatives)}
            yield from messages
        else:
            board, messages = Board(job := self._job(request), self._store, self._is_static), []
            yield {"token": self.downloads.keep(board.results, board.alternatives)}
            with closing(self._run(job)) as updates:
                for message in map(board.apply, updates):
                    if "fraction" not in message:
                        messages.append(message)
                    yield message
            if not self._is_static and _is_for_everyone(request, board, messages):
                self.replays.put(key, (board, messages))
        yield {"done": True}

    def download(self, request: Request, token: str, kind: str) -> Message:
        enlarger = self.registry.entry(request.model).explainer.bundle.enlarger
        made = self.downloads.make(token, request, kind, lambda: self.framed(request), enlarger)
        return {"content": made}

    def explain_once(self, request: Request) -> Result:
        *_, last = self._run(replace(self._job(request), phases=("first",)))
        if last.error:
            raise InputError(last.error)
        return last.results[0]
