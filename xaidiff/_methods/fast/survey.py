"""Where and how a label usually shows, as this classifier sees it.

On one photo, far from the decision boundary, the gradient is erratic: for "blond" it asks for
make-up as much as for hair. Averaged over many of the prior's vague guesses it is steady. No
data and no true labels are used, so a classifier with a shortcut gets the shortcut's place.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import mean_under, per_image, ramp, unit
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Cache, Denoise, Margins
from xaidiff._methods.views import random_views

# Noise levels, the lengths of pushes, and blurs are shares of the image's side.
_GUESS_SIGMAS = (0.16, 0.6)
_PURE_NOISE = 1.25
_NUDGE, _NUDGE_SIGMA = 0.25, 0.19
_SHOVES, _SHOVE_SIGMAS = (0.4, 1.5), (0.25, 0.125)  # away from the label, and toward it
_SHAPE_BLUR, _MAP_BLUR = 0.1, 0.04
_VARIETY = 1.2  # the guesses get this much more noise than the prior is told
_PLACE_SHARE, _TINT_SHARE = 0.13, 0.8  # of their maps' peaks
_PAIRS = 2
_BATCH_PIXELS = 8 * 64 * 64


@dataclass(frozen=True)
class Habit:
    """`place` and `tint` are maps of one channel, from 0 to 1."""

    direction: Tensor  # the image of length 1 that makes the label likelier
    place: Tensor  # where the classifier looks, and real shapes can differ
    tint: Tensor  # where the colour changes with the label
    colours: Tensor  # the colour there: without the label, and with it
    colour_gain: float  # the log-odds between the average image in those two colours


def _peaked(values: Tensor) -> Tensor:
    return (values / values.max().clamp(min=1e-30)).clamp(min=0)


class Survey:
    """Each label is surveyed once, on fixed noise, so no result depends on an earlier call."""

    def __init__(
        self, denoise: Denoise, margins: Margins, mirror: bool, cache: Cache | None = None
    ) -> None:
        self.denoise, self.margins, self.mirror = denoise, margins, mirror
        self.cache = {} if cache is None else cache

    def habit(self, label: int, like: Tensor, guesses: int) -> Habit:
        """`label` is a column of the margins. `like` gives only the images' shape and device."""
        key = "habit", label, guesses, self.mirror
        if key not in self.cache:
            habit = self._survey(label, torch.zeros_like(like[:1]), guesses)
            *maps, gain = vars(habit).values()
            self.cache[key] = [each.cpu().numpy() for each in maps], gain
        maps, gain = self.cache[key]
        direction, place, tint, colours = (torch.from_numpy(m).to(like.device) for m in maps)
        return Habit(direction, place, tint, colours, gain)

    def _settled(self, x: Tensor, *shares: float) -> Tensor:
        """What the prior makes of `x` over falling noise levels, with no noise added."""
        for now, then in pairwise([*shares, 0]):
            sigma = x.new_full((len(x),), now * x.shape[-1])
            x = self.denoise(x, sigma).lerp(x, (then / now) ** 2)
        return x.clamp(-1, 1)

    def _answers(self, pushed: Tensor, *shares: float) -> Tensor:
        """Each image settled under opposite pairs of noise, and averaged.

        Without noise, a prior answers erratically: it never saw such an input.
        """
        noise = Noise(range(_PAIRS), pushed.device).normal(*pushed.shape[1:])
        both = shares[0] * pushed.shape[-1] * torch.cat([noise, -noise])
        answers = torch.stack([self._settled(pushed + one, *shares) for one in both]).mean(0)
        return (answers + answers.flip(-1)) / 2 if self.mirror else answers

    def _gradients(self, label: int, average: Tensor, guesses: int) -> tuple[Tensor, Tensor]:
        """The energy of the classifier's gradient, and its mean direction through the prior."""
        least, most = _GUESS_SIGMAS
        sigmas = average.shape[-1] * least * (most / least) ** torch.linspace(0, 1, guesses)
        energy, direction = torch.zeros_like(average[:, :1]), torch.zeros_like(average)
        for part in torch.arange(guesses).split(max(1, _BATCH_PIXELS // energy.numel())):
            stream, sigma = Noise(part.tolist(), average.device), sigmas[part].to(average.device)
            noisy = average + _VARIETY * per_image(sigma) * stream.normal(*average.shape[1:])
            with torch.enable_grad():
                guess = self.denoise(noisy.requires_grad_(), sigma)
                odds = self.margins(random_views(guess, 2, stream, self.mirror))[:, label]
                wish, through = torch.autograd.grad(odds.sum(), (guess, noisy))
            energy += unit(wish).square().sum((0, 1))
            direction += unit(through).sum(0)
        if self.mirror:
            energy, direction = energy + energy.flip(-1), direction + direction.flip(-1)
        return energy, unit(direction)

    def _survey(self, label: int, blank: Tensor, guesses: int) -> Habit:
        side, average = blank.shape[-1], self._settled(blank, _PURE_NOISE)
        energy, direction = self._gradients(label, average, guesses)
        shapes = (direction - blur(direction, _SHAPE_BLUR * side)).square().mean(1, keepdim=True)
        place = _peaked((blur(energy, _MAP_BLUR * side) * blur(shapes, _MAP_BLUR * side)).sqrt())
        # The prior's answer to a push spreads over the whole thing, and has a real colour.
        pushes = side * torch.cat([-direction, direction])
        change = self._answers(average + _NUDGE * pushes, _NUDGE_SIGMA).diff(dim=0)
        hue = mean_under(blur(change, _MAP_BLUR * side).norm(dim=1, keepdim=True), change)
        tint = _peaked((change * hue).sum(1, keepdim=True))
        shoved = average + per_image(blank.new_tensor(_SHOVES)) * pushes
        colours = mean_under((tint > _TINT_SHARE).float(), self._answers(shoved, *_SHOVE_SIGMAS))
        gain = float(self.margins(average.lerp(colours, tint))[:, label].diff())
        return Habit(direction, ramp(place / _PLACE_SHARE), tint, colours, gain)
