"""The files that a visitor of the web page can download. Each is made only when it is asked for.

An explanation gives one `Result` for each value of λ, the trade-off from 0 (stay close to the
photo) to 1 (convince the classifier). A result holds the classifier's input, as `original`, and a
`counterfactual`: a realistic edit of it that gets the label which the visitor asked for.
Beside this *main* result there may be *alternatives*: results with a different counterfactual for
the same label.

When an explanation starts, the server (`actions.py`) hands its results to `Downloads.keep`, and
sends the returned token to the browser. A download request brings the token back, with the λ and
the alternative that are on show. The results stay in memory only for a while.

A `Framed` holds the *whole photo*, which is the visitor's uncropped picture (`photo`), and the
`region` of it that was cut out as the classifier's input. That `region` is None if the input is no
plain crop, as for a photo of a handwritten digit whose colours were changed.
"""

import io
import secrets
import zipfile
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from PIL import Image

from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.faces.canvas import to_face_frame
from xaidiff.faces.photo import draw_on_photo, find_input_face, make_edit_mask
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.framing import Framed
from xaidiff.images.masks import mask_tensor
from xaidiff.images.pasting import paste_edit
from xaidiff.images.pixels import png_bytes, scale_longer_side
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.pipeline.explaining import edit_of
from xaidiff.results import Result
from xaidiff.utils.lazy import replace_lazily
from xaidiff.utils.words import note
from xaidiff.viz.animation import animation
from xaidiff.viz.drawing import data_url, webp_bytes
from xaidiff.viz.figure import figure_png
from xaidiff.viz.result_folder import result_files


@dataclass(frozen=True)
class DownloadsConfig:
    """How much is kept in memory, and the size of a preview."""

    # How many explanations stay available. Each has all values of λ, and takes about 10 MB.
    max_explanations: int = 24
    # The longer side of the preview of the edited photo, in pixels.
    preview_side: int = 1200


DOWNLOADS = DownloadsConfig()


class _Explanation(NamedTuple):
    """All results of one request. Both collections grow while the explanation runs."""

    by_lam: dict[float, Result]
    alternatives: list[Result]
    # If later requests may add results, what those requests must have in common with this one.
    subject: Hashable | None


class _Selection(NamedTuple):
    """What a download is made from."""

    by_lam: Mapping[float, Result]
    on_show: Result


class Downloads:
    """Keeps the latest explanations, and makes files from them."""

    def __init__(self) -> None:
        self._explanations = ExpiringCache[_Explanation](DOWNLOADS.max_explanations)

    def keep(
        self,
        by_lam: dict[float, Result],
        alternatives: list[Result],
        subject: Hashable | None = None,
    ) -> str:
        """Remember these collections, and return a token that no other visitor can guess."""
        token = secrets.token_hex(16)
        self._explanations.put(token, _Explanation(by_lam, alternatives, subject))
        return token

    def resume(
        self, token: str, subject: Hashable
    ) -> tuple[dict[float, Result], list[Result]] | None:
        """Return the collections to add to, if they are still kept, and were kept for `subject`."""
        explanation = self._explanations.get(token)
        if explanation is None or explanation.subject != subject:
            return None
        return explanation.by_lam, explanation.alternatives

    def make(
        self,
        token: str,
        request: Request,
        kind: str,
        frame_photo: Callable[[], Framed],
        enlarger: Enlarger | None,
    ) -> str | list[str] | None:
        """Make one download.

        Args:
            token: What `keep` returned.
            request: The visitor's settings. Its `lam` (λ) and `choice` say which result is on show.
                `choice` is 0 for the main result, and counts the alternatives from 1.
            kind: "figure" (a PNG of the result), "archive" (a ZIP of its files), "animation" (a
                GIF through the values of λ), "photo" (the whole photo with the edit), or "preview"
                (small copies of the whole photo, before and after the edit).
            frame_photo: Reads the whole photo again, with the region of it that the classifier
                sees. The results do not hold it.
            enlarger: The super-resolution network that comes with the classifier, if there is one.

        Returns:
            A data URL, or two for a preview. None if the result is not in memory.
        """
        selection = self._result(token, request)
        if selection is None:
            return None
        by_lam, result = selection
        if kind == "figure":
            return data_url(figure_png(result))
        if kind == "archive":
            return data_url(_zip_archive(result), "application/zip")
        if kind == "animation":
            return data_url(animation(list(by_lam.values())), "image/gif")
        framed = frame_photo()
        edited = _edit_whole_photo(framed, result, enlarger)
        if kind == "photo":
            return data_url(png_bytes(edited))
        return [_preview(framed.photo), _preview(edited)]

    def _result(self, token: str, request: Request) -> _Selection | None:
        """Find the result that the visitor sees. Return None if it is not in memory."""
        explanation = self._explanations.get(token)
        if explanation is None:
            return None
        by_lam = dict(explanation.by_lam)
        alternatives = [
            result for result in explanation.alternatives if result.settings.lam == request.lam
        ]
        if request.lam not in by_lam or not 0 <= request.choice <= len(alternatives):
            return None

        if request.choice:
            # A chosen alternative is saved alone, with a note (a remark for the user) that says
            # which one it is.
            chosen = alternatives[request.choice - 1]
            notes = (*chosen.notes, note("alternative", number=request.choice))
            return _Selection(by_lam, replace(chosen, notes=notes))

        # The main result is saved with its alternatives. `replace_lazily` is `dataclasses.replace`
        # for an object that has lazily computed fields.
        main = by_lam[request.lam]
        others = tuple(result.counterfactual for result in alternatives)
        counterfactual = replace_lazily(main.counterfactual, alternatives=others)
        return _Selection(by_lam, replace(main, counterfactual=counterfactual))


def _zip_archive(result: Result) -> bytes:
    """Return a ZIP of the files that `Result.save` would write."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in result_files(result).items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _preview(photo: Image.Image) -> str:
    return data_url(webp_bytes(scale_longer_side(photo, DOWNLOADS.preview_side)), "image/webp")


def _edit_whole_photo(framed: Framed, result: Result, enlarger: Enlarger | None) -> Image.Image:
    """Return the photo at its own size, with the counterfactual's edit."""
    if framed.region is None:
        raise InputError("This edit cannot be laid back onto the picture.")
    counterfactual = result.counterfactual

    # A counterfactual with `changes` is made of named edits of a face, such as a smile. Those can
    # be drawn again at any resolution. `face` is the face detector's square in the photo.
    if counterfactual.changes and (face := find_input_face(framed)):
        # The visitor's mask of the pixels that may change, which `to_face_frame` maps from the
        # classifier's input to coordinates that are fixed to the face.
        face_mask = make_edit_mask(mask_tensor(result.mask), to_face_frame(framed.region, face))
        renderer = FaceRenderer.from_photo(framed.photo, face)
        # `edit_of` converts the `changes` into the form that the renderer takes.
        return draw_on_photo(framed.photo, face, renderer, edit_of(counterfactual), face_mask)

    # Any other edit exists only at the classifier's size, so it is enlarged and pasted.
    upscale = enlarger.upscale if enlarger else None
    before = result.original.image
    return paste_edit(framed.photo, framed.region, before, counterfactual.image, upscale)
