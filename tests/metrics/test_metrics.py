import math
import re

import pytest
import torch
from known import GaussianDenoiser

from xaidiff._images.pixels import GREY_LEVEL, from_bytes, quantise
from xaidiff._methods.goal import Goal
from xaidiff._metrics.closeness import closeness
from xaidiff._metrics.fidelity import fidelity
from xaidiff._metrics.verdict import Facts, judge_example
from xaidiff._models.outputs import class_margins


@pytest.mark.parametrize(("prior_std", "image_std"), [(0.2, 0.2), (0.1, 0.1), (0.1, 0.25)])
def test_the_elbo_of_a_gaussian_prior_is_its_exact_code_length(prior_std, image_std):
    torch.manual_seed(5)  # not the seed of the noise inside `fidelity`
    x = quantise(image_std * torch.randn(3, 64, 64))
    nats = -torch.distributions.Normal(0, prior_std).log_prob(x).mean() - math.log(GREY_LEVEL)
    measured = fidelity(GaussianDenoiser(prior_std).denoise, x)
    assert measured == pytest.approx(nats.item() / math.log(2), abs=0.06)


@pytest.mark.parametrize("level", [-1.0, 1.0])
def test_black_and_white_pixels_cost_their_open_bin(level):
    x = torch.full((1, 8, 8), level)
    mass = torch.special.ndtr(torch.tensor(GREY_LEVEL / 2 / 0.01)).item()
    assert fidelity(lambda noisy, _: 0 * noisy + level, x) == pytest.approx(
        -math.log2(mass), abs=1e-3
    )


def test_closeness_is_in_grey_levels():
    a, b = from_bytes(torch.tensor([10, 10, 10, 10])), from_bytes(torch.tensor([10, 10, 10, 30]))
    assert (closeness(a, b), closeness(a, b, "l2")) == (5, 10)


def test_validity_covers_only_the_named_labels():
    goal, margins = (
        Goal(torch.tensor([[1.0, -1.0, 0.0]]), True),
        torch.tensor([[0.9, 0.7, 0.1]]).logit(),
    )
    assert goal.validity(margins).item() == pytest.approx((0.9 + 0.3) / 2)
    assert not goal.met(margins)
    assert goal.as_found(margins).signs.tolist() == [[1, 1, 0]]


def test_a_class_is_valid_when_it_leads_even_below_one_half():
    probabilities = torch.tensor([[0.4, 0.35, 0.25]])
    margins = class_margins(probabilities.log())
    torch.testing.assert_close(margins.sigmoid(), probabilities)
    assert Goal(torch.tensor([[1.0, 0.0, 0.0]]), False).met(margins)


def test_class_margins_stay_finite_on_a_certain_model():
    logits = torch.tensor([[200.0, 0.0, -200.0]], requires_grad=True)
    margins = class_margins(logits)
    assert margins.tolist() == [[200, -200, -400]]
    assert torch.autograd.grad(margins.sum(), logits)[0].isfinite().all()


def judged(**changes):
    usual = {"kind": "counterfactual", "aim": "a: yes", "lam": 0.3, "rise": 0, "moved": 3}
    usual |= {"valid": True, "unchanged": False, "possible": True, "survived": lambda: [True] * 5}
    usual |= {"in_domain": lambda: True, "by_texture": lambda: False}
    usual |= {"damage": -2, "boldest": 60}
    return judge_example(Facts(**usual | changes))


@pytest.mark.parametrize(
    ("valid", "survived", "rise", "moved", "genuine", "reason"),
    [
        (True, 5, 0.0, 3, True, "genuine"),
        (True, 1, -0.5, 3, False, "survives 1 of 5"),
        (True, 5, 1.5, 3, False, "1.50 bits/dim less realistic"),
        (True, 5, 1.5, 25, True, "genuine"),
        (True, 5, 10.0, 25, False, "10.00 bits/dim less realistic"),
        (True, 5, 0.06, 0.3, False, "for a barely visible change"),
        (True, 5, 0.02, 0.6, True, "genuine"),
        (True, 5, 0.0, 0, True, "genuine"),
        (True, 5, 0.7, 3, True, "genuine"),
        (False, 5, 0.0, 3, False, "search failed"),
    ],
)
def test_the_verdict_names_its_reason(valid, survived, rise, moved, genuine, reason):
    verdict = judged(
        valid=valid, survived=lambda: [i < survived for i in range(5)], rise=rise, moved=moved
    )
    assert verdict.genuine is genuine
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"damage": 5}, "Judge it by eye: .* looks spoiled"),
        ({"in_domain": lambda: False}, "Judge it by eye: .* unlike the prior's data"),
        ({"by_texture": lambda: True}, "Judge it by eye: .* finer than the prior can edit"),
        ({"survived": lambda: [True] * 2 + [False] * 3}, "Judge it by eye: .* only 2 of 5"),
        ({"survived": lambda: [True] + [False] * 4}, "It only fools the classifier: .* 1 of 5"),
        (
            {"moved": 0.2, "boldest": 9, "by_texture": lambda: True},
            "It only fools the classifier: the change is too faint to see",
        ),
        ({"kind": "affirmative", "unchanged": True}, "Nothing changed"),
        ({"kind": "without_validity", "valid": False}, "As expected"),
        ({"lam": 0.1, "valid": False}, "Not yet"),
        ({"kind": "adversarial", "possible": False, "valid": False}, "Unavailable"),
    ],
)
def test_the_verdict_claims_no_more_than_was_checked(facts, reason):
    verdict = judged(**facts)
    assert re.match(reason, verdict.reason)
    assert not verdict.genuine and "realistic" not in verdict.reason


def test_without_a_judge_the_verdict_says_robust_and_not_realistic():
    verdict = judged(damage=None)
    assert verdict.reason.startswith("A robust change") and "realistic" not in verdict.reason
    assert "it is realistic" in judged().reason
