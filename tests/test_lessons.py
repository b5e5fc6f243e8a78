"""Each lesson's text, sentence by sentence, on the weights that ship."""

import numpy as np
import pytest
from known import pixels

import xaidiff
from xaidiff._ui.lessons import LESSONS


def explained(name, lams=None, model=None):
    request = LESSONS[name].request
    explainer = xaidiff.load(model or request.model, device="cpu")
    (photo,) = (path for path in explainer._engine.bundle.examples if path.stem == request.example)
    options = {"target": request.target, "ablations": request.ablations}
    return explainer.sweep(photo, lams=lams or [request.lam], **options)


def at_the_sides(example):
    """The share of its evidence in the outer quarters, left and right."""
    columns = abs(example.evidence).sum(0)
    quarter = len(columns) // 4
    return 1 - columns[quarter:-quarter].sum() / columns.sum()


def test_every_lesson_has_a_test():
    assert {f"test_{name}" for name in LESSONS} <= globals().keys()


def test_shortcut():
    (honest,), (misled,) = explained("shortcut"), explained("shortcut", model="faces-shortcut")
    assert honest.counterfactual.valid and misled.counterfactual.valid
    earned = honest.counterfactual.evidence
    assert earned[80:112, 36:92].sum() > 0.5 * earned.sum()  # the mouth
    assert at_the_sides(honest.counterfactual) < 0.15 and at_the_sides(misled.counterfactual) > 0.6
    lighter = pixels(misled.counterfactual.image) - pixels(misled.original.image)
    assert np.r_[lighter[:, :8], lighter[:, -8:]].mean() < -15


def test_adversarial():
    (result,) = explained("adversarial")
    found, attack = result.counterfactual, result.adversarial
    assert found.valid and attack.valid and attack.closeness < 1 < found.closeness
    assert attack.fidelity_rise > max(0.1, found.fidelity_rise + 0.05)
    assert found.verdict.survived == 5 and attack.verdict.survived <= 1
    assert (found.verdict.kind, attack.verdict.kind) == ("genuine", "fools")


def test_boundary():
    found = [each.counterfactual for each in explained("boundary", [0.1, 0.2, 0.3, 0.6, 1])]
    assert LESSONS["boundary"].request.lam == 0.1
    assert [each.valid for each in found] == [False, True, True, True, True]
    assert (np.diff([0, *(each.closeness for each in found)]) > 0).all()
    assert found[2].validity > 0.8


def test_criteria():
    (result,) = explained("criteria")
    nine, free, attack = result.counterfactual, result.without_closeness, result.adversarial
    assert nine.verdict.genuine and free.valid
    assert min(free.closeness, free.closeness_to_counterfactual) > 10
    assert result.without_validity.image == result.original.image
    assert attack.valid and attack.fidelity_rise > nine.fidelity_rise + 2
    assert attack.verdict.kind == "fools"
    assert result.original.probabilities["4"] == pytest.approx(1, abs=0.1)
