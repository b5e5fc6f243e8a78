"""Files that a visitor can take away. They are made on request, from results kept for a while."""

import io
import secrets
import threading
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from PIL import Image, ImageOps

from xaidiff._errors import InputError
from xaidiff._images.framing import Framed
from xaidiff._images.pixels import png_bytes
from xaidiff._images.region import paste_edit
from xaidiff._lazy import amended
from xaidiff._render.animation import animation
from xaidiff._render.drawing import data_url
from xaidiff._render.figure import figure, png_of
from xaidiff._render.folder import result_files
from xaidiff._render.html import render
from xaidiff._results import Explanation
from xaidiff._ui.request import Request
from xaidiff._ui.uploads import KEPT_MINUTES

_MOST_KEPT = 24  # sweeps, of about 10 MB each
_PREVIEW = (1200, 1200)

Results = Mapping[float, Explanation]  # by λ


def _archive(result: Explanation) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in result_files(result).items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _on_photo(framed: Framed, result: Explanation) -> Image.Image:
    before, after = result.original.enlarged, result.counterfactual.enlarged
    if framed.region is None or before is None or after is None:
        raise InputError("This edit cannot be laid back onto the picture.")
    return paste_edit(framed.photo, framed.region, before, after)


class Downloads:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[Results, Sequence[Explanation], threading.Timer]] = {}
        self._lock = threading.RLock()

    def _drop(self, token: str) -> None:
        with self._lock:
            if token in self._kept:
                self._kept.pop(token)[2].cancel()

    def keep(self, results: Results, alternatives: Sequence[Explanation]) -> str:
        """Returns the token that only this visitor gets."""
        token = secrets.token_hex(16)
        timer = threading.Timer(60 * KEPT_MINUTES, self._drop, [token])
        timer.daemon = True
        with self._lock:
            self._kept[token] = results, alternatives, timer
            for oldest in list(self._kept)[:-_MOST_KEPT]:
                self._drop(oldest)
        timer.start()
        return token

    def _result(self, token: str, request: Request) -> tuple[Results, Explanation]:
        """The sweep, and the result on show with the other edits as its alternatives."""
        results, alternatives, *_ = self._kept.get(token, ({}, ()))
        if request.lam not in results or not 0 <= request.choice <= len(alternatives):
            raise InputError("This result is no longer on the server. Press Explain again.")
        choices = [results[request.lam], *alternatives]
        chosen = choices.pop(request.choice)
        others = tuple(each.counterfactual for each in choices)
        found = amended(chosen.counterfactual, alternatives=others)
        return dict(results), replace(chosen, counterfactual=found)

    def make(self, token: str, request: Request, kind: str, framed: Callable[[], Framed]) -> str:
        """A file as a data URL, or the markup of a "preview"."""
        results, result = self._result(token, request)
        if kind == "figure":
            return data_url(png_of(figure(result)))
        if kind == "archive":
            return data_url(_archive(result), "application/zip")
        if kind == "animation":
            return data_url(animation(list(results.values())), "image/gif")
        edited = _on_photo(photo := framed(), result)
        if kind == "photo":
            return data_url(png_bytes(edited))
        before, after = (ImageOps.contain(each, _PREVIEW) for each in (photo.photo, edited))
        return render("preview", before=before, after=after, request=request)
