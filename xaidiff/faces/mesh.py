"""Running MediaPipe's face mesh and person matte on an aligned face."""

import functools
from pathlib import Path
from typing import TypeVar

import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.faces.fields import SPAN, grid, read
from xaidiff.faces.matte_network import MatteNetwork
from xaidiff.faces.mesh_network import SIZE, MeshNetwork
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region, cut
from xaidiff.io.files import shipped

Network = TypeVar("Network", bound=nn.Module)

PORTRAIT_SIDE = 320  # pixels over a field's span, which gives the detector's square 256
WIDE_SPAN = 2.0  # the matte and the hair cover this much of the face's frame
WIDE_SIDE, HAIR_SIDE = 256, 192  # of the wide view, for the matte and for the hair
# MediaPipe shows its network the face's box, enlarged by half. This is that box for a mean face.
_WINDOW_CENTRE, _WINDOW_SPAN = (0.0, 0.2), 1.03
_FOLDER = shipped("checkpoints") / "face-detector"


def stored_tensors(path: Path) -> dict[str, Tensor]:
    """Read one of the face model's files, in 32 bits."""
    try:
        with torch.inference_mode(False):
            return {name: tensor.float() for name, tensor in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise InputError(f"The checkpoint {path} is damaged or missing.") from error


@functools.cache
def stored_network(kind: type[Network], path: Path) -> Network:
    """Build a network and give it its weights, without drawing on the caller's random numbers."""
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = kind()
        network.load_state_dict(stored_tensors(path))
        return network.eval().requires_grad_(False)


def cut_around(photo: Image.Image, face: Region, span: float, side: int) -> Tensor:
    """Cut out the face's frame from -span to span, as a batch of one."""
    region = Region.square(face.point(0.5 + 0.5j), face.right * span)
    return to_tensor(cut(photo, region, side, quickly=True))[None]


def cut_portrait(photo: Image.Image, face: Region) -> Tensor:
    """Cut out the *portrait*: the face as a field of colours."""
    return cut_around(photo, face, SPAN, PORTRAIT_SIDE)


def mesh_network() -> MeshNetwork:
    return stored_network(MeshNetwork, _FOLDER / "mesh.safetensors")


def find_mesh(portraits: Tensor) -> tuple[Tensor, Tensor]:
    """Return each portrait's points, in the face's frame, and the probability of a face."""
    centre = torch.tensor(_WINDOW_CENTRE)
    window = grid(SIZE, _WINDOW_SPAN) + centre
    views = read(portraits, window.expand(len(portraits), -1, -1, -1))
    points, presence = mesh_network()(views)
    return points * _WINDOW_SPAN + F.pad(centre, (0, 1)), presence


def matte_network() -> MatteNetwork:
    """Return the network that gives each pixel's probability of showing a person."""
    return stored_network(MatteNetwork, _FOLDER / "matte.safetensors")
