"""Loading the face renderer's stored data from the checkpoints that ship with the package.

The renderer draws named *features* (a smile, a beard, and so on) on a photo. Each is drawn by an
*amount*, where 1 is a clear change. What each feature does to the landmarks and to the colours was
fitted once on CelebA by `scripts/fit_face_model.py`. That script also generated the *drawn data*:
masks and textures. This module reads both kinds of data, and the weights of the renderer's small
networks, on first use.

The *face frame* runs from -1 to 1 across the square that the face detector puts around a face.
*Mesh space* runs from -1 to 1 over the mean face seen from the front, like a UV map. Each texture
comes in three *styles*, which differ in details such as the length of a beard's hairs.

`InputError` is xaidiff's exception for unusable input, and its message is meant for the user.
"""

import functools
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.io.files import shipped_path

Network = TypeVar("Network", bound=nn.Module)

# `shipped_path` finds a folder that comes with xaidiff, in an installed package or a checkout.
MEDIAPIPE_FOLDER = (
    shipped_path("checkpoints") / "face-detector"
)  # networks converted from MediaPipe
FITTED_FOLDER = shipped_path("checkpoints") / "face-model"  # the three files below
FEATURES_FILE = "features.safetensors"  # the fitted data: `FaceWeights`, up to `real_highest`
DRAWINGS_FILE = "drawings.safetensors"  # the drawn data: `parts`, `textures` and `bangs`
HAIR_FILE = "hair.safetensors"  # the weights of the network that finds hair


class FaceWeights(NamedTuple):
    """The fitted and the drawn data. The names are the keys in the files.

    Where there is a row for each feature, the rows are in the order of `FEATURES`, the table of
    features in `xaidiff.faces.features`.
    """

    mean: Tensor  # (468, 3): the mean face's landmarks, in the face frame
    shapes: Tensor  # (features, 468, 3): how an amount of 1 moves the landmarks
    # (features, 3, side, side), in mesh space: how an amount of 1 changes the colours, on a scale
    # that is about atanh(colour) (see `mesh_space.to_tones`).
    tints: Tensor
    # (features, inputs): a linear probe that estimates how much of each feature a face already
    # has, from the face's coarse colours and its landmarks (see `mesh_space.probe_inputs`).
    probe: Tensor
    real_lowest: Tensor  # (features,): the low end of the probe's outputs on real faces
    real_highest: Tensor  # (features,): the high end
    # (1, parts, side, side), in mesh space: soft masks of the face's parts, such as the lips and
    # the skin, in the order of `face.PartMasks`.
    parts: Tensor
    textures: Tensor  # (styles, 3, side, side), in mesh space: wrinkles, a beard and a moustache
    bangs: Tensor  # (styles, 3, side, side): the alpha of bangs, their shading and their shadow


def _load_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file as float32, or raise an `InputError` that names the file."""
    try:
        with torch.inference_mode(False):  # cached tensors must be usable outside that mode too
            return {name: tensor.float() for name, tensor in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise InputError(f"The checkpoint {path} is damaged or missing.") from error


@functools.cache
def load_network(network_class: type[Network], path: Path) -> Network:
    """Return a frozen network with its stored weights. The caller's random state is untouched."""
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = network_class()
        network.load_state_dict(_load_tensors(path))
        return network.eval().requires_grad_(False)


@functools.cache
def face_weights() -> FaceWeights:
    """Return the fitted and the drawn data, which is read only once."""
    fitted = _load_tensors(FITTED_FOLDER / FEATURES_FILE)
    drawn = _load_tensors(FITTED_FOLDER / DRAWINGS_FILE)
    return FaceWeights(**fitted, **drawn)
