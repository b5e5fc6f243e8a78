"""Each feature's change of shape and of tint, by one ridge regression over many faces.

All features are regressed together, with the pose and the hair. So each changes one thing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from xaidiff.faces import landmarks, mesh_space
from xaidiff.faces.features import FEATURES, INDEX, STAGES
from xaidiff.faces.fields import ramp
from xaidiff.faces.fitting.masks import MeanFace
from xaidiff.faces.shape import pose

# The features that CelebA has a label for, and the label. "Young" counts the other way.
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
# For each feature that is a distance on the mesh: the points around which it acts, and how far.
_REACH = {
    "mouth_corners": ([61, 291], 0.13),
    "fuller_lips": ([0, 17, 39, 269, 181, 405], 0.06),
    "open_eyes": ([159, 386, 145, 374], 0.08),
    "raised_brows": ([105, 334, 107, 336, 70, 300], 0.09),
    "frown": ([107, 336], 0.12),
    "fuller_face": ([58, 288, 136, 365], 0.2),
    "larger_nose": ([64, 294, 4], 0.09),
}
CONTROLS = ("Bangs", "Blond_Hair", "Black_Hair", "Gray_Hair")  # regressed, and then left alone
UNUSABLE = ("Eyeglasses", "Blurry", "Wearing_Hat")  # faces with these labels are left out
_SPREAD = 2.5  # standard deviations of a measured feature that make an amount of 1
_OPENING = 0.07  # the gap between the lips that makes an amount of 1, in the face's frame
_FARTHEST_TURN = 0.35  # the sine of the yaw
_RIDGE, _PROBE_RIDGE = 5.0, 20.0
# The mesh keeps close to its own idea of a face. It hardly sees how a smile lifts the corners of
# the mouth, or how age thins the lips. So these shapes borrow from the measured ones.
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
_AGE_STRENGTH = 1.5  # CelebA's "young" and "not young" overlap widely, so their means are close
_MIRROR = torch.tensor([-1, 1, 1])
_RAREST = 0.005  # the share of real faces that lies beyond each end of a feature's range


@dataclass(frozen=True)
class Survey:
    """Many faces. Each tensor has one row a face."""

    points: Tensor
    unwrapped: Tensor  # the faces in mesh space
    labels: Mapping[str, Tensor]  # CelebA's, as 0 or 1


def frontal(points: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Undo each face's pose. Returns its points as they would lie on the mean, and the pose."""
    poses = torch.stack([pose(each, mean) for each in points])
    centred = points - points[:, landmarks.RIGID].mean(1, keepdim=True)
    return centred @ poses.inverse() + mean[landmarks.RIGID].mean(0), poses


def _unexplained(values: Tensor, others: list[Tensor]) -> Tensor:
    """Return what a linear fit on the others leaves of the values."""
    design = torch.stack([torch.ones_like(values), *others], 1)
    return values - design @ torch.linalg.lstsq(design, values[:, None]).solution[:, 0]


def _measured(shapes: Tensor, smile: Tensor, masculine: Tensor) -> dict[str, Tensor]:
    """Return the features that are distances on the mesh."""

    def drop(lower: list[int], upper: list[int]) -> Tensor:
        return (shapes[:, lower, 1] - shapes[:, upper, 1]).mean(1)

    def width(left: list[int], right: list[int]) -> Tensor:
        return (shapes[:, right, 0] - shapes[:, left, 0]).mean(1)

    opening = drop([14], [13]) / _OPENING
    brows = drop([33, 263], [105, 334])
    # A smile keeps its own effect on the eyes, the lips and their corners.
    found = {
        "mouth_corners": _unexplained(drop([13, 13], [61, 291]), [smile, opening]),
        "fuller_lips": _unexplained(drop([13, 17], [0, 14]), [smile, opening]),
        "open_eyes": _unexplained(drop([145, 374], [159, 386]), [smile]),
        "raised_brows": brows,
        "frown": _unexplained(drop([107, 336], [133, 362]), [brows]),
        "fuller_face": _unexplained(width([58, 136], [288, 365]), [smile, masculine]),
        "larger_nose": _unexplained(width([64], [294]), [smile, masculine]),
    }
    scaled = {name: values / (_SPREAD * values.std()) for name, values in found.items()}
    return scaled | {"open_mouth": opening}


def _ridge(inputs: Tensor, outputs: Tensor, penalty: float) -> Tensor:
    centred = inputs - inputs.mean(0)
    gram = centred.T @ centred + penalty * torch.eye(centred.shape[1])
    return torch.linalg.solve(gram, centred.T @ outputs)


def _mirror_order(mean: Tensor) -> Tensor:
    """Return for each point the number of its twin on the other side of the face."""
    x, y, z = (mean - mean.mean(0)).unbind(1)
    level = torch.stack([x, _unexplained(y, [x]), _unexplained(z, [x])], 1)
    return torch.tensor(linear_sum_assignment(torch.cdist(level * _MIRROR, level))[1])


def _in_feature_order(rows: Tensor, names: list[str], fill: float = 0) -> Tensor:
    table = rows.new_full((len(FEATURES), *rows.shape[1:]), fill)
    table[[INDEX[name] for name in names]] = rows[: len(names)]
    return table


def _tinted_parts(on: MeanFace, names: list[str]) -> Tensor:
    """Return where each feature's tint may act. None of them touches the teeth or the eyeballs."""
    face = on.face(-0.035, 0.025) * (1 - on.mouth(0.012, 0.01)) * (1 - on.eyes(-0.012, 0.008))
    below_eyes = ramp(on.y, on.points[33, 1] + 0.1, on.points[4, 1])
    beside_lips = 1 - on.lips(0, 0.012)
    parts = {
        "lipstick": on.lips(0.012, 0.012),
        "beard": below_eyes * beside_lips,
        "moustache": on.lips(0.14, 0.04) * beside_lips,
        "thick_brows": on.brows(0.035, 0.02),
        "rosy_cheeks": below_eyes * (1 - on.lips(0.08, 0.04)),
        "open_mouth": below_eyes,
    }
    return torch.cat([face * parts.get(name, 1) for name in names])


def fit_directions(survey: Survey, mean: Tensor) -> dict[str, Tensor]:
    """Return the shapes, the tints, the probe and the range of real faces, a row a feature."""
    shapes, poses = frontal(survey.points, mean)
    yaw, pitch, _ = F.normalize(poses[:, 2], dim=1).unbind(1)
    values = {name: survey.labels[label] for name, label in LABELLED.items()}
    values["age"] = 1 - values["age"]
    values |= _measured(shapes, values["smile"], values["masculine"])
    controls = [*(survey.labels[label] for label in CONTROLS), yaw, pitch, yaw**2]
    kept, names = yaw.abs() < _FARTHEST_TURN, list(values)
    design = torch.stack([*values.values(), *controls], 1)[kept]

    on = MeanFace(mean, mesh_space.SIDE)
    face = on.inner_face()
    parts = survey.unwrapped[kept].split(256)
    tones = torch.cat([mesh_space.relative_tones(part.float(), face) for part in parts])
    moves = _ridge(design, shapes[kept].flatten(1), _RIDGE).view(-1, *mean.shape)
    tints = _ridge(design, tones.flatten(1), _RIDGE).view(-1, *tones.shape[1:])
    moves = (moves + moves[:, _mirror_order(mean)] * _MIRROR) / 2
    tints = (tints + tints.flip(3)) / 2
    # A measured distance also tells of ancestry and of the camera. So it acts only nearby, and
    # has no tint.
    for name, (centres, reach) in _REACH.items():
        distances = torch.cdist(mean[:, :2], mean[centres, :2]).amin(1, keepdim=True)
        moves[names.index(name)] *= ramp(distances, 2 * reach, reach / 2)
        tints[names.index(name)] = 0
    for name, mix in _MIXED_SHAPES.items():
        moves[names.index(name)] = sum(share * moves[names.index(n)] for n, share in mix.items())
    tints[names.index("age")] *= _AGE_STRENGTH
    moves[[row for row, name in enumerate(names) if f"{name}+" not in STAGES["warp"]]] = 0
    tints = tints * _tinted_parts(on, names + [""] * len(controls))

    summaries = mesh_space.summary(tones, face, survey.points[kept])
    probe = _ridge(summaries, design, _PROBE_RIDGE)
    standing = summaries @ probe
    ends = standing.quantile(torch.tensor([_RAREST, 1 - _RAREST]), dim=0)
    return {
        "shapes": _in_feature_order(moves, names),
        "tints": _in_feature_order(tints, names),
        "probe": _in_feature_order(probe.T, names),
        "real_lowest": _in_feature_order(ends[0], names, -torch.inf),
        "real_highest": _in_feature_order(ends[1], names, torch.inf),
    }
