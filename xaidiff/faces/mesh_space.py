"""Mesh space: the coordinates in which every face lines up with the mean face.

The face renderer draws edits, such as a smile, on a photo. It stores its masks, textures and colour
changes once, and must fit them to any face. They are stored in *mesh space*, which runs from -1 to
1 over the mean face (the average of many faces, seen from the front) and a small margin, like the
UV map of a 3D model. This module maps between mesh space and a particular face, by a smooth warp
that takes the face's 468 landmarks to those of the mean face.

Landmarks are (468, 3) tensors in the *face frame*, which runs from -1 to 1 across the square that a
face detector puts around the face. A *field* is a small image over that frame and a margin, the
*portrait* is the photo as such a field, and *places* are grids of (x, y) with the shape (1, height,
width, 2).

Two more things are defined here. *Tones* are the scale on which colour changes are added.
`probe_inputs` makes the inputs of a linear *probe*, which estimates how much of each feature (a
smile, a beard, and so on) a face already has.

`pixel_grid(side, span)` gives the places of the pixels of a square image that covers -span to span,
or by default of a field. `sample(field, places)` interpolates a field at some places. `as_places`
turns an image whose two channels are x and y into places.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.fields import as_places, interpolate_scattered, pixel_grid, sample

SIDE = 128  # the side of a stored colour change, in pixels
# The square that mesh space covers on the mean face, in the face frame: its centre, and half its
# side.
_CENTRE = (0.0, 0.22)
_SPAN = 0.88


@dataclass(frozen=True)
class MeshSpaceConfig:
    """Settings of the warp, the tones and the probe.

    The face renderer's stored data, such as its colour changes, was fitted with these values.
    """

    # `interpolate_scattered` turns the landmarks' offsets into a smooth field, by one pass of
    # Gaussian kernel regression for each of these widths. They are in the face frame.
    warp_sigmas: tuple[float, ...] = (0.4, 0.14, 0.07, 0.04, 0.022)
    # The side of the warp's field, in pixels.
    warp_side: int = 112
    # The factor on the colours that keeps black and white finite under atanh.
    tone_headroom: float = 0.94
    # The side of the cells that are averaged for the probe, in pixels of mesh space.
    probe_cell: int = 5
    # The weight of the landmarks among the probe's inputs. The colours have the weight 1.
    probe_shape_weight: float = 6.0


MESH_SPACE = MeshSpaceConfig()


def to_tones(pixels: Tensor) -> Tensor:
    """Convert colours in -1..1 to tones.

    Adding to a tone acts like a gain on dark colours, as with a logarithm, but spares highlights.
    """
    # tone = atanh(headroom * colour)
    scaled = MESH_SPACE.tone_headroom * pixels.clamp(-1, 1)
    return ((1 + scaled) / (1 - scaled)).log() / 2


def from_tones(tones: Tensor) -> Tensor:
    """Convert tones back to colours in -1..1."""
    return (tones.tanh() / MESH_SPACE.tone_headroom).clamp(-1, 1)


def from_mean_frame(places: Tensor) -> Tensor:
    """Convert (x, y) coordinates on the mean face from the face frame to mesh space."""
    return (places - torch.tensor(_CENTRE)) / _SPAN


def _offset_field(start: Tensor, end: Tensor) -> Tensor:
    """Return the smooth field of (x, y) offsets that takes one set of landmarks to another."""
    offsets = (end - start)[None, :, :2]
    return interpolate_scattered(
        start[None, :, :2], offsets, side=MESH_SPACE.warp_side, sigmas=MESH_SPACE.warp_sigmas
    )


def mesh_coordinates(points: Tensor, mean: Tensor) -> Tensor:
    """Return the field whose two channels give each place's (x, y) in mesh space.

    Args:
        points: The face's landmarks.
        mean: The mean face's landmarks.
    """
    on_mean_face = pixel_grid(MESH_SPACE.warp_side) + as_places(_offset_field(points, mean))
    return from_mean_frame(on_mean_face).permute(0, 3, 1, 2)


def unwrap(portrait: Tensor, points: Tensor, mean: Tensor, side: int = SIDE) -> Tensor:
    """Warp a portrait with the landmarks `points` into mesh space, at `side` pixels."""
    on_mean_face = pixel_grid(side, _SPAN) + torch.tensor(_CENTRE)
    offsets = sample(_offset_field(mean, points), on_mean_face)
    return sample(portrait, on_mean_face + as_places(offsets))


def relative_tones(unwrapped: Tensor, mask: Tensor) -> Tensor:
    """Return the tones minus their mean under the face's mask, so skin colour hardly counts."""
    tones = to_tones(unwrapped)
    return tones - (tones * mask).sum((2, 3), keepdim=True) / mask.sum()


def probe_inputs(tones: Tensor, mask: Tensor, points: Tensor) -> Tensor:
    """Return a vector for each face of a batch: its coarse colours, and its centred landmarks.

    Args:
        tones: (faces, 3, SIDE, SIDE), from `relative_tones`.
        mask: The face's mask in mesh space.
        points: (faces, 468, 3).
    """
    colours = F.avg_pool2d(tones * mask, MESH_SPACE.probe_cell).flatten(1)
    shape = (points - points.mean(1, keepdim=True)).flatten(1)
    return torch.cat([colours, MESH_SPACE.probe_shape_weight * shape], 1)
