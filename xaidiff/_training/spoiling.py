"""Spoiling real images in the ways in which edits go wrong, for a judge of realism to learn."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.resizing import stretch
from xaidiff._methods.batches import mean_under, per_image


class Spoiler:
    """Each method takes a batch of square images. `edits` are changes that our samplers made."""

    def __init__(self, generator: torch.Generator, edits: Tensor) -> None:
        self._generator, self._edits = generator, edits

    def _between(self, low: float, high: float, x: Tensor) -> Tensor:
        return per_image(low + (high - low) * torch.rand(len(x), generator=self._generator))

    def _field(self, x: Tensor, channels: int, cells: int) -> Tensor:
        coarse = torch.randn(len(x), channels, cells, cells, generator=self._generator)
        return stretch(coarse, x.shape[2:])

    def _whole(self, low: int, high: int) -> int:
        return int(torch.randint(low, high + 1, (), generator=self._generator))

    def _shifted(self, x: Tensor) -> Tensor:
        side = x.shape[-1]
        steps = [self._whole(side // 20, side // 5) * (2 * self._whole(0, 1) - 1) for _ in "yx"]
        return x.roll(steps, (2, 3))

    def place(self, x: Tensor) -> Tensor:
        """A ragged blob, where the image has edges or near its middle."""
        side, line = x.shape[-1], torch.linspace(-1, 1, x.shape[-1])
        detail = (x - blur(x, 2)).abs().mean(1) + 0.01
        odds = detail * (-3 * (line**2 + line[:, None] ** 2)).exp()
        at = per_image(torch.multinomial(odds.flatten(1), 1, generator=self._generator))
        rows = (line[:, None] - line[at // side]) / self._between(0.1, 0.45, x)
        columns = (line - line[at % side]) / self._between(0.1, 0.45, x)
        inside = 1 - (rows**2 + columns**2).sqrt() + 0.2 * self._field(x, 1, 8)
        return (0.5 + inside * self._between(1.5, 8, x)).clamp(0, 1)

    def _smear(self, x: Tensor) -> Tensor:
        return blur(x, x.shape[-1] * self._whole(3, 7) / 100)

    def _pasted(self, x: Tensor) -> Tensor:
        return self._shifted(x.roll(self._whole(0, 1), 0))

    def _ghost(self, x: Tensor) -> Tensor:
        return x.lerp(self._pasted(x), self._between(0.45, 0.7, x))

    def _blotch(self, x: Tensor) -> Tensor:
        cells = self._whole(4, 20)
        marks = self._field(x, 1, cells) + 0.5 * self._field(x, x.shape[1], cells)
        return x + self._between(0.2, 0.6, x) * marks

    def _sticker(self, x: Tensor) -> Tensor:
        return (0.6 * self._field(x, x.shape[1], 1)).expand_as(x)

    def _warp(self, x: Tensor) -> Tensor:
        grid = F.affine_grid(torch.eye(2, 3).expand(len(x), 2, 3), list(x.shape), False)
        flow = self._between(0.07, 0.16, x) * self._field(x, 2, self._whole(6, 12))
        return F.grid_sample(x, grid + flow.permute(0, 2, 3, 1), "bilinear", "border", False)

    def _speckle(self, x: Tensor) -> Tensor:
        return x + self._between(0.15, 0.4, x) * self._field(x, self._whole(0, 1) or x.shape[1], 40)

    def _misplaced(self, x: Tensor) -> Tensor:
        """A sampler's edit of another image, too strong or out of place."""
        chosen = torch.randint(len(self._edits), (len(x),), generator=self._generator)
        edits = self._edits[chosen].float()
        if self._whole(0, 1):
            return x + self._between(1.0, 1.6, x) * self._shifted(edits)
        return x + self._between(1.5, 2.5, x) * (edits - 0.7 * blur(edits, x.shape[-1] / 12))

    def spoiled(self, x: Tensor) -> Tensor:
        """One way for the whole batch."""
        ways: list[Callable[[Tensor], Tensor]] = [self._smear, self._pasted, self._ghost]
        ways += [self._blotch, self._blotch, self._sticker, self._warp, self._warp, self._speckle]
        way = self._whole(0, len(ways) + 4 * bool(len(self._edits)))
        if way == len(ways):
            return self._smear(x)  # all over, so that no sharp part gives it away
        if way > len(ways):
            return self._misplaced(x).clamp(-1, 1)
        return x.lerp(ways[way](x), self.place(x)).clamp(-1, 1)

    def varied(self, x: Tensor) -> Tensor:
        """Changes that leave an image real: any drawn part is a little soft, or off in tone."""
        place = self.place(x)
        tone = 0.06 * self._field(x, 1, 1) + 0.02 * self._field(x, x.shape[1], 1)
        gain = self._between(0.85, 1.15, x)
        soft = x.lerp(blur(x, 1), self._between(-0.3, 0.9, x))
        mean = mean_under(place, x)
        flat = (x.abs() > 0.98).all(1, keepdim=True)  # such as the black around a digit
        return x.lerp(mean + gain * (soft - mean) + tone * ~flat, place).clamp(-1, 1)
