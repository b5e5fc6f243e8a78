"""`xaidiff fit`, on the digit prior and a rule that has no gradient."""

import sys

import numpy as np
import pytest
import torch
from known import ROOT

import xaidiff
from xaidiff._images.pixels import to_image
from xaidiff._models.weights import read_tensors

RULE = """
import xaidiff


def build(side=1):
    def ink_on_top(images):
        top, bottom = images[:, 4:9].mean((1, 2, 3)), images[:, 19:24].mean((1, 2, 3))
        return side * (top - bottom)[:, None] / 4

    return xaidiff.Classifier.from_function(ink_on_top, labels=["top"], size=28, channels=1)


def opposite():
    return build(-1)
"""


@pytest.fixture
def unlabelled(digits, tmp_path, monkeypatch):
    (tmp_path / "images").mkdir()
    for index, x in enumerate(digits._engine.samples(64)):
        to_image(x).save(tmp_path / "images" / f"{index}.png")
    (tmp_path / "inky.py").write_text(RULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    return tmp_path / "images"


def test_a_fit_resumes_and_explains_without_a_gradient(cli, unlabelled, tmp_path):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--out=fitted"]
    cli(*line, "--classifier=inky:build", "--images=320")
    assert "--prior fitted" in cli(*line, "--classifier=inky:build", "--images=1600")
    header = read_tensors(tmp_path / "fitted" / "steering.safetensors")[1]
    assert header["images"] == 1600
    assert "fitted to other models" in cli(*line, "--classifier=inky:opposite", status=2)

    import inky

    prior, six = xaidiff.load_prior("fitted"), ROOT / "assets" / "digits" / "6.png"
    result = xaidiff.Explainer(classifier=inky.build(), prior=prior).explain(six, target="top")
    assert (result.counterfactual.valid, result.counterfactual.found_by) == (True, "steered")
    assert np.asarray(result.counterfactual.image).max() > 200
    assert (
        xaidiff.Explainer(classifier=inky.opposite(), prior=prior)._engine.bundle.steering is None
    )


def test_the_library_fits_and_saves_and_leaves_the_prior_alone(digits, unlabelled, tmp_path):
    explainer = xaidiff.Explainer(classifier=digits.classifier, prior=digits.prior, device="cpu")
    before = digits._engine.samples(1)
    with pytest.raises(xaidiff.InputError, match="minutes must be"):
        explainer.fit(unlabelled, minutes=0)
    saved = explainer.fit(unlabelled, minutes=0.01).save(tmp_path / "bundle")
    assert xaidiff.load(saved)._engine.bundle.steering is not None
    assert digits._engine.bundle.steering is None
    assert torch.equal(explainer._engine.samples(1), before)
