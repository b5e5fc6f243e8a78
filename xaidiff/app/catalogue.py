"""What a page knows before its first request: the models on offer, the tour and the words."""

from dataclasses import asdict
from typing import Any

from PIL import ImageOps

from xaidiff.app import jobs
from xaidiff.app.offered_models import FIRST_LABEL, Entry, OfferedModels, title
from xaidiff.app.request import Request
from xaidiff.app.tour import steps_of
from xaidiff.faces.features import FEATURES
from xaidiff.faces.renderer import STYLES
from xaidiff.images.loading import IMAGE_LIMITS, load_image
from xaidiff.registry import METHODS
from xaidiff.results import CHECKS
from xaidiff.utils.words import WORDS
from xaidiff.viz.drawing import data_url, photo_bytes


def _described(entry: Entry) -> dict[str, Any]:
    thumbnails = {
        path.stem: data_url(photo_bytes(ImageOps.fit(load_image(path), (96, 96))), "image/webp")
        for path in entry.examples
    }
    explainer, companion = entry.explainer, entry.companion
    labels, editor = explainer.classifier.labels, explainer.bundle.editor
    return {
        "name": explainer.bundle.name,
        "title": title(explainer),
        "framing": explainer.bundle.framing,
        "examples": list(thumbnails.items()),
        "channels": explainer.bundle.denoiser.channels,
        "labels": labels,
        "learned": [labels[column] for column in editor.header["columns"]] if editor else [],
        "firstLabel": FIRST_LABEL,
        "several": explainer.classifier.multilabel,
        "hasFeatures": explainer.prefers_features and explainer.bundle.framing == "face",
        "companion": companion and companion.bundle.name,
        "beside": companion and title(companion),
        "shared": companion and companion.classifier.labels,
    }


def catalogue(registry: OfferedModels) -> dict[str, Any]:
    return {
        "models": [_described(entry) for entry in registry.entries.values()],
        "steps": [{"name": name, **asdict(step)} for name, step in steps_of(registry).items()],
        "features": {name: feature._asdict() for name, feature in FEATURES.items()},
        "styles": STYLES,
        "slowMethods": [name for name, method in METHODS.items() if not method.quick],
        "words": WORDS | {"checks": CHECKS},
        "lams": jobs.LAMS,
        "megabytes": IMAGE_LIMITS.max_megabytes,
        "defaults": asdict(Request()),
    }
