"""Mesh space: the mean face, seen from the front, on which tints and textures are stored.

Its coordinates run from -1 to 1 over the face and a small margin.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.faces.fields import grid, interpolate, read

SIDE = 128  # of a tint, in pixels
_CENTRE, _SPAN = (0.0, 0.22), 0.88  # of mesh space, in the mean face's frame
_WIDTHS = (0.4, 0.14, 0.07, 0.04, 0.022)
_FIELD_SIDE = 112
_HEADROOM = 0.94  # keeps black and white finite under atanh
_SUMMARY_CELL = 5  # pixels of mesh space that are averaged for the probe
_SUMMARY_SHAPE_WEIGHT = 6.0


def to_tones(pixels: Tensor) -> Tensor:
    """Return the scale on which tints are added. Unlike a logarithm, it spares highlights."""
    scaled = _HEADROOM * pixels.clamp(-1, 1)
    return ((1 + scaled) / (1 - scaled)).log() / 2


def from_tones(tones: Tensor) -> Tensor:
    return (tones.tanh() / _HEADROOM).clamp(-1, 1)


def from_mean_frame(places: Tensor) -> Tensor:
    """Convert places on the mean face, in its frame, to mesh space."""
    return (places - torch.tensor(_CENTRE)) / _SPAN


def mean_frame_grid(side: int) -> Tensor:
    """Return where the pixels of mesh space lie in the mean face's frame."""
    return grid(side, _SPAN) + torch.tensor(_CENTRE)


def mesh_coordinates(points: Tensor, mean: Tensor) -> Tensor:
    """Return the field that gives each place on a face its place in mesh space."""
    offsets = interpolate(points[None, :, :2], (mean - points)[None, :, :2], _FIELD_SIDE, _WIDTHS)
    return from_mean_frame(grid(_FIELD_SIDE) + offsets.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def unwrap(portrait: Tensor, points: Tensor, mean: Tensor, side: int = SIDE) -> Tensor:
    """Warp a face into mesh space."""
    offsets = interpolate(mean[None, :, :2], (points - mean)[None, :, :2], _FIELD_SIDE, _WIDTHS)
    places = mean_frame_grid(side)
    return read(portrait, places + read(offsets, places).permute(0, 2, 3, 1))


def relative_tones(unwrapped: Tensor, face: Tensor) -> Tensor:
    """Return the tones less their mean over the mask `face`, so that skin colour hardly counts."""
    tones = to_tones(unwrapped)
    return tones - (tones * face).sum((2, 3), keepdim=True) / face.sum()


def summary(tones: Tensor, face: Tensor, points: Tensor) -> Tensor:
    """Return the numbers from which a linear probe tells where faces stand on each feature."""
    colours = F.avg_pool2d(tones * face, _SUMMARY_CELL).flatten(1)
    shape = (points - points.mean(1, keepdim=True)).flatten(1)
    return torch.cat([colours, _SUMMARY_SHAPE_WEIGHT * shape], 1)
