"""The public function `xaidiff.edit_face`, which changes named features of a face in a photo.

xaidiff explains a face classifier by searching among *face features*: changes such as a smile or a
beard, which `xaidiff.faces` draws by warping and recolouring the photo. This function offers that
renderer on its own, with no classifier and no search.

An edit is an *amount* (a signed strength) for each feature, and a *style*: a number that chooses a
variant of what is drawn, such as the frames of eyeglasses. An explanation reports both. Given those
amounts, and that style as the seed, this function draws the explanation's edit again.
"""

from collections.abc import Mapping

import torch
from PIL import Image

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.faces.features import Edit, check_amounts
from xaidiff.faces.photo import draw_on_photo, find_input_face
from xaidiff.faces.renderer import STYLE_COUNT, FaceRenderer
from xaidiff.images.framing import Framing, frame
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.pipeline.placement import plain_torch

# The preprocessing that finds a face and cuts out an upright square of 128 pixels around it.
# `frame` applies it. Only the square's position in the photo is used here.
_FACE_FRAMING = Framing((128, 128), "face")
_RGB_CHANNELS = 3


def edit_face(
    image: ImageLike, changes: Mapping[str, float], *, seed: int = 0, face: int | None = None
) -> Image.Image:
    """Change named features of a face. No classifier is involved.

    Args:
        image: A path, a PIL image, a uint8 array, or a tensor of uint8 or of floats from 0 to 1.
        changes: An amount for each feature to change, by its name in `xaidiff.FACE_FEATURES`. An
            amount of 1 is a clear change, and most features also take negative amounts.
        seed: Chooses among three styles of eyeglasses, lipstick, wrinkles, beards and bangs.
        face: Which face to change, counting from 1 for the largest. The default is the largest.

    Returns:
        The whole photo with the edit, in RGB and at its own size.

    Raises:
        InputError: If the image cannot be read or has no such face, if a feature is unknown, or if
            an amount or the seed is out of range.

    Example:
        >>> xaidiff.edit_face("me.jpg", {"smile": 1.0, "eyeglasses": 1}).save("edited.png")
    """
    amounts = check_amounts(changes)
    # `Settings` holds an explanation's options. It is built only to validate the seed.
    seed = Settings({}, seed=seed).seed
    edit = Edit.from_amounts(amounts, style=seed % STYLE_COUNT)
    with plain_torch(torch.device("cpu")):  # undoes the caller's autocast or inference mode
        photo = load_image(image, "white")  # transparent pixels become white
        # The face's square in the photo, or None if no face was detected.
        region = find_input_face(frame(photo, _FACE_FRAMING, _RGB_CHANNELS, align=True, face=face))
        if region is not None:
            renderer = FaceRenderer.from_photo(photo, region)
            if renderer.has_mesh:  # a second network, which finds landmarks, sees the face too
                return draw_on_photo(photo, region, renderer, edit)
        raise InputError("No face was found in this picture.")
