"""Fidelity, closeness, validity, the verdict and accuracy, mostly where the answer is known."""

import itertools
import math

import pytest
import torch
from known import PORTRAITS, ROOT, GaussianDenoiser, models_for

import xaidiff
from xaidiff.images.pixels import GREY_LEVEL, from_uint8, quantise, to_tensor
from xaidiff.loaders.outputs import softmax_log_odds
from xaidiff.methods.goal import Goal
from xaidiff.metrics.accuracy import score_predictions
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.evidence import rim_share
from xaidiff.metrics.extent import is_too_far, is_visible_shape
from xaidiff.metrics.fidelity import fidelity, fidelity_noise
from xaidiff.metrics.verdict import ChangeMeasurements, verdict_on_change


def bits(x, prior, levels=32):
    return float(fidelity(models_for(None, prior=prior), x, fidelity_noise(x, levels)))


def code_length(x, std):
    nats = -torch.distributions.Normal(0, std).log_prob(x).mean() - math.log(GREY_LEVEL)
    return nats.item() / math.log(2)


@pytest.mark.parametrize("levels", [4, 32])
@pytest.mark.parametrize(("prior_std", "image_std"), [(0.2, 0.2), (0.1, 0.1), (0.1, 0.25)])
def test_the_elbo_of_a_gaussian_prior_is_its_exact_code_length(prior_std, image_std, levels):
    torch.manual_seed(5)  # not the seed of the noise inside `fidelity`
    x = quantise(image_std * torch.randn(1, 3, 64, 64))
    measured = bits(x, GaussianDenoiser(prior_std, 64), levels)
    assert measured == pytest.approx(code_length(x, prior_std), abs=0.06 if levels > 4 else 0.2)


@pytest.mark.parametrize("std", [0.03, 0.06, 0.2])
def test_with_a_smaller_prior_it_still_bounds_the_entropy_and_sees_fine_detail(std):
    torch.manual_seed(5)
    x, prior = quantise(std * torch.randn(1, 3, 64, 64)), GaussianDenoiser(std, 32)
    assert bits(x, prior) > code_length(x, std) - 0.03
    checkered = (torch.arange(64) + torch.arange(64)[:, None]) % 2 - 0.5  # lost at 32 pixels
    assert bits(x + 0.1 * checkered, prior) > bits(x, prior) + 0.1


@pytest.mark.parametrize("level", [-1.0, 1.0])
def test_black_and_white_pixels_cost_their_open_bin(level):
    x, certain = torch.full((1, 1, 8, 8), level), GaussianDenoiser(size=8)
    certain.denoise = lambda noisy, _: 0 * noisy + level
    mass = torch.special.ndtr(torch.tensor(GREY_LEVEL / 2 / 0.01)).item()
    assert bits(x, certain) == pytest.approx(-math.log2(mass), abs=1e-3)


def test_closeness_is_in_grey_levels():
    a, b = from_uint8(torch.tensor([10, 10, 10, 10])), from_uint8(torch.tensor([10, 10, 10, 30]))
    assert (closeness(a, b), closeness(a, b, "l2")) == (5, 10)


def test_validity_covers_only_the_named_labels():
    goal, margins = (
        Goal(torch.tensor([[1.0, -1.0, 0.0]]), True),
        torch.tensor([[0.9, 0.7, 0.1]]).logit(),
    )
    assert goal.validity(margins).item() == pytest.approx((0.9 + 0.3) / 2)
    assert not goal.is_met(margins)
    assert goal.from_prediction(margins).signs.tolist() == [[1, 1, 0]]


def test_a_class_is_valid_when_it_leads_even_below_one_half():
    probabilities = torch.tensor([[0.4, 0.35, 0.25]])
    margins = softmax_log_odds(probabilities.log())
    torch.testing.assert_close(margins.sigmoid(), probabilities)
    assert Goal(torch.tensor([[1.0, 0.0, 0.0]]), False).is_met(margins)


def test_class_margins_stay_finite_on_a_certain_model():
    logits = torch.tensor([[200.0, 0.0, -200.0]], requires_grad=True)
    margins = softmax_log_odds(logits)
    assert margins.tolist() == [[200, -200, -400]]
    assert torch.autograd.grad(margins.sum(), logits)[0].isfinite().all()


@pytest.mark.parametrize(
    ("survived", "rise", "moved", "boldest", "kind", "words"),
    [
        (5, 0.0, 3, 60, "genuine", "survives 5 of 5"),
        (4, 1.5, 25, 200, "genuine", "survives 4 of 5"),
        (5, 0.02, 0.6, 60, "genuine", "survives 5 of 5"),
        (3, 0.0, 3, 60, "fragile", "survives only 3 of 5"),
        (1, -0.5, 3, 60, "fools", "survives 1 of 5"),
        (5, 10.0, 25, 200, "fools", "worsens its fidelity by 10.00"),
        (5, 0.2, 0.3, 60, "fools", "only 0.3 grey levels"),
        (5, 0.0, 0.2, 9, "fools", "more than 9 of 255"),
    ],
)
def test_the_verdict_names_what_it_measured(survived, rise, moved, boldest, kind, words):
    verdict = verdict_on_change(ChangeMeasurements(survived, rise, moved, boldest))
    assert (verdict.kind, verdict.genuine, verdict.survived) == (kind, kind == "genuine", survived)
    assert words in verdict.reason and "realistic" not in verdict.reason


def test_another_person_is_too_far_and_another_light_is_not(faces):
    portraits = [to_tensor(faces.frame(path).image)[None] for path in PORTRAITS]
    for x, other in itertools.pairwise(portraits):
        assert is_too_far(x, other)
        assert not any(is_too_far(x, each) for each in (x, (x + 1) / 2 - 1, 0.6 * x + 0.35))
    verdict = faces.assess(PORTRAITS[0], PORTRAITS[5], target="eyeglasses=yes").verdict
    assert (verdict.kind, verdict.genuine) == ("too_far", False)
    assert verdict.reason.startswith("Too far: ")


def test_the_ablation_without_closeness_is_too_far_and_the_counterfactual_robust(faces):
    result = faces.explain(PORTRAITS[0], target="eyeglasses=yes", ablations=True)
    assert result.without_closeness.verdict.kind == "too_far"
    assert result.counterfactual.verdict.reason.startswith("Robust change: ")


@pytest.mark.parametrize("grain", [0, 0.03])
def test_a_mark_that_comes_or_goes_on_a_plain_ground_is_close_and_visible(grain):
    plain = grain * torch.randn(1, 1, 32, 32)
    (marked := plain.clone())[..., 4:14, 4:14] = 1
    for pair in ((plain, marked), (marked, plain)):
        assert not is_too_far(*pair) and is_visible_shape(*pair)
    assert not is_visible_shape(plain, plain + torch.randn_like(plain))
    assert not is_visible_shape(plain, plain + 10 * GREY_LEVEL)


def test_a_ball_that_visibly_comes_does_not_only_fool_the_classifier():
    scene = min((ROOT / "assets" / "sportballs").glob("*.png"))
    result = xaidiff.load("sportballs", device="cpu").explain(scene, lam=0.2)
    found, before = result.affirmative, result.counterfactual
    assert found.fidelity - before.fidelity > 0.05 + 0.25 * found.closeness_to_counterfactual
    assert (found.verdict.kind, result.adversarial.verdict.kind) == ("genuine", "fools")


def test_a_chin_is_not_the_background():
    found = xaidiff.load(device="cpu").explain(PORTRAITS[1], target="smiling=yes").counterfactual
    assert rim_share(found.evidence) < 0.1
    sides = torch.zeros(64, 64).index_fill(1, torch.tensor([0, 5, 60]), 1)
    assert rim_share(sides.numpy()) == 1


def test_each_class_counts_alike_and_an_absent_one_not_at_all():
    truth, said = (
        2.0 * torch.nn.functional.one_hot(torch.tensor(each), 3) - 1
        for each in (9 * [0] + [1], 6 * [0] + 4 * [2])
    )
    found = score_predictions(said, truth, "abc", multilabel=False)
    assert [(each.name, each.images) for each in found.recalls] == [("a", 9), ("b", 1)]
    assert found.balanced == pytest.approx(1 / 3) and found.worst.name == "b"
    assert float((found.weights(truth) * (said == truth)).sum()) == pytest.approx(1 / 3)
