"""A picture to draw on, of any size and any crop, and where the face lies in it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.face import Face, Surroundings, guided_matte
from xaidiff.faces.fields import ramp, read, steps
from xaidiff.faces.weights import weights
from xaidiff.images.region import Region

_TEXTURE_PIXEL = 1.76 / 512  # of the stored textures, in the face's frame
_OWN_SOFTNESS = 0.55  # of a texture, in pixels of the canvas or the photo, whichever are larger


class Canvas(NamedTuple):
    """A picture, or a strip of its rows."""

    picture: Tensor  # (1, 3, height, width)
    places: Tensor  # (1, height, width, 2): each pixel's place in the face's frame
    to_picture: Tensor  # (3, 2): from (x, y, 1) in that frame to -1..1 across the whole picture
    pixel: Tensor  # the size of the finest detail that it can show, in the face's frame
    free: Tensor  # (1, 1, height, width): 1 where it may change, fading to 0 where it is locked


class Maps(NamedTuple):
    """The face's fields, read once at a canvas's pixels."""

    coordinates: Tensor  # (1, height, width, 2), in mesh space
    hair: Tensor
    person: Tensor
    textures: Tensor  # the wrinkles, the beard and the moustache


def placement(view: Region, face: Region) -> Tensor:
    """Return the (3, 2) matrix from (x, y, 1), in -1..1 across a view, to the face's frame."""
    shift = view.point(0.5 + 0.5j) - face.point(0.5 + 0.5j)
    rows = [each / face.right for each in (view.right, view.down, 2 * shift)]
    return torch.tensor([[each.real, each.imag] for each in rows], dtype=torch.float32)


def inverse(affine: Tensor) -> Tensor:
    """Invert a (3, 2) affine map. ONNX has no operation for it."""
    (a, b), (c, d), shift = affine[0].unbind(), affine[1].unbind(), affine[2:]
    linear = torch.stack([d, -b, -c, a]).view(2, 2) / (a * d - b * c)
    return torch.cat([linear, -shift @ linear])


def transformed(places: Tensor, affine: Tensor) -> Tensor:
    if places.ndim < 4:
        return places @ affine[:2] + affine[2]
    # In a browser, so thin a matrix product would be slow.
    return torch.stack(transformed_planes(places, affine), 4)[:, 0]


def transformed_planes(places: Tensor, affine: Tensor) -> tuple[Tensor, Tensor]:
    """Like `transformed`, with x and y as two pictures of one channel."""
    x, y = places[:, None].unbind(-1)
    across, down = (x * affine[0, axis] + y * affine[1, axis] + affine[2, axis] for axis in (0, 1))
    return across, down


def texture_layers(style: Tensor, pixel: Tensor) -> Tensor:
    """Return one style's textures, blurred so that they are as sharp as the picture is."""
    chosen = weights().textures.index_select(0, style.long())
    sigma = (_OWN_SOFTNESS * pixel / _TEXTURE_PIXEL).clamp(min=0.1)
    kernel = (-((torch.arange(-6.0, 7.0) / sigma) ** 2) / 2).clamp(min=-20).softmax(0).repeat(3, 1)
    chosen = chosen.contiguous(memory_format=torch.channels_last)
    across = F.conv2d(chosen, kernel.view(3, 1, 1, -1), padding=(0, 6), groups=3)
    return F.conv2d(across, kernel.view(3, 1, -1, 1), padding=(6, 0), groups=3)


def fringe_layers(style: Tensor) -> Tensor:
    return weights().bangs.index_select(0, style.long())


def maps_on(canvas: Canvas, face: Face, around: Surroundings, textures: Tensor) -> Maps:
    coordinates = read(face.coordinates, canvas.places).permute(0, 2, 3, 1)
    hair, person = (
        ramp(guided_matte(each, canvas.picture, canvas.places), 0.02, 0.95)
        for each in (around.hair, around.person)
    )
    drawn = F.grid_sample(textures, coordinates, align_corners=False)
    return Maps(coordinates, hair, person, drawn * (1 - hair) * person)


def canvas_of(
    picture: Tensor,
    to_frame: Tensor,
    photo_pixel: Tensor,
    free: Tensor,
    rows: slice = slice(None),
    height: int | None = None,
) -> Canvas:
    """Return the canvas for a picture, or for the `rows` of a picture of this `height`.

    `to_frame` is from `placement`, and `photo_pixel` is the size of the photo's own pixels.
    """
    height, width = height or picture.shape[2], picture.shape[3]
    within = torch.stack(torch.meshgrid(steps(width, 1), steps(height, 1)[rows], indexing="xy"), 2)
    pixel = (to_frame[0].square().sum().sqrt() * 2 / width).maximum(photo_pixel)
    return Canvas(picture, transformed(within[None], to_frame), inverse(to_frame), pixel, free)
