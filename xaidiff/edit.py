"""`xaidiff.edit_face`."""

from collections.abc import Mapping

import torch
from PIL import Image

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.faces.features import Edit, checked_amounts
from xaidiff.faces.photo import drawn_on_photo, face_in
from xaidiff.faces.renderer import STYLES, FaceRenderer
from xaidiff.images.framing import Framing, frame
from xaidiff.images.loading import ImageLike, load_image
from xaidiff.pipeline.placement import plain_torch


def edit_face(
    image: ImageLike, changes: Mapping[str, float], *, seed: int = 0, face: int | None = None
) -> Image.Image:
    """Change named features of a face. No classifier is involved.

    Args:
        image: a path, a PIL image or a uint8 array.
        changes: an amount for each of some `FACE_FEATURES`. 1 is a plain change, and most
            features also take negative amounts.
        seed: chooses the style of frames, lipstick, wrinkles and beards.
        face: which face to change, counting from 1, the largest.

    Returns:
        The whole photo with the edit, at its own size.

    Raises:
        InputError: if there is no face, or a feature or an amount is unknown or out of range.

    Example:
        >>> xaidiff.edit_face("me.jpg", {"smile": 1.0, "eyeglasses": 1}).save("edited.png")
    """
    edit = Edit.of(checked_amounts(changes), Settings({}, seed=seed).seed % STYLES)
    with plain_torch(torch.device("cpu")):
        photo = load_image(image, "white")
        region = face_in(frame(photo, Framing((128, 128), "face"), 3, True, face))
        renderer = region and FaceRenderer.of(photo, region)
        if not (region and renderer and renderer.has_mesh):
            raise InputError("No face was found in this picture.")
        return drawn_on_photo(photo, region, renderer, edit)
