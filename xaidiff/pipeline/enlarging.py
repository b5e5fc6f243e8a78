"""Each example as a sharp picture, and on the whole photo."""

from dataclasses import dataclass, replace

import torch
from PIL import Image

from xaidiff.faces.photo import FaceCuts, cut_face, drawn_on_photo, face_in
from xaidiff.faces.view import FaceView
from xaidiff.images.framing import Framed, sharp_view
from xaidiff.images.pasting import paste_edit
from xaidiff.images.pixels import luma, to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.images.resizing import resample
from xaidiff.images.zoom import Zoom
from xaidiff.models.bundle import Bundle
from xaidiff.models.on_device import Models
from xaidiff.pipeline.placement import Placement, plain_torch

SIDE = 256


def _size(framed: Framed) -> tuple[int, int]:
    scale = max(1, SIDE / max(framed.image.size))
    return round(scale * framed.image.height), round(scale * framed.image.width)


@dataclass(frozen=True)
class Reduced(Framed):
    """A framed photo of which only the classifier's view is left, and the cuts of its face."""

    cuts: FaceCuts | None = None


def face_cuts(framed: Framed) -> FaceCuts | None:
    """Return what the method `features` needs of the photo, if it shows a face."""
    if isinstance(framed, Reduced):
        return framed.cuts
    face = face_in(framed)
    return cut_face(framed, face, _size(framed)) if face else None


def reduced(framed: Framed, with_face: bool) -> Framed:
    """With no more of the photo than an explanation uses."""
    photo = (sharp_view(framed, _size(framed)) or framed.image).convert("RGB")
    small = replace(framed, photo=photo, region=Region.whole(photo))
    return Reduced(**vars(small), cuts=face_cuts(framed) if with_face else None)


def _zoom(models: Models, framed: Framed) -> Zoom:
    x = to_tensor(framed.image)[None].to(models.device)
    size = _size(framed)
    if view := sharp_view(framed, size):
        return Zoom(to_tensor(view)[None].to(x.device), x, models.upscaler)
    large = Zoom(resample(x, size), x, models.upscaler).anew(x)
    for _ in range(3):  # back-projection
        large = (large + resample(x - resample(large, x.shape[-2:]), size)).clamp(-1, 1)
    return Zoom(large, x, models.upscaler)


class Enlargements:
    """Of one photo's examples. It remembers them, since a sweep repeats many."""

    def __init__(
        self, framed: Framed, bundle: Bundle, placement: Placement, face: FaceView | None
    ) -> None:
        self._framed, self._bundle, self._placement, self._face = framed, bundle, placement, face
        self._zooms: dict[torch.device, Zoom] = {}
        self._pictures: dict[bytes, Image.Image] = {}

    def _picture(self, models: Models, image: Image.Image) -> Image.Image:
        if models.device not in self._zooms:
            self._zooms[models.device] = _zoom(models, self._framed)
        zoom, z = self._zooms[models.device], to_tensor(image)[None].to(models.device)
        if torch.equal(z, zoom.small):
            large = zoom.large
        elif self._face and (edit := self._face.edit_of(z)):
            large = self._face.sharp(edit, zoom.large.cpu())
        else:
            large = zoom.fine(z)
        is_grey = (z == z[:, :1]).all()
        return to_image((luma(large).expand_as(zoom.large) if is_grey else large)[0])

    def of(self, image: Image.Image) -> Image.Image:
        if (key := image.tobytes()) not in self._pictures:
            self._pictures[key] = self._placement.run(lambda on: self._picture(on, image))
        return self._pictures[key]

    def on_photo(self, image: Image.Image) -> Image.Image | None:
        """None if the classifier's picture is no plain cut of the photo, as with a digit."""
        framed, view, enlarger = self._framed, self._face, self._bundle.enlarger
        if framed.region is None or isinstance(framed, Reduced):
            return None
        if image == framed.image:
            return framed.photo.convert("RGB")
        with plain_torch(torch.device("cpu")):
            if view and (edit := view.edit_of(to_tensor(image)[None])):
                return drawn_on_photo(framed.photo, view.cuts.face, view.renderer, edit, view.lock)
            doubler = enlarger and enlarger.doubled
            return paste_edit(framed.photo, framed.region, framed.image, image, doubler)
