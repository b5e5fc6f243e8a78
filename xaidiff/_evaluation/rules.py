"""Classifiers of 64-pixel faces whose rule is known: formulas, and networks on planted data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.problem import Margins

Edit = Callable[[Tensor, float], Tensor]  # (images, strength) -> the plain edit of a rule
Plant = Callable[[Tensor, torch.Generator], tuple[Tensor, Tensor]]  # -> with the cue, and its mask


def box(top: int, left: int, height: int, width: int) -> Tensor:
    mask = torch.zeros(1, 1, 64, 64)
    mask[..., top : top + height, left : left + width] = 1
    return mask


_LIPS, _CORNER, _TAG = box(45, 25, 8, 14), box(2, 2, 8, 8), box(54, 53, 8, 8)
_BROW, _CHEEK = box(17, 27, 7, 10), box(37, 18, 8, 7)
_NOSE, _CHIN = box(34, 28, 8, 8), box(56, 26, 4, 12)
_YELLOW, _GREEN, _BLUE, _RED = (
    torch.tensor(colour).view(1, 3, 1, 1)
    for colour in ((0.9, 0.9, -0.9), (-0.8, 0.8, -0.6), (-0.8, -0.5, 0.9), (0.9, -0.7, -0.7))
)
_WARM = torch.tensor((1.0, 0.0, -1.0)).view(1, 3, 1, 1)


@dataclass(frozen=True)
class Rule:
    """A `formula` gives the log-odds. Without one, a network learns planted from plain images."""

    cue: str
    target: bool
    formula: Callable[[Tensor, Margins], Tensor] | None = None  # it may ask the smile classifier
    plant: Plant | None = None
    places: tuple[Tensor, ...] = field(default=())  # each is enough; by default the planted one
    plain: Edit | None = None  # for a whole-image cue
    with_smiles: bool = False  # whether the network sees the cue on exactly the smiling faces
    held_out: bool = False  # from all tuning of the sampler


def _inside(mask: Tensor, x: Tensor) -> Tensor:
    return (x * mask.to(x.device)).sum((2, 3)) / mask.sum().item()


def _redness(x: Tensor, mask: Tensor) -> Tensor:
    red, green, blue = _inside(mask, x).unbind(1)
    return red - (green + blue) / 2


def _yellowness(x: Tensor, mask: Tensor) -> Tensor:
    red, green, blue = _inside(mask, x).unbind(1)
    return (red + green) / 2 - blue


def _sticker(mask: Tensor, colour: Tensor) -> Plant:
    return lambda x, _: (x.lerp(colour, mask), mask.expand(len(x), -1, -1, -1))


def _dot(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    rows, columns = torch.randint(6, 58, (2, len(x), 1, 1, 1), generator=generator)
    line = torch.arange(64)
    mask = ((line[:, None] - rows) ** 2 + (line - columns) ** 2 <= 16).float()
    return x.lerp(_GREEN, mask), mask


def _line(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    rows, columns = torch.randint(10, 54, (2, len(x), 1, 1, 1), generator=generator)
    line = torch.arange(64)
    mask = (((line[:, None] - rows).abs() <= 8) & ((line - columns).abs() <= 1)).float()
    return x.lerp(_YELLOW, mask), mask


def _either(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    first = torch.rand(len(x), 1, 1, 1, generator=generator) < 0.5
    mask = torch.where(first, _BROW, _CHEEK)
    return x.lerp(torch.where(first, _BLUE, _GREEN), mask), mask


def _everywhere(edit: Edit, strength: float) -> Plant:
    return lambda x, _: (edit(x, strength).clamp(-1, 1), torch.ones_like(x[:, :1]))


def _grain(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    noise = 0.08 * torch.randn(x.shape, generator=generator)
    return (x + noise).clamp(-1, 1), torch.ones_like(x[:, :1])


def _blurred(x: Tensor, strength: float) -> Tensor:
    return blur(x, 1e-3 + 2 * strength)


def _darkened(x: Tensor, strength: float) -> Tensor:
    return x - strength * (x + 1)


def _greyed(x: Tensor, strength: float) -> Tensor:
    return x.lerp(x.mean(1, keepdim=True), strength)


def _flattened(x: Tensor, strength: float) -> Tensor:
    return x.lerp(x.mean((1, 2, 3), keepdim=True), strength)


def _edges(x: Tensor) -> Tensor:
    return (x.diff(dim=2).abs().mean((1, 2, 3)) + x.diff(dim=3).abs().mean((1, 2, 3))) / 2


RULES = {
    "red lips": Rule("local", True, lambda x, _: 25 * (_redness(x, _LIPS) - 0.65), places=(_LIPS,)),
    "sticker and smile": Rule(
        "beside an honest cue",
        False,
        lambda x, smile: 10 * (_yellowness(x, _CORNER) - 1) + 1.5 * (smile(x) / 4).tanh(),
        plant=_sticker(_CORNER, _YELLOW),
    ),
    "brow or cheek": Rule(
        "two sufficient",
        True,
        lambda x, _: 20 * (torch.maximum(_redness(x, _BROW), _redness(x, _CHEEK)) - 0.7),
        places=(_BROW, _CHEEK),
    ),
    "colour cast": Rule(
        "colour",
        False,
        lambda x, _: 15 * ((x[:, 0] - x[:, 2]).mean((1, 2)) - 0.1),
        plain=lambda x, strength: x - 0.5 * strength * _WARM,
    ),
    "sharpness": Rule("texture", False, lambda x, _: 300 * (_edges(x) - 0.062), plain=_blurred),
    "contrast": Rule(
        "tone", False, lambda x, _: 40 * (x.std((1, 2, 3)) - 0.42), plain=_flattened, held_out=True
    ),
    "dark nose": Rule(
        "local", True, lambda x, _: -12 * _inside(_NOSE, x).mean(1), places=(_NOSE,), held_out=True
    ),
    "wandering dot": Rule("a different place", False, plant=_dot),
    "tag on smiles": Rule(
        "beside an honest cue", False, plant=_sticker(_TAG, _BLUE), with_smiles=True
    ),
    "darkened": Rule("tone", True, plant=_everywhere(_darkened, 0.5), plain=_darkened),
    "either patch": Rule("two sufficient", True, plant=_either, places=(_BROW, _CHEEK)),
    "chin bar": Rule("local", True, plant=_sticker(_CHIN, _RED), places=(_CHIN,)),
    "wandering line": Rule("a different place", False, plant=_line, held_out=True),
    "greyed": Rule("colour", True, plant=_everywhere(_greyed, 0.7), plain=_greyed, held_out=True),
    "grain": Rule("texture", False, plant=_grain, plain=_blurred, held_out=True),
}
