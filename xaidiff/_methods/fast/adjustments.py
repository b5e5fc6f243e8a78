"""Adjustments of the whole image, as in a photo editor. Each costs a few classifier passes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.fast.walk import Walk
from xaidiff._methods.noise import Noise

Adjustment = Callable[[Tensor, Tensor], Tensor]  # (one image, strengths from 0 to 1) -> images

_WIDEST_BLUR = 1 / 24  # of the side
_STRONGEST_CAST = _STRONGEST_NOISE = 0.4
_TRIALS = (0.35, 1.0)
# Blurring hides any cue. So an adjustment pays as much as any edit that is not local.
_UNREALISM = 0.35


def _blurred(x: Tensor, strengths: Tensor) -> Tensor:
    sigmas = (_WIDEST_BLUR * x.shape[-1] * strengths).tolist()
    return torch.cat([blur(x, round(sigma, 3)) if sigma > 0.01 else x for sigma in sigmas])


def _toward(goal: Callable[[Tensor], Tensor], most: float) -> Adjustment:
    return lambda x, strengths: torch.lerp(x, goal(x), most * per_image(strengths))


def _noise(x: Tensor) -> Tensor:
    return x + Noise([0], x.device).normal(*x.shape[1:])


def _grey(x: Tensor) -> Tensor:
    return x.mean(1, keepdim=True)


ADJUSTMENTS: dict[str, Adjustment] = {
    "blur": _blurred,
    "sharpening": _toward(lambda x: blur(x, 1), -3),
    "noise": _toward(_noise, _STRONGEST_NOISE),
    "brightening": _toward(lambda x: x + 1, 0.7),
    "darkening": _toward(lambda x: 0 * x - 1, 0.7),
    "less contrast": _toward(torch.mean, 0.7),
    "more contrast": _toward(torch.mean, -1.5),
    "less saturation": _toward(_grey, 1),
    "more saturation": _toward(_grey, -2),
}
NAMES = (*ADJUSTMENTS, "colour cast")


def _colour_cast(scene: Scene) -> Adjustment:
    """Toward the hue that helps most, by finite differences."""
    hues = (torch.eye(3) - 1 / 3).view(3, 3, 1, 1).to(scene.photo.device)
    up, down = scene.log_odds(scene.photo + _STRONGEST_CAST / 2 * torch.cat([hues, -hues])).split(3)
    hue = (per_image(up - down) * hues).sum(0)
    return _toward(lambda x: x + hue / hue.abs().max().clamp(min=1e-12), _STRONGEST_CAST)


def adjusted(scene: Scene) -> list[Walk]:
    """Those that reach the target."""
    if (key := (scene.key, "adjusted")) not in scene.context.searches:
        scene.context.searches[key] = [Walk(scene, each) for each in _candidates(scene)]
    return list(scene.context.searches[key])


def _candidates(scene: Scene) -> list[Candidate]:
    def path(adjust: Adjustment, strengths: Tensor) -> Tensor:
        return scene.zoom.confine(adjust(scene.photo, strengths))

    adjustments = ADJUSTMENTS | (
        {NAMES[-1]: _colour_cast(scene)} if scene.photo.shape[1] == 3 else {}
    )
    paths = {name: functools.partial(path, adjust) for name, adjust in adjustments.items()}
    trials = torch.cat([each(scene.photo.new_tensor(_TRIALS)) for each in paths.values()])
    flips = (scene.log_odds(trials.clamp(-1, 1)).view(len(paths), -1) > 0).any(1).tolist()
    return [
        Candidate(name, paths[name], (0, 1), _UNREALISM)
        for name, flipped in zip(paths, flips, strict=True)
        if flipped
    ]
