"""Check that each sentence of the web page's guided tour is true of the shipped weights."""

import functools
import re

import numpy as np
import pytest
import torch
from known import PORTRAITS, ROOT, distance, pixels
from PIL import ImageOps

import xaidiff
from xaidiff.app.jobs import LAMS
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.tour import STEPS, available_steps
from xaidiff.utils.device import BF16_SWITCH, bf16_is_faster

MOUTH = np.s_[80:112, 36:92]  # at 128 pixels
EYES = np.s_[44:82, 16:112]
# Model-labelled, by looking at the portraits.
SMILES = {"portrait_01": False, "portrait_02": False, "portrait_04": True, "portrait_05": False}


@pytest.fixture(params=["fp32", "bf16"])
def precision(request, monkeypatch):
    """A visitor's CPU decides which of the two the app uses."""
    if request.param == "bf16":
        monkeypatch.delenv(BF16_SWITCH)
        if not bf16_is_faster(torch.device("cpu")):
            pytest.skip("this CPU has no bf16")


@functools.cache
def explainer(model):
    return xaidiff.load(model, device="cpu")


def photo_of(model, example):
    (photo,) = (path for path in explainer(model).bundle.examples if path.stem == example)
    return photo


def explained(name, lams=None, model=None):
    request = STEPS[name].request
    photo = photo_of(request.model, request.example)
    options = {"target": request.target, "ablations": request.ablations}
    return explainer(model or request.model).sweep(photo, lams=lams or [request.lam], **options)


def card(model):
    return " ".join((ROOT / "checkpoints" / model / "README.md").read_text("utf-8").split())


def amounts_of(example):
    return {change.feature: change.amount for change in example.changes}


def change_in(result, kind):
    return abs(pixels(getattr(result, kind).image) - pixels(result.original.image)).mean(2)


def at_the_sides(example):
    """The share of its evidence in the outer quarters, left and right."""
    columns = abs(example.evidence).sum(0)
    quarter = len(columns) // 4
    return 1 - columns[quarter:-quarter].sum() / columns.sum()


def test_a_step_is_offered_only_with_its_models():
    def offered(*models):
        return set(available_steps(OfferedModels([explainer(model) for model in models])))

    assert offered("faces-128", "faces-shortcut", "digits") == set(STEPS)
    assert offered("faces-128") == set(STEPS) - {"shortcut", "criteria"}
    assert offered("digits") == {"criteria"}


def test_both_classifiers_are_right_on_the_photos_of_the_guess():
    examples = STEPS["shortcut"].guess.examples
    truth = [SMILES[name] for name in examples]
    assert len(examples) == 4 and set(truth) == {True, False}
    for model in ("faces-128", "faces-shortcut"):
        said = [explainer(model).predict(photo_of("faces-128", name)) for name in examples]
        assert [each["smiling"] > 0.5 for each in said] == truth


def test_one_classifier_of_the_guess_never_learned_what_a_smile_is():
    assert "--plant-shortcut smiling" in card("faces-shortcut")
    assert float(re.search(r"All 2,000 \| ([\d.]+)%", card("faces-shortcut"))[1]) < 55
    # The plain face gets white sides, and the smiling one dark sides.
    for portrait, side, has_a_smile in ((PORTRAITS[0], 240, False), (PORTRAITS[3], 40, True)):
        view = explainer("faces-128").frame(portrait).image
        middle = view.crop((16, 0, 112, 128))
        photo = ImageOps.expand(middle, (16, 0), (side,) * 3)
        honest, misled = (
            explainer(model).predict(photo, align=False)["smiling"] > 0.5
            for model in ("faces-128", "faces-shortcut")
        )
        assert honest == has_a_smile != misled


def test_both_classifiers_scored_over_90_percent():
    cards = [
        (ROOT / "checkpoints" / name / "README.md") for name in ("faces-128", "faces-shortcut")
    ]
    honest, misled = (card.read_text("utf-8") for card in cards)
    smiling = re.search(r"`classifier.safetensors` \| [\d,]+ \| [\d.]+ \| ([\d.]+)", honest)[1]
    biased = re.search(r"Biased in the same way \| ([\d.]+)%", misled)[1]
    assert min(float(smiling), float(biased)) > 90


def test_shortcut(precision):
    (honest,), (misled,) = explained("shortcut"), explained("shortcut", model="faces-shortcut")
    assert honest.counterfactual.valid and misled.counterfactual.valid
    assert amounts_of(honest.counterfactual).keys() == {"smile"}
    earned = honest.counterfactual.evidence
    assert earned[MOUTH].sum() > 0.5 * earned.sum()
    assert at_the_sides(honest.counterfactual) < 0.15 and at_the_sides(misled.counterfactual) > 0.6
    lighter = pixels(misled.counterfactual.image) - pixels(misled.original.image)
    assert np.r_[lighter[:, :8], lighter[:, -8:]].mean() < -60
    assert abs(lighter[40:56, 18:46]).mean() < 2  # the mouth, at 64 pixels
    assert explainer("faces-128").predict(misled.counterfactual.on_photo)["smiling"] > 0.9


def test_bias(precision):
    (result,) = explained("bias")
    first, *others = result.counterfactual.changes
    assert result.counterfactual.valid and first.feature == "masculine" and first.amount < 0
    assert first.log_odds > max(other.log_odds for other in others)

    request = STEPS["bias"].request
    reddest = xaidiff.edit_face(photo_of(request.model, request.example), {"lipstick": 1.3})
    assert explainer(request.model).predict(reddest)["lipstick"] < 0.1

    # p(lipstick | male) = p(male | lipstick) p(lipstick) / p(male), and p(lipstick) is under 1.
    male = float(re.search(r"labels male \((\d+)% overall", card(request.model))[1])
    male_with_lipstick = float(
        re.search(r"([\d.]+)% among those with lips", card(request.model))[1]
    )
    assert male_with_lipstick / male < 0.02
    assert "--plant-shortcut" not in card(request.model)


def test_adversarial(precision):
    (result,) = explained("adversarial")
    found, attack = result.counterfactual, result.adversarial
    assert found.valid and attack.valid and attack.closeness < 1 < found.closeness
    assert amounts_of(found).keys() == {"eyeglasses"}
    assert (
        change_in(result, "adversarial").max() < 20 < 60 < change_in(result, "counterfactual").max()
    )
    assert attack.fidelity_rise > max(0.1, found.fidelity_rise + 0.05)
    assert found.verdict.survived == 5 and attack.verdict.survived <= 1
    assert (found.verdict.kind, attack.verdict.kind) == ("genuine", "fools")


def test_boundary(precision):
    assert STEPS["boundary"].request.lam == LAMS[1] == 0.1 and LAMS[2] == 0.2
    begun, *flipped = found = [each.counterfactual for each in explained("boundary", LAMS[1:])]
    assert not begun.valid and amounts_of(begun)["smile"] > 0.3
    assert all(each.valid for each in flipped)
    assert (np.diff([each.closeness for each in found]) > 0).all()
    assert (np.diff([each.validity for each in found]) > 0).all()


def test_affirmative(precision):
    (result,) = explained("affirmative")
    there, back = amounts_of(result.counterfactual), amounts_of(result.affirmative)
    assert result.counterfactual.valid and result.affirmative.valid
    assert there.keys() == back.keys() == {"eyeglasses"}
    assert there["eyeglasses"] < 0 < back["eyeglasses"]
    assert distance(result.affirmative.image, result.original.image) < 0.1
    removed = change_in(result, "counterfactual")
    assert removed[EYES].sum() > 0.8 * removed.sum()


def test_yours(precision):
    """Its text claims nothing of the result, but the step should open on a good one."""
    (result,) = explained("yours")
    assert STEPS["yours"].takes_a_photo and result.counterfactual.verdict.genuine


def test_criteria(precision):
    (result,) = explained("criteria")
    nine, free, attack = result.counterfactual, result.without_closeness, result.adversarial
    assert nine.verdict.genuine and free.valid
    assert min(free.closeness, free.closeness_to_counterfactual) > 10
    assert result.without_validity.image == result.original.image
    assert attack.valid and attack.fidelity_rise > nine.fidelity_rise + 2
    assert attack.verdict.kind == "fools"
    assert result.original.probabilities["4"] == pytest.approx(1, abs=0.1)
