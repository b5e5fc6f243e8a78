"""`xaidiff fit`, on small images whose cue is known."""

import shutil
import sys

import numpy as np
import pytest
import torch
from known import ROOT, gaussian_prior, in_two_processes, pixels
from PIL import Image
from torch import nn

import xaidiff
from xaidiff._models.editor import STYLES, Ask, Editor
from xaidiff._models.weights import read_tensors, write_tensors
from xaidiff._training.answers import Answers, leads, learnable, partners
from xaidiff._training.stages import stage_at

pytestmark = pytest.mark.hub  # the critic's backbone

RULE = """
import xaidiff


def build(side=1):
    def bright_patch(images):
        return side * (images[:, 3:7, 3:7].mean((1, 2, 3))[:, None] - 150) / 12

    return xaidiff.Classifier.from_function(bright_patch, labels=["patch"], size=16, channels=1)


def opposite():
    return build(-1)
"""


def picture(seed, patch, shape=(16, 16)):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.uniform(60, 100), 3, shape)
    if patch:
        values[3:7, 3:7] = 220
    return Image.fromarray(values.astype(np.uint8))


@pytest.fixture
def unlabelled(tmp_path, monkeypatch):
    (tmp_path / "images").mkdir()
    for index in range(64):
        picture(index, index % 2).save(tmp_path / "images" / f"{index}.png")
    (tmp_path / "patchy.py").write_text(RULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    return tmp_path / "images"


def linear(biases, multilabel=True, size=16):
    """Its first output reads the patch, and the others are constant."""
    layer = nn.Linear(16 * 16, len(biases))
    layer.weight.data.zero_().view(-1, 16, 16)[0, 3:7, 3:7] = 1.3
    layer.bias.data = torch.tensor(biases)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(16), nn.Flatten(), layer)
    labels = list("abcd")[: len(biases)]
    return xaidiff.Classifier(network, labels=labels, multilabel=multilabel, size=size, channels=1)


def explainer_of(classifier, **options):
    prior = gaussian_prior(channels=1)
    return xaidiff.Explainer(classifier=classifier, prior=prior, device="cpu", **options)


def test_a_fit_resumes_and_draws_the_cue_of_a_function(cli, unlabelled, tmp_path):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--out=fitted"]
    assert "editor.png" in cli(*line, "--classifier=patchy:build", "--images=14")
    assert "--prior fitted" in cli(*line, "--classifier=patchy:build", "--images=840")
    assert read_tensors(tmp_path / "fitted" / "editor.safetensors")[1]["images"] == 840
    assert Image.open(tmp_path / "fitted" / ".training" / "editor.png").height == 32
    assert "fitted to other models" in cli(*line, "--classifier=patchy:opposite", status=2)

    import patchy

    prior = xaidiff.load_prior("fitted")
    explainer = xaidiff.Explainer(classifier=patchy.build(), prior=prior)
    for on in (True, False):
        result = explainer.explain(picture(99, not on), target={"patch": on})
        for found in (result.counterfactual, result.affirmative):
            assert (found.valid, found.found_by) == (True, "editor")
        change = pixels(result.counterfactual.image) - pixels(result.original.image)
        true = pixels(picture(99, on)) - pixels(picture(99, not on))
        assert (change * true).sum() > 0.8 * np.linalg.norm(change) * np.linalg.norm(true)
    other = xaidiff.Explainer(classifier=patchy.opposite(), prior=prior)
    notes = other.explain(picture(99, False), target="patch=no").notes
    assert any("fitted to other weights" in note for note in notes)


def test_the_library_fits_a_non_square_model_and_names_what_it_left_out(
    unlabelled, tmp_path, capfd
):
    explainer = explainer_of(linear([-12.0, -5, 5], size=(18, 45)), full_size=True)
    with pytest.raises(xaidiff.InputError, match="minutes must be"):
        explainer.fit(unlabelled, minutes=0)
    editor = explainer.fit(unlabelled, minutes=0.002)._engine.bundle.editor
    assert "“c” to all of the 52 images, “b” to none of the 52" in capfd.readouterr().err
    assert (editor.header["columns"], editor.header["network"]["size"]) == ([0], [18, 45])
    more = explainer.fit(unlabelled, minutes=0.002)._engine.bundle.editor
    assert more.header["images"] > editor.header["images"]
    assert explainer.explain(picture(0, False), target="a").counterfactual.valid


def test_a_long_run_moves_evenly_to_its_late_stage_and_trains_there(cli, unlabelled, tmp_path):
    early, between, late, last = (stage_at(n, False) for n in (5000, 40_000, 60_000, 250_000))
    assert early.short == stage_at(0, True).short == 0 < stage_at(5000, True).short
    assert late == last and between.held == pytest.approx((early.held + late.held) / 2)

    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--classifier=patchy:build"]
    cli(*line, "--out=fitted", "--images=14")
    before, header = read_tensors(path := tmp_path / "fitted" / "editor.safetensors")
    write_tensors(path, before, header | {"images": 60_000})
    cli(*line, "--out=fitted", "--images=60028")
    after, header = read_tensors(path)
    assert header["images"] == 60_028 and not torch.equal(after["apart.bias"], before["apart.bias"])


def test_the_critics_deep_head_joins_a_very_long_run_whose_state_lacks_it(cli, unlabelled):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--classifier=patchy:build"]
    cli(*line, "--out=fitted", "--images=14")
    folder, last = unlabelled.parent / "fitted", "adversary/deep.outputs.1.bias"
    paths = folder / "editor.safetensors", folder / ".training" / "editor.safetensors"
    untrained = read_tensors(paths[1])[0][last]
    for path in paths:
        tensors, header = read_tensors(path)
        kept = {name: each for name, each in tensors.items() if "/deep." not in name}
        write_tensors(path, kept, header | {"images": 280_000})
    cli(*line, "--out=fitted", "--images=280028")
    tensors, header = read_tensors(paths[1])
    assert header == {"images": 280_028, "steps": 3}
    assert 0 < (tensors[last] - untrained).abs().max() < 0.01


def test_only_the_way_back_teaches_the_editors_fixed_pattern():
    editor, x, ones = Editor((16, 16), 1, 1), torch.rand(2, 1, 16, 16), torch.ones(2, 1)
    nn.init.normal_(editor.shared.weight)
    ask = Ask(ones, ones, torch.randn(2, STYLES), torch.randn_like(x))
    editor(x, ask).over(x).sum().backward()
    assert editor.position.grad is None and editor.pixels.weight.grad.any()
    editor(x, ask, toward=-x).over(x).sum().backward()
    assert editor.position.grad.any()


def test_the_labels_take_turns_and_each_pair_differs_in_its_own():
    said = torch.randn(200, 3) + torch.tensor([0, 1.2, -1.2])
    images = torch.randint(256, (200, 1, 4, 4), dtype=torch.uint8)
    pairs = Answers(images, said, [0, 1, 2], [0, 2], True).draw(80, torch.manual_seed(0))
    assert (pairs.levels * partners(pairs.levels) < 0)[pairs.named > 0].all()
    first, unshown, last = pairs.named.sum(0).tolist()
    assert min(first, last) >= 40 > unshown and pairs.named.any(1).all()


def test_two_processes_fit_one_editor(unlabelled, tmp_path, digits):
    saved = xaidiff.Explainer(classifier=linear([-12.0]), prior=digits.prior).save("bundle")
    line = ["--model", saved.resolve(), "--out", saved.resolve(), "--no-align", "--images=56"]
    in_two_processes("fit", unlabelled, *line)
    editor = xaidiff.load(saved)._engine.bundle.editor
    assert editor.header["images"] == 56 and editor.network.tint.weight.any()


@pytest.mark.parametrize(
    ("biases", "count", "cause"),
    [
        ([-12.0], 12, "too few images: 10 are left"),
        ([-99.0], 64, "gives “a” to none of the 52 images"),
        ([99.0], 64, "gives “a” to all of the 52 images"),
    ],
)
def test_a_folder_that_teaches_nothing_is_refused(unlabelled, biases, count, cause):
    for index in range(count, 64):
        (unlabelled / f"{index}.png").unlink()
    with pytest.raises(xaidiff.InputError, match=cause):
        explainer_of(linear(biases)).fit(unlabelled, minutes=0.002)


def test_without_the_backbone_it_says_how_to_supply_it(unlabelled, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    def offline(*_, **__):
        raise OSError("no route")

    (tmp_path / "copy").mkdir()
    shutil.copy(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), tmp_path / "copy")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    explainer = explainer_of(linear([-12.0]))
    with pytest.raises(xaidiff.InputError, match=r"no route.*hf download.*XAIDIFF_BACKBONE"):
        explainer.fit(unlabelled, minutes=0.002)
    monkeypatch.setenv("XAIDIFF_BACKBONE", str(tmp_path / "copy"))
    assert explainer.fit(unlabelled, minutes=0.002)._engine.bundle.editor


def test_of_hundreds_of_classes_pairs_are_drawn_from_those_that_the_folder_shows():
    labels = [str(number) for number in range(300)]
    classifier = xaidiff.Classifier(nn.Identity(), labels=labels, size=4)._model
    classes = torch.tensor([7] * 20 + [120] * 10 + [299] * 9 + [5] * 2)
    # No class has half of the probability, as is usual with so many.
    said = leads(nn.functional.one_hot(classes, 300) * 3.0 - 5, multilabel=False)
    columns, left_out = learnable(classifier, said, None)
    assert columns == [7, 120, 299] and left_out[0] == "“5” to 2 of the 41 images"
    images = classes.clamp(max=255).to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    answers = Answers(images, said, columns, columns, False)
    assert answers.typical == 1.5
    pairs = answers.draw(60, torch.manual_seed(0))
    own, wanted = pairs.levels.argmax(1), partners(pairs.levels).argmax(1)
    assert (own != wanted).all() and len(set(zip(own.tolist(), wanted.tolist(), strict=True))) == 6
    assert (pairs.named.gather(1, wanted[:, None]) == 1).all()


def test_a_bundle_with_an_adapter_keeps_it_and_still_steers(tmp_path):
    sportballs = xaidiff.load("sportballs", device="cpu")
    classifier = sportballs._engine.classifier

    def logits(images):
        return classifier.margins(torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1).numpy()

    function = xaidiff.Classifier.from_function(logits, labels=["soccerball"], size=128)
    prior = xaidiff.load_prior(sportballs.save(tmp_path / "saved"))
    explainer = xaidiff.Explainer(classifier=function, prior=prior, device="cpu")
    scene = ROOT / "assets" / "sportballs" / "5-none.png"
    found = explainer.explain(scene, target="soccerball", method="diffusion").counterfactual
    assert (found.valid, found.found_by) == (True, "steered")


def test_with_no_prior_a_fit_makes_one_and_trains_it_on(unlabelled, tmp_path):
    explainer = xaidiff.Explainer(classifier=linear([-12.0])).fit(unlabelled, minutes=0.01)
    first = explainer._engine.bundle
    saved = xaidiff.load(explainer.fit(unlabelled, minutes=0.01).save(tmp_path / "bundle"))
    second = saved._engine.bundle
    assert second.prior.images > first.prior.images > 0
    assert second.realism.header["images"] > first.realism.header["images"]
    result = saved.explain(picture(0, False), target="a")
    assert "trained too briefly" in " ".join(result.notes)
    assert "is realistic" not in result.counterfactual.verdict.reason
