"""One plain sentence for a reason. Every word in it stands for something that was measured."""

import torch
import torch.nn.functional as F
from matplotlib.colors import to_rgb
from torch import Tensor

from xaidiff.auditing.reasons.finding import Trial
from xaidiff.auditing.reasons.images import Images
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.regions import SMALL

_ROWS, _COLUMNS = ("top", "", "bottom"), ("left", "", "right")
_TOGETHER = 0.2  # in sides: the mean distance from a region's centre, up to which that names it
_MOSTLY = 0.8
# For a region that is spread out: the ninths of the image that hold it, counted along the rows.
_SPREADS = {
    "at the top of": [0, 1, 2],
    "at the bottom of": [6, 7, 8],
    "at the left of": [0, 3, 6],
    "at the right of": [2, 5, 8],
    "in the corners of": [0, 2, 6, 8],
    "at the top and the bottom of": [0, 1, 2, 6, 7, 8],
    "at the left and the right of": [0, 3, 6, 2, 5, 8],
}
_STAYS = 0.4  # the share of a part's images that have it at its most usual pixel
_LOOKED_AT, _GAINED = 24, 0.12  # swaps, and the share of their pixels by which a colour must grow
# With the values that most people in xkcd's survey gave these names.
_GREYS = ("black", "dark grey", "grey", "light grey", "white")
_WARM = ("red", "pink", "orange", "yellow", "brown", "tan")
_COOL = ("green", "moss green", "teal", "blue", "light blue", "purple")
_COLOURS = {name: to_rgb(f"xkcd:{name}") for name in (*_GREYS, *_WARM, *_COOL)}


def place_name(where: Tensor) -> str:
    """The centre of a frame, or of several parts, lies outside them. It must not name them."""
    weights = where / where.sum().clamp(min=1e-9)
    axes = ((torch.arange(side) + 0.5) / side for side in weights.shape)
    rows, columns = torch.meshgrid(*axes, indexing="ij")
    row, column = float((weights * rows).sum()), float((weights * columns).sum())
    if (weights * (rows - row).hypot(columns - column)).sum() <= _TOGETHER:
        name = f"{_ROWS[int(3 * row)]} {_COLUMNS[int(3 * column)]}".strip()
        return f"at the {name} of the image" if name else "in the middle of the image"
    ninths = F.adaptive_avg_pool2d(where[None], 3).flatten()
    for name, cells in _SPREADS.items():
        if ninths[cells].sum() > _MOSTLY * ninths.sum():
            return f"{name} the image"
    return "around the image's middle" if ninths[4] < ninths.mean() / 2 else "across the image"


def _colour_shares(x: Tensor, mask: Tensor) -> Tensor:
    pixels = (x / 2 + 0.5).expand(-1, 3, -1, -1).movedim(1, 3)[mask[:, 0] > 0.5]
    nearest = torch.cdist(pixels, torch.tensor([*_COLOURS.values()])).argmin(1)
    return nearest.bincount(minlength=len(_COLOURS)) / max(len(nearest), 1)


def sentence(trial: Trial, images: Images, answer: str) -> str:
    """A colour is named if the swaps bring in clearly more of it than they cover."""
    cue = trial.cue
    if isinstance(cue, Property):
        return f"A {cue.name} image speaks for “{answer}”."
    rows, donors = trial.rows[:_LOOKED_AT], trial.donors[:_LOOKED_AT]
    mask = cue.mask(images, donors)
    gained = _colour_shares(images[donors], mask) - _colour_shares(images[rows], mask)
    colour = f" with {list(_COLOURS)[gained.argmax()]} in it" if gained.max() > _GAINED else ""
    where = mask.mean((0, 1))
    place = place_name(where) if where.max() > _STAYS else "in a place that varies"
    size = "small" if trial.area <= SMALL else "large"
    what = {"framing": "A plain border", "place": "A fixed area"}.get(cue.kind, f"A {size} part")
    return f"{what}{colour}, {place}, speaks for “{answer}”."
