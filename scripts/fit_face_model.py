"""Fit all of checkpoints/face-model/ from the data.

python scripts/fit_face_model.py CELEBA [--only features drawings hair] [--out DIR]
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.data.celeba import CROP, photos
from xaidiff.faces import mesh, mesh_space, weights
from xaidiff.faces.canvas import placement, transformed
from xaidiff.faces.face import Parts
from xaidiff.faces.fields import grid, read
from xaidiff.faces.fitting import directions, hair
from xaidiff.faces.fitting.bangs import draw_bangs
from xaidiff.faces.fitting.masks import part_masks
from xaidiff.faces.fitting.textures import draw_textures
from xaidiff.images.pixels import to_bytes
from xaidiff.images.region import Region
from xaidiff.images.resizing import stretch
from xaidiff.io.files import write_bytes

FACE = Region(complex(*CROP[:2]), CROP[2] - CROP[0], (CROP[3] - CROP[1]) * 1j)  # in CelebA's photos
PHOTO = Region(0j, 178, 218j)
MEAN_FACES, SURVEYED_FACES, HAIR_FACES = 500, 15000, 6000
SURE = 0.9  # the mesh's probability of a face, under which a photo is left out


def meshed(
    celeba: Path, limit: int, labels: Sequence[str] = ()
) -> Iterator[tuple[Image.Image, Tensor, Tensor, dict[str, bool]]]:
    """Yield training photos with their portraits, their points and their labels."""
    for photo, values in photos(celeba, "train", limit=limit, labels=labels):
        portrait = mesh.cut_portrait(photo, FACE)
        points, presence = mesh.find_mesh(portrait)
        if presence > SURE:
            yield photo, portrait, points[0], dict(zip(labels, values, strict=True))


def mean_face(celeba: Path) -> Tensor:
    return torch.stack([points for _, _, points, _ in meshed(celeba, MEAN_FACES)]).mean(0)


def fit_features(celeba: Path) -> Mapping[str, Tensor]:
    mean, rows = mean_face(celeba), []
    names = [*directions.LABELLED.values(), *directions.CONTROLS]
    for _, portrait, points, labels in meshed(
        celeba, SURVEYED_FACES, [*names, *directions.UNUSABLE]
    ):
        if not any(labels[name] for name in directions.UNUSABLE):
            unwrapped = mesh_space.unwrap(portrait, points, mean)[0].half()
            rows.append((points, unwrapped, torch.tensor([float(labels[name]) for name in names])))
    points, unwrapped, values = map(torch.stack, zip(*rows, strict=True))
    survey = directions.Survey(points, unwrapped, dict(zip(names, values.T, strict=True)))
    return directions.fit_directions(survey, mean) | {"mean": mean}


def draw_all(celeba: Path) -> Mapping[str, Tensor]:
    """Of the data, only the mean face's points go into the drawings."""
    mean = mean_face(celeba)
    masks = part_masks(mean)
    return {
        "parts": rounded(torch.cat([masks[name] for name in Parts._fields], 1), 256),
        "textures": rounded(draw_textures(mean), 256),
        "bangs": rounded(draw_bangs(), 64),
    }


def rounded(values: Tensor, steps: int) -> Tensor:
    """Round to multiples of 1 / steps. A site's files then compress to half of the size."""
    return (values * steps).round() / steps


def fit_hair(celeba: Path) -> Mapping[str, Tensor]:
    mean, views, labelled, config = mean_face(celeba), [], [], hair.HairTraining()
    masks = part_masks(mean)
    corners = transformed(torch.tensor([[-1.0, -1], [1, 1]]), placement(PHOTO, FACE))
    places = grid(mesh.HAIR_SIDE // 2, mesh.WIDE_SPAN)[0]
    is_in_photo = ((places > corners[0]) & (places < corners[1])).all(2)
    for photo, _, points, labels in meshed(celeba, HAIR_FACES, hair.LABELS):
        wide = mesh.cut_around(photo, FACE, mesh.WIDE_SPAN, mesh.WIDE_SIDE)
        coordinates = mesh_space.mesh_coordinates(points, mean).permute(0, 2, 3, 1)
        parts = read(torch.cat([masks["face"], masks["skin"]], 1), coordinates, 1)
        found = hair.hair_by_rules(wide, mesh.matte_network()(wide), parts, is_in_photo, labels)
        if found is not None:
            views.append(to_bytes(stretch(wide, (mesh.HAIR_SIDE,) * 2)))
            labelled.append(found)
    training = hair.train_hair_network(torch.cat(views), torch.stack(labelled), config)
    *_, network = tqdm(training, total=config.steps, unit="step")
    return network.state_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    parser.add_argument("--only", nargs="+", choices=["features", "drawings", "hair"])
    parser.add_argument("--out", type=Path, default=weights.FOLDER)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    jobs = {
        "features": (fit_features, weights.FEATURES_FILE),
        "drawings": (draw_all, weights.DRAWINGS_FILE),
        "hair": (fit_hair, weights.HAIR_FILE),
    }
    for fit, file in (jobs[name] for name in args.only or jobs):
        torch.manual_seed(0)
        # Images and kernels are large and need few digits. Shapes and the probe stay exact.
        tensors = {k: v.half() if v.ndim == 4 else v.clone() for k, v in fit(args.celeba).items()}
        write_bytes(args.out / file, save({k: v.contiguous() for k, v in tensors.items()}))


if __name__ == "__main__":
    main()
