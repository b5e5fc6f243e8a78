from dataclasses import replace

import pytest
import torch
from known import GaussianDenoiser, ignore_steps, problem_for

from xaidiff._methods.fast.sampler import _attempt, fast_sample
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.noise import Noise
from xaidiff._methods.views import random_views

X = torch.full((1, 3, 32, 32), -0.2)


def corner(x):
    """Is the top left corner bright? And is the top row of corners?"""
    left, right = x[..., 3:9, 3:9].mean((1, 2, 3)), x[..., 3:9, -9:-3].mean((1, 2, 3))
    return 12 * torch.stack([left, left + right], dim=1)


def sample(problem, sampler=fast_sample, **settings):
    return sampler(
        GaussianDenoiser().denoise, corner, problem, FastSettings(**settings), ignore_steps
    )


def test_without_a_push_the_twin_cancels_every_error_of_the_prior():
    def indifferent(images):
        return 0 * corner(images) - 1

    x, steps = torch.rand(1, 3, 32, 32) * 2 - 1, []
    problem, denoise = problem_for(x, [1, 0], distance="l2"), GaussianDenoiser().denoise
    found = _attempt(
        denoise, indifferent, problem, FastSettings(), lambda done, _: steps.append(done)
    )
    assert len(steps) == 16
    torch.testing.assert_close(found, x)


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_it_changes_what_a_linear_classifier_looks_at_and_nothing_else(distance):
    found = sample(problem_for(X, [1, 0], mirror=False, distance=distance))
    assert corner(found)[0, 0] > 0
    assert (found - X)[..., 16:, :].abs().max() < 1e-3
    assert (found - X)[..., 16:].abs().max() < 1e-3


def test_distance_and_validity_rise_with_lambda():
    x = X.expand(5, -1, -1, -1)
    found = sample(problem_for(x, [1, 0], lam=[0.1, 0.3, 0.5, 0.7, 1], mirror=False))
    assert ((found - x).abs().mean((1, 2, 3)).diff() > 0).all()
    assert (corner(found)[:, 0].diff() > 0).all()


def test_a_held_label_stays_where_a_free_one_flips():
    x = X / 2
    problem = problem_for(x, [1, 0], mirror=False)
    assert corner(sample(problem))[0, 1] > 0
    target, other = corner(sample(replace(problem, held=torch.tensor([[0.0, -1.0]]))))[0]
    assert other < 0 < target


def test_a_row_does_not_depend_on_its_batch():
    x = torch.cat([X, X / 2, X])
    together = sample(problem_for(x, [1, 0], seeds=[1, 2, 3]))
    torch.testing.assert_close(together[2:], sample(problem_for(X, [1, 0], seeds=[3])))
    assert not torch.allclose(together[0], together[2])


@pytest.mark.parametrize("mirror", [False, True])
def test_views_are_mirrored_only_when_allowed(mirror):
    ramp = torch.linspace(-1, 1, 32).expand(1, 3, 32, 32)
    views = random_views(ramp, 8, Noise([0], ramp.device), mirror)
    assert (views[..., 0].mean((1, 2)) > 0).sum() == (4 if mirror else 0)


def test_a_search_that_falls_short_goes_on_once_unless_lambda_is_small():
    x = torch.cat([X / 4, 2 * X, 4 * X, X])
    problem = problem_for(x, [1, 0], lam=[0.3, 0.3, 0.3, 0.2], mirror=False)
    once, twice = sample(problem, _attempt, gain=13), sample(problem, gain=13)
    assert (corner(once)[:, 0] > 0).tolist() == [True, False, False, False]
    assert (corner(twice)[:, 0] > 0).tolist() == [True, True, False, False]
    assert torch.equal(once[[0, 2, 3]], twice[[0, 2, 3]])


def test_more_steps_do_not_weaken_the_edit():
    problem = problem_for(X, [1, 0], mirror=False)
    usual, careful = (corner(sample(problem, _attempt, gain=20, steps=n))[0, 0] for n in (16, 96))
    assert careful > 0.5 * usual > 0
