"""The numbers that the browser's worker shares with Python."""

from dataclasses import asdict
from typing import Any

import torch

from xaidiff.faces import fields, mesh, renderer
from xaidiff.faces.photo import FACE_PHOTO
from xaidiff.faces.renderer import RENDERER
from xaidiff.faces.words import FACE_WORDS
from xaidiff.images import blazeface, face_detector, pasting
from xaidiff.images.depth import BIT_DEPTH
from xaidiff.images.face_detector import DETECTOR
from xaidiff.images.framing import FRAMING
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.images.pasting import PASTING
from xaidiff.images.pixels import VISIBLE
from xaidiff.images.region import CROPPING
from xaidiff.methods.adversarial import ATTACK
from xaidiff.methods.editor import EDITOR_METHOD
from xaidiff.methods.problem import LINE_SEARCH
from xaidiff.methods.pruning import PRUNING
from xaidiff.metrics.changes import SURROUNDINGS
from xaidiff.metrics.evidence import EVIDENCE
from xaidiff.metrics.fidelity import FIDELITY
from xaidiff.metrics.saliency import SALIENCY
from xaidiff.metrics.verdict import VERDICT
from xaidiff.models.networks import editor
from xaidiff.pipeline.search import SEARCH
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import CHECKS
from xaidiff.viz import result_folder
from xaidiff.web.face_graphs import feature_constants

_CONFIGS: dict[str, Any] = {
    "search": SEARCH,
    "detector": DETECTOR,
    "framing": FRAMING,
    "image_limits": IMAGE_LIMITS,
    "pasting": PASTING,
    "cropping": CROPPING,
    "bit_depth": BIT_DEPTH,
    "attack": ATTACK,
    "editor_method": EDITOR_METHOD,
    "line_search": LINE_SEARCH,
    "pruning": PRUNING,
    "evidence": EVIDENCE,
    "fidelity": FIDELITY,
    "saliency": SALIENCY,
    "verdict": VERDICT,
    "surroundings": SURROUNDINGS,
    "face_photo": FACE_PHOTO,
    "renderer": RENDERER,
    "face_words": FACE_WORDS,
}


def worker_config() -> dict[str, dict[str, Any]]:
    """Return the worker's `config`: each config dataclass as JSON, and a few fixed sizes."""
    config = {name: asdict(values) for name, values in _CONFIGS.items()}
    config["features"] = feature_constants()
    config["geometry"] = {
        "detector_side": blazeface.SIZE,
        "detector_landmarks": face_detector.LANDMARKS,
        "detector_template": torch.view_as_real(face_detector.TEMPLATE).tolist(),
        "pasting_grid_side": pasting.AROUND,
        "portrait_side": mesh.PORTRAIT_SIDE,
        "wide_side": mesh.WIDE_SIDE,
        "wide_span": mesh.WIDE_SPAN,
        "field_span": fields.SPAN,
    }
    config["general"] = {
        "default_lam": DEFAULT_LAM,
        "editor_lowest_level": editor.LOWEST_LEVEL,
        "editor_style_size": editor.STYLES,
        "face_styles": renderer.STYLES,
        "result_format": result_folder.FORMAT,
        "checks": CHECKS,
        "visible_change": VISIBLE,
    }
    return config
