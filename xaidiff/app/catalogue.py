"""The catalogue: the JSON that the web page starts with, before it makes any request.

The page explains an image classifier by editing a photo until the classifier changes its answer.
Its menus, sliders and texts are all built from the catalogue, so that its scripts repeat none of
the constants in xaidiff's Python code. `page.py` embeds the catalogue in the page that the server
sends, and `static_page.py` in a copy that needs no server. The keys are read by JavaScript, where
`types.d.ts` declares them as `Catalogue`.

A *model*, or `explainer`, is a classifier with the generative networks that edit images for it, and
its `bundle` holds those networks. A *companion* is a second classifier, whose explanation can be
shown beside the first's. A model's `entry` holds its explainer, its companion and its example
photos.
"""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import ImageOps

from xaidiff.app import jobs
from xaidiff.app.offered_models import (
    FIRST_LABEL,
    ModelEntry,
    OfferedModels,
    model_title,
    offered_examples,
)
from xaidiff.app.request import Request
from xaidiff.app.tour import available_steps
from xaidiff.app.typed_labels import TYPED_LABELS
from xaidiff.faces.features import FEATURES
from xaidiff.faces.renderer import STYLE_COUNT
from xaidiff.images.loading import IMAGE_LIMITS, load_image
from xaidiff.models.bundle import load_prior
from xaidiff.registry import METHODS
from xaidiff.results import CHECKS
from xaidiff.utils.words import WORDS
from xaidiff.viz.drawing import data_url, webp_bytes

_THUMBNAIL_SIDE = 96  # pixels


def build_catalogue(models: OfferedModels) -> dict[str, Any]:
    """Return the catalogue of a page that offers these models."""
    catalogue = {
        "models": [_describe_model(entry) for entry in models.entries.values()],
        # The steps of the guided tour.
        "steps": [{"name": name, **asdict(step)} for name, step in available_steps(models).items()],
        # The named edits that can be drawn on a face, such as "smile", with their ranges.
        "features": {name: feature._asdict() for name, feature in FEATURES.items()},
        # How many variants there are of drawn things, such as the frames of eyeglasses.
        "styles": STYLE_COUNT,
        # The slow editing algorithms. The page starts them only when a button is
        # pressed.
        "slowMethods": [name for name, method in METHODS.items() if not method.quick],
        # The texts that present a result. "checks" is the number of small perturbations, such as a
        # blur, with which xaidiff tests whether an edited photo keeps its new label.
        "words": WORDS | {"checks": CHECKS},
        # The slider's values of λ, from 0 (stay close to the photo) to 1 (convince the classifier).
        "lams": jobs.LAMS,
        # The largest upload.
        "megabytes": IMAGE_LIMITS.max_megabytes,
        # The settings that the page sends, before the visitor has changed any.
        "defaults": asdict(Request()),
    }
    if models.typed_labels:
        catalogue["typedLabels"] = _describe_typed_labels()
    return catalogue


def _describe_typed_labels() -> dict[str, Any]:
    """Return what the page needs to describe any model of typed labels, as `_describe_model` would.

    It cannot be read from such a model, which may need a download first.
    """
    prior = load_prior("faces")  # a classifier of aligned faces gets this one, with its examples
    return {
        "prefix": TYPED_LABELS.prefix,
        "maxLabels": TYPED_LABELS.max_labels,
        "model": {
            "framing": "face",
            "examples": _examples(offered_examples(prior)),
            "channels": prior.channels,
            "learned": [],
            "firstLabel": FIRST_LABEL,
            "several": False,
            "hasFeatures": True,
            "companion": None,
            "beside": None,
            "shared": None,
        },
    }


def _describe_model(entry: ModelEntry) -> dict[str, Any]:
    """Return what the page needs to know of one model."""
    bundle = entry.explainer.bundle
    classifier = entry.explainer.classifier
    companion = entry.companion

    # An editor is a network that edits an image toward a label in one pass. It may have been
    # trained on only some of the classifier's output columns.
    editor_columns = bundle.editor.header["columns"] if bundle.editor else []

    return {
        "name": bundle.name,
        "title": model_title(entry.explainer),
        # How a photo becomes the classifier's input: by resizing ("resize"), or by finding and
        # aligning a face ("face") or a handwritten digit ("digit").
        "framing": bundle.framing,
        # The name and the thumbnail of each photo that comes with the model.
        "examples": _examples(entry.example_paths),
        # 1 for grey images, or 3 for colour. The `denoiser` is the bundle's diffusion model.
        "channels": bundle.denoiser.channels,
        "labels": classifier.labels,
        # The labels that the editor was trained on.
        "learned": [classifier.labels[column] for column in editor_columns],
        # The label that the page first tries to change, if the classifier has it.
        "firstLabel": FIRST_LABEL,
        # Whether the labels are independent yes/no decisions, and not competing classes.
        "several": classifier.multilabel,
        # Whether the model sees aligned faces, and is by default explained with the named edits of
        # a face, such as a smile.
        "hasFeatures": entry.explainer.prefers_features and bundle.framing == "face",
        # The companion's name ("companion"), its title ("beside") and its labels ("shared").
        "companion": companion.bundle.name if companion else None,
        "beside": model_title(companion) if companion else None,
        "shared": companion.classifier.labels if companion else None,
    }


def _examples(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Return each photo's name and thumbnail."""
    return list({path.stem: _thumbnail(path) for path in paths}.items())


def _thumbnail(path: Path) -> str:
    """Return a small square from the middle of a photo, as a data URL."""
    square = ImageOps.fit(load_image(path), (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return data_url(webp_bytes(square), "image/webp")
