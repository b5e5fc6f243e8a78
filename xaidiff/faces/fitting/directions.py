"""Fitting what each face feature does to a face, by ridge regression over CelebA's faces.

xaidiff's *renderer* edits a photo of a face by warping and recolouring it. It draws a *feature*,
such as a smile, by an *amount*, where 1 is a clear change. For each feature, this module fits:

- a *shape*: how an amount of 1 moves the face's 468 landmarks;
- a *tint*: how it changes the face's *tones*, which are about atanh(colour);
- a linear *probe* that estimates how much of the feature a face already has, and the range of that
  estimate on real faces. The renderer keeps its edits within that range.

A face's value on a feature is either a CelebA label (0 or 1), or a distance between landmarks. The
landmarks and the tones are regressed on all features together, and on *controls*: the head's pose,
and CelebA's labels for the hair. So each coefficient changes one thing, with the others held equal.
Features that are drawn by rules alone, such as eyeglasses, get zeros. `scripts/fit_face_model.py`
stores the result.

Landmarks are (x, y, depth) in the *face frame*, which runs from -1 to 1 across the face detector's
square, with y down. Bare integers are the indices of landmarks in MediaPipe's face mesh, and
`landmarks.RIGID` lists the landmarks that no expression moves. `mean` is always the mean face's
landmarks. Images are in *mesh space*, where every face is warped onto the mean face, as in a UV
map.

`FEATURES` is the table of all the renderer's features, and `INDEX` maps a name to its row.
`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from xaidiff.faces import landmarks, mesh_space
from xaidiff.faces.features import FEATURES, INDEX, STAGES
from xaidiff.faces.fields import smoothstep
from xaidiff.faces.mean_face import MeanFace
from xaidiff.faces.shape import head_pose

# The features that CelebA has a label for, and the label. "Young" is inverted to give `age`.
# "beard" is our name for the opposite of CelebA's "No_Beard".
LABELLED = {
    "smile": "Smiling",
    "masculine": "Male",
    "age": "Young",
    "make_up": "Heavy_Makeup",
    "lipstick": "Wearing_Lipstick",
    "beard": "beard",
    "moustache": "Mustache",
    "thick_brows": "Bushy_Eyebrows",
    "rosy_cheeks": "Rosy_Cheeks",
}
CONTROLS = ("Bangs", "Blond_Hair", "Black_Hair", "Gray_Hair")  # the labels among the controls
UNUSABLE = ("Eyeglasses", "Blurry", "Wearing_Hat")  # the script leaves out faces with these labels
_FLIP_X = torch.tensor([-1, 1, 1])
_CHUNK = 256  # faces that are converted to float32 at a time


@dataclass(frozen=True)
class DirectionsConfig:
    """Settings of the regression."""

    # For a feature that is a distance between landmarks, an amount of 1 is this many standard
    # deviations of the distance.
    deviations_per_amount: float = 2.5
    # The gap between the lips that makes an amount of 1 of `open_mouth`, in the face frame.
    lip_gap_per_amount: float = 0.07
    # A face is left out if the sine of its yaw (its turn to the side) is this large or larger.
    max_yaw: float = 0.35
    # The ridge penalty of the shapes and the tints.
    ridge: float = 5.0
    # The ridge penalty of the probe.
    probe_ridge: float = 20.0
    # The factor on the tint of age. CelebA's "young" and "not young" overlap widely, so their means
    # are close.
    age_tint_gain: float = 1.5
    # The share of real faces that lies beyond each end of a feature's range.
    tail_share: float = 0.005


DIRECTIONS = DirectionsConfig()


class _Neighbourhood(NamedTuple):
    centres: list[int]  # the indices of landmarks
    radius: float  # a shape acts fully within radius / 2 of a centre, and not beyond 2 * radius


# Where each of the features that are measured distances may move the landmarks.
_NEIGHBOURHOODS = {
    "mouth_corners": _Neighbourhood([61, 291], 0.13),
    "fuller_lips": _Neighbourhood([0, 17, 39, 269, 181, 405], 0.06),
    "open_eyes": _Neighbourhood([159, 386, 145, 374], 0.08),
    "raised_brows": _Neighbourhood([105, 334, 107, 336, 70, 300], 0.09),
    "frown": _Neighbourhood([107, 336], 0.12),
    "fuller_face": _Neighbourhood([58, 288, 136, 365], 0.2),
    "larger_nose": _Neighbourhood([64, 294, 4], 0.09),
}
# MediaPipe's network, which finds the landmarks, keeps them close to those of a typical face. It
# hardly sees how a smile lifts the corners of the mouth, or how age thins the lips. So the shapes
# of smile and age are weighted sums of fitted shapes.
_MIXED_SHAPES = {
    "smile": {"smile": 0.85, "mouth_corners": 0.4},
    "age": {
        "age": 2,
        "fuller_lips": -0.4,
        "open_eyes": -0.3,
        "fuller_face": 0.3,
        "larger_nose": 0.2,
    },
}


@dataclass(frozen=True)
class FaceDataset:
    """The faces to fit on. Each tensor has one row for each face."""

    points: Tensor  # (faces, 468, 3): the landmarks
    unwrapped: Tensor  # (faces, 3, side, side): the photos in mesh space
    labels: Mapping[str, Tensor]  # CelebA's, as 0 or 1


def _frontalise(points: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Return each face's landmarks in the mean face's pose, and its own pose as a 3x3 matrix."""
    # `head_pose` fits the matrix P in: face_points ≈ mean @ P + shift.
    poses = torch.stack([head_pose(face_points, mean) for face_points in points])
    centred = points - points[:, landmarks.RIGID].mean(1, keepdim=True)
    return centred @ poses.inverse() + mean[landmarks.RIGID].mean(0), poses


def _residual(values: Tensor, predictors: list[Tensor]) -> Tensor:
    """Return what a least-squares fit on the predictors and a constant leaves of the values."""
    design = torch.stack([torch.ones_like(values), *predictors], 1)
    return values - design @ torch.linalg.lstsq(design, values[:, None]).solution[:, 0]


def _measured_features(frontal: Tensor, smile: Tensor, masculine: Tensor) -> dict[str, Tensor]:
    """Return each face's amount of the features that are distances between its landmarks."""

    def height(lower: list[int], upper: list[int]) -> Tensor:
        return (frontal[:, lower, 1] - frontal[:, upper, 1]).mean(1)

    def width(left: list[int], right: list[int]) -> Tensor:
        return (frontal[:, right, 0] - frontal[:, left, 0]).mean(1)

    opening = height([14], [13]) / DIRECTIONS.lip_gap_per_amount
    corner_lift = height([13, 13], [61, 291])
    lip_thickness = height([13, 17], [0, 14])
    eye_opening = height([145, 374], [159, 386])
    brow_height = height([33, 263], [105, 334])
    inner_brow_drop = height([107, 336], [133, 362])
    jaw_width = width([58, 136], [288, 365])
    nose_width = width([64], [294])
    # From each distance, subtract the part that certain other features explain. The regression then
    # credits that part to those features. For example, a smile still narrows the eyes and lifts the
    # corners of the mouth.
    distances = {
        "mouth_corners": _residual(corner_lift, [smile, opening]),
        "fuller_lips": _residual(lip_thickness, [smile, opening]),
        "open_eyes": _residual(eye_opening, [smile]),
        "raised_brows": brow_height,
        "frown": _residual(inner_brow_drop, [brow_height]),
        "fuller_face": _residual(jaw_width, [smile, masculine]),
        "larger_nose": _residual(nose_width, [smile, masculine]),
    }
    amounts = {
        name: values / (DIRECTIONS.deviations_per_amount * values.std())
        for name, values in distances.items()
    }
    return amounts | {"open_mouth": opening}


def _ridge(inputs: Tensor, outputs: Tensor, penalty: float) -> Tensor:
    """Return the coefficients (inputs, outputs) of a ridge regression, without its intercept."""
    # (XᵀX + penalty I)⁻¹ XᵀY, with X centred
    centred = inputs - inputs.mean(0)
    gram = centred.T @ centred + penalty * torch.eye(centred.shape[1])
    return torch.linalg.solve(gram, centred.T @ outputs)


def _mirror_indices(mean: Tensor) -> Tensor:
    """Return for each landmark the index of its mirror image on the other side of the face."""
    x, y, z = (mean - mean.mean(0)).unbind(1)
    upright = torch.stack([x, _residual(y, [x]), _residual(z, [x])], 1)
    _, partners = linear_sum_assignment(torch.cdist(upright * _FLIP_X, upright))
    return torch.tensor(partners)


def _refine_shapes(shapes: Tensor, names: list[str], mean: Tensor) -> Tensor:
    """Make the regressed shapes symmetric, confine them, and mix them. `names` names the rows."""
    shapes = (shapes + shapes[:, _mirror_indices(mean)] * _FLIP_X) / 2
    # A measured distance also correlates with ancestry and with the camera, so its feature may move
    # only the landmarks nearby.
    for name, (centres, radius) in _NEIGHBOURHOODS.items():
        distances = torch.cdist(mean[:, :2], mean[centres, :2]).amin(1, keepdim=True)
        shapes[names.index(name)] *= smoothstep(distances, 2 * radius, radius / 2)
    for name, mix in _MIXED_SHAPES.items():
        terms = [weight * shapes[names.index(source)] for source, weight in mix.items()]
        shapes[names.index(name)] = sum(terms)
    # The renderer warps the face only for the features in `STAGES["warp"]`. There, "smile+" stands
    # for a positive amount of smile.
    for row, name in enumerate(names):
        if f"{name}+" not in STAGES["warp"]:
            shapes[row] = 0
    return shapes


def _refine_tints(tints: Tensor, names: list[str], face: MeanFace) -> Tensor:
    """Make the regressed tints symmetric, and confine each to its part. `names` names the rows."""
    tints = (tints + tints.flip(3)) / 2
    # A measured distance also correlates with ancestry and with the camera, so its feature gets no
    # tint.
    for name in _NEIGHBOURHOODS:
        tints[names.index(name)] = 0
    tints[names.index("age")] *= DIRECTIONS.age_tint_gain

    # Each method of `face` returns a soft mask of one part of the mean face. `mouth` is the opening
    # between the lips, and `whole` is the whole face. `grow` moves the mask's edge outward, and
    # `sigma` blurs it. Both are lengths in mesh space, which runs from -1 to 1. No tint touches the
    # teeth or the eyeballs.
    off_teeth = 1 - face.mouth(grow=0.012, sigma=0.01)
    off_eyeballs = 1 - face.eyes(grow=-0.012, sigma=0.008)
    tintable = face.whole(grow=-0.035, sigma=0.025) * off_teeth * off_eyeballs
    below_eyes = face.below_eyes()
    off_lips = 1 - face.lips(grow=0, sigma=0.012)
    parts = {
        "lipstick": face.lips(grow=0.012, sigma=0.012),
        "beard": below_eyes * off_lips,
        "moustache": face.lips(grow=0.14, sigma=0.04) * off_lips,
        "thick_brows": face.brows(grow=0.035, sigma=0.02),
        "rosy_cheeks": below_eyes * (1 - face.lips(grow=0.08, sigma=0.04)),
        "open_mouth": below_eyes,
    }
    return tints * torch.cat([tintable * parts.get(name, 1) for name in names])


def _in_feature_order(rows: Tensor, names: list[str], fill: float = 0) -> Tensor:
    """Return a row for each of the renderer's features, with `fill` for those not in `names`."""
    table = rows.new_full((len(FEATURES), *rows.shape[1:]), fill)
    table[[INDEX[name] for name in names]] = rows
    return table


def fit_directions(dataset: FaceDataset, mean: Tensor) -> dict[str, Tensor]:
    """Fit the shapes, the tints, the probe and its range, given the mean face's landmarks.

    Returns:
        The tensors by the names under which they are stored, each with a row for every feature.
    """
    frontal, poses = _frontalise(dataset.points, mean)
    yaw, pitch, _ = F.normalize(poses[:, 2], dim=1).unbind(1)  # as sines
    kept = yaw.abs() < DIRECTIONS.max_yaw

    # The design matrix has a column for each feature, and then the controls.
    amounts = {name: dataset.labels[label] for name, label in LABELLED.items()}
    amounts["age"] = 1 - amounts["age"]
    amounts |= _measured_features(frontal, amounts["smile"], amounts["masculine"])
    controls = [*(dataset.labels[label] for label in CONTROLS), yaw, pitch, yaw**2]
    design = torch.stack([*amounts.values(), *controls], 1)[kept]
    names = list(amounts)
    features = slice(len(names))  # the coefficients of the controls are dropped

    face = MeanFace(mean, mesh_space.SIDE)
    mask = face.inner_face()  # the face without its rim
    chunks = dataset.unwrapped[kept].split(_CHUNK)
    # Each face's tones, minus their mean under the mask, so that skin colour hardly counts.
    tones = torch.cat([mesh_space.relative_tones(chunk.float(), mask) for chunk in chunks])
    shapes = _ridge(design, frontal[kept].flatten(1), DIRECTIONS.ridge).view(-1, *mean.shape)
    tints = _ridge(design, tones.flatten(1), DIRECTIONS.ridge).view(-1, *tones.shape[1:])

    # The probe is the regression the other way round: from a face to its amounts. Its inputs are
    # the face's coarse tones and its centred landmarks.
    probe_inputs = mesh_space.probe_inputs(tones, mask, dataset.points[kept])
    probe = _ridge(probe_inputs, design, DIRECTIONS.probe_ridge)
    quantiles = torch.tensor([DIRECTIONS.tail_share, 1 - DIRECTIONS.tail_share])
    lowest, highest = (probe_inputs @ probe).quantile(quantiles, dim=0)
    return {
        "shapes": _in_feature_order(_refine_shapes(shapes[features], names, mean), names),
        "tints": _in_feature_order(_refine_tints(tints[features], names, face), names),
        "probe": _in_feature_order(probe.T[features], names),
        "real_lowest": _in_feature_order(lowest[features], names, fill=-torch.inf),
        "real_highest": _in_feature_order(highest[features], names, fill=torch.inf),
    }
