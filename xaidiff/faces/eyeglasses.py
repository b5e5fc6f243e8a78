"""Eyeglasses, drawn as geometry in the plane before the eyes.

Lengths are in *spans*: one span is half the distance between the outer corners of the eyes.
"""

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, inverse, transformed, transformed_planes
from xaidiff.faces.face import Face
from xaidiff.faces.features import INDEX
from xaidiff.faces.fields import ramp
from xaidiff.faces.shape import pose
from xaidiff.faces.weights import weights
from xaidiff.images.pixels import luma

# For each style: how square a lens is, half its height, the rim's thickness, and the rim's colour.
_STYLES = (
    (0.8, 0.38, 1.0, 0.05, 0.045, 0.05),
    (0.35, 0.46, 0.8, 0.14, 0.075, 0.045),
    (0.62, 0.43, 0.95, 0.06, 0.07, 0.11),
)
_LENS_CENTRE, _LENS_HALF_WIDTH = (0.71, 0.09), 0.53
_THINNEST, _BOLDER = 0.012, 0.026  # half a rim's width at an amount of 0, and its growth
_AHEAD = 0.03  # of the nose's bridge, in the face's frame


def _plane(points: Tensor) -> Tensor:
    """Return the (3, 2) map from the plane of the lenses, in spans, to the face's frame."""
    mean = weights().mean
    turn = pose(points, mean)[:, :2]
    span = (mean[263, 0] - mean[33, 0]) / 2
    # The frames rest on the nose, at the height of the eyes.
    rise = (mean[[33, 263], 1].mean() - mean[landmarks.NOSE_BRIDGE, 1]) * turn[1]
    centre = points[landmarks.NOSE_BRIDGE, :2] + rise - _AHEAD * turn[2]
    return torch.cat([span * turn[:2], centre[None]])


def _segment_distance(u: Tensor, v: Tensor, start: Tensor, end: Tensor) -> Tensor:
    (run, rise), across, down = (end - start).unbind(), u - start[0], v - start[1]
    share = ((across * run + down * rise) / (run**2 + rise**2 + 1e-9)).clamp(0, 1)
    return ((across - share * run).square() + (down - share * rise).square()).sqrt()


def _outline(u: Tensor, v: Tensor, shape: Tensor, rim: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distances to the front of the frames and to the lenses, negative inside."""
    squareness, half_height = shape[0], shape[1]
    across, down = u.abs() - _LENS_CENTRE[0], (v - _LENS_CENTRE[1]) / half_height
    # A lens narrows toward the cheek, and more so on the side of the nose.
    across = across - 0.035 * down * (across < 0) * (-across / _LENS_HALF_WIDTH) * 2.5
    across = across / (_LENS_HALF_WIDTH * (1 - 0.07 * down.clamp(-1.5, 1.5)))
    # Between an ellipse and a squarer curve. Powers that are no whole numbers would be slow.
    wide, high = across.square(), down.square()
    ellipse, squarer = (wide + high).sqrt(), (wide.square() + high.square()).sqrt().sqrt()
    lens = (ellipse + squareness * (squarer - ellipse) - 1) * (half_height + _LENS_HALF_WIDTH) / 2
    rims = lens.abs() - rim * (1 - 0.25 * down.clamp(-1, 1))
    bridge = ((v + 0.13 - 1.3 * u**2).abs() - 1.25 * rim).maximum(-lens).maximum(u.abs() - 0.4)
    hinges = ((v + 0.15).abs() - 1.5 * rim).maximum(-lens).maximum((u.abs() - 1.2).abs() - 0.13)
    return rims.minimum(bridge).minimum(hinges), lens


def with_eyeglasses(
    picture: Tensor, canvas: Canvas, maps: Maps, face: Face, amounts: Tensor, style: Tensor
) -> Tensor:
    """The frames are whole or not there. A larger amount makes their rims bolder."""
    amount, plane = amounts[INDEX["eyeglasses"]], _plane(face.points)
    chosen = torch.tensor(_STYLES).index_select(0, style.long())[0]
    rim = _THINNEST + _BOLDER * chosen[2] * amount.clamp(min=0)
    u, v = transformed_planes(canvas.places, inverse(plane))
    pixel = (canvas.pixel.maximum(face.softness) / plane[0].square().sum().sqrt()).clamp(min=0.012)
    front, lens = _outline(u, v, chosen, rim)

    def covered(distance: Tensor) -> Tensor:
        return ramp(distance, pixel, -pixel)

    arms = torch.zeros_like(front)
    for side, temple in ((-1, landmarks.LEFT_TEMPLE), (1, landmarks.RIGHT_TEMPLE)):
        hinge = torch.tensor([1.3 * side, -0.15])
        ear = transformed(face.points[temple, :2], inverse(plane))
        ear = ear + torch.tensor([0.1 * side, -0.1])
        arm = _segment_distance(u, v, hinge, ear) - 1.2 * rim
        # On the far side of a turned head, the arm is hidden. So is its end, under the hair.
        is_near_side = ramp(side * (ear[0] - hinge[0]), -0.05, 0.05)
        arms = arms + covered(arm) * is_near_side * (1 - maps.hair * ramp(u.abs(), 1.35, 1.55))

    light = (picture + 1) / 2
    exposure = (luma(face.skin_colour) + 1) / 2 * 0.7 + 0.5
    lower, _ = _outline(u, v - 0.1, chosen, rim)
    shadow = ramp(lower, 0.075, -0.06) * (0.16 + 4 * rim) * maps.person
    glare = 0.035 + 0.06 * ramp((u.abs() - 0.75) * u.sign() * 0.6 + v, 0.15, -0.35)
    through_lens = covered(lens) * (glare * exposure * (1 - light) - 0.06 * light)
    light = light * (1 - shadow * torch.tensor([0.9, 1, 1.02]).view(1, 3, 1, 1)) + through_lens

    # The rim is round, so its upper edge catches the light, and more so in places.
    higher, _ = _outline(u, v - 0.6 * rim - 0.3 * pixel, chosen, rim)
    shine = covered(-higher) * (0.08 + 0.22 * ramp(torch.cos(5.2 * u + 0.9), 0.1, 1))
    black = (face.black + 1) / 2
    colour = 0.55 * black + exposure * (0.7 * chosen[3:].view(1, 3, 1, 1) + shine) + 0.06 * light
    opacity = covered(front).maximum(arms)
    return picture + (amount > 0) * (2 * (light + opacity * (colour - light)) - 1 - picture)
