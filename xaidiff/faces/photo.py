"""Finding the face that a classifier looks at, and drawing an edit on the whole photo."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.faces.canvas import Canvas, canvas_of, inverse, placement, transformed
from xaidiff.faces.features import Edit
from xaidiff.faces.fields import read
from xaidiff.faces.mesh import WIDE_SIDE, WIDE_SPAN, cut_around, cut_portrait
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.face_detector import find_faces
from xaidiff.images.feathering import feathered
from xaidiff.images.framing import Framed, sharp_view
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Region


@dataclass(frozen=True)
class FacePhotoConfig:
    # pixels of the classifier's picture, across the detector's square
    min_face_side: int = 20


FACE_PHOTO = FacePhotoConfig()

_STRIP_PIXELS = 200_000  # so many are drawn at a time, which bounds the memory


@dataclass(frozen=True)
class FaceCuts:
    """All of a photo that the method `features` uses. It is plain data, and a few megabytes."""

    face: Region
    portrait: Tensor
    wide: Tensor
    to_frame: Tensor  # from -1..1 across the classifier's picture to the face's frame
    photo_pixel: Tensor  # the size of the photo's pixels, in the face's frame
    large: Tensor  # the classifier's picture at a larger size
    is_sharp: bool  # whether the photo has more detail than the classifier's picture


class Lock(NamedTuple):
    """Where a picture may change."""

    free: Tensor  # over the classifier's picture
    from_frame: Tensor  # from the face's frame to -1..1 across that picture

    def at(self, places: Tensor) -> Tensor:
        """Beyond the classifier's picture, everything is locked."""
        within = transformed(places, self.from_frame)
        return read(self.free, within, 1) * (within.abs().amax(3) <= 1)[:, None]


def face_in(framed: Framed) -> Region | None:
    """Return the face that was aligned, or else the largest in the classifier's picture."""
    view = framed.region
    if view is None or framed.framing is None:
        return view if framed.faces else None
    smallest = FACE_PHOTO.min_face_side * abs(view.right) / framed.image.width
    left, top, right, bottom = view.bounds(framed.photo)
    for face in find_faces(framed.photo, smallest):
        centre = face.point(0.5 + 0.6j)
        if (
            abs(face.right) >= smallest
            and left < centre.real < right
            and top < centre.imag < bottom
        ):
            return face
    return None


def photo_pixel(face: Region) -> Tensor:
    return torch.tensor(2 / abs(face.right))


def cut_face(framed: Framed, face: Region, large: tuple[int, int]) -> FaceCuts:
    assert framed.region is not None
    sharp = sharp_view(framed, large)
    # Thin strokes alias on a small picture, so even a small photo is drawn on at the larger size.
    view = sharp or framed.image.resize(large[::-1], Image.Resampling.LANCZOS)
    return FaceCuts(
        face,
        cut_portrait(framed.photo, face),
        cut_around(framed.photo, face, WIDE_SPAN, WIDE_SIDE),
        placement(framed.region, face),
        photo_pixel(face),
        to_tensor(view.convert("RGB"))[None],
        sharp is not None,
    )


def drawn_on_photo(
    photo: Image.Image, face: Region, renderer: FaceRenderer, edit: Edit, lock: Lock | None = None
) -> Image.Image:
    """Return a copy of the photo with the edit, drawn at the photo's own resolution."""
    result, plan = photo.convert("RGB"), renderer.plan(edit)
    reach = Region.square(face.point(0.5 + 0.5j), face.right * WIDE_SPAN)
    whole = (0, 0, *photo.size)
    left, top, right, bottom = whole if "light" in plan.stages else reach.bounds(photo)
    width, height = right - left, bottom - top
    to_frame = placement(Region(complex(left, top), width, height * 1j), face)
    step = max(1, _STRIP_PIXELS // width)
    strips = [slice(row, min(row + step, height)) for row in range(0, height, step)]

    def canvas_for(rows: slice) -> Canvas:
        picture = to_tensor(result.crop((left, top + rows.start, right, top + rows.stop)))[None]
        canvas = canvas_of(
            picture, to_frame, photo_pixel(face), torch.ones(1, 1, 1, 1), rows, height
        )
        return canvas._replace(free=lock.at(canvas.places)) if lock else canvas

    # The warp reads across strips, so all of them are coloured before any is warped.
    textures = renderer.textures(edit.style, canvas_for(slice(0, 1)).pixel)
    coloured = torch.empty(1, 3, height, width)
    for rows in strips:
        canvas = canvas_for(rows)
        coloured[:, :, rows] = renderer.coloured(plan, canvas, renderer.maps(canvas, textures))
    for rows in strips:
        canvas = canvas_for(rows)
        strip = renderer.completed(plan, canvas, renderer.maps(canvas, textures), coloured, rows)
        result.paste(to_image(strip[0]), (left, top + rows.start))
    return result


def lock_of(mask: Tensor | None, to_frame: Tensor) -> Lock | None:
    """Return the lock for a mask over the classifier's picture, which `to_frame` places."""
    return None if mask is None else Lock(feathered(mask), inverse(to_frame))
