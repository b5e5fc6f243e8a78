"""Write one plain sentence about something that a classifier relies on, for an audit's report.

An *audit* finds such things in a folder of images. An example of a sentence: "A fixed area with
yellow in it, at the top of the image, speaks for “cat”." To *speak for* a prediction is to make the
classifier give it.

The input is a `Trial`, in which a *cue* was moved from *donor* images into *recipient* images and
flipped their prediction. A cue is a `Property` of the whole image, which has a name already, such
as "blurrier", fine `Stripes`, smooth `Shading`, or a region with a mask from 0 to 1. A region is a
`Place` (the same pixels in every image), a `Mark` (a place that is painted over), a `Border` of
plain colour, or else a *part* (a kind of content, wherever it lies). A trial's `donors` and
`recipients` are indices into an `ImageSet`, which holds the images in memory.

The only things that are recognised are the parts of a face. Every other word about a region stands
for something that was measured: its size, its position, and the colour that it brings in.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from matplotlib.colors import to_rgb
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.properties import Property, nearest_hue
from xaidiff.auditing.reasons.regions import Border, Mark, Place
from xaidiff.auditing.reasons.shading import Shading
from xaidiff.auditing.reasons.stripes import Stripes
from xaidiff.auditing.reasons.trials import Trial
from xaidiff.faces.parts import name_face_part


@dataclass(frozen=True)
class WordingConfig:
    """The thresholds at which a position or a colour is named."""

    # How many of a trial's moves, each from one donor to one recipient, are measured.
    measured_moves: int = 24
    # A colour is named if its share of the region's pixels grows by more than this in the move.
    min_colour_gain: float = 0.12
    # A position is named if more than this share of the donors have some pixel of the region in
    # common.
    min_overlap: float = 0.4
    # A region is compact if its pixels' mean distance from its centre is at most this share of the
    # image's side. A compact region's position is that of its centre.
    max_compact_radius: float = 0.2
    # A region that is not compact gets the first phrase in `_LAYOUT_CELLS` whose cells hold more
    # than this share of the region.
    min_layout_share: float = 0.8
    # Lines count as horizontal or vertical within this many degrees.
    max_line_slope: float = 15
    # Shading is a tint if some channel's change differs from the mean change by this share of it.
    min_tint: float = 0.4


WORDING = WordingConfig()

# Positions are named on a 3 by 3 grid, whose cells are numbered along the rows from 0 to 8.
_ROW_NAMES = ("top", "", "bottom")
_COLUMN_NAMES = ("left", "", "right")
_CENTRE_CELL = 4
_OPPOSITE_SIDES = {
    "at the top and the bottom of": [0, 1, 2, 6, 7, 8],
    "at the left and the right of": [0, 3, 6, 2, 5, 8],
}
_LAYOUT_CELLS = {
    "at the top of": [0, 1, 2],
    "at the bottom of": [6, 7, 8],
    "at the left of": [0, 3, 6],
    "at the right of": [2, 5, 8],
    **_OPPOSITE_SIDES,
}

_GREY_NAMES = ("black", "dark grey", "grey", "light grey", "white")
_WARM_NAMES = ("red", "pink", "orange", "yellow", "brown", "tan")
_COOL_NAMES = ("green", "moss green", "teal", "blue", "light blue", "purple")
_COLOUR_NAMES = (*_GREY_NAMES, *_WARM_NAMES, *_COOL_NAMES)
# The RGB values, from 0 to 1, that most people in xkcd's colour survey gave these names.
_COLOUR_VALUES = [to_rgb(f"xkcd:{name}") for name in _COLOUR_NAMES]


def describe_reason(trial: Trial, images: ImageSet, answer_name: str) -> str:
    """Return the sentence for a trial on `images`, whose cue speaks for the named prediction."""
    cue = trial.cue
    recipients = images[trial.recipients[: WORDING.measured_moves]]
    if isinstance(cue, Property):
        subject = f"A {cue.name} image"
    elif isinstance(cue, Stripes):
        subject = _describe_stripes(cue)
    elif isinstance(cue, Shading):
        subject = _describe_shading(cue, recipients)
    else:
        donors = trial.donors[: WORDING.measured_moves]
        mask = cue.mask(images, donors)
        subject = _describe_region(trial, mask, images[donors], recipients)
    return f"{subject} speaks for “{answer_name}”."


def _describe_stripes(stripes: Stripes) -> str:
    down, right = stripes.frequency
    # The lines run at a right angle to the direction in which the pattern repeats.
    slope = math.degrees(math.atan2(abs(right), abs(down)))
    if slope < WORDING.max_line_slope:
        direction = "horizontal"
    elif slope > 90 - WORDING.max_line_slope:
        direction = "vertical"
    else:
        direction = "slanted"
    period = 1 / math.hypot(down, right)
    return f"A repeating pattern, with {direction} lines about {period:.0f} pixels apart,"


def _describe_shading(shading: Shading, recipients: Tensor) -> str:
    """Say whether shading lightens, darkens or tints the recipients, and where."""
    shaded = shading.apply(recipients, torch.ones(len(recipients)))
    change = (shaded - recipients).mean((0, 2, 3))
    lightening = float(change.mean())
    tint = float((change - lightening).abs().max())
    # Fading to white or black also takes colour away, which is no tint.
    paint = shading.offset.flatten()
    is_tinted = tint > WORDING.min_tint * abs(lightening) and paint.std(correction=0) > tint
    if is_tinted:
        subject = f"A soft tint that makes the image {nearest_hue(change)}"
    else:
        subject = "A soft glow" if lightening > 0 else "A soft shadow"
    return f"{subject}, {describe_position(shading.shape[0, 0].square())},"


def _describe_region(trial: Trial, mask: Tensor, donors: Tensor, recipients: Tensor) -> str:
    """Name a region by the part of a face that it covers, or else by its size, colour and place."""
    cue = trial.cue
    face_part = None if isinstance(cue, Border) else name_face_part(donors, mask)
    # A mark hides the face, and so is no part of it.
    if face_part and not isinstance(cue, Mark):
        return f"The look of {face_part}"

    if isinstance(cue, Border):
        subject = "A plain border"
    elif isinstance(cue, Place):
        subject = "A fixed area"
    else:
        # `is_small` says that the region is no larger than a logo.
        subject = "A small part" if trial.is_small else "A large part"

    # A colour is named only if the moves bring in clearly more of it than they cover.
    colour_gains = _colour_shares(donors, mask) - _colour_shares(recipients, mask)
    if colour_gains.max() > WORDING.min_colour_gain:
        subject += f" with {_COLOUR_NAMES[colour_gains.argmax()]} in it"

    mean_mask = mask.mean((0, 1))
    if face_part:
        position = f"on {face_part}"
    elif mean_mask.max() > WORDING.min_overlap:
        position = describe_position(mean_mask)
    else:
        position = "in a place that varies"
    return f"{subject}, {position},"


def describe_position(mask: Tensor) -> str:
    """Return a phrase, such as "at the top left of the image", for a (height, width) mask.

    Only a compact region is named by its centre of mass. The centre of a ring-shaped region, or of
    several separate pieces, lies outside the region.
    """
    weights = mask / mask.sum().clamp(min=1e-9)
    axes = [(torch.arange(side) + 0.5) / side for side in weights.shape]
    y, x = torch.meshgrid(*axes, indexing="ij")  # both from 0 to 1
    centre_y = float((weights * y).sum())
    centre_x = float((weights * x).sum())
    mean_radius = (weights * (y - centre_y).hypot(x - centre_x)).sum()
    if mean_radius <= WORDING.max_compact_radius:
        name = f"{_ROW_NAMES[int(3 * centre_y)]} {_COLUMN_NAMES[int(3 * centre_x)]}".strip()
        return f"at the {name} of the image" if name else "in the middle of the image"

    cells = F.adaptive_avg_pool2d(mask[None], 3).flatten()
    min_share = WORDING.min_layout_share * cells.sum()
    names = [name for name, indices in _LAYOUT_CELLS.items() if cells[indices].sum() > min_share]
    if set(_OPPOSITE_SIDES) <= set(names):  # the corners are what they have in common
        return "in the corners of the image"
    if names:
        return f"{names[0]} the image"
    has_hollow_centre = cells[_CENTRE_CELL] < cells.mean() / 2
    return "around the image's middle" if has_hollow_centre else "across the image"


def _colour_shares(batch: Tensor, mask: Tensor) -> Tensor:
    """Return, for each named colour, the share of the masked pixels that are nearest to it.

    `batch` is (images, channels, height, width), from -1 to 1.
    """
    rgb = (batch / 2 + 0.5).expand(-1, 3, -1, -1).movedim(1, 3)
    pixels = rgb[mask[:, 0] > 0.5]
    nearest = torch.cdist(pixels, torch.tensor(_COLOUR_VALUES)).argmin(1)
    return nearest.bincount(minlength=len(_COLOUR_NAMES)) / max(len(nearest), 1)
