"""Naming the part of the face on which a region lies, such as "the eyes" or "the hair".

An audit finds regions of the images that a classifier relies on. This module says what such a
region is, if the images show faces. Each pixel of a head is given to the hair, or to the part whose
landmark (one of the 468 points of MediaPipe's face mesh) is nearest. Two things are measured:

- A part's *share* is how much of the region lies on the part.
- Its *coverage* is how much of the part lies in the region.

A part is named only if both are large in most of the images. A watermark on the hair has a large
share but a small coverage, and a logo that wanders covers no part in most of the images.

Lengths are in the *face frame*, which runs from -1 to 1 across the face detector's square.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import apply_affine, make_canvas, to_face_frame
from xaidiff.faces.fields import sample
from xaidiff.faces.mesh import WIDE_SPAN
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.faces.words import join_phrases
from xaidiff.images.face_detector import find_faces
from xaidiff.images.pixels import to_image
from xaidiff.images.region import Region
from xaidiff.images.resizing import resize_antialiased


@dataclass(frozen=True)
class FacePartsConfig:
    """When a region gets the name of a part."""

    # The most images that are looked at.
    max_images: int = 12
    # The images are not of faces once those without a face outnumber the others by this many.
    max_faceless_lead: int = 3
    # Pixels are given to the parts on a grid with this many a side.
    grid_side: int = 64
    # A pixel is not on the face if it is further than this from every landmark.
    reach: float = 0.1
    # A part counts as covered if its coverage is at least `min_coverage` in this share of the
    # images.
    usual_images: float = 0.7
    min_coverage: float = 0.55
    # If some part is covered, a part with this coverage is named with it. A band across the eyes,
    # for example, also holds the upper half of the nose.
    min_partial_coverage: float = 0.35
    # In the median image, at least this share of the region must lie on the face. The hair counts
    # too if it is covered.
    min_head_share: float = 0.7
    # And at least this share must lie on the wholly or partly covered parts.
    min_covered_share: float = 0.4
    # Such a part is named if its median share is at least this.
    min_share: float = 0.1
    # With this many of the face's seven parts covered, the region is the whole face.
    whole_face_parts: int = 5


FACE_PARTS = FacePartsConfig()

_LIPS = landmarks.UPPER_LIP_TOP + landmarks.LOWER_LIP_BOTTOM + landmarks.LOWER_LIP_TOP
# Each part's landmarks. One eye or one eyebrow is enough, so these have a list for each side.
_PART_LANDMARKS = {
    "forehead": [[10, 151, 108, 337, 109, 338, 67, 297, 69, 299]],
    "eyes": [landmarks.LEFT_EYE, landmarks.RIGHT_EYE],
    "eyebrows": [landmarks.LEFT_BROW, landmarks.RIGHT_BROW],
    "nose": [[197, 195, 5, 4, 1, 2, 49, 279, 64, 294, 198, 420]],
    "cheeks": [[50, 101, 205, 187, 123, 147, 207, 192, 280, 330, 425, 411, 352, 376, 427, 416]],
    "mouth": [_LIPS],
    "chin": [[152, 175, 199, 148, 377, 176, 400, 208, 428, 170, 395]],
}
_PARTS = (*_PART_LANDMARKS, "hair")


class _Overlap(NamedTuple):
    """How a region and a head overlap. Each tensor has an entry for each of `_PARTS`."""

    shares: Tensor
    coverages: Tensor


def _measure_overlap(image: Tensor, mask: Tensor) -> _Overlap | None:
    """Compare a (1, height, width) mask with the image's largest face, if it has one."""
    photo = to_image(image).convert("RGB")
    faces = find_faces(photo)
    renderer = FaceRenderer.from_photo(photo, faces[0]) if faces else None
    if renderer is None or not renderer.has_mesh:
        return None
    region = resize_antialiased(mask[None], (FACE_PARTS.grid_side,) * 2)
    to_frame = to_face_frame(Region.whole(photo), faces[0])
    canvas = make_canvas(region, to_frame, photo_pixel=torch.zeros(()), free=region)
    hair = sample(renderer.surroundings.hair_cover, canvas.places, WIDE_SPAN).flatten()
    points = renderer.face.points[:, :2]
    at_points = sample(
        region, apply_affine(points, canvas.to_picture)[None, None], span=1
    ).flatten()

    distances = torch.cdist(canvas.places.view(-1, 2), points)
    part_distances = []
    coverages = []
    for sides in _PART_LANDMARKS.values():
        part_distances.append(distances[:, [index for side in sides for index in side]].amin(1))
        coverages.append(max(at_points[side].mean() for side in sides))
    nearest = torch.stack(part_distances).argmin(0)

    weights = region.flatten()
    on_face = weights * (1 - hair) * (distances.amin(1) < FACE_PARTS.reach)
    on_hair = (weights * hair).sum()
    areas = [*nearest.bincount(on_face, minlength=len(_PART_LANDMARKS)), on_hair]
    coverages.append(on_hair / hair.sum().clamp(min=1))
    return _Overlap(torch.stack(areas) / weights.sum(), torch.stack(coverages))


def _usually(holds: Tensor) -> Tensor:
    """Given booleans of shape (images, parts), return for each part whether most are true."""
    return holds.float().mean(0) >= FACE_PARTS.usual_images


@torch.no_grad()
def name_face_part(images: Tensor, masks: Tensor) -> str | None:
    """Return the part of the face on which a region lies, such as "the eyes and eyebrows".

    Args:
        images: (images, channels, height, width), from -1 to 1. They need not be aligned.
        masks: (images, 1, height, width), from 0 to 1: the region in each image.

    Returns:
        The name, or None if the images are not of faces, or the region is no part of them.
    """
    rows = masks.flatten(1).any(1).nonzero().flatten()[: FACE_PARTS.max_images]
    overlaps: list[_Overlap] = []
    faceless = 0
    for row in rows.tolist():
        overlap = _measure_overlap(images[row].cpu(), masks[row].float().cpu())
        if overlap is None:
            faceless += 1
        else:
            overlaps.append(overlap)
        if faceless - len(overlaps) == FACE_PARTS.max_faceless_lead:
            break
    if len(overlaps) <= faceless:
        return None

    shares = torch.stack([overlap.shares for overlap in overlaps])
    coverages = torch.stack([overlap.coverages for overlap in overlaps])
    is_covered = _usually(coverages >= FACE_PARTS.min_coverage)
    is_partly_covered = _usually(coverages >= FACE_PARTS.min_partial_coverage)
    covers_hair = is_covered[-1]
    head_shares = shares[:, :-1].sum(1) + covers_hair * shares[:, -1]
    if head_shares.median() < FACE_PARTS.min_head_share:
        return None
    if shares[:, is_partly_covered].sum(1).median() < FACE_PARTS.min_covered_share:
        return None
    if is_covered[:-1].sum() >= FACE_PARTS.whole_face_parts:
        return "the face and hair" if covers_hair else "the whole face"
    is_named = is_partly_covered & (shares.median(0).values >= FACE_PARTS.min_share)
    if not (is_named & is_covered).any():
        return None
    names = [part for part, named in zip(_PARTS, is_named, strict=True) if named]
    return f"the {join_phrases(names)}"
