"""From an audit to a repair, for a model that reads a mark in place of the true cue."""

import json
import shutil
from unittest.mock import Mock

import pytest
import shortcut
import torch
from known import gaussian_prior
from PIL import Image
from safetensors.torch import load_file

import xaidiff
from xaidiff._repair import repair


def explainer_of(model):
    options = {"labels": shortcut.CLASSES, "size": shortcut.SHAPE, "channels": 1, "mirror": False}
    classifier = xaidiff.Classifier(model, **options)
    prior = gaussian_prior(size=24, channels=1)
    return xaidiff.Explainer(classifier=classifier, prior=prior, full_size=True, device="cpu")


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    root, explainer = tmp_path_factory.mktemp("case"), explainer_of(shortcut.model())
    xaidiff.audit(explainer, shortcut.write_folder(root / "photos"), out=root / "audit")
    return explainer, root / "photos", root / "audit"


def test_the_audit_goes_both_ways_and_opens_with_the_tested_reason(case):
    _, _, audit = case
    record = json.loads((audit / "reasons.json").read_text("utf-8"))
    first = record["reasons"][0]
    assert record["format"] == 1 and "top left" in first["words"] and first["flips_alone"] > 0.9
    assert first["swapped"]["value"] == 1 and first["accuracy"][first["worst_group"]]["value"] == 0
    page, table = ((audit / name).read_text("utf-8") for name in ("report.html", "results.csv"))
    assert page.index("top left") < page.index("genuine") and "xaidiff fit" in page
    assert "dark: yes" in table and "light: yes" in table
    mask = Image.open(audit / "reasons" / "1" / "mask.png")
    assert (mask.getpixel((2, 2)), mask.getpixel((16, 11))) == (255, 0)
    assert len(list((audit / "reasons" / "1" / "edited").rglob("*.png"))) == 80


def test_the_repaired_copy_reads_the_true_cue(case, tmp_path):
    explainer, photos, audit = case
    odd = [shortcut.picture(500, True, False), shortcut.picture(501, False, True)]
    before = [explainer.predict(each)["light"] for each in odd]
    repaired = xaidiff.repair(explainer, photos, audit=audit, unwanted=[1], out=tmp_path / "new")
    assert before[0] < 0.5 < before[1] and [explainer.predict(e)["light"] for e in odd] == before
    assert repaired.predict(odd[0])["light"] > 0.5 > repaired.predict(odd[1])["light"]
    (model := shortcut.model()).load_state_dict(load_file(tmp_path / "new" / "weights.safetensors"))
    assert explainer_of(model).predict(odd[0]) == pytest.approx(repaired.predict(odd[0]))
    assert "The model got better" in (tmp_path / "new" / "repair.html").read_text("utf-8")


def test_an_audit_of_release_0_4_0_is_read_by_its_own_method(case, tmp_path, monkeypatch):
    explainer, _, audit = case
    path = shutil.copytree(audit, tmp_path / "old") / "reasons.json"
    record = json.loads(path.read_text("utf-8"))
    del record["method"]
    path.write_text(json.dumps(record))
    monkeypatch.setattr(repair, "find_reasons", spy := Mock(wraps=repair.find_reasons))
    for folder in (path.parent, audit):
        assert "top left" in repair._reasons(explainer._engine, folder)[0].words
    assert [call.args[-1] for call in spy.call_args_list] == [1, 2]


def test_bad_input_names_its_cause(case, tmp_path):
    explainer, photos, audit = case
    other = shortcut.model()
    other[1].bias.data += torch.tensor([0, 3.0])
    function = xaidiff.Classifier.from_function(lambda x: x.mean((1, 2)), labels=["a"], size=8)
    black_box = xaidiff.Explainer(classifier=function, prior=gaussian_prior())
    (tmp_path / "mine.txt").write_text("mine")
    for who, folder, options, cause in (
        (explainer, photos / "dark", {}, "needs true labels.*no subfolders"),
        (explainer, photos, {"unwanted": [7]}, "no reason 7"),
        (explainer, photos, {"unwanted": []}, "must list the numbers"),
        (explainer, photos, {"audit": photos}, "has no reasons.json"),
        (explainer, photos, {"out": tmp_path}, "not empty"),
        (explainer_of(other), photos, {}, "audit of another model"),
        (black_box, photos, {}, "cannot be trained"),
    ):
        with pytest.raises(xaidiff.InputError, match=cause):
            xaidiff.repair(who, folder, **{"audit": audit, "unwanted": [1]} | options)


def test_a_repair_that_is_stopped_while_it_saves_leaves_nothing(case, tmp_path, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    explainer, photos, audit = case
    monkeypatch.setattr("xaidiff._repair.repair.own_weights", stop)
    with pytest.raises(KeyboardInterrupt):
        xaidiff.repair(explainer, photos, audit=audit, unwanted=[1], out=tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


def test_a_table_gives_the_true_labels_too(case, tmp_path):
    explainer, photos, audit = case
    rows = [f"{p.parent.name}/{p.name},{int(p.parent.name == 'dark')}" for p in photos.glob("*/*")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,light", *rows]))
    again = shutil.copytree(audit, tmp_path / "audit")
    xaidiff.audit(explainer, photos, out=again, labels=table)  # these labels are the opposite
    old, new = (
        json.loads((each / "reasons.json").read_text("utf-8"))["reasons"][0]["accuracy"]["with"]
        for each in (audit, again)
    )
    assert 0.8 < old["value"] == pytest.approx(1 - new["value"])
    table.write_text("\n".join(["file,sunny", *rows]))
    with pytest.raises(xaidiff.InputError, match=r"has sunny.*labels are dark, light"):
        xaidiff.audit(explainer, photos, out=again, labels=table)
