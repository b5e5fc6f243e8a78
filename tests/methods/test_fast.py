"""The fast sampler, on classifiers whose rule is known."""

from dataclasses import replace

import pytest
import torch
from known import GaussianDenoiser, ignore_steps, problem_for, scene_for

from xaidiff._images.blur import blur
from xaidiff._methods.fast import choice, sampler
from xaidiff._methods.fast.aims import aim_of, share_of_aim
from xaidiff._methods.fast.choice import choose
from xaidiff._methods.fast.diffusion import Start
from xaidiff._methods.fast.proposals import gradient, spot
from xaidiff._methods.fast.walk import Walk
from xaidiff._methods.noise import Noise
from xaidiff._methods.problem import Context
from xaidiff._methods.realism import Realism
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
    torch.testing.assert_close(gradient.follow(scene, Start(x)), x)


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
    assert ((found - x).abs().mean((1, 2, 3)).diff() > 0).all() and (odds.diff() > 0).all()
    assert -2.4 < odds[1] < 0 < odds[2] < 3.9
    assert searches == [1]


def test_the_aims():
    assert [aim_of(lam, -8, 4) for lam in (0, 0.15, 0.3, 1)] == pytest.approx([-8, 0, 4, 8])
    assert aim_of(0.1, -1, 4) == -0.5  # it never asks for a step back
    edits = torch.tensor([0.01, 1, 50]).view(3, 1, 1, 1) * 2 / 255
    assert share_of_aim(edits, start=-2).tolist() == pytest.approx([1.5, 1, 0.6])


def test_a_held_label_stays_where_a_free_one_flips():
    problem = problem_for(X / 2, [1, 0], mirror=False)
    assert corner(sample(problem))[0, 1] > 0
    holding = replace(problem, held=torch.tensor([[0.0, -1.0]]))
    target, other = corner(sample(holding, realism=1))[0]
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


@pytest.mark.parametrize(("strain", "winner"), [(1.0, "small"), (0.5, "large")])
def test_a_larger_candidate_wins_only_for_realism_and_says_so(strain, winner):
    scene, walks = scene_for(problem_for(X, [1, 0]), corner), []
    for name, rows, realism in (("small", 9, 1.0), ("large", 14, strain)):
        edited = X.clone()
        edited[..., :rows, :10] = 0.6
        walks.append(Walk(scene, scene.straight(name, edited)))
        vars(walks[-1])["realism"] = Realism(realism, 0.1, 0.1, plausible=True)
    choice = choose(walks)
    assert choice.winner.candidate.name == winner
    assert (
        (choice.closer is walks[0])
        == ("less like real ones" in "".join(choice.notes))
        == (winner == "large")
    )


@pytest.mark.parametrize(("disturbance", "winner"), [(0.1, "smear"), (0.5, "colour")])
def test_a_new_colour_wins_over_an_implausible_edit_whatever_its_strain(disturbance, winner):
    scene, walks = scene_for(problem_for(X, [1, 0]), corner), []
    realisms = Realism(1, disturbance, 0.1, disturbance < 0.36), Realism(2, 0.6, 0.1, False)
    for name, rows, realism in zip(("smear", "colour"), (9, 14), realisms, strict=True):
        edited = X.clone()
        edited[..., :rows, :10] = 0.6
        walks.append(Walk(scene, replace(scene.straight(name, edited), gentle=name == "colour")))
        vars(walks[-1])["realism"] = realism
    assert choose(walks).winner.candidate.name == winner


@pytest.mark.parametrize(("plausible", "winner"), [(True, "drawn"), (False, "sticker")])
def test_a_sticker_wins_only_if_nothing_drawn_is_plausible(plausible, winner):
    scene, walks = scene_for(problem_for(X, [1, 0]), corner, farthest=1), []
    for name, rows in (("sticker", 9), ("drawn", 14)):
        edited = X.clone()
        edited[..., :rows, :10] = 0.6
        walks.append(Walk(scene, replace(scene.straight(name, edited), solid=name == "sticker")))
        vars(walks[-1])["realism"] = Realism(1, 0.3, 0.1, plausible)
    assert choose(walks).winner.candidate.name == winner


def test_softening_makes_a_hairline_bolder_from_the_default_lambda_up():
    def line(x):
        return 16 * x[..., 8, :].mean((1, 2))[:, None]

    drawn = X.clone()
    drawn[..., 8, :] = 1
    scenes = (scene_for(problem_for(X, [1]), line, soften=share) for share in (0, 0.25))
    plain, softened = (Walk(scene, scene.straight("any", drawn)) for scene in scenes)
    assert softened.distance == pytest.approx(plain.distance / 0.75, rel=0.15)
    assert torch.equal(softened.at(0.2), plain.at(0.2))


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


def test_a_search_that_falls_short_goes_on(monkeypatch):
    monkeypatch.setattr(spot, "propose", lambda scene: [])
    problem = problem_for(2 * X, [1, 0], mirror=False)
    scene = scene_for(problem, corner, gain=9)
    assert Walk(scene, gradient.propose(scene)[0]).log_odds < 0
    (found,) = samples(problem, gain=9)
    assert found.found_by == "gradient" and corner(found.image)[0, 0] > 0


def test_more_steps_do_not_weaken_the_edit():
    scenes = (
        scene_for(problem_for(X, [1, 0], mirror=False), corner, gain=20, steps=n) for n in (16, 96)
    )
    usual, careful = (corner(gradient.follow(scene, Start(X)))[0, 0] for scene in scenes)
    assert careful > 0.5 * usual > 0


def test_an_erasure_that_falls_short_is_finished():
    scene, half = scene_for(problem_for(X, [1, 0], mirror=False), corner), X.clone()
    half[..., 20:, :] = 0.3  # earns nothing, but must stay
    half[..., 3:9, 3:9] = -0.05
    (walk,) = choice._finished(scene, [Walk(scene, scene.straight("repaint", half, whole=True))])
    assert walk.candidate.name == "repaint and gradient" and walk.robust
    assert walk.change[..., 22:, :].min() > 0.4
