"""Evidence, alternatives and `found_by`, and classifiers that have no gradient."""

import pickle
import sys

import numpy as np
import pytest
import torch
from known import FILES, PORTRAITS, ROOT, SIZE, gaussian_prior, grey, halves, pixels
from matplotlib.ft2font import FT2Font
from PIL import Image

import xaidiff
from xaidiff.pipeline import attribution
from xaidiff.viz.fonts import OWN_SIGNS, font_for

LABELS = {"labels": ["top", "bottom"], "multilabel": True, "size": SIZE}


def log_odds(example, label="top"):
    return float(torch.tensor(example.probabilities[label], dtype=torch.float64).logit())


def as_function(images):
    assert images.dtype == np.uint8 and images.shape[1:] == (SIZE, SIZE, 3)
    return halves()(torch.tensor(images).permute(0, 3, 1, 2) / 255).detach().numpy()


@pytest.fixture
def function():
    classifier = xaidiff.Classifier.from_function(as_function, **LABELS)
    return xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")


def test_a_linear_models_evidence_is_each_pixels_change_times_its_weight(toy):
    result = toy.explain(grey(), target="top")
    weights = halves()[1].weight.detach()[0].view(3, SIZE, SIZE).permute(1, 2, 0).numpy()
    for kind, start, side in (
        ("counterfactual", "original", 1),
        ("affirmative", "counterfactual", -1),
    ):
        example = getattr(result, kind)
        change = (pixels(example.image) - pixels(getattr(result, start).image)) / 255
        assert example.evidence == pytest.approx(side * (change * weights).sum(2), abs=1e-4)
    assert result.original.evidence is result.original.found_by is None
    assert result.adversarial.found_by == "attack"


def test_without_a_gradient_the_evidence_still_lies_on_the_cue(function):
    found, before = function.assess(grey(), grey(150), target="top"), 24 * 100 / 255 - 12
    assert found.evidence[2:6].sum() == pytest.approx(log_odds(found) - before, abs=1e-3)
    assert abs(found.evidence[8:]).max() < 1e-4


@pytest.mark.parametrize("method", ["fast", "diffusion", "paper"])
def test_a_function_with_no_editor_is_refused_at_once(function, method):
    with pytest.raises(xaidiff.InputError, match=r"no gradient.*'xaidiff fit'"):
        function.explain(grey(), target="top", method=method, on_progress=pytest.fail)


def test_a_prior_that_is_too_small_for_the_images_is_refused_at_once():
    def explain(side, prior, image):
        network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(SIZE), halves())
        classifier = xaidiff.Classifier(network, **LABELS | {"size": side})
        explainer = xaidiff.Explainer(classifier=classifier, prior=prior)
        target = {"top": explainer.predict(image, align=False)["top"] < 0.5}
        explainer.explain(image, target=target, align=False, on_progress=pytest.fail)

    with pytest.raises(xaidiff.InputError, match=r"32 pixels cannot draw .* 224.*'xaidiff fit'"):
        explain(224, gaussian_prior(size=32), grey())


def test_one_image_that_the_prior_finds_odd_is_still_explained(toy, monkeypatch):
    """One ordinary face in twenty is above 1."""
    for ratio, has_note in ((1.1, False), (2, True)):
        monkeypatch.setattr(toy.bundle.denoiser, "error_against_blur", lambda _, ratio=ratio: ratio)
        result = toy.explain(grey(), target="top")
        assert result.counterfactual.valid
        assert any("unlike the prior's data" in note for note in result.notes) == has_note


def test_evidence_and_enlarging_wait_until_they_are_read(toy, monkeypatch):
    done, real = [], attribution.evidence
    monkeypatch.setattr(attribution, "evidence", lambda *asked: done.append(1) or real(*asked))
    result = toy.explain(grey(), target="top")
    found = result.counterfactual
    assert done == []
    assert found.evidence is found.evidence and found.evidence.shape == (SIZE, SIZE)
    assert done == [1] and found.enlarged.size == (256, 256)
    assert pickle.loads(pickle.dumps(toy.explain(grey(), target="top"))) == result


def test_all_of_it_is_saved_and_read_back(toy, tmp_path):
    result = toy.explain(grey(), target="top", hold_others=False)
    other = toy.explain(grey(), target=["top", "bottom"]).counterfactual
    found = xaidiff.Example(**vars(result.counterfactual) | {"alternatives": (other,)})
    result = xaidiff.Result(**vars(result) | {"counterfactual": found})
    again = xaidiff.Result.load(result.save(tmp_path))
    assert (
        again.alternatives[0].image == other.image
        and again.counterfactual.enlarged == found.enlarged
    )
    assert np.array_equal(again.counterfactual.evidence, found.evidence)
    assert again.counterfactual.found_by == found.found_by
    plain = xaidiff.Result.load(FILES / "format-1" / "result")
    assert (plain.alternatives, plain.counterfactual.evidence, plain.original.enlarged) == (
        (),
        None,
        None,
    )
    assert "alternative_1.png" not in [path.name for path in plain.save(tmp_path).iterdir()]


def test_the_figure_has_the_maps_and_saves_in_any_format(tmp_path):
    classifier = xaidiff.Classifier(halves(), **LABELS | {"labels": ["$\\bad{$", "眼鏡"]})
    result = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior()).explain(
        grey(), target="$\\bad{$"
    )
    figure = result.figure()
    assert "Evidence: Counterfactual" in [axes.get_label() for axes in figure.axes]
    for suffix, start in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
        figure.savefig(tmp_path / f"figure.{suffix}")
        assert (tmp_path / f"figure.{suffix}").read_bytes().startswith(start)


@pytest.mark.filterwarnings("error")
def test_a_label_in_another_script_gets_a_font_or_a_warning():
    assert font_for("Ⓐ") != font_for("A")  # only a maths font of matplotlib's has it
    with pytest.warns(UserWarning, match="No installed font has “\U00013000”"):
        font_for("owl \U00013000")


def test_the_default_font_has_the_signs_that_are_never_looked_up():
    for bold in (False, True):
        font = FT2Font(font_for("A", bold))
        assert all(font.get_char_index(ord(sign)) for sign in OWN_SIGNS)


def test_the_saved_figure_shows_what_the_matplotlib_figure_shows(tmp_path):
    classifier = xaidiff.Classifier(halves(), **LABELS)
    result = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior()).explain(
        grey(), target=LABELS["labels"][0]
    )
    result.figure().savefig(tmp_path / "matplotlib.png")
    files = [tmp_path / "matplotlib.png", result.save(tmp_path / "result") / "figure.png"]
    # The two draw letters a little differently, so compare the means of blocks of pixels.
    drawn, saved = (np.asarray(Image.open(file).convert("RGB").reduce(32), float) for file in files)
    assert abs(drawn - saved).mean() < 1.5


def test_an_audit_gives_the_backgrounds_share(shades, tmp_path):
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIZE**2, 1))
    linear[1].weight.data.fill_(24 / (3 * SIZE**2)), linear[1].bias.data.fill_(-12)
    classifier = xaidiff.Classifier(linear, labels=["light"], size=SIZE)
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")
    (masks := tmp_path / "masks").mkdir()
    for path in (shades / "dark").iterdir():
        Image.fromarray(np.uint8(255) * (np.arange(SIZE**2).reshape(SIZE, -1) < SIZE**2 / 4)).save(
            masks / path.name
        )
    report = xaidiff.audit(
        explainer, shades / "dark", target="light", out=tmp_path / "out", objects=masks
    )
    assert "75% of the evidence lies on the background" in report.read_text("utf-8")
    (masks / "dark0.png").unlink()
    Image.new("L", (SIZE, SIZE)).save(masks / "dark1.png")
    options = {"target": "light", "out": tmp_path / "out"}
    page = xaidiff.audit(explainer, shades / "dark", objects=masks, **options).read_text("utf-8")
    assert "75% of the evidence lies on the background, in the 13 of 15 flips" in page
    assert "No usable mask for dark0.png" in page and "No usable mask for dark1.png" in page
    with pytest.raises(xaidiff.InputError, match=r"no mask for dark0\.png or any other"):
        xaidiff.audit(explainer, shades / "dark", objects=shades / "light", **options)


@pytest.mark.filterwarnings("ignore:.*(ONNX|onnx)")
def test_an_onnx_copy_gives_the_same_answers(faces, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    copy = xaidiff.Explainer(classifier=__import__("onnx_copy").build(), prior=faces.prior)
    del sys.modules["onnx_copy"]
    assert copy.predict(PORTRAITS[0]) == pytest.approx(faces.predict(PORTRAITS[0]), abs=1e-4)
