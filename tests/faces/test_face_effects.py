"""Tests of the audit's face features, with classifiers whose right answer is known."""

import json
import shutil

import numpy as np
import pytest
import torch
from known import PORTRAITS, WITH_GLASSES, grey
from PIL import Image
from scipy import stats

import xaidiff
from xaidiff.auditing import face_effects_trials
from xaidiff.auditing.face_effects import FaceEffects, measure_face_effects, summarise_trials
from xaidiff.auditing.face_effects_trials import TRIED_FEATURES, FaceTrial, TrialsConfig
from xaidiff.faces.skin_tone import skin_tone_limits
from xaidiff.viz.html import _environment

FOLDER = PORTRAITS[0].parent
NAMES = [path.name for path in PORTRAITS[:6]]
FEATURES = list(TRIED_FEATURES)


def explainer_of(function, labels, **options):
    options = {"size": 64, "align": True, "outputs": "logits"} | options
    classifier = xaidiff.Classifier.from_function(function, labels=labels, **options)
    return xaidiff.Explainer(classifier=classifier, device="cpu")


def mean(pixels, top, bottom, left, right):
    """Each image's mean colour in a box, from 0 to 255."""
    return pixels[:, top:bottom, left:right].mean((1, 2))


@pytest.fixture(scope="module")
def measured():
    """The effects on a model of two yes/no labels, and its explainer."""

    def logits(pixels):
        lips, cheek = mean(pixels, 48, 53, 28, 36), mean(pixels, 38, 42, 20, 24)
        redness = (lips[:, 0] - lips[:, 1]) - (cheek[:, 0] - cheek[:, 1])
        return np.stack([redness / 8 - 1, np.zeros(len(pixels)) + 3], 1)

    explainer = explainer_of(logits, ["<red>", "always"], multilabel=True)
    return measure_face_effects(explainer, FOLDER, NAMES, explainer.labels, None), explainer


def test_a_reader_of_the_lips_is_moved_most_by_lipstick(measured):
    effects, _ = measured
    records = json.loads(json.dumps(effects.records(), allow_nan=False))
    first = records[0]
    assert (first["feature"], first["label"], first["direction"]) == ("lipstick", "<red>", "more")
    assert first["strength"] == "strong" and first["low"] < first["effect"] < first["high"]
    assert [r["effect"] for r in records] == sorted((r["effect"] for r in records), reverse=True)
    by_name = {record["feature"]: record for record in records}
    assert by_name["background"]["strength"] == by_name["raised_brows"]["strength"] == "negligible"
    assert "“<red>” becomes likelier with lipstick" in effects.sentence()
    assert "skin_tone" in by_name and "skin_tone" not in xaidiff.FACE_FEATURES


def test_the_example_shows_the_classifier_s_own_answers(measured):
    effects, explainer = measured
    shown = effects.illustrations[0]
    assert [picture.caption for picture in shown.pictures] == [
        "paler lips",
        "the photo",
        "lipstick",
    ]
    for picture in shown.pictures:
        assert picture.image.size == (256, 256)
        small = picture.image.resize((64, 64), Image.Resampling.LANCZOS)
        assert explainer.predict(small)["<red>"] == pytest.approx(picture.probability, abs=0.04)


def test_the_example_is_a_typical_face(measured):
    effects, _ = measured
    effect, _, pictures = effects.illustrations[0]
    gain = pictures[-1].probability - pictures[0].probability
    assert effect.low < gain < effect.high


def test_the_section_escapes_labels_and_has_every_feature(measured):
    effects, _ = measured
    html = str(_environment().get_template("face_effects.html").module.section(effects))
    assert "<red>" not in html and "&lt;red&gt;" in html
    assert html.count('class="bar"') == len(effects.effects)


def test_the_cost_is_bounded_and_only_faces_count(tmp_path, monkeypatch):
    monkeypatch.setattr(face_effects_trials, "TRIALS", TrialsConfig(max_files=5))
    (tmp_path / "broken.jpg").write_text("no image")
    grey(size=200).save(tmp_path / "wall.png")
    for path in PORTRAITS[:6]:
        shutil.copy(path, tmp_path)
    shapes = []

    def brightness(pixels):
        shapes.extend(image.shape for image in pixels)
        return pixels.mean((1, 2, 3)) / 20 - 6

    # This classifier is grey, not square, and sees the whole photo.
    explainer = explainer_of(brightness, ["dark", "light"], size=(60, 48), channels=1, align=False)
    shapes.clear()
    names = ["broken.jpg", "wall.png", *NAMES]
    effects = measure_face_effects(explainer, tmp_path, names, explainer.labels, None)
    assert effects.face_count == 3 and 3 * 40 < len(shapes) <= 3 * 57
    assert set(shapes) == {(60, 48, 1)}
    assert (effects.effects[0].change, effects.effects[0].label) == ("a brighter photo", "light")
    assert effects.illustrations[0].pictures[0].image.mode == "L"


def test_a_folder_without_faces_costs_no_pass(shades, toy, monkeypatch):
    monkeypatch.setattr(toy, "batched_log_odds", None)
    names = [f"dark/{path.name}" for path in (shades / "dark").iterdir()]
    assert measure_face_effects(toy, shades, names, toy.labels, None) is None


def test_nothing_is_drawn_that_real_faces_lack(faces):
    def ends(path, feature):
        view = faces.face_view(faces.frame(path), "features")
        return face_effects_trials._end_amounts(view)[FEATURES.index(feature)].tolist()

    assert ends(WITH_GLASSES, "eyeglasses") == [-1, 0]
    assert ends(PORTRAITS[2], "beard") == [0, 0]  # a face that is not masculine


def summarise(moves, labels=("no", "yes"), multilabel=False, watched=None):
    """Sum up made-up trials. `moves` has, by feature, each face's logits at the upper end."""
    classifier = explainer_of(
        lambda pixels: np.full((len(pixels), len(labels)), -1.0), labels, multilabel=multilabel
    ).classifier
    trials = []
    for face in range(len(next(iter(moves.values())))):
        log_odds = torch.zeros(len(FEATURES), 2, len(labels))
        for feature, logits in moves.items():
            log_odds[FEATURES.index(feature), 1] = torch.tensor(logits[face])
        amounts = torch.tensor([[0.0, 1.0]] * len(FEATURES))
        trials.append(FaceTrial(f"{face}.png", 0, amounts, torch.zeros(len(labels)), log_odds))
    effects = summarise_trials(trials, classifier, watched or labels)
    return FaceEffects(effects, len(trials), illustrations=[])


def toward_yes(*logits):
    return [[-float(logit), float(logit)] for logit in logits]


def test_the_interval_is_student_s_and_a_loss_is_told_as_the_other_direction():
    logits = [-1, -2, -3, -2.5, -0.5]
    effect = summarise({"masculine": toward_yes(*logits)}).effects[0]
    gains = 0.5 - torch.tensor(logits).sigmoid().numpy()
    assert (effect.label, effect.change) == ("yes", "a less masculine face")
    expected = [gains.mean(), *stats.ttest_1samp(gains, 0).confidence_interval()]
    assert [effect.effect, effect.low, effect.high] == pytest.approx(expected, abs=1e-6)


def test_only_a_large_and_sure_effect_is_claimed():
    effects = summarise(
        {
            "smile": toward_yes(*[9] * 10),
            "masculine": toward_yes(*[0.45] * 10),  # 11 points, but small beside the smile's 50
            "skin_tone": toward_yes(*[9, 9, -9] * 3, 9),  # 20 points, but within the noise
            "age": toward_yes(*[0.1] * 10),
        }
    )
    strengths = [(effect.feature, effect.strength) for effect in effects.effects[:4]]
    assert strengths == [
        ("smile", "strong"),
        ("skin_tone", "unclear"),
        ("masculine", "weak"),
        ("age", "negligible"),
    ]
    assert effects.sentence().endswith("likelier with a wider smile (+50 percentage points).")


def test_without_a_strong_effect_the_sentence_claims_none():
    steady = summarise({"masculine": toward_yes(*[0.1] * 10)})
    assert steady.sentence() == "On 10 faces, no face feature clearly moves the answer far."
    unsettled = summarise({"sharpness": toward_yes(*[9, -9] * 20)})
    assert unsettled.sentence().endswith("although “sharpness” changes it for 20 of 40.")


def test_the_label_that_moves_most_does_not_hide_the_others():
    moves = {"masculine": [[9.0, -2.0, 0.0]] * 4}
    labels = ("male", "make-up", "smiling")
    effect = summarise(moves, labels, multilabel=True).effects[0]
    assert effect.label == "male"
    assert effect.other_labels == {"make-up": pytest.approx(-0.381, abs=1e-3)}
    watched = summarise(moves, labels, multilabel=True, watched=["make-up"]).effects[0]
    assert (watched.label, watched.direction, watched.other_labels) == ("make-up", "less", {})


@pytest.mark.parametrize("amount", [-1, 1])
def test_the_skin_s_tone_changes_the_face_and_neck_and_nothing_else(faces, amount):
    view = faces.face_view(faces.frame(PORTRAITS[1]), "features")
    change = 127.5 * (view.render_skin_tone(amount).picture - view.x)[0].mean(0)
    cheek, neck = change[40, 22], change[63, 32]
    assert -amount * cheek > 15 and -amount * neck > 8
    assert change[:4, :4].abs().max() <= 1 and change[2:6, 28:36].abs().mean() < 2


def test_the_skin_s_tone_stays_among_real_ones(faces):
    face = faces.face_view(faces.frame(PORTRAITS[0]), "features").renderer.face

    def limits(*rgb):
        return skin_tone_limits(
            face._replace(skin_colour=torch.tensor(rgb).view(1, 3, 1, 1) * 2 - 1)
        )

    assert limits(0.95, 0.82, 0.76)[0] == 0 and limits(0.2, 0.13, 0.1)[1] == 0
    lowest, highest = limits(0.6, 0.44, 0.35)
    assert lowest < -1 and highest > 1
