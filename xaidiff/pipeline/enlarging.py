"""Making larger pictures of an edited image, for people to look at.

xaidiff explains a classifier by editing a photo until it gets another label. The classifier's input
(its "view" of the photo) is often only 64 or 128 pixels wide, and edits are made and measured at
that size. `Enlargements` shows such an edit in two larger forms: the classifier's view at 256
pixels, and the uncropped photo at its own size. Both keep the photo's real detail wherever nothing
changed.

An edit that consists of named changes to a face (a smile, a beard) is drawn again at the larger
size. A `FaceView` draws those, and its `edit_of` looks up the changes behind an image that it has
drawn. Any other edit is upscaled and added to the sharp photo by a `Zoom`, which holds the unedited
image at both sizes (`small` and `large`).

A `Framed` holds a `photo`, the classifier's input (`image`), and the `region` of the photo from
which that input was cut. This module also makes the *cuts*: the crops of the photo around the face,
from which a `FaceView` draws. `placement.run(work)` calls `work` with the `Models`, which are the
networks on their device. The *enlarger* or *upscaler* among them is a super-resolution network.
"""

from dataclasses import dataclass, replace

import torch
from PIL import Image

from xaidiff.faces.photo import FaceCrops, crop_face, draw_on_photo, find_input_face
from xaidiff.faces.view import FaceView
from xaidiff.images.framing import Framed, high_resolution_view
from xaidiff.images.pasting import paste_edit
from xaidiff.images.pixels import luma, to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.images.resizing import resize_lanczos
from xaidiff.images.zoom import Zoom
from xaidiff.models.on_device import Models
from xaidiff.pipeline.placement import Placement, plain_torch

ENLARGED_SIDE = 256  # the longer side of an enlarged picture, in pixels
_BACK_PROJECTIONS = 3  # the number of corrections in `_zoom_for`


@dataclass(frozen=True)
class CroppedFramed(Framed):
    """A `Framed` that has dropped the full photo, and keeps only the crops needed to edit it."""

    cuts: FaceCrops | None = None


def drop_full_photo(framed: Framed, with_face: bool) -> Framed:
    """Return a copy that lacks the full photo, and so is cheap to keep or to send to a process.

    With `with_face`, the crops for editing the face are made first, and kept.
    """
    view = high_resolution_view(framed, _enlarged_size(framed)) or framed.image
    photo = view.convert("RGB")
    small = replace(framed, photo=photo, region=Region.whole(photo))
    return CroppedFramed(**vars(small), cuts=face_cuts(framed) if with_face else None)


def face_cuts(framed: Framed) -> FaceCrops | None:
    """Return the crops from which a face's edits are drawn, or None if the photo shows no face."""
    if isinstance(framed, CroppedFramed):
        return framed.cuts
    face = find_input_face(framed)
    return crop_face(framed, face, _enlarged_size(framed)) if face else None


class Enlargements:
    """Enlarges the edited images of one photo. It caches them, since an image often recurs.

    Args:
        framed: The photo, and the classifier's view of it.
        placement: The networks on their device. Only the super-resolution network is used.
        face: What drew the named changes on the face, or None if the edits are of another kind.
    """

    def __init__(self, framed: Framed, placement: Placement, face: FaceView | None) -> None:
        self._framed = framed
        self._placement = placement
        self._face = face
        self._zooms: dict[torch.device, Zoom] = {}
        self._cache: dict[bytes, Image.Image] = {}

    def enlarged(self, image: Image.Image) -> Image.Image:
        """Return an edit of the classifier's view, enlarged to `ENLARGED_SIDE` pixels."""
        key = image.tobytes()
        if key not in self._cache:
            self._cache[key] = self._placement.run(lambda models: self._enlarge(models, image))
        return self._cache[key]

    def on_photo(self, image: Image.Image) -> Image.Image | None:
        """Return the uncropped photo with the edit.

        Returns None if the full photo was dropped, or if the classifier's view is no plain crop
        of it. A photo of a handwritten digit, for example, is also recentred and inverted.
        """
        framed = self._framed
        if framed.region is None or isinstance(framed, CroppedFramed):
            return None
        if image == framed.image:
            return framed.photo.convert("RGB")
        with plain_torch(torch.device("cpu")):  # undoes the caller's autocast or inference mode
            face = self._face
            edit = face.edit_of(to_tensor(image)[None]) if face else None
            if face and edit:
                # `cuts.face` is the face's place in the photo, and `lock` is the user's mask of the
                # pixels that may change.
                return draw_on_photo(framed.photo, face.cuts.face, face.renderer, edit, face.lock)
            enlarger = self._placement.bundle.enlarger
            upscaler = enlarger.upscale if enlarger else None
            return paste_edit(framed.photo, framed.region, framed.image, image, upscaler)

    def _enlarge(self, models: Models, image: Image.Image) -> Image.Image:
        if models.device not in self._zooms:
            self._zooms[models.device] = _zoom_for(models, self._framed)
        zoom = self._zooms[models.device]
        edited = to_tensor(image)[None].to(models.device)

        if torch.equal(edited, zoom.small):
            large = zoom.large
        elif self._face and (edit := self._face.edit_of(edited)):
            large = self._face.sharp(edit, zoom.large.cpu())  # draws the edit on the large image
        else:
            large = zoom.enlarge_final(edited)

        is_grey = (edited == edited[:, :1]).all()
        if is_grey:  # upscaling must not add colour that the classifier never saw
            large = luma(large).expand_as(zoom.large)
        return to_image(large[0])


def _enlarged_size(framed: Framed) -> tuple[int, int]:
    """Return the height and width of an enlarged picture. A large image keeps its own size."""
    scale = max(1, ENLARGED_SIDE / max(framed.image.size))
    return round(scale * framed.image.height), round(scale * framed.image.width)


def _zoom_for(models: Models, framed: Framed) -> Zoom:
    """Pair the classifier's view with a large version of it, from the photo where possible."""
    small = to_tensor(framed.image)[None].to(models.device)
    size = _enlarged_size(framed)
    view = high_resolution_view(framed, size)
    if view:
        return Zoom(to_tensor(view)[None].to(small.device), small, models.upscaler)

    # The photo has no finer detail, so super-resolution (`enlarge_unrelated`) makes the large
    # version. Back-projection then corrects it until it shrinks to the small one:
    #   large += up(small - down(large)).
    large = Zoom(resize_lanczos(small, size), small, models.upscaler).enlarge_unrelated(small)
    for _ in range(_BACK_PROJECTIONS):
        error = small - resize_lanczos(large, small.shape[-2:])
        large = (large + resize_lanczos(error, size)).clamp(-1, 1)
    return Zoom(large, small, models.upscaler)
