"""Connecting the face renderer to a user's photo: finding the face, cropping it, and drawing on it.

The renderer (`FaceRenderer`) draws an `Edit` (named changes such as a smile) on any picture of a
face, by recolouring and then warping the picture. A classifier sees only its *input*, a small crop
of the photo. A `Framed` holds the `photo`, that input (`image`), and where the input lies in the
photo (`region`). This module has four jobs:

- `find_input_face` finds the face that the classifier looks at.
- `crop_face` takes from the photo all that is needed to draw edits on the input.
- `make_edit_mask` turns a user's mask of where the input may change into an `EditMask`.
- `draw_on_photo` draws an edit on the whole photo, at the photo's own resolution.

A `Region` is a rotated rectangle whose corner and sides are complex numbers, x + iy in the photo's
pixels. Its `right` is its top side, `point` converts fractions of its sides to pixels, and `bounds`
is the upright box around it. A face is given as the face detector's square, and the *face frame* is
the coordinate system that runs from -1 to 1 across that square. An affine map is a (3, 2) matrix
that acts on (x, y, 1). Image tensors are (1, channels, height, width), with colours in -1..1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.faces.canvas import Canvas, apply_affine, invert_affine, make_canvas, to_face_frame
from xaidiff.faces.features import Edit
from xaidiff.faces.fields import sample
from xaidiff.faces.mesh import WIDE_SPAN, crop_portrait, crop_wide_view, square_around
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.face_detector import find_faces
from xaidiff.images.feathering import feather_mask
from xaidiff.images.framing import Framed, high_resolution_view
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Region


@dataclass(frozen=True)
class FacePhotoConfig:
    """Settings for finding a face and drawing on a photo. xaidiff's web page reads them too."""

    # The least side of a face's square, in pixels of the classifier's input.
    min_face_side: int = 20
    # The number of a photo's pixels that are drawn at a time, which bounds the memory.
    strip_pixels: int = 200_000


FACE_PHOTO = FacePhotoConfig()


@dataclass(frozen=True)
class FaceCrops:
    """The crops that stand in for a photo while many edits are tried on the classifier.

    They are plain data, of a few megabytes.
    """

    face: Region  # the detector's square
    portrait: Tensor  # the upright face with a margin
    wide: Tensor  # the upright head with its hair and shoulders
    to_frame: Tensor  # the affine map from -1..1 across the classifier's input to the face frame
    photo_pixel: Tensor  # the size of the photo's pixels, in the face frame
    large: Tensor  # the classifier's input at a larger size
    is_sharp: bool  # whether `large` has more detail than the input, or is only interpolated


class EditMask(NamedTuple):
    """A user's mask, for pictures of any size. The web page relies on the names of the fields."""

    free: Tensor  # over the classifier's input: 1 where it may change, fading to 0 where it may not
    from_frame: Tensor  # the affine map from the face frame to -1..1 across that input

    def at(self, places: Tensor) -> Tensor:
        """Sample the mask at a grid of (x, y) in the face frame. It is 0 outside the input."""
        in_input = apply_affine(places, self.from_frame)
        is_inside = in_input.abs().amax(3) <= 1
        # `span=1` says that `free` covers the coordinates from -1 to 1.
        return sample(self.free, in_input, span=1) * is_inside[:, None]


def make_edit_mask(mask: Tensor | None, to_frame: Tensor) -> EditMask | None:
    """Return a mask as an `EditMask` with a soft edge, or None if there is no mask.

    Args:
        mask: (1, 1, height, width) over the classifier's input, and 1 where the input may change.
        to_frame: The affine map from -1..1 across that input to the face frame.
    """
    if mask is None:
        return None
    return EditMask(feather_mask(mask), invert_affine(to_frame))


def find_input_face(framed: Framed) -> Region | None:
    """Return the face that the input was aligned to, or else the largest face within the input.

    An *aligned* input was cut from the photo around a detected face. The result is None if the
    input shows no face.
    """
    view = framed.region
    if view is None:
        return None
    # `framing` is set only if the input was merely resized. Otherwise the input was aligned, and
    # `faces` lists the faces that the detector found.
    if framed.framing is None:
        return view if framed.faces else None
    min_side = FACE_PHOTO.min_face_side * abs(view.right) / framed.image.width
    left, top, right, bottom = view.bounds(framed.photo)
    for face in find_faces(framed.photo, min_side):  # largest first
        centre = face.point(0.5 + 0.6j)  # a little below the eyes
        is_in_view = left < centre.real < right and top < centre.imag < bottom
        if is_in_view and abs(face.right) >= min_side:
            return face
    return None


def _photo_pixel(face: Region) -> Tensor:
    """Return the size of the photo's pixels in the face frame."""
    return torch.tensor(2 / abs(face.right))


def crop_face(framed: Framed, face: Region, large: tuple[int, int]) -> FaceCrops:
    """Crop a photo for the renderer. `large` is the (height, width) at which edits are drawn."""
    assert framed.region is not None
    # The part of the photo that the input shows, at the size `large`.
    # It is None if the photo has no more detail than the input.
    sharp = high_resolution_view(framed, large)
    # Thin strokes alias on a small picture, so even a small photo is drawn on at the larger size.
    enlarged = sharp or framed.image.resize(large[::-1], Image.Resampling.LANCZOS)
    return FaceCrops(
        face=face,
        portrait=crop_portrait(framed.photo, face),
        wide=crop_wide_view(framed.photo, face),
        to_frame=to_face_frame(framed.region, face),
        photo_pixel=_photo_pixel(face),
        large=to_tensor(enlarged.convert("RGB"))[None],
        is_sharp=sharp is not None,
    )


def draw_on_photo(
    photo: Image.Image,
    face: Region,
    renderer: FaceRenderer,
    edit: Edit,
    lock: EditMask | None = None,
) -> Image.Image:
    """Return an RGB copy of the photo with the edit. It is drawn in strips of rows.

    `lock` is the user's mask of where the picture may change.
    """
    result = photo.convert("RGB")
    # A plan is the edit worked out for this face. Its `stages` name the drawing steps that it
    # needs.
    plan = renderer.plan(edit)
    # A change of lighting reaches the whole photo. All other changes stay within -2 to 2
    # (`WIDE_SPAN`) of the face frame.
    if "light" in plan.stages:
        left, top, right, bottom = (0, 0, *photo.size)
    else:
        left, top, right, bottom = square_around(face, WIDE_SPAN).bounds(photo)
    width = right - left
    height = bottom - top
    to_frame = to_face_frame(Region(complex(left, top), width, height * 1j), face)
    strip_height = max(1, FACE_PHOTO.strip_pixels // width)
    strips = [slice(row, min(row + strip_height, height)) for row in range(0, height, strip_height)]

    # A `Canvas` is a picture with its pixels' `places` in the face frame, their size (`pixel`), and
    # a soft mask of where it may change (`free`).
    def strip_canvas(rows: slice) -> Canvas:
        strip = to_tensor(result.crop((left, top + rows.start, right, top + rows.stop)))[None]
        canvas = make_canvas(
            strip, to_frame, _photo_pixel(face), torch.ones(1, 1, 1, 1), rows=rows, height=height
        )
        return canvas._replace(free=lock.at(canvas.places)) if lock else canvas

    # The warp reads across strips, so all of them are recoloured before any is warped.
    # `textures` are the wrinkles and facial hair, in the one of three looks that `style` picks.
    # `renderer.maps` samples them, and the masks of the hair and the person, at a strip's pixels.
    textures = renderer.textures(edit.style, strip_canvas(slice(0, 1)).pixel)
    recoloured = torch.empty(1, 3, height, width)
    for rows in strips:
        canvas = strip_canvas(rows)
        recoloured[:, :, rows] = renderer.recolour(plan, canvas, renderer.maps(canvas, textures))
    for rows in strips:
        canvas = strip_canvas(rows)
        maps = renderer.maps(canvas, textures)
        strip = renderer.warp_and_finish(plan, canvas, maps, recoloured, rows)
        result.paste(to_image(strip[0]), (left, top + rows.start))
    return result
