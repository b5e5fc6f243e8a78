"""Drawing soft masks of the parts of the mean face, such as its lips and its cheeks.

The *mean face* is the average of the landmarks of many faces from the CelebA data set.

The face renderer draws edits, such as lipstick or a beard, on a photo. It confines each change to a
part of the face. It stores the parts' masks once, in *mesh space*: coordinates that run from -1 to
1 over the mean face seen from the front, with y down, like the UV map of a 3D model. At run time it
warps them onto the face in a photo.

A mask is a polygon through some of the mean face's 468 landmarks (those of MediaPipe's face mesh),
which is grown or shrunk and then blurred. It has the shape (1, 1, side, side), with values from 0
to 1. All lengths are in mesh space.

`xaidiff.faces.fitting` uses `MeanFace` to make the stored masks, and to confine the textures, such
as a beard's, and the colour changes. `skin_tone` uses it to spare the eyes and the teeth.

`smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b.
"""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.fields import pixel_grid, smoothstep, split_xy
from xaidiff.faces.mesh_space import from_mean_frame
from xaidiff.images.blur import blur

SIDE = 256  # the side of a stored mask, in pixels
_OVERSAMPLING = 4  # a polygon is drawn this many times larger and then reduced, to antialias it
# Outlines, as the indices of landmarks.
_LIPS = landmarks.UPPER_LIP_TOP + landmarks.LOWER_LIP_BOTTOM[::-1]
_MOUTH = landmarks.UPPER_LIP_BOTTOM + landmarks.LOWER_LIP_TOP[::-1]


class MeanFace:
    """The mean face in mesh space, with a method that draws the mask of each of its parts.

    In each method, `grow` moves the part's edge outward, or inward if it is negative, and `sigma`
    is the standard deviation of the blur.

    Attributes:
        points: (468, 2): the landmarks.
        side: The side of a mask, in pixels.
        x: The x of each pixel, in the shape of a mask.
        y: The y of each pixel.
    """

    def __init__(self, mean: Tensor, side: int = SIDE) -> None:
        """`mean` is the mean face's landmarks (468, 3), where -1..1 spans the face's crop."""
        self.points = from_mean_frame(mean[:, :2])  # shifted and scaled into mesh space
        self.side = side
        self.x, self.y = split_xy(pixel_grid(side, span=1))

    def polygon(self, corners: Sequence[int], grow: float, sigma: float) -> Tensor:
        """Return the mask of the polygon through the landmarks with these indices."""
        side = self.side * _OVERSAMPLING
        in_pixels = (self.points[list(corners)] + 1) * side / 2
        outline = [tuple(point) for point in in_pixels.tolist()]
        image = Image.new("L", (side, side))
        draw = ImageDraw.Draw(image)
        draw.polygon(outline, fill=255)
        if grow:
            # A thick white line along the edge grows the polygon, and a black one shrinks it.
            colour = 255 if grow > 0 else 0
            draw.line(outline + outline[:2], colour, width=round(abs(grow) * side), joint="curve")
        mask = torch.tensor(np.array(image.reduce(_OVERSAMPLING)) / 255, dtype=torch.float32)
        return blur(mask[None, None], sigma * self.side / 2)

    def _pair(self, left: Sequence[int], right: Sequence[int], grow: float, sigma: float) -> Tensor:
        return (self.polygon(left, grow, sigma) + self.polygon(right, grow, sigma)).clamp(max=1)

    def eyes(self, grow: float, sigma: float) -> Tensor:
        """Return the mask of both eyes."""
        return self._pair(landmarks.LEFT_EYE, landmarks.RIGHT_EYE, grow, sigma)

    def brows(self, grow: float, sigma: float) -> Tensor:
        """Return the mask of both eyebrows."""
        return self._pair(landmarks.LEFT_BROW, landmarks.RIGHT_BROW, grow, sigma)

    def lips(self, grow: float, sigma: float) -> Tensor:
        """Return the mask of the lips, with the opening between them."""
        return self.polygon(_LIPS, grow, sigma)

    def mouth(self, grow: float, sigma: float) -> Tensor:
        """Return the mask of the opening between the lips."""
        return self.polygon(_MOUTH, grow, sigma)

    def whole(self, grow: float, sigma: float) -> Tensor:
        """Return the mask of the whole face."""
        return self.polygon(landmarks.OUTLINE, grow, sigma)

    def inner_face(self) -> Tensor:
        """Return the mask of the face without its rim, where the landmarks are least exact."""
        return self.whole(grow=-0.06, sigma=0.03)

    def below_eyes(self) -> Tensor:
        """Return a mask that rises from 0 just under the eyes to 1 at the tip of the nose."""
        eye_level = self.points[landmarks.LEFT_EYE_OUTER_CORNER, 1]
        return smoothstep(self.y, eye_level + 0.1, self.points[landmarks.NOSE_TIP, 1])
