"""The face features: the named changes, such as a smile or a beard, that can be drawn on a photo.

A feature is moved by a signed *amount*: 0 is no change, 1 is a clear change, and a negative amount
goes the other way. An `Edit` holds an amount for every feature.

Two parts of xaidiff read these tables. The *renderer* (`xaidiff.faces.renderer`) draws an edit, in
stages such as tinting and warping. The *search* (`xaidiff.methods.features`) looks for the cheapest
edit that changes a classifier's decision. Each feature has a *price*, which is its cost in that
search. The user can then scale the edit up with λ, a setting from 0 (stay close to the photo) to 1
(convince the classifier).
"""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from torch import Tensor

from xaidiff.errors import InputError


class Feature(NamedTuple):
    """The words, the range and the search settings of one feature."""

    less: str  # the words for a negative amount
    more: str  # the words for a positive amount
    lowest: float  # the lowest amount at which the picture still looks like a photo
    highest: float  # the highest such amount
    # What an amount of 1 costs in the search. It is larger where more of the picture changes.
    price: float = 1.0
    # The largest amount that the search tries. It can be below `highest`, so that a larger λ has
    # room to go further.
    first_try: float = 2.0


FEATURES = {
    # Expression
    "smile": Feature("less of a smile", "a wider smile", -1.4, 1.75, first_try=1.23),
    "open_mouth": Feature("a more closed mouth", "a more open mouth", -1.5, 0.9, price=1.7),
    "mouth_corners": Feature("lower mouth corners", "higher mouth corners", -1.0, 1.0),
    "frown": Feature("less of a frown", "a frown", -0.8, 1.2),
    "raised_brows": Feature("lower eyebrows", "raised eyebrows", -1.0, 1.0),
    "open_eyes": Feature("narrower eyes", "wider eyes", -1.0, 1.0),
    # Skin
    "wrinkles": Feature("smoother skin", "more wrinkles", -1.2, 1.8, price=1.3, first_try=1.31),
    "make_up": Feature("less make-up", "more make-up", -1.5, 1.7),
    "lipstick": Feature("paler lips", "lipstick", -1.4, 1.3),
    "beard": Feature("less of a beard", "a fuller beard", -1.2, 1.9, price=1.2, first_try=1.31),
    "moustache": Feature("less of a moustache", "a moustache", 0, 1.3, price=1.2),
    "thick_brows": Feature("thinner eyebrows", "thicker eyebrows", -0.8, 1.3),
    "rosy_cheeks": Feature("paler cheeks", "rosier cheeks", -1.0, 1.5),
    # Shape
    "masculine": Feature("a less masculine face", "a more masculine face", -1.6, 1.4, price=1.3),
    "age": Feature("a younger face", "an older face", -1.3, 1.6),
    "fuller_face": Feature("a slimmer face", "a fuller face", -1.2, 1.5),
    "fuller_lips": Feature("thinner lips", "fuller lips", -1.0, 1.0),
    "larger_nose": Feature("a smaller nose", "a larger nose", -1.5, 1.5),
    # Eyeglasses and hair
    "eyeglasses": Feature("no eyeglasses", "eyeglasses", -1.2, 1.6, price=3.5, first_try=0.7),
    "bangs": Feature("shorter bangs", "bangs", -1.4, 1.2, price=5.0),
    "blond_hair": Feature("less blond hair", "blonder hair", -1.5, 1.9, price=2.0, first_try=1.31),
    "dark_hair": Feature("less dark hair", "darker hair", 0, 1.9, price=2.0),
    "grey_hair": Feature("less grey hair", "greyer hair", 0, 1.4, price=2.0),
    # The scene
    "background": Feature("a darker background", "a lighter background", -1.0, 1.0, price=2.0),
    "exposure": Feature("a darker photo", "a brighter photo", -1.0, 1.0, price=2.0),
    "warmth": Feature("cooler light", "warmer light", -1.0, 1.0, price=2.0),
    "sharpness": Feature("a softer photo", "a sharper photo", -0.8, 0.5, price=3.0),
}
NAMES = tuple(FEATURES)
FACE_FEATURES = NAMES  # the name under which `xaidiff` exports them
INDEX = {name: index for index, name in enumerate(NAMES)}
# The features whose two directions are not opposite changes of the pixels, such as drawing a beard
# and shaving one. The search must try both directions of these.
ASYMMETRIC_FEATURES = (
    "smile",
    "open_mouth",
    "wrinkles",
    "lipstick",
    "beard",
    "eyeglasses",
    "bangs",
    "blond_hair",
)


class Edit(NamedTuple):
    """A whole change to a face. The default changes nothing."""

    amounts: tuple[float, ...] = (0.0,) * len(NAMES)  # in the order of `FEATURES`
    # Which of three variants of the eyeglasses, lipstick, wrinkles, beard and bangs is drawn.
    style: int = 0

    @classmethod
    def from_amounts(cls, amounts: Mapping[str, float], style: int) -> "Edit":
        """Return the edit with these amounts by name, and 0 for every other feature."""
        return cls(tuple(amounts.get(name, 0.0) for name in NAMES), style)

    def with_amount(self, feature: int, amount: float) -> "Edit":
        """Return a copy in which the feature with this index has a new amount."""
        amounts = list(self.amounts)
        amounts[feature] = amount
        return Edit(tuple(amounts), self.style)


def positive_amount(amounts: Tensor, name: str) -> Tensor:
    """Return one feature's amount from a tensor of all amounts, or 0 if it is negative."""
    return amounts[INDEX[name]].clamp(min=0)


def check_amounts(changes: Mapping[str, float]) -> dict[str, float]:
    """Check a user's amounts by feature name, and return them as floats.

    Raises:
        InputError: If a feature is unknown, or an amount is not a number within its range.
    """
    if not isinstance(changes, Mapping):
        raise InputError('The changes map features to amounts, such as {"smile": 1.0}.')
    for name, amount in changes.items():
        if name not in FEATURES:
            raise InputError(f"Unknown feature {name!r}. The features are: {', '.join(FEATURES)}.")
        lowest = FEATURES[name].lowest
        highest = FEATURES[name].highest
        # The rounding lets in an amount that has been through float32, where -0.8 is -0.80000001.
        if not isinstance(amount, Real) or not lowest <= round(float(amount), 6) <= highest:
            raise InputError(f"{name} takes an amount from {lowest} to {highest}, not {amount!r}.")
    return {name: float(amount) for name, amount in changes.items()}


def _directions(names: str) -> frozenset[str]:
    """Parse a list of directions, such as "smile+". A bare "smile" means "smile+" and "smile-"."""
    directions = set()
    for name in names.split():
        if name.endswith(("+", "-")):
            directions.add(name)
        else:
            directions.update((f"{name}+", f"{name}-"))
    return frozenset(directions)


# For each stage of the renderer, the features that need it: "smile+" is a positive amount of smile,
# and "smile-" a negative one. A stage that none of an edit's features needs is skipped. The stage
# "skin" smooths, deepens or sharpens the photo's own detail, "tint" adds a change of colour that
# was learned from CelebA's photos, "dye" recolours the hair, and "warp" changes the face's shape.
STAGES = {
    "skin": _directions("smile- wrinkles make_up+ age sharpness"),
    "tint": _directions(
        "smile open_mouth wrinkles+ make_up lipstick beard+ moustache+ "
        "thick_brows rosy_cheeks masculine age blond_hair+ grey_hair+"
    ),
    "facial_hair": _directions("beard+ moustache+"),
    "dye": _directions("blond_hair dark_hair+ grey_hair+"),
    "bangs": _directions("bangs+"),
    "warp": _directions(
        "smile open_mouth mouth_corners frown raised_brows open_eyes "
        "masculine age fuller_face fuller_lips larger_nose"
    ),
    "eyeglasses": _directions("eyeglasses+"),
    "light": _directions("background exposure warmth"),
}
