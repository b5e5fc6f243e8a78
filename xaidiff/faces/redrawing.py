"""The features that the editor of `faces-128` draws: shaving, less blond hair, and taking bangs or
eyeglasses off.

The editor works at 128 pixels. Its edit is enlarged, confined to a part of the person, and becomes
a retouch like any other.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.face import Face, Surroundings, guided_matte
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import fixed_noise, grid, ramp, read
from xaidiff.faces.mesh import WIDE_SPAN
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resample, stretch
from xaidiff.images.zoom import Zoom, texture_kept
from xaidiff.models.bundle import read_bundle
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLES, EditRequest
from xaidiff.models.on_device import Models

BORROWED = "faces-128"  # the built-in model whose networks the face model uses
FEATURES = ("eyeglasses", "bangs", "beard", "blond_hair")
_LABELS = ("eyeglasses", "bangs", "beard", "blond")  # of `faces-128`, one for each of those
_MARGIN = 32  # pixels of the portrait around the square that the editor knows
_SIDE = 128
_TOP_LEVEL = 2.0
_FADE = 0.2  # the amount under which the faintest edit fades into the photo
_STYLE_SPREAD = 0.5
_STUBBLE = -1.5  # log-odds of a beard, from which there is something to shave
_FAIR = -0.5  # log-odds of blond hair, from which the editor darkens it better than the dye
_DARK_HAIR = 0.12  # the brightness under which hair cannot get darker
# The shares of the wide view that hair must cover, to be dyed and to be combed into bangs.
_LEAST_HAIR, _HAIR_FOR_BANGS = 0.006, 0.022


@functools.cache
def face_networks() -> Models:
    """Return the editor, the enlarger and the priors that the face model borrows, on the CPU."""
    with torch.inference_mode(False):
        return Models.of(read_bundle(BORROWED))


def square_of(portrait: Tensor) -> Tensor:
    return portrait[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def near_face(places: Tensor) -> Tensor:
    """Return the editor's share in making hair less blond. Further out, the dark dye takes over.

    The editor knows only its square. But it tells blond strands from skin, and the dye does not.
    """
    x, y = places[:, None].unbind(-1)
    return ramp((x**2 + y**2).sqrt(), 1.12, 0.7)


def aligned(portrait: Tensor) -> Tensor:
    """Return the face as `faces-128` sees faces."""
    return resample(square_of(portrait), (_SIDE, _SIDE)).clamp(-1, 1)


def possible(limits: Tensor, margins: Tensor, around: Surroundings) -> Tensor:
    """Narrow the limits by what the face wears. Nobody gets a second pair of eyeglasses.

    `margins` are the log-odds that `faces-128` gives the aligned face.
    """
    odds = dict(zip(face_networks().classifier.labels, margins[0], strict=True))
    hair, yes = around.hair_cover.mean(), torch.tensor(True)
    has_hair = hair > _LEAST_HAIR
    is_blond = odds["blond"] > _FAIR
    brightness = around.hair_level.exp().sum()
    allowed = {
        "eyeglasses": (odds["eyeglasses"] > 0, odds["eyeglasses"] <= 0),
        "bangs": (odds["bangs"] > -1, (hair > _HAIR_FOR_BANGS) & (odds["bangs"] < 2)),
        "beard": (odds["beard"] > _STUBBLE, yes),
        "blond_hair": (is_blond, has_hair),
        "grey_hair": (yes, has_hair),
        "dark_hair": (yes, has_hair & ~is_blond & (brightness > _DARK_HAIR)),
    }
    return limits * torch.stack([torch.stack(allowed.get(name, (yes, yes))) for name in NAMES], 1)


def asked(amounts: Tensor) -> Tensor:
    """Return the amount of each of `FEATURES` that falls to the editor."""
    return amounts[[INDEX[name] for name in FEATURES]].clamp(max=0)


def editor_request(ask: Tensor, style: Tensor) -> tuple[EditRequest, Tensor]:
    """Return what the editor is asked for, and the share of its change that is used.

    `ask` is as `asked` gives it, with one amount that is not 0.
    """
    models = face_networks()
    assert models.editor is not None
    labels = [models.classifier.labels[column] for column in models.editor.columns]
    columns = torch.tensor([[float(label == name) for label in labels] for name in _LABELS])
    signs, amount = ask.sign()[None] @ columns, ask.abs().sum()
    # Half a pair of eyeglasses would be a ghost, so the least amount takes them off.
    amount = torch.where(ask[0] < 0, 0.85 + 0.45 * amount, amount)
    level = (LOWEST_LEVEL + (1 - LOWEST_LEVEL) * amount).clamp(max=_TOP_LEVEL)
    styles = _STYLE_SPREAD * fixed_noise(8, STYLES).index_select(0, style.long())
    request = EditRequest(signs, level * signs.abs(), styles, fixed_noise(1, 1, _SIDE, _SIDE))
    return request, (amount / _FADE).clamp(max=1)


def redrawn(small: Tensor, ask: Tensor, style: Tensor) -> Tensor:
    editor, (request, share) = face_networks().editor, editor_request(ask, style)
    assert editor is not None
    return small.lerp(editor.edited(small, request), share)


def zoom_of(face: Face, small: Tensor) -> Zoom:
    return Zoom(square_of(face.portrait), small, face_networks().upscaler)


def as_retouch(
    large: Tensor, edited: Tensor, small: Tensor, ask: Tensor, face: Face, around: Surroundings
) -> Tensor:
    """Confine an enlarged edit to the part that its feature is about."""
    square, masks = square_of(face.portrait), face.masks
    lost = stretch(1 - texture_kept(small, edited).clamp(max=1), square.shape[2:])
    retouch = F.pad(torch.cat([large - square, lost], 1), (_MARGIN,) * 4)
    places = grid(masks.face.shape[2])
    x, y = places[:, None].unbind(-1)
    head = read(around.hair_cover, places, WIDE_SPAN).maximum(masks.face)
    forehead = ramp(y, 0.25, 0.0) * ramp(blur(head, 5), 0.1, 0.5).maximum(ramp(x.abs(), 0.6, 0.45))
    middle = masks.inner_face * ramp(x.abs(), 0.5, 0.3) * ramp(y, -0.2, 0.0)
    parts = torch.cat(
        [blur(masks.eye_band, 2), forehead, masks.jaw, (1 - middle) * near_face(places)], 1
    )
    part = (parts * ask.sign().abs().view(1, -1, 1, 1)).sum(1, keepdim=True)
    person = guided_matte(around.person, stretch(face.portrait, part.shape[2:]), places)
    inside = ramp(x.abs().maximum(y.abs()), 1, 0.94)
    return retouch * stretch(part * person * inside, retouch.shape[2:])
