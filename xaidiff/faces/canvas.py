"""The canvas: a picture of any size and crop, and where the face lies in it.

The face renderer draws edits, such as a smile or a beard, on a photo of a face. It keeps what it
knows of the face in coordinates that do not depend on a picture. To draw on a picture, it first
works out where each pixel lies on the face (a `Canvas`), and then samples the face's masks and
textures at those pixels (`Maps`). Every drawing step reads from these two.

There are three coordinate systems, each with x to the right and y down:

- *Picture coordinates* run from -1 to 1 across the picture.
- The *face frame* runs from -1 to 1 across the square crop that the face detector puts
  around the face.
- *Mesh space* is a UV map of the mean face, in which the textures are stored.

*Places* are grids of (x, y) with the shape (1, height, width, 2). An affine map is a (3, 2) matrix
A, which takes (x, y) to (x, y, 1) @ A. Colours run from -1 to 1. A *style* is the index of one of
three variants of a texture, as a tensor with one element.

A *matte* is a soft mask from 0 to 1. `face_weights()` returns the renderer's stored data, which
includes the textures. `sample(image, places)` interpolates an image that is laid over the face
frame. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1 where x is b. A `Ramp`
is such a pair (a, b).

xaidiff's web page runs these steps in the browser as ONNX graphs, and its JavaScript relies on the
names of parameters and fields.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.face import Face, Surroundings, guided_matte
from xaidiff.faces.fields import Ramp, as_places, pixel_centres, sample, smoothstep, split_xy
from xaidiff.faces.weights import face_weights
from xaidiff.images.region import Region

_TEXEL = 1.76 / 512  # the size of a stored texture's pixel, in the face frame


@dataclass(frozen=True)
class CanvasConfig:
    """Settings for sampling the textures and the mattes."""

    # The blur of a texture, in pixels of the canvas or of the photo, whichever are larger.
    texture_sigma: float = 0.55
    # The lower limit of that blur, in the texture's own pixels.
    min_texture_sigma: float = 0.1
    # The radius of the blur's kernel, in the texture's own pixels.
    kernel_radius: int = 6
    # The values of a matte that are taken as 0 and as 1.
    matte_ramp: Ramp = (0.02, 0.95)


CANVAS = CanvasConfig()


class Canvas(NamedTuple):
    """A picture, or a strip of its rows, with the place of each pixel on the face."""

    picture: Tensor  # (1, 3, height, width), before any edit
    places: Tensor  # (1, height, width, 2): each pixel's place in the face frame
    to_picture: Tensor  # the affine map from the face frame to the whole picture's coordinates
    pixel: Tensor  # the size of the finest detail that the picture can show, in the face frame
    # (1, 1, height, width): 1 where the picture may change, and 0 where a user's mask forbids it.
    free: Tensor


class Maps(NamedTuple):
    """The face's data, sampled at a canvas's pixels."""

    coordinates: Tensor  # (1, height, width, 2): each pixel's place in mesh space
    hair: Tensor  # (1, 1, height, width): the hair's matte, a soft mask from 0 to 1
    person: Tensor  # the person's matte
    textures: Tensor  # (1, 3, height, width): the wrinkles, the beard and the moustache


def to_face_frame(view: Region, face: Region) -> Tensor:
    """Return the affine map from a picture's coordinates to the face frame.

    Args:
        view: The rectangle of the photo that the picture shows.
        face: The face detector's square in the same photo.
    """
    # A `Region` is a rotated rectangle. Its top side `right` and its left side `down` are complex
    # numbers, x + iy in the photo's pixels, and `point(0.5 + 0.5j)` is its centre. Dividing by the
    # face's top side turns and scales a vector into the face frame.
    between_centres = view.point(0.5 + 0.5j) - face.point(0.5 + 0.5j)
    rows = [vector / face.right for vector in (view.right, view.down, 2 * between_centres)]
    return torch.tensor([[row.real, row.imag] for row in rows], dtype=torch.float32)


def invert_affine(affine: Tensor) -> Tensor:
    """Invert an affine map by the closed formula, since ONNX has no matrix inverse."""
    a, b = affine[0].unbind()
    c, d = affine[1].unbind()
    linear = torch.stack([d, -b, -c, a]).view(2, 2) / (a * d - b * c)
    return torch.cat([linear, -affine[2:] @ linear])


def apply_affine(places: Tensor, affine: Tensor) -> Tensor:
    """Apply an affine map to a grid of places, or to a few points (..., 2)."""
    if places.ndim < 4:
        return places @ affine[:2] + affine[2]
    # On a whole grid, a product with a 2x2 matrix would be slow in a browser.
    return torch.stack(apply_affine_xy(places, affine), 4)[:, 0]


def apply_affine_xy(places: Tensor, affine: Tensor) -> tuple[Tensor, Tensor]:
    """Apply an affine map to a grid of places, and return x and y as one-channel images."""
    x, y = split_xy(places)
    new_x = x * affine[0, 0] + y * affine[1, 0] + affine[2, 0]
    new_y = x * affine[0, 1] + y * affine[1, 1] + affine[2, 1]
    return new_x, new_y


def skin_textures(style: Tensor, pixel: Tensor) -> Tensor:
    """Return a style's wrinkles, beard and moustache, blurred to be only as sharp as the picture.

    `pixel` is the size of the finest detail that the picture can show, in the face frame.
    """
    radius = CANVAS.kernel_radius
    sigma = (CANVAS.texture_sigma * pixel / _TEXEL).clamp(min=CANVAS.min_texture_sigma)
    offsets = torch.arange(-float(radius), radius + 1.0)  # ONNX needs two ends of one type
    # A normalised Gaussian. The floor keeps it clear of subnormal numbers, which are slow.
    kernel = (-((offsets / sigma) ** 2) / 2).clamp(min=-20).softmax(0).repeat(3, 1)
    textures = face_weights().textures.index_select(0, style.long())
    textures = textures.contiguous(memory_format=torch.channels_last)
    along_x = F.conv2d(textures, kernel.view(3, 1, 1, -1), padding=(0, radius), groups=3)
    return F.conv2d(along_x, kernel.view(3, 1, -1, 1), padding=(radius, 0), groups=3)


def bangs_texture(style: Tensor) -> Tensor:
    """Return a style's texture of bangs. Its channels are the alpha, the shading and the shadow."""
    return face_weights().bangs.index_select(0, style.long())


def sample_maps(canvas: Canvas, face: Face, around: Surroundings, textures: Tensor) -> Maps:
    """Sample a face's data at the canvas's pixels.

    Args:
        canvas: The picture.
        face: The analysed face. Its `coordinates` is an image over the face frame that gives each
            place's (x, y) in mesh space.
        around: The mattes of the person and of the hair, each as the coefficients of a guided
            filter. `guided_matte` turns these and the picture's colours into a matte at the
            picture's resolution.
        textures: The result of `skin_textures`.
    """

    def matte(coefficients: Tensor) -> Tensor:
        alpha = guided_matte(coefficients, canvas.picture, canvas.places)
        return smoothstep(alpha, *CANVAS.matte_ramp)

    coordinates = as_places(sample(face.coordinates, canvas.places))
    hair = matte(around.hair)
    person = matte(around.person)
    # Wrinkles and beards show only on the person, and not on the hair.
    on_skin = F.grid_sample(textures, coordinates, align_corners=False) * (1 - hair) * person
    return Maps(coordinates, hair, person, on_skin)


def make_canvas(
    picture: Tensor,
    to_frame: Tensor,
    photo_pixel: Tensor,
    free: Tensor,
    rows: slice = slice(None),
    height: int | None = None,
) -> Canvas:
    """Return the canvas for a picture, or for a strip of one.

    Args:
        picture: The pixels of the picture, or of the strip.
        to_frame: The affine map from the whole picture's coordinates to the face frame.
        photo_pixel: The size of the source photo's pixels, in the face frame.
        free: A soft mask of where the picture may change.
        rows: For a strip, the rows of the whole picture that it holds.
        height: For a strip, the whole picture's height.
    """
    width = picture.shape[3]
    # The x and the y of the pixels' centres, in picture coordinates.
    xs = pixel_centres(width, span=1)
    ys = pixel_centres(height or picture.shape[2], span=1)[rows]
    in_picture = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2)[None]
    own_pixel = to_frame[0].square().sum().sqrt() * 2 / width
    return Canvas(
        picture=picture,
        places=apply_affine(in_picture, to_frame),
        to_picture=invert_affine(to_frame),
        pixel=own_pixel.maximum(photo_pixel),  # an enlarged photo is no sharper than it was
        free=free,
    )
