"""Cropping a face out of a photo, and the three small networks that analyse the crops.

The face renderer draws edits, such as a smile, on a photo. First it needs the *mesh* (468
landmarks, from MediaPipe's face mesh) and two *mattes* (soft masks, of the person and of the hair).
This module makes their inputs and loads their networks, and `xaidiff.faces.face` puts the results
together.

A face is given as a `Region`: the rotated square that the face detector found, in the photo's
pixels. The *face frame* is the coordinate system that runs from -1 to 1 across that square. There
are two crops, both upright in that frame, each a tensor (1, 3, side, side) with colours in -1..1:

- The *portrait* covers -SPAN to SPAN (1.25), which is the square and a margin. The mesh is found on
  it.
- The *wide view* covers -WIDE_SPAN to WIDE_SPAN. The mattes are found on it.
"""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.faces.fields import SPAN, pixel_grid, sample
from xaidiff.faces.matte_network import MatteNetwork
from xaidiff.faces.mesh_network import INPUT_SIDE, MeshNetwork
from xaidiff.faces.weights import FITTED_FOLDER, HAIR_FILE, MEDIAPIPE_FOLDER, load_network
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region, cut_region

PORTRAIT_SIDE = 320  # pixels, so that the detector's square has 256 of them
WIDE_SPAN = 2.0  # half the side of the wide view, in the face frame
WIDE_SIDE = 256  # pixels of the wide view, which is the size that the person matte takes
HAIR_SIDE = 192  # pixels to which the wide view is reduced for the hair matte
# MediaPipe shows its mesh network the face's bounding box, enlarged by half. This is that window
# for the mean face, in the face frame: its centre, and half its side.
_WINDOW_CENTRE = (0.0, 0.2)
_WINDOW_SPAN = 1.03


def square_around(face: Region, span: float) -> Region:
    """Return the square of the photo that covers -span to span of the face frame."""
    centre = face.point(0.5 + 0.5j)  # a region's points are complex numbers, x + iy
    # `right` is the vector along a square's top side.
    return Region.square(centre, face.right * span)


def _crop(photo: Image.Image, face: Region, span: float, side: int) -> Tensor:
    # `cut_region` returns the square as an upright image. `quickly` skips its oversampling.
    return to_tensor(cut_region(photo, square_around(face, span), side, quickly=True))[None]


def crop_portrait(photo: Image.Image, face: Region) -> Tensor:
    """Return the portrait: the upright face with a small margin."""
    return _crop(photo, face, SPAN, PORTRAIT_SIDE)


def crop_wide_view(photo: Image.Image, face: Region) -> Tensor:
    """Return the wide view: the upright head with its hair and shoulders."""
    return _crop(photo, face, WIDE_SPAN, WIDE_SIDE)


def mesh_network() -> MeshNetwork:
    """Return the network that finds the landmarks."""
    # `load_network` reads the weights once, and returns the frozen network.
    return load_network(MeshNetwork, MEDIAPIPE_FOLDER / "mesh.safetensors")


def matte_network() -> MatteNetwork:
    """Return the network that gives each pixel's probability of showing a person."""
    return load_network(MatteNetwork, MEDIAPIPE_FOLDER / "matte.safetensors")


def hair_network() -> MatteNetwork:
    """Return the copy of that network which was fine-tuned to find hair."""
    # `FITTED_FOLDER` holds the weights that we trained, and `MEDIAPIPE_FOLDER` holds MediaPipe's.
    return load_network(MatteNetwork, FITTED_FOLDER / HAIR_FILE)


def find_mesh(portraits: Tensor) -> tuple[Tensor, Tensor]:
    """Find the landmarks on a batch of portraits.

    Returns:
        The landmarks (batch, 468, 3), each (x, y, depth) in the face frame, and each portrait's
        probability of showing a face.
    """
    centre = torch.tensor(_WINDOW_CENTRE)
    # `window` is the (x, y), in the face frame, of each pixel of the network's input. `sample`
    # interpolates the portraits at those coordinates.
    window = pixel_grid(INPUT_SIDE, _WINDOW_SPAN) + centre
    inputs = sample(portraits, window.expand(len(portraits), -1, -1, -1))
    in_window, presence = mesh_network()(inputs)
    points = in_window * _WINDOW_SPAN + F.pad(centre, (0, 1))  # the depth is not shifted
    return points, presence
