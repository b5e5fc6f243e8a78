"""The weights that ship, on the examples that ship."""

import numpy as np
import pytest
from known import PORTRAITS, ROOT, WITH_GLASSES, pixels

import xaidiff
from xaidiff._images.loading import load_image
from xaidiff._images.pixels import to_tensor
from xaidiff._metrics.verdict import unseen_views

EYE_BAND = slice(22, 42)


def change(result, kind="counterfactual"):
    return np.abs(pixels(getattr(result, kind).image) - pixels(result.original.image))


@pytest.mark.parametrize("portrait", PORTRAITS, ids=lambda path: path.stem)
def test_glasses_go_on_or_come_off_visibly(faces, portrait):
    result = faces.explain(portrait, target={"eyeglasses": portrait != WITH_GLASSES})
    assert result.notes == ()
    assert result.counterfactual.valid and result.affirmative.valid and result.adversarial.valid
    assert result.counterfactual.verdict.genuine and not result.adversarial.verdict.genuine
    assert result.adversarial.closeness < result.counterfactual.closeness < 10
    assert result.adversarial.fidelity > result.counterfactual.fidelity
    assert change(result)[EYE_BAND].sum() > 0.5 * change(result).sum()
    assert (change(result).mean(2) > 20).sum() > 60


def test_the_same_seed_gives_the_same_faces(faces):
    first, second = (faces.explain(PORTRAITS[1], target={"smiling": True}, steps=4) for _ in "12")
    assert first == second


def test_a_four_becomes_a_nine_with_both_samplers(digits):
    for method in ("fast", "paper"):
        result = digits.explain(ROOT / "assets" / "digits" / "4.png", target="9", method=method)
        assert result.counterfactual.valid and result.affirmative.valid
        assert result.counterfactual.image.mode == "L"


def test_each_example_digit_is_read_as_its_name(digits):
    for path in digits.prior._examples:
        assert digits.predict(path)[path.stem] > 0.9
    assert len(digits.prior._examples) == 10


def test_real_digits_survive_the_verdicts_blur(digits):
    for path in digits.prior._examples:
        x = to_tensor(digits._frame(load_image(path)).image)
        blurred = unseen_views(digits.prior._denoise, x)[0]
        assert digits._engine.meets(blurred.detach(), {path.stem: True})


def test_a_third_digit_gets_the_red_stripe(digits):
    result = digits.explain(
        ROOT / "assets" / "digits" / "4.png",
        target="9",
        lam=0,
        method="paper",
        steps=20,
        ablations=True,
    )
    free = result.without_closeness  # with λ = 0 too, it is any digit at all
    assert max(free.probabilities, key=free.probabilities.get) not in "49"
    assert free.labelled_as == "neither"


def test_the_soccer_ball_goes_and_comes():
    explainer = xaidiff.load("sportballs", device="cpu")
    removed = explainer.explain(
        ROOT / "assets/sportballs/1-apart.png", target={"soccerball": False}
    )
    added = explainer.explain(ROOT / "assets/sportballs/5-none.png", target={"soccerball": True})
    assert removed.counterfactual.valid and added.counterfactual.valid

    def black(example):
        return (pixels(example.image).max(2) < 90).sum()

    assert black(removed.counterfactual) < 0.2 * black(removed.original)
    assert black(added.counterfactual) > black(added.original) + 30


def test_bf16_gives_nearly_the_same_explanation(digits, monkeypatch):
    four = ROOT / "assets" / "digits" / "4.png"
    exact = digits.explain(four, target="9")
    monkeypatch.setattr("xaidiff._device.bf16_is_faster", lambda device: True)
    rounded = digits.explain(four, target="9")
    assert rounded.counterfactual.valid
    assert 0 < abs(rounded.original.fidelity - exact.original.fidelity) < 0.1
