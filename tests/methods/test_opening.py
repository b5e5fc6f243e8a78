"""The survey, and the openings that it leads to, on classifiers whose places are known."""

import pytest
import torch
from known import GaussianDenoiser, ignore_steps, problem_for

from xaidiff._images.blur import blur, blur_within
from xaidiff._methods.fast.opening import open_search
from xaidiff._methods.fast.sampler import _attempt, fast_sample
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.fast.survey import Survey

DENOISE = GaussianDenoiser().denoise
GREY = torch.full((1, 3, 32, 32), -0.2)


def spot_and_top(x):
    """Is a small spot at the lower left bright? And is the whole top half?"""
    spot, top = x[..., 22:27, 5:10].mean((1, 2, 3)), x[..., :16, :].mean((1, 2, 3))
    return torch.stack([12 * spot, 12 * top], dim=1)


def smooth_prior(noisy, sigma):
    """A prior for images of broad patches, which answers to a push even under strong noise."""
    return blur(noisy, 2) * 100 / (100 + sigma.view(-1, 1, 1, 1) ** 2)


def opened(search, denoise=DENOISE, **settings):
    survey = Survey(denoise, spot_and_top, mirror=False)
    return open_search(denoise, spot_and_top, search, FastSettings(**settings), survey)


def striped():
    """A dark, finely striped top over a plain, lighter bottom."""
    x = torch.full((1, 3, 32, 32), 0.3)
    x[..., :14, :] = -0.6 + 0.05 * (-1) ** torch.arange(32)
    return x


@pytest.mark.parametrize("mirror", [False, True])
def test_the_survey_finds_where_the_classifier_looks(mirror):
    habit = Survey(DENOISE, spot_and_top, mirror).habit(0, GREY, 16)
    place = habit.place[0, 0]
    assert place[24, 7] == 1 and place[:14].max() == 0
    assert place[24, -8] == mirror
    assert habit.direction[..., 22:27, 5:10].min() > 0


def test_a_habit_does_not_depend_on_the_photo_or_on_earlier_calls():
    fresh, used = (Survey(DENOISE, spot_and_top, False) for _ in "12")
    used.habit(1, GREY, 16)
    assert torch.equal(fresh.habit(0, GREY, 16).place, used.habit(0, striped(), 16).place)


def test_each_label_pushes_only_in_its_own_place():
    places = opened(problem_for(GREY, [1, 1], mirror=False), smooth_prior).places
    assert places[0][0, 0, 24, 7] == 1 and places[0][..., :10, :].max() == 0
    assert places[1][0, 0, 5, 16] > 0.99 and places[1][..., 26:, :].max() < 0.01


def test_a_users_mask_overrules_the_place():
    search = problem_for(GREY, [1, 0], mirror=False, mask=torch.ones(1, 1, 32, 32))
    assert opened(search).room.min() == 1 > opened(problem_for(GREY, [1, 0])).room.min()


def test_survey_zero_prepares_nothing():
    opening = opened(problem_for(striped(), [0, 1]), smooth_prior, survey=0)
    assert torch.equal(opening.photo, striped()) and opening.room.min() == 1


def test_dye_follows_the_photos_edge_and_keeps_its_texture():
    x = striped()
    dyed = opened(problem_for(x, [0, 1], mirror=False), smooth_prior).photo
    assert (dyed - x)[..., 2:11, 8:24].min() > 0.3
    assert (dyed - x)[..., 18:, :].abs().max() < 0.02
    stripes = dyed[..., 2:11, 8:24:2] - dyed[..., 2:11, 9:25:2]
    assert stripes.min() > 0.05


def test_dye_runs_further_when_the_label_goes_off():
    def lower_share(level, side):
        x = torch.full((1, 3, 32, 32), level)
        change = (opened(problem_for(x, [0, side], mirror=False), smooth_prior).photo - x).abs()
        return change[..., 14:, :].sum() / change.sum()

    assert lower_share(0.5, -1) > 2 * lower_share(-0.5, 1)


def test_dye_grows_with_lambda_from_nothing_and_stays_in_a_mask():
    x, mask = striped().expand(4, -1, -1, -1), torch.zeros(1, 1, 32, 32)
    mask[..., :16] = 1
    search = problem_for(x, [0, 1], lam=[0, 0.1, 0.3, 1], mirror=False, mask=mask)
    change = (opened(search, smooth_prior).photo - x).abs()
    assert change[0].max() == 0 and change[..., 16:].max() == 0
    assert (change.mean((1, 2, 3)).diff() > 0).all()


def test_the_strongest_dye_never_turns_a_hue_into_its_opposite():
    gold = torch.tensor([0.9, 0.7, 0.2]).view(1, 3, 1, 1).expand(1, 3, 32, 32)
    dyed = opened(problem_for(gold, [0, -1], lam=1.0, mirror=False), smooth_prior).photo
    assert dyed[..., 4, 16].mean() < 0
    assert (dyed[:, 0] > dyed[:, 2]).all()


def test_a_bold_thing_is_erased_more_widely_and_deeply_than_a_faint_one():
    bold, faint = GREY.clone(), torch.full_like(GREY, -0.02)
    bold[..., 21:28, 4:11], faint[..., 23:26, 6:9] = 1, 0.2
    much, little = (opened(problem_for(x, [-1, 0], mirror=False)) for x in (bold, faint))
    assert much.erased.max() == 1 > little.erased.max() > 0
    assert (much.erased > 0.1).sum() > (little.erased > 0.1).sum()
    assert spot_and_top(bold + much.edit)[0, 0] < 0


def test_the_last_attempt_leaves_a_place_that_does_not_help():
    def elsewhere(x):
        return spot_and_top(x.flip(-1))

    misled = Survey(DENOISE, spot_and_top, mirror=False)
    search = problem_for(GREY, [1, 0], mirror=False)
    found = fast_sample(DENOISE, elsewhere, search, FastSettings(), ignore_steps, misled)
    assert elsewhere(found)[0, 0] > 0


@pytest.mark.parametrize(
    ("side", "lam", "gain", "firmed"),
    [(1, 0.3, 10, True), (1, 0.3, 60, False), (1, 0.29, 10, False), (-1, 0.3, 10, False)],
)
def test_only_a_label_that_has_barely_come_on_is_firmed_up(side, lam, gain, firmed):
    search = problem_for(side * GREY / 4, [side, 0], lam=lam, mirror=False)
    problem = DENOISE, spot_and_top, search, FastSettings(gain=gain), ignore_steps
    survey = Survey(DENOISE, spot_and_top, mirror=False)
    once, final = (side * spot_and_top(f(*problem, survey))[0, 0] for f in (_attempt, fast_sample))
    assert once > 0
    assert final > 2 > once if firmed else final == once


def test_the_bilateral_filter_spreads_values_up_to_an_edge():
    x, values = striped(), torch.zeros(1, 1, 32, 32)
    values[..., :14, :16] = 1
    spread = blur_within(values, x, 8, 0.2)[0, 0]
    assert spread[10, 20] > 0.2 and spread[18, 8] < 0.01
