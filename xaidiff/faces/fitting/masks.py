"""The parts of the mean face, as soft masks in mesh space."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.fields import grid, ramp
from xaidiff.faces.mesh_space import from_mean_frame
from xaidiff.images.blur import blur

SIDE = 256
_OVERSAMPLING = 4
_LIPS = landmarks.UPPER_LIP_TOP + landmarks.LOWER_LIP_BOTTOM[::-1]
_MOUTH = landmarks.UPPER_LIP_BOTTOM + landmarks.LOWER_LIP_TOP[::-1]
# From under the eyes, around the nose and down to the chin: where a smile leaves its folds.
_CHEEKS = [116, 118, 100, 198, 420, 329, 347, 345, 376, 416, 364, 378, 152, 149, 135, 192, 147]


class MeanFace:
    """Draws masks from the mean face's points. Lengths are in mesh space."""

    def __init__(self, mean: Tensor, side: int = SIDE) -> None:
        self.points, self.side = from_mean_frame(mean[:, :2]), side
        self.x, self.y = grid(side, 1)[None].unbind(-1)

    def soft(self, mask: Tensor, width: float) -> Tensor:
        return blur(mask, width * self.side / 2)

    def polygon(self, corners: Sequence[int], grown: float = 0, softness: float = 0.008) -> Tensor:
        """Fill the polygon through some points. A negative `grown` moves its edge inward."""
        side = self.side * _OVERSAMPLING
        outline = [tuple(each) for each in ((self.points[list(corners)] + 1) * side / 2).tolist()]
        picture = Image.new("L", (side, side))
        draw = ImageDraw.Draw(picture)
        draw.polygon(outline, fill=255)
        if grown:
            width = round(abs(grown) * side)
            draw.line(outline + outline[:2], 255 * (grown > 0), width, joint="curve")
        mask = torch.tensor(np.array(picture.reduce(_OVERSAMPLING)) / 255, dtype=torch.float32)
        return self.soft(mask[None, None], softness)

    def pair(self, left: Sequence[int], right: Sequence[int], grown: float, soft: float) -> Tensor:
        return self.polygon(left, grown, soft) + self.polygon(right, grown, soft)

    def eyes(self, grown: float, softness: float) -> Tensor:
        return self.pair(landmarks.LEFT_EYE, landmarks.RIGHT_EYE, grown, softness).clamp(max=1)

    def brows(self, grown: float, softness: float) -> Tensor:
        return self.pair(landmarks.LEFT_BROW, landmarks.RIGHT_BROW, grown, softness).clamp(max=1)

    def lips(self, grown: float, softness: float) -> Tensor:
        return self.polygon(_LIPS, grown, softness)

    def face(self, grown: float, softness: float) -> Tensor:
        return self.polygon(landmarks.OUTLINE, grown, softness)

    def inner_face(self) -> Tensor:
        return self.face(-0.06, 0.03)

    def mouth(self, grown: float, softness: float) -> Tensor:
        return self.polygon(_MOUTH, grown, softness)

    def nostrils(self) -> Tensor:
        return self.polygon([49, 64, 98, 97, 2, 326, 327, 294, 279, 4], 0.015, 0.012)


def part_masks(mean: Tensor) -> dict[str, Tensor]:
    """Return the masks that the renderer needs, by name."""
    on = MeanFace(mean)
    face, inner_face = on.face(0, 0.015), on.inner_face()
    beside_lips = (1 - on.lips(0.005, 0.012)) * (1 - on.nostrils())
    beside_eyes = (1 - on.eyes(0.025, 0.015)) * (1 - on.brows(0.025, 0.015))
    eye_level, nose_level = on.points[33, 1], on.points[4, 1]
    return {
        "face": face,
        "inner_face": inner_face,
        "skin": inner_face * beside_lips * beside_eyes,
        "lips": on.lips(0.002, 0.01) * (1 - on.mouth(0, 0.004)),
        "brows": on.brows(0, 0.01),
        "cheeks": on.polygon(_CHEEKS, -0.01, 0.03) * beside_lips,
        "jaw": on.face(0.16, 0.04) * ramp(on.y, eye_level + 0.1, nose_level),
        "eye_band": ramp((on.y - eye_level).abs(), 0.55, 0.42) * ramp(on.x.abs(), 1, 0.92),
    }
