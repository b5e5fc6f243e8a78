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
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from xaidiff.data.celeba import load_celeba
from xaidiff.evaluation.memorisation import memorisation
from xaidiff.faces import hair, mesh_space
from xaidiff.faces.canvas import Canvas, Maps, canvas_of, placement
from xaidiff.faces.face import Face, Parts, read_face
from xaidiff.faces.features import Edit
from xaidiff.faces.fields import grid, masked_blur, masked_mean, ramp, read
from xaidiff.faces.mesh import cut_portrait
from xaidiff.faces.photo import drawn_on_photo
from xaidiff.faces.redrawing import aligned, face_networks
from xaidiff.faces.renderer import STYLES, FaceRenderer
from xaidiff.faces.weights import weights
from xaidiff.images.blur import blur
from xaidiff.images.face_detector import find_faces
from xaidiff.images.pixels import from_bytes, luma, per_channel, to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.images.resizing import resample, stretch
from xaidiff.io.files import shipped
from xaidiff.methods.noise import Noise, noise_levels

SIDE = 384
STEPS, TEMPERATURE, COARSE_SIGMA = 24, 0.96, 0.5
COMPONENTS = 60  # of the linear model; far fewer than its faces, so it cannot hold any of them
TEXTURE_SIDE = 256
SKIN_HUE = (0.36, -0.11, -0.33)  # of skin in neutral light: its tones, less their luma
BLUE, BROWN, GREEN = (-0.45, -0.33, -0.2), (-0.22, -0.3, -0.4), (-0.48, -0.37, -0.4)
GREY = (-0.33, -0.33, -0.33)
WHITE = (0.78, 0.8, 0.82)  # the lesson on shortcuts needs a smile between bright borders


class Portrait(NamedTuple):
    seed: int
    backdrop: tuple[float, float, float]
    changes: dict[str, float]


# CelebA's women wear much make-up, which most visitors do not.
PLAIN = {"make_up": -0.9, "lipstick": -0.9, "masculine": 0.3}
OLD = {"age": 1.5, "wrinkles": 1.4, "thick_brows": -0.5, "fuller_face": 0.6, "grey_hair": 0.55}
PORTRAITS = [
    Portrait(476, BLUE, PLAIN | {"smile": -0.2, "lipstick": -1.3}),
    Portrait(385, BROWN, {"wrinkles": 0.3}),
    Portrait(182, GREEN, {"exposure": 0.2}),
    Portrait(295, WHITE, PLAIN),
    Portrait(103, GREY, {"beard": 0.6, "exposure": 0.2}),
    Portrait(411, BLUE, {"eyeglasses": 0.7, "smile": 0.3}),
    Portrait(255, GREY, PLAIN | OLD | {"exposure": 0.3}),
    Portrait(403, BROWN, {"exposure": 0.2}),
    Portrait(62, GREEN, {"make_up": -0.6, "masculine": 0.4, "age": 0.5, "exposure": -0.3}),
    Portrait(85, BROWN, {"exposure": 0.3}),
    Portrait(153, BLUE, OLD),
    Portrait(112, GREY, PLAIN | {"bangs": 0.8, "age": 0.7, "wrinkles": 0.5, "masculine": 0.6}),
]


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
                odds = classifier.log_odds(aligned(face.portrait))[0]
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


def surface_of(picture: Tensor) -> tuple[Face, Canvas, Maps]:
    whole = Region.whole(photo := to_image(picture[0]))
    renderer, everywhere = FaceRenderer.of(photo, whole), torch.ones(1, 1, SIDE, SIDE)
    canvas = canvas_of(picture, placement(whole, whole), torch.tensor(2 / SIDE), everywhere)
    return renderer.face, canvas, renderer.maps(canvas, renderer.textures(0, canvas.pixel))


def redrawn(small: Tensor, model: LinearModel, portrait: Portrait) -> Tensor:
    """Turn a sample of 64 pixels into a sharp portrait."""
    enlarger = face_networks().enlarger
    assert enlarger is not None
    soft = resample(enlarger(small).clamp(-1, 1), (SIDE, SIDE)).clamp(-1, 1)
    face, canvas, maps = surface_of(soft)

    # The sample keeps its broad light and colour, and the linear model gives all the detail.
    own, drawn = mesh_space.to_tones(soft), read(model.tones(face), maps.coordinates, 1, "bicubic")
    masks = Parts(*read(face.parts, canvas.places).split(1, dim=1))
    inner = ramp(masks.inner_face, 0.3, 1) * (1 - maps.hair)
    drawn = drawn + masked_blur(own - drawn, inner + 1e-6, 14) + 1.1 * (drawn - blur(drawn, 1.8))
    # The samples' jaws and necks are ragged, so the linear model draws those too.
    x, y = maps.coordinates[:, None].unbind(-1)
    lower_face = ramp(blur(masks.face, 8), 0.03, 0.3) * ramp(y, -0.1, 0.3)
    neck = ramp(x.abs(), 0.6, 0.4) * ramp(y, 0.3, 0.6)
    inside = inner.maximum(lower_face.maximum(neck) * (1 - blur(maps.hair, 3)))
    noise = torch.randn(2, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(portrait.seed))
    pores = 0.04 * blur(noise[:1], 0.7) + 0.06 * blur(noise[1:], 2.5)
    strands = 0.055 * read(hair.strands(face), canvas.places, mode="bicubic").clamp(-2, 2)
    tones = own.lerp(drawn, inside) + (1 - maps.hair) * pores + 0.6 * maps.hair * strands
    person = mesh_space.from_tones(tones + (1 - 0.8 * maps.hair) * cast_removal(tones, masks.skin))
    return backdrop_of(portrait.backdrop).lerp(person, outline_mask(maps, masks.face, strands))


def cast_removal(tones: Tensor, skin: Tensor) -> Tensor:
    """Return the change that takes most of a colour cast away, and keeps the skin's brightness."""
    colour = masked_mean(tones, skin)
    return 0.6 * (per_channel(tones, SKIN_HUE) - (colour - luma(colour)))


def outline_mask(maps: Maps, face: Tensor, strands: Tensor) -> Tensor:
    """Return the person's matte without its lumps, and frayed where there is hair."""
    x, y = maps.coordinates[:, None].unbind(-1)
    beside_jaw = ramp(y, 0.15, 0.3) * ramp(x.abs() - 0.6 * (y - 0.8).clamp(min=0), 0.48, 0.52)
    person = maps.person * (1 - beside_jaw * (1 - ramp(blur(maps.hair, 8), 0.05, 0.4)))
    across, down = grid(SIDE, 1)[:, None].unbind(-1)
    round_head = ramp((across / 0.9).hypot((down - 0.15).clamp(max=0) / 1.14), 1.03, 0.97)
    softness = ramp(blur(maps.hair, 10), 0.05, 0.4)
    person = (person * round_head).maximum(face)
    person = blur(person, 5).lerp(blur(person, 12), softness)
    person = person.minimum(person.flip(3) + 0.2) + 0.9 * softness * strands
    return ramp(person, 0.52, 0.82).maximum(ramp(face, 0.2, 0.8))


def backdrop_of(colour: tuple[float, float, float]) -> Tensor:
    x, y = grid(SIDE, 1)[:, None].unbind(-1)
    return per_channel(x, colour) - 0.14 * (x**2 + y + 0.3 * x)


def finished(picture: Tensor, portrait: Portrait) -> Image.Image:
    whole = Region.whole(photo := to_image(picture[0]))
    edit = Edit.of(portrait.changes, portrait.seed % STYLES)
    return with_room_below(drawn_on_photo(photo, whole, FaceRenderer.of(photo, whole), edit))


def with_room_below(photo: Image.Image) -> Image.Image:
    """Lengthen a picture softly if the face's crop reaches below it, where streaks would show."""
    lacking = round(find_faces(photo)[0].point(0.5 + 1j).imag) - SIDE
    if lacking < SIDE / 50:
        return photo
    longer = F.pad(to_tensor(photo), (0, 0, 0, lacking), "replicate")
    is_below = ramp(torch.arange(SIDE + lacking)[:, None], SIDE - 14, SIDE + 4)
    return to_image(longer.lerp(blur(longer, 7), is_below))


@torch.no_grad()
def main(celeba: Path, sharp: Path) -> None:
    model, faces = LinearModel(sharp), []
    for number, portrait in enumerate(PORTRAITS, 1):
        face = finished(redrawn(sample([portrait.seed]), model, portrait), portrait)
        path = shipped("assets") / "faces" / f"portrait_{number:02}.jpg"
        face.save(path, quality=95, subsampling=0)
        faces.append(to_tensor(face.resize((64, 64), Image.Resampling.LANCZOS)))
    unseen = from_bytes(load_celeba(celeba, "test", limit=64).pixels)
    print(memorisation(torch.stack(faces), unseen, load_celeba(celeba, "train").pixels))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
