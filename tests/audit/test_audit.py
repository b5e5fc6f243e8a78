"""`xaidiff audit` on whole folders: its table and report, resuming, and several processes."""

import csv
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from known import (
    FILES,
    PORTRAITS,
    ROOT,
    command,
    gaussian_prior,
    grey,
    halves,
    in_two_processes,
    pixels,
    wait_until,
)
from PIL import Image

import xaidiff
from xaidiff.auditing.audit import audit
from xaidiff.auditing.sample import SampleConfig
from xaidiff.auditing.store import AuditStore
from xaidiff.config import Settings

NINE = ("--model=digits", "--target=9", "--steps=4")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "assets" / "digits", tmp_path / "digits")


def table(out):
    with (out / "results.csv").open(newline="", encoding="utf-8") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def stamps(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "items").glob("[!.]*.json")}


def test_every_file_gets_a_row_and_a_status(cli, folder):
    (folder / "notes.txt").write_text("not an image")
    for _ in range(2):  # its own folder, inside the images', is not audited the second time
        cli("audit", folder, *NINE, "--out", folder / "audit")
    rows = table(folder / "audit")
    assert len(rows) == 11
    assert [rows[name]["status"] for name in ("4.png", "9.png", "notes.txt")] == [
        "flipped",
        "already_target",
        "error",
    ]
    report = (folder / "audit" / "report.html").read_text()
    assert "notes.txt is not an image" in report
    assert report.count("src=") == report.count('src="data:') > 1


def test_rating_fewer_rows_changes_no_edit_and_can_be_made_up_for(
    cli, faces, tmp_path, monkeypatch
):
    photos, few = tmp_path / "photos", tmp_path / "few"
    photos.mkdir()
    for path in PORTRAITS[:3]:
        shutil.copy(path, photos)
    options = {"target": "eyeglasses=yes", "out": tmp_path / "all"}
    report = xaidiff.audit(faces, photos, **options)
    # A folder of faces also gets the face features' effects on the target's label.
    summary = json.loads((options["out"] / "summary.json").read_text())
    assert summary["features"][0]["feature"] == summary["features"][0]["label"] == "eyeglasses"
    assert "How far each face feature moves" in report.read_text("utf-8")
    monkeypatch.setattr("xaidiff.auditing.audit.measure_face_effects", lambda *_: None)
    command = ("audit", photos, "--model=faces", "--target=eyeglasses=yes", "--out", few)
    cli(*command, "--rated=0")
    assert "flip was rated" in (few / "report.html").read_text("utf-8")
    for name, row in table(few).items():
        rated = table(options["out"])[name]
        assert row["fidelity"] == row["genuine"] == "" != rated["fidelity"]
        for column in ("status", "seed", "closeness", "validity", "also_changed", "found_by"):
            assert row[column] == rated[column]
    cli(*command, "--rated=2")
    assert "of the 2 rated flips" in (few / "report.html").read_text("utf-8")
    cli(*command)
    assert all(row["genuine"] for row in table(few).values())
    with pytest.raises(xaidiff.InputError, match="rated must be a whole number"):
        xaidiff.audit(faces, photos, rated=-1, **options)


def test_images_in_the_audits_own_folder_get_their_rows(cli, folder):
    shutil.copytree(ROOT / "assets" / "digits", folder / "more")
    for _ in range(2):
        cli("audit", folder, *NINE, "--steps=2", "--out", folder / "more")
    assert len(table(folder / "more")) == 20


def test_a_subfolder_that_cannot_be_read_gets_a_row(cli, folder, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # root could read it whatever its mode
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (folder / "locked").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    assert "1 error" in cli("audit", folder, *NINE, "--steps=2", "--out", tmp_path / "out")
    assert table(tmp_path / "out")["locked/"]["detail"] == "The folder cannot be read."
    assert "Skipped locked/" in cli("check", folder, "--model=digits")


def test_no_mirror_reaches_the_whole_search_so_a_row_repeats(cli, tmp_path):
    (tmp_path / "one").mkdir()
    photo = shutil.copy(PORTRAITS[0], tmp_path / "one")
    options = ["--target=eyeglasses=yes", "--no-mirror", "--steps=4", "--out"]
    cli("audit", tmp_path / "one", *options, tmp_path / "audit")
    (row,) = table(tmp_path / "audit").values()
    cli("explain", photo, "--no-hold-others", f"--seed={row['seed']}", *options, tmp_path / "r")
    closeness = xaidiff.Result.load(tmp_path / "r").counterfactual.closeness
    assert closeness == pytest.approx(float(row["closeness"]), abs=0.01)


def test_a_rows_seed_repeats_it_in_explain(cli, folder, digits, tmp_path):
    cli("audit", folder, *NINE, "--out", tmp_path / "out")
    row = table(tmp_path / "out")["4.png"]
    alone = digits.explain(folder / "4.png", target="9", steps=4, seed=int(row["seed"]))
    assert alone.counterfactual.closeness == pytest.approx(float(row["closeness"]), abs=0.3)


def test_a_killed_audit_continues_with_nothing_lost_or_repeated(cli, tmp_path):
    folder, out = tmp_path / "faces", tmp_path / "out"
    folder.mkdir()
    for copy in range(5):
        shutil.copy(PORTRAITS[1], folder / f"{copy}.jpg")
    line = ("audit", folder, "--model=faces-128", "--target=smiling=yes", "--steps=4", "--out", out)
    with subprocess.Popen(command(*line), cwd=ROOT) as process:
        try:
            wait_until(lambda: len(stamps(out)) > 1)
        finally:
            process.kill()
    done = stamps(out)
    assert len(done) < 5 and not (out / "results.csv").exists()
    cli(*line)
    assert len(table(out)) == 5
    assert done.items() <= stamps(out).items()


def test_only_a_changed_file_is_explained_again(cli, folder, tmp_path):
    out = tmp_path / "out"
    cli("audit", folder, *NINE, "--out", out)
    before = stamps(out)
    shutil.copyfile(folder / "9.png", folder / "4.png")
    cli("audit", folder, *NINE, "--out", out)
    assert len(before.items() - stamps(out).items()) == 1
    assert table(out)["4.png"]["status"] == "already_target"


@pytest.mark.parametrize(
    ("other", "cause"), [("--lam=0.5", "lam was 0.3, now 0.5"), ("--prior=faces", "weights")]
)
def test_other_settings_are_refused(cli, folder, tmp_path, other, cause):
    for path in folder.glob("[0-7].png"):
        path.unlink()
    cli("audit", folder, *NINE, "--out", tmp_path / "out")
    before = stamps(tmp_path / "out")
    assert cause in cli("audit", folder, *NINE, other, "--out", tmp_path / "out", status=2)
    assert stamps(tmp_path / "out") == before


@pytest.fixture
def audit_again(toy, tmp_path):
    """Audit two images as format 1 stored it; then go on with a third and with other models."""
    photos, out, settings = tmp_path / "photos", tmp_path / "out", Settings({"top": True})
    photos.mkdir()
    grey(100).save(photos / "dark.png")
    grey(200).save(photos / "light.png")
    audit(toy, photos, settings, None, out)
    stored = json.loads((out / "audit.json").read_text())
    (out / "audit.json").write_text(json.dumps(stored | {"format": 1}))
    grey(90).save(photos / "new.png")

    def again(network):
        classifier = xaidiff.Classifier(network, labels=toy.labels, multilabel=True, size=16)
        explainer = xaidiff.Explainer(
            classifier=classifier, prior=gaussian_prior(0.4), device="cpu"
        )
        audit(explainer, photos, settings, None, out)

    return again


def test_an_earlier_releases_audit_goes_on_with_a_newer_prior(audit_again, tmp_path):
    before = table(tmp_path / "out")
    audit_again(halves())
    after = table(tmp_path / "out")
    assert after.pop("new.png")["status"] == "flipped"
    assert after["dark.png"] == before["dark.png"]
    assert after["light.png"]["status"] == "already_target"
    with pytest.raises(xaidiff.InputError, match="weights"):  # now it is this release's
        audit_again(halves())


def test_an_earlier_releases_audit_refuses_another_classifier(audit_again, tmp_path):
    before, other = stamps(tmp_path / "out"), halves()
    other[1].bias.data -= 1
    with pytest.raises(xaidiff.InputError, match="weights"):
        audit_again(other)
    assert stamps(tmp_path / "out") == before


def test_two_processes_agree_with_one(cli, folder, tmp_path):
    for path in folder.glob("[0-4].png"):
        path.unlink()
    cli("audit", folder, *NINE, "--out", tmp_path / "one")
    assert (
        in_two_processes("audit", folder, *NINE, "--out", tmp_path / "two").stdout.count("Report:")
        == 1
    )
    one, two = table(tmp_path / "one"), table(tmp_path / "two")
    assert list(one) == list(two)
    for name, row in one.items():
        assert (row["status"], row["seed"]) == (two[name]["status"], two[name]["seed"])
        assert float(row["closeness"] or 0) == pytest.approx(
            float(two[name]["closeness"] or 0), abs=0.3
        )


def test_names_and_labels_stay_text_and_entangled_labels_show(toy, tmp_path):
    twins = toy.classifier.network
    twins[1].weight.data[1] = twins[1].weight.data[0]
    classifier = xaidiff.Classifier(twins, labels=["<b>x</b>", "=1+1"], multilabel=True, size=16)
    explainer = xaidiff.Explainer(classifier=classifier, prior=toy.prior, device="cpu")
    for name in ("=1+1.png", "<i>x.png"):
        grey().save(tmp_path / name)
    audit(explainer, tmp_path, Settings({"<b>x</b>": True}), None, tmp_path / "out")
    rows, report = table(tmp_path / "out"), (tmp_path / "out" / "report.html").read_text()
    assert set(rows) == {"'=1+1.png", "<i>x.png"}
    assert rows["<i>x.png"]["also_changed"] == "'=1+1: yes"
    assert "&lt;b&gt;x&lt;/b&gt;" in report and "&lt;i&gt;x.png" in report
    assert "<b>x" not in report and "<i>" not in report
    assert "<td>=1+1: yes</td><td>2</td>" in report


def test_the_shortcut_shows_on_the_borders_and_the_honest_model_on_the_mouth(tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.auditing.audit.measure_face_effects", lambda *_: None)
    (tmp_path / "faces").mkdir()
    for path in PORTRAITS[:3]:
        shutil.copy(path, tmp_path / "faces")
    borders, mouth = {}, {}
    for model in ("faces", "faces-shortcut"):
        explainer, change = xaidiff.load(model, device="cpu"), 0
        for smiling in (True, False):
            out = tmp_path / f"{model}-{smiling}"
            items, *_ = audit(
                explainer, tmp_path / "faces", Settings({"smiling": smiling}), None, out
            )
            for item in (each for each in items if each.status == "flipped"):
                images = AuditStore(out).images(item.file)
                change += abs(pixels(images["original"]) - pixels(images["counterfactual"])).mean(2)
        borders[model] = (change[:, :10].sum() + change[:, -10:].sum()) / change.sum()
        mouth[model] = change[42:58, 20:44].sum() / change.sum()
    assert borders["faces-shortcut"] > 0.45 > 0.15 > borders["faces"]
    assert mouth["faces"] > 0.35 > 0.1 > mouth["faces-shortcut"]


def test_a_stored_audit_of_format_1_opens_whole(cli, tmp_path):
    stored = shutil.copytree(FILES / "format-1", tmp_path / "stored")
    before, rows = stamps(stored / "audit"), table(stored / "audit")
    cli(
        "audit",
        stored / "images",
        "--model",
        stored / "trained",
        "--target=light",
        "--steps=8",
        "--out",
        stored / "audit",
    )
    assert stamps(stored / "audit") == before
    now = table(stored / "audit")
    for name, row in rows.items():
        del row["changes_with_size"]
        assert row.items() <= now[name].items()


def test_only_images_count_and_a_table_is_no_image(cli, shades, tmp_path, no_parts):
    for path in list(shades.glob("*/*.png")):
        path.with_suffix(".txt").write_text("a caption")
    (shades / "dark" / "broken.png").write_text("no picture")
    rows = [f"{path.name},{path.parent.name == 'light'}" for path in shades.glob("*/*[0-9].png")]
    (shades / "truth.csv").write_text("\n".join(["file,top", *rows]))
    classifier = xaidiff.Classifier(halves(), labels=["top", "bottom"], multilabel=True, size=16)
    explainer, options = xaidiff.Explainer(classifier=classifier), {"labels": shades / "truth.csv"}
    xaidiff.audit(explainer, shades, out=tmp_path / "some", count=10, **options)
    assert [row["status"] for row in table(tmp_path / "some").values()] == 10 * ["read"]
    xaidiff.audit(explainer, shades, out=tmp_path / "all", **options)
    assert len(table(tmp_path / "all")) == 61 and "truth.csv" not in table(tmp_path / "all")


@pytest.mark.parametrize("labelled", [True, False])
def test_many_classes_still_get_their_reasons(tmp_path, no_parts, monkeypatch, labelled):
    """Spread evenly, the sample would hold four images of each class."""
    monkeypatch.setattr("xaidiff.auditing.sample.SAMPLE", SampleConfig(max_images=120))
    rng, labels = np.random.default_rng(0), [f"c{number}" for number in range(30)]
    marks, layer = rng.integers(0, 2, (30, 3, 4, 4)), torch.nn.Linear(768, 30)
    (weight := torch.zeros(30, 3, 16, 16))[:, :, :4, :4] = torch.tensor(2.0 * marks - 1)
    layer.weight.data, layer.bias.data = weight.flatten(1), -weight.sum((1, 2, 3)) / 2
    for label, mark in zip(labels, marks, strict=True):
        (folder := tmp_path / "photos" / (label if labelled else "")).mkdir(
            parents=True, exist_ok=True
        )
        for number in range(20):
            values = rng.integers(40, 160, (16, 16, 3), dtype=np.uint8)
            values[:4, :4] = 255 * mark.transpose(1, 2, 0)
            Image.fromarray(values).save(folder / f"{label}-{number}.png")
    classifier = xaidiff.Classifier(
        torch.nn.Sequential(torch.nn.Flatten(), layer), labels=labels, size=16
    )
    xaidiff.audit(xaidiff.Explainer(classifier=classifier), tmp_path / "photos", out=tmp_path / "a")
    reason, *_ = json.loads((tmp_path / "a" / "reasons.json").read_text("utf-8"))["reasons"]
    assert "top left" in reason["words"] and reason["flips"]["value"] > 0.9
