"""Finding the faces in a photo, so that they can be cropped as a face classifier expects.

`framing.py` calls `find_faces`. The face classifiers and generative networks that ship with xaidiff
were trained on a fixed crop of the CelebA data set, in which the eyes and the mouth always lie in
about the same place. So a face is reported not as a bounding box, but as its *crop*: the rotated
square that puts its eyes and mouth there.

The detector network, BlazeFace, sees only 128x128 pixels and finds only large faces. Therefore:

1. It is run on square *windows* of the photo: the whole, then windows of half the side, and so on.
2. Each candidate is detected again in an upright close-up, which gives a better crop and score.
3. Candidates with a low score, and duplicates, are dropped.

A point is a complex number x + iy, with y downward, so a multiplication rotates and scales it.
A `Region` is a rotated rectangle in the photo's pixels. Its `right` is the vector along its top
side, and `point(0.5 + 0.5j)` is its centre. The network gives 8 points for a face, as fractions of
the window: the centre and the size of its box, the eyes, the nose, the mouth and the ears.

`cut_region` cuts a region out as an upright image, and `SIZE` is the side of the network's input.
`shipped_path` finds a folder that comes with xaidiff.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.blazeface import BOX_CENTRE, BOX_SIZE, SIZE, BlazeFace
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region, cut_region
from xaidiff.io.files import shipped_path

WEIGHTS = shipped_path("checkpoints") / "face-detector" / "blazeface.safetensors"

# The indices of the two eyes and the mouth among the network's points.
LANDMARKS = [2, 3, 5]
# Where the detector puts those three in the training crop, as fractions of its side. These are
# means over CelebA's validation split.
TEMPLATE = torch.tensor([0.3677 + 0.493j, 0.6323 + 0.493j, 0.5 + 0.788j])


@dataclass(frozen=True)
class DetectorConfig:
    """The search's thresholds and sizes. A score is the network's probability of a face."""

    # The score from which a detection in a window is a candidate.
    candidate_score: float = 0.35
    # The score that a candidate needs in its close-up to count as a face.
    confirmed_score: float = 0.7
    # The side of the close-up, as a multiple of the crop's side.
    refine_scale: float = 1.2
    # How often a close-up is cut and the crop is fitted again.
    refine_passes: int = 2
    # Below this score, a face may be upside down. In a test on 60 faces, upright ones scored at
    # least 0.85, and upside-down ones at most 0.79.
    upright_score: float = 0.83
    # The most faces that are reported.
    max_faces: int = 60
    # The number of *levels* that are normally searched. A level is one size of window, and each
    # level's windows are half as wide as those of the level before.
    usual_levels: int = 3
    # The most levels that are searched, if the usual ones find no face, or find a small one.
    max_levels: int = 5
    # The smallest window of those extra levels, in pixels. Faces down to 100 pixels are found in
    # it.
    finest_window: int = 400
    # Windows are cut from a copy of the photo that is reduced to this longer side, in pixels,
    # unless they would then be smaller than the network's input.
    search_side: int = 1024
    # The smallest window of any level, in pixels. A face in a smaller window has too few pixels for
    # the face classifiers.
    smallest_window: int = 100
    # The smallest face that the network finds, as a fraction of its window's side.
    smallest_face_share: float = 0.25
    # The largest step between neighbouring windows, as a fraction of their side.
    window_stride: float = 0.7
    # The windows that the network gets at a time.
    batch_size: int = 8
    # The network makes a prediction at each of many fixed places, its *anchors*. Two predictions
    # are of the same face if their boxes' centres are within this fraction of the box's width.
    same_anchor_distance: float = 0.3
    # Two crops show the same face if their middles are within this fraction of the larger crop's
    # side.
    same_face_distance: float = 0.25
    # How far from a close-up's centre its face may lie, as a fraction of its side.
    max_off_centre: float = 0.25
    # A candidate whose crop has a side below this, in pixels, is rejected.
    smallest_crop: int = 8


DETECTOR = DetectorConfig()

# Places in a crop, as fractions of its side: where two crops are compared, where the close-up is
# centred, and where the crop is centred when it is tried upside down.
_FACE_MIDDLE = 0.5 + 0.6j
_CLOSE_UP_CENTRE = 0.5 + 0.55j
_TURNED_CENTRE = 0.5 + 0.7j


class _Detection(NamedTuple):
    """A possible face in the photo."""

    score: float
    crop: Region


class _WindowFace(NamedTuple):
    """A possible face in one window."""

    score: float
    points: Tensor  # the network's 8 points, as fractions of the window


def find_faces(photo: Image.Image, smallest: float = 0) -> list[Region]:
    """Return the crop of each face in an RGB photo, largest first.

    Args:
        photo: The photo, of any size.
        smallest: Faces of fewer pixels across may be missed, which makes the search quicker.
    """
    refined = [_refine_either_way_up(photo, crop) for crop in _find_candidates(photo, smallest)]
    confirmed = [face for face in refined if face.score >= DETECTOR.confirmed_score]
    crops = _drop_duplicates(confirmed)[: DETECTOR.max_faces]
    return sorted(crops, key=lambda crop: -abs(crop.right))


@functools.cache
def load_detector() -> BlazeFace:
    """Return the network with its weights, which are read once."""
    # Building a network draws random weights, which must not disturb the caller's random state.
    with torch.random.fork_rng(devices=[]):
        network = BlazeFace()
    try:
        network.load_state_dict(load_file(WEIGHTS))
    except (SafetensorError, OSError, RuntimeError) as error:
        raise InputError(f"The checkpoint {WEIGHTS} is damaged or missing.") from error
    return network.eval().requires_grad_(False)


def _detect(views: list[Image.Image]) -> Iterator[list[_WindowFace]]:
    """Yield the faces in each of these 128x128 images, with the best score first."""
    for start in range(0, len(views), DETECTOR.batch_size):
        batch = [to_tensor(view) for view in views[start : start + DETECTOR.batch_size]]
        batch_scores, batch_points = load_detector()(torch.stack(batch))
        for scores, points in zip(batch_scores, batch_points, strict=True):
            yield _merge_anchors(scores, points)


def _merge_anchors(scores: Tensor, points: Tensor) -> list[_WindowFace]:
    """Merge the anchors' predictions of the same face: a weighted non-maximum suppression.

    A face gets the best score among its anchors, and the mean of their points, weighted by their
    scores.
    """
    is_candidate = scores > DETECTOR.candidate_score
    scores = scores[is_candidate]
    points = points[is_candidate]
    faces = []
    while len(scores):
        best = points[scores.argmax()]
        distances = (points[:, BOX_CENTRE] - best[BOX_CENTRE]).abs()
        is_same = distances <= DETECTOR.same_anchor_distance * best[BOX_SIZE].real.abs()
        mean_points = (scores[is_same, None] * points[is_same]).sum(0) / scores[is_same].sum()
        faces.append(_WindowFace(float(scores.max()), mean_points))
        scores = scores[~is_same]
        points = points[~is_same]
    return faces


def _fit_crop(landmarks: Tensor, window: Region) -> Region:
    """Return the crop in which `TEMPLATE` best matches the eyes and mouth seen in a window."""
    # Least squares for landmarks ≈ corner + side * TEMPLATE, with t = TEMPLATE - mean(TEMPLATE):
    #     side = sum(conj(t) * landmarks) / sum(|t|²)
    #     corner = mean(landmarks) - side * mean(TEMPLATE)
    centred = TEMPLATE - TEMPLATE.mean()
    side = complex((centred.conj() * landmarks).sum() / centred.abs().square().sum())
    corner = complex(landmarks.mean() - side * TEMPLATE.mean())
    right = side * window.right
    return Region(window.point(corner), right, down=right * 1j)


def _find_candidates(photo: Image.Image, smallest: float) -> list[Region]:
    """Return the crops of possible faces, from a search in ever smaller windows."""

    @functools.cache
    def reduced_photo(longer_side: int) -> Image.Image:
        scale = min(1.0, longer_side / max(photo.size))
        size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
        return photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)

    smallest_window = max(DETECTOR.smallest_window, smallest / DETECTOR.smallest_face_share)
    detections: list[_Detection] = []
    for level in range(DETECTOR.max_levels):
        window_side = max(photo.size) / 2**level
        if level > 0 and window_side < smallest_window:
            break
        if level >= DETECTOR.usual_levels and not _needs_extra_level(detections, window_side):
            break
        reduced = reduced_photo(max(DETECTOR.search_side, SIZE * 2**level))
        detections += _search_windows(photo, reduced, window_side)
    return _drop_duplicates(detections)[: 2 * DETECTOR.max_faces]


def _needs_extra_level(detections: list[_Detection], window_side: float) -> bool:
    """Whether to search a level beyond the usual ones, which is slow.

    It is searched only if no face with a high score has been found so far, or if one is small.
    """
    if window_side < DETECTOR.finest_window:
        return False
    sides = [abs(crop.right) for score, crop in detections if score >= DETECTOR.confirmed_score]
    return min(sides, default=0) <= window_side / 2


def _search_windows(photo: Image.Image, reduced: Image.Image, side: float) -> list[_Detection]:
    """Detect faces in overlapping windows of this side, which cover the photo.

    The pixels come from `reduced`, a smaller copy. `side` and the results are in the full photo's
    pixels.
    """
    xs = _window_centres(photo.width, side)
    ys = _window_centres(photo.height, side)
    windows = [Region.square(complex(x, y), side) for y in ys for x in xs]

    scale = max(reduced.size) / max(photo.size)
    views = []
    for window in windows:
        start = window.corner * scale
        end = window.point(1 + 1j) * scale
        box = (round(start.real), round(start.imag), round(end.real), round(end.imag))
        views.append(reduced.crop(box).resize((SIZE, SIZE), Image.Resampling.BILINEAR))

    detections = []
    for window, faces in zip(windows, _detect(views), strict=True):
        for face in faces:
            detections.append(_Detection(face.score, _fit_crop(face.points[LANDMARKS], window)))
    return detections


def _window_centres(length: int, side: float) -> list[float]:
    """Return the centres of evenly spaced windows that cover a line of `length` pixels."""
    gaps = math.ceil((length - side) / (DETECTOR.window_stride * side))
    if gaps < 1:
        return [length / 2]
    return [side / 2 + (length - side) * index / gaps for index in range(gaps + 1)]


def _drop_duplicates(detections: list[_Detection]) -> list[Region]:
    """Return the best-scored crop of each face, with the best first."""
    crops: list[Region] = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        if all(_are_different_faces(detection.crop, crop) for crop in crops):
            crops.append(detection.crop)
    return crops


def _are_different_faces(first: Region, second: Region) -> bool:
    distance = abs(first.point(_FACE_MIDDLE) - second.point(_FACE_MIDDLE))
    return distance > DETECTOR.same_face_distance * max(abs(first.right), abs(second.right))


def _refine_either_way_up(photo: Image.Image, crop: Region) -> _Detection:
    """Refine a candidate. If its score is doubtful, also try it turned by 180°.

    The network takes a face that is upside down for an upright one, but with a lower score.
    """
    detection = _refine(photo, crop)
    if not 0 < detection.score < DETECTOR.upright_score:
        return detection
    turned_crop = Region.square(detection.crop.point(_TURNED_CENTRE), -detection.crop.right)
    turned = _refine(photo, turned_crop)
    return turned if turned.score > DETECTOR.upright_score else detection


def _refine(photo: Image.Image, crop: Region) -> _Detection:
    """Detect a candidate again in an upright close-up, where the network is most exact.

    The detections in the close-up and in its horizontal flip are averaged. The score is 0 if
    neither shows a face.
    """
    score = 0.0
    for _ in range(DETECTOR.refine_passes):
        if abs(crop.right) < DETECTOR.smallest_crop:
            return _Detection(0.0, crop)
        window = Region.square(crop.point(_CLOSE_UP_CENTRE), crop.right * DETECTOR.refine_scale)
        view = cut_region(photo, window, SIZE)
        face, flipped_face = map(_central_face, _detect([view, ImageOps.mirror(view)]))

        scores = []
        landmarks = []
        if face is not None:
            scores.append(face.score)
            landmarks.append(face.points[LANDMARKS])
        if flipped_face is not None:
            scores.append(flipped_face.score)
            # Flipping back takes x + iy to (1 - x) + iy, and swaps the eyes.
            landmarks.append(1 - flipped_face.points[LANDMARKS].conj()[[1, 0, 2]])
        if not scores:
            return _Detection(0.0, crop)

        score = sum(scores) / 2  # a view with no face counts as 0
        crop = _fit_crop(torch.stack(landmarks).mean(0), window)
    return _Detection(score, crop)


def _central_face(faces: list[_WindowFace]) -> _WindowFace | None:
    """Return the first face near the window's centre. The others belong to people beside it."""
    for face in faces:
        if abs(face.points[BOX_CENTRE] - (0.5 + 0.5j)) < DETECTOR.max_off_centre:
            return face
    return None
