"""Saving and opening bundles: round trips, older formats, damaged files and hub downloads."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from known import FILES, PORTRAITS, ROOT, grey
from torchvision.models import resnet18

import xaidiff
from xaidiff import InputError
from xaidiff.images.framing import Framing
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.models.fitted import classifier_signature, signatures_match

FOUR = ROOT / "assets" / "digits" / "4.png"


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(ROOT / "checkpoints" / "digits", tmp_path / "mine")


def test_a_saved_bundle_explains_the_same(digits, tmp_path):
    again = xaidiff.load(digits.save(tmp_path / "copy"), device="cpu")
    assert (
        again.explain(FOUR, target="9").counterfactual
        == digits.explain(FOUR, target="9").counterfactual
    )
    assert len(again.bundle.examples) == 10
    assert (tmp_path / "copy" / "README.md").read_text() == (
        ROOT / "checkpoints/digits/README.md"
    ).read_text()


def test_any_module_saves_without_code_or_pickle(faces, tmp_path):
    classifier = xaidiff.Classifier(
        resnet18(num_classes=2), labels=["<b>x</b>", "y"], size=48, std=0.3, mirror=False
    )
    mine = xaidiff.Explainer(classifier=classifier, prior=faces.prior, device="cpu")
    again = xaidiff.load(mine.save(tmp_path), device="cpu")
    now = mine.predict(PORTRAITS[0])
    assert again.predict(PORTRAITS[0]) == pytest.approx(now, abs=1e-5)
    assert again.classifier.mirror is False
    assert (
        again.explain(PORTRAITS[0], target=min(now, key=now.get), steps=2).adversarial.closeness > 0
    )
    assert {path.suffix for path in tmp_path.glob("*.*")} == {".json", ".md", ".safetensors"}


@pytest.mark.parametrize(
    "operation", ["aten.from_file.default", "aten._print.default", "os.system.x", "call"]
)
def test_a_stored_graph_runs_only_tensor_operations(operation):
    with pytest.raises(ValueError):
        GraphNetwork({}, "x", [["y", operation, [], {}]], "y")


def test_a_stored_bundle_of_format_1_opens_whole():
    expected = json.loads((FILES / "format-1" / "expected.json").read_text())
    for name in ("trained", "wrapped"):
        explainer = xaidiff.load(FILES / "format-1" / name, device="cpu")
        assert explainer.predict(grey(140)) == pytest.approx(expected[name], abs=1e-3)
        denoised = explainer.bundle.denoiser.denoise(torch.full((1, 3, 16, 16), 0.3), torch.ones(1))
        assert denoised.mean().item() == pytest.approx(expected["denoised"], abs=0.01)


@pytest.mark.parametrize("part", ["prior", "classifier"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "pointer", "missing"])
def test_a_damaged_checkpoint_is_named(bundle, cli, part, damage):
    path = bundle / f"{part}.safetensors"
    data = path.read_bytes()
    path.unlink()
    contents = {
        "cut": data[:-100],
        "flipped": data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        "empty": b"",
        "pointer": b"version https://git-lfs.github.com/spec/v1\n",
    }
    if damage in contents:
        path.write_bytes(contents[damage])
    printed = cli(
        "explain", FOUR, "--model", bundle, "--target=9", "--out", bundle / "out", status=2
    )
    assert f"{part}.safetensors is {'missing' if damage == 'missing' else 'damaged'}" in printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is damaged"),
        ("{}", "no format version"),
        ('{"format": 99}', "Upgrade xaidiff"),
        ('{"format": 1, "framing": "cat"}', "not a possible framing"),
        ('{"format": 1, "sampler": {"steps": -1}}', "sampler setting steps"),
        ('{"format": 1, "sampler": {"paper_steps": "x"}}', "sampler setting paper_steps"),
        ('{"format": 1, "prior": "."}', "names itself"),
    ],
)
def test_a_bad_manifest_is_named(bundle, text, cause):
    (bundle / "bundle.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        xaidiff.load(bundle)


def test_a_built_in_name_wins_over_a_folder(bundle, monkeypatch):
    monkeypatch.chdir(bundle.parent)
    bundle.rename("faces")
    assert xaidiff.load("faces").labels == ("eyeglasses", "smiling", "blond")
    assert len(xaidiff.load("./faces").labels) == 10


def test_a_hub_id_opens_the_downloaded_bundle(bundle, monkeypatch):
    def download(name, file):
        if name != "ada/digits":
            raise OSError("404 Client Error")
        return bundle / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: bundle)
    assert xaidiff.load("ada/digits").predict(FOUR)["4"] > 0.9
    with pytest.raises(InputError, match="not a folder, and the hub did not serve it: 404"):
        xaidiff.load("ada/other")


@pytest.mark.parametrize(
    ("status", "noted", "absent"),
    [(404, False, True), (502, False, False), (None, True, True), (None, False, False)],
    ids=["a mirror's 404", "a mirror's failure", "offline and noted", "offline"],
)
def test_a_missing_hub_file_is_told_from_a_missing_hub(
    tmp_path, monkeypatch, status, noted, absent
):
    def download(name, file):
        cause = OSError()
        cause.response = status and SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("Check your connection") from cause

    cached = tmp_path / "models--ada--ddpm"
    for part in ("refs", "snapshots/abc", ".no_exist/abc"):
        (cached / part).mkdir(parents=True)
    (cached / "refs" / "main").write_text("abc")
    if noted:
        (cached / ".no_exist" / "abc" / "bundle.json").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match="has no bundle" if absent else "Check your connection"):
        xaidiff.load("ada/ddpm")


def test_a_classifier_is_told_from_another_by_all_of_its_outputs():
    ours, other = (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 12)) for _ in "ab")
    other.load_state_dict(ours.state_dict())
    other[1].bias.data[10] += 3
    wrapped = (
        xaidiff.Classifier(m, labels=range(12), size=4, multilabel=True) for m in (ours, other)
    )
    first, second = (classifier_signature(each, 3, (4, 4)) for each in wrapped)
    assert not signatures_match(first, second)
    assert signatures_match(first | {"answers": [row[:8] for row in first["answers"]]}, first)


def test_a_stored_bundle_keeps_its_framing_and_its_filter(tmp_path):
    stored = shutil.copytree(FILES / "0.3.0" / "shrunk", tmp_path / "old")
    manifest = json.loads((stored / "bundle.json").read_text()) | {"framing": "face"}
    (stored / "bundle.json").write_text(json.dumps(manifest))
    for folder in (stored, xaidiff.load(stored).save(tmp_path / "new")):
        framing = xaidiff.load(folder).classifier.framing
        assert framing == Framing((16, 24), "face", as_stored=True)


def test_a_trained_bundle_names_its_prior_by_a_relative_path(cli, bundle, shades, tmp_path):
    options = "--size=16", "--grey", "--images=2", "--batch=2", "--prior", bundle
    cli("train", "classifier", shades, *options, "--out", tmp_path / "new")
    assert json.loads((tmp_path / "new" / "bundle.json").read_text())["prior"] == "../mine"
    assert xaidiff.load(tmp_path / "new").bundle.framing == "resize"


def test_a_grey_prior_does_not_take_a_classifiers_colours_away(toy, digits):
    mine = xaidiff.Explainer(classifier=toy.classifier, prior=digits.prior)
    assert mine.predict(grey()) == pytest.approx(toy.predict(grey()))
    with pytest.raises(InputError, match="prior is of grey images"):
        mine.predict(PORTRAITS[0])
