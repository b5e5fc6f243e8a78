"""Tests that commands never overwrite a user's files, and that a save is all or nothing."""

import itertools
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from known import ROOT, grey
from stand_ins import write_mnist

import xaidiff
from xaidiff import InputError, Result
from xaidiff.io import output
from xaidiff.viz.result_folder import result_files

DIGITS = ROOT / "assets" / "digits"
SEARCH = ("--model=digits", "--target=9", "--steps=2")
TRAIN = ("train", "prior", DIGITS, "--size=16", "--batch=2", "--images=2", "--out")


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    mnist = write_mnist(tmp_path_factory.mktemp("mnist"))
    return {
        "explain": ("explain", DIGITS / "4.png", *SEARCH, "--out"),
        "seeds": ("explain", DIGITS / "4.png", *SEARCH, "--generations=2", "--out"),
        "save": ("check", "--model=digits", "--save"),
        "train": TRAIN,
        "audit": ("audit", DIGITS, *SEARCH, "--out"),
        "evaluate": ("evaluate", mnist, *SEARCH, "--from=4", "--no-dinov2", "--out"),
        "reproduce": (
            "reproduce",
            "--mnist",
            mnist,
            "--only=digits",
            "--method=fast",
            "--quick",
            "--out",
        ),
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("explain", "figure.png"),
        ("explain", "result.json"),
        ("seeds", "seed-1/original.png"),
        ("save", "README.md"),
        ("save", "classifier.safetensors"),
        ("save", "examples/4.png"),
        ("save", "bundle.json"),
        ("train", "prior.safetensors"),
        ("train", ".training/prior.safetensors"),
        ("train", "bundle.json"),
        ("audit", "results.csv"),
        ("audit", "report.html"),
        ("audit", "audit.json"),
        ("evaluate", "scores.json"),
        ("evaluate", "01-4-to-9.png"),
        ("reproduce", "report.html"),
        ("reproduce", "experiments/digits-diffusion.png"),
    ],
)
def test_someone_elses_file_is_named_and_nothing_changes(cli, commands, tmp_path, command, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    assert str(tmp_path / name) in cli(*commands[command], tmp_path, status=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["explain", "seeds", "save", "evaluate"])
def test_our_own_output_is_replaced_and_its_neighbours_stay(cli, commands, tmp_path, command):
    (tmp_path / "notes.txt").write_text("mine")
    cli(*commands[command], tmp_path)
    names = contents(tmp_path).keys()
    cli(*commands[command], tmp_path)
    assert contents(tmp_path).keys() == names and (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("train", "save", "prior.safetensors"),
        ("audit", "reproduce", "report.html"),
        ("reproduce", "audit", "report.html"),
    ],
)
def test_our_output_of_another_kind_is_kept(cli, commands, tmp_path, first, second, name):
    cli(*commands[first], tmp_path)
    before = contents(tmp_path)
    assert name in cli(*commands[second], tmp_path, status=2)
    assert contents(tmp_path) == before


def test_an_input_in_an_earlier_result_is_kept(cli, commands, tmp_path):
    cli(*commands["seeds"], tmp_path)
    before, photo = contents(tmp_path), tmp_path / "seed-1" / "original.png"
    assert "would overwrite" in cli("explain", photo, *commands["seeds"][2:], tmp_path, status=2)
    assert contents(tmp_path) == before


def test_a_saved_bundle_gives_way_to_another_whole(digits, toy, faces, tmp_path):
    digits.save(tmp_path / "b")
    mine = xaidiff.Explainer(classifier=toy.classifier, prior=faces.prior)
    assert contents(mine.save(tmp_path / "b")).keys() == contents(mine.save(tmp_path / "c")).keys()
    assert xaidiff.load(tmp_path / "b").labels == toy.labels


def test_a_classifier_can_join_a_trained_prior_which_stays_safe(cli, toy, digits, tmp_path):
    cli(*TRAIN, tmp_path)
    for _ in range(2):
        xaidiff.Explainer(classifier=toy.classifier, prior=xaidiff.load_prior(tmp_path)).save(
            tmp_path
        )
    with pytest.raises(InputError, match=r"prior\.safetensors"):
        digits.save(tmp_path)


def test_the_users_own_model_card_stays_and_the_priors_goes_beside_it(toy, faces, tmp_path):
    mine = xaidiff.Explainer(classifier=toy.classifier, prior=faces.prior)
    (mine.save(tmp_path / "b") / "README.md").write_text("My model")
    mine.save(tmp_path / "b")
    assert (tmp_path / "b" / "README.md").read_text() == "My model"
    assert "non-commercial" in (tmp_path / "b" / "PRIOR.md").read_text("utf-8")
    card = (xaidiff.load(tmp_path / "b").save(tmp_path / "c") / "README.md").read_text("utf-8")
    assert card.startswith("My model") and card.count("**For non-commercial") == 1


def test_trained_weights_are_never_saved_over(cli, toy, faces, tmp_path):
    xaidiff.load("faces-shortcut").save(tmp_path / "b")
    before = contents(tmp_path)
    assert "editor.safetensors" in cli(
        "check", "--model=digits", "--save", tmp_path / "b", status=2
    )
    assert contents(tmp_path) == before
    repaired = xaidiff.Explainer(classifier=toy.classifier, prior=faces.prior)
    repaired.classifier.header = {"repaired": True}
    repaired.save(repaired.save(tmp_path / "r"))
    with pytest.raises(InputError, match=r"classifier\.safetensors, which may be the only copy"):
        faces.save(tmp_path / "r")


@pytest.mark.parametrize("command", ["explain", "save", "train", "audit", "evaluate", "reproduce"])
def test_a_folder_has_one_writer(cli, commands, tmp_path, command):
    with output.lock_folder(tmp_path / "out"), ThreadPoolExecutor() as other:
        printed = other.submit(cli, *commands[command], tmp_path / "out", status=2).result()
    assert "Another command is writing" in printed and not contents(tmp_path)


def test_a_bundle_opens_after_a_save_over_it_was_killed(digits, tmp_path, monkeypatch):
    def move(source, target, real=os.replace):
        real(source, target)
        if not (tmp_path / "bundle.json").exists():
            raise KeyboardInterrupt

    before = contents(digits.save(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", move)
        patch.setattr(output, "_clear_staging", lambda folder: None)
        digits.save(tmp_path)
    assert xaidiff.load(tmp_path).labels == digits.labels and contents(tmp_path) == before


def test_a_bundles_other_examples_stay_and_do_not_stop_a_save(digits, tmp_path):
    (digits.save(tmp_path) / "examples" / "4.png").write_text("mine")
    assert (digits.save(tmp_path) / "examples" / "4.png").read_text() == "mine"
    assert len(list((tmp_path / "examples").iterdir())) == 10


@pytest.fixture
def two_results(toy):
    everywhere = np.ones((16, 16), bool)
    return (
        toy.explain(grey(), target="top", steps=2, ablations=True, mask=everywhere),
        toy.explain(grey(90), target="bottom", steps=2),
    )


def test_nothing_of_an_earlier_result_stays(two_results, tmp_path):
    old, new = two_results
    old.save(tmp_path / "r")
    assert contents(new.save(tmp_path / "r")) == contents(new.save(tmp_path / "fresh"))


@pytest.mark.parametrize("killed", [False, True], ids=["a full disk", "a killed process"])
def test_a_save_that_stops_at_any_point_leaves_the_old_result(
    two_results, tmp_path, monkeypatch, killed
):
    old, new = two_results
    before, drawn = contents(old.save(tmp_path)), result_files(new)
    monkeypatch.setattr("xaidiff.viz.result_folder.result_files", lambda result: drawn)
    for allowed in itertools.count():
        moves = itertools.count()

        def move(source, target, real=os.replace, moves=moves, allowed=allowed):
            if next(moves) == allowed:
                raise OSError(28, "No space left on device")
            real(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", move)
            if killed:
                patch.setattr(output, "_clear_staging", lambda folder: None)
            try:
                new.save(tmp_path)
                break
            except InputError as error:
                assert "No space left" in str(error)
        assert Result.load(tmp_path) == old
        assert killed or contents(tmp_path) == before
    assert allowed > 15 and Result.load(tmp_path) == new


@pytest.mark.parametrize("plan", ["with checksums", "without"])
@pytest.mark.parametrize("last_move", ["old/original.png", "figure.png"])
def test_a_file_put_there_after_a_killed_save_is_kept(
    two_results, tmp_path, monkeypatch, last_move, plan
):
    def move(source, target, real=os.replace):
        real(source, target)
        if target in (tmp_path / last_move, tmp_path / ".xaidiff-saving" / last_move):
            raise KeyboardInterrupt

    old, new = two_results
    old.save(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", move)
        patch.setattr(output, "_clear_staging", lambda folder: None)
        new.save(tmp_path)
    if plan == "without":  # as release 0.5.0 left it
        record = json.loads((path := tmp_path / ".xaidiff-saving/plan.json").read_text())
        path.write_text(json.dumps(record | {"new": list(record["new"])}))
    (mine := tmp_path / "figure.png").write_text("mine")
    os.utime(mine, (time.time() + 60,) * 2)
    with pytest.raises(InputError, match=r"figure\.png has been put there since"):
        Result.load(tmp_path)
    assert mine.rename(tmp_path / "mine.png").read_text() == "mine" and Result.load(tmp_path) == old


@pytest.mark.parametrize("name", ["reasons.json", "reasons/notes.txt"])
def test_an_old_audits_folder_keeps_a_users_file_of_a_newer_name(cli, commands, tmp_path, name):
    audit = shutil.copytree(ROOT / "tests/files/0.3.0/audit", tmp_path / "audit")
    (mine := audit / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    assert name.split("/")[0] in cli(*commands["audit"], audit, status=2)
    assert mine.read_text() == "mine"


def test_a_strangers_plan_removes_no_folder_outside(two_results, tmp_path):
    two_results[0].save(result := tmp_path / "result")
    (result / ".xaidiff-saving").mkdir()
    plan = {"old": [], "new": {"../empty/file.png": "0"}}
    (result / ".xaidiff-saving/plan.json").write_text(json.dumps(plan))
    (tmp_path / "empty").mkdir()
    assert Result.load(result) == two_results[0]
    assert (tmp_path / "empty").is_dir()


def test_a_name_that_is_too_long_gets_one_line(cli, commands, two_results, tmp_path):
    long = tmp_path / (300 * "x")
    assert "too long" in cli(*commands["explain"], long, status=2)
    assert "too long" in cli("audit", long, "--model=digits", "--out", tmp_path / "a", status=2)
    with pytest.raises(InputError, match="too long"):
        two_results[0].save(long)
