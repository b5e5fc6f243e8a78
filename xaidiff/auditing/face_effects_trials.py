"""Draw each face feature on the faces of a folder, and ask the classifier about every picture.

A *face feature* is a named edit, such as a smile, that is drawn by warping and recolouring a photo.
It is moved by a signed *amount*, and a *step* is an amount of 1: a clearly visible change. Here the
skin's tone counts as a feature too. On each face, a feature is drawn at its two *ends*: a step less
and a step more, or only as far as real faces go. An end that cannot be drawn, such as eyeglasses on
a face that has some, is the photo itself. `xaidiff.auditing.face_effects` sums up the answers.

An `Explainer` holds the classifier, and crops and resizes photos into its input. A `FaceView` draws
edits of one face on that input. `align` says whether to crop each photo to a face, and with None
the classifier's settings decide. Images are (1, channels, height, width), from -1 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.auditing.folder import frame_file
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.faces.features import FEATURES, Edit, Feature
from xaidiff.faces.renderer import STYLE_COUNT
from xaidiff.faces.skin_tone import skin_tone_limits
from xaidiff.faces.view import FaceView, Rendering
from xaidiff.images.framing import frame_like
from xaidiff.images.pixels import luma, quantise, to_image
from xaidiff.pipeline.placement import plain_torch
from xaidiff.utils.progress import progress

SKIN_TONE = "skin_tone"
# The features that are tried. The skin's tone is last.
TRIED_FEATURES = FEATURES | {SKIN_TONE: Feature("lighter skin", "darker skin", -1.0, 1.0)}


@dataclass(frozen=True)
class TrialsConfig:
    """How many faces are tried, and how far their features move."""

    # The most files. A face costs the classifier one pass for the photo, and one for each end.
    max_files: int = 64
    # The most pictures that are drawn before the classifier is asked.
    batch_size: int = 16
    # A feature that can be drawn on fewer faces than this is not measured.
    min_faces: int = 3
    # A folder is not one of faces once its images without a face outnumber the others by this many.
    max_faceless_lead: int = 8
    # An end is not drawn if real faces leave it less than this share of a step.
    min_amount: float = 0.2
    # More of a feature is not drawn where its rarity (0 to 1) is above this, as for a beard on a
    # face that is not masculine.
    max_rarity: float = 0.5


TRIALS = TrialsConfig()


class FaceTrial(NamedTuple):
    """The classifier's answers for one face."""

    file: str
    style: int  # which variant of the eyeglasses, lipstick, wrinkles, beard and bangs was drawn
    amounts: Tensor  # (features, 2): the lower and the upper end; 0 is the photo
    photo_log_odds: Tensor  # (labels,)
    log_odds: Tensor  # (features, 2, labels)


def _open_face(
    explainer: Explainer, folder: Path, name: str, align: bool | None
) -> FaceView | None:
    """Return the view that draws on a file's face, or None if the classifier sees no face.

    The view is in colour even for a grey classifier, since hair and skin are found by their colour.
    """
    framed = frame_file(explainer, folder, name, align)
    if framed.region and framed.image.mode != "RGB":
        colour_input = frame_like(framed.photo, replace(framed, image=framed.image.convert("RGB")))
        framed = replace(framed, image=colour_input)
    return explainer.face_view(framed, "features")


def _end_amounts(view: FaceView) -> Tensor:
    """Return (features, 2): the amounts of each feature's two ends on this face."""
    lowest, highest = view.limits
    highest = highest * (view.renderer.rarities <= TRIALS.max_rarity)
    skin_limits = torch.tensor([skin_tone_limits(view.renderer.face)])
    amounts = torch.cat([torch.stack([lowest, highest], 1), skin_limits]).clamp(-1, 1)
    return amounts * (amounts.abs() >= TRIALS.min_amount)


def _draw(view: FaceView, feature: str, amount: float, style: int) -> Rendering:
    if feature == SKIN_TONE and amount:
        return view.render_skin_tone(amount)
    return view.render(Edit.from_amounts({feature: amount}, style), is_quick=True)


def _as_seen(explainer: Explainer, images: Tensor) -> Tensor:
    """Convert colour images to 8-bit grey, if that is what the classifier takes."""
    return quantise(luma(images)) if explainer.classifier.channels == 1 else images


def _try_face(explainer: Explainer, view: FaceView, file: str, style: int) -> FaceTrial:
    amounts = _end_amounts(view)
    features = list(TRIED_FEATURES)
    photo_log_odds = explainer.batched_log_odds(_as_seen(explainer, view.x))[0]
    log_odds = photo_log_odds.repeat(*amounts.shape, 1)
    for batch in amounts.nonzero().split(TRIALS.batch_size):
        pictures = [
            _draw(view, features[row], float(amounts[row, end]), style).picture
            for row, end in batch.tolist()
        ]
        rows, ends = batch.T
        log_odds[rows, ends] = explainer.batched_log_odds(_as_seen(explainer, torch.cat(pictures)))
    return FaceTrial(file, style, amounts, photo_log_odds, log_odds)


@plain_torch(torch.device("cpu"))
def try_faces(
    explainer: Explainer, folder: Path, names: Sequence[str], align: bool | None
) -> list[FaceTrial]:
    """Try every feature on the faces in the first of the named files, one face at a time.

    Returns:
        The trials, or none if most of the images show no face.
    """
    trials: list[FaceTrial] = []
    faceless = 0
    for name in progress(names[: TRIALS.max_files], "Face features"):
        try:
            view = _open_face(explainer, folder, name, align)
        except InputError:  # the audit lists the files that it cannot read
            continue
        if view is None:
            faceless += 1
        else:
            trials.append(_try_face(explainer, view, name, style=len(trials) % STYLE_COUNT))
        if faceless - len(trials) == TRIALS.max_faceless_lead:
            break
    return trials if len(trials) >= max(TRIALS.min_faces, faceless) else []


@plain_torch(torch.device("cpu"))
def draw_again(
    explainer: Explainer,
    folder: Path,
    trial: FaceTrial,
    align: bool | None,
    feature: str,
    amounts: Sequence[float],
) -> list[Image.Image]:
    """Return a trial's face with each of these amounts of a feature, at the size for display."""
    view = _open_face(explainer, folder, trial.file, align)
    if view is None:
        raise InputError(f"{trial.file} changed during the audit.")
    pictures = [_draw(view, feature, amount, trial.style).large for amount in amounts]
    return [to_image(_as_seen(explainer, picture)[0]) for picture in pictures]
