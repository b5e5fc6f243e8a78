"""Tests of explaining a classifier by changing named features of a face, such as its smile.

They use the built-in classifier, and linear classifiers for which the right feature is known.
"""

import json

import numpy as np
import pytest
import torch
from known import FILES, PORTRAITS, distance, gaussian_prior, grey, pixels
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.faces.words import phrase, sentence
from xaidiff.utils.words import note

PLAIN, SMILING = PORTRAITS[0], PORTRAITS[3]
LIPS, CORNER = (47, 52, 28, 36), (0, 6, 0, 6)  # top, bottom, left and right, at 64 pixels
CHEEK = (38, 42, 20, 24)


@pytest.fixture(scope="module")
def large():
    return xaidiff.load(device="cpu")


@pytest.fixture(scope="module")
def smile(large):
    return large.explain(PLAIN, target={"smiling": True})


class Reader(nn.Module):
    """Its log-odds are a sum of weighted colours in boxes: -`start` for the plain portrait."""

    def __init__(self, terms, start):
        super().__init__()
        weight = torch.zeros(3, 64, 64)
        for (top, bottom, left, right), colour in terms.items():
            area = (bottom - top) * (right - left)
            weight[:, top:bottom, left:right] = torch.tensor(colour).view(3, 1, 1) / area
        photo = Image.open(PLAIN).resize((64, 64))
        x = torch.tensor(np.asarray(photo) / 255.0).permute(2, 0, 1)
        self.weight, self.bias = nn.Parameter(weight), -start - float((weight * x).sum())

    def forward(self, x):
        return (x * self.weight).sum((1, 2, 3))[:, None] + self.bias


def reading(terms, label="it", start=2, prior=None):
    classifier = xaidiff.Classifier(Reader(terms, start), labels=[label], multilabel=True, size=64)
    return xaidiff.Explainer(classifier=classifier, prior=prior, device="cpu")


RED_LIPS = {LIPS: (25.0, -25, 0)}


def features_of(example):
    return [change.feature for change in example.changes]


def test_a_smile_is_won_by_a_smile_and_said_in_words(smile, large):
    found = smile.counterfactual
    assert (found.found_by, features_of(found)[0], found.valid) == ("features", "smile", True)
    assert found.summary.startswith("A wider smile") and not found.also_changed
    assert large.predict(found.image) == pytest.approx(found.probabilities, abs=1e-5)
    assert smile.original.changes == smile.adversarial.changes == ()
    assert not smile.notes


def test_the_affirmative_goes_back_part_of_the_way(smile):
    there, back = smile.counterfactual.changes[0], smile.affirmative.changes[0]
    assert smile.affirmative.valid and back.feature == "smile"
    assert -there.amount - 1e-6 <= back.amount < 0


def test_the_three_sizes_show_one_edit(smile, large):
    found = smile.counterfactual
    assert found.on_photo.size == Image.open(PLAIN).size
    assert distance(found.enlarged.resize((128, 128), Image.LANCZOS), found.image) < 0.7
    region = large.frame(PLAIN).region
    again = xaidiff.images.region.cut_region(found.on_photo, region, 128)
    assert distance(again, found.image) < 0.4 * found.closeness
    amounts = {change.feature: change.amount for change in found.changes}
    assert distance(xaidiff.edit_face(PLAIN, amounts, seed=found.style), found.on_photo) == 0


def test_a_saved_result_has_the_words_and_never_the_whole_photo(smile, tmp_path):
    smile.counterfactual.on_photo.load()
    folder = smile.save(tmp_path)
    why = json.loads((folder / "result.json").read_text())["why"]["counterfactual"]
    assert why["summary"] == smile.counterfactual.summary
    assert max(Image.open(path).height for path in folder.glob("[oca]*.png")) == 256
    loaded = xaidiff.Result.load(folder).counterfactual
    assert (loaded.changes, loaded.on_photo) == (smile.counterfactual.changes, None)
    assert why["summary"] in smile._repr_html_()


def test_an_earlier_result_has_no_changes():
    found = xaidiff.Result.load(FILES / "0.5.0" / "result").counterfactual
    assert (found.changes, found.summary) == ((), "")


def test_the_command_prints_the_sentence(cli, tmp_path):
    assert "Less of a smile" in cli("explain", SMILING, "--target=smiling=no", "--out", tmp_path)


def test_lambda_scales_the_change_and_crosses_the_boundary_at_its_place(large):
    sweep = large.sweep(SMILING, target={"smiling": False}, lams=[0, 0.1, 0.2, 0.3, 0.6, 1])
    found = [each.counterfactual for each in sweep]
    assert [each.valid for each in found] == [False, False, True, True, True, True]
    assert (np.diff([0, *(each.changes[0].amount for each in found[1:])]) < 0).all()


def test_an_alternative_does_without_the_main_feature_or_has_another_style(large):
    result = large.explain(PLAIN, target={"eyeglasses": True})
    assert result.alternatives
    for other in result.alternatives:
        assert other.valid and ("eyeglasses" not in features_of(other) or other.style == 1)


def test_a_mask_is_obeyed_at_every_size(large):
    mask = np.zeros((128, 128), np.uint8)
    mask[80:] = 255
    result = large.explain(SMILING, target={"smiling": False}, mask=Image.fromarray(mask))
    found = result.counterfactual
    assert found.valid and found.found_by == "features"
    assert abs(pixels(found.image) - pixels(result.original.image))[:80].max() == 0
    assert abs(pixels(found.on_photo) - pixels(Image.open(SMILING)))[:220].max() == 0


def test_a_masks_edge_leaves_no_line():
    mask = np.zeros((64, 64), bool)
    mask[:, :32] = True
    is_bright = reading({CHEEK: (15.0, 15, 15), CORNER: (15.0, 15, 15)}, start=4)
    result = is_bright.explain(PLAIN, target="it", mask=mask)
    assert result.counterfactual.valid and "exposure" in features_of(result.counterfactual)
    change = pixels(result.counterfactual.enlarged) - pixels(result.original.enlarged)
    across = change[60:200].mean((0, 2))[96:]  # from the left cheek on, at 256 pixels
    assert not across[32:].any() and abs(np.diff(across)).max() < 0.1 * across.max()


@pytest.mark.parametrize("label", ["smiling", "eyeglasses", "lipstick"])
def test_the_answers_choose_the_feature_and_never_the_labels_name(label):
    found = reading(RED_LIPS, label).explain(PLAIN, target=label).counterfactual
    assert features_of(found) == ["lipstick"] and found.valid


def test_a_changes_log_odds_are_what_undoing_it_loses():
    result = reading(RED_LIPS).explain(PLAIN, target="it")
    both = torch.tensor(
        [each.probabilities["it"] for each in (result.original, result.counterfactual)]
    )
    (change,) = result.counterfactual.changes
    assert change.log_odds == pytest.approx(both.logit().diff().item(), abs=1e-3)


def test_a_model_with_no_prior_and_no_gradient_is_explained_and_measured():
    network = Reader(RED_LIPS, 2)

    def scores(images):
        return network(torch.tensor(images).permute(0, 3, 1, 2) / 255).detach().numpy()

    classifier = xaidiff.Classifier.from_function(scores, labels=["it"], multilabel=True, size=64)
    result = xaidiff.Explainer(classifier=classifier, device="cpu").explain(PLAIN, target="it")
    assert result.counterfactual.summary == "Lipstick."
    assert 1 < result.original.fidelity < 5 and abs(result.counterfactual.fidelity_rise) < 0.2


def test_a_classifier_of_the_background_gets_the_background_named():
    found = reading({CORNER: (10.0, 10, 10), CHEEK: (-3.0, -3, -3)}).explain(PLAIN, target="it")
    assert "background" in features_of(found.counterfactual)


def test_a_second_cue_outside_the_face_is_pointed_out():
    green_corner = {CORNER: (-10.0, 20, -10)}
    honest, misled = (
        reading(RED_LIPS | cue).explain(PLAIN, target="it") for cue in ({}, green_corner)
    )
    assert features_of(misled.counterfactual) == ["lipstick"]
    assert note("surroundings") in misled.notes and note("surroundings") not in honest.notes


UNLISTED = {CORNER: (-10.0, 20, -10)}  # no feature makes a corner green


def test_a_cue_that_is_on_no_list_is_not_found_and_the_note_names_audit_and_fit():
    result = reading(UNLISTED, start=4).explain(PLAIN, target="it")
    assert result.counterfactual.image == result.original.image
    assert "xaidiff audit" in (text := " ".join(result.notes)) and "xaidiff fit" in text


def test_with_a_prior_guided_diffusion_follows_unless_the_features_were_named():
    explainer = reading(UNLISTED, start=4, prior=gaussian_prior(size=64))
    found = explainer.explain(PLAIN, target="it").counterfactual
    assert found.valid and found.found_by in ("gradient", "repaint") and not found.changes
    assert not explainer.explain(PLAIN, target="it", method="features").counterfactual.valid


def test_with_no_face_a_built_in_model_takes_its_editor_and_a_bare_one_says_why(faces):
    blank = grey(size=200)
    with pytest.raises(xaidiff.InputError, match="needs a face"):
        faces.explain(blank, target="eyeglasses", method="features")
    with pytest.raises(xaidiff.InputError, match="xaidiff fit"):
        reading(RED_LIPS, start=30).explain(blank, target="it")
    hidden = Image.open(PLAIN).resize((8, 8)).resize((200, 200), Image.NEAREST)
    assert faces.explain(hidden, target="blond").counterfactual.found_by == "editor"


def test_the_shortcut_model_keeps_its_editor():
    explainer = xaidiff.load("faces-shortcut", device="cpu")
    assert explainer.explain(PLAIN).counterfactual.found_by == "editor"


def test_the_sentence():
    phrases = [
        phrase("masculine", -1.3, False),
        phrase("make_up", 0.2, False),
        phrase("age", 1, True),
    ]
    assert sentence(phrases) == (
        "A less masculine face, more make-up (slightly) and an older face "
        "(to hold the other labels)."
    )
    assert sentence([]) == ""
