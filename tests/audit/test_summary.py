"""An audit's first page and `summary.json`: accuracy, mistakes, groups and limits."""

import csv
import json
import shutil
import weakref
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from known import FILES, grey, halves
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.auditing.sample import SampleConfig

# For each sex and true class, the number of right and of wrong answers.
BIASED = {
    ("F", "dark"): (12, 18),
    ("F", "light"): (18, 2),
    ("M", "dark"): (39, 1),
    ("M", "light"): (9, 1),
}


class Level(nn.Module):
    """Gives the class whose grey level is nearest."""

    def __init__(self, levels):
        super().__init__()
        self.register_buffer("levels", torch.tensor(levels) / 255)

    def forward(self, x):
        return -40 * (x.mean((1, 2, 3))[:, None] - self.levels).abs()


def explainer_of(labels=("dark", "light"), levels=(60, 190)):
    return xaidiff.Explainer(classifier=xaidiff.Classifier(Level(levels), labels=labels, size=16))


@pytest.fixture(autouse=True)
def no_reasons(monkeypatch):
    """The searches for reasons and for faces have their own tests, and would take most time."""
    monkeypatch.setattr("xaidiff.auditing.audit.ReasonSearch.testable_answers", lambda *_: [])
    monkeypatch.setattr("xaidiff.auditing.audit.measure_face_effects", lambda *_: None)


@pytest.fixture
def photos(tmp_path):
    """Class folders of 100 images, and labels.csv beside them. Later mistakes are less sure."""
    rows = ["file,label,sex,site"]
    for (sex, label), (right, wrong) in BIASED.items():
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        for number in range(right + wrong):
            is_wrong = number < wrong
            looks_dark = (label == "dark") != is_wrong
            name = f"{label}/{sex}{number}.png"
            grey(100 + number // 2 if looks_dark else 180 - number).save(tmp_path / "photos" / name)
            rows.append(f"{name},{label},{sex},{'ab'[number % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "photos"


def read_summary(out):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((out / "summary.json").read_text(), parse_constant=refuse)


def read_table(out):
    with (out / "results.csv").open(newline="", encoding="utf-8") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def run(folder, explainer=None, **options):
    out = folder.parent / "out"
    xaidiff.audit(explainer or explainer_of(), folder, out=out, check=False, **options)
    return read_summary(out)


@pytest.fixture
def command(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.cli.audit._open_explainer_for_audit", lambda _: explainer_of())

    def audit(*options, status=0):
        line = ("audit", photos, "--no-check", "--out", tmp_path / "out", *options)
        return cli(*line, status=status)

    return audit


def test_the_figures_are_those_of_the_folder(photos, tmp_path):
    summary = run(photos, labels=tmp_path / "labels.csv", groups=["sex", "site"])
    assert (summary["format"], summary["images"], summary["accuracy"]) == (1, 100, 0.78)
    assert summary["accuracy_interval"] == pytest.approx([0.689, 0.850], abs=0.001)
    assert summary["confusion"] == {
        "dark": {"dark": 51, "light": 19},
        "light": {"dark": 3, "light": 27},
    }
    assert summary["classes"]["dark"]["accuracy"] == 51 / 70
    assert summary["balanced_accuracy"] == pytest.approx((51 / 70 + 0.9) / 2)
    figures = ("images", "error_rate", "false_positive_rate", "false_negative_rate")
    assert [summary["groups"]["sex"]["F"][name] for name in figures] == [50, 0.4, 0.6, 0.1]
    assert [summary["groups"]["sex"]["M"][name] for name in figures] == [50, 0.04, 0.025, 0.1]
    assert {(gap["column"], gap["value"], gap["true_label"]) for gap in summary["gaps"]} == {
        ("sex", "F", None),
        ("sex", "F", "dark"),
    }
    assert len(summary["summary"]) == 4
    assert "40% of the images with sex = F against 4% with sex = M" in summary["summary"][2]
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert all(sentence in report for sentence in summary["summary"])
    row = read_table(tmp_path / "out")["dark/F0.png"]
    assert (row["prediction"], row["true_label"]) == ("light", "dark")


def test_the_most_confident_mistakes_come_first(photos):
    mistakes = run(photos)["mistakes"]
    assert {mistake["file"] for mistake in mistakes[:2]} == {"dark/F0.png", "dark/M0.png"}
    assert [mistake["file"] for mistake in mistakes[2:]] == [f"dark/F{n}.png" for n in range(1, 11)]
    assert mistakes[0]["probability"] > mistakes[-1]["probability"] > 0.5


def test_every_image_is_read_once_and_few_are_held(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.auditing.sample.SAMPLE", SampleConfig(max_images=32))
    reads, images, held = Counter(), [], []
    frame = xaidiff.Explainer.frame

    def counting(self, path, align=None):
        framed = frame(self, path, align)
        reads[path] += 1
        images.append(weakref.ref(framed.image))
        held.append(sum(image() is not None for image in images))
        return framed

    monkeypatch.setattr(xaidiff.Explainer, "frame", counting)
    assert run(photos)["images"] == len(read_table(tmp_path / "out")) == len(reads) == 100
    assert set(reads.values()) == {1}
    assert max(held) <= 2 * 16 + 12  # two batches, and the mistakes


def test_an_image_with_a_counterfactual_is_framed_once(toy, tmp_path):
    (tmp_path / "photos").mkdir()
    for level in (100, 200):
        grey(level).save(tmp_path / "photos" / f"{level}.png")
    with mock.patch.object(toy, "frame", wraps=toy.frame) as frame:
        summary = run(tmp_path / "photos", toy, target="top", rated=0)
    assert summary["files"] == {"flipped": 1, "already_target": 1}
    assert (summary["classes"]["top: yes"]["predictions"], frame.call_count) == (1, 2)


def test_a_table_of_groups_alone_goes_with_class_folders(photos, tmp_path):
    rows = ["file,Male,note,age"]
    for index, path in enumerate(sorted(photos.glob("*/*.png"))):
        male = "" if path.name == "M1.png" else 1 if path.name[0] == "M" else -1
        rows.append(f"{path.relative_to(photos)},{male},x{index},{index % 7}")
    (tmp_path / "groups.csv").write_text("\n".join(rows))
    summary = run(photos, labels=tmp_path / "groups.csv", groups="male")
    assert summary["accuracy"] == 0.78
    assert {value: group["images"] for value, group in summary["groups"]["Male"].items()} == {
        "-1": 50,
        "1": 48,
    }
    assert summary["unused_columns"] == ["note", "age"]
    assert "The groups by Male leave out 2 images with no value there." in summary["notes"]


def test_unused_columns_are_named(command, tmp_path):
    printed = command("--labels", tmp_path / "labels.csv")
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    for text in (printed, report):
        assert "Unused columns of the label table: sex, site." in text
        assert "The model is right for 78% of 100 images" in text


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--min-accuracy=0.78", "--max-gap=0.575"], 0, "--max-gap is met"),
        (["--min-accuracy=0.781"], 1, "--min-accuracy is NOT MET. The accuracy is 78%"),
        (["--max-gap=0.57"], 1, "--max-gap is NOT MET. The largest gap is 57.5 points"),
    ],
)
def test_a_limit_sets_the_status_after_the_files_are_written(
    command, tmp_path, options, status, words
):
    assert words in command(
        "--labels", tmp_path / "labels.csv", "--groups=sex", *options, status=status
    )
    assert all(check["met"] for check in read_summary(tmp_path / "out")["limits"]) == (status == 0)
    assert ("Limit not met" in (tmp_path / "out" / "report.html").read_text("utf-8")) == bool(
        status
    )


def test_python_raises_for_a_limit_that_is_not_met(photos, tmp_path):
    with pytest.raises(xaidiff.LimitError, match=r"min_accuracy is not met\. The accuracy is 78%"):
        run(photos, min_accuracy=0.9)
    assert read_summary(tmp_path / "out")["limits"][0]["measured"] == 0.78


@pytest.mark.parametrize(
    ("subfolder", "options", "cause"),
    [
        ("dark", {"min_accuracy": 0.5}, "needs true labels"),
        ("", {"max_gap": 0.1}, "Name the label table's column"),
        ("", {"groups": "sex"}, "name a CSV table"),
        ("", {"groups": "sx", "labels": True}, "no column 'sx'.* it has: label, sex, site"),
        ("", {"groups": "label", "labels": True, "max_gap": 0.1}, "cannot be checked"),
        ("", {"groups": "sex", "labels": True, "max_gap": 0.1, "count": 8}, "cannot be checked"),
        ("", {"groups": [1]}, "a column's name"),
        ("", {"min_accuracy": 80}, "from 0 to 1"),
        ("", {"min_accuracy": float("nan")}, "from 0 to 1"),
    ],
)
def test_what_cannot_be_checked_is_refused_before_any_work(
    photos, tmp_path, subfolder, options, cause
):
    if "labels" in options:
        options = options | {"labels": tmp_path / "labels.csv"}
    with pytest.raises(xaidiff.InputError, match=cause):
        xaidiff.audit(explainer_of(), photos / subfolder, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_limit_is_not_met_if_no_labelled_image_can_be_read(photos, tmp_path):
    (photos / "broken.png").write_text("no picture")
    (tmp_path / "one.csv").write_text("file,label\nbroken.png,dark\n")
    with pytest.raises(xaidiff.LimitError, match="cannot be checked"):
        run(photos, labels=tmp_path / "one.csv", groups="label", min_accuracy=0)


def test_without_true_labels_the_answers_are_counted(photos, tmp_path):
    summary = run(photos / "light")
    assert summary["accuracy"] is None and summary["confusion"] == {}
    assert (
        summary["summary"][0]
        == "On 30 images, the model answers “light” for 90% and “dark” for 10%."
    )
    assert len(summary["summary"]) == 3
    assert read_table(photos / "out")["F0.png"]["true_label"] == ""


def test_yes_no_labels_that_are_partly_known(tmp_path):
    (tmp_path / "photos").mkdir()
    rows = ["file,Top,Male,Young"]
    for number in range(24):
        grey(200 if number < 12 else 50).save(tmp_path / "photos" / f"{number}.png")
        rows.append(f"{number}.png,{1 if number < 8 else -1},{(-1) ** number},1")
    (tmp_path / "labels.csv").write_text("\n".join(rows[:21]))
    classifier = xaidiff.Classifier(halves(), labels=["top", "bottom"], multilabel=True, size=16)
    explainer = xaidiff.Explainer(classifier=classifier)
    summary = run(tmp_path / "photos", explainer, labels=tmp_path / "labels.csv", groups="Male")
    assert (summary["images"], summary["labelled_images"], summary["accuracy"]) == (24, 20, 0.8)
    assert summary["confusion"] == {
        "top: no": {"top: no": 8, "top: yes": 4},
        "top: yes": {"top: yes": 8},
    }
    assert summary["classes"]["bottom: yes"]["accuracy"] is None
    assert summary["groups"]["Male"]["1"]["false_positive_rate"] == 2 / 6
    assert (summary["gaps"], summary["unused_columns"]) == ([], ["Young"])
    row = read_table(tmp_path / "out")["9.png"]
    assert (row["prediction"], row["true_label"]) == ("top: yes, bottom: yes", "top: no")


def test_many_classes_give_a_small_matrix_and_names_stay_text(tmp_path):
    labels = [f"<c{number}>" for number in range(100)]
    (tmp_path / "photos").mkdir()
    rows = ["file,label,<site>"]
    for number, label in enumerate(labels):
        looks_like = number + 1 if number % 4 == 0 else number
        Image.fromarray(np.full((16, 16, 3), 2 * looks_like, np.uint8)).save(
            tmp_path / "photos" / f"{number}.png"
        )
        rows.append(f"{number}.png,{label},<s{number % 4}>")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    explainer = explainer_of(labels, range(0, 200, 2))
    summary = run(tmp_path / "photos", explainer, labels=tmp_path / "labels.csv", groups="<site>")
    assert summary["accuracy"] == 0.75 and summary["confusion"]["<c96>"] == {"<c97>": 1}
    assert summary["groups"]["<site>"]["<s0>"]["false_negative_rate"] == 1
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert report.count('<th scope="row"') == 10
    assert "&lt;c96&gt;" in report and "<c96>" not in report
    assert "<s0>" not in report and "<site>" not in report


def test_a_users_summary_file_is_never_replaced(photos, tmp_path):
    run(photos)
    assert run(photos, count=10)["images"] == 10  # its own file is replaced
    own = '{"format": 1, "accuracy": 0.5}'
    (tmp_path / "out" / "summary.json").write_text(own)
    with pytest.raises(xaidiff.InputError, match=r"would overwrite .*summary\.json"):
        run(photos)
    assert (tmp_path / "out" / "summary.json").read_text() == own


def test_an_audit_of_format_1_gains_a_summary(cli, tmp_path):
    stored = shutil.copytree(FILES / "format-1", tmp_path / "stored")
    options = ("--model", stored / "trained", "--target=light", "--steps=8")
    cli("audit", stored / "images", *options, "--out", stored / "audit")
    rows = [row for row in read_table(stored / "audit").values() if row["status"] != "error"]
    assert read_summary(stored / "audit")["images"] == len(rows) > 0
    for row in rows:
        assert (row["prediction"] == "light") == (row["status"] == "already_target")
