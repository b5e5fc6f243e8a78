"""Drawing the inside of a mouth, after an edit of a face photo has opened or shut it.

xaidiff changes a face's expression with a *warp*, which moves the photo's pixels smoothly.
A warp can part closed lips, but the photo has no teeth to show there. So this step draws teeth,
gums and a throat. Where a warp has shut a mouth, it draws the line between the lips instead. Both
are computed from the lips' outline, so they are sharp at any size.

1. `mouth_opacities` decides whether new teeth or the line are needed.
2. `mouth_profile` works out the *profile*: the geometry of the lips and the teeth for each x.
3. `draw_mouth` shades each pixel from the profile.

`points` are the face's 468 landmarks before the warp, and `target` are those after it. They, and
all lengths, are in the *face frame*, which runs from -1 to 1 across the face detector's square,
with y down. A `canvas` tells where a picture's pixels lie in that frame (`places`), and how large
they are (`pixel`).

`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
`polyline_y(points, x)` gives the y, at each x, of the line through the points.
`pixel_centres(count, span)` gives the centres of pixels that cover -span to span, and `sample`
interpolates an image of that extent at a grid of (x, y). `luma` gives each pixel's brightness.
`per_channel(x, rgb)` turns three numbers into a colour that broadcasts over `x`.

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of their parameters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas
from xaidiff.faces.face import Face
from xaidiff.faces.fields import Ramp, pixel_centres, polyline_y, sample, smoothstep
from xaidiff.images.pixels import luma, per_channel

RGB = tuple[float, float, float]


@dataclass(frozen=True)
class TeethConfig:
    """The teeth's shape and colours. A `Ramp` is the pair (a, b) of a `smoothstep`."""

    # The number of x positions in the profile.
    profile_columns: int = 384
    # The profile covers x from -profile_span to profile_span.
    profile_span: float = 0.6
    # The boundaries of the upper teeth, from the middle outward, as seen from the front.
    tooth_edges: tuple[float, ...] = (0.0, 0.061, 0.108, 0.146, 0.176, 0.2, 0.22, 0.24, 0.3)
    # How much shorter than a front tooth each of those teeth is.
    tooth_shortening: tuple[float, ...] = (0.0, 0.007, 0.002, 0.009, 0.012, 0.015, 0.018, 0.02)
    # How far a front tooth reaches below the upper lip.
    visible_length: float = 0.072
    # The *biting edge* is the lower edge of the upper teeth. Toward the corners of the mouth, it
    # rises by arch_curvature * (distance from the middle)².
    arch_curvature: float = 0.75
    # How far the corners of a tooth are rounded off.
    corner_rounding: float = 0.008
    # The heights above the biting edge at which a pixel is all gum, and at which it is all tooth.
    gum_ramp: Ramp = (0.09, 0.078)
    # The width of a lower tooth.
    lower_tooth_width: float = 0.037
    # The colour of the teeth in full light, from 0 to 1.
    tooth_colour: RGB = (1.0, 0.935, 0.86)
    # The colour of the throat.
    throat_colour: RGB = (0.34, 0.13, 0.125)
    # The colour of the gums.
    gum_colour: RGB = (0.8, 0.42, 0.42)
    # How light that bounces off the lips reddens the teeth in full shadow, as a relative change.
    bounce_colour: RGB = (0.16, -0.1, -0.16)
    # The colour of the line between shut lips, as a share of half the skin's colour.
    line_colour: RGB = (1.0, 0.68, 0.72)
    # The growth of the gap between the lips over which new teeth fade in.
    opening_ramp: Ramp = (0.008, 0.024)
    # Two gaps between the lips in the unedited photo. At the first, the photo's own teeth are kept.
    # At the second, they are replaced.
    own_teeth_ramp: Ramp = (0.075, 0.05)
    # The shrinking of the gap over which the line between shut lips fades in.
    closing_ramp: Ramp = (0.012, 0.025)
    # The widest gap between the lips' landmarks at which the mouth may still be closed.
    closed_gap: float = 0.035


TEETH = TeethConfig()


class LipEdges(NamedTuple):
    """The mouth's opening at each of some x positions."""

    upper: Tensor  # the y of the upper lip's inner edge
    lower: Tensor  # the y of the lower lip's inner edge
    inside: Tensor  # the distance from the nearer corner of the mouth; negative outside it


class _Profile(NamedTuple):
    """All that depends only on x. The first three are as in `LipEdges`."""

    upper: Tensor
    lower: Tensor
    inside: Tensor
    from_middle: Tensor  # the distance from the middle of the teeth, as seen from the front
    across_tooth: Tensor  # the position across the upper tooth at this x, from -1 to 1
    to_tooth_edge: Tensor  # the distance to the nearest boundary between two upper teeth
    biting_edge: Tensor  # the y at which the upper teeth end


def lip_gap(points: Tensor) -> Tensor:
    """Return the vertical gap between the middles of the lips, for landmarks (..., 468, 3)."""
    return points[..., landmarks.LOWER_LIP_MIDDLE, 1] - points[..., landmarks.UPPER_LIP_MIDDLE, 1]


def lip_edges(points: Tensor, x: Tensor) -> LipEdges:
    """Return the mouth's opening at each x."""
    upper = points[landmarks.UPPER_LIP_BOTTOM, :2]
    lower = points[landmarks.LOWER_LIP_TOP, :2]
    inside = torch.minimum(x - upper[0, 0], upper[-1, 0] - x)
    return LipEdges(polyline_y(upper, x), polyline_y(lower, x), inside)


def mouth_profile(target: Tensor) -> Tensor:
    """Return the fields of `_Profile` as the channels of an image that is one row high."""
    x = pixel_centres(TEETH.profile_columns, TEETH.profile_span)
    middle = target[landmarks.UPPER_LIP_MIDDLE]
    left = target[landmarks.LEFT_MOUTH_CORNER]
    right = target[landmarks.RIGHT_MOUTH_CORNER]
    # On a turned head, the far half of the row of teeth is foreshortened. `from_middle` undoes the
    # foreshortening.
    half_width = torch.where(x < middle[0], middle[0] - left[0], right[0] - middle[0])
    from_middle = (x - middle[0]).abs() * (right[0] - left[0]) / 2 / half_width.clamp(min=0.05)

    # These two have a row for each x, and a column for each tooth.
    edges = torch.tensor(TEETH.tooth_edges)
    share_of_tooth = (from_middle[:, None] - edges[:-1]) / (edges[1:] - edges[:-1])
    is_on_tooth = ((share_of_tooth >= 0) & (share_of_tooth < 1)).float()
    across_tooth = (is_on_tooth * (2 * share_of_tooth - 1)).sum(1)
    to_tooth_edge = (from_middle[:, None] - edges).abs().amin(1)

    tilt = (right[1] - left[1]) / (right[0] - left[0]) * (x - middle[0])
    arch = middle[1] + tilt + TEETH.visible_length - TEETH.arch_curvature * from_middle**2
    shortening = is_on_tooth @ torch.tensor(TEETH.tooth_shortening)
    biting_edge = arch - shortening - TEETH.corner_rounding * across_tooth**4

    profile = _Profile(*lip_edges(target, x), from_middle, across_tooth, to_tooth_edge, biting_edge)
    return torch.stack(list(profile))[None, :, None]


def mouth_opacities(points: Tensor, target: Tensor) -> Tensor:
    """Return two numbers from 0 to 1: the opacity of new teeth, and that of a line between lips.

    Both are 0 as long as the photo's own mouth still looks right after the warp.
    """
    before = lip_gap(points)
    after = lip_gap(target)
    has_opened = smoothstep(after - before, *TEETH.opening_ramp)
    lacks_own_teeth = smoothstep(before, *TEETH.own_teeth_ramp)
    has_narrowed = smoothstep(before - after, *TEETH.closing_ramp)
    is_closed = smoothstep(after, TEETH.closed_gap, TEETH.closed_gap / 2)
    return torch.stack([has_opened * lacks_own_teeth, has_narrowed * is_closed])


def _interior(mouth: _Profile, y: Tensor, skin: Tensor, edge_width: Tensor) -> Tensor:
    """Return the colour of the inside of the mouth at each pixel. Colours run from 0 to 1 here.

    From front to back, it has the upper teeth with their gums, the lower teeth, and the throat.
    """
    # Teeth are about as bright on any skin, unless the whole photo is dark. They take on a little
    # of the skin's hue, which carries the colour of the light.
    light = (0.42 + 0.68 * luma(skin)).minimum(2.6 * luma(skin)).clamp(max=0.95)
    enamel = light * per_channel(skin, TEETH.tooth_colour) * (skin / luma(skin)) ** 0.2

    # Each `..._light` below is the share of the light that reaches a pixel. There is less light
    # toward the corners, just under the upper lip, between two teeth, and at a tooth's sides.
    toward_back = smoothstep(mouth.from_middle, 0.05, 0.25)
    corner_light = (1 - 0.42 * toward_back) * smoothstep(mouth.inside, -0.015, 0.075)
    lip_light = 0.7 + 0.3 * smoothstep(y - mouth.upper, -0.004, 0.024)
    between_teeth = smoothstep(mouth.to_tooth_edge, 0.003 + edge_width, 0)
    resolvable = (0.008 / (0.002 + edge_width)).clamp(max=1)  # large pixels show the gaps less
    gap_light = 1 - 0.15 * between_teeth * resolvable
    side_light = 1 - 0.05 * mouth.across_tooth**2

    tooth = enamel * (corner_light * lip_light * gap_light * side_light)
    tooth = tooth * (1 + (1 - corner_light * lip_light) * per_channel(skin, TEETH.bounce_colour))
    gum = light * per_channel(skin, TEETH.gum_colour) * corner_light * 0.8
    height = mouth.biting_edge - y + 0.02 * mouth.across_tooth**4  # the gum dips between teeth
    upper_row = gum + (tooth - gum) * smoothstep(height, *TEETH.gum_ramp)

    throat = light * per_channel(skin, TEETH.throat_colour) * (0.45 + 0.55 * corner_light)
    lower_gap_light = 1 - 0.1 * torch.cos(6.283 * mouth.from_middle / TEETH.lower_tooth_width)
    lower_row = 0.56 * enamel * corner_light**2 * lower_gap_light
    below_edge = y - mouth.biting_edge
    behind = throat + (lower_row - throat) * smoothstep(below_edge, 0.006, 0.024)
    return behind + (upper_row - behind) * smoothstep(below_edge, edge_width, -edge_width)


def draw_mouth(
    picture: Tensor, canvas: Canvas, face: Face, profile: Tensor, opacities: Tensor
) -> Tensor:
    """Draw the inside of an opened mouth, or the line of a shut one.

    Args:
        picture: The warped picture (1, 3, height, width), with colours in -1..1.
        canvas: Where its pixels lie, and how large they are.
        face: What was measured on the unedited face. Its skin colour is used to estimate the light.
        profile: The result of `mouth_profile`.
        opacities: The result of `mouth_opacities`.
    """
    mouth = _Profile(*sample(profile, canvas.places, TEETH.profile_span).split(1, dim=1))
    teeth_opacity, line_opacity = opacities.unbind()
    y = canvas.places[:, None, :, :, 1]
    edge_width = 0.8 * canvas.pixel + 0.002  # for antialiasing
    below_upper_lip = y - mouth.upper
    above_lower_lip = mouth.lower - y
    skin = (face.skin_colour / 2 + 0.5).clamp(min=0.02)
    result = picture / 2 + 0.5  # from 0 to 1

    distance_inside = below_upper_lip.minimum(above_lower_lip).minimum(mouth.inside / 2)
    in_mouth = smoothstep(distance_inside, -edge_width, 1.6 * edge_width)
    result = result + teeth_opacity * in_mouth * (_interior(mouth, y, skin, edge_width) - result)

    # Shut lips may leave a sliver of teeth, which the line covers. It only ever darkens.
    to_midline = (below_upper_lip - above_lower_lip).abs() / 2
    between_corners = smoothstep(mouth.inside, -0.03, 0.01)
    on_line = smoothstep(to_midline, 0.013 + edge_width, 0.002) * between_corners
    line = result.minimum(0.5 * skin * per_channel(skin, TEETH.line_colour))
    result = result + 0.9 * line_opacity * on_line * (line - result)
    return 2 * result - 1
