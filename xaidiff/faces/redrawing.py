"""The face renderer's step that removes things: eyeglasses, bangs, a beard, or blondness.

The renderer's other steps draw by rules, which cannot tell what lies behind a beard or a frame. So
for a negative *amount* (signed strength) of these four features, it borrows the networks of the
built-in model `faces-128`:

- Its *classifier* tells whether the face has anything to remove.
- Its *editor*, a network that edits an aligned face of 128x128 pixels toward a label in one pass,
  removes it.
- Its *enlarger*, a super-resolution network, brings the edit to the portrait's resolution.

The edit is then confined to the part of the person that the feature is about, and becomes a
*retouch*: an image over the portrait with the change of colour and, in a fourth channel, the share
of the photo's finest detail that is lost. `retouching` applies it.

Coordinates are in the *face frame*, which runs from -1 to 1 across the face detector's square, with
y down. The editor sees that square. The *portrait* is the photo over the square and a margin.
Images are (1, channels, height, width), with colours in -1..1. `face` is the analysed face, and
`around` is the person and the hair around it.

The browser runs these steps as ONNX graphs, and relies on the names of their parameters.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.face import Face, Surroundings, guided_matte
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import Ramp, fixed_noise, pixel_grid, sample, smoothstep, split_xy
from xaidiff.faces.mesh import WIDE_SPAN
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize_antialiased, resize_lanczos
from xaidiff.images.zoom import Zoom, texture_kept
from xaidiff.models.bundle import read_bundle
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLE_SIZE, EditRequest
from xaidiff.models.on_device import Models

FACE_BUNDLE = "faces-128"  # the built-in model whose networks the renderer uses
ALIGNED_SIDE = 128  # pixels of that model's input
REMOVABLE_FEATURES = (
    "eyeglasses",
    "bangs",
    "beard",
    "blond_hair",
)  # the features that the editor removes
_LABELS = ("eyeglasses", "bangs", "beard", "blond")  # that model's label for each of them
_MARGIN = 32  # pixels of the portrait around the detector's square
_STYLE_VECTORS = 8  # rows in the table of the editor's style vectors


@dataclass(frozen=True)
class RedrawingConfig:
    """Settings for asking the editor, and for judging what a face has.

    The editor's *level* is an edit's strength: 0 reaches the classifier's decision boundary, and 1
    a typical image beyond it.
    """

    # The highest level that is asked for.
    max_level: float = 2.0
    # The amount under which the editor's faintest edit is faded into the photo.
    fade_amount: float = 0.2
    # Half a pair of eyeglasses would be a ghost, so any amount counts as at least this much.
    eyeglasses_min_amount: float = 0.85
    # What each further amount of removing eyeglasses adds to that.
    eyeglasses_amount_slope: float = 0.45
    # The standard deviation of the editor's random style vector.
    style_spread: float = 0.5
    # The distances from the face's centre at which the editor has none, and all, of the work of
    # making hair less blond. They are in the face frame.
    editor_share_ramp: Ramp = (1.12, 0.7)
    # The log-odds of a beard from which there is something to shave.
    stubble_log_odds: float = -1.5
    # The log-odds of blond hair from which the editor darkens it better than a dye.
    blond_log_odds: float = -0.5
    # The log-odds of bangs from which there are some to shorten.
    some_bangs_log_odds: float = -1
    # The log-odds of bangs from which no more can be added.
    full_bangs_log_odds: float = 2
    # The brightness, from 0 to 1, under which hair cannot get darker.
    darkest_hair: float = 0.12
    # The share of the crop around the head that hair must cover to be dyed.
    min_hair_for_dye: float = 0.006
    # The share that it must cover to be combed into bangs.
    min_hair_for_bangs: float = 0.022


REDRAWING = RedrawingConfig()


class Removal(NamedTuple):
    """How the editor is run to remove one feature."""

    request: EditRequest  # the editor's input
    share: Tensor  # the share of its change that is used


@functools.cache
def face_networks() -> Models:
    """Return the networks of `faces-128`, on the CPU. They are loaded only once."""
    with torch.inference_mode(False):  # cached tensors must be usable outside that mode too
        return Models.from_bundle(read_bundle(FACE_BUNDLE))


def crop_to_square(portrait: Tensor) -> Tensor:
    """Return the detector's square: the portrait without its margin."""
    return portrait[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def editor_input(portrait: Tensor) -> Tensor:
    """Return the face as `faces-128` takes it: the detector's square at 128 pixels."""
    return resize_lanczos(crop_to_square(portrait), (ALIGNED_SIDE, ALIGNED_SIDE)).clamp(-1, 1)


def editor_share(places: Tensor) -> Tensor:
    """Return the editor's share in making hair less blond, at a grid of places in the face frame.

    The editor tells blond strands from skin, which the dark dye in `hair` does not. But it sees
    only its square, so further out the dye takes over.
    """
    x, y = split_xy(places)
    return smoothstep((x**2 + y**2).sqrt(), *REDRAWING.editor_share_ramp)


def restrict_limits(limits: Tensor, log_odds: Tensor, around: Surroundings) -> Tensor:
    """Forbid the changes that make no sense on this face, such as a second pair of eyeglasses.

    Args:
        limits: (2, features): the lowest and the highest amount of each of the renderer's features.
        log_odds: (1, labels): what the classifier of `faces-128` says of the aligned face.
        around: The person and the hair.

    Returns:
        The limits, with 0 for each direction that is forbidden.
    """
    by_label = dict(zip(face_networks().classifier.labels, log_odds[0], strict=True))
    hair_area = around.hair_cover.mean()
    has_hair = hair_area > REDRAWING.min_hair_for_dye
    has_hair_for_bangs = hair_area > REDRAWING.min_hair_for_bangs
    is_blond = by_label["blond"] > REDRAWING.blond_log_odds
    hair_brightness = around.hair_level.exp().sum()
    may_decrease = {
        "eyeglasses": by_label["eyeglasses"] > 0,
        "bangs": by_label["bangs"] > REDRAWING.some_bangs_log_odds,
        "beard": by_label["beard"] > REDRAWING.stubble_log_odds,
        "blond_hair": is_blond,
    }
    may_increase = {
        "eyeglasses": by_label["eyeglasses"] <= 0,
        "bangs": has_hair_for_bangs & (by_label["bangs"] < REDRAWING.full_bangs_log_odds),
        "blond_hair": has_hair,
        "grey_hair": has_hair,
        "dark_hair": has_hair & ~is_blond & (hair_brightness > REDRAWING.darkest_hair),
    }
    always = torch.tensor(True)
    keeps_lowest = torch.stack([may_decrease.get(name, always) for name in NAMES])
    keeps_highest = torch.stack([may_increase.get(name, always) for name in NAMES])
    return limits * torch.stack([keeps_lowest, keeps_highest])


def removal_amounts(amounts: Tensor) -> Tensor:
    """Return an edit's amounts for the four `REMOVABLE_FEATURES`, with 0 for positive ones."""
    return amounts[[INDEX[name] for name in REMOVABLE_FEATURES]].clamp(max=0)


def editor_request(ask: Tensor, style: Tensor) -> Removal:
    """Translate the removal of one feature into the editor's input.

    Args:
        ask: An amount for each of the four `REMOVABLE_FEATURES`. One is negative, and the others
            are 0.
        style: The index of the edit's variant, as a tensor with one element.
    """
    models = face_networks()
    assert models.editor is not None
    editor_labels = [models.classifier.labels[column] for column in models.editor.columns]
    feature_to_label = torch.tensor(
        [[float(label == name) for label in editor_labels] for name in _LABELS]
    )
    signs = ask.sign()[None] @ feature_to_label

    amount = ask.abs().sum()
    for_eyeglasses = REDRAWING.eyeglasses_min_amount + REDRAWING.eyeglasses_amount_slope * amount
    amount = torch.where(ask[REMOVABLE_FEATURES.index("eyeglasses")] < 0, for_eyeglasses, amount)
    # An amount of 0 is the editor's lowest level, and an amount of 1 is level 1.
    level = (LOWEST_LEVEL + (1 - LOWEST_LEVEL) * amount).clamp(max=REDRAWING.max_level)
    style_vector = fixed_noise(_STYLE_VECTORS, STYLE_SIZE).index_select(0, style.long())
    request = EditRequest(
        signs=signs,
        levels=level * signs.abs(),
        style=REDRAWING.style_spread * style_vector,
        grain=fixed_noise(1, 1, ALIGNED_SIDE, ALIGNED_SIDE),
    )
    return Removal(request, share=(amount / REDRAWING.fade_amount).clamp(max=1))


def run_editor(small: Tensor, ask: Tensor, style: Tensor) -> Tensor:
    """Remove one feature from the aligned face `small`. See `editor_request` for the arguments."""
    editor = face_networks().editor
    assert editor is not None
    removal = editor_request(ask, style)
    return small.lerp(editor.edit(small, removal.request), removal.share)


def make_zoom(face: Face, small: Tensor) -> Zoom:
    """Return what enlarges an edit of the aligned face `small` to the portrait's resolution."""
    return Zoom(crop_to_square(face.portrait), small, face_networks().upscaler)


def _feature_regions(face: Face, around: Surroundings, places: Tensor) -> Tensor:
    """Return where the editor may act for the four `REMOVABLE_FEATURES`, a channel each."""
    masks = face.masks
    x, y = split_xy(places)
    head = sample(around.hair_cover, places, WIDE_SPAN).maximum(masks.face)
    on_head = smoothstep(blur(head, 5), 0.1, 0.5).maximum(smoothstep(x.abs(), 0.6, 0.45))
    above_eyes = smoothstep(y, 0.25, 0.0) * on_head
    middle_of_face = masks.inner_face * smoothstep(x.abs(), 0.5, 0.3) * smoothstep(y, -0.2, 0.0)
    around_face = (1 - middle_of_face) * editor_share(places)
    return torch.cat([blur(masks.eye_band, 2), above_eyes, masks.jaw, around_face], 1)


def removal_retouch(
    large: Tensor, edited: Tensor, small: Tensor, ask: Tensor, face: Face, around: Surroundings
) -> Tensor:
    """Turn the editor's output into a retouch that acts only where its feature can be.

    Args:
        large: The editor's output, enlarged to the size of the portrait's square.
        edited: The editor's output at 128 pixels.
        small: The editor's input.
        ask: Which feature was removed, as for `editor_request`.
        face: The analysed face.
        around: The person and the hair.
    """
    square = crop_to_square(face.portrait)
    share_lost = resize_antialiased(1 - texture_kept(small, edited).clamp(max=1), square.shape[2:])
    retouch = F.pad(torch.cat([large - square, share_lost], 1), (_MARGIN,) * 4)

    places = pixel_grid(face.parts.shape[2])
    is_removed = ask.sign().abs().view(1, -1, 1, 1)
    region = (_feature_regions(face, around, places) * is_removed).sum(1, keepdim=True)
    person = guided_matte(
        around.person, resize_antialiased(face.portrait, region.shape[2:]), places
    )
    x, y = split_xy(places)
    inside_square = smoothstep(x.abs().maximum(y.abs()), 1, 0.94)
    return retouch * resize_antialiased(region * person * inside_square, retouch.shape[2:])
