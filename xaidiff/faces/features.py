"""The named features of a face, and the words for a change in each."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from xaidiff.errors import InputError


class Feature(NamedTuple):
    """One thing about a portrait that can change. An amount of 1 is a plain change, and 0 none."""

    less: str  # the words for a negative amount
    more: str
    lowest: float  # beyond these amounts, the picture stops looking like a photo
    highest: float
    price: float = 1.0  # of an amount of 1, in the search: larger where more of the picture changes
    first_try: float = 2.0  # the most that the search tries, so that λ has room beyond it


# fmt: off
FEATURES = {
    # Expression
    "smile": Feature("less of a smile", "a wider smile", -1.4, 1.75, first_try=1.23),
    "open_mouth": Feature("a more closed mouth", "a more open mouth", -1.5, 0.9, 1.7),
    "mouth_corners": Feature("lower mouth corners", "higher mouth corners", -1.0, 1.0),
    "frown": Feature("less of a frown", "a frown", -0.8, 1.2),
    "raised_brows": Feature("lower eyebrows", "raised eyebrows", -1.0, 1.0),
    "open_eyes": Feature("narrower eyes", "wider eyes", -1.0, 1.0),
    # Skin
    "wrinkles": Feature("smoother skin", "more wrinkles", -1.2, 1.8, 1.3, first_try=1.31),
    "make_up": Feature("less make-up", "more make-up", -1.5, 1.7),
    "lipstick": Feature("paler lips", "lipstick", -1.4, 1.3),
    "beard": Feature("less of a beard", "a fuller beard", -1.2, 1.9, 1.2, first_try=1.31),
    "moustache": Feature("less of a moustache", "a moustache", 0, 1.3, 1.2),
    "thick_brows": Feature("thinner eyebrows", "thicker eyebrows", -0.8, 1.3),
    "rosy_cheeks": Feature("paler cheeks", "rosier cheeks", -1.0, 1.5),
    # Shape
    "masculine": Feature("a less masculine face", "a more masculine face", -1.6, 1.4, 1.3),
    "age": Feature("a younger face", "an older face", -1.3, 1.6),
    "fuller_face": Feature("a slimmer face", "a fuller face", -1.2, 1.5),
    "fuller_lips": Feature("thinner lips", "fuller lips", -1.0, 1.0),
    "larger_nose": Feature("a smaller nose", "a larger nose", -1.5, 1.5),
    # Things
    "eyeglasses": Feature("no eyeglasses", "eyeglasses", -1.2, 1.6, 3.5, first_try=0.7),
    "bangs": Feature("shorter bangs", "bangs", -1.4, 1.2, 5.0),
    "blond_hair": Feature("less blond hair", "blonder hair", -1.5, 1.9, 2.0, first_try=1.31),
    "dark_hair": Feature("less dark hair", "darker hair", 0, 1.9, 2.0),
    "grey_hair": Feature("less grey hair", "greyer hair", 0, 1.4, 2.0),
    # The scene
    "background": Feature("a darker background", "a lighter background", -1.0, 1.0, 2.0),
    "exposure": Feature("a darker photo", "a brighter photo", -1.0, 1.0, 2.0),
    "warmth": Feature("cooler light", "warmer light", -1.0, 1.0, 2.0),
    "sharpness": Feature("a softer photo", "a sharper photo", -0.8, 0.5, 3.0),
}
# fmt: on
NAMES = FACE_FEATURES = tuple(FEATURES)  # the second name is the public one
# The features whose two directions are no opposites in the pixels, such as drawing and shaving.
UNEVEN = (
    "smile",
    "open_mouth",
    "wrinkles",
    "lipstick",
    "beard",
    "eyeglasses",
    "bangs",
    "blond_hair",
)
INDEX = {name: index for index, name in enumerate(NAMES)}


class Edit(NamedTuple):
    """How far each feature is moved, in the order of `FEATURES`, and in which style."""

    amounts: tuple[float, ...] = (0.0,) * len(NAMES)
    style: int = 0

    @classmethod
    def of(cls, amounts: Mapping[str, float], style: int) -> "Edit":
        return cls(tuple(amounts.get(name, 0.0) for name in NAMES), style)

    def moved(self, feature: int, amount: float) -> "Edit":
        return Edit((*self.amounts[:feature], amount, *self.amounts[feature + 1 :]), self.style)


def checked_amounts(changes: Mapping[str, float]) -> dict[str, float]:
    """Return a user's amounts as floats. An unknown feature or an amount out of range raises."""
    if not isinstance(changes, Mapping):
        raise InputError('The changes map features to amounts, such as {"smile": 1.0}.')
    for name, amount in changes.items():
        if name not in FEATURES:
            raise InputError(f"Unknown feature {name!r}. The features are: {', '.join(FEATURES)}.")
        lowest, highest = FEATURES[name].lowest, FEATURES[name].highest
        # A result's amounts and a face's limits are float32, in which -0.8 is -0.80000001.
        if not isinstance(amount, Real) or not lowest <= round(float(amount), 6) <= highest:
            raise InputError(f"{name} takes an amount from {lowest} to {highest}, not {amount!r}.")
    return {name: float(amount) for name, amount in changes.items()}


def _signed(*names: str) -> frozenset[str]:
    """A name with no sign stands for both directions."""
    return frozenset(
        each
        for name in names
        for each in ([name] if name[-1] in "+-" else [name + "+", name + "-"])
    )


_MOVING = (
    *("smile", "open_mouth", "mouth_corners", "frown", "raised_brows", "open_eyes"),
    *("masculine", "age", "fuller_face", "fuller_lips", "larger_nose"),
)
_TINTING = (
    *("smile", "open_mouth", "wrinkles+", "make_up", "lipstick", "beard+", "moustache+"),
    *("thick_brows", "rosy_cheeks", "masculine", "age", "blond_hair+", "grey_hair+"),
)
# The renderer's stages, and the features and directions that need each.
STAGES = {
    "skin": _signed("smile-", "wrinkles", "make_up+", "age", "sharpness"),
    "tint": _signed(*_TINTING),
    "facial_hair": _signed("beard+", "moustache+"),
    "dye": _signed("blond_hair", "dark_hair+", "grey_hair+"),
    "bangs": _signed("bangs+"),
    "warp": _signed(*_MOVING),
    "eyeglasses": _signed("eyeglasses+"),
    "light": _signed("background", "exposure", "warmth"),
}
