"""What the page's events do, in plain values. Everything a visitor sends is checked here."""

import base64
import json
import math
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image, ImageOps

from xaidiff._errors import InputError
from xaidiff._images.framing import Framed
from xaidiff._images.loading import image_from_bytes
from xaidiff._images.region import cut, paste_edit
from xaidiff._methods.samplers import find_sampler
from xaidiff._render.html import render
from xaidiff._results import Explanation
from xaidiff._settings import Settings
from xaidiff._target import describe
from xaidiff._ui import on_zero_gpu
from xaidiff._ui.board import Board
from xaidiff._ui.jobs import Job, Runner, Tickets, Update, explain_error
from xaidiff._ui.registry import Registry, title
from xaidiff._ui.uploads import Uploads

CAREFUL = 3  # times the fast sampler's steps
_LISTED_LABELS, _LISTED_CLASSES = 6, 3
_PHOTOS_AT_ONCE = 2  # a large one takes a gigabyte to read
_LARGEST_DRAWING = 2_000_000  # characters of a data URL


@dataclass(frozen=True)
class Picture:
    """The visitor's choice of model and photo."""

    model: str
    photo: str | None
    align: bool = True
    face: int | None = None


@dataclass(frozen=True)
class Prediction:
    """What the classifier makes of a picture, and the targets that are on offer for it."""

    html: str
    targets: list[tuple[str, str]] = field(default_factory=list)  # text and value; default first
    faces: int = 0


@dataclass(frozen=True)
class Choices:
    target: list[str]
    lam: float
    seed: float  # a browser has no other kind of number
    method: str = "fast"
    distance: str = "l1"
    careful: bool = False
    hold_others: bool = True
    ablations: bool = False
    compare: bool = False
    painted: str = ""  # a data URL
    locked: bool = False  # whether the painted region is the one that may not change


def drawn(url: str) -> Image.Image:
    """A canvas's strokes, on white."""
    try:
        if len(url) > _LARGEST_DRAWING:
            raise ValueError
        data = base64.b64decode(url.partition(",")[2], validate=True)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError("The drawing did not arrive as an image.") from error
    return image_from_bytes(data, "The drawing")


def _make_runner(registry: Registry) -> Callable[[Job], Generator[Update, None, None]]:
    if not on_zero_gpu():
        return Runner(registry)
    from xaidiff._ui.zero_gpu import ZeroGpuRunner

    return ZeroGpuRunner(registry)


class Actions:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.tickets, self._run = registry, Tickets(), _make_runner(registry)
        self._reading = threading.Semaphore(_PHOTOS_AT_ONCE)
        self.uploads = Uploads(
            path for entry in registry.entries.values() for path in entry.examples
        )

    def _framed(self, picture: Picture) -> Framed:
        engine = self.registry.entry(picture.model).engine
        align, face = (None, picture.face) if picture.align else (False, None)
        with self._reading:
            return engine.frame(self.uploads.find(picture.photo), align, face)

    def look(self, picture: Picture) -> Prediction:
        if picture.photo is None:
            return Prediction(render("seen", error="", image=None))
        try:
            engine = self.registry.entry(picture.model).engine
            framed = self._framed(picture)
            now = engine.predict(framed)
        except InputError as error:
            return Prediction(render("seen", error=str(error)))
        ranked = sorted(now, key=lambda label: -now[label])
        if engine.classifier.multilabel:
            opposites = [(label, p <= 0.5) for label, p in now.items()]
            targets = [(describe({name: on}, True), f"{name}={on}") for name, on in opposites]
            listed = list(now) if len(now) <= _LISTED_LABELS else ranked[:_LISTED_LABELS]
            answers = [(describe({n: now[n] > 0.5}, True), max(now[n], 1 - now[n])) for n in listed]
        else:
            targets = [(label, label) for label in ranked[1:]]
            answers = [(label, now[label]) for label in ranked[:_LISTED_CLASSES]]
        html = render(
            "seen",
            error="",
            image=framed.image,
            answers=answers,
            notes=framed.notes,
            faces=[cut(framed.photo, region, 64) for region in framed.faces],
        )
        return Prediction(html, targets, len(framed.faces))

    def _job(self, picture: Picture, choices: Choices) -> tuple[Job, Framed]:
        engine = self.registry.entry(picture.model).engine
        framed = self._framed(picture)
        mask = None
        if choices.painted:
            mask = drawn(choices.painted).getchannel("G")  # the strokes are dark in green
            mask = mask if choices.locked else ImageOps.invert(mask)
        target, seed = engine.target(choices.target), choices.seed
        seed = int(seed) if isinstance(seed, float) and seed.is_integer() else seed
        chosen = Settings(target, choices.lam, seed, choices.method, distance=choices.distance)  # type: ignore[arg-type]
        settings, quick = engine.completed(chosen), find_sampler(chosen.method).quick
        assert settings.steps is not None
        settings = replace(
            settings,
            steps=settings.steps * (CAREFUL if choices.careful and quick else 1),
            hold_others=bool(choices.hold_others and settings.hold_others),
        )
        compares = choices.compare and self.registry.entry(picture.model).companion is not None
        phases = ("first", *["comparison"] * compares, *["sweep"] * quick)
        job = Job(picture.model, framed.image, settings, choices.ablations, mask, phases)
        return job, replace(framed, notes=engine.photo_notes(framed, target))

    def explain(
        self, visitor: str | None, ticket: float, picture: Picture, choices: Choices
    ) -> Iterator[dict[str, Any]]:
        """Messages for the board, until the work is done or the visitor has moved on."""
        board = Board(ticket)
        try:
            if not self.tickets.is_stale(visitor, ticket):
                job, framed = self._job(picture, choices)
                companion = self.registry.entry(picture.model).companion
                with closing(self._run(job)) as updates:
                    for update in updates:
                        if self.tickets.is_stale(visitor, ticket):
                            break
                        yield board.apply(update, framed, title(companion) if companion else "")
        except Exception as error:
            yield board.finish(explain_error(error))
        else:
            yield board.finish()

    def explain_once(self, picture: Picture, choices: Choices) -> Explanation:
        job, framed = self._job(picture, choices)
        *_, last = self._run(replace(job, phases=("first",)))
        if last.error:
            raise InputError(last.error)
        return replace(last.results[0], notes=framed.notes + last.results[0].notes)

    def preview(self, picture: Picture, edit: str) -> tuple[Image.Image, Image.Image, float]:
        """The photo, the photo with the counterfactual's edit, and that edit's λ."""
        try:
            shown = json.loads(edit)
            url, lam = shown["image"], float(shown["lam"])
        except (ValueError, TypeError, KeyError) as error:
            raise InputError("There is no counterfactual yet. Press Explain first.") from error
        framed, after = self._framed(picture), drawn(url)
        if framed.region is None or after.size != framed.image.size:
            raise InputError("This edit cannot be laid back onto the picture.")
        return framed.photo, paste_edit(framed.photo, framed.region, framed.image, after), lam

    def leave(self, visitor: str | None) -> None:
        self.tickets.note(visitor, math.inf)
