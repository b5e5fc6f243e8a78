"""`Request`: everything that a visitor of the web page has chosen, as one value.

The page explains an image classifier with a *counterfactual*: a realistic image, close to a photo,
that gets the label which the visitor asks for. The page keeps its state in the browser, and sends
all of it with every call. `Request.read` checks the types of what arrives. The values are checked
where they are used.

A request is hashable, so it can be a cache's key. Its field names are the page's JSON keys.
"""

import base64
from dataclasses import dataclass, fields
from typing import Any

from PIL import Image, ImageOps

from xaidiff.errors import InputError
from xaidiff.images.loading import image_from_bytes
from xaidiff.registry import DEFAULT_LAM

# The longest data URL of a painted region, in characters.
_MAX_PAINTED_LENGTH = 2_000_000

# JSON has no tuples, and a whole number arrives as an int. Other fields take only their own type.
_ACCEPTED_TYPES: dict[type, tuple[type, ...]] = {float: (int, float), tuple: (list, tuple)}


@dataclass(frozen=True)
class Request:
    """A model, a photo, and the settings of an explanation."""

    # The name of one of the page's models: a classifier with the networks that explain it. The
    # name may also hold labels that the visitor has typed: see `typed_labels.py`.
    model: str = ""
    # The name of one of the photos that come with that model. If it is empty, `photo` is used.
    example: str = ""
    # The path of an upload on the server.
    photo: str = ""
    # Some models first find a face or a handwritten digit in the photo, and crop to it. False turns
    # that off, so that the photo is only resized.
    align: bool = True
    # Which face of the photo to use, counted from 1 for the largest. 0 means that the visitor has
    # chosen none.
    face: int = 0
    # The labels to reach, each as a class's name or, for a multi-label classifier, as
    # "smiling=yes".
    target: tuple[str, ...] = ()
    # λ, from 0 (stay close to the photo) to 1 (convince the classifier).
    lam: float = DEFAULT_LAM
    # The random seed. It is a float, since JavaScript has no other kind of number.
    seed: float = 0.0
    # The algorithm that searches for the counterfactual. "fast" picks the best one for the model
    # and the photo.
    method: str = "fast"
    # How the distance from the photo is measured: "l1" or "l2".
    distance: str = "l1"
    # For a multi-label classifier: whether its predictions for the labels that are not in `target`
    # should stay as they are.
    hold: bool = True
    # Whether to add two images for contrast: one that need not stay close to the photo, and one
    # that need not get the target label.
    ablations: bool = False
    # Whether to explain a second classifier too, if the page pairs one with this model.
    compare: bool = False
    # A region that the visitor painted, as a data URL: magenta strokes on a transparent image.
    painted: str = ""
    # Which counterfactual is on show: 0 for the main one, and from 1 for the alternatives, which
    # are other edits that reach the same target.
    choice: int = 0
    # Whether the painted region must stay as it is. Otherwise it is the only one that may change.
    locked: bool = False

    @classmethod
    def read(cls, sent: Any) -> "Request":
        """Build a request from the JSON that a browser sent. A missing key gets its default.

        Raises:
            InputError: If `sent` is no dict, or a value has the wrong type.
        """
        if not isinstance(sent, dict):
            raise InputError("The request is damaged. Reload the page.")
        values: dict[str, Any] = {}
        for field in fields(cls):
            value = sent.get(field.name, field.default)
            field_type = type(field.default)
            if not isinstance(value, _ACCEPTED_TYPES.get(field_type, field_type)):
                raise InputError(f"The request's {field.name} cannot be {value!r:.40}.")
            values[field.name] = value
        values["target"] = tuple(str(label) for label in values["target"])
        return cls(**values)

    def mask(self) -> Image.Image | None:
        """Return a grey image that is white where the photo may change. None if nothing is painted.

        Raises:
            InputError: If the painted region cannot be read, or locks the whole photo.
        """
        if not self.painted:
            return None
        drawing = image_from_bytes(_decode_data_url(self.painted), "The painted region")
        # Transparency is read as white, and magenta has no green. So this channel is white only
        # where nothing is painted.
        unpainted = drawing.getchannel("G")
        if not self.locked:
            return ImageOps.invert(unpainted)
        _, brightest = unpainted.getextrema()
        if brightest < 128:  # type: ignore[operator]  # a single channel's extrema are numbers
            raise InputError("The whole picture is locked. Clear the painted region.")
        return unpainted


def _decode_data_url(url: str) -> bytes:
    refusal = "The painted region did not arrive as an image."
    if len(url) > _MAX_PAINTED_LENGTH:
        raise InputError(refusal)
    _, _, encoded = url.partition(",")
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError as error:
        raise InputError(refusal) from error
