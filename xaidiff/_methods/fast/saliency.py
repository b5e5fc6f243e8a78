"""Where and how a label usually shows, as this classifier sees it.

On one photo, far from the decision boundary, the gradient is erratic: for "blond" it asks for
make-up as much as for hair. Averaged over many of the prior's vague guesses it is steady. No
data and no true labels are used, so a classifier with a shortcut gets the shortcut's mask.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import mean_under, per_image, ramp, unit
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Cache, Denoise, Margins
from xaidiff._methods.views import random_views

# Noise levels, the lengths of steps, and blurs are shares of the image's side.
_GUESS_SIGMAS = (0.16, 0.6)
_PURE_NOISE = 1.25
_NUDGE, _NUDGE_SIGMA = 0.25, 0.19
_PERTURBATIONS, _PERTURBATION_SIGMAS = (
    (0.4, 1.5),
    (0.25, 0.125),
)  # away from the label, and toward it
_SHAPE_BLUR, _MAP_BLUR = 0.1, 0.04
_VARIETY = 1.2  # the guesses get this much more noise than the prior is told
_MASK_SHARE, _TINT_SHARE = 0.13, 0.8  # of their maps' peaks
_COMPACT = 0.3  # the most of the image that a mask may cover, to count as one thing
_PAIRS = 2
_BATCH_PIXELS = 8 * 64 * 64


@dataclass(frozen=True)
class Saliency:
    """`mask` and `tint` are maps of one channel, from 0 to 1."""

    direction: Tensor  # the image of length 1 that makes the label likelier
    mask: Tensor  # where the classifier looks, and real shapes can differ
    tint: Tensor  # where the colour changes with the label
    colours: Tensor  # the colour there: without the label, and with it
    colour_gain: float  # the log-odds between the average image in those two colours

    @property
    def compact(self) -> bool:
        return 0 < float(self.mask.mean()) <= _COMPACT


def _peaked(values: Tensor) -> Tensor:
    return (values / values.max().clamp(min=1e-30)).clamp(min=0)


class MeanSaliency:
    """Each label is measured once, on fixed noise, so no result depends on an earlier call."""

    def __init__(
        self, denoise: Denoise, margins: Margins, mirror: bool, cache: Cache | None = None
    ) -> None:
        self.denoise, self.margins, self.mirror = denoise, margins, mirror
        self.cache = {} if cache is None else cache

    def of(self, label: int, like: Tensor, guesses: int) -> Saliency:
        """`label` is a column of the margins. `like` gives only the images' shape and device."""
        key = "saliency", label, guesses, self.mirror
        if key not in self.cache:
            found = self._measure(label, torch.zeros_like(like[:1]), guesses)
            *maps, gain = vars(found).values()
            self.cache[key] = [each.cpu().numpy() for each in maps], gain
        maps, gain = self.cache[key]
        direction, mask, tint, colours = (torch.from_numpy(m).to(like.device) for m in maps)
        return Saliency(direction, mask, tint, colours, gain)

    def _settled(self, x: Tensor, *shares: float) -> Tensor:
        """What the prior makes of `x` over falling noise levels, with no noise added."""
        for now, then in pairwise([*shares, 0]):
            sigma = x.new_full((len(x),), now * x.shape[-1])
            x = self.denoise(x, sigma).lerp(x, (then / now) ** 2)
        return x.clamp(-1, 1)

    def _answers(self, perturbed: Tensor, *shares: float) -> Tensor:
        """Each image settled under opposite pairs of noise, and averaged.

        Without noise, a prior answers erratically: it never saw such an input.
        """
        noise = Noise(range(_PAIRS), perturbed.device).normal(*perturbed.shape[1:])
        both = shares[0] * perturbed.shape[-1] * torch.cat([noise, -noise])
        answers = torch.stack([self._settled(perturbed + one, *shares) for one in both]).mean(0)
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
                gradient, through = torch.autograd.grad(odds.sum(), (guess, noisy))
            energy += unit(gradient).square().sum((0, 1))
            direction += unit(through).sum(0)
        if self.mirror:
            energy, direction = energy + energy.flip(-1), direction + direction.flip(-1)
        return energy, unit(direction)

    def _measure(self, label: int, blank: Tensor, guesses: int) -> Saliency:
        side, average = blank.shape[-1], self._settled(blank, _PURE_NOISE)
        energy, direction = self._gradients(label, average, guesses)
        shapes = (direction - blur(direction, _SHAPE_BLUR * side)).square().mean(1, keepdim=True)
        mask = _peaked((blur(energy, _MAP_BLUR * side) * blur(shapes, _MAP_BLUR * side)).sqrt())
        # The prior's answer to a perturbation spreads over the whole thing, and has a real colour.
        steps = side * torch.cat([-direction, direction])
        change = self._answers(average + _NUDGE * steps, _NUDGE_SIGMA).diff(dim=0)
        hue = mean_under(blur(change, _MAP_BLUR * side).norm(dim=1, keepdim=True), change)
        tint = _peaked((change * hue).sum(1, keepdim=True))
        perturbed = average + per_image(blank.new_tensor(_PERTURBATIONS)) * steps
        colours = mean_under(
            (tint > _TINT_SHARE).float(), self._answers(perturbed, *_PERTURBATION_SIGMAS)
        )
        gain = float(self.margins(average.lerp(colours, tint))[:, label].diff())
        return Saliency(direction, ramp(mask / _MASK_SHARE), tint, colours, gain)


def usual(scene: Scene, label: int) -> Saliency | None:
    """None where it has no meaning: one of many classes is not a thing in a place."""
    context, goal = scene.context, scene.problem.goal
    yes_or_no = goal.multilabel or goal.signs.shape[1] == 2
    if not (yes_or_no and scene.settings.survey and context.differentiable):
        return None
    saliency = MeanSaliency(context.denoise, context.margins, scene.problem.mirror, context.cache)
    return saliency.of(label, scene.x, scene.settings.survey)
