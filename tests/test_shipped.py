"""The weights that ship, on the examples that ship."""

import numpy as np
import pytest
import torch
from known import PORTRAITS, ROOT, WITH_GLASSES, distance, pixels
from scipy import ndimage

import xaidiff
from xaidiff.config import Settings
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.metrics.verdict import perturbed_views
from xaidiff.models.on_device import Models

EYE_BAND = slice(44, 84)  # at 128 pixels
FACE = slice(28, 52), slice(24, 40)


def change(result, kind="counterfactual"):
    return np.abs(pixels(getattr(result, kind).image) - pixels(result.original.image))


@pytest.fixture(scope="module")
def sharp_faces():
    return xaidiff.load("faces-128", device="cpu")


@pytest.mark.parametrize("portrait", PORTRAITS[1::2], ids=lambda path: path.stem)
def test_glasses_go_on_or_come_off_visibly(sharp_faces, portrait):
    on = portrait != WITH_GLASSES
    result = sharp_faces.explain(portrait, target={"eyeglasses": on})
    assert result.counterfactual.valid and result.affirmative.valid and result.adversarial.valid
    assert result.adversarial.verdict.kind == "fools" and result.counterfactual.verdict.genuine
    assert result.adversarial.fidelity > result.counterfactual.fidelity
    assert result.adversarial.closeness < result.counterfactual.closeness < 10
    evidence = abs(result.counterfactual.evidence)
    assert evidence[EYE_BAND].sum() > 0.6 * evidence.sum()
    assert (change(result).mean(2)[EYE_BAND] > 20).sum() > 80


@pytest.mark.parametrize(("number", "blond"), [(0, True), (10, True), (8, False)])
def test_hair_changes_colour_more_than_the_face(faces, number, blond):
    result = faces.explain(PORTRAITS[number], target={"blond": blond})
    assert result.counterfactual.valid and result.affirmative.valid
    lighter = pixels(result.counterfactual.image) - pixels(result.original.image)
    hair = lighter[2:10, 22:42].mean() * (1 if blond else -1)
    assert hair > max(15, 2 * change(result)[FACE].mean())


def test_a_smile_goes_and_the_eyes_stay(faces):
    result = faces.explain(PORTRAITS[3], target={"smiling": False})
    assert result.counterfactual.valid and result.affirmative.valid
    assert change(result)[44:54, 24:40].mean() > 12
    assert change(result)[:28].mean() < 2


def test_three_labels_go_on_together_and_come_off_again(sharp_faces):
    result = sharp_faces.explain(PORTRAITS[1], target=["eyeglasses", "smiling", "blond"])
    assert result.counterfactual.valid and result.affirmative.valid


@pytest.mark.parametrize("target", [{"blond": True}, {"smiling": False}], ids=str)
def test_a_sweep_that_dyes_or_erases_grows_and_matches_explain(faces, target):
    results = faces.sweep(PORTRAITS[11], target=target, lams=[0, 0.1, 0.3, 1], steps=6)
    distances = [result.counterfactual.closeness for result in results]
    assert 0 == distances[0] < distances[1] < distances[2] < distances[3]
    assert 0.15 < distances[1] / distances[2] < 0.7  # no cliff
    alone = faces.explain(PORTRAITS[11], target=target, steps=6)
    assert distance(alone.counterfactual.image, results[2].counterfactual.image) < 0.3


@pytest.mark.parametrize("model", ["faces-128", "faces", "faces-shortcut"])
def test_each_face_model_has_an_editor_whose_seeds_differ(model):
    explainer = xaidiff.load(model, device="cpu")
    target = {(label := explainer.labels[0]): explainer.predict(PORTRAITS[3])[label] < 0.5}
    first, second = explainer.generations(
        PORTRAITS[3], target=target, seeds=[0, 1], method="editor"
    )
    assert first.counterfactual.found_by == second.counterfactual.found_by == "editor"
    assert distance(first.counterfactual.image, second.counterfactual.image) > 0.05


def test_an_attack_too_faint_to_see_only_fools(sharp_faces):
    smiles = sharp_faces.predict(PORTRAITS[1])["smiling"] > 0.5
    attack = sharp_faces.explain(PORTRAITS[1], target={"smiling": not smiles}).adversarial
    assert attack.verdict.kind == "fools"


def test_the_same_seed_gives_the_same_faces(faces):
    first, second = (faces.explain(PORTRAITS[1], target="eyeglasses") for _ in "12")
    assert first == second


def test_a_four_becomes_a_nine_with_both_samplers(digits):
    for method in ("fast", "paper"):
        result = digits.explain(ROOT / "assets" / "digits" / "4.png", target="9", method=method)
        assert result.counterfactual.valid and result.affirmative.valid
        assert result.counterfactual.image.mode == "L"


def test_each_example_digit_is_read_as_its_name(digits):
    for path in digits.bundle.examples:
        assert digits.predict(path)[path.stem] > 0.9
    assert len(digits.bundle.examples) == 10


def test_real_digits_survive_the_verdicts_blur(digits):
    for path in digits.bundle.examples:
        x = to_tensor(digits.frame(path).image)[None]
        blurred = perturbed_views(Models.from_bundle(digits.bundle), x, torch.zeros_like(x))[0]
        assert digits.meets(blurred.detach(), {path.stem: True})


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


def test_the_soccer_ball_goes_and_comes_back_beside_the_others():
    explainer = xaidiff.load("sportballs", device="cpu")
    result = explainer.explain(ROOT / "assets/sportballs/1-apart.png", target="soccerball=no")
    assert result.counterfactual.valid and result.affirmative.valid

    def black(example):
        return (pixels(example.image).max(2) < 90).sum()

    assert black(result.counterfactual) < 0.2 * black(result.original)
    assert black(result.affirmative) > 0.4 * black(result.original)
    others = pixels(result.counterfactual.image).min(2) < 200
    assert change(result, "affirmative")[others].mean() == pytest.approx(
        change(result)[others].mean(), abs=1
    )


def test_the_scene_with_no_soccer_ball_gets_a_whole_one():
    explainer = xaidiff.load("sportballs", device="cpu")
    framed = explainer.frame(ROOT / "assets/sportballs/5-none.png")
    found = explainer.counterfactual(framed, Settings({"soccerball": True})).image
    added = abs(pixels(to_image(found)) - pixels(framed.image)).max(2) > 60
    ball = np.argwhere(ndimage.binary_fill_holes(ndimage.binary_dilation(added)))
    height, width = np.ptp(ball, axis=0) + 1
    assert explainer.meets(found, {"soccerball": True})
    assert min(height, width) >= 24 and abs(height - width) <= 3
    assert len(ball) == pytest.approx(np.pi / 4 * height * width, rel=0.08)  # a disc


def test_bf16_gives_nearly_the_same_explanation(digits, monkeypatch):
    four = ROOT / "assets" / "digits" / "4.png"
    exact = digits.explain(four, target="9")
    monkeypatch.setattr("xaidiff.utils.device.bf16_is_faster", lambda device: True)
    rounded = digits.explain(four, target="9")
    assert rounded.counterfactual.valid
    assert 0 < abs(rounded.original.fidelity - exact.original.fidelity) < 0.1
