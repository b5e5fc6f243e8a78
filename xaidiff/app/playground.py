"""The server's side of "Try it yourself": it draws a face's features, and asks the classifier."""

import io
import threading
from collections.abc import Callable
from typing import Any

import torch

from xaidiff.app.kept import Kept
from xaidiff.app.messages import Message
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.faces.features import NAMES, Edit, checked_amounts
from xaidiff.faces.renderer import STYLES
from xaidiff.faces.view import FaceView
from xaidiff.images.framing import Framed
from xaidiff.images.masks import load_mask, mask_tensor
from xaidiff.images.pixels import to_image
from xaidiff.pipeline.placement import plain_torch
from xaidiff.viz.drawing import data_url

_MOST_FACES = 12  # in memory, of about 20 MB each
_MOST_EDITS = 12  # in one call, which does not wait in the queue
_AT_ONCE = 2


class Playground:
    """Reading a face takes longer than drawing on it, so the latest faces are kept."""

    def __init__(self, registry: OfferedModels, framed: Callable[[Request], Framed]) -> None:
        self._registry, self._framed = registry, framed
        self._views = Kept[FaceView](_MOST_FACES)
        self._drawing = threading.Semaphore(_AT_ONCE)

    def _view(self, request: Request) -> FaceView:
        picture = request.model, request.example, request.photo, request.align, request.face
        key = *picture, request.painted, request.locked
        if view := self._views.get(key):
            return view
        framed, painted = self._framed(request), request.mask()
        mask = None if painted is None else mask_tensor(load_mask(painted, framed))
        view = self._registry.entry(request.model).explainer.face_view(framed, "features", mask)
        if view is None:
            raise InputError("No face was found in this picture, so it has no features to drag.")
        self._views.put(key, view)
        return view

    def limits(self, request: Request) -> Message:
        """Return each feature's lowest and highest amount, for this face."""
        with self._drawing, plain_torch(torch.device("cpu")):
            return {"limits": dict(zip(NAMES, self._view(request).limits.T.tolist(), strict=True))}

    def draw(self, request: Request, edits: Any, style: Any, is_quick: bool = False) -> Message:
        """Return the classifier's log-odds for each of the edits, and the last one's picture."""
        if not isinstance(edits, list) or not 0 < len(edits) <= _MOST_EDITS:
            raise InputError(f"Send from 1 to {_MOST_EDITS} edits at a time.")
        if style not in range(STYLES):
            raise InputError(f"There is no style {style!r:.40}.")
        checked = [Edit.of(checked_amounts(amounts), int(style)) for amounts in edits]
        explainer, log_odds = self._registry.entry(request.model).explainer, []
        with self._drawing, plain_torch(torch.device("cpu")):
            view = self._view(request)
            for edit in checked:
                sharp, picture = view.render(edit, bool(is_quick))
                log_odds.append(explainer.log_odds(picture)[0].tolist())
        # The picture is only looked at, and a WebP would take as long to make as to draw.
        to_image(sharp[0]).save(jpeg := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return {"logOdds": log_odds, "picture": data_url(jpeg.getvalue(), "image/jpeg")}
