"""Drawing eyeglasses on a photo of a face.

This is one step of the *face renderer*, which draws an *edit*: a set of named changes to a face,
such as a smile or eyeglasses.

The eyeglasses are not a stored picture. Their outline is a signed distance function (negative
inside) in a plane that rests on the nose and turns with the head. So they are sharp at any size,
and can be antialiased to match the photo. Over the photo go, in order, the frames' shadow, the
glare on the lenses, and the frames themselves.

The landmarks and the picture's pixels are located in the *face frame*, a coordinate system that
runs from -1 to 1 across the face detector's square. The *lens plane* has its own coordinates
(u, v), with u to the right and v down, from the point between the eyes. Its unit is half the
distance between the outer corners of the eyes. Lengths here are in that unit unless they say
otherwise.

`face.points` are the face's 468 landmarks (x, y, depth), and `landmarks` names their indices. An
affine map is a (3, 2) matrix that acts on (x, y, 1). `luma` gives each pixel's brightness.
`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.

xaidiff's web page runs this step as an ONNX graph, so the step never branches on a tensor's values.
The page's JavaScript relies on the names of its parameters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, apply_affine, apply_affine_xy, invert_affine
from xaidiff.faces.face import Face
from xaidiff.faces.features import INDEX
from xaidiff.faces.fields import Ramp, smoothstep
from xaidiff.faces.shape import head_pose
from xaidiff.faces.weights import face_weights
from xaidiff.images.pixels import luma

# One row for each *style*, which is a design of eyeglasses. The columns are the fields of `_Style`,
# with three for the colour.
_STYLES = (
    (0.8, 0.38, 1.0, 0.05, 0.045, 0.05),
    (0.35, 0.46, 0.8, 0.14, 0.075, 0.045),
    (0.62, 0.43, 0.95, 0.06, 0.07, 0.11),
)


class _Style(NamedTuple):
    squareness: Tensor  # of a lens: 0 is an ellipse, and 1 is the curve u⁴ + v⁴ = 1
    half_height: Tensor  # of a lens
    boldness: Tensor  # a factor on `rim_growth` below
    colour: Tensor  # of the frames: (1, 3, 1, 1), from 0 to 1


@dataclass(frozen=True)
class EyeglassesConfig:
    """What all styles share. A `Ramp` is the two inputs at which a soft step is 0 and 1."""

    # How far the lens plane lies in front of the nose's bridge, in the face frame.
    standoff: float = 0.03
    # The (u, v) of the right lens's centre. The left lens is its mirror image.
    lens_centre: tuple[float, float] = (0.71, 0.09)
    # Half the width of a lens.
    lens_half_width: float = 0.53
    # Half the thickness of a rim at an *amount* of 0. The amount is how strongly an edit asks for
    # eyeglasses, where 1 is a clear change.
    thinnest_rim: float = 0.012
    # What an amount of 1 adds to that half thickness.
    rim_growth: float = 0.026
    # The v of the hinges, where the arms begin.
    hinge_v: float = -0.15
    # The |u| at which the arms begin.
    arm_start: float = 1.3
    # How far an arm ends beyond the temple, outward and upward.
    ear_offset: float = 0.1
    # The |u| over which an arm disappears under the hair.
    under_hair_ramp: Ramp = (1.35, 1.55)
    # The least half-width of an antialiased edge.
    min_edge_width: float = 0.012
    # How far the frames' shadow falls below them.
    shadow_drop: float = 0.1
    # The distances from the shadow's outline over which it fades in.
    shadow_ramp: Ramp = (0.075, -0.06)
    # The shadow's strength in red, green and blue.
    shadow_colour: tuple[float, float, float] = (0.9, 1, 1.02)
    # The share of the light that a lens absorbs.
    lens_absorption: float = 0.06


EYEGLASSES = EyeglassesConfig()


def _select_style(style: Tensor) -> _Style:
    row = torch.tensor(_STYLES).index_select(0, style.long())[0]
    return _Style(row[0], row[1], row[2], colour=row[3:].view(1, 3, 1, 1))


def _lens_plane(points: Tensor) -> Tensor:
    """Return the affine map, as a (3, 2) matrix, from the lens plane to the face frame."""
    # The landmarks of the mean face, from the renderer's stored data.
    mean = face_weights().mean
    axes = head_pose(points, mean)[:, :2]  # the head's right, down and back, as seen in the picture
    eye_corners = mean[[landmarks.LEFT_EYE_OUTER_CORNER, landmarks.RIGHT_EYE_OUTER_CORNER]]
    unit = (eye_corners[1, 0] - eye_corners[0, 0]) / 2
    # The frames rest on the nose, at the height of the eyes.
    to_eye_level = (eye_corners[:, 1].mean() - mean[landmarks.NOSE_BRIDGE, 1]) * axes[1]
    origin = points[landmarks.NOSE_BRIDGE, :2] + to_eye_level - EYEGLASSES.standoff * axes[2]
    return torch.cat([unit * axes[:2], origin[None]])


def _segment_distance(u: Tensor, v: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Return the distance from each (u, v) to a line segment."""
    run, rise = (end - start).unbind()
    du = u - start[0]
    dv = v - start[1]
    nearest = ((du * run + dv * rise) / (run**2 + rise**2 + 1e-9)).clamp(0, 1)
    return ((du - nearest * run).square() + (dv - nearest * rise).square()).sqrt()


def _front_distances(u: Tensor, v: Tensor, style: _Style, rim: Tensor) -> tuple[Tensor, Tensor]:
    """Return the approximate signed distances to the frames without their arms, and to the lenses.

    `rim` is half the thickness of a rim.
    """
    half_width = EYEGLASSES.lens_half_width
    centre_u, centre_v = EYEGLASSES.lens_centre
    # x and y will run from -1 to 1 across either lens, with x away from the nose.
    x = u.abs() - centre_u
    y = (v - centre_v) / style.half_height
    # A lens narrows toward the cheek, and more so on the side of the nose.
    x = x - 0.035 * y * (x < 0) * (-x / half_width) * 2.5
    x = x / (half_width * (1 - 0.07 * y.clamp(-1.5, 1.5)))
    # This blends the 2-norm with the 4-norm, since a fractional power would be slow.
    x2 = x.square()
    y2 = y.square()
    norm_2 = (x2 + y2).sqrt()
    norm_4 = (x2.square() + y2.square()).sqrt().sqrt()
    norm = norm_2 + style.squareness * (norm_4 - norm_2)
    lens = (norm - 1) * (style.half_height + half_width) / 2

    # Of signed distances, the maximum is the intersection and the minimum is the union.
    rims = lens.abs() - rim * (1 - 0.25 * y.clamp(-1, 1))  # thicker at the top
    arch = (v + 0.13 - 1.3 * u**2).abs() - 1.25 * rim  # a parabola over the nose
    bridge = arch.maximum(-lens).maximum(u.abs() - 0.4)
    bar = (v - EYEGLASSES.hinge_v).abs() - 1.5 * rim
    hinges = bar.maximum(-lens).maximum((u.abs() - 1.2).abs() - 0.13)
    return rims.minimum(bridge).minimum(hinges), lens


def _alpha(distance: Tensor, edge_width: Tensor) -> Tensor:
    """Turn a signed distance into an antialiased mask, which is 1 inside."""
    return smoothstep(distance, edge_width, -edge_width)


def _arms_alpha(
    u: Tensor, v: Tensor, temples: list[Tensor], hair: Tensor, rim: Tensor, edge_width: Tensor
) -> Tensor:
    """Return the mask of the arms, which run from the hinges to the left and the right temple."""
    arms = torch.zeros_like(u)
    outside_hair = 1 - hair * smoothstep(u.abs(), *EYEGLASSES.under_hair_ramp)
    for side, temple in zip((-1, 1), temples, strict=True):
        hinge = torch.tensor([EYEGLASSES.arm_start * side, EYEGLASSES.hinge_v])
        ear = temple + torch.tensor([EYEGLASSES.ear_offset * side, -EYEGLASSES.ear_offset])
        distance = _segment_distance(u, v, hinge, ear) - 1.2 * rim
        # On the far side of a turned head, the arm would point inward, and the head hides it.
        is_visible = smoothstep(side * (ear[0] - hinge[0]), -0.05, 0.05)
        arms = arms + _alpha(distance, edge_width) * is_visible * outside_hair
    return arms


def draw_eyeglasses(
    picture: Tensor, canvas: Canvas, maps: Maps, face: Face, amounts: Tensor, style: Tensor
) -> Tensor:
    """Draw eyeglasses on a picture, if the edit asks for them.

    Args:
        picture: (1, 3, height, width), with colours in -1..1.
        canvas: Where the picture's pixels lie in the face frame (`places`), and how large they are
            (`pixel`).
        maps: The soft masks of the hair and the person, at those pixels.
        face: The face's landmarks and skin colour, its darkest colour (`black`), and the width of
            the photo's edges in the face frame (`softness`).
        amounts: How far the edit moves each named feature, such as `smile`. `INDEX` maps a name to
            its position. Any positive amount of `eyeglasses` draws whole, opaque frames, and a
            larger amount makes their rims bolder.
        style: The index of one of the three designs, as a tensor with one element.
    """
    amount = amounts[INDEX["eyeglasses"]]
    design = _select_style(style)
    rim = EYEGLASSES.thinnest_rim + EYEGLASSES.rim_growth * design.boldness * amount.clamp(min=0)

    plane = _lens_plane(face.points)
    to_plane = invert_affine(plane)
    u, v = apply_affine_xy(canvas.places, to_plane)
    unit = plane[0].square().sum().sqrt()
    edge_width = (canvas.pixel.maximum(face.softness) / unit).clamp(min=EYEGLASSES.min_edge_width)
    front, lens = _front_distances(u, v, design, rim)
    temples = [
        apply_affine(face.points[index, :2], to_plane)
        for index in (landmarks.LEFT_TEMPLE, landmarks.RIGHT_TEMPLE)
    ]
    arms = _arms_alpha(u, v, temples, hair=maps.hair, rim=rim, edge_width=edge_width)

    # From here on, colours run from 0 to 1. The skin's brightness stands in for the exposure.
    photo = (picture + 1) / 2
    exposure = (luma(face.skin_colour) + 1) / 2 * 0.7 + 0.5
    dropped, _ = _front_distances(u, v - EYEGLASSES.shadow_drop, design, rim)
    shadow = smoothstep(dropped, *EYEGLASSES.shadow_ramp) * (0.16 + 4 * rim) * maps.person
    shadow = shadow * torch.tensor(EYEGLASSES.shadow_colour).view(1, 3, 1, 1)
    # The glare is strongest toward the upper left of each lens.
    diagonal = (u.abs() - 0.75) * u.sign() * 0.6 + v
    glare = 0.035 + 0.06 * smoothstep(diagonal, 0.15, -0.35)
    lens_change = glare * exposure * (1 - photo) - EYEGLASSES.lens_absorption * photo
    behind_frames = photo * (1 - shadow) + _alpha(lens, edge_width) * lens_change

    # The rim is round, so its upper edge catches the light, and some spots glint more than others.
    # To find that edge, shift a copy of the frames slightly down, and take what the copy does not
    # cover.
    shifted, _ = _front_distances(u, v - 0.6 * rim - 0.3 * edge_width, design, rim)
    glints = 0.08 + 0.22 * smoothstep(torch.cos(5.2 * u + 0.9), 0.1, 1)
    shine = _alpha(-shifted, edge_width) * glints
    # The frames take on the photo's own black level, and a little of the colour behind them.
    black = (face.black + 1) / 2
    colour = 0.55 * black + exposure * (0.7 * design.colour + shine) + 0.06 * behind_frames

    alpha = _alpha(front, edge_width).maximum(arms)
    drawn = 2 * (behind_frames + alpha * (colour - behind_frames)) - 1
    return picture + (amount > 0) * (drawn - picture)
