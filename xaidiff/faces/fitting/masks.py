"""The masks of the face's parts, such as the lips and the cheeks, that the face renderer stores.

The renderer draws edits, such as lipstick or a beard, on a photo, and confines each to a part of
the face. `MeanFace` draws the masks on the average of many faces, in *mesh space*: coordinates that
run from -1 to 1 over that face, with y down. `scripts/fit_face_model.py` stores the result.

`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
"""

from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.face import PartMasks
from xaidiff.faces.fields import smoothstep
from xaidiff.faces.mean_face import MeanFace

# Outlines, as the indices of landmarks.
_NOSTRILS = [49, 64, 98, 97, 2, 326, 327, 294, 279, 4]
# From under the eyes, around the nose and down to the chin: where a smile leaves its folds.
_CHEEKS = [116, 118, 100, 198, 420, 329, 347, 345, 376, 416, 364, 378, 152, 149, 135, 192, 147]


def part_masks(mean: Tensor) -> PartMasks:
    """Return the masks that the renderer stores, for the mean face with these landmarks."""
    face = MeanFace(mean)
    inner_face = face.inner_face()
    nostrils = face.polygon(_NOSTRILS, grow=0.015, sigma=0.012)
    off_lips_and_nostrils = (1 - face.lips(grow=0.005, sigma=0.012)) * (1 - nostrils)
    off_eyes = 1 - face.eyes(grow=0.025, sigma=0.015)
    off_brows = 1 - face.brows(grow=0.025, sigma=0.015)
    from_eye_level = (face.y - face.points[landmarks.LEFT_EYE_OUTER_CORNER, 1]).abs()
    return PartMasks(
        face=face.whole(grow=0, sigma=0.015),
        inner_face=inner_face,
        skin=inner_face * off_lips_and_nostrils * (off_eyes * off_brows),
        lips=face.lips(grow=0.002, sigma=0.01) * (1 - face.mouth(grow=0, sigma=0.004)),
        brows=face.brows(grow=0, sigma=0.01),
        cheeks=face.polygon(_CHEEKS, grow=-0.01, sigma=0.03) * off_lips_and_nostrils,
        jaw=face.whole(grow=0.16, sigma=0.04) * face.below_eyes(),  # where a beard can be
        # Where eyeglasses can be.
        eye_band=smoothstep(from_eye_level, 0.55, 0.42) * smoothstep(face.x.abs(), 1, 0.92),
    )
