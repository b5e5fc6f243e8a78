"""The fast sampler, on classifiers whose rule is known."""

from dataclasses import replace

import pytest
import torch
from known import GaussianDenoiser, ignore_steps, problem_for, scene_for

from xaidiff._images.blur import blur
from xaidiff._methods.fast import sampler
from xaidiff._methods.fast.diffusion import Start, diffuse
from xaidiff._methods.fast.scene import Candidate
from xaidiff._methods.fast.settings import RETIRED, FastSettings
from xaidiff._methods.fast.walk import Walk, target_log_odds
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Context
from xaidiff._methods.views import random_views

X = torch.full((1, 3, 32, 32), -0.2)


def corners(x):
    return x[..., 3:9, 3:9].mean((1, 2, 3)), x[..., 3:9, -9:-3].mean((1, 2, 3))


def corner(x):
    """Is the top left corner bright? And is the top row of corners?"""
    left, right = corners(x)
    return 12 * torch.stack([left, left + right], dim=1)


def samples(problem, margins=corner, steps=9, **settings):
    context = Context(GaussianDenoiser().denoise, margins, settings)
    return sampler.sample(context, problem, steps, ignore_steps)


def sample(problem, **settings):
    return torch.cat([each.image for each in samples(problem, **settings)])


def test_without_a_push_the_twin_cancels_every_error_of_the_prior():
    x = torch.rand(1, 3, 32, 32) * 2 - 1
    scene = scene_for(problem_for(x, [1, 0], distance="l2"), lambda images: 0 * corner(images) - 1)
    torch.testing.assert_close(diffuse(scene, [Start("", x)]), x)


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_it_changes_what_a_linear_classifier_looks_at_and_nothing_else(distance):
    found = sample(problem_for(X, [1, 0], mirror=False, distance=distance))
    assert 2.5 < corner(found)[0, 0] < 7.5
    assert (found - X)[..., 16:, :].abs().max() < 1e-3
    assert (found - X)[..., 16:].abs().max() < 1e-3


def test_lambda_passes_through_the_boundary_on_one_search(monkeypatch):
    searches, search = [], sampler.search
    monkeypatch.setattr(sampler, "search", lambda *asked: searches.append(1) or search(*asked))
    x = X.expand(6, -1, -1, -1)
    found = sample(problem_for(x, [1, 0], lam=[0, 0.1, 0.2, 0.3, 0.6, 1], mirror=False))
    odds = corner(found)[:, 0]
    # An edit stays whole from the default λ up, so it may already reach the next λ's log-odds.
    for values in ((found - x).abs().mean((1, 2, 3)), odds):
        assert (values.diff() >= 0).all() and (values[[0, 1, 2, 3, 5]].diff() > 0).all()
    assert -2.4 < odds[1] < 0 < odds[2] < 3.9
    assert searches == [1]


def test_the_log_odds_that_each_lambda_asks_for():
    wanted = [target_log_odds(lam, -8, 4) for lam in (0, 0.15, 0.3, 1)]
    assert wanted == pytest.approx([-8, 0, 4, 8])
    assert target_log_odds(0.1, -1, 4) == -0.5  # it never asks for a step back


def test_stored_settings_still_load():
    stored = dict.fromkeys(RETIRED, 1) | {"steps": 14}
    assert FastSettings.with_overrides(stored) == FastSettings(steps=14)
    assert set(stored) <= set(sampler.SAMPLER.keys)


def test_a_held_label_stays_where_a_free_one_flips():
    problem = problem_for(X / 2, [1, 0], mirror=False)
    assert corner(sample(problem))[0, 1] > 0
    holding = replace(problem, held=torch.tensor([[0.0, -1.0]]))
    target, other = corner(sample(holding))[0]
    assert other < 0 < target


def test_a_label_that_cannot_be_held_is_let_go_with_a_note():
    problem = replace(problem_for(X, [1, 0], mirror=False), held=torch.tensor([[0.0, -1.0]]))
    (found,) = samples(problem, lambda x: corner(x)[:, [0, 0]])
    assert corner(found.image)[0, 0] > 0
    assert "could not all be held" in found.notes[-1]


def test_two_sufficient_cues_are_both_shown():
    problem = problem_for(X, [1], mirror=False, alternatives=True)
    (found,) = samples(problem, lambda x: 12 * torch.maximum(*corners(x))[:, None])
    shown = {
        tuple(bool(side > 0) for side in corners(s.image)) for s in (found, *found.alternatives)
    }
    assert {(True, False), (False, True)} <= shown


def edges(x):
    return x.diff(dim=2).abs().mean((1, 2, 3)) + x.diff(dim=3).abs().mean((1, 2, 3))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda x: 60 * (0.12 - edges(x)), "blur"),
        (lambda x: 30 * (x[:, 2] - x[:, 0]).mean((1, 2)) - 4, "colour cast"),
        (lambda x: 20 * x.mean((1, 2, 3)) - 4, "brightening"),
    ],
)
def test_a_cue_in_the_whole_image_is_named(rule, cause):
    x = blur(torch.randn(1, 3, 32, 32), 0.8) * 0.4
    (found,) = samples(problem_for(x, [1]), lambda images: rule(images)[:, None])
    assert found.found_by == cause and rule(found.image) > 2


@pytest.mark.parametrize(("unrealism", "winner"), [(0.05, "small"), (0.3, "large")])
def test_one_score_weighs_distance_against_realism(unrealism, winner):
    scene, walks = scene_for(problem_for(X, [1, 0]), corner), []
    for name, rows, stated in (("small", 9, unrealism), ("large", 14, 0.0)):
        edited = X.clone()
        edited[..., :rows, :10] = 0.6
        walks.append(
            Walk(scene, Candidate(name, scene.straight(name, edited).path, (1, 1), stated))
        )
    assert min(walks, key=lambda walk: walk.score).candidate.name == winner


def test_blurring_does_not_answer_for_a_local_cue():
    x = X + 0.3 * blur(torch.randn(1, 3, 32, 32), 0.5)
    x[..., 4:8, 4:8] = 1

    def has_no_mark(images):
        return (8 - 12 * images[..., 4:8, 4:8].mean((1, 2, 3)))[:, None]

    (found,) = samples(problem_for(x, [1], mirror=False), has_no_mark)
    assert has_no_mark(blur(x, 1.3)) > 0 < has_no_mark(found.image)
    assert (found.image - x)[..., 16:, :].abs().max() < 0.01


def test_where_no_gradient_leads_there_is_no_sticker():
    def blue_corner(x):
        blue = (x[:, 2] - x[:, 0])[:, 23:28, 5:10].mean((1, 2))
        return (12 * (blue - 1.2).relu() - 4)[:, None]

    (found,) = samples(problem_for(X, [1]), blue_corner)
    assert found.found_by is None and torch.equal(found.image, X)


def test_a_note_describes_the_lambda_that_is_shown():
    problem = problem_for(X.expand(2, -1, -1, -1), [1, 0], [0.1, 0.3], mirror=False)
    holding = replace(problem, held=torch.tensor([[0.0, -1.0]] * 2))
    early, late = samples(holding, lambda x: corner(x)[:, [0, 0]])
    assert early.notes == () and "could not all be held" in late.notes[-1]


def test_a_drawing_keeps_its_edit_whole():
    black, bright = -torch.ones_like(X), -torch.ones_like(X)
    bright[..., 2:10, 2:10] = 1
    scene = scene_for(problem_for(black, [1, 0]), corner)
    assert torch.equal(Walk(scene, scene.straight("any", bright)).image, bright)


def test_a_row_does_not_depend_on_its_batch():
    together = sample(problem_for(torch.cat([X, X / 2, X]), [1, 0], seeds=[1, 2, 3]))
    torch.testing.assert_close(together[2:], sample(problem_for(X, [1, 0], seeds=[3])))
    assert not torch.allclose(together[0], together[2])


@pytest.mark.parametrize("mirror", [False, True])
def test_views_are_mirrored_only_when_allowed(mirror):
    ramp = torch.linspace(-1, 1, 32).expand(1, 3, 24, 32)
    views = random_views(ramp, 8, Noise([0], ramp.device), mirror)
    assert (views[..., 0].mean((1, 2)) > 0).sum() == (4 if mirror else 0)


def test_a_search_that_falls_short_goes_on():
    problem = problem_for(2 * X, [1, 0], mirror=False)
    assert corner(diffuse(scene_for(problem, corner, gain=9), [Start("", 2 * X)]))[0, 0] < 0
    (found,) = samples(problem, gain=9)
    assert found.found_by.endswith("gradient") and corner(found.image)[0, 0] > 0


def test_more_steps_do_not_weaken_the_edit():
    scenes = (
        scene_for(problem_for(X, [1, 0], mirror=False), corner, gain=20, steps=n) for n in (16, 96)
    )
    usual, careful = (corner(diffuse(scene, [Start("", X)]))[0, 0] for scene in scenes)
    assert careful > 0.5 * usual > 0
