"""Erasing and pruning, on classifiers whose places are known."""

from dataclasses import replace

import pytest
import torch
from known import PORTRAITS, problem_for, scene_for

from xaidiff._images.pixels import to_tensor
from xaidiff._methods.fast.diffusion import diffuse
from xaidiff._methods.fast.erasing import erased
from xaidiff._methods.fast.pruning import earning_mask

GREY = torch.full((1, 3, 32, 32), -0.2)


def spot(x):
    """Is a small spot at the lower left bright?"""
    return 12 * x[..., 22:27, 5:10].mean((1, 2, 3))[:, None] - 2


def repainted(scene):
    return diffuse(scene, erased(scene))


def test_a_bold_thing_is_repainted_whole_and_nothing_else_is():
    x = GREY.clone()
    x[..., 21:28, 4:11] = 0.95
    edited = repainted(scene_for(problem_for(x, [-1], mirror=False), spot))
    assert edited[..., 21:28, 4:11].mean() < 0.1
    assert (edited - x)[..., :12, :].abs().max() < 0.01


def test_what_earns_nothing_is_undone():
    edited = GREY.clone()
    edited[..., 22:27, 5:10] = edited[..., 22:27, 22:27] = 0.6
    kept = earning_mask(scene_for(problem_for(GREY, [1]), spot), edited)
    assert kept[..., 22:27, 5:10].min() == 1 and kept[..., 16:].max() < 1e-4


@pytest.mark.parametrize("number", [6, 9])
@torch.no_grad()
def test_a_sticker_is_erased_without_what_lies_beside_it(faces, number):
    def yellow_corner(x):
        red, green, blue = x[..., 2:10, 2:10].mean((2, 3)).split(1, dim=1)
        return 10 * ((red + green) / 2 - blue - 1)

    x = to_tensor(faces._engine.frame(PORTRAITS[number]).image)[None]
    x[..., 2:10, 2:10] = torch.tensor([0.9, 0.9, -0.9]).view(3, 1, 1)
    edited = repainted(scene_for(problem_for(x, [-1]), yellow_corner, faces._engine.prior.denoise))
    change = (edited - x).abs()
    assert yellow_corner(edited) < 0 and change[..., :16, :16].sum() > 0.9 * change.sum()


def test_among_classes_the_evidence_for_the_present_one_is_erased():
    def spotted_or_not(x):
        return spot(x) * torch.tensor([1.0, -1.0, 0.0]) - torch.tensor([0, 0, 9.0])

    x, problem = GREY.clone(), problem_for(GREY, [0, 1, 0], mirror=False)
    x[..., 22:27, 5:10] = 0.8
    problem = replace(problem, x=x, goal=replace(problem.goal, multilabel=False))
    change = repainted(scene_for(problem, spotted_or_not)) - x
    assert change[..., 22:27, 5:10].mean() < -0.7 and change[..., :12, :].abs().max() < 0.01
