"""Make assets/faces/, and measure whether any of them copies a training face.

python scripts/make_example_faces.py CELEBA SHARP

SHARP is a folder of aligned faces of 256 pixels. Each portrait begins as a sample of the face
prior. A linear model of all those faces redraws its eyes, nose and mouth. The face model then
varies its age, its hair and its expression.
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor

from xaidiff._data.celeba import load_celeba
from xaidiff._evaluation.memorisation import memorisation
from xaidiff._files import shipped
from xaidiff._images.blur import blur
from xaidiff._images.pixels import from_bytes, luma, per_channel, to_image, to_tensor
from xaidiff._images.region import Region
from xaidiff._images.resizing import resample, stretch
from xaidiff._methods.noise import Noise, noise_levels
from xaidiff.faces import hair, mesh_space
from xaidiff.faces.canvas import canvas_of, placement
from xaidiff.faces.face import Face, Parts, read_face
from xaidiff.faces.features import Edit
from xaidiff.faces.fields import grid, masked_blur, masked_mean, ramp, read
from xaidiff.faces.mesh import cut_portrait
from xaidiff.faces.photo import drawn_on_photo
from xaidiff.faces.redrawing import aligned, face_networks
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.faces.weights import weights

SIDE = 384
STEPS, TEMPERATURE, COARSE_SIGMA = 24, 0.96, 0.5
COMPONENTS = 60  # of the linear model; far fewer than its faces, so it cannot hold any of them
TEXTURE_SIDE = 256
BACKDROPS = ((0.5, 0.56, 0.62), (0.62, 0.56, 0.46), (0.3, 0.42, 0.4), (0.58, 0.58, 0.58))


class Portrait(NamedTuple):
    seed: int
    changes: dict[str, float]


PORTRAITS = [Portrait(75, {})]


def sample(seeds: list[int]) -> Tensor:
    """Second-order ancestral sampling. Slightly less of the coarse noise gives cleaner faces."""
    prior, noise = face_networks().prior, Noise(seeds, torch.device("cpu"))
    sigmas, previous = noise_levels(40.0, 0.02, STEPS, rho=7), None
    x = TEMPERATURE * sigmas[0] * noise.normal(3, 64, 64)
    for now, then in pairwise(sigmas):
        estimate = prior.denoise(x, x.new_full((len(x),), now)).clamp(-1, 1)
        ahead = estimate if previous is None or then == 0 else previous.lerp(estimate, 1.5)
        kept, scale = (then / now) ** 2, TEMPERATURE if now > COARSE_SIGMA else 1
        x = ahead.lerp(x, kept) + scale * then * (1 - kept) ** 0.5 * noise.normal(3, 64, 64)
        previous = estimate
    return x.clamp(-1, 1)


def tones_of(face: Face) -> Tensor:
    unwrapped = mesh_space.unwrap(face.portrait, face.points, weights().mean, TEXTURE_SIDE)
    return mesh_space.to_tones(unwrapped)


def outline_of(face: Face) -> Tensor:
    """Return a face's coarse colours and its shape, from which the linear model works."""
    mask = stretch(Parts(*weights().parts.split(1, dim=1)).inner_face, (40, 40))
    coarse = stretch(tones_of(face), (40, 40))
    colours = (coarse - 0.7 * masked_mean(coarse, mask)) * mask
    return torch.cat([colours.flatten(), 12 * (face.points - face.points.mean(0)).flatten()])


class LinearModel:
    """Predicts a sharp face in mesh space from its outline."""

    def __init__(self, folder: Path) -> None:
        outlines, textures, classifier = [], [], face_networks().classifier
        for path in sorted(folder.glob("*.jpg")):
            photo = Image.open(path).convert("RGB")
            for each in (photo, ImageOps.mirror(photo)):
                face = read_face(cut_portrait(each, Region.whole(each)))
                odds = classifier.margins(aligned(face.portrait))[0]
                if max(odds[classifier.labels.index(name)] for name in ("eyeglasses", "bangs")) < 0:
                    outlines.append(outline_of(face))
                    textures.append(tones_of(face).flatten())
        self.mean = torch.stack(outlines).mean(0)
        self.basis = torch.linalg.svd(torch.stack(outlines) - self.mean, False).Vh[:COMPONENTS].T
        self.weights = self.scores(torch.stack(outlines)).pinverse() @ torch.stack(textures)

    def scores(self, outlines: Tensor) -> Tensor:
        return torch.cat([(outlines - self.mean) @ self.basis, torch.ones(len(outlines), 1)], 1)

    def tones(self, face: Face) -> Tensor:
        predicted = self.scores(outline_of(face)[None]) @ self.weights
        return predicted.view(1, 3, TEXTURE_SIDE, TEXTURE_SIDE)


def redrawn(small: Tensor, model: LinearModel, seed: int) -> Tensor:
    """Turn a sample of 64 pixels into a portrait before a plain backdrop."""
    enlarger = face_networks().enlarger
    assert enlarger is not None
    soft = resample(enlarger(small).clamp(-1, 1), (SIDE, SIDE)).clamp(-1, 1)
    whole = Region.whole(photo := to_image(soft[0]))
    renderer = FaceRenderer.of(photo, whole)
    face, everywhere = renderer.face, torch.ones(1, 1, SIDE, SIDE)
    canvas = canvas_of(soft, placement(whole, whole), torch.tensor(2 / SIDE), everywhere)
    maps = renderer.maps(canvas, renderer.textures(0, canvas.pixel))
    masks = Parts(*read(face.parts, canvas.places).split(1, dim=1))

    # The sample keeps its broad light and colour, and the linear model gives all the detail.
    own, drawn = mesh_space.to_tones(soft), read(model.tones(face), maps.coordinates, 1, "bicubic")
    inside = ramp(masks.inner_face, 0.3, 1) * (1 - maps.hair)
    drawn = drawn + masked_blur(own - drawn, inside + 1e-6, 14) + 1.1 * (drawn - blur(drawn, 1.8))
    noise = torch.randn(2, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(seed))
    pores = 0.04 * blur(noise[:1], 0.7) + 0.06 * blur(noise[1:], 2.5)
    strands = 0.085 * read(hair.strands(face), canvas.places, mode="bicubic")
    tones = own.lerp(drawn, inside) + (1 - maps.hair) * pores + maps.hair * strands
    person = mesh_space.from_tones(tones)

    x, y = grid(SIDE, 1)[:, None].unbind(-1)
    backdrop = per_channel(soft, BACKDROPS[seed % len(BACKDROPS)]) - 0.12 * (x**2 + y + 0.3 * x)
    edge = blur(maps.person, 2) + 1.3 * blur(maps.hair, 4) * strands * luma(everywhere)
    return backdrop.lerp(person, ramp(edge, 0.55, 0.85))


def finished(picture: Tensor, changes: dict[str, float], seed: int) -> Image.Image:
    whole = Region.whole(photo := to_image(picture[0]))
    return drawn_on_photo(photo, whole, FaceRenderer.of(photo, whole), Edit.of(changes, seed % 3))


@torch.no_grad()
def main(celeba: Path, sharp: Path) -> None:
    model, faces = LinearModel(sharp), []
    for number, (seed, changes) in enumerate(PORTRAITS, 1):
        face = finished(redrawn(sample([seed]), model, seed), changes, seed)
        path = shipped("assets") / "faces" / f"portrait_{number:02}.jpg"
        face.save(path, quality=95, subsampling=0)
        faces.append(to_tensor(face.resize((64, 64), Image.Resampling.LANCZOS)))
    unseen = from_bytes(load_celeba(celeba, "test", limit=64).pixels)
    print(memorisation(torch.stack(faces), unseen, load_celeba(celeba, "train").pixels))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
