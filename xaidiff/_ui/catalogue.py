"""What a page knows before its first request: the models on offer, the tour and the words."""

from dataclasses import asdict
from typing import Any

from PIL import ImageOps

from xaidiff._images.loading import MAX_MEGABYTES, load_image
from xaidiff._methods.samplers import METHODS
from xaidiff._render.drawing import data_url, photo_bytes
from xaidiff._results import CHECKS
from xaidiff._ui import jobs
from xaidiff._ui.registry import FIRST_LABEL, Entry, Registry, title
from xaidiff._ui.request import Request
from xaidiff._ui.tour import steps_of
from xaidiff._words import WORDS
from xaidiff.faces.features import FEATURES
from xaidiff.faces.renderer import STYLES


def _described(entry: Entry) -> dict[str, Any]:
    thumbnails = {
        path.stem: data_url(photo_bytes(ImageOps.fit(load_image(path), (96, 96))), "image/webp")
        for path in entry.examples
    }
    engine, companion = entry.engine, entry.companion
    labels, editor = engine.classifier.labels, engine.bundle.editor
    return {
        "name": engine.bundle.name,
        "title": title(engine),
        "framing": engine.bundle.framing,
        "examples": list(thumbnails.items()),
        "channels": engine.prior.channels,
        "labels": labels,
        "learned": [labels[column] for column in editor.header["columns"]] if editor else [],
        "firstLabel": FIRST_LABEL,
        "several": engine.classifier.multilabel,
        "hasFeatures": engine.prefers_features and engine.bundle.framing == "face",
        "companion": companion and companion.bundle.name,
        "beside": companion and title(companion),
        "shared": companion and companion.classifier.labels,
    }


def catalogue(registry: Registry) -> dict[str, Any]:
    return {
        "models": [_described(entry) for entry in registry.entries.values()],
        "steps": [{"name": name, **asdict(step)} for name, step in steps_of(registry).items()],
        "features": {name: feature._asdict() for name, feature in FEATURES.items()},
        "styles": STYLES,
        "slowMethods": [name for name, method in METHODS.items() if not method.quick],
        "words": WORDS | {"checks": CHECKS},
        "lams": jobs.LAMS,
        "megabytes": MAX_MEGABYTES,
        "defaults": asdict(Request()),
    }
