"""A sampler, a prior kind and a data set, each added as docs/contributing.md shows it."""

import json
import re
import sys

import pytest
from known import ROOT, grey

import xaidiff
from xaidiff.data.sources import DATA_SETS, DataLocation
from xaidiff.models.networks.prior_kinds import PRIOR_KINDS
from xaidiff.registry import METHODS, Method

GUIDE = (ROOT / "docs" / "contributing.md").read_text("utf-8")
TABLES = {"METHODS": METHODS, "PRIOR_KINDS": PRIOR_KINDS, "DATA_SETS": DATA_SETS}


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Write a section's one file, and put its one line into its table."""

    def add_section(title):
        section = GUIDE.split(f"### {title}\n")[1]
        table, key, place = re.search(r'`(\w+)` in .*?`"(.+?)": (.+?),`', section, re.S).groups()
        package, _, module = re.search(r"xaidiff[\w.]+", place)[0].rpartition(".")
        (tmp_path / f"{module}.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
        monkeypatch.setattr(
            sys.modules[package], "__path__", [*sys.modules[package].__path__, str(tmp_path)]
        )
        monkeypatch.setitem(TABLES[table], key, eval(place, {"Method": Method}))

    return add_section


def test_a_method(add, cli, toy, tmp_path):
    add("A method")
    result = toy.explain(grey(), target="top", method="ascent", ablations=True)
    assert result.counterfactual.valid and result.affirmative.valid
    four = ROOT / "assets" / "digits" / "4.png"
    line = ["explain", four, "--model=digits", "--target=9", "--method=ascent", "--out"]
    assert "ascent method" in cli(*line, tmp_path / "out")


def test_a_prior_kind(add, toy, tmp_path):
    add("A prior kind")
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
