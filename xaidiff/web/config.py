"""The Python code's tuning constants, as JSON for the JavaScript that runs xaidiff in a browser.

That JavaScript, in `xaidiff/web/worker/`, explains an image classifier by editing a photo until the
classifier changes its answer. It repeats some loops of the Python code. It reads those loops'
thresholds and step counts from the object that `worker_config` returns, so that each number is
written down once. `xaidiff.web.files` sends the object along with the networks' ONNX graphs, and
`worker/config.js` receives it.

The object has two levels: `config.pruning.max_parts` in JavaScript is `PRUNING.max_parts` here.
Renaming a group or a field therefore needs the same change in the JavaScript. Each field is
explained where its dataclass is defined.
"""

from dataclasses import asdict
from typing import Any

import torch

from xaidiff.faces import features, fields, mesh, redrawing, renderer
from xaidiff.faces.photo import FACE_PHOTO
from xaidiff.faces.renderer import RENDERER
from xaidiff.faces.words import FACE_WORDS
from xaidiff.images import blazeface, face_detector, pasting
from xaidiff.images.depth import BIT_DEPTH
from xaidiff.images.face_detector import DETECTOR
from xaidiff.images.framing import FRAMING
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.images.pasting import PASTING
from xaidiff.images.pixels import VISIBLE_CHANGE
from xaidiff.images.region import CROPPING
from xaidiff.methods.adversarial import ATTACK
from xaidiff.methods.editor import EDITOR_METHOD
from xaidiff.methods.features import FEATURE_SEARCH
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

# The config dataclasses, by the name of their group in JavaScript.
_CONFIGS: dict[str, Any] = {
    # Reading and cropping a photo, and pasting an edit back into it
    "image_limits": IMAGE_LIMITS,
    # When a 16-bit file is too dark to be using its whole range
    "bit_depth": BIT_DEPTH,
    # Finding faces
    "detector": DETECTOR,
    # Cropping a photo to a face or a digit, for the classifier's input
    "framing": FRAMING,
    # Cutting out a rotated rectangle
    "cropping": CROPPING,
    "pasting": PASTING,
    # Searching for an edit that changes the classifier's answer
    "search": SEARCH,
    # The adversarial example, which changes the answer by noise
    "attack": ATTACK,
    # How strongly the editor, an image-editing network, is asked to change a picture
    "editor_method": EDITOR_METHOD,
    # Finding a weaker version of an edit
    "line_search": LINE_SEARCH,
    # Undoing the parts of an edit that the classifier ignores
    "pruning": PRUNING,
    # Drawing an edit on a face, and describing it
    "face_photo": FACE_PHOTO,
    "renderer": RENDERER,
    "face_words": FACE_WORDS,
    # Measuring the result. First, the map of how much each changed pixel moved the classifier
    "evidence": EVIDENCE,
    # The realism score, which comes from a diffusion model
    "fidelity": FIDELITY,
    # The usual saliency maps, such as integrated gradients, which are shown for comparison
    "saliency": SALIENCY,
    # Whether the new answer survives perturbations, such as a blur
    "verdict": VERDICT,
    # Whether the classifier also reads the background around a face
    "surroundings": SURROUNDINGS,
}


def _face_features() -> dict[str, Any]:
    """Return the face features (named edits, such as "smile"), and the config of their search."""
    table = features.FEATURES.values()
    return asdict(FEATURE_SEARCH) | {
        # These three lists have one entry for each feature. A feature is applied by a signed
        # amount. `phrases` has the words for a negative and for a positive amount, and
        # `first_tries` has the largest amount that the search tries.
        "names": features.NAMES,
        "phrases": [[feature.less, feature.more] for feature in table],  # [less, more]
        "first_tries": [feature.first_try for feature in table],  # amounts
        # The features whose effect in one direction does not predict that in the other.
        "uneven": features.ASYMMETRIC_FEATURES,
        # The features that a network removes, since they cannot be undone by warping or tinting.
        "redrawn": redrawing.REMOVABLE_FEATURES,
        # For each stage of drawing, such as warping, the features that need it. Each name ends in
        # the sign of the amount: "smile+" is more of a smile.
        "stages": {stage: sorted(names) for stage, names in features.STAGES.items()},
    }


def _geometry() -> dict[str, Any]:
    """Return the sizes and positions that the ONNX graphs' inputs must have.

    A side is in pixels. A span is the size of a square around a face, as a multiple of the size of
    the aligned crop. The aligned crop is the square in which the eyes and the mouth lie at standard
    positions.
    """
    return {
        "detector_side": blazeface.SIZE,
        # Which of the face detector's points align a face, and their (x, y) in an aligned crop.
        "detector_landmarks": face_detector.LANDMARKS,
        "detector_template": torch.view_as_real(face_detector.TEMPLATE).tolist(),
        # The grid on which a change of colour is continued beyond the classifier's crop.
        "pasting_grid_side": pasting.SURROUNDINGS_CELLS,
        # The side and the span of the close crop in which the face's landmarks are found.
        "portrait_side": mesh.PORTRAIT_SIDE,
        "field_span": fields.SPAN,
        # The wide crop in which the hair and the person are found.
        "wide_side": mesh.WIDE_SIDE,
        "wide_span": mesh.WIDE_SPAN,
    }


def _general() -> dict[str, Any]:
    """Return the single constants that belong to no config dataclass."""
    return {
        # The default λ, which runs from 0 (stay close to the photo) to 1 (convince the classifier).
        "default_lam": DEFAULT_LAM,
        # The image-editing network's weakest setting, and the length of the random vector that
        # varies the look of its edits.
        "editor_lowest_level": editor.LOWEST_LEVEL,
        "editor_style_size": editor.STYLE_SIZE,
        # How many variants there are of what is drawn on a face, such as frames of eyeglasses.
        "face_styles": renderer.STYLE_COUNT,
        # The version of the format of result.json, the file in which an explanation is saved.
        "result_format": result_folder.FORMAT,
        # How many perturbations, such as a blur, a changed label is tested under.
        "checks": CHECKS,
        # The grey levels (of 255) by which some pixel must change for a small edit to be seen.
        "visible_change": VISIBLE_CHANGE,
    }


def worker_config() -> dict[str, dict[str, Any]]:
    """Return the JavaScript's `config`: groups of named JSON values."""
    config = {name: asdict(values) for name, values in _CONFIGS.items()}
    return config | {"features": _face_features(), "geometry": _geometry(), "general": _general()}
