"""What was fitted for the face model, as checkpoints/face-model/ holds it."""

import functools
from typing import NamedTuple

from torch import Tensor

from xaidiff.faces.matte_network import MatteNetwork
from xaidiff.faces.mesh import stored_network, stored_tensors
from xaidiff.io.files import shipped

FOLDER = shipped("checkpoints") / "face-model"
FEATURES_FILE = "features.safetensors"
DRAWINGS_FILE = "drawings.safetensors"
HAIR_FILE = "hair.safetensors"


class Weights(NamedTuple):
    """Where there is one row a feature, the rows are in the order of `FEATURES`."""

    mean: Tensor  # (468, 3): the mean face's points, in the face's frame
    shapes: Tensor  # (features, 468, 3): how an amount of 1 moves them
    tints: Tensor  # (features, 3, side, side): how it changes the tones, in mesh space
    probe: Tensor  # (features, numbers): where a face stands, from `mesh_space.summary`
    real_lowest: Tensor  # (features,): the range of the probe's answers on real faces
    real_highest: Tensor
    parts: Tensor  # (1, parts, side, side): the masks of `Parts`, in mesh space
    textures: Tensor  # (styles, 3, side, side): wrinkles, a beard and a moustache
    bangs: Tensor  # (styles, 3, side, side): their cover, their shading and their shadow


@functools.cache
def weights() -> Weights:
    fitted, drawn = (stored_tensors(FOLDER / name) for name in (FEATURES_FILE, DRAWINGS_FILE))
    return Weights(**fitted, **drawn)


def hair_network() -> MatteNetwork:
    return stored_network(MatteNetwork, FOLDER / HAIR_FILE)
