"""`xaidiff.evaluate` and `xaidiff assess` on folders, with a classifier of known stripes."""

import csv
import functools
import gc
import json
import sys
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fake_device import DEVICE, fake_device
from known import FILES, PORTRAITS, SIZE, gaussian_prior, grey, halves, wide_photo
from PIL import Image, ImageFilter
from scipy import stats

import xaidiff
from xaidiff import InputError
from xaidiff.metrics import embedding
from xaidiff.metrics.kernel_distance import kernel_distance

# The fixture below replaces this function.
load_dinov2 = embedding.load_encoder


@pytest.fixture(autouse=True)
def colour_features(monkeypatch):
    """In place of DINOv2, an image's features are its mean colour. Gives each batch's size."""
    batch_sizes = []

    def network(pixels):
        batch_sizes.append(len(pixels))
        return SimpleNamespace(pooler_output=pixels.mean((2, 3)))

    load = functools.cache(lambda device: embedding.Encoder(network, device))
    monkeypatch.setattr(embedding, "load_encoder", load)
    return batch_sizes


def batch(*levels):
    """Grey images. The classifier says "top" and "bottom" from the level 128 up."""
    return torch.tensor(levels, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, SIZE, SIZE)


def features(*levels):
    mean, std = torch.tensor(embedding.EMBEDDING.mean), torch.tensor(embedding.EMBEDDING.std)
    return (torch.tensor(levels)[:, None] / 255 - mean) / std


def write(folder, levels_by_name):
    for name, level in levels_by_name.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        grey(level).save(folder / name)
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def statuses(scores):
    return {row["name"]: row["status"] for row in scores.rows}


def test_the_figures_are_those_of_the_known_edits(toy):
    originals, edits = batch(100, 90, 80, 70), batch(200, 180, 160, 75).clone()
    edits[0, :, SIZE // 2 :] = 100  # this one alone keeps the label "bottom"
    scores = xaidiff.evaluate(toy, originals, edits, target="top")
    summary, intervals = scores.summary, scores.summary["intervals"]

    assert (summary["images"], summary["flipped"], summary["flip_rate"]) == (4, 3, 0.75)
    assert intervals["flip_rate"] == pytest.approx(
        list(stats.binomtest(3, 4).proportion_ci(method="wilson"))
    )
    distances = [50, 90, 80, 5]
    assert [row["closeness"] for row in scores.rows] == distances
    _, high = stats.ttest_1samp(distances, 0).confidence_interval()
    assert summary["closeness"] == 56.25 and intervals["closeness"] == pytest.approx([0, high])
    assert summary["flipped_only"]["closeness"] == pytest.approx(220 / 3)
    assert [row["also_changed"] for row in scores.rows] == ["", "bottom", "bottom", ""]
    assert summary["other_labels_changed"] == 0.5
    expected = torch.cosine_similarity(features(90, 80, 70), features(180, 160, 75))
    assert [row["similarity"] for row in scores.rows[1:]] == pytest.approx(expected, abs=1e-4)
    assert scores.rows[3]["cout"] < -0.9 < 0 < scores.rows[0]["cout"]
    for row, alone in zip(scores.rows, toy.assess(originals, edits, target="top"), strict=True):
        assert (row["fidelity"], row["verdict"]) == (alone.fidelity, alone.verdict.kind)
    assert all((summary[name] is None) == (ends is None) for name, ends in intervals.items())
    assert "75.0% (30.1% to 95.4%)" in str(scores) and "The 3 that flipped" in str(scores)


def test_our_own_edits_are_those_of_explain_and_score_the_same_from_their_files(toy, tmp_path):
    photos = write(tmp_path / "photos", {"a/1.png": 100, "b/1.png": 110})
    ours = xaidiff.evaluate(toy, photos, target="top", seed=4, out=tmp_path / "out")
    assert ours.summary["flip_rate"] == 1 and [row["seed"] for row in ours.rows] == [4, 5]
    explained = toy.explain(grey(110), target="top", seed=5).counterfactual.image
    assert Image.open(tmp_path / "out/edited/b__1.png").tobytes() == explained.tobytes()

    again = xaidiff.evaluate(toy, photos, tmp_path / "out/edited", target="top")
    for name in ("flip_rate", "closeness", "cout", "fidelity", "similarity"):
        assert again.summary[name] == ours.summary[name]
    assert json.loads((tmp_path / "out/summary.json").read_text()) == ours.summary
    table = list(csv.DictReader((tmp_path / "out/results.csv").open()))
    assert [row["file"] for row in table] == ["edited/a__1.png", "edited/b__1.png"]


def test_the_real_images_are_other_ones_that_have_the_target(toy):
    dark, edits, light = (60, 70, 80, 90), (140, 150, 160, 170), tuple(range(200, 240, 5))
    expected = kernel_distance(features(*edits), features(*light))
    floor = kernel_distance(features(*light[::2]), features(*light[1::2]))

    mixed = xaidiff.evaluate(toy, batch(*dark, *light), batch(*edits, *light), target="top")
    assert mixed.summary["skipped"] == {"has_target": 8} and mixed.summary["images"] == 4
    real = batch(*light, *dark, *edits, light[0])
    named = xaidiff.evaluate(toy, batch(*dark), batch(*edits), target="top", real=real)
    for summary in (mixed.summary, named.summary):
        assert summary["real_images"] == 8
        assert summary["kernel_distance"] == pytest.approx(expected.value, rel=1e-4)
        assert summary["kernel_distance_floor"] == pytest.approx(floor.value, rel=1e-3)
        assert summary["original_kernel_distance"] > summary["kernel_distance"]


def test_an_image_is_embedded_once_while_it_is_remembered(toy, colour_features, monkeypatch):
    monkeypatch.setattr(embedding, "EMBEDDING", replace(embedding.EMBEDDING, remembered=6))
    for edits in (batch(200, 210, 10), batch(220, 230, 10), batch(200, 210, 10)):
        xaidiff.evaluate(toy, batch(10, 20, 30), edits, target="top")
    assert colour_features == [3, 2, 2, 1]  # of 200 and 210, only the first was forgotten


def test_too_few_images_give_no_figure_and_a_note(toy):
    one = xaidiff.evaluate(toy, grey(100), grey(200), target="top").summary
    assert one["closeness"] == 100 and one["intervals"]["closeness"] is None
    assert one["kernel_distance"] is None and "at least 4 edits" in one["notes"][-1]
    four = xaidiff.evaluate(toy, batch(*[9] * 4), batch(*[9] * 4), target="top").summary
    assert four["kernel_distance"] is None and "--real" in four["notes"][-1]
    assert four["flip_rate"] == 0 and four["flipped_only"]["closeness"] is None


@pytest.mark.parametrize("fault", ["no extra", "no network"])
def test_without_dinov2_the_other_figures_still_come(toy, monkeypatch, fault):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(embedding, "load_encoder", load_dinov2.__wrapped__)
    transformers = None if fault == "no extra" else SimpleNamespace(Dinov2Model=None)
    monkeypatch.setitem(sys.modules, "transformers", transformers)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    summary = xaidiff.evaluate(toy, grey(100), grey(200), target="top").summary
    assert (summary["flip_rate"], summary["similarity"], summary["embedding"]) == (1, None, None)
    assert ("hub extra" if fault == "no extra" else "no route") in summary["notes"][-1]


def test_without_a_prior_only_the_fidelity_and_the_verdict_are_missing(toy, tmp_path):
    bare = xaidiff.Explainer(classifier=toy.classifier)
    scores = xaidiff.evaluate(bare, grey(100), grey(200), target="top", out=tmp_path)
    summary = scores.summary
    assert (summary["flip_rate"], summary["fidelity"], summary["robust_rate"]) == (1, None, None)
    assert "no fidelity" in str(scores) and "NaN" not in (tmp_path / "summary.json").read_text()
    with pytest.raises(InputError, match="no prior"):
        bare.assess(grey(100), grey(200), target="top")
    with pytest.raises(InputError, match="xaidiff fit"):
        xaidiff.evaluate(bare, grey(100), target="top")


def test_a_face_without_a_prior_is_measured_with_the_face_priors(faces):
    bare = xaidiff.Explainer(classifier=faces.classifier.with_alignment(False))
    face = faces.frame(PORTRAITS[0]).image
    ours = xaidiff.evaluate(bare, [face, grey(size=64)], target="eyeglasses")
    assert [row["status"] for row in ours.rows] == ["scored", "no_edit"]
    edit = bare.explain(face, target="eyeglasses").counterfactual.image
    assert bare.assess(face, edit, target="eyeglasses").fidelity == ours.summary["fidelity"]


def test_folders_are_paired_by_name_and_each_fault_is_listed(toy, tmp_path):
    names = "plain.png other.bmp twin.png twin.bmp rival.png alone.png small.png cut.png bad.png"
    originals = write(tmp_path / "a", dict.fromkeys(names.split(), 100))
    edits = "plain.png other.png twin.png twin.bmp rival.bmp rival.tif bad.png stray.png"
    edited = write(originals / "inside", dict.fromkeys(edits.split(), 200))
    grey(200, size=12).save(edited / "small.png")
    (edited / "cut.png").write_bytes((edited / "plain.png").read_bytes()[:45])
    (originals / "bad.png").write_text("no image")

    scores = xaidiff.evaluate(toy, originals, edited, target="top", out=tmp_path / "out")
    assert statuses(scores) == {
        **dict.fromkeys(["plain.png", "other.bmp", "twin.png", "twin.bmp"], "scored"),
        **dict.fromkeys(["rival.png", "alone.png", "small.png", "cut.png"], "no_edit"),
        "bad.png": "unreadable",
    }
    assert scores.summary["flip_rate"] == 1 and "the flip rate is 50.0%" in str(scores)
    assert "stray.png" in str(scores)
    written = {path.name for path in (tmp_path / "out/edited").iterdir()}
    assert written == {"plain.png", "other.png", "twin.png", "twin-2.png"}


def test_an_edit_of_the_classifiers_crop_is_taken_but_a_shrunken_photo_is_not():
    classifier = xaidiff.Classifier(halves(), labels=["a", "b"], size=SIZE, resize=24)
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior())
    photo = wide_photo()
    crop = explainer.frame(photo).image
    target = explainer.default_target(explainer.frame(photo))
    summary = xaidiff.evaluate(explainer, photo, crop, target=target).summary
    assert summary["closeness"] == 0 and summary["other_labels_changed"] is None
    with pytest.raises(InputError, match="Save both at the same size"):
        xaidiff.evaluate(explainer, photo, photo.resize(crop.size), target=target)


def test_names_stay_text_in_the_table_and_safe_as_files(toy, tmp_path):
    paths = [write(tmp_path / str(i), {name: 9}) / name for i, name in enumerate(["=A.png"] * 2)]
    paths.append(write(tmp_path, {"x" * 250 + ".png": 9}) / ("x" * 250 + ".png"))
    xaidiff.evaluate(toy, paths, paths, target="top", out=tmp_path / "out")
    table = list(csv.DictReader((tmp_path / "out/results.csv").open()))
    assert table[0]["name"] == "'=A.png"
    assert len({row["file"] for row in table if (tmp_path / "out" / row["file"]).exists()}) == 3


def test_a_second_run_replaces_the_first_whole_even_inside_the_input(toy, tmp_path):
    photos = write(tmp_path, {"a.png": 100, "b.png": 100})
    out = photos / "out"
    xaidiff.evaluate(toy, photos, target="top", out=out)
    (out / "notes.txt").write_text("mine")
    (photos / "b.png").unlink()
    assert statuses(xaidiff.evaluate(toy, photos, target="top", out=out)) == {"a.png": "scored"}
    assert [path.name for path in (out / "edited").iterdir()] == ["a.png"]
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", ["summary.json", "edited/00000.png", "edited/mine.png"])
def test_a_users_file_is_named_and_kept(toy, tmp_path, name, after_a_run):
    if after_a_run:
        xaidiff.evaluate(toy, grey(100), grey(200), target="top", out=tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    grey().save(tmp_path / name, "PNG")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        xaidiff.evaluate(toy, grey(100), grey(200), target="top", out=tmp_path)
    assert contents(tmp_path) == before


def test_a_run_that_fails_or_would_replace_its_input_changes_nothing(toy, tmp_path):
    photos, out = write(tmp_path / "photos", {"a.png": 100}), tmp_path / "out"
    xaidiff.evaluate(toy, photos, target="top", out=out)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="which is an input"):
        xaidiff.evaluate(toy, photos, out / "edited", target="top", out=out)
    with pytest.raises(InputError, match="only 1 edited images"):
        xaidiff.evaluate(toy, iter([grey(), grey()]), iter([grey()]), target="top", out=out)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("originals", "edited", "message"),
    [
        (batch(9, 9), batch(9), "2 originals, but 1 edited"),
        (iter([grey()]), iter([grey(), grey()]), "more edited images"),
        (batch(200), None, "have the target already"),
        ([], None, "There are no images"),
        ("missing", None, "missing does not exist"),
        (PORTRAITS[0].parent, batch(9), "both be folders"),
        ([(batch(9), torch.zeros(1))], None, "labels too"),
        ({"a": grey()}, None, "not dict"),
        (batch(250, 9) / 127.5 - 1, None, "from -1 to 1"),
        ([grey(), batch(9)[0].float()], None, "index 1.*divide them by 255"),
    ],
)
def test_bad_input_is_named(toy, originals, edited, message):
    with pytest.raises(InputError, match=message):
        xaidiff.evaluate(toy, originals, edited, target="top")


def test_bad_real_images_are_refused_before_the_long_work(toy):
    originals = iter([grey()] * 3)
    with pytest.raises(InputError, match="from -1 to 1"):
        xaidiff.evaluate(toy, originals, target="top", real=batch(9, 250) / 127.5 - 1)
    assert len(list(originals)) == 2


def test_the_networks_and_the_tensors_may_be_on_an_accelerator(toy):
    originals, edits = batch(100, 90) / 255, batch(200, 80).clone()
    expected = xaidiff.evaluate(toy, originals, edits, target="top").rows
    _, *mps_lacks = (FILES / "mps-lacks.txt").read_text().splitlines()
    with fake_device(mps_lacks):
        moved = toy.on(DEVICE), originals.to(DEVICE), edits.to(DEVICE)
        rows = xaidiff.evaluate(*moved, target="top").rows
    assert rows == [pytest.approx(row) for row in expected]


def test_a_stream_of_batches_is_not_kept_in_memory(toy, tmp_path):
    def pictures_alive():
        return sum(type(thing) is Image.Image for thing in gc.get_objects())

    sources, counts = [], []

    def stream():
        for index in range(9):
            images = np.full((4, SIZE, SIZE, 3), 50 + index, np.uint8)
            sources.append(weakref.ref(images))
            if index in (2, 8):
                counts.append(pictures_alive())
            yield images
        assert sum(source() is not None for source in sources) <= 2

    edits = (grey(200) for _ in range(36))
    summary = xaidiff.evaluate(toy, stream(), edits, target="top", out=tmp_path).summary
    assert summary["images"] == 36 and counts[1] <= counts[0]


def test_the_commands_take_plain_folders(cli, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for index in (0, 1, 5):  # the last has eyeglasses
        (photos / f"{index}.jpg").write_bytes(PORTRAITS[index].read_bytes())
    options = ("--model=faces", "--target=eyeglasses=yes", "--out")
    printed = cli("evaluate", photos, "--counterfactuals-only", *options, photos / "ours")
    (task,) = json.loads((photos / "ours/scores.json").read_text())["tasks"]
    assert (task["images"], task["flipped"]) == (2, 1) and "(0.342 to 1.000)" in printed

    edited = photos / "ours" / task["folder"] / "edited"
    printed = cli("assess", photos, edited, *options, tmp_path / "theirs")
    summary = json.loads((tmp_path / "theirs/summary.json").read_text())
    assert (summary["closeness"], summary["cout"]) == (task["closeness"], task["cout"])
    assert summary["skipped"] == {"has_target": 1} and "judge_agrees" in printed


@pytest.mark.hub
def test_dinov2_prefers_our_edit_to_a_blur_and_to_a_stranger(faces, monkeypatch):
    monkeypatch.setattr(embedding, "load_encoder", load_dinov2)
    face, stranger = (faces.frame(PORTRAITS[index]).image for index in (0, 5))
    ours = faces.explain(face, target="smiling").counterfactual.image
    edits = [face, ours, ours.filter(ImageFilter.GaussianBlur(2)), stranger]
    scores = xaidiff.evaluate(faces, [face] * 4, edits, target="smiling")
    same, edited, *bad = (row["similarity"] for row in scores.rows)
    assert same == pytest.approx(1) and same > edited > max(bad) + 0.05
