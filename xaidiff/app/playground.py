"""The server side of the web page's "Try it yourself" section, where a visitor edits a face.

The section has one slider for each *feature*: a named edit, such as "smile" or "eyeglasses", that
xaidiff draws by warping and recolouring the photo. A slider's value is the feature's *amount*: 0
changes nothing, 1 is a clear change, and a negative amount goes the other way. An `Edit` holds the
amounts of all features, and a *style*, a number that picks among the looks of drawn things, such as
the frames of eyeglasses.

While the visitor drags, the page asks the server to draw the edit and to classify the result. So
the visitor sees which features move the classifier's answer. `page.py` has the routes, and each
call brings a `Request` that names the model and the photo. The reply is a `Message`: a dict for the
page. A *model*, or `explainer`, is a classifier with the networks that help to explain it. A
`FaceView` is one analysed face: it draws an edit, and reduces the picture to the classifier's
input.
"""

import io
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.messages import Message
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.faces.features import NAMES, Edit, check_amounts
from xaidiff.faces.renderer import STYLE_COUNT
from xaidiff.faces.view import FaceView
from xaidiff.images.framing import Framed
from xaidiff.images.masks import load_mask, mask_tensor
from xaidiff.images.pixels import to_image
from xaidiff.pipeline.placement import plain_torch
from xaidiff.viz.drawing import data_url


@dataclass(frozen=True)
class PlaygroundConfig:
    """Limits on the work and the memory that visitors can ask for, and the picture's quality."""

    # Analysed faces that stay in memory, of about 20 MB each.
    max_cached_faces: int = 12
    # Edits in one call. The calls bypass the server's queue, so each must be short.
    max_edits_per_call: int = 12
    # Calls that may work at the same time.
    max_calls_at_once: int = 2
    # The JPEG quality of the returned picture, on Pillow's scale.
    jpeg_quality: int = 92


PLAYGROUND = PlaygroundConfig()


class Playground:
    """Draws edits on visitors' faces, and classifies them. Any thread may call it."""

    def __init__(self, models: OfferedModels, frame_photo: Callable[[Request], Framed]) -> None:
        """`frame_photo` reads a request's photo, and cuts the classifier's input from it."""
        self._models = models
        self._frame_photo = frame_photo
        # Analysing a face takes longer than drawing on it, so the latest ones are cached.
        self._face_views = ExpiringCache[FaceView](PLAYGROUND.max_cached_faces)
        self._work_slots = threading.Semaphore(PLAYGROUND.max_calls_at_once)

    def limits(self, request: Request) -> Message:
        """Return the range of each slider for this face, as {feature: [lowest, highest]}."""
        with self._work_slots, plain_torch(torch.device("cpu")):  # no gradients, and no autocast
            limits = self._face_view(request).limits  # 2 x features
            return {"limits": dict(zip(NAMES, limits.T.tolist(), strict=True))}

    def draw(self, request: Request, edits: Any, style: Any, is_quick: bool = False) -> Message:
        """Draw and classify some edits of the request's face.

        Args:
            request: Names the model and the photo.
            edits: From the browser, and checked here: a list of {feature: amount}.
            style: From the browser, and checked here: the number of a style, from 0.
            is_quick: Skip the two slowest steps of drawing: super-resolution and denoising. That
                shifts the classifier's answers a little.

        Returns:
            "logOdds" has each label's log-odds for each edit. "picture" is a data URL of the face
            with the last edit.
        """
        max_edits = PLAYGROUND.max_edits_per_call
        if not isinstance(edits, list) or not 0 < len(edits) <= max_edits:
            raise InputError(f"Send from 1 to {max_edits} edits at a time.")
        if style not in range(STYLE_COUNT):
            raise InputError(f"There is no style {style!r:.40}.")
        checked_edits = [Edit.from_amounts(check_amounts(amounts), int(style)) for amounts in edits]

        explainer = self._models.entry(request.model).explainer
        log_odds = []
        with self._work_slots, plain_torch(torch.device("cpu")):
            face_view = self._face_view(request)
            for edit in checked_edits:
                # Each is a batch of one image.
                large_picture, classifier_input = face_view.render(edit, bool(is_quick))
                log_odds.append(explainer.log_odds(classifier_input)[0].tolist())
        return {"logOdds": log_odds, "picture": _jpeg_url(to_image(large_picture[0]))}

    def _face_view(self, request: Request) -> FaceView:
        """Return the request's face, analysed and ready to be drawn on for this classifier."""
        # The key is all that the analysis depends on: the model, the photo (`example` names one
        # that comes with the model, and `photo` is an upload), whether to align a face, which of
        # the photo's faces to use, the region that the visitor painted, and whether that region is
        # protected (`locked`) or is the only one that may change.
        key = (
            request.model,
            request.example,
            request.photo,
            request.align,
            request.face,
            request.painted,
            request.locked,
        )
        if face_view := self._face_views.get(key):
            return face_view

        framed = self._frame_photo(request)
        painted_mask = request.mask()  # white where the visitor allows a change
        mask = None if painted_mask is None else mask_tensor(load_mask(painted_mask, framed))
        explainer = self._models.entry(request.model).explainer
        # "features" is the name of the editing method that draws features.
        face_view = explainer.face_view(framed, "features", mask)
        if face_view is None:
            raise InputError("No face was found in this picture, so it has no features to drag.")
        self._face_views.put(key, face_view)
        return face_view


def _jpeg_url(image: Image.Image) -> str:
    """Return the image as a JPEG in a data URL.

    The picture is only looked at, and encoding a WebP would take as long as drawing it.
    """
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=PLAYGROUND.jpeg_quality, subsampling=0)
    return data_url(buffer.getvalue(), "image/jpeg")
