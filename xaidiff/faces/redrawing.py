"""The face renderer's step that removes things: eyeglasses, bangs, a beard, or blondness.

The renderer's other steps draw by rules, which cannot tell what lies behind a beard or eyeglasses.
So for a negative *amount* (signed strength) of these four features, it borrows three networks from
`faces-128`, a set of trained face networks that ships with xaidiff:

- Its *classifier* tells whether the face has anything to remove.
- Its *editor*, a network that edits an aligned face of 128x128 pixels toward a label in one pass,
  removes it.
- Its *enlarger*, a super-resolution network, brings the edit to the resolution of the *portrait*,
  which is an upright crop of the face with a margin.

The edit is then confined to the part of the person that the feature is about, and becomes a
*retouch*: an image of four channels over the portrait. Three are the change of colour. The fourth
is the share of the photo's finest detail that is lost. The module `retouching` applies it.

Coordinates are in the *face frame*, which runs from -1 to 1 across the face detector's square, with
y down. The editor sees that square, which is called the *aligned face*. Images are (1, channels,
height, width), with colours in -1..1. `face` holds the portrait, and soft masks of the face's parts
(`parts`, or by name in `masks`). `around` holds the soft masks of the person and of the hair
(`hair_cover`), over -2 to 2 (`WIDE_SPAN`) of the face frame.

`NAMES` lists all the renderer's features, such as `smile`, and `INDEX` maps a name to its position.
`sample(image, places, span)` interpolates an image that covers -span to span at `places`, a grid of
(x, y). `pixel_grid` makes such a grid over the portrait. `smoothstep(x, a, b)` is a soft step,
which is 0 where x is a, and 1 where x is b. A `Ramp` is such a pair (a, b).

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of their parameters.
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

FACE_BUNDLE = "faces-128"  # a *bundle* is a classifier stored with its other networks
ALIGNED_SIDE = 128  # the side of those networks' input, in pixels
REMOVABLE_FEATURES = (
    "eyeglasses",
    "bangs",
    "beard",
    "blond_hair",
)  # the features that the editor removes
_LABELS = ("eyeglasses", "bangs", "beard", "blond")  # the classifier's label for each of them
_MARGIN = 32  # pixels of the portrait around the detector's square
_STYLE_VECTORS = 8  # rows in a fixed table of *style vectors*, the editor's random inputs


@dataclass(frozen=True)
class RedrawingConfig:
    """Settings for asking the editor, and for judging what a face has.

    The editor's *level* is an edit's strength: 0 reaches the classifier's decision boundary, and 1
    reaches a typical image beyond that boundary. At `LOWEST_LEVEL`, which is negative, the change
    has only begun to show.
    """

    # The highest level that is asked for.
    max_level: float = 2.0
    # For an amount below this, only the share (amount / fade_amount) of the editor's change is
    # used.
    fade_amount: float = 0.2
    # Half-removed eyeglasses would leave a ghost image, so their amount is replaced by
    # eyeglasses_min_amount + eyeglasses_amount_slope * |amount|.
    eyeglasses_min_amount: float = 0.85
    # The slope in that formula.
    eyeglasses_amount_slope: float = 0.45
    # The standard deviation of the editor's random style vector.
    style_spread: float = 0.5
    # The distances from the face's centre at which the editor does none of the work of making hair
    # less blond, and at which it does all of it. They are in the face frame.
    editor_share_ramp: Ramp = (1.12, 0.7)
    # The log-odds of a beard from which there is something to shave.
    stubble_log_odds: float = -1.5
    # The log-odds of blond hair from which the editor darkens it better than the renderer's
    # rule-based hair dye.
    blond_log_odds: float = -0.5
    # The log-odds of bangs from which there are some to shorten.
    some_bangs_log_odds: float = -1
    # The log-odds of bangs from which no more can be added.
    full_bangs_log_odds: float = 2
    # The brightness, from 0 to 1, under which hair cannot get darker.
    darkest_hair: float = 0.12
    # The share of the crop around the head that hair must cover to be dyed.
    min_hair_for_dye: float = 0.006
    # The share of that crop that hair must cover for bangs to be added.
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

    The editor tells blond strands from skin, which the rule-based dark dye of the module `hair`
    does not. But the editor sees only the aligned face, so further out the dye takes over.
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
    # `hair_level` is the hair's mean log brightness.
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
        style: The index of the style vector to use, as a tensor with one element. Each gives
            another variant of the result.
    """
    models = face_networks()
    assert models.editor is not None
    # The editor knows only some of the classifier's labels, and `columns` has their indices.
    editor_labels = [models.classifier.labels[column] for column in models.editor.columns]
    feature_to_label = torch.tensor(
        [[float(label == name) for label in editor_labels] for name in _LABELS]
    )
    # For each of the editor's labels: -1 to turn it off, or 0 to leave it alone.
    signs = ask.sign()[None] @ feature_to_label

    amount = ask.abs().sum()
    for_eyeglasses = REDRAWING.eyeglasses_min_amount + REDRAWING.eyeglasses_amount_slope * amount
    amount = torch.where(ask[REMOVABLE_FEATURES.index("eyeglasses")] < 0, for_eyeglasses, amount)
    # An amount of 0 is the editor's lowest level, and an amount of 1 is level 1.
    level = (LOWEST_LEVEL + (1 - LOWEST_LEVEL) * amount).clamp(max=REDRAWING.max_level)
    # `fixed_noise` is standard normal noise that is the same in every call. The editor makes fine
    # texture from the noise in `grain`.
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
    """Return a `Zoom`, which enlarges edits of the aligned face `small` to the portrait's scale."""
    # `upscaler` is the enlarger, as a function.
    return Zoom(crop_to_square(face.portrait), small, face_networks().upscaler)


def _feature_regions(face: Face, around: Surroundings, places: Tensor) -> Tensor:
    """Return where the editor may act for the four `REMOVABLE_FEATURES`, a channel each."""
    masks = face.masks
    x, y = split_xy(places)
    # The masks: `face` is the whole face, `inner_face` is the face without its rim, `eye_band` is
    # where eyeglasses can be, and `jaw` is where a beard can be.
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
    # `texture_kept` is 1 where the edit has kept the photo's texture, and 0 where it painted over
    # it.
    share_lost = resize_antialiased(1 - texture_kept(small, edited).clamp(max=1), square.shape[2:])
    retouch = F.pad(torch.cat([large - square, share_lost], 1), (_MARGIN,) * 4)

    places = pixel_grid(face.parts.shape[2])
    is_removed = ask.sign().abs().view(1, -1, 1, 1)
    region = (_feature_regions(face, around, places) * is_removed).sum(1, keepdim=True)
    # The person's soft mask, refined by the portrait's colours with a guided filter.
    person = guided_matte(
        around.person, resize_antialiased(face.portrait, region.shape[2:]), places
    )
    x, y = split_xy(places)
    inside_square = smoothstep(x.abs().maximum(y.abs()), 1, 0.94)
    return retouch * resize_antialiased(region * person * inside_square, retouch.shape[2:])
