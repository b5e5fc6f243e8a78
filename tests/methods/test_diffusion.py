"""Guided diffusion, on classifiers whose rule is known."""

import pytest
import torch
from known import PORTRAITS, ignore_steps, models_for, problem_for

from xaidiff.images.pixels import quantise, to_tensor
from xaidiff.methods.diffusion import diffusion_path
from xaidiff.methods.erasing import erased_start
from xaidiff.methods.guidance import random_views
from xaidiff.methods.noise import Noise
from xaidiff.methods.twin import Start, diffuse

X = quantise(torch.full((1, 3, 32, 32), -0.2))


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def corner(x):
    """Is the top left corner bright? And is the top row of corners?"""
    left, right = x[..., 3:9, 3:9].mean((1, 2, 3)), x[..., 3:9, -9:-3].mean((1, 2, 3))
    return 12 * torch.stack([left, left + right], dim=1)


def path(problem, margins=corner, **settings):
    return diffusion_path(models_for(margins, **settings), problem, ignore_steps)


def diffused(problem, margins=corner, **settings):
    return diffuse(models_for(margins, **settings), problem, [Start("", problem.x)], ignore_steps)


def test_without_a_push_the_twin_cancels_every_error_of_the_prior():
    x = torch.rand(1, 3, 32, 32) * 2 - 1
    problem = problem_for(x, [1, 0], distance="l2")
    torch.testing.assert_close(diffused(problem, lambda images: 0 * corner(images) - 1), x)


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_it_changes_what_a_linear_classifier_looks_at_and_nothing_else(distance):
    found = path(problem_for(X, [1, 0], distance=distance)).at(0.3)
    assert corner(found)[0, 0] > 2.5
    assert (found - X)[..., 16:, :].abs().max() == 0 == (found - X)[..., 16:].abs().max()


def test_lambda_passes_through_the_boundary():
    found = torch.cat([*map(path(problem_for(X, [1, 0])).at, (0, 0.1, 0.2, 0.3, 0.6, 1))])
    odds = corner(found)[:, 0]
    assert ((found - X).abs().mean((1, 2, 3)).diff() > 0).all() and (odds.diff() > 0).all()
    assert odds[1] < 0 < odds[2]


def test_a_held_label_stays_where_a_free_one_flips():
    assert corner(path(problem_for(X, [1, 0])).at(0.3))[0, 1] > 0
    target, other = corner(path(problem_for(X, [1, 0], held=[0, -1])).at(0.3))[0]
    assert other < 0 < target


def test_a_label_that_cannot_be_held_is_let_go():
    found = path(problem_for(X, [1, 0], held=[0, -1]), lambda x: corner(x)[:, [0, 0]])
    assert corner(found.at(0.3))[0, 0] > 0


def test_where_no_gradient_leads_nothing_is_found():
    def blue_corner(x):
        blue = (x[:, 2] - x[:, 0])[:, 23:28, 5:10].mean((1, 2))
        return (12 * (blue - 1.2).relu() - 4)[:, None]

    found = path(problem_for(X, [1]), blue_corner)
    assert found.found_by is None and torch.equal(found.at(0.3), X)


@pytest.mark.parametrize("mirror", [False, True])
def test_views_are_mirrored_only_when_allowed(mirror):
    ramp = torch.linspace(-1, 1, 32).expand(1, 3, 24, 32)
    views = random_views(ramp, Noise([0], ramp.device), mirror)
    assert (views[..., 0].mean((1, 2)) > 0).sum() == (2 if mirror else 0)


def test_a_search_that_falls_short_goes_on_from_its_best(monkeypatch):
    def a_third_of_the_way(models, problem, starts, on_step):
        images = torch.cat([start.photo for start in starts])
        images[..., 2:10, 2:10] += 0.25
        return images

    monkeypatch.setattr("xaidiff.methods.diffusion.diffuse", a_third_of_the_way)
    monkeypatch.setattr("xaidiff.methods.diffusion.erased_start", lambda *_: None)
    assert corner(path(problem_for(3 * X, [1, 0])).at(0.3))[0, 0] == pytest.approx(1.8, abs=0.2)


def test_more_steps_do_not_weaken_the_edit():
    few, many = (corner(diffused(problem_for(X, [1, 0], steps=n), gain=20)) for n in (16, 96))
    assert many[0, 0] > 0.5 * few[0, 0] > 0


def spot(x):
    """Is a small spot at the lower left bright?"""
    return 12 * x[..., 22:27, 5:10].mean((1, 2, 3))[:, None] - 2


def inpainted(models, problem):
    return diffuse(models, problem, [erased_start(models, problem)], ignore_steps)


def test_a_bold_thing_is_inpainted_whole_and_nothing_else_is():
    x = X.clone()
    x[..., 21:28, 4:11] = 0.95
    edited = inpainted(models_for(spot), problem_for(x, [-1]))
    assert edited[..., 21:28, 4:11].mean() < 0.1
    assert (edited - x)[..., :12, :].abs().max() < 0.01


def test_a_sticker_is_erased_without_what_lies_beside_it(faces):
    def yellow_corner(x):
        red, green, blue = x[..., 2:10, 2:10].mean((2, 3)).split(1, dim=1)
        return 10 * ((red + green) / 2 - blue - 1)

    x = to_tensor(faces.frame(PORTRAITS[6]).image)[None]
    x[..., 2:10, 2:10] = torch.tensor([0.9, 0.9, -0.9]).view(3, 1, 1)
    edited = inpainted(models_for(yellow_corner, prior=faces.bundle.denoiser), problem_for(x, [-1]))
    change = (edited - x).abs()
    assert yellow_corner(edited) < 0 and change[..., :16, :16].sum() > 0.9 * change.sum()


def test_among_classes_the_evidence_for_the_present_one_is_erased():
    def spotted_or_not(x):
        return spot(x) * torch.tensor([1.0, -1.0, 0.0]) - torch.tensor([0, 0, 9.0])

    x = X.clone()
    x[..., 22:27, 5:10] = 0.8
    change = inpainted(models_for(spotted_or_not), problem_for(x, [0, 1, 0], multilabel=False)) - x
    assert change[..., 22:27, 5:10].mean() < -0.7 and change[..., :12, :].abs().max() < 0.01
