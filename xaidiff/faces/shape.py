"""Changing the shape and expression of a face in a photo, by warping the photo.

An edit moves named *features* (a smile, a larger nose, and so on). `amounts` has one number for
each, where 0 is no change and 1 is a clear change. The warp is made in four steps:

1. `adjust_mouth_opening` sets how far the mouth opens.
2. `move_landmarks` shifts the face's 468 landmarks by the displacement stored for each feature.
3. `warp_field` interpolates the landmarks' shifts into a smooth backward warp.
4. `apply_warp` resamples a picture by that warp.

Lips part and meet, which no single smooth warp can do. So there are two warps, called *sheets*: one
follows the upper lip, and one the lower lip. Away from the mouth they are the same.

Landmarks (`points`) are (468, 3) tensors of (x, y, depth) in the *face frame*, which runs from -1
to 1 across the face detector's square, with y down. All lengths are in that frame. A *field* is a
small image that covers -1.25 to 1.25 (`SPAN`) of the frame, and *places* are grids of (x, y).

The *picture* is the photo, or the crop of it, that is being edited. A `canvas` has the `places` of
the picture's pixels in the face frame, and `to_picture`, the affine map from the frame to -1..1
across the picture.

`face_weights()` returns the stored data: `mean` is the mean face's landmarks, and `shapes`
(features, 468, 3) is how an amount of 1 of each feature moves them. `NAMES` lists the features in
the order of the amounts, and `INDEX` maps a name to its position. `lip_gap` is the vertical gap
between the middles of the lips. `sample(image, places, span)` interpolates an image that covers
-span to span (by default `SPAN`, which is 1.25) at `places`, a grid of (x, y).
`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of their parameters.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, apply_affine
from xaidiff.faces.face import Face
from xaidiff.faces.features import INDEX, NAMES
from xaidiff.faces.fields import (
    SPAN,
    Ramp,
    as_places,
    interpolate_scattered,
    pixel_centres,
    pixel_grid,
    polyline_y,
    sample,
    smoothstep,
    split_xy,
)
from xaidiff.faces.teeth import lip_edges, lip_gap
from xaidiff.faces.weights import face_weights


@dataclass(frozen=True)
class WarpConfig:
    """Settings of the warp. A `Ramp` is the two inputs at which a soft step is 0 and 1."""

    # The side of the warp's field, in pixels.
    side: int = 72
    # `interpolate_scattered` turns the landmarks' shifts into a smooth field, by one pass of
    # Gaussian kernel regression for each of these widths.
    sigmas: tuple[float, ...] = (0.15, 0.065, 0.04)
    # The least distance between two landmarks that steer the warp. Closer ones would add nothing.
    landmark_spacing: float = 0.04
    # The distances from the face's centre over which the warp fades in from the field's border.
    border_ramp: Ramp = (SPAN - 0.03, SPAN - 0.25)
    # The horizontal distances from the mouth's centre at which the two sheets are the same, and at
    # which each follows only its own lip.
    sheet_ramp: Ramp = (0.26, 0.17)
    # The least height over which one sheet blends into the other.
    min_blend_height: float = 0.008
    # The gap that the landmarks leave between closed lips.
    closed_gap: float = 0.006
    # The gap of a broad smile.
    smiling_gap: float = 0.078
    # The widest gap that is made. Beyond it, the drawn mouth would need a tongue.
    widest_gap: float = 0.095
    # The amounts of smile at which the lips begin to part, and at which they have the gap of a
    # broad smile.
    opening_ramp: Ramp = (0.6, 1.2)
    # The amounts of smile at which an open mouth begins to close, and at which it has closed.
    closing_ramp: Ramp = (0, -0.7)


WARP = WarpConfig()


class _WarpLayout(NamedTuple):
    """The parts of the warp that are the same for every face."""

    anchors: Tensor  # the indices of the landmarks that steer the warp
    sheet_weights: Tensor  # (2, anchors, 1): their weights in the upper and in the lower sheet
    border_fade: Tensor  # 1 over the face, and 0 at the field's border


def head_pose(points: Tensor, mean: Tensor) -> Tensor:
    """Return the 3x3 matrix P that best turns and scales the mean face's landmarks into `points`.

    It fits `points ≈ mean @ P + shift` by least squares, on the landmarks that no expression moves.
    """
    # P = (RᵀR)⁻¹ Rᵀ points, where R is the centred mean. ONNX has no solver, so the inverse is the
    # adjugate over the determinant.
    rigid = mean[landmarks.RIGID] - mean[landmarks.RIGID].mean(0)
    gram = rigid.T @ rigid
    x, y, z = gram
    adjugate = torch.stack([y.cross(z, 0), z.cross(x, 0), x.cross(y, 0)])
    determinant = (adjugate[0] * x).sum()
    return adjugate / determinant @ rigid.T @ points[landmarks.RIGID]


def adjust_mouth_opening(points: Tensor, amounts: Tensor) -> Tensor:
    """Return the amounts with `open_mouth` adjusted, so that the gap between the lips is natural.

    A broad smile parts the lips, and less of a smile closes them. The lips never pass each other.
    """
    weights = face_weights()
    smile = amounts[INDEX["smile"]]
    gap_per_amount = lip_gap(weights.shapes @ head_pose(points, weights.mean))  # for each feature
    gap_per_opening = gap_per_amount[INDEX["open_mouth"]]

    own_gap = lip_gap(points)
    opening = (WARP.smiling_gap - own_gap).clamp(min=0) * smoothstep(smile, *WARP.opening_ramp)
    closing = (own_gap - WARP.closed_gap).clamp(min=0) * smoothstep(smile, *WARP.closing_ramp)
    wanted_gap = own_gap + opening - closing + amounts[INDEX["open_mouth"]] * gap_per_opening
    # The photo's own gap is always allowed, even if it is outside these bounds.
    wanted_gap = wanted_gap.maximum(own_gap.clamp(max=WARP.closed_gap))
    wanted_gap = wanted_gap.minimum(own_gap.clamp(min=WARP.widest_gap))

    missing_gap = wanted_gap - own_gap - (amounts * gap_per_amount).sum()
    is_open_mouth = torch.tensor([name == "open_mouth" for name in NAMES]).float()
    return amounts + is_open_mouth * missing_gap / gap_per_opening


def move_landmarks(points: Tensor, amounts: Tensor) -> Tensor:
    """Return the landmarks after the edit. The displacements are turned to the head's pose."""
    weights = face_weights()
    frontal_shifts = (amounts @ weights.shapes.flatten(1)).view(-1, 3)
    return points + frontal_shifts @ head_pose(points, weights.mean)


def _sheet_weights(mean: Tensor) -> Tensor:
    """Return (2, 468): the weight of each landmark in the upper and in the lower sheet.

    Within the mouth's range of x, the upper sheet ignores the landmarks below the line between the
    lips, and the lower sheet ignores those above it.
    """
    x, y, _ = mean.unbind(1)
    lip_line = (mean[landmarks.UPPER_LIP_BOTTOM, :2] + mean[landmarks.LOWER_LIP_TOP, :2]) / 2
    # `polyline_y` gives the y of the line between the lips at each x.
    is_below = (y > polyline_y(lip_line, x)).float()
    mouth_centre_x = lip_line[len(lip_line) // 2, 0]
    in_line_with_mouth = smoothstep((x - mouth_centre_x).abs(), *WARP.sheet_ramp)
    return 1 - in_line_with_mouth * torch.stack([is_below, 1 - is_below])


@functools.cache
def _warp_layout() -> _WarpLayout:
    with torch.inference_mode(False):  # cached tensors must be usable outside that mode too
        mean = face_weights().mean
        # The lips' inner edges are all used, and the other landmarks are thinned out.
        anchors = [*landmarks.UPPER_LIP_BOTTOM, *landmarks.LOWER_LIP_TOP[1:-1]]
        for index, point in enumerate(mean[:, :2]):
            if (mean[anchors, :2] - point).norm(dim=1).min() > WARP.landmark_spacing:
                anchors.append(index)
        return _WarpLayout(
            anchors=torch.tensor(anchors),
            sheet_weights=_sheet_weights(mean)[:, anchors, None],
            border_fade=smoothstep(pixel_grid(WARP.side).abs().amax(3), *WARP.border_ramp),
        )


def warp_field(points: Tensor, target: Tensor) -> Tensor:
    """Return the backward warp that moves the landmarks from `points` to `target`.

    Returns:
        A field with six channels. Two are the upper sheet's (x, y) offset from each place to its
        source, and two are the lower sheet's. The last two choose between the sheets: the place's
        height above the lower lip, and the height at which the upper sheet has fully taken over.
    """
    layout = _warp_layout()
    offsets = (points - target)[layout.anchors, :2]
    sheets = layout.border_fade * interpolate_scattered(
        target[layout.anchors, :2][None],
        offsets.expand(2, -1, -1),
        side=WARP.side,
        sigmas=WARP.sigmas,
        weights=layout.sheet_weights,
    )

    centres = pixel_centres(WARP.side)
    # At each x, `upper` and `lower` are the y of the lips' inner edges. `inside` is the distance
    # from the nearer corner of the mouth, and is negative outside the mouth.
    lips = lip_edges(target, centres)
    height = lips.lower - centres[:, None]
    # The teeth stay with the upper lip, unless the mouth opens so far that they must stretch. They
    # stretch over the whole gap once the edit has added a quarter of that gap.
    new_gap = lip_gap(target)
    stretching = (4 * (new_gap - lip_gap(points)) / new_gap.clamp(min=WARP.closed_gap)).clamp(0, 1)
    gaps = (lips.lower - lips.upper).clamp(min=0)
    beyond_corners = (-lips.inside).clamp(min=0)
    blend_height = WARP.min_blend_height + stretching * gaps + beyond_corners
    choice = torch.stack([height, blend_height.expand_as(height)])
    return torch.cat([sheets.flatten(0, 1), choice])[None]


def _source_places(canvas: Canvas, warp: Tensor) -> Tensor:
    """Return where in the face frame each of the canvas's pixels comes from."""
    upper, lower, choice = sample(warp, canvas.places).split(2, dim=1)
    height, blend_height = choice.split(1, dim=1)
    offsets = lower + (height / blend_height).clamp(0, 1) * (upper - lower)
    # `canvas.free` is 0 where a user's mask forbids any change.
    return canvas.places + as_places(offsets) * canvas.free[:, 0, :, :, None]


def source_coordinates(canvas: Canvas, warp: Tensor) -> Tensor:
    """Return where each of the canvas's pixels comes from, in -1..1 across the whole picture."""
    return apply_affine(_source_places(canvas, warp), canvas.to_picture)


def apply_warp(picture: Tensor, canvas: Canvas, face: Face, warp: Tensor) -> Tensor:
    """Resample a whole picture (1, 3, height, width) by a warp from `warp_field`.

    The result has the canvas's pixels, which may be only a strip of the picture.
    """
    in_face_frame = _source_places(canvas, warp)
    in_picture = apply_affine(in_face_frame, canvas.to_picture)
    resampled = sample(picture, in_picture, span=1, mode="bicubic")
    # A chin that rises pulls in what lies below the picture. `face.portrait`, which is the photo
    # as a field, has those pixels.
    x, y = split_xy(in_picture)
    is_outside = smoothstep(x.abs().maximum(y.abs()), 1, 1.02)
    return resampled + is_outside * (sample(face.portrait, in_face_frame) - resampled)
