"""Candidates in the whole image, each with its measure and the real operation that raises it."""

import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.auditing.reasons.images import Images
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma, quantise, to_image, to_tensor
from xaidiff.images.resizing import stretch

_THUMBNAIL, _BLOCK = (32, 32), 8
_MOST_ZOOM = 1.8
_APART = 0.5  # standard deviations between the sides, from which they differ
_CALIBRATED, _HALVINGS = 32, 7


class Operation(NamedTuple):
    kind: str
    measure: Callable[[Tensor, Tensor], Tensor]  # images and a mean thumbnail -> a number each
    apply: Callable[[Tensor, float], Tensor]  # to a batch, with a strength from 0 to 1


def _blurriness(x: Tensor, _: Tensor) -> Tensor:
    """Coarser detail over the finest, so that contrast does not count."""
    fine, coarse = ((luma(x - blur(x, by)).abs().mean((1, 2, 3)) + 1e-4).log() for by in (1, 3))
    return coarse - fine


def _grain(x: Tensor, _: Tensor) -> Tensor:
    """Edges are too few to move a median."""
    return x.diff(n=2, dim=2).diff(n=2, dim=3).abs().flatten(1).median(1).values


def _noisy(x: Tensor, strength: float) -> Tensor:
    seed = int(x.sum().abs() * 255)  # the same image gets the same noise, and others do not
    return x + 0.3 * strength * torch.randn(x.shape, generator=torch.Generator().manual_seed(seed))


def _blockiness(x: Tensor, _: Tensor) -> Tensor:
    """How much larger the steps between JPEG's blocks are than the steps inside them."""
    total = x.new_zeros(len(x))
    for turned in (x, x.mT):
        steps = turned.diff(dim=3).abs().add(1 / 128).log().mean((1, 2))
        between = torch.arange(steps.shape[1]) % _BLOCK == _BLOCK - 1
        total += (steps[:, between].mean(1) - steps[:, ~between].mean(1)).nan_to_num()
    return total


def _compressed(x: Tensor, strength: float) -> Tensor:
    """JPEG's step size goes as one over its quality."""
    files = [io.BytesIO() for _ in x]
    for image, file in zip(x, files, strict=True):
        to_image(image).save(file, "JPEG", quality=round(100 / (1 + 9 * strength)))
    return torch.stack([to_tensor(Image.open(file)) for file in files])


def _magnified(x: Tensor, factor: float) -> Tensor:
    theta = torch.eye(2, 3).expand(len(x), 2, 3) / factor
    grid = F.affine_grid(theta, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bicubic", "border", align_corners=False)


def _zoom(x: Tensor, mean: Tensor) -> Tensor:
    """The log of the zoom at which the mean image fits best."""

    def shapes(thumbnails: Tensor) -> Tensor:
        return F.normalize(luma(blur(thumbnails, 0.7) - blur(thumbnails, 3)).flatten(1))

    factors = _MOST_ZOOM ** torch.linspace(-1, 1, 61)
    templates = torch.cat([_magnified(mean, float(factor)) for factor in factors])
    return factors[(shapes(stretch(x, _THUMBNAIL)) @ shapes(templates).T).argmax(1)].log()


def _tone(kind: str, *colour: float) -> Operation:
    """A gain for each channel, as by exposure or white balance."""
    direction = torch.tensor(colour).view(-1, 1, 1)
    return Operation(
        kind,
        lambda x, _: (x * direction).mean((1, 2, 3)),
        lambda x, strength: (x + 1) * (strength * direction).exp() - 1,
    )


def _spread(kind: str, centre: Callable[[Tensor], Tensor], sign: int) -> Operation:
    def measure(x: Tensor, _: Tensor) -> Tensor:
        coarse = stretch(x, (8, 8))  # so that blur and grain do not count
        return sign * (coarse - centre(coarse)).abs().mean((1, 2, 3))

    return Operation(kind, measure, lambda x, strength: x + sign * strength * (x - centre(x)))


_level = functools.partial(torch.mean, dim=(1, 2, 3), keepdim=True)
_HUES = ("redder", "more orange", "yellower", "greener", "more cyan", "bluer", "pinker")
_ANGLES = torch.tensor([0, 30, 60, 120, 180, 225, 300])  # of those, on the colour wheel
_CASTS = (_ANGLES[:, None] - torch.tensor([0, 120, 240])).deg2rad().cos()
OPERATIONS = {
    "lighter": _tone("brightness", 1),
    "darker": _tone("brightness", -1),
    **{name: _tone("colour", *cast) for name, cast in zip(_HUES, _CASTS.tolist(), strict=True)},
    "more colourful": _spread("colour", luma, 1),
    "greyer": _spread("colour", luma, -1),
    "higher-contrast": _spread("contrast", _level, 1),
    "lower-contrast": _spread("contrast", _level, -1),
    "blurrier": Operation("sharpness", _blurriness, lambda x, by: blur(x, 0.2 + 3 * by)),
    "grainier": Operation("grain", _grain, _noisy),
    "more JPEG-compressed": Operation("compression", _blockiness, _compressed),
    "more zoomed-in": Operation("framing", _zoom, lambda x, by: _magnified(x, _MOST_ZOOM**by)),
}


@dataclass(eq=False)
class Property:
    name: str  # in OPERATIONS
    kind: str
    mean: Tensor  # a thumbnail of the images that lack it
    low: float  # their median measure
    high: float  # that of the reason's side
    strength: float  # of the operation that takes the one to the other

    def measure(self, x: Tensor) -> Tensor:
        return OPERATIONS[self.name].measure(x, self.mean)

    def apply(self, x: Tensor, shares: Tensor) -> Tensor:
        """Each image goes its share of the way from one side to the other."""
        apply, pairs = OPERATIONS[self.name].apply, zip(x.split(1), shares.tolist(), strict=True)
        moved = [apply(one, share * self.strength) if share else one for one, share in pairs]
        return quantise(torch.cat(moved))

    def moved(self, x: Tensor, donors: Tensor) -> Tensor:
        """As far as the sides differ, where the donor has at least half of that more."""
        gains = self.measure(donors) - self.measure(x)
        return self.apply(x, (gains > (self.high - self.low) / 2).float())

    def has(self, images: Images) -> Tensor:
        measures = torch.cat([self.measure(images[rows]) for rows in images.batches()])
        return measures > (self.low + self.high) / 2


def _is_higher(high: Tensor, low: Tensor) -> bool:
    """By enough to matter, and by more than chance."""
    error = (high.var() / len(high) + low.var() / len(low)).sqrt()
    spread = ((high.var() + low.var()) / 2).sqrt()
    return bool(high.median() - low.median() > torch.maximum(_APART * spread, 3 * error))


def _middle(x: Tensor) -> Tensor:
    """About half of each side, cut where JPEG's blocks start."""
    top, left = (side // 4 // _BLOCK * _BLOCK or side // 4 for side in x.shape[2:])
    return x[..., top : x.shape[2] - top, left : x.shape[3] - left]


def properties(side: Tensor, others: Tensor) -> Iterator[Property]:
    """Those that the images of a side have more of than the others.

    A dark border also makes an image darker. So their middles must differ too.
    """
    mean, some = stretch(others.mean(0, keepdim=True), _THUMBNAIL), others[:_CALIBRATED]
    hue = _HUES[(_CASTS * (side.mean((0, 2, 3)) - others.mean((0, 2, 3)))).sum(1).argmax()]
    for name, (kind, measure, apply) in OPERATIONS.items():
        if (name in _HUES and name != hue) or (kind == "colour" and side.shape[1] == 1):
            continue
        if not _is_higher(high := measure(side, mean), low := measure(others, mean)):
            continue
        middles = (measure(_middle(x), mean) for x in (side, others))
        if kind != "framing" and not _is_higher(*middles):
            continue
        gap = high.median() - low.median()
        wanted, strength = low[:_CALIBRATED].median() + gap, 0.5
        for halving in range(2, 2 + _HALVINGS):
            short = measure(quantise(apply(some, strength)), mean).median() < wanted
            strength += 0.5**halving if short else -(0.5**halving)
        yield Property(name, kind, mean, float(low.median()), float(high.median()), strength)
