"""Finding the faces in a photo, each as the square that CelebA's crop would cover."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.blazeface import SIZE, BlazeFace
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region, cut
from xaidiff.io.files import shipped

WEIGHTS = shipped("checkpoints") / "face-detector" / "blazeface.safetensors"

# Where the detector puts the eyes and the mouth in the training crop: means over CelebA val.
LANDMARKS = [2, 3, 5]
TEMPLATE = torch.tensor([0.3677 + 0.493j, 0.6323 + 0.493j, 0.5 + 0.788j])


@dataclass(frozen=True)
class DetectorConfig:
    # the detector's scores in a first look, and in a close one
    candidate_score: float = 0.35
    confirmed_score: float = 0.7
    # times the crop's side
    refine_scale: float = 1.2
    refine_passes: int = 2
    # of 60 faces, upright ones scored from 0.85 and turned ones up to 0.79
    upright_score: float = 0.83
    max_faces: int = 60
    # of windows, each half as wide as the last
    usual_levels: int = 3
    max_levels: int = 5
    # pixels; in a window of this side, a face of 100 pixels is found
    finest_window: int = 400
    search_side: int = 1024
    # pixels; a face in a smaller window has too few for the models
    smallest_window: int = 100


DETECTOR = DetectorConfig()


@functools.cache
def _detector() -> BlazeFace:
    with torch.random.fork_rng(devices=[]):
        network = BlazeFace()
    try:
        network.load_state_dict(load_file(WEIGHTS))
    except (SafetensorError, OSError, RuntimeError) as error:
        raise InputError(f"The checkpoint {WEIGHTS} is damaged or missing.") from error
    return network.eval().requires_grad_(False)


def _detect(images: list[Image.Image]) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(images), 8):
        batch = torch.stack([to_tensor(image) for image in images[start : start + 8]])
        yield from zip(*_detector()(batch), strict=True)


def _groups(scores: Tensor, points: Tensor) -> Iterator[tuple[float, Tensor]]:
    """Merge the anchors that see one face into their weighted mean, best face first."""
    scores, points = (
        scores[scores > DETECTOR.candidate_score],
        points[scores > DETECTOR.candidate_score],
    )
    while len(scores):
        best = points[scores.argmax()]
        same = (points[:, 0] - best[0]).abs() <= 0.3 * best[1].real.abs()
        yield float(scores.max()), (scores[same, None] * points[same]).sum(0) / scores[same].sum()
        scores, points = scores[~same], points[~same]


def _crop_for(landmarks: Tensor, window: Region) -> Region:
    """The least-squares similarity that takes the template to landmarks seen in a window."""
    centred = TEMPLATE - TEMPLATE.mean()
    side = complex((centred.conj() * landmarks).sum() / centred.abs().square().sum())
    corner = complex(landmarks.mean() - side * TEMPLATE.mean())
    return Region(window.point(corner), side * window.right, side * window.right * 1j)


def _windows(photo: Image.Image, side: float) -> list[Region]:
    """Overlapping squares of this side that cover the photo."""
    xs, ys = (_centres(length, side) for length in photo.size)
    return [Region.square(complex(x, y), side) for y in ys for x in xs]


def _centres(length: int, side: float) -> list[float]:
    gaps = math.ceil((length - side) / (0.7 * side))
    if gaps < 1:
        return [length / 2]
    return [side / 2 + (length - side) * index / gaps for index in range(gaps + 1)]


def _seen_in(photo: Image.Image, small: Image.Image, side: float) -> list[tuple[float, Region]]:
    """What the detector sees in windows of this side, cut from a smaller copy of the photo."""
    windows, scale, views = _windows(photo, side), max(small.size) / max(photo.size), []
    for window in windows:
        near, far = window.corner * scale, window.point(1 + 1j) * scale
        box = (round(near.real), round(near.imag), round(far.real), round(far.imag))
        views.append(small.crop(box).resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return [
        (score, _crop_for(points[LANDMARKS], window))
        for window, anchors in zip(windows, _detect(views), strict=True)
        for score, points in _groups(*anchors)
    ]


def _candidates(photo: Image.Image, smallest: float) -> list[Region]:
    """Search the whole photo, then its halves, its quarters and so on: faces must be large."""

    @functools.cache
    def copy_of(side: int) -> Image.Image:
        scale = min(1.0, side / max(photo.size))
        size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
        return photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)

    found: list[tuple[float, Region]] = []
    for level in range(DETECTOR.max_levels):
        side = max(photo.size) / 2**level
        if level and side < max(DETECTOR.smallest_window, 4 * smallest):
            break
        # The finest levels are slow. They are for photos with no face so far, or with small ones.
        sizes = [abs(region.right) for score, region in found if score >= DETECTOR.confirmed_score]
        if level >= DETECTOR.usual_levels and (
            side < DETECTOR.finest_window or min(sizes, default=0) > side / 2
        ):
            break
        found += _seen_in(photo, copy_of(max(DETECTOR.search_side, SIZE * 2**level)), side)
    return _distinct(found)[: 2 * DETECTOR.max_faces]


def _distinct(found: list[tuple[float, Region]]) -> list[Region]:
    """The best-scored region of each face."""
    kept: list[Region] = []
    for _, region in sorted(found, key=lambda pair: -pair[0]):
        if all(
            abs(region.point(0.5 + 0.6j) - other.point(0.5 + 0.6j))
            > 0.25 * max(abs(region.right), abs(other.right))
            for other in kept
        ):
            kept.append(region)
    return kept


def _look_closely(photo: Image.Image, crop: Region) -> tuple[float, Region]:
    """Detect again on the upright face and its mirror image, where the detector is most exact."""
    score = 0.0
    for _ in range(DETECTOR.refine_passes):
        if abs(crop.right) < 8:
            return 0.0, crop
        window = Region.square(crop.point(0.5 + 0.55j), crop.right * DETECTOR.refine_scale)
        view = cut(photo, window, SIZE)
        seen = []
        for mirrored, anchors in enumerate(_detect([view, ImageOps.mirror(view)])):
            central = (g for g in _groups(*anchors) if abs(g[1][0] - (0.5 + 0.5j)) < 0.25)
            if (group := next(central, None)) is not None:
                landmarks = group[1][LANDMARKS]
                seen.append((group[0], 1 - landmarks.conj()[[1, 0, 2]] if mirrored else landmarks))
        if not seen:
            return 0.0, crop
        score = sum(value for value, _ in seen) / 2
        crop = _crop_for(torch.stack([landmarks for _, landmarks in seen]).mean(0), window)
    return score, crop


def _confirmed(photo: Image.Image, crop: Region) -> tuple[float, Region]:
    """The detector takes a face that is upside down for an upright one, but with less certainty."""
    look = score, region = _look_closely(photo, crop)
    if not 0 < score < DETECTOR.upright_score:
        return look
    turned = _look_closely(photo, Region.square(region.point(0.5 + 0.7j), -region.right))
    return turned if turned[0] > DETECTOR.upright_score else look


def find_faces(photo: Image.Image, smallest: float = 0) -> list[Region]:
    """The faces in an RGB photo, largest first. Those under `smallest` pixels may be missed."""
    looks = [_confirmed(photo, crop) for crop in _candidates(photo, smallest)]
    faces = _distinct([look for look in looks if look[0] >= DETECTOR.confirmed_score])[
        : DETECTOR.max_faces
    ]
    return sorted(faces, key=lambda region: -abs(region.right))
