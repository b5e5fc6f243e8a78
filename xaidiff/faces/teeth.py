"""The inside of a mouth that was opened, and the line between lips that were shut.

Both are drawn from the lips' outline, so they are sharp at any size.
"""

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas
from xaidiff.faces.face import Face
from xaidiff.faces.fields import polyline, ramp, read, steps
from xaidiff.images.pixels import luma, per_channel

_COLUMNS, _REACH = 384, 0.6  # of the profile, which covers -0.6 to 0.6 in the face's frame
# From the middle outward, as seen from the front and in the face's frame: where each upper tooth
# ends, and how much shorter it is than a front tooth.
_TOOTH_EDGES = (0.0, 0.061, 0.108, 0.146, 0.176, 0.2, 0.22, 0.24, 0.3)
_SHORTER = (0.0, 0.007, 0.002, 0.009, 0.012, 0.015, 0.018, 0.02)
_VISIBLE_LENGTH = 0.072  # of a front tooth, below the upper lip
_ARCH_CURVE = 0.75  # how the teeth's biting edge rises toward the corners
_LOWER_TOOTH = 0.037  # the width of one
_IVORY, _THROAT, _GUM = (1.0, 0.935, 0.86), (0.34, 0.13, 0.125), (0.8, 0.42, 0.42)
_CLOSED = 0.035  # up to this gap, the mesh may describe closed lips


def gap(points: Tensor) -> Tensor:
    return points[..., landmarks.LOWER_LIP_MIDDLE, 1] - points[..., landmarks.UPPER_LIP_MIDDLE, 1]


def lip_edges(points: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the y of both lips' inner edges at each x, and how far x is inside the corners."""
    upper, lower = points[landmarks.UPPER_LIP_BOTTOM, :2], points[landmarks.LOWER_LIP_TOP, :2]
    inside = torch.minimum(x - upper[0, 0], upper[-1, 0] - x)
    return polyline(upper, x), polyline(lower, x), inside


def mouth_profile(target: Tensor) -> Tensor:
    """Return what varies only from column to column, as a field of one row."""
    x, middle = steps(_COLUMNS, _REACH), target[landmarks.UPPER_LIP_MIDDLE]
    upper, lower, inside = lip_edges(target, x)
    left, right = target[landmarks.LEFT_MOUTH_CORNER], target[landmarks.RIGHT_MOUTH_CORNER]
    # On a turned head, the far half of the row is foreshortened.
    half = torch.where(x < middle[0], middle[0] - left[0], right[0] - middle[0]).clamp(min=0.05)
    along = (x - middle[0]).abs() * (right[0] - left[0]) / 2 / half
    edges = torch.tensor(_TOOTH_EDGES)
    shares = (along[:, None] - edges[:-1]) / (edges[1:] - edges[:-1])
    is_own = ((shares >= 0) & (shares < 1)).float()
    off_centre = (is_own * (2 * shares - 1)).sum(1)
    to_edge = (along[:, None] - edges).abs().amin(1)
    tilt = (right[1] - left[1]) / (right[0] - left[0]) * (x - middle[0])
    biting_edge = middle[1] + tilt + _VISIBLE_LENGTH - _ARCH_CURVE * along**2
    biting_edge = biting_edge - is_own @ torch.tensor(_SHORTER) - 0.008 * off_centre**4
    rows = [upper, lower, inside, along, off_centre, to_edge, biting_edge]
    return torch.stack(rows)[None, :, None]


def mouth_opacities(points: Tensor, target: Tensor) -> Tensor:
    """Return the opacity of new teeth, and of a new line. The photo's own stay while they can."""
    before, after = gap(points), gap(target)
    opened = ramp(after - before, 0.008, 0.024) * ramp(before, 0.075, 0.05)
    shut = ramp(before - after, 0.012, 0.025) * ramp(after, _CLOSED, _CLOSED / 2)
    return torch.stack([opened, shut])


def with_mouth(
    picture: Tensor, canvas: Canvas, face: Face, profile: Tensor, opacities: Tensor
) -> Tensor:
    upper, lower, inside, along, off_centre, to_edge, biting_edge = read(
        profile, canvas.places, _REACH
    ).split(1, dim=1)
    y, soft = canvas.places[:, None, :, :, 1], 0.8 * canvas.pixel + 0.002
    below, above = y - upper, lower - y
    depth = below.minimum(above).minimum(inside / 2)

    # Teeth are about as bright on any skin, unless the whole photo is dark.
    skin = (face.skin_colour / 2 + 0.5).clamp(min=0.02)
    light = (0.42 + 0.68 * luma(skin)).minimum(2.6 * luma(skin)).clamp(max=0.95)
    ivory = light * per_channel(skin, _IVORY) * (skin / luma(skin)) ** 0.2
    recess = (1 - 0.42 * ramp(along, 0.05, 0.25)) * ramp(inside, -0.015, 0.075)
    lip_shadow = 0.7 + 0.3 * ramp(below, -0.004, 0.024)
    parting = 1 - 0.15 * ramp(to_edge, 0.003 + soft, 0) * (0.008 / (0.002 + soft)).clamp(max=1)
    tooth = ivory * (recess * lip_shadow * parting * (1 - 0.05 * off_centre**2))
    # Light that bounces off the lips reddens the teeth where they lie in shadow.
    tooth = tooth * (1 + (1 - recess * lip_shadow) * per_channel(skin, (0.16, -0.1, -0.16)))
    gum = light * per_channel(skin, _GUM) * recess * 0.8
    tooth = gum + (tooth - gum) * ramp(biting_edge - y + 0.02 * off_centre**4, 0.09, 0.078)

    throat = light * per_channel(skin, _THROAT) * (0.45 + 0.55 * recess)
    lower_parting = 1 - 0.1 * torch.cos(6.283 * along / _LOWER_TOOTH)
    lower_tooth = 0.56 * ivory * recess**2 * lower_parting
    behind = throat + (lower_tooth - throat) * ramp(y - biting_edge, 0.006, 0.024)
    interior = behind + (tooth - behind) * ramp(y - biting_edge, soft, -soft)

    lit = picture / 2 + 0.5
    opened, shut = opacities.unbind()
    lit = lit + opened * ramp(depth, -soft, 1.6 * soft) * (interior - lit)
    # Shut lips may leave a sliver of teeth, which the line covers.
    line = ramp((below - above).abs() / 2, 0.013 + soft, 0.002) * ramp(inside, -0.03, 0.01)
    crease = lit.minimum(0.5 * skin * per_channel(skin, (1.0, 0.68, 0.72)))
    return 2 * (lit + 0.9 * shut * line * (crease - lit)) - 1
