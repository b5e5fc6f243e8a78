"""The mean saliency, and the proposals that use it, on classifiers whose places are known."""

from dataclasses import replace

import pytest
import torch
from known import PORTRAITS, GaussianDenoiser, problem_for, scene_for

from xaidiff._images.blur import blur, blur_within
from xaidiff._images.pixels import to_tensor
from xaidiff._methods.fast.proposals import recolour, repaint, spot
from xaidiff._methods.fast.pruning import pruned
from xaidiff._methods.fast.saliency import MeanSaliency

DENOISE = GaussianDenoiser().denoise
GREY = torch.full((1, 3, 32, 32), -0.2)
ONE = torch.ones(1)


def spot_and_top(x):
    """Is a small spot at the lower left bright? And is the whole top half?"""
    spot, top = x[..., 22:27, 5:10].mean((1, 2, 3)), x[..., :16, :].mean((1, 2, 3))
    return torch.stack([12 * spot, 12 * top], dim=1)


def smooth_prior(noisy, sigma):
    """A prior for images of broad patches, which answers to a push even under strong noise."""
    return blur(noisy, 2) * 100 / (100 + sigma.view(-1, 1, 1, 1) ** 2)


def striped():
    """A dark, finely striped top over a plain, lighter bottom."""
    x = torch.full((1, 3, 32, 32), 0.3)
    x[..., :14, :] = -0.6 + 0.05 * (-1) ** torch.arange(32)
    return x


def recoloured(x, side, mask=None, **settings):
    problem = problem_for(x, [0, side], mirror=False, mask=mask)
    return recolour.propose(
        scene_for(problem, spot_and_top, smooth_prior, log_odds=1e-3, **settings)
    )


@pytest.mark.parametrize("mirror", [False, True])
def test_the_mean_saliency_finds_where_the_classifier_looks(mirror):
    found = MeanSaliency(DENOISE, spot_and_top, mirror).of(0, GREY, 16)
    mask = found.mask[0, 0]
    assert mask[24, 7] == 1 and mask[:14].max() == 0
    assert mask[24, -8] == mirror
    assert found.direction[..., 22:27, 5:10].min() > 0


def test_it_does_not_depend_on_the_photo_or_on_earlier_calls():
    fresh, used = (MeanSaliency(DENOISE, spot_and_top, False) for _ in "12")
    used.of(1, GREY, 16)
    assert torch.equal(fresh.of(0, GREY, 16).mask, used.of(0, striped(), 16).mask)


def test_survey_zero_proposes_no_colour():
    assert recoloured(striped(), 1, survey=0) == []


def test_a_new_colour_follows_the_photos_edge_and_keeps_its_texture():
    x = striped()
    dyed = recoloured(x, 1)[0].path(ONE)
    assert (dyed - x)[..., 2:11, 8:24].min() > 0.3
    assert (dyed - x)[..., 18:, :].abs().max() < 0.02
    assert (dyed[..., 2:11, 8:24:2] - dyed[..., 2:11, 9:25:2]).min() > 0.05


def test_it_grows_from_nothing_and_stays_in_a_mask():
    x, mask = striped() + 0.4, torch.zeros(1, 1, 32, 32)
    mask[..., :16] = 1
    change = (recoloured(x, 1, mask)[0].path(torch.tensor([0, 0.3, 1])) - x).abs()
    assert change[0].max() == 0 and change[..., 16:].max() == 0
    assert (change.mean((1, 2, 3)).diff() > 0).all()


def test_the_strongest_change_never_turns_a_hue_into_its_opposite():
    gold = torch.tensor([0.9, 0.7, 0.2]).view(1, 3, 1, 1).expand(1, 3, 32, 32)
    (candidate,) = recoloured(gold, -1)
    dyed = candidate.path(candidate.longest * ONE)
    assert dyed[..., 4, 16].mean() < 0
    assert (dyed[:, 0] > dyed[:, 2]).all()


def test_a_colour_that_earns_little_on_this_photo_is_not_proposed():
    def top_if_dark(x):
        """The top's colour counts only where the bottom is dark, as it is on the average image."""
        return spot_and_top(x)[:, 1:] * (x[..., 28:, 16:].mean((1, 2, 3)) < 0.2)[:, None] - 1

    dark = striped()
    dark[..., 28:, 16:] = 0
    scenes = (
        scene_for(problem_for(x, [1], mirror=False), top_if_dark, smooth_prior)
        for x in (dark, striped())
    )
    assert [len(recolour.propose(scene)) for scene in scenes] == [1, 0]


def test_a_bold_thing_is_repainted_whole_and_nothing_else_is():
    x = GREY.clone()
    x[..., 21:28, 4:11] = 0.9
    (candidate,) = repaint.propose(scene_for(problem_for(x, [-1, 0], mirror=False), spot_and_top))
    edited = candidate.path(ONE)
    assert candidate.whole and edited[..., 21:28, 4:11].mean() < 0
    assert (edited - x)[..., :12, :].abs().max() < 0.01


def test_what_earns_nothing_is_undone():
    edited = GREY.clone()
    edited[..., 22:27, 5:10] = edited[..., 22:27, 22:27] = 0.6
    (candidate,) = pruned(scene_for(problem_for(GREY, [1, 0]), spot_and_top), "any", edited)
    change = candidate.path(ONE) - GREY
    assert change[..., 22:27, 5:10].min() > 0.7 and change[..., 16:].abs().max() < 1e-4


def test_the_bilateral_filter_spreads_values_up_to_an_edge():
    x, values = striped(), torch.zeros(1, 1, 32, 32)
    values[..., :14, :16] = 1
    spread = blur_within(values, x, 8, 0.2)[0, 0]
    assert spread[10, 20] > 0.2 and spread[18, 8] < 0.01


def test_a_spot_is_found_where_the_gradient_is_flat():
    def blue_corner(x):
        blue = (x[:, 2] - x[:, 0])[:, 23:28, 5:10].mean((1, 2))
        return (12 * (blue - 0.8).relu() - 4)[:, None]

    best, *_ = spot.propose(scene_for(problem_for(GREY, [1]), blue_corner))
    edited = best.path(ONE)
    assert blue_corner(edited) > 3
    assert (edited - GREY)[..., :16, :].abs().max() == (edited - GREY)[..., 16:].abs().max() == 0


@pytest.mark.parametrize("turned", [False, True])
def test_a_bar_is_found_where_no_square_will_do(turned):
    def red_bar(x):
        red = (x[:, 0] - x[:, 1:].amax(1)).relu()
        red = red.mT if turned else red
        along = torch.nn.functional.avg_pool2d(red, (1, 6), 1)
        thin = along[:, 2:-2] - along[:, :-4] - along[:, 4:]
        return (8 * (thin.amax((1, 2)) - 0.8))[:, None]

    best, *_ = spot.propose(scene_for(problem_for(GREY, [1]), red_bar))
    changed = (best.path(ONE) != GREY).any(1)[0]
    height, width = changed.any(1).sum(), changed.any(0).sum()
    assert red_bar(best.path(ONE)) > 3 and (height > width) == turned


@pytest.mark.parametrize("number", [6, 9])
@torch.no_grad()
def test_a_sticker_is_erased_without_what_lies_beside_it(faces, number):
    def yellow_corner(x):
        red, green, blue = x[..., 2:10, 2:10].mean((2, 3)).split(1, dim=1)
        return 10 * ((red + green) / 2 - blue - 1)

    x = to_tensor(faces._engine.frame(PORTRAITS[number]).image)[None]
    x[..., 2:10, 2:10] = torch.tensor([0.9, 0.9, -0.9]).view(3, 1, 1)
    scene = scene_for(problem_for(x, [-1]), yellow_corner, faces._engine.prior.denoise, survey=0)
    (erased,) = (candidate.path(ONE) for candidate in repaint.propose(scene))
    change = (erased - x).abs()
    assert yellow_corner(erased) < 0 and change[..., :12, :12].sum() > 0.95 * change.sum()


def test_among_classes_the_evidence_for_the_present_one_is_erased():
    def spotted_or_not(x):
        return spot_and_top(x)[:, :1] * torch.tensor([1.0, -1.0, 0.0]) - torch.tensor([0, 0, 9.0])

    x, problem = GREY.clone(), problem_for(GREY, [0, 1, 0], mirror=False)
    x[..., 22:27, 5:10] = 0.8
    problem = replace(problem, x=x, goal=replace(problem.goal, multilabel=False))
    (candidate,) = repaint.propose(scene_for(problem, spotted_or_not))
    change = candidate.path(ONE) - x
    assert change[..., 22:27, 5:10].mean() < -0.8 and change[..., :12, :].abs().max() < 0.01
