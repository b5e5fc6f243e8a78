"""A method, a kind of prior and a data set, each added as docs/how-to/extend.md shows it."""

import json
import re

import pytest
from known import ROOT, GaussianDenoiser, grey

import xaidiff
from xaidiff import registry
from xaidiff.data.sources import DataLocation

GUIDE = (ROOT / "docs" / "how-to" / "extend.md").read_text("utf-8")


@pytest.fixture
def add():
    """Run the code of one section of the guide, and forget its registration afterwards."""
    tables = registry.METHODS, registry.PRIOR_KINDS, registry.DATASETS
    built_in = [dict(table) for table in tables]

    def run_section(title):
        section = GUIDE.split(f"## {title}\n")[1]
        exec(re.search(r"```python\n(.*?)```", section, re.S)[1], {})

    yield run_section
    for table, entries in zip(tables, built_in, strict=True):
        table.clear()
        table.update(entries)


def test_a_method(add, cli, toy, tmp_path):
    add("A method")
    result = toy.explain(grey(), target="top", method="ascent", ablations=True)
    assert result.counterfactual.valid and result.affirmative.valid
    four = ROOT / "assets" / "digits" / "4.png"
    line = ["explain", four, "--model=digits", "--target=9", "--method=ascent", "--out"]
    assert "ascent method" in cli(*line, tmp_path / "out")


def test_a_registered_methods_figures_describe_its_8_bit_image(add, toy):
    add("A method")
    example = toy.explain(grey(), target="top", method="ascent", steps=2).counterfactual
    assert example.probabilities == toy.predict(example.image)


@pytest.mark.parametrize(
    ("register", "name", "value", "message"),
    [
        (xaidiff.register_method, "fast", print, "built in"),
        (xaidiff.register_method, "", print, "needs a name"),
        (xaidiff.register_method, "mine", "my.module:function", "is a function"),
        (xaidiff.register_prior, "prior", GaussianDenoiser, "built in"),
        (xaidiff.register_prior, "../mine.json", GaussianDenoiser, "plain file name"),
        (xaidiff.register_prior, "mine.json", GaussianDenoiser(), "subclass"),
        (xaidiff.register_dataset, "folder", None, "built in"),
        (xaidiff.register_dataset, "mine", print, "DatasetSource"),
    ],
)
def test_a_bad_registration_names_its_cause(register, name, value, message):
    with pytest.raises(xaidiff.InputError, match=message):
        register(name, value)


def test_a_prior_kind(add, toy, tmp_path):
    add("A kind of prior")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "gaussian.json").write_text('{"std": 0.5, "size": 16}')
    prior = xaidiff.load_prior(tmp_path / "mine")
    bundle = xaidiff.Explainer(classifier=toy.classifier, prior=prior).save(tmp_path / "bundle")
    again = xaidiff.load(bundle, device="cpu").explain(grey(), target="top", method="diffusion")
    assert again.counterfactual == toy.explain(grey(), target="top").counterfactual


def test_a_data_set(add, cli, tmp_path):
    add("A data set")
    assert DataLocation("shades").load("val").pixels.shape == (100, 1, 16, 16)
    printed = cli(
        "train", "classifier", "shades", "--images=1600", "--batch=16", "--out", tmp_path / "b"
    )
    assert float(re.search(r"Test split: It gets (\d+)%", printed)[1]) > 85


def test_every_sampler_key_that_bundles_have_stored_is_accepted(digits, tmp_path):
    keys = re.findall(
        r"\w+",
        "steps sigma_max sigma_min unguided_below gain log_odds views momentum colour reach focus "
        "faint repaint shrink survey erase_reach erase_log_odds erase_share erase_noise "
        "paper_steps",
    )
    manifest = digits.save(tmp_path) / "bundle.json"
    manifest.write_text(json.dumps({"format": 1, "sampler": dict.fromkeys(keys, 3)}))
    four = ROOT / "assets" / "digits" / "4.png"
    for method in ("fast", "paper"):
        assert xaidiff.load(tmp_path).explain(four, target="9", method=method).settings.steps == 3
    manifest.write_text('{"format": 1, "sampler": {"stpes": 3}}')
    with pytest.raises(xaidiff.InputError, match="sampler setting stpes"):
        xaidiff.load(tmp_path)
