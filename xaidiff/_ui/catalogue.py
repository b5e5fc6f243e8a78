"""What a page knows before its first request: its markup, its scripts and the models on offer."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import ImageOps

from xaidiff._images.loading import MAX_MEGABYTES, load_image
from xaidiff._methods.samplers import SAMPLERS, find_sampler
from xaidiff._render.drawing import data_url, photo_bytes
from xaidiff._render.html import render
from xaidiff._results import MAIN_KINDS
from xaidiff._ui.actions import CAREFUL
from xaidiff._ui.lessons import lessons_of
from xaidiff._ui.registry import Entry, Registry, title
from xaidiff._ui.request import Request
from xaidiff._ui.uploads import KEPT_MINUTES

STATIC = Path(__file__).with_name("static")


def scripts(*more: str) -> str:
    names: Iterable[str] = (*more, "address", "board", "painter", "photo", "page")
    return "\n".join((STATIC / f"{name}.js").read_text("utf-8") for name in names)


def markup(static: bool = False) -> str:
    """It holds no text of a model's or a user's: the scripts fill that in."""
    methods = {name: find_sampler(name).title for name in SAMPLERS}
    values = {"methods": methods, "careful": CAREFUL, "kept": KEPT_MINUTES}
    return render("page", kinds=MAIN_KINDS, static=static, **values)


def _described(entry: Entry) -> dict[str, Any]:
    thumbnails = {
        path.stem: data_url(photo_bytes(ImageOps.fit(load_image(path), (96, 96))), "image/webp")
        for path in entry.examples
    }
    return {
        "name": entry.engine.bundle.name,
        "title": title(entry.engine),
        "framing": entry.engine.bundle.framing,
        "examples": list(thumbnails.items()),
        "several": entry.engine.classifier.multilabel,
        "beside": entry.companion and title(entry.companion),
        "shared": entry.companion and entry.companion.classifier.labels,
    }


def catalogue(registry: Registry) -> dict[str, Any]:
    return {
        "models": [_described(entry) for entry in registry.entries.values()],
        "lessons": [{"name": name, **asdict(each)} for name, each in lessons_of(registry).items()],
        "slow": [name for name in SAMPLERS if not find_sampler(name).quick],
        "megabytes": MAX_MEGABYTES,
        "defaults": asdict(Request()),
    }
