"""Moving a face's points, and the warp that makes the photo follow.

The lips part and meet, which no single smooth warp can do. So there are two *sheets*: one that
follows the upper lip and one that follows the lower lip. Away from the mouth they are the same.
"""

import functools

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, transformed
from xaidiff.faces.face import Face
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import SPAN, grid, interpolate, polyline, ramp, read, steps
from xaidiff.faces.teeth import gap, lip_edges
from xaidiff.faces.weights import weights

_SPACING = 0.04  # points that lie closer than this tell the warp nothing new
_SIDE = 72  # of the warp's field
_WIDTHS = (0.15, 0.065, 0.04)
_CLOSED = 0.006  # the gap that the mesh leaves between closed lips, in the face's frame
_TEETH_FROM, _TEETH_AT = 0.6, 1.2  # the amounts of smile at which lips part, and are wide open
_SMILING_GAP = 0.078
_WIDEST_GAP = 0.095  # beyond it, the drawn mouth would need a tongue
_SHUT_AT = -0.7  # the amount of smile at which an open mouth has closed


def pose(points: Tensor, mean: Tensor) -> Tensor:
    """Return the 3x3 matrix that best turns and scales the mean face into this one."""
    rigid = mean[landmarks.RIGID] - mean[landmarks.RIGID].mean(0)
    x, y, z = gram = rigid.T @ rigid
    adjugate = torch.stack([y.cross(z, 0), z.cross(x, 0), x.cross(y, 0)])
    return adjugate / (adjugate[0] * gram[0]).sum() @ rigid.T @ points[landmarks.RIGID]


def with_mouth_following(points: Tensor, amounts: Tensor) -> Tensor:
    """Add the opening that goes with the smile: a broad one parts the lips, and less closes them.

    The lips also cannot pass each other.
    """
    fitted, smile, own = weights(), amounts[INDEX["smile"]], gap(points)
    widenings = gap(fitted.shapes @ pose(points, fitted.mean))
    wanted = own + (_SMILING_GAP - own).clamp(min=0) * ramp(smile, _TEETH_FROM, _TEETH_AT)
    wanted = wanted - (own - _CLOSED).clamp(min=0) * ramp(smile, 0, _SHUT_AT)
    opening = widenings[INDEX["open_mouth"]]
    wanted = (wanted + amounts[INDEX["open_mouth"]] * opening).maximum(own.clamp(max=_CLOSED))
    wanted = wanted.minimum(own.clamp(min=_WIDEST_GAP))
    is_opening = torch.tensor([name == "open_mouth" for name in NAMES]).float()
    return amounts + is_opening * (wanted - own - (amounts * widenings).sum()) / opening


def moved(points: Tensor, amounts: Tensor) -> Tensor:
    fitted = weights()
    return points + (amounts @ fitted.shapes.flatten(1)).view(-1, 3) @ pose(points, fitted.mean)


def _sheet_weights(mean: Tensor) -> Tensor:
    """Each sheet ignores the points on the other side of the lips."""
    x, y, _ = mean.unbind(1)
    middle = (mean[landmarks.UPPER_LIP_BOTTOM, :2] + mean[landmarks.LOWER_LIP_TOP, :2]) / 2
    is_below = (y > polyline(middle, x)).float()
    near = ramp((x - middle[5, 0]).abs(), 0.26, 0.17)
    return 1 - near * torch.stack([is_below, 1 - is_below])


@functools.cache
def _warp_constants() -> tuple[Tensor, Tensor, Tensor]:
    """Return the points that steer the warp, their weights on each sheet, and its fade."""
    with torch.inference_mode(False):
        mean = weights().mean
        used = [*landmarks.UPPER_LIP_BOTTOM, *landmarks.LOWER_LIP_TOP[1:-1]]
        for index, point in enumerate(mean[:, :2]):
            if (mean[used, :2] - point).norm(dim=1).min() > _SPACING:
                used.append(index)
        fade = ramp(grid(_SIDE).abs().amax(3), SPAN - 0.03, SPAN - 0.25)
        return torch.tensor(used), _sheet_weights(mean)[:, used, None], fade


def warp_field(points: Tensor, target: Tensor) -> Tensor:
    """Return the offsets to the source on both sheets, and the two numbers that choose a sheet."""
    used, shares, fade = _warp_constants()
    ends, offsets = (each[used, :2] for each in (target, points - target))
    sheets = fade * interpolate(ends[None], offsets.expand(2, -1, -1), _SIDE, _WIDTHS, shares)
    upper, lower, inside = lip_edges(target, steps(_SIDE))
    above = lower - steps(_SIDE)[:, None]
    # The teeth stay with the upper lip, unless the mouth opens so far that they must stretch.
    growth = (4 * (gap(target) - gap(points)) / gap(target).clamp(min=_CLOSED)).clamp(0, 1)
    blend = 0.008 + growth * (lower - upper).clamp(min=0) + (-inside).clamp(min=0)
    return torch.cat([sheets.flatten(0, 1), torch.stack([above, blend.expand_as(above)])])[None]


def source_offsets(warp: Tensor, places: Tensor) -> Tensor:
    upper, lower, choice = read(warp, places).split(2, dim=1)
    above, blend = choice.split(1, dim=1)
    return (lower + (above / blend).clamp(0, 1) * (upper - lower)).permute(0, 2, 3, 1)


def _source_places(canvas: Canvas, warp: Tensor) -> Tensor:
    return canvas.places + source_offsets(warp, canvas.places) * canvas.free[:, 0, :, :, None]


def sources(canvas: Canvas, warp: Tensor) -> Tensor:
    """Return where each of the canvas's pixels comes from, in -1..1 across the whole picture."""
    return transformed(_source_places(canvas, warp), canvas.to_picture)


def warped(picture: Tensor, canvas: Canvas, face: Face, warp: Tensor) -> Tensor:
    """Return the canvas's pixels, read from the whole picture. They are resampled only once."""
    places = _source_places(canvas, warp)
    within = transformed(places, canvas.to_picture)
    inside = read(picture, within, 1, "bicubic")
    # A chin that rises pulls in what lies below the picture, and the portrait has that.
    x, y = within[:, None].unbind(-1)
    is_beyond = ramp(x.abs().maximum(y.abs()), 1, 1.02)
    return inside + is_beyond * (read(face.portrait, places) - inside)
