"""Files that a visitor can take away. They are made on request, from results kept for a while."""

import io
import secrets
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from PIL import Image

from xaidiff.app.kept import Kept
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.faces.canvas import placement
from xaidiff.faces.features import Edit
from xaidiff.faces.photo import drawn_on_photo, face_in, lock_of
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.framing import Framed
from xaidiff.images.masks import mask_tensor
from xaidiff.images.pasting import paste_edit
from xaidiff.images.pixels import contained, png_bytes
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.results import Result
from xaidiff.utils.lazy import amended
from xaidiff.utils.words import note
from xaidiff.viz.animation import animation
from xaidiff.viz.drawing import data_url, photo_bytes
from xaidiff.viz.figure import figure, png_of
from xaidiff.viz.result_folder import result_files

_MOST_KEPT = 24  # sweeps, of about 10 MB each
_PREVIEW = 1200

Results = Mapping[float, Result]  # by λ


def _archive(result: Result) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in result_files(result).items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _on_photo(framed: Framed, result: Result, enlarger: Enlarger | None) -> Image.Image:
    before, after = result.original.image, result.counterfactual.image
    if framed.region is None:
        raise InputError("This edit cannot be laid back onto the picture.")
    if (found := result.counterfactual).changes and (face := face_in(framed)):
        edit = Edit.of({change.feature: change.amount for change in found.changes}, found.style)
        lock = lock_of(mask_tensor(result.mask), placement(framed.region, face))
        return drawn_on_photo(framed.photo, face, FaceRenderer.of(framed.photo, face), edit, lock)
    return paste_edit(framed.photo, framed.region, before, after, enlarger and enlarger.doubled)


class Downloads:
    def __init__(self) -> None:
        self._kept = Kept[tuple[Results, Sequence[Result]]](_MOST_KEPT)

    def keep(self, results: Results, alternatives: Sequence[Result]) -> str:
        """Returns the token that only this visitor gets."""
        token = secrets.token_hex(16)
        self._kept.put(token, (results, alternatives))
        return token

    def _result(self, token: str, request: Request) -> tuple[Results, Result] | None:
        """The sweep, and the result on show. A chosen alternative stands alone, and says so."""
        results, alternatives = self._kept.get(token) or ({}, ())
        others = [each for each in alternatives if each.settings.lam == request.lam]
        if request.lam not in results or not 0 <= request.choice <= len(others):
            return None
        if request.choice:
            chosen, remark = others[request.choice - 1], note("alternative", number=request.choice)
            return results, replace(chosen, notes=(*chosen.notes, remark))
        shown, examples = results[request.lam], tuple(each.counterfactual for each in others)
        found = amended(shown.counterfactual, alternatives=examples)
        return dict(results), replace(shown, counterfactual=found)

    def make(
        self,
        token: str,
        request: Request,
        kind: str,
        framed: Callable[[], Framed],
        enlarger: Enlarger | None,
    ) -> str | list[str] | None:
        """A file as a data URL, or a "preview" before and after. None if the result is gone."""
        if (kept := self._result(token, request)) is None:
            return None
        results, result = kept
        if kind == "figure":
            return data_url(png_of(figure(result)))
        if kind == "archive":
            return data_url(_archive(result), "application/zip")
        if kind == "animation":
            return data_url(animation(list(results.values())), "image/gif")
        edited = _on_photo(photo := framed(), result, enlarger)
        if kind == "photo":
            return data_url(png_bytes(edited))
        previews = (contained(each, _PREVIEW) for each in (photo.photo, edited))
        return [data_url(photo_bytes(each), "image/webp") for each in previews]
