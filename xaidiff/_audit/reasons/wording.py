"""One plain sentence for a reason. Every word in it stands for something that was measured."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._audit.reasons.causes import Background, Cause, Foreground, Place, Thing
from xaidiff._audit.reasons.record import METHOD
from xaidiff._images.parts import connected_parts
from xaidiff._images.resizing import stretch
from xaidiff._methods.batches import mean_under
from xaidiff._models.bundle import CLASSIFIER, Bundle, bundle_folder, read_classifier
from xaidiff._models.classifier import TorchClassifier

_ROWS, _COLUMNS = ("top", "", "bottom"), ("left", "", "right")
# In an aligned face: the row and the column, in sides.
_FACE = {"the mouth": (0.75, 0.5), "the nose": (0.58, 0.5), "the eyes": (0.44, 0.5)}
_NEAR = 0.13
_TOGETHER = 0.25  # in sides: the mean distance from a place's centre, up to which that names it
_MOSTLY = 0.85
# For a place that is spread out: the ninths of the image that hold it, counted along the rows.
_SPREADS = {
    "at the top of": [0, 1, 2],
    "at the bottom of": [6, 7, 8],
    "at the left of": [0, 3, 6],
    "at the right of": [2, 5, 8],
    "in the corners of": [0, 2, 6, 8],
    "at the top and the bottom of": [0, 1, 2, 6, 7, 8],
    "at the left and the right of": [0, 3, 6, 2, 5, 8],
    "along the edges of": [0, 1, 2, 3, 5, 6, 7, 8],
}
_FACE_WORDS = {
    "eyeglasses": ("glasses show", "glasses fade"),
    "smiling": ("a smile grows", "a smile fades"),
    "blond": ("the hair gets blonder", "the hair gets less blond"),
    "young": ("the face looks younger", "the face looks older"),
    "bangs": ("bangs grow", "bangs recede"),
    "beard": ("a beard shows", "a beard fades"),
    "lipstick": ("lipstick shows", "lipstick fades"),
}
_FACE_SHIFT, _FACE_IMAGES = 0.2, 64  # the least shift of a label, in its standard deviations
_COLOURS = {
    "black": (20, 20, 20),
    "dark grey": (75, 75, 75),
    "grey": (135, 135, 135),
    "white": (235, 235, 235),
    "red": (200, 45, 40),
    "pink": (230, 150, 160),
    "orange": (230, 140, 40),
    "yellow": (220, 210, 70),
    "olive": (120, 120, 55),
    "green": (70, 150, 60),
    "blue": (50, 90, 210),
    "light blue": (140, 180, 235),
    "violet": (130, 70, 170),
    "brown": (125, 90, 55),
    "dark brown": (70, 55, 35),
    "beige": (200, 175, 140),
}


def place_name(region: Tensor, faces: bool) -> str:
    """The centre of a frame, or of several parts, lies outside them. It must not name them."""
    weights = region[0, 0] / region.sum().clamp(min=1e-9)
    axes = ((torch.arange(side) + 0.5) / side for side in weights.shape)
    rows, columns = torch.meshgrid(*axes, indexing="ij")
    row, column = float((weights * rows).sum()), float((weights * columns).sum())
    if (weights * (rows - row).hypot(columns - column)).sum() > _TOGETHER:
        ninths = F.adaptive_avg_pool2d(region, 3).flatten()
        holding = (n for n, each in _SPREADS.items() if ninths[each].sum() > _MOSTLY * ninths.sum())
        return f"{next(holding, 'across')} the image"
    gaps = {name: abs(complex(row - r, (column - c) / 2)) for name, (r, c) in _FACE.items()}
    if faces and min(gaps.values()) < _NEAR:
        return f"around {min(gaps, key=gaps.__getitem__)}"
    name = f"{_ROWS[int(3 * row)]} {_COLUMNS[int(3 * column)]}".strip()
    return f"at the {name} of the image" if name else "in the middle of the image"


@functools.cache
def _face_model() -> TorchClassifier:
    return read_classifier(bundle_folder("faces-128") / CLASSIFIER)


@torch.no_grad()
def _face_words(cause: Cause) -> list[str]:
    model, edits = _face_model(), cause.edits.rows(slice(_FACE_IMAGES))
    edited = (edits.x + cause.part(edits)).clamp(-1, 1)
    before, after = (torch.cat([*map(model.margins, x.split(16))]) for x in (edits.x, edited))
    shifts = (edits.signs[:, None] * (after - before)).mean(0) / before.std(0)
    return [
        _FACE_WORDS[model.labels[column]][int(shifts[column] < 0)]
        for column in shifts.abs().argsort(descending=True)[:3].tolist()
        if shifts[column].abs() >= _FACE_SHIFT
    ]


def _thing(cause: Thing) -> tuple[str, bool]:
    """Its name, and whether that is a plural."""
    x, part = cause.removed()
    size = part.abs().mean(1, keepdim=True)
    colour = 127.5 * (1 + mean_under(size**2, x).flatten(1).median(0).values)
    name = min(_COLOURS, key=lambda each: float((torch.tensor(_COLOURS[each]) - colour).norm()))
    coarse = stretch(size[:24], (64, 64)).split(1)
    counts = torch.tensor([len(connected_parts(each > each.max() / 3)) for each in coarse])
    return (f"{name} spots", True) if counts.median() > 2 else (f"a small {name} mark", False)


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def sentence(cause: Cause, bundle: Bundle, method: int = METHOD) -> str:
    classifier, faces = bundle.classifier, bundle.framing == "face"
    label = f"“{classifier.labels[cause.edits.label]}”"
    if isinstance(cause, Thing):
        side, (name, several) = cause.side(), _thing(cause)
        verb = f"{'speak' if several else 'speaks'} {'for' if side > 0 else 'against'}"
        said = f"{name.capitalize()}, in a place that varies from image to image, {verb} {label}"
    else:
        # A foreground is a tone and a texture at once, and a colour alone can take two words.
        shifts = cause.shifts(3 if isinstance(cause, Foreground) and method > 1 else 2).items()
        named = ((cause.properties[name], shift) for name, shift in shifts)
        moves = [each.more if shift > 0 else each.less for each, shift in named]
        does = f"gets {_listed(moves)}" if moves else "changes"
        if isinstance(cause, Place):
            where = place_name(cause.region, faces)
            what = f"the area {where} {does}"
            if cause.is_stamp():
                tone = "light" if cause.pattern().sum() > 0 else "dark"
                what = f"the same {tone} pattern appears {where}"
        elif isinstance(cause, Background | Foreground):
            what = f"the {cause.kind} {does}"
        else:
            what = f"the whole image {does}" + f" in {cause.kind}" * (not moves)
        said = f"Toward {label}, {what}"
    is_foreign = isinstance(cause, Thing) or (isinstance(cause, Place) and cause.is_stamp())
    seen = _face_words(cause) if faces and not is_foreign else []
    return f"{said}: {_listed(seen)}." if seen else f"{said}."
