"""The commands `evaluate`, `reproduce` and `bench`, on small stand-in data sets."""

import json
from dataclasses import replace

import torch
from known import gaussian_prior, halves, wide_photo
from stand_ins import write_celeba, write_mnist

import xaidiff
from xaidiff.config import Settings
from xaidiff.data.sources import DataLocation
from xaidiff.evaluation import bench
from xaidiff.evaluation.claims import check_claims
from xaidiff.evaluation.memorisation import memorisation
from xaidiff.evaluation.paper_tables import EXPERIMENTS
from xaidiff.evaluation.tasks import EvaluationTask, TaskOptions, TaskRunner, all_tasks
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import from_uint8


def test_there_are_seven_face_tasks_and_ninety_digit_pairs():
    assert (len(all_tasks("abc", True)), len(all_tasks("0123456789", False))) == (7, 90)


def test_evaluate_scores_and_draws_a_task(cli, tmp_path):
    data, out = write_celeba(tmp_path / "celeba"), tmp_path / "out"
    cli(
        "evaluate",
        data,
        "--target=eyeglasses=yes",
        "--count=2",
        "--no-dinov2",
        "--lam",
        0,
        0.3,
        "--out",
        out,
    )
    none, default = json.loads((out / "scores.json").read_text())["tasks"]
    assert (none["images"], none["flipped"], none["judge_agrees"], none["closeness"]) == (
        2,
        0,
        0,
        0,
    )
    assert (default["flipped"], default["judge_agrees"], default["adversarial_genuine"]) == (
        1,
        1,
        0,
    )
    assert load_image(out / default["sheet"]).width > 6 * 128


def test_reproduce_reports_and_resumes(cli, tmp_path):
    data = ["--mnist", write_mnist(tmp_path / "mnist")]
    line = ["reproduce", *data, "--only=digits", "--quick", "--out", tmp_path / "out"]
    printed = cli(*line)
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "out" / "experiments").iterdir()}
    assert cli(*line) == printed
    assert len(files) == 4 and all(path.stat().st_mtime_ns == at for path, at in files.items())
    report = (tmp_path / "out" / "report.html").read_text()
    assert "96.4 (12.6)" in report and "Quick mode" in report and report.count("<img") == 2
    assert "--mnist FOLDER" in cli(
        "reproduce", "--only=digits", "--out", tmp_path / "out", status=2
    )


def test_each_published_row_has_a_cell_for_each_column():
    for experiment in EXPERIMENTS:
        assert {len(row) for row in experiment.published.values()} <= {len(experiment.kinds)}


def test_a_claim_that_fails_is_reported_as_failing():
    def one(valid, closeness, fidelity=3.0, apart=0.0):
        return [
            {
                "valid": valid,
                "closeness": closeness,
                "fidelity": fidelity,
                "closeness_to_counterfactual": apart,
            }
        ]

    good = {
        "counterfactual": one(True, 5),
        "affirmative": one(True, 5, apart=2),
        "adversarial": one(True, 1, fidelity=4),
        "without_closeness": one(True, 60),
        "without_validity": one(False, 4),
    }
    bad = {
        "counterfactual": one(False, 5),
        "affirmative": one(False, 2, apart=5),
        "adversarial": one(True, 6, fidelity=2),
        "without_closeness": one(True, 6),
        "without_validity": one(True, 4),
    }
    assert [claim.holds for claim in check_claims(good)] == [True] * 7
    assert [claim.holds for claim in check_claims(bad)] == [False] * 7


def test_a_copied_training_image_stands_out():
    training = torch.randint(256, (40, 3, 8, 8), dtype=torch.uint8)
    scores = memorisation(
        from_uint8(training[:2]).flip(-1), torch.rand(2, 3, 8, 8) * 2 - 1, training
    )
    assert scores["samples_smallest_ratio"] < 0.05 < 0.8 < scores["held_out_smallest_ratio"]


def test_the_benchmark_runs_and_labels_its_baseline(cli, monkeypatch, quick_digits):
    small = replace(bench.BENCH, sweep=(0, 0.3), audit_sizes=(1, 2), published_widths=(32,) * 4)
    monkeypatch.setattr(bench, "BENCH", small)
    printed = cli("bench", "--model", quick_digits, "--repeats=1")
    assert "untrained" in printed and "Ours in fp32, all eleven values" in printed

    def in_this_process(*line):
        return bench._CommandCost(seconds=len(cli(*line)), peak_megabytes=1)

    monkeypatch.setattr(bench, "_time_command", in_this_process)
    assert "Growth" in cli("bench", "--model", quick_digits, "--audit")


def test_a_labelled_folder_starts_from_its_true_class_in_the_classifiers_own_crop(tmp_path):
    photo = wide_photo()
    classifier = xaidiff.Classifier(halves(), labels=["a", "b"], size=16, resize=24)
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior())
    (target,) = explainer.default_target(explainer.frame(photo))
    (source,) = {"a", "b"} - {target}
    for label in "ab":
        (tmp_path / "data" / label).mkdir(parents=True)
        photo.save(tmp_path / "data" / label / "photo.png")

    tasks = [EvaluationTask({target: True}, source), EvaluationTask({source: True}, target)]
    options = TaskOptions(split="all", count=5, on_sheet=1, dinov2=False)
    runner = TaskRunner(explainer, DataLocation(str(tmp_path / "data")), tasks, options)
    # λ = 0 leaves the image as it is.
    first, second = runner.run([Settings({}, lam=0)], tmp_path / "out")
    assert (first["images"], second["images"]) == (1, 0)
    saved = load_image(tmp_path / "out" / first["folder"] / f"edited/{source}__photo.png")
    assert saved.tobytes() == explainer.frame(photo).image.tobytes()
