"""The server side of the page's "Try it yourself" sliders, which draw edits on a face."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from known import PORTRAITS, distance, pixels
from PIL import Image
from scipy.special import expit

import xaidiff
from xaidiff.app.actions import Actions
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.images.pixels import png_bytes
from xaidiff.viz.drawing import data_url

PLAIN = Request("faces-128", PORTRAITS[0].stem)


@pytest.fixture(scope="module")
def large():
    return xaidiff.load(device="cpu")


@pytest.fixture(scope="module")
def playground(large, digits):
    return Actions(OfferedModels([large, digits])).playground


def picture_in(answer):
    return Image.open(io.BytesIO(base64.b64decode(answer["picture"].partition(",")[2])))


def below_the_eyes_painted():
    painted = np.full((128, 128, 3), 255, np.uint8)
    painted[80:, :, 1] = 0
    return data_url(png_bytes(Image.fromarray(painted)), "image/png")


@pytest.mark.parametrize("is_painted", [False, True])
def test_a_counterfactuals_amounts_give_its_answers_and_its_picture(playground, large, is_painted):
    request = replace(PLAIN, painted=below_the_eyes_painted() if is_painted else "")
    result = large.explain(PORTRAITS[0], target="lipstick=no", seed=1, mask=request.mask())
    found = result.counterfactual
    amounts = {change.feature: change.amount for change in found.changes}
    answer = playground.draw(request, [{}, amounts], found.style)
    assert amounts and found.style == 1
    for log_odds, example in zip(answer["logOdds"], (result.original, found), strict=True):
        assert expit(log_odds) == pytest.approx(list(example.probabilities.values()), abs=1e-5)
    shown = picture_in(answer)  # it is compressed
    assert distance(shown, found.enlarged) < min(2.5, distance(shown, result.original.enlarged))


def test_a_quick_answer_is_near_the_exact_one(playground):
    edits = [{"smile": 1}, {"wrinkles": 1, "eyeglasses": 1}]
    quick, exact = (playground.draw(PLAIN, edits, 0, each)["logOdds"] for each in (True, False))
    assert 0 < abs(np.subtract(quick, exact)).max() < 0.15


def test_the_limits_are_this_faces_and_can_be_drawn(playground):
    limits = playground.limits(PLAIN)["limits"]
    assert tuple(limits) == xaidiff.FACE_FEATURES
    assert all(lowest <= 0 <= highest for lowest, highest in limits.values())
    assert limits["eyeglasses"][0] == 0 < limits["eyeglasses"][1]  # she has none to take off
    ends = [{name: pair[end] for name, pair in limits.items()} for end in (0, 1)]
    assert np.isfinite(playground.draw(PLAIN, ends, 0)["logOdds"]).all()


@pytest.mark.parametrize("locked", [False, True])
def test_a_painted_region_bounds_the_drawing_and_the_limits(playground, locked):
    request = replace(PLAIN, painted=below_the_eyes_painted(), locked=locked)
    before, after = (picture_in(playground.draw(request, [e], 0)) for e in ({}, {"exposure": 1}))
    brighter = (pixels(after) - pixels(before)).mean((1, 2))
    above, below = brighter[:150].mean(), brighter[170:].mean()
    free, kept = (above, below) if locked else (below, above)
    assert free > 10 and abs(kept) < 0.5
    assert (playground.limits(request)["limits"]["eyeglasses"][1] > 0) == locked


@pytest.mark.parametrize(
    ("edits", "style", "message"),
    [
        ([], 0, "from 1 to 12 edits"),
        ([{}] * 13, 0, "from 1 to 12 edits"),
        ({"smile": 1}, 0, "from 1 to 12 edits"),
        (["smile"], 0, "map features to amounts"),
        ([{"wings": 1}], 0, "Unknown feature 'wings'"),
        ([{"smile": 9}], 0, "smile takes an amount"),
        ([{"smile": "1"}], 0, "smile takes an amount"),
        ([{"smile": float("nan")}], 0, "smile takes an amount"),
        ([{}], 3, "no style 3"),
        ([{}], 0.5, "no style 0.5"),
        ([{}], None, "no style None"),
    ],
)
def test_bad_edits_are_refused(playground, edits, style, message):
    with pytest.raises(xaidiff.InputError, match=message):
        playground.draw(PLAIN, edits, style)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (Request("digits", "4"), "No face was found"),
        (replace(PLAIN, model="other"), "Unknown model"),
        (replace(PLAIN, example="nobody"), "no example 'nobody'"),
        (replace(PLAIN, painted="data:image/png;base64,?"), "did not arrive as an image"),
    ],
)
def test_a_picture_that_cannot_be_drawn_on_is_refused(playground, asked, message):
    with pytest.raises(xaidiff.InputError, match=message):
        playground.limits(asked)
    with pytest.raises(xaidiff.InputError, match=message):
        playground.draw(asked, [{}], 0)
