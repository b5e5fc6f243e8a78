"""Tests that files written by earlier releases still open. `files/README.md` lists them."""

import csv
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import shortcut
import torch
from known import FILES, distance
from PIL import Image
from safetensors.torch import load_file

import xaidiff
from xaidiff.app.workshop.outcome import outcome_of, title
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.auditing.reasons.record import read_reasons
from xaidiff.auditing.store import AuditStore
from xaidiff.models.networks.weights import read_tensors, tensors_checksum

RELEASES = ("0.3.0", "0.4.3", "0.5.0")
MARKED = FILES / "marked"
WORK = FILES / "0.4.3" / "work"
(FITTED,), (AUDIT,), (REPAIRED,) = (
    WORK.glob(f"*/{name}") for name in ("bundle", "audit-*", "repaired-*")
)
RUNS = {path.stem.partition("-")[0]: path for path in FILES.glob("0.5.0/work/runs/*/")}
AUDITS = {"0.3.0": FILES / "0.3.0" / "audit", "0.4.3": AUDIT, "0.5.0": RUNS["audit"]}
FITTED_AND_AUDITED = pytest.mark.parametrize(
    ("bundle", "audit"), [(FITTED, AUDIT), (RUNS["fit"], RUNS["audit"])], ids=RELEASES[1:]
)


def read(path):
    return json.loads(path.read_text("utf-8"))


def rows_of(audit):
    with (audit / "results.csv").open(encoding="utf-8-sig") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in read(FILES / release / "expected.json")],
)
def test_a_bundle_answers_and_denoises_as_it_did(release, name, tmp_path):
    expected = read(FILES / release / "expected.json")[name]
    stored = xaidiff.load(FILES / release / expected["folder"], device="cpu")
    # The release showed the classifier of "shrunk" a copy at the prior's size.
    tolerance = 0.01 if name == "shrunk" else 1e-4
    for explainer in (stored, xaidiff.load(stored.save(tmp_path), device="cpu")):
        assert explainer.labels == ("dark", "light")
        answers = {file: explainer.predict(MARKED / file)["light"] for file in expected["light"]}
        assert answers == pytest.approx(expected["light"], abs=tolerance)
        if "denoised" not in expected:  # it has no prior
            continue
        prior = explainer.bundle.denoiser
        denoised = prior.denoise(torch.full((1, 1, prior.size, prior.size), 0.3), torch.ones(1))
        assert denoised.mean().item() == pytest.approx(expected["denoised"], abs=1e-3)


@pytest.mark.parametrize("bundle", [FITTED, RUNS["fit"]], ids=RELEASES[1:])
def test_a_fitted_editor_still_draws_the_mark(bundle):
    explainer = xaidiff.load(bundle, device="cpu")
    result = explainer.explain(MARKED / "photos/dark/2.png", target="light")
    found = result.counterfactual
    change = np.asarray(found.image, float) - np.asarray(result.original.image)
    assert found.valid and "editor" in found.found_by and change[shortcut.MARK].mean() > 60


def test_trained_parts_survive_a_save(tmp_path):
    for folder, part in ((FITTED, "editor"), (FILES / "0.4.3" / "onnx", "enlarger")):
        copy = xaidiff.load(folder, device="cpu").save(tmp_path / part)
        old, new = (read_tensors(each / f"{part}.safetensors")[0] for each in (folder, copy))
        assert tensors_checksum(old) == tensors_checksum(new)


@pytest.mark.parametrize("release", RELEASES)
def test_a_result_keeps_every_picture_and_figure(release, tmp_path):
    folder = FILES / release / "result"
    record = read(folder / "result.json")
    maps = safetensors.numpy.load_file(folder / "evidence.safetensors")
    stored = xaidiff.Result.load(folder)
    for result in (stored, xaidiff.Result.load(stored.save(tmp_path))):
        kinds = ("original", "counterfactual", "affirmative", "adversarial")
        kinds += ("without_closeness", "without_validity")
        examples = {kind: getattr(result, kind) for kind in kinds}
        examples |= {f"alternative_{n}": each for n, each in enumerate(result.alternatives, 1)}
        assert ("alternative_1" in examples) == ("alternative_1" in record)
        for name, example in examples.items():
            then = record[name]
            assert distance(example.image, Image.open(folder / f"{name}.png")) == 0
            assert distance(example.enlarged, Image.open(folder / f"{name}_enlarged.png")) == 0
            for key in ("closeness", "validity", "fidelity", "valid", "probabilities"):
                assert getattr(example, key) == then[key]
            if verdict := then["verdict"]:
                assert example.verdict.genuine == verdict["genuine"]
                assert example.verdict.reason == verdict["reason"]
            assert np.array_equal(example.evidence, maps.get(name))
        assert result.settings.target == {"light": True} and result.settings.lam == 0.3
        assert list(result.notes) == record["notes"] and np.asarray(result.mask).mean() == 127.5


@pytest.mark.parametrize("audit", AUDITS.values(), ids=AUDITS)
def test_an_audit_keeps_every_row_with_its_pictures(audit):
    store, rows = AuditStore(audit), rows_of(audit)
    assert len(rows) == len(list((audit / "items").iterdir())) > 0
    for name, row in rows.items():
        item = store.get(name)
        assert (item.status, item.detail) == (row["status"], row["detail"])
        if item.status == "flipped":
            images = store.images(name)
            moved = distance(images["original"], images["counterfactual"])
            assert moved == pytest.approx(float(row["closeness"]), abs=1e-3)
            assert item.fidelity == pytest.approx(float(row["fidelity"]), abs=1e-3)
            assert store.evidence(name).sum() > 5


@FITTED_AND_AUDITED
def test_an_audit_goes_on_with_its_rows_and_its_reason(bundle, audit, tmp_path, no_parts):
    copy = shutil.copytree(audit, tmp_path / "audit")
    xaidiff.audit(xaidiff.load(bundle, device="cpu"), MARKED / "photos", out=copy)
    then, now = rows_of(audit), rows_of(copy)
    for key in ("status", "detail", "closeness", "validity", "fidelity", "target"):
        assert [row[key] for row in now.values()] == [row[key] for row in then.values()]
    (reason,) = read(copy / "reasons.json")["reasons"]
    assert "top left" in reason["words"] and reason["flips"]["value"] == 1


@FITTED_AND_AUDITED
def test_an_audits_reason_can_be_repaired(bundle, audit, no_parts):
    explainer, unmarked = xaidiff.load(bundle, device="cpu"), shortcut.picture(500, True, False)
    repaired = xaidiff.repair(explainer, MARKED / "photos", audit=audit, unwanted=[1])
    assert explainer.predict(unmarked)["light"] < 0.5 < repaired.predict(unmarked)["light"]


def test_an_audits_reason_with_no_stored_place_opens_and_asks_for_a_new_audit(tmp_path):
    path = shutil.copytree(AUDIT, tmp_path / "audit") / "reasons.json"
    path.write_text(path.read_text("utf-8").replace('"place"', '"texture"'))
    (reason,), _ = read_reasons(path.parent)
    assert (reason.kind, reason.flips.of, reason.worst_group) == ("texture", 20, "with, no")
    explainer = xaidiff.load(FITTED, device="cpu")
    with pytest.raises(xaidiff.InputError, match="Run the audit again"):
        xaidiff.repair(explainer, MARKED / "photos", audit=path.parent, unwanted=[1])


def test_a_repairs_weights_load_into_the_users_network():
    (model := shortcut.model()).load_state_dict(load_file(REPAIRED / "weights.safetensors"))
    x = torch.tensor(np.asarray(Image.open(MARKED / "photos/dark/0.png")))[None, None] / 255
    expected = read(FILES / "0.4.3" / "expected.json")["repaired"]["light"]["photos/dark/0.png"]
    assert model(x).softmax(1)[0, 1].item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_a_gallery_is_deployed_whole_and_can_be_replaced(release, cli, tmp_path):
    def contents(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    gallery, site = FILES / release / "gallery", tmp_path / "site"
    cli("deploy", "ada/site", "--hardware=static", "--gallery", gallery, "--dry-run", site)
    for added in ("README.md", "xaidiff-space.json"):
        (site / added).unlink()
    assert contents(site) == contents(gallery)
    cli("gallery", MARKED / "photos/light/1.png", "--model", FITTED, "--target=dark", "--out", site)
    listed = read(site / "gallery.json")["images"]
    assert sorted(path.name for path in (site / "images").iterdir()) == listed
    assert listed != read(gallery / "gallery.json")["images"]


def test_the_tabs_work_shows_every_run_even_one_that_it_had_hidden(tmp_path):
    root = shutil.copytree(WORK, tmp_path / "work")
    shutil.copytree(AUDIT, root / AUDIT.parent.name / "audit-1")
    work = WorkFolder(root)
    hidden, repair, audit, fit = runs = list(work.runs().values())
    assert list(WorkFolder(root).runs().values()) == runs
    assert work.form()["classes"] == "dark,light" and read(root / "work.json")["format"] == 3
    assert all(run.state() == "done" and run.report() for run in runs) and fit.editor_time()
    assert "40 flipped" in audit.log() and outcome_of(repair).verdict == "no better"
    assert "top left" in audit.reasons()[1] and hidden.reasons() == audit.reasons()
    assert repair.path().name == REPAIRED.name
    assert audit.path("bundle") == root / FITTED.relative_to(WORK)


def test_the_tabs_work_of_format_2_shows_each_runs_report(tmp_path):
    work = WorkFolder(shutil.copytree(FILES / "0.5.0" / "work", tmp_path / "work"))
    runs = {run.step: run for run in work.runs().values()}
    assert list(runs) == ["repair", "audit", "fit", "check"]
    assert all(run.state() == "done" for run in runs.values()) and runs["fit"].editor_time()
    assert [step for step, run in runs.items() if run.report()] == ["repair", "audit", "fit"]
    assert runs["audit"].path("bundle") == runs["fit"].path()  # though the folder has moved
    verdicts = [outcome_of(run).verdict for run in runs.values()]
    assert verdicts == ["unverified", "1 reason", "ready", "passed"]
    assert "Reason 1" in title(runs["repair"])
