"""Make the face renderer's stored data, checkpoints/face-model/, from CelebA.

    python scripts/fit_face_model.py CELEBA [--only features drawings hair] [--out DIR]

The renderer (`xaidiff.faces`) draws named features, such as a smile, on a photo. It needs three
files, and this script prepares the data for the code in `xaidiff.faces.fitting` that makes each:

- features: how each feature moves a face's landmarks and changes its colours, by regression;
- drawings: the masks of the face's parts, and drawn textures of wrinkles, beards and bangs;
- hair: the weights of the network that finds hair.

The "face frame" runs from -1 to 1 across the square around a face. The "portrait" and the "wide
view" are a narrow and a wide crop around that square. "Mesh space" is a UV map of the mean face.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.data.celeba import CROP, read_photos
from xaidiff.faces import mesh, mesh_space, weights
from xaidiff.faces.canvas import apply_affine, to_face_frame
from xaidiff.faces.fields import as_places, pixel_grid, sample
from xaidiff.faces.fitting import directions, hair
from xaidiff.faces.fitting.bangs import draw_bangs
from xaidiff.faces.fitting.masks import part_masks
from xaidiff.faces.fitting.textures import draw_textures
from xaidiff.images.pixels import to_uint8
from xaidiff.images.region import Region
from xaidiff.images.resizing import resize_antialiased
from xaidiff.io.files import write_bytes

# CelebA's photos are aligned, so the face's square is the same in all of them. A region is a corner
# and two sides, each as x + iy in pixels.
FACE = Region(complex(*CROP[:2]), CROP[2] - CROP[0], (CROP[3] - CROP[1]) * 1j)
WHOLE_PHOTO = Region(0j, 178, 218j)


@dataclass(frozen=True)
class FittingConfig:
    """How much of CelebA's training split is read, and how the drawings are stored."""

    # The number of photos for the mean face.
    mean_photos: int = 500
    # The number of photos for the regression.
    feature_photos: int = 15000
    # The number of photos for the hair network.
    hair_photos: int = 6000
    # The landmark network's probability of a face, up to which a photo is left out.
    min_presence: float = 0.9
    # The masks and the textures of the skin are rounded to multiples of one over this.
    texture_steps: int = 256
    # The same for the bangs.
    bangs_steps: int = 64


FITTING = FittingConfig()


class TrainingFace(NamedTuple):
    """One of CelebA's photos, with its landmarks."""

    photo: Image.Image
    portrait: Tensor
    points: Tensor  # (468, 3), in the face frame
    labels: dict[str, bool]


def training_faces(celeba: Path, limit: int, labels: Sequence[str] = ()) -> Iterator[TrainingFace]:
    """Yield those of `limit` training photos on which the landmarks are found with confidence."""
    for photo, values in read_photos(celeba, "train", limit=limit, labels=labels):
        portrait = mesh.crop_portrait(photo, FACE)
        points, presence = mesh.find_mesh(portrait)
        if presence > FITTING.min_presence:
            yield TrainingFace(photo, portrait, points[0], dict(zip(labels, values, strict=True)))


def mean_landmarks(celeba: Path) -> Tensor:
    """Return the landmarks of the mean face."""
    faces = training_faces(celeba, FITTING.mean_photos)
    return torch.stack([face.points for face in faces]).mean(0)


def fit_features(celeba: Path) -> Mapping[str, Tensor]:
    """Return the tensors of the features' file."""
    mean = mean_landmarks(celeba)
    names = [*directions.LABELLED.values(), *directions.CONTROLS]
    points = []
    unwrapped = []
    labels = []
    for face in training_faces(celeba, FITTING.feature_photos, [*names, *directions.UNUSABLE]):
        if any(face.labels[name] for name in directions.UNUSABLE):
            continue
        points.append(face.points)
        unwrapped.append(mesh_space.unwrap(face.portrait, face.points, mean)[0].half())
        labels.append([float(face.labels[name]) for name in names])
    dataset = directions.FaceDataset(
        points=torch.stack(points),
        unwrapped=torch.stack(unwrapped),
        labels=dict(zip(names, torch.tensor(labels).T, strict=True)),
    )
    return directions.fit_directions(dataset, mean) | {"mean": mean}


def round_to_steps(values: Tensor, steps: int) -> Tensor:
    """Round to multiples of 1 / steps. The web page's copy then compresses to half of the size."""
    return (values * steps).round() / steps


def make_drawings(celeba: Path) -> Mapping[str, Tensor]:
    """Return the tensors of the drawings' file. Of the data, only the mean landmarks go into it."""
    mean = mean_landmarks(celeba)
    return {
        "parts": round_to_steps(torch.cat(list(part_masks(mean)), 1), FITTING.texture_steps),
        "textures": round_to_steps(draw_textures(mean), FITTING.texture_steps),
        "bangs": round_to_steps(draw_bangs(), FITTING.bangs_steps),
    }


def photo_mask() -> Tensor:
    """Return a boolean map over the wide view, which is true within CelebA's photo."""
    corners = torch.tensor([[-1.0, -1], [1, 1]])
    top_left, bottom_right = apply_affine(corners, to_face_frame(WHOLE_PHOTO, FACE))
    places = pixel_grid(hair.LABEL_SIDE, mesh.WIDE_SPAN)[0]
    return ((places > top_left) & (places < bottom_right)).all(2)


def fit_hair(celeba: Path) -> Mapping[str, Tensor]:
    """Label the photos' hair by rules, train the hair network on that, and return its weights."""
    mean = mean_landmarks(celeba)
    masks = part_masks(mean)
    face_and_skin = torch.cat([masks.face, masks.skin], 1)
    is_in_photo = photo_mask()
    views = []
    label_maps = []
    for face in training_faces(celeba, FITTING.hair_photos, hair.ATTRIBUTES):
        wide = mesh.crop_wide_view(face.photo, FACE)
        coordinates = as_places(mesh_space.mesh_coordinates(face.points, mean))
        label_map = hair.label_hair(
            wide,
            matte=mesh.matte_network()(wide),
            parts=sample(face_and_skin, coordinates, span=1),
            is_in_photo=is_in_photo,
            attributes=face.labels,
        )
        if label_map is not None:
            views.append(to_uint8(resize_antialiased(wide, (mesh.HAIR_SIDE, mesh.HAIR_SIDE))))
            label_maps.append(label_map)
    config = hair.HAIR_TRAINING
    training = hair.train_hair_network(torch.cat(views), torch.stack(label_maps), config)
    *_, network = tqdm(training, total=config.steps, unit="step")
    return network.state_dict()


def for_storage(tensor: Tensor) -> Tensor:
    """Return a copy to store. Images and kernels are large and need few digits: 16 bits."""
    return (tensor.half() if tensor.ndim == 4 else tensor.clone()).contiguous()


def main() -> None:
    """Make the files that the command line asks for."""
    jobs = {
        "features": (fit_features, weights.FEATURES_FILE),
        "drawings": (make_drawings, weights.DRAWINGS_FILE),
        "hair": (fit_hair, weights.HAIR_FILE),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("celeba", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(jobs))
    parser.add_argument("--out", type=Path, default=weights.FITTED_FOLDER)
    args = parser.parse_args()
    torch.set_flush_denormal(True)  # subnormal numbers are slow
    for name in args.only or jobs:
        make, file = jobs[name]
        torch.manual_seed(0)
        tensors = {key: for_storage(tensor) for key, tensor in make(args.celeba).items()}
        write_bytes(args.out / file, save(tensors))


if __name__ == "__main__":
    main()
