"""The one value that says what a visitor asks for. Everything that a browser sends is checked."""

import base64
from dataclasses import dataclass, fields
from typing import Any

from PIL import Image, ImageOps

from xaidiff.errors import InputError
from xaidiff.images.loading import image_from_bytes
from xaidiff.registry import DEFAULT_LAM

_LARGEST_DRAWING = 2_000_000  # characters of a data URL


@dataclass(frozen=True)
class Request:
    model: str = ""
    example: str = ""  # its name, or else
    photo: str = ""  # an upload's path
    align: bool = True
    face: int = 0  # from 1; 0 leaves it open
    target: tuple[str, ...] = ()
    lam: float = DEFAULT_LAM
    seed: float = 0.0  # a browser has no other kind of number
    method: str = "fast"
    distance: str = "l1"
    hold: bool = True
    ablations: bool = False
    compare: bool = False
    painted: str = ""  # a data URL
    choice: int = 0  # the alternative that takes the counterfactual's place, from 1
    locked: bool = False  # whether the painted region is the one that may not change

    @classmethod
    def read(cls, sent: Any) -> "Request":
        if not isinstance(sent, dict):
            raise InputError("The request is damaged. Reload the page.")
        values: dict[str, Any] = {}
        for name, default in ((each.name, each.default) for each in fields(cls)):
            value, kinds = sent.get(name, default), {float: (int, float), tuple: (list, tuple)}
            if not isinstance(value, kinds.get(type(default), type(default))):
                raise InputError(f"The request's {name} cannot be {value!r:.40}.")
            values[name] = value
        values["target"] = tuple(map(str, values["target"]))
        return cls(**values)

    def mask(self) -> Image.Image | None:
        """White where the picture may change."""
        if not self.painted:
            return None
        try:
            if len(self.painted) > _LARGEST_DRAWING:
                raise ValueError
            data = base64.b64decode(self.painted.partition(",")[2], validate=True)
        except ValueError as error:
            raise InputError("The painted region did not arrive as an image.") from error
        unpainted = image_from_bytes(data, "The painted region").getchannel("G")
        if self.locked and unpainted.getextrema()[1] < 128:  # type: ignore[operator]
            raise InputError("The whole picture is locked. Clear the painted region.")
        return unpainted if self.locked else ImageOps.invert(unpainted)
