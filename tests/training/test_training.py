"""`xaidiff train`: each network learns, and a run survives being stopped, resumed or refused."""

import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from known import ROOT, command, grey, in_two_processes, wait_until
from PIL import Image

import xaidiff
from xaidiff.data.dataset import Dataset
from xaidiff.io.files import atomic_write
from xaidiff.models.networks.weights import read_tensors, write_tensors
from xaidiff.training.classifier import measure_accuracy
from xaidiff.training.loop import Schedule
from xaidiff.training.muon import orthogonalise
from xaidiff.training.prior import PriorTask
from xaidiff.training.state import TrainingState

TINY = ("--size", 16, "--widths", 16, 32, "--blocks", 1, 1, "--batch", 8, "--decay", 0)


def header(folder, part="prior"):
    return read_tensors(folder / f"{part}.safetensors")[1]


def test_a_folder_becomes_a_bundle_that_explains(cli, shades, tmp_path):
    out = tmp_path / "bundle"
    cli("train", "prior", shades, "--out", out, "--images", 8, *TINY)
    untrained = header(out)["validation"]["rmse@1"]
    cli("train", "prior", shades, "--out", out, "--images", 800, *TINY)
    assert header(out)["validation"]["rmse@1"] < 0.5 * untrained
    printed = cli(
        "train", "classifier", shades, "--out", out, "--size=16", "--images=800", "--batch=8"
    )
    assert "Test split: It gets 100% of the true labels right" in printed
    found = xaidiff.load(out).explain(grey(70), target="light").counterfactual
    assert found.valid and found.closeness > 20


@pytest.mark.hub
def test_an_enlarger_learns_to_beat_bicubic(cli, tmp_path):
    for seed in range(20):
        blocks = np.random.default_rng(seed).integers(2, size=(4, 4), dtype=np.uint8) * 255
        Image.fromarray(blocks).resize((16, 16), Image.Resampling.NEAREST).save(
            tmp_path / f"{seed}.png"
        )
    cli(
        "train",
        "enlarger",
        tmp_path,
        "--size=16",
        "--batch=4",
        "--images=240",
        "--out",
        tmp_path / "b",
    )
    scores = header(tmp_path / "b", "enlarger")["validation"]
    assert scores["psnr"] > scores["bicubic_psnr"] + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["prior", "--size=20000"], "--size is at most"),
        (["prior", "--batch=100000000"], "A batch of 100,000,000 would take"),
        (["classifier", "--batch=100000000"], "Lower --batch"),
        (["prior", "--widths", 32, 65536, "--blocks", 1, 1], "This network would take"),
        (["prior", "--widths", 32, 32, "--blocks", 1, 10**9], "at most 256 blocks"),
        (["classifier", "--shift=1000000"], "--shift must be under"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(cli, shades, tmp_path, options, cause):
    part, *rest = options
    assert cause in cli("train", part, shades, *rest, "--out", tmp_path / "b", status=2)
    assert not (tmp_path / "b").exists()


def test_too_many_images_are_refused_before_they_are_read(cli, shades, tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.utils.memory.memory_limit", lambda: 10**8)
    printed = cli("train", "prior", shades, "--size=2048", "--out", tmp_path / "b", status=2)
    assert "24 images of 2,048 pixels would take" in printed


def test_centre_makes_errors_in_the_middle_count_more():
    def loss(rows, centre):
        error = torch.zeros(1, 3, 16, 16)
        error[..., rows, 7:9] = 1000
        pixels = torch.full((4, 3, 16, 16), 128, dtype=torch.uint8)
        data = Dataset(pixels, torch.zeros(4, 0), (), multilabel=True, mirror=True)
        task = PriorTask(data, data, centre_weight=centre)
        return task.loss(lambda *_: error, 4, torch.Generator(), torch.device("cpu")).item() ** 2

    middle, top = slice(7, 9), slice(0, 1)
    assert loss(middle, 1) / loss(top, 1) == pytest.approx(2, rel=0.02)
    assert loss(middle, 6) / loss(top, 6) == pytest.approx(12, rel=0.02)


def test_a_resumed_run_equals_an_unbroken_one(cli, shades, tmp_path):
    cli("train", "prior", shades, "--out", tmp_path / "whole", "--images", 96, *TINY)
    for images in (48, 96):
        cli("train", "prior", shades, "--out", tmp_path / "parts", "--images", images, *TINY)
    whole, parts = (
        read_tensors(tmp_path / name / "prior.safetensors")[0] for name in ("whole", "parts")
    )
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_the_checkpoint_alone_is_enough_to_resume(cli, shades, tmp_path):
    out = tmp_path / "bundle"
    cli("train", "prior", shades, "--out", out, "--images", 400, *TINY)
    before = header(out)["validation"]["rmse@1"]
    shutil.rmtree(out / ".training")
    cli("train", "prior", shades, "--out", out, "--images", 408, *TINY)
    assert header(out)["images"] == 408
    assert header(out)["validation"]["rmse@1"] == pytest.approx(before, rel=0.05)


def test_a_dead_block_is_restarted_and_the_rest_is_kept(cli, shades, tmp_path):
    out, dead, alive = tmp_path / "bundle", "body.after.0.first", "body.inner.before.0.first"
    cli("train", "prior", shades, "--out", out, "--images", 80, *TINY)
    shutil.rmtree(out / ".training")
    weights, record = read_tensors(out / "prior.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    weights[f"{dead}.bias"] -= 100
    write_tensors(out / "prior.safetensors", weights, record)
    noisy, sigma = torch.randn(2, 3, 16, 16), torch.ones(2)
    before = xaidiff.load_prior(out).denoiser.denoise(noisy, sigma)
    cli("train", "prior", shades, "--out", out, "--images", 88, "--lr=1e-9", *TINY)
    after = read_tensors(out / "prior.safetensors")[0]
    assert after[f"{dead}.bias"].abs().max() < 0.01 < after[f"{dead}.weight"].abs().max()
    assert torch.equal(after[f"{alive}.weight"], weights[f"{alive}.weight"])
    torch.testing.assert_close(xaidiff.load_prior(out).denoiser.denoise(noisy, sigma), before)


@pytest.mark.parametrize(
    ("stop", "every", "status"), [(signal.SIGKILL, 0.05, -9), (signal.SIGTERM, 0.5, 130)]
)
def test_a_killed_run_resumes(cli, shades, tmp_path, stop, every, status):
    out = tmp_path / "bundle"
    line = command(
        "train", "prior", shades, "--out", out, "--minutes=5", "--save-every", every, *TINY
    )
    with subprocess.Popen(line, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((out / "prior.safetensors").exists)
        finally:
            process.send_signal(stop)
    assert process.returncode == status
    reached = header(out)["images"]
    printed = cli(
        "train", "prior", shades, "--out", out, "--images", reached + 8, "--save-every=1e-9", *TINY
    )
    assert printed.count("images;") == 1  # one step was left
    assert header(out)["images"] == reached + 8


def test_two_processes_share_the_work(shades, tmp_path):
    in_two_processes("train", "prior", shades, "--out", tmp_path / "b", "--images", 64, *TINY)
    assert read_tensors(tmp_path / "b" / ".training" / "prior.safetensors")[1] == {
        "images": 64,
        "steps": 4,
    }
    weights = read_tensors(tmp_path / "b" / "prior.safetensors")[0]
    assert weights["head.weight"].abs().max() > 0  # it starts at 0


def test_other_settings_do_not_overwrite_a_checkpoint(cli, shades, tmp_path):
    out = tmp_path / "bundle"
    cli("train", "prior", shades, "--out", out, "--images", 8, *TINY)
    (out / "bundle.json").write_text('{"format": 1, "prior": "digits"}')
    before = [(out / name).read_bytes() for name in ("prior.safetensors", "bundle.json")]
    assert "another network" in cli("train", "prior", shades, "--out", out, "--size=32", status=2)
    assert [(out / name).read_bytes() for name in ("prior.safetensors", "bundle.json")] == before


def test_a_classifier_needs_labels(cli, shades, tmp_path):
    assert "has no labels" in cli(
        "train", "classifier", shades / "dark", "--out", tmp_path / "b", status=2
    )


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "weights"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_write(path) as scratch:
        scratch.write_text("half")
        raise ZeroDivisionError
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("weights", "old")]


def test_the_rate_warms_up_holds_and_decays():
    schedule = Schedule(images=1000, minutes=1, lr=1, decay=0.2)
    assert (schedule.budget_used(500, 6), schedule.budget_used(100, 45)) == (0.5, 0.75)
    assert [
        schedule.learning_rate(*at) for at in ((9, 0), (500, 0.8), (500, 0.9))
    ] == pytest.approx([0.1, 1, 0.5])


@pytest.mark.parametrize("shape", [(40, 200), (200, 40)])
def test_muon_keeps_directions_and_levels_their_sizes(shape):
    matrix = torch.randn(shape) * torch.logspace(-1, 0, shape[1])
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalise([100 * torch.randn(40, 50), matrix])[1] @ v.T
    assert (core - core.diag().diag()).abs().max() < 0.01
    assert core.diag().min() > 0.6 and core.diag().max() < 1.25


def test_the_classes_are_named_and_splits_are_none(cli, shades, tmp_path):
    options = ["--size=16", "--images=2", "--batch=2", "--out", tmp_path / "bundle"]
    assert "Classes in 24 training images: dark (" in cli("train", "classifier", shades, *options)
    for split in ("train", "Val"):
        shutil.copytree(shades, tmp_path / "data" / split)
    printed = cli("train", "judge", tmp_path / "data", *options)
    assert re.search(r"Classes in 48 training images: dark \(\d+\), light \(\d+\)\.", printed)


def test_a_label_that_is_never_predicted_scores_no_better_than_a_guess():
    targets = torch.stack([torch.arange(100) < 5, torch.zeros(100, dtype=torch.bool)], 1)
    data = Dataset(torch.zeros(100, 1, 4, 4).byte(), targets, ("rare", "absent"), True, True)
    found = measure_accuracy(lambda x: -torch.ones(len(x), 2), data, torch.device("cpu"))
    assert (found.balanced, found.unscored) == (0.5, ("absent",))
    assert "“rare: yes” 0% of 5, “rare: no” 100% of 95" in str(found)


def test_ctrl_c_during_the_last_save_is_not_dropped(cli, shades, tmp_path, monkeypatch):
    def save(state, scores, real=TrainingState.save):
        signal.raise_signal(signal.SIGINT)
        real(state, scores)

    monkeypatch.setattr(TrainingState, "save", save)
    cli("train", "prior", shades, "--out", tmp_path / "b", "--images", 8, *TINY, status=130)
    assert header(tmp_path / "b")["images"] == 8


def test_the_next_write_clears_the_scratch_file_of_a_killed_one(tmp_path):
    killed = atomic_write(tmp_path / "weights")
    killed.__enter__().write_text("half")
    write_tensors(tmp_path / "weights", {}, {})
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]
