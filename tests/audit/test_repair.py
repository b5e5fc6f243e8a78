"""From an audit to a repair, for a model that reads a mark in place of the true cue."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import shortcut
import torch
from bs4 import BeautifulSoup
from known import ROOT
from markdown_it import MarkdownIt
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import xaidiff
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.overlays import find_overlays
from xaidiff.auditing.reasons.properties import find_properties
from xaidiff.auditing.reasons.regions import Place
from xaidiff.auditing.reasons.trials import Answer
from xaidiff.images.pixels import to_uint8
from xaidiff.models.networks.weights import read_tensors, write_tensors
from xaidiff.repairing import repair
from xaidiff.repairing.batches import (
    PropertyShuffle,
    ShadingShuffle,
    StripesShuffle,
    UnwantedCue,
    make_batch_sampler,
)
from xaidiff.repairing.comparing import compare_predictions
from xaidiff.repairing.tuning import fine_tune

ODD = [shortcut.picture(500, True, False), shortcut.picture(501, False, True)]


def explainer_of(model):
    options = {"labels": shortcut.CLASSES, "size": shortcut.SHAPE, "channels": 1, "mirror": False}
    return xaidiff.Explainer(classifier=xaidiff.Classifier(model, **options), device="cpu")


@pytest.fixture
def case(tmp_path_factory, no_parts, monkeypatch):
    monkeypatch.setattr(repair, "REPAIR", repair.RepairConfig(steps=repair.ScaledCount(300, 300)))
    root, explainer = tmp_path_factory.mktemp("case"), explainer_of(shortcut.model())
    xaidiff.audit(explainer, shortcut.write_folder(root / "photos"), out=root / "audit")
    return explainer, root / "photos", root / "audit"


def write_test(folder, is_light, is_marked):
    for index in range(40):
        (folder / shortcut.CLASSES[index % 2]).mkdir(parents=True, exist_ok=True)
        picture = shortcut.picture(900 + index, is_light(index % 2), is_marked(index % 2))
        picture.save(folder / shortcut.CLASSES[index % 2] / f"{index}.png")
    return folder


def test_the_repaired_copy_reads_the_true_cue_in_each_of_its_files(case, cli, tmp_path):
    explainer, photos, audit = case
    before, out = [explainer.predict(each)["light"] for each in ODD], tmp_path / "new"
    repaired = xaidiff.repair(explainer, photos, audit=audit, unwanted=[1], out=out)
    assert before[0] < 0.5 < before[1] and [explainer.predict(e)["light"] for e in ODD] == before
    assert repaired.predict(ODD[0])["light"] > 0.5 > repaired.predict(ODD[1])["light"]
    assert "data:image" in (tmp_path / "new.repair.html").read_text("utf-8")
    for shared in (path.read_bytes() for path in out.iterdir()):
        assert b"data:image" not in shared and os.fsencode(ROOT) not in shared
    (model := shortcut.model()).load_state_dict(load_file(out / "weights.safetensors"))
    file = xaidiff.Classifier.from_file(out / "model.pt2", labels=shortcut.CLASSES)
    for copy in (explainer_of(model), xaidiff.load(out), xaidiff.Explainer(classifier=file)):
        assert copy.predict(ODD[0]) == pytest.approx(repaired.predict(ODD[0]), abs=1e-5)
    assert dict(torch.export.load(out / "model.pt2").named_parameters()).keys() == {
        "1.weight",
        "1.bias",
    }
    readme = (out / "README.md").read_text("utf-8")
    flags = shlex.split(re.search(r"--classifier model.pt2 (.*)`", readme)[1])
    again = cli("audit", photos, "--classifier", out / "model.pt2", *flags, "--out", tmp_path / "a")
    unwanted, now = readme.split("now relies on")
    assert "top left" in unwanted and "top left" not in now + again
    assert "1. A fixed area" in now and "1. A fixed area" in again


def repaired(case, **options):
    explainer, photos, audit = case
    return xaidiff.repair(
        explainer, options.pop("folder", photos), audit=audit, unwanted=[1], **options
    )


@pytest.mark.parametrize(
    ("is_light", "is_marked", "headline"),
    [
        (bool, lambda light: not light, "got better on your test images. [^.]* 0% to (9.|100)%"),
        (lambda _: False, bool, "did harm on your test images. [^.]* 100% to 50%"),
    ],
)
def test_a_test_folder_heads_the_report(case, tmp_path, capsys, is_light, is_marked, headline):
    repaired(case, test=write_test(tmp_path, is_light, is_marked))
    assert re.search(headline, capsys.readouterr().err)


def test_without_test_images_it_is_unverified_and_says_what_is_left(tmp_path, no_parts, capsys):
    """The reason's mask covers half of the mark, and the labels go with nothing but the mark."""
    for index in range(80):
        (tmp_path / "photos" / shortcut.CLASSES[index % 2]).mkdir(parents=True, exist_ok=True)
        picture = shortcut.picture(index, False, index % 2)
        picture.save(tmp_path / "photos" / shortcut.CLASSES[index % 2] / f"{index}.png")
    case = explainer_of(shortcut.model()), tmp_path / "photos", tmp_path / "audit"
    xaidiff.audit(*case[:2], out=case[2])
    tensors, _ = read_tensors(path := tmp_path / "audit/reasons/1/cue.safetensors")
    tensors["where"][..., 3:] = 0
    write_tensors(path, tensors, {})
    repaired(case, out=tmp_path / "new")
    report = (tmp_path / "new.repair.html").read_text("utf-8")
    for text in (capsys.readouterr().err, report, (tmp_path / "new/README.md").read_text("utf-8")):
        assert "This repair is unverified" in text and "relies less" not in text
        assert "top left" in re.split("relies on now|now relies on", text)[1]


def verdict(*classes, has=None):
    """Each class is its number of images, and how many are found before and after."""
    truth = torch.cat([torch.full((count,), index) for index, (count, *_) in enumerate(classes)])
    found = [torch.cat([torch.arange(each[0]) < each[side] for each in classes]) for side in (1, 2)]
    names = list("abcdef")[: len(classes) + 1]  # a mistake is the last class

    def signs(indices):
        return 2.0 * nn.functional.one_hot(indices, len(names)) - 1

    before, after = (signs(truth.where(each, len(classes))) for each in found)
    has_reason = {} if has is None else {1: has}
    return compare_predictions(before, after, signs(truth), names, False, has_reason).conclusion


def test_the_verdict_goes_by_class():
    assert "got better" in verdict((100, 100, 88), (100, 2, 88))
    assert "did harm" in verdict((180, 120, 180), (20, 16, 0))  # plain accuracy rises
    assert "did harm" in verdict((100, 2, 100), (100, 98, 0))  # one answer to all
    assert "harmed some" in verdict(*3 * [(100, 30, 95)], (10, 8, 0))
    assert "cannot tell" in verdict((100, 80, 81), (100, 80, 80))


def test_a_gain_is_not_plain_if_the_worst_group_with_the_reason_got_worse():
    rows = torch.arange(200)
    classes = (100, 40, 100), (100, 94, 91)  # the last nine images fall from 33% to 0%
    assert "got better" in verdict(*classes)
    assert "harmed some" in verdict(*classes, has=rows >= 191)


@pytest.mark.parametrize("how", ["inside", "renamed", "saved again"])
def test_it_does_not_train_on_its_test_images_or_on_copies(case, tmp_path, monkeypatch, how):
    data = shutil.copytree(case[1], tmp_path / "data" / "train").parent
    test = (data if how == "inside" else tmp_path) / "test"
    for index in range(10):
        label, blocks = shortcut.CLASSES[index % 2], torch.randint(200, (4, 6), dtype=torch.uint8)
        picture = Image.fromarray(blocks.numpy()).resize((96, 64), Image.Resampling.BICUBIC)
        (test / label).mkdir(parents=True, exist_ok=True)
        picture.save(test / label / f"{index}.png")
        if how != "inside":
            picture.save(
                data / "train" / label / f"c{index}.{'png' if how == 'renamed' else 'jpg'}"
            )
    trained_on, draw = [], make_batch_sampler
    monkeypatch.setattr(
        repair, "make_batch_sampler", lambda *a: trained_on.append(a[1].pixels) or draw(*a)
    )
    repaired(case, folder=data, test=test, check=False)
    spreads = trained_on[0][:, 0, 6:8].flatten(1).float().std(1)  # the folder's own are flat there
    assert len(spreads) > 55 and spreads.max() < 6


def test_a_test_folder_that_is_the_training_folder_is_refused(case):
    with pytest.raises(xaidiff.InputError, match="64 of the 64 training images are also test"):
        repaired(case, test=case[1])


def test_a_test_folder_is_never_labelled_from_the_training_table_by_name(case, tmp_path, capsys):
    tables = {}
    for name, source in (("train", case[1]), ("test", write_test(tmp_path / "t", bool, bool))):
        (tmp_path / name).mkdir()
        paths = sorted(source.glob("*/*"), reverse=name == "test")[:80]
        rows = [
            f"{shutil.copy(p, tmp_path / name / f'{i}.png').name},{p.parent.name}"
            for i, p in enumerate(paths)
        ]
        tables[name] = "\n".join(["file_name,label", *rows])
    (table := tmp_path / "labels.csv").write_text(tables["train"])
    options = {"folder": tmp_path / "train", "labels": table, "test": tmp_path / "test"}
    with pytest.raises(xaidiff.InputError, match=r"needs true labels.*metadata\.csv"):
        repaired(case, **options)
    (tmp_path / "test" / "metadata.csv").write_text(tables["test"])
    repaired(case, **options)
    assert "On the test images, balanced accuracy went from 100% to 100%" in capsys.readouterr().err


def test_a_shuffled_property_no_longer_tells_the_class():
    x, is_dark = 0.2 * torch.randn(200, 1, 16, 16), torch.arange(200) < 100
    x[is_dark] = (x[is_dark] + 1) * 0.7 - 1
    cue = next(each for each in find_properties(x[is_dark], x[~is_dark]) if each.name == "darker")
    shuffle = PropertyShuffle(cue, ImageSet(to_uint8(x)))
    levels = shuffle(x, torch.arange(200), torch.Generator()).mean((1, 2, 3))
    assert abs(levels[is_dark].mean() - levels[~is_dark].mean()) < 0.03


LINE = torch.arange(24.0)


@pytest.mark.parametrize(
    "shuffle, layer",
    [
        (ShadingShuffle, 0.5 * (-(LINE[:, None] ** 2 + LINE**2) / 72).exp()),
        (StripesShuffle, 0.15 * (LINE[:, None] * 1.8 + LINE).cos()),
    ],
)
def test_a_shuffled_overlay_no_longer_tells_the_class(shuffle, layer):
    x, has_it = 0.1 * torch.randn(600, 1, 24, 24), torch.arange(600) < 300
    x[has_it] += layer
    (cue,) = find_overlays(x[has_it], x[~has_it])
    shuffled = shuffle(cue, ImageSet(to_uint8(x)))(x, torch.arange(600), torch.Generator())
    amounts = (shuffled * layer).sum((1, 2, 3)) / layer.square().sum()
    assert abs(amounts[has_it].mean() - amounts[~has_it].mean()) < 0.15 < amounts.std()


def test_the_models_mistakes_are_drawn_more_often_where_every_image_has_the_reason():
    """It is right on 100 light and 64 dark images. Each group weighs the root of its size."""
    pixels = torch.tensor(104 * [230] + 64 * [0]).byte().view(-1, 1, 1, 1)
    pixels = pixels.expand(-1, 1, *shortcut.SHAPE)
    signs = torch.tensor(100 * [[-1.0, 1]] + 68 * [[1.0, -1]])
    everywhere = Place(torch.ones(1, 1, *shortcut.SHAPE) / 10, least=-1)
    explainer, generator = explainer_of(shortcut.model()), torch.Generator().manual_seed(0)
    draw = make_batch_sampler(
        explainer, ImageSet(pixels), signs, [UnwantedCue(everywhere, Answer(1, 1))], 32
    )
    x, drawn = map(torch.cat, zip(*(draw(generator) for _ in range(60)), strict=True))
    mistaken = (x.mean((1, 2, 3)) > 0) & (drawn[:, 0] > 0)
    assert float(mistaken.float().mean()) == pytest.approx(2 / (2 + 10 + 8), abs=0.03)


def test_a_large_network_takes_smaller_steps():
    def first_step(hidden):
        network = nn.Sequential(nn.Flatten(), nn.Linear(16, hidden), nn.Linear(hidden, 2))
        before = xaidiff.Classifier(network, labels=["a", "b"], size=4, channels=1)
        batch = torch.rand(2, 1, 4, 4), torch.tensor([[1.0, -1], [-1, 1]])
        after = fine_tune(before, lambda _: batch, 1, 0, torch.device("cpu"))
        return float((after.network[1].weight - network[1].weight).detach().abs().max())

    assert first_step(2**17) == pytest.approx(first_step(64) / 19**0.5, rel=0.1)


def test_bad_input_names_its_cause(case, tmp_path):
    explainer, photos, audit = case
    other = shortcut.model()
    other[1].bias.data += torch.tensor([0, 3.0])
    function = xaidiff.Classifier.from_function(
        lambda x: x.mean((1, 2, 3)) - 9, labels=["a"], size=8
    )
    (tmp_path / "mine.txt").write_text("mine")
    (shutil.copytree(audit, tmp_path / "damaged") / "reasons" / "1" / "cue.safetensors").unlink()
    for who, folder, options, cause in (
        (explainer, photos / "dark", {}, "needs true labels.*one subfolder"),
        (explainer, photos, {"test": photos / "dark"}, "needs true labels.*dark"),
        (explainer, photos, {"unwanted": [7]}, "no reason 7"),
        (explainer, photos, {"unwanted": []}, "must list the numbers"),
        (explainer, photos, {"audit": photos}, "has no reasons.json"),
        (explainer, photos, {"audit": tmp_path / "damaged"}, "Reason 1 of .* is damaged"),
        (explainer, photos, {"out": tmp_path}, "not empty"),
        (explainer_of(other), photos, {}, "audit of another model"),
        (xaidiff.Explainer(classifier=function), photos, {}, "cannot be trained"),
    ):
        with pytest.raises(xaidiff.InputError, match=cause):
            xaidiff.repair(who, folder, **{"audit": audit, "unwanted": [1]} | options)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_save_that_cannot_work_fails_before_the_training(case, tmp_path, monkeypatch):
    monkeypatch.setattr(repair, "fine_tune", pytest.fail)
    (tmp_path / "taken.repair.html").write_text("mine")
    with pytest.raises(xaidiff.InputError, match=r"would overwrite .*taken\.repair\.html"):
        repaired(case, out=tmp_path / "taken")
    monkeypatch.setattr(os, "fsync", raising(OSError(28, "No space left on device")))
    with pytest.raises(xaidiff.InputError, match=r"new: No space left"):
        repaired(case, out=tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.repair.html"]


def test_a_disk_that_fills_up_during_the_training_does_not_cost_the_model(
    case, tmp_path, monkeypatch
):
    def replace(source, target, real=os.replace):
        if "full" in Path(target).parts and "trial" not in Path(target).parts:
            raise OSError(28, "No space left on device")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(xaidiff.InputError, match="No space left") as failure:
        repaired(case, out=tmp_path / "full")
    rescued = re.search("model is in (.*) instead", str(failure.value))[1]
    assert xaidiff.load(rescued).predict(ODD[0])["light"] > 0.5


def test_ctrl_c_after_the_training_does_not_cost_the_model(case, tmp_path, monkeypatch):
    monkeypatch.setattr(repair, "measure_outcome", raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        repaired(case, out=tmp_path / "new")
    assert xaidiff.load(tmp_path / "new").predict(ODD[0])["light"] > 0.5
    assert "unverified" in (tmp_path / "new" / "README.md").read_text("utf-8")


@pytest.mark.parametrize("out", [".", "../link"])
def test_it_writes_into_the_current_folder_and_through_a_link(case, tmp_path, monkeypatch, out):
    (tmp_path / "here").mkdir()
    (tmp_path / "link").symlink_to("here")
    monkeypatch.chdir(tmp_path / "here")
    repaired(case, out=out)
    assert Path("model.pt2").is_file() and (tmp_path / "link").is_symlink()
    assert len(list(tmp_path.glob("*.repair.html"))) == 1 and not list(tmp_path.rglob(".*"))


def test_the_card_keeps_the_licence_and_odd_names_stay_text(tmp_path, no_parts, cli, monkeypatch):
    monkeypatch.setattr(repair, "REPAIR", repair.RepairConfig(steps=repair.ScaledCount(5, 5)))
    labels = ["<unk> *a*, `b`", "[c](d) _e_"]
    photos = shortcut.write_folder(tmp_path / "photos", classes=labels)
    classifier = xaidiff.Classifier(
        shortcut.model(), labels=labels, size=shortcut.SHAPE, channels=1
    )
    bundle = xaidiff.Explainer(classifier=classifier).save(tmp_path / "b")
    (bundle / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\nNo commercial use.")
    explainer = xaidiff.load(bundle)
    object.__setattr__(explainer.bundle, "name", os.fsdecode(b"mod\xe8le.pt2"))
    xaidiff.audit(explainer, photos, out=tmp_path / "audit")
    returned = repaired((explainer, photos, tmp_path / "audit"), out=tmp_path / "new")
    for folder in (tmp_path / "new", returned.save(tmp_path / "again")):
        card = (folder / "README.md").read_text("utf-8")
        assert card.startswith("---\nlicense: cc-by-nc-4.0\n---\n") and "No commercial use." in card
    page = BeautifulSoup(MarkdownIt().render(card), "html.parser")
    assert not page.select("unk, em, a") and f"speaks for “{labels[1]}”" in page.text
    command = shlex.split(page.find("code", string=re.compile("^xaidiff audit")).text)
    options = "--classifier", tmp_path / "new" / "model.pt2", *command[7:]
    assert labels[0] in cli("predict", next(photos.glob("*/*")), *options)


def test_a_table_gives_the_true_labels_and_opposite_ones_are_caught(case, tmp_path):
    explainer, photos, audit = case
    rows = [f"{p.parent.name}/{p.name},{int(p.parent.name == 'dark')}" for p in photos.glob("*/*")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,light", *rows]))
    with pytest.raises(xaidiff.InputError, match="order of the classes"):
        xaidiff.repair(explainer, photos, audit=audit, unwanted=[1], labels=table)
    with pytest.raises(xaidiff.InputError, match="order of the classes"):
        xaidiff.audit(explainer, photos, out=tmp_path / "again", labels=table)
    xaidiff.audit(explainer, photos, out=tmp_path / "again", labels=table, check=False)
    old, new = (
        json.loads((each / "reasons.json").read_text("utf-8"))["reasons"][0]["accuracy"]["with"]
        for each in (audit, tmp_path / "again")
    )
    assert 0.8 < old["value"] == pytest.approx(1 - new["value"])
