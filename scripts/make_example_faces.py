"""Make the synthetic example portraits in assets/faces/, and check that none copies a real face.

    python scripts/make_example_faces.py CELEBA SHARP

SHARP is a folder of aligned faces of 256 pixels. Each portrait is made in four steps:

1. The *prior*, our diffusion model of faces, draws a sample of 64 pixels, which is then enlarged.
2. A linear model of the faces in SHARP predicts sharp eyes, nose and mouth for it.
3. The person is cut out and put on a plain background.
4. The face renderer (`xaidiff.faces`) changes named *features*, such as the age, the hair and the
   expression, each by an *amount*, where 1 is a clear change.

Last, the script prints how close the portraits are to CelebA's training faces, beside the same
figure for real faces that the prior has not seen.

Images are (1, 3, height, width), with colours in -1..1. *Tones* are about atanh(colour). *Mesh
space* is a UV map, from -1 to 1, in which every face lines up with the mean face. A `Face` is the
renderer's analysis of a face, a `Canvas` tells where a picture's pixels lie on it, and `Maps` give
each pixel's place in mesh space and the soft masks of the hair and the person.
"""

import sys
from dataclasses import dataclass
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
from xaidiff.faces.canvas import Canvas, Maps, make_canvas, to_face_frame
from xaidiff.faces.face import Face, PartMasks, analyse_face, mean_face_masks
from xaidiff.faces.features import Edit
from xaidiff.faces.fields import masked_blur, masked_mean, pixel_grid, sample, smoothstep, split_xy
from xaidiff.faces.mesh import crop_portrait
from xaidiff.faces.photo import draw_on_photo
from xaidiff.faces.redrawing import editor_input, face_networks
from xaidiff.faces.renderer import STYLE_COUNT, FaceRenderer
from xaidiff.faces.weights import face_weights
from xaidiff.images.blur import blur
from xaidiff.images.face_detector import find_faces
from xaidiff.images.pixels import from_uint8, luma, per_channel, to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.images.resizing import resize_antialiased, resize_lanczos
from xaidiff.io.files import shipped_path
from xaidiff.methods.noise import Noise, noise_levels

SIDE = 384  # pixels of a portrait
PRIOR_SIDE = 64  # pixels of the prior's images
# The backgrounds.
BLUE = (-0.45, -0.33, -0.2)
BROWN = (-0.22, -0.3, -0.4)
GREEN = (-0.48, -0.37, -0.4)
GREY = (-0.33, -0.33, -0.33)
WHITE = (0.78, 0.8, 0.82)  # the web page's lesson on shortcuts needs a smile between bright borders


@dataclass(frozen=True)
class ExampleFacesConfig:
    """Settings of the sampler and of the linear model."""

    # The number of denoising steps.
    steps: int = 24
    # The highest and the lowest noise level.
    sigma_range: tuple[float, float] = (40.0, 0.02)
    # The factor on the coarse noise. Slightly less of it gives cleaner faces.
    temperature: float = 0.96
    # The noise level above which noise counts as coarse.
    coarse_sigma: float = 0.5
    # The linear model's principal components. They are far fewer than its faces, so it cannot hold
    # any of them.
    components: int = 60
    # The side of the face that it predicts, in pixels of mesh space.
    texture_side: int = 256
    # The side of the coarse face from which it predicts.
    coarse_side: int = 40
    # The share of the face's mean colour that is taken out of that input.
    mean_colour_removal: float = 0.7
    # The weight of the landmarks in that input. The colours have the weight 1.
    landmark_weight: float = 12
    # The tones of skin in neutral light, less their luma.
    skin_hue: tuple[float, float, float] = (0.36, -0.11, -0.33)
    # The share of a colour cast that is removed.
    cast_removal: float = 0.6


EXAMPLE_FACES = ExampleFacesConfig()


class Portrait(NamedTuple):
    """What makes one portrait."""

    seed: int
    background: tuple[float, float, float]
    changes: dict[str, float]  # the amount of each feature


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


def sample_prior(seed: int) -> Tensor:
    """Draw a small face from the prior, by second-order ancestral sampling."""
    config = EXAMPLE_FACES
    prior = face_networks().prior
    noise = Noise([seed], torch.device("cpu"))
    sigmas = noise_levels(*config.sigma_range, config.steps, rho=7)
    x = config.temperature * sigmas[0] * noise.normal(3, PRIOR_SIDE, PRIOR_SIDE)
    previous = None
    for sigma, next_sigma in pairwise(sigmas):
        denoised = prior.denoise(x, x.new_full((len(x),), sigma)).clamp(-1, 1)
        if previous is None or next_sigma == 0:
            extrapolated = denoised
        else:
            extrapolated = previous.lerp(denoised, 1.5)
        # x = kept x + (1 - kept) extrapolated + next_sigma sqrt(1 - kept) noise
        kept = (next_sigma / sigma) ** 2
        temperature = config.temperature if sigma > config.coarse_sigma else 1
        noise_scale = temperature * next_sigma * (1 - kept) ** 0.5
        x = extrapolated.lerp(x, kept) + noise_scale * noise.normal(3, PRIOR_SIDE, PRIOR_SIDE)
        previous = denoised
    return x.clamp(-1, 1)


def unwrapped_tones(face: Face) -> Tensor:
    """Return a face's tones in mesh space."""
    side = EXAMPLE_FACES.texture_side
    unwrapped = mesh_space.unwrap(face.portrait, face.points, face_weights().mean, side)
    return mesh_space.to_tones(unwrapped)


def coarse_description(face: Face) -> Tensor:
    """Return the linear model's input: a vector of a face's coarse colours and its landmarks."""
    size = (EXAMPLE_FACES.coarse_side, EXAMPLE_FACES.coarse_side)
    mask = resize_antialiased(mean_face_masks().inner_face, size)
    tones = resize_antialiased(unwrapped_tones(face), size)
    colours = (tones - EXAMPLE_FACES.mean_colour_removal * masked_mean(tones, mask)) * mask
    shape = EXAMPLE_FACES.landmark_weight * (face.points - face.points.mean(0))
    return torch.cat([colours.flatten(), shape.flatten()])


def is_uncovered(face: Face) -> bool:
    """Tell whether the built-in classifier sees neither eyeglasses nor bangs on a face."""
    classifier = face_networks().classifier
    log_odds = classifier.log_odds(editor_input(face.portrait))[0]
    return all(log_odds[classifier.labels.index(name)] < 0 for name in ("eyeglasses", "bangs"))


class LinearModel:
    """A principal component regression from a face's coarse description to its sharp tones."""

    def __init__(self, folder: Path) -> None:
        """Fit the model on a folder of aligned faces, and on their mirror images."""
        descriptions = []
        textures = []
        for path in sorted(folder.glob("*.jpg")):
            photo = Image.open(path).convert("RGB")
            for image in (photo, ImageOps.mirror(photo)):
                face = analyse_face(crop_portrait(image, Region.whole(image)))
                if is_uncovered(face):
                    descriptions.append(coarse_description(face))
                    textures.append(unwrapped_tones(face).flatten())
        inputs = torch.stack(descriptions)
        self.mean = inputs.mean(0)
        axes = torch.linalg.svd(inputs - self.mean, full_matrices=False).Vh
        self.basis = axes[: EXAMPLE_FACES.components].T
        self.weights = self._project(inputs).pinverse() @ torch.stack(textures)

    def _project(self, inputs: Tensor) -> Tensor:
        """Return the principal components of some descriptions, and a column of ones."""
        return torch.cat([(inputs - self.mean) @ self.basis, torch.ones(len(inputs), 1)], 1)

    def predict(self, face: Face) -> Tensor:
        """Return sharp tones for a blurry face, in mesh space."""
        tones = self._project(coarse_description(face)[None]) @ self.weights
        return tones.view(1, 3, EXAMPLE_FACES.texture_side, EXAMPLE_FACES.texture_side)


def analyse(picture: Tensor) -> tuple[Face, Canvas, Maps]:
    """Run the renderer's analysis on a picture that is exactly a face's square."""
    photo = to_image(picture[0])
    whole = Region.whole(photo)
    renderer = FaceRenderer.from_photo(photo, whole)
    canvas = make_canvas(
        picture,
        to_frame=to_face_frame(whole, whole),
        photo_pixel=torch.tensor(2 / SIDE),
        free=torch.ones(1, 1, SIDE, SIDE),
    )
    return renderer.face, canvas, renderer.maps(canvas, renderer.textures(0, canvas.pixel))


def blend_in_detail(own: Tensor, predicted: Tensor, masks: PartMasks, maps: Maps) -> Tensor:
    """Return tones with the broad light and colour of a sample, and the linear model's detail."""
    inner_face = smoothstep(masks.inner_face, 0.3, 1) * (1 - maps.hair)
    broad_difference = masked_blur(own - predicted, inner_face + 1e-6, 14)
    sharpening = 1.1 * (predicted - blur(predicted, 1.8))
    detailed = predicted + broad_difference + sharpening
    # The samples' jaws and necks are ragged, so the linear model draws those too.
    x, y = split_xy(maps.coordinates)
    jaw = smoothstep(blur(masks.face, 8), 0.03, 0.3) * smoothstep(y, -0.1, 0.3)
    neck = smoothstep(x.abs(), 0.6, 0.4) * smoothstep(y, 0.3, 0.6)
    jaw_and_neck = jaw.maximum(neck) * (1 - blur(maps.hair, 3))
    return own.lerp(detailed, inner_face.maximum(jaw_and_neck))


def white_balance_change(tones: Tensor, skin: Tensor) -> Tensor:
    """Return the change that takes most of a colour cast away, and keeps the skin's brightness."""
    colour = masked_mean(tones, skin)
    hue = colour - luma(colour)
    return EXAMPLE_FACES.cast_removal * (per_channel(tones, EXAMPLE_FACES.skin_hue) - hue)


def person_mask(maps: Maps, face: Tensor, strands: Tensor) -> Tensor:
    """Return the person's mask without its lumps, and frayed by `strands` where there is hair."""
    # Beside the jaw and the neck, only hair is kept.
    x, y = split_xy(maps.coordinates)
    shoulders = 0.6 * (y - 0.8).clamp(min=0)
    beside_jaw = smoothstep(y, 0.15, 0.3) * smoothstep(x.abs() - shoulders, 0.48, 0.52)
    person = maps.person * (1 - beside_jaw * (1 - smoothstep(blur(maps.hair, 8), 0.05, 0.4)))

    # The top of the head is cut to an ellipse.
    x, y = split_xy(pixel_grid(SIDE, span=1))
    radius = (x / 0.9).hypot((y - 0.15).clamp(max=0) / 1.14)
    person = (person * smoothstep(radius, 1.03, 0.97)).maximum(face)

    # The outline is smoothed, more so near hair, and loses what its mirror image lacks.
    near_hair = smoothstep(blur(maps.hair, 10), 0.05, 0.4)
    person = blur(person, 5).lerp(blur(person, 12), near_hair)
    person = person.minimum(person.flip(3) + 0.2) + 0.9 * near_hair * strands
    return smoothstep(person, 0.52, 0.82).maximum(smoothstep(face, 0.2, 0.8))


def plain_background(colour: tuple[float, float, float]) -> Tensor:
    """Return a background that gets a little darker toward the sides and the bottom."""
    x, y = split_xy(pixel_grid(SIDE, span=1))
    return per_channel(x, colour) - 0.14 * (x**2 + y + 0.3 * x)


def sharp_portrait(small: Tensor, model: LinearModel, portrait: Portrait) -> Tensor:
    """Turn a sample of the prior into a sharp portrait on a plain background."""
    enlarger = face_networks().enlarger  # a super-resolution network that doubles the side
    assert enlarger is not None
    blurry = resize_lanczos(enlarger(small).clamp(-1, 1), (SIDE, SIDE)).clamp(-1, 1)
    face, canvas, maps = analyse(blurry)
    masks = PartMasks.from_channels(sample(face.parts, canvas.places))
    predicted = sample(model.predict(face), maps.coordinates, span=1, mode="bicubic")
    tones = blend_in_detail(mesh_space.to_tones(blurry), predicted, masks, maps)

    # Noise gives the skin its pores, and the hair its strands.
    noise = torch.randn(2, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(portrait.seed))
    pores = 0.04 * blur(noise[:1], 0.7) + 0.06 * blur(noise[1:], 2.5)
    strands = 0.055 * sample(hair.strands(face), canvas.places, mode="bicubic").clamp(-2, 2)
    tones = tones + (1 - maps.hair) * pores + 0.6 * maps.hair * strands

    tones = tones + (1 - 0.8 * maps.hair) * white_balance_change(tones, masks.skin)
    person = mesh_space.from_tones(tones)
    alpha = person_mask(maps, masks.face, strands)
    return plain_background(portrait.background).lerp(person, alpha)


def change_features(picture: Tensor, portrait: Portrait) -> Image.Image:
    """Draw the portrait's changes of age, hair and expression."""
    photo = to_image(picture[0])
    whole = Region.whole(photo)
    edit = Edit.from_amounts(portrait.changes, style=portrait.seed % STYLE_COUNT)
    return draw_on_photo(photo, whole, FaceRenderer.from_photo(photo, whole), edit)


def extend_below(photo: Image.Image) -> Image.Image:
    """Add blurred rows if the face detector's square reaches below the picture.

    A crop would otherwise repeat the last row there, which shows as streaks.
    """
    square_bottom = find_faces(photo)[0].point(0.5 + 1j).imag
    missing_rows = round(square_bottom) - SIDE
    if missing_rows < SIDE / 50:
        return photo
    longer = F.pad(to_tensor(photo), (0, 0, 0, missing_rows), "replicate")
    is_below = smoothstep(torch.arange(SIDE + missing_rows)[:, None], SIDE - 14, SIDE + 4)
    return to_image(longer.lerp(blur(longer, 7), is_below))


@torch.no_grad()
def main(celeba: Path, sharp: Path) -> None:
    """Write the portraits, and print the check for copies."""
    model = LinearModel(sharp)
    thumbnails = []
    for number, portrait in enumerate(PORTRAITS, 1):
        picture = sharp_portrait(sample_prior(portrait.seed), model, portrait)
        photo = extend_below(change_features(picture, portrait))
        path = shipped_path("assets") / "faces" / f"portrait_{number:02}.jpg"
        photo.save(path, quality=95, subsampling=0)
        thumbnail = photo.resize((PRIOR_SIDE, PRIOR_SIDE), Image.Resampling.LANCZOS)
        thumbnails.append(to_tensor(thumbnail))
    unseen = from_uint8(load_celeba(celeba, "test", limit=64).pixels)
    print(memorisation(torch.stack(thumbnails), unseen, load_celeba(celeba, "train").pixels))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
