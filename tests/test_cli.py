"""The command line: what `explain` and `predict` write and print, errors, and the help texts."""

import json
import os
import subprocess
import sys

import pytest
import torch
from known import PORTRAITS, ROOT, command, grey

import xaidiff

FOUR = ROOT / "assets" / "digits" / "4.png"
WRITTEN = {
    *(
        f"{kind}{size}.png"
        for kind in ("original", "counterfactual", "affirmative", "adversarial")
        for size in ("", "_enlarged")
    ),
    "evidence.safetensors",
    "figure.png",
    "result.json",
}


def test_explain_writes_the_contracts_files(cli, tmp_path):
    printed = cli(
        "explain",
        FOUR,
        "--model",
        "digits",
        "--target",
        "9",
        "--lam",
        0.5,
        "--seed",
        2,
        "--out",
        tmp_path,
    )
    record = json.loads((tmp_path / "result.json").read_text())
    assert {path.name for path in tmp_path.iterdir()} == WRITTEN
    assert (
        record["settings"]["target"],
        record["settings"]["lam"],
        record["settings"]["seed"],
    ) == ({"9": True}, 0.5, 2)
    assert f"{record['counterfactual']['closeness']:.1f}" in printed


def test_generations_and_ablations(cli, tmp_path):
    cli(
        "explain",
        FOUR,
        "--model=digits",
        "--target=9",
        "--generations=2",
        "--ablations",
        "--out",
        tmp_path,
    )
    first, second = (
        (tmp_path / f"seed-{n}" / "without_closeness.png").read_bytes() for n in (0, 1)
    )
    assert first != second


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jpg", "--target=smiling=no"], "missing.jpg does not exist"),
        ([ROOT / "LICENSE", "--target=smiling=no"], "LICENSE is not an image"),
        ([PORTRAITS[0], "--target=hat=yes"], "Unknown label 'hat'"),
        ([PORTRAITS[0], "--target=eyeglasses=no"], "already meets the target"),
        ([PORTRAITS[0], "--target=smiling=no", "--lam=2"], "from 0 to 1"),
        ([PORTRAITS[0], "--target=smiling=no", "--lam=much"], "--lam"),
        ([PORTRAITS[0], "--target=smiling=no", "--model=cats"], "Unknown model 'cats'"),
        ([PORTRAITS[0], "--target=smiling=no", "--device=abacus"], "Device 'abacus'"),
        (
            [PORTRAITS[0], "--target=smiling=no", "--classifier=nowhere:build"],
            "nowhere:build failed",
        ),
        ([FOUR, "--model=digits", "--target=9", "--generations=10000000000"], "fit in memory"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, tmp_path, arguments, cause):
    assert cause in cli("explain", *arguments, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_a_file_in_place_of_the_folder_is_kept(cli, tmp_path):
    (tmp_path / "out").write_text("mine")
    assert "is a file" in cli("explain", FOUR, "--target=9", "--out", tmp_path / "out", status=2)
    assert (tmp_path / "out").read_text() == "mine"


def test_the_real_process_prints_one_line_and_exits_with_2(tmp_path):
    line = command("explain", "missing.jpg", "--target=smiling=no", "--out", tmp_path)
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "xaidiff: error: missing.jpg does not exist.\n")


def test_the_quick_exit_loses_nothing_and_explain_imports_no_large_library(tmp_path):
    """The program skips Python's teardown, but not the exit handlers or the buffered output."""
    script = """
import atexit, sys
import xaidiff.__main__, xaidiff.cli

def main(run=xaidiff.cli.main):
    large = {"bs4", "diffusers", "matplotlib", "pandas", "scipy", "sklearn", "torchvision"}
    atexit.register(lambda: print("imported:", sorted(large & set(sys.modules))))
    return run() + 7

xaidiff.cli.main = main
xaidiff.__main__.run()
"""
    line = [sys.executable, "-c", script, "explain", PORTRAITS[0], "--out", tmp_path]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert done.stdout.splitlines()[-2:] == [f"Saved to {tmp_path}", "imported: []"]


@pytest.mark.parametrize(
    "name",
    [
        "explain",
        "predict",
        "assess",
        "app",
        "site",
        "gallery",
        "deploy",
        "train",
        "fit",
        "check",
        "audit",
        "repair",
        "evaluate",
        "reproduce",
        "bench",
    ],
)
def test_help_has_an_example_that_parses(capsys, name):
    from xaidiff.cli import build_parser

    with pytest.raises(SystemExit):
        build_parser().parse_args([name, "--help"])
    example = capsys.readouterr().out.split("example:")[1].split()
    assert callable(build_parser().parse_args(example[1:]).run)


def test_the_photo_is_never_overwritten(cli, tmp_path):
    photo = tmp_path / "original.png"
    photo.write_bytes(PORTRAITS[0].read_bytes())
    assert "would overwrite" in cli("explain", photo, "--target=blond", "--out", tmp_path, status=2)
    assert photo.read_bytes() == PORTRAITS[0].read_bytes()


def test_running_out_of_memory_gets_one_line(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.explainer.Explainer.explain_framed", lambda *_: torch.empty(2**50))
    printed = cli("explain", FOUR, "--model=digits", "--target=9", "--out", tmp_path, status=2)
    assert "Out of memory" in printed


def test_only_aligned_faces_get_a_prior_unasked(cli, tmp_path, monkeypatch):
    (tmp_path / "any_model.py").write_text(
        "import xaidiff, known\n"
        "def build():\n"
        "    return xaidiff.Classifier(known.halves(), labels=['a', 'b'], size=16)\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    model = "--classifier", f"{tmp_path}/any_model.py:build"
    assert "xaidiff fit" in cli("explain", PORTRAITS[0], *model, "--out", tmp_path / "o", status=2)
    for flags, expected in (((), ("resize", 16)), (("--align",), ("face", 64))):
        cli("check", *model, *flags, "--save", folder := tmp_path / expected[0])
        bundle = xaidiff.load(folder).bundle
        assert (bundle.framing, bundle.denoiser.size) == expected


def test_predict_prints_the_top_answers_and_goes_on_after_a_bad_file(cli, digits):
    four = ROOT / "assets" / "digits" / "4.png"
    first, second = sorted((says := digits.predict(four)), key=says.get, reverse=True)[:2]
    line = f"{four}: {first} {says[first]:.1%}, {second} {says[second]:.1%}\n"
    assert cli("predict", four, four, "--model=digits", "--top=2") == 2 * line
    assert line in cli("predict", "gone.png", four, "--model=digits", "--top=2", status=2)


def test_with_no_target_the_runner_up_is_explained(cli, digits, toy, tmp_path):
    four = ROOT / "assets" / "digits" / "4.png"
    second = sorted((says := digits.predict(four)), key=says.get)[-2]
    printed = cli("explain", four, "--model=digits", "--steps=2", "--out", tmp_path)
    assert "The model says: 4 " in printed and f"Target: {second} " in printed
    photo = grey(20)
    photo.paste((140, 140, 140), (0, 8, 16, 16))
    assert toy.explain(photo, steps=2).settings.target == {"bottom": False}
