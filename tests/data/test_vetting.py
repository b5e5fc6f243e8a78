"""Tests of the check that a classifier's class order, channels and normalisation are right."""

import re
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.auditing.check import check
from xaidiff.data.hypotheses import LabelledSample
from xaidiff.data.listing import list_images
from xaidiff.data.vetting import vet

COLOURS = {"red": (180, 90, 70), "green": (80, 170, 90), "blue": (70, 90, 180)}
COLOURS |= {"grey": (120, 120, 120), "yellow": (190, 190, 60)}


def write_folder(folder, labels):
    rng = np.random.default_rng(0)
    for label in labels:
        (folder / label).mkdir(parents=True)
        for index in range(16):
            values = rng.normal(COLOURS[label], 8, (8, 8, 3)).astype(np.uint8)
            Image.fromarray(values).save(folder / label / f"{index}.png")
    return folder


def nearest_colour(labels, bgr=False, mean=0.0, std=1.0):
    centres = (torch.tensor([COLOURS[label] for label in labels]) / 255 - mean) / std
    centres, layer = centres.flip(1) if bgr else centres, nn.Linear(3, len(labels))
    layer.weight.data, layer.bias.data = 2 * centres, -centres.square().sum(1)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer).eval()


def run(folder, module, labels, **options):
    classifier = xaidiff.Classifier(module, labels=labels, size=8, **options)
    return vet(classifier, folder, list_images(folder))


@pytest.mark.parametrize(
    ("count", "owner", "order", "remedy"),
    [
        (2, {}, [1, 0], "100% with --classes red,green.*The order of the classes"),
        (3, {}, [1, 2, 0], "--classes red,green,blue"),
        (5, {}, [3, 0, 4, 1, 2], "--classes red,green,blue,grey,yellow"),
        (5, {"bgr": True}, range(5), "100% with --bgr.*The order of the channels"),
        (5, {"std": 1 / 255}, range(5), "--std 1/255.*The normalisation"),
        (5, {"mean": 0.5, "std": 0.5}, range(5), "--mean 0.5 --std 0.5"),
    ],
)
def test_the_reading_that_explains_a_poor_accuracy_is_named(tmp_path, count, owner, order, remedy):
    labels = list(COLOURS)[:count]
    folder, module = write_folder(tmp_path, labels), nearest_colour(labels, **owner)
    with pytest.raises(xaidiff.InputError, match=remedy):
        run(folder, module, [labels[index] for index in order])
    assert len(run(folder, module, labels, **owner).signs) == 16 * count


def test_a_model_that_is_merely_poor_passes_with_its_accuracy(tmp_path, capsys):
    labels = ["red", "green"]
    folder = write_folder(tmp_path, labels)
    for label, other in (labels, labels[::-1]):
        for index in range(6):
            (folder / label / f"{index}.png").rename(folder / other / f"moved{index}.png")
    run(folder, nearest_colour(labels), labels)
    printed = capsys.readouterr().err
    assert "Two passes agree" in printed and "62% of the true labels right, on 32" in printed


def test_fit_stops_before_it_writes_anything(cli, tmp_path):
    folder, model = write_folder(tmp_path / "photos", ["red", "green"]), tmp_path / "m.pt2"
    program = torch.export.export(nearest_colour(["red", "green"]), (torch.zeros(1, 3, 8, 8),))
    torch.export.save(program, model)
    swapped = xaidiff.Classifier.from_file(model, labels=["green", "red"])
    with pytest.raises(xaidiff.InputError, match="gets 0% of the true labels right"):
        xaidiff.Explainer(classifier=swapped).fit(folder)
    options = folder, "--classifier", model, "--classes=green,red"
    fit_says = cli("fit", *options, "--out", tmp_path / "b", status=2)
    check_says = cli("check", *options, "--save", tmp_path / "b", status=1)
    assert "--classes red,green" in fit_says and "--classes red,green" in check_says
    assert "--no-check" in fit_says and "--no-check" not in check_says  # which does not take it
    assert not (tmp_path / "b").exists()


def checked(folder, module, labels, **options):
    """The status and the text of each of `check`'s findings, by its name."""
    explainer = xaidiff.Explainer(
        classifier=xaidiff.Classifier(module, labels=labels, size=8, **options)
    )
    findings = check(explainer, folder, list_images(folder))
    return {each.name: f"{each.status} {each.detail}" for each in findings}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (["red", "green", "blue"], "ok It gets 100% .* “red” 100% of 16"),
        (["red", "green", "yellow"], "FAIL It gets 67% .* “blue” 0% of 16"),
        (["yellow", "yellow", "yellow"], "FAIL It gets 33%"),
    ],
)
def test_check_calls_only_a_good_accuracy_ok(tmp_path, model, expected):
    labels = ["red", "green", "blue"]
    found = checked(write_folder(tmp_path, labels), nearest_colour(model), labels)
    assert re.match(expected, found["accuracy"])


def test_check_does_not_count_absent_labels_as_right(tmp_path):
    labels, module = ["red", "green", *"abcdefgh"], nearest_colour(10 * ["red"])
    module[2].bias.data -= 99  # it says no to everything
    folder = write_folder(tmp_path, labels[:2])
    rows = [
        f"{name},{int('red' in name)},{int('green' in name)}{8 * ',0'}"
        for name in list_images(folder)
    ]
    (table := tmp_path / "t.csv").write_text("\n".join([",".join(["file", *labels]), *rows]))
    classifier = xaidiff.Classifier(module, labels=labels, size=8, multilabel=True)
    findings = check(xaidiff.Explainer(classifier=classifier), folder, list_images(folder), table)
    (found,) = (each for each in findings if each.name == "accuracy")
    assert not found.passed and re.match("It gets 50% .* Not scored.*: a, b, c", found.detail)


def test_check_fails_class_names_that_match_no_folder(tmp_path):
    found = checked(
        write_folder(tmp_path, ["red", "green"]), nearest_colour(["red", "green"]), ["a", "b"]
    )
    assert re.match("FAIL .*green, red, and the model's labels are a, b", found["accuracy"])
    assert found["normalisation"].startswith("note Assumed --mean 0 --std 1.")


def light_or_dark(folder, dark_levels):
    """A model that says "light" above grey level 68, or above 161 if it is fed -1 to 1."""
    for label, levels in (("dark", dark_levels), ("light", range(170, 256))):
        (folder / label).mkdir()
        for index, level in enumerate(levels):
            Image.new("RGB", (8, 8), (level,) * 3).save(folder / label / f"{index}.png")
    layer = nn.Linear(3, 2)
    layer.weight.data = torch.tensor([[0.0] * 3, [4.0] * 3])
    layer.bias.data = torch.tensor([0, -3.2])
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer), ["dark", "light"]


def test_a_wrong_normalisation_is_caught_though_the_accuracy_is_high(tmp_path):
    model = light_or_dark(tmp_path, range(78))
    wrong = checked(tmp_path, *model)
    assert re.match(r"FAIL .* gets 94% .* 100% with --mean 0.5 --std 0.5", wrong["options"])
    with pytest.raises(xaidiff.InputError, match=r"--mean 0\.5 --std 0\.5"):
        run(tmp_path, *model)  # its first 48 images leave it in doubt
    right = checked(tmp_path, *model, mean=0.5, std=0.5)
    assert "options" not in right and "Assumed --mean 0.5 --std 0.5," in right["normalisation"]


def test_one_mistake_that_another_normalisation_mends_stops_nothing(tmp_path):
    found = checked(tmp_path, *light_or_dark(tmp_path, [*range(60), 70]))
    assert "options" not in found and found["normalisation"].startswith("warn Assumed --mean 0 ")


def test_the_advice_can_be_pasted_whatever_the_classes_are_called(cli, tmp_path):
    folder, names = (
        write_folder(tmp_path / "photos", ["red", "green"]),
        ["-red, or so", "it's green"],
    )
    for old, new in zip(("red", "green"), names, strict=True):
        (folder / old).rename(folder / new)
    program = torch.export.export(nearest_colour(["red", "green"]), (torch.zeros(1, 3, 8, 8),))
    torch.export.save(program, model := tmp_path / "m.pt2")
    command = "check", folder, "--classifier", model
    printed = cli(*command, '--classes=it\'s green, "-red, or so"', status=1)
    advice = shlex.split(re.search(r"100% with (.*?)\. The order", printed)[1])
    assert "“-red, or so” 100%" in cli(*command, *advice)


def test_a_halved_log_loss_is_enough_unless_the_answers_are_merely_more_confident():
    """The assumed input leaves a tenth of the images in doubt, and two of them wrong."""
    classifier = xaidiff.Classifier(nearest_colour(["red", "green"]), labels=["a", "b"], size=8)
    truth = torch.tensor(100 * [[1.0, -1], [-1, 1]])
    sample, sureness = (
        LabelledSample(classifier, torch.zeros(0), truth),
        torch.full((200, 1), 4.0),
    )
    sureness[:20], sureness[:2] = 1, -1
    assumed = sample.evaluate("", "", sureness * truth)
    assert sample.evaluate("", "", 5 * truth).beats(assumed)
    assert not sample.evaluate("", "", 500 * truth).beats(assumed)
