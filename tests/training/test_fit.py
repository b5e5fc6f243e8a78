"""`xaidiff fit`, on small images in which a bright patch decides the label.

The tests marked `hub` download the pretrained ResNet-18 that the discriminator builds on.
"""

import re
import shlex
import sys
import types

import numpy as np
import pytest
import torch
from known import gaussian_prior, in_two_processes, pixels
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.models.networks.editor import STYLE_SIZE, Editor, EditRequest
from xaidiff.models.networks.weights import read_tensors, write_tensors
from xaidiff.training import loop
from xaidiff.training.fit import _FitRun, fit_schedule
from xaidiff.training.pairs import PairSampler, partners
from xaidiff.training.predictions import centre_log_odds, choose_labels
from xaidiff.training.validity import ValidityLoss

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


@pytest.mark.hub
def test_a_fit_resumes_and_draws_the_cue_of_a_function(cli, unlabelled, tmp_path):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--out=fitted"]
    said = cli(*line, "--classifier=patchy:build", "--images=14")
    assert "editor.png" in said and re.search(r"not ready: .* flips 0% .*--minutes \d", said)
    said = cli(*line, "--classifier=patchy:build", "--images=840")
    assert "--prior fitted" in said and "The editor is ready" in said
    assert read_tensors(tmp_path / "fitted" / "editor.safetensors")[1]["images"] == 840
    assert Image.open(tmp_path / "fitted.editor.png").height == 32
    names = {path.name for path in (tmp_path / "fitted").rglob("*.png")}
    assert names == {f"{digit}.png" for digit in range(10)}  # the prior's own examples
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
    with pytest.raises(xaidiff.InputError, match="fitted to other weights"):
        other.explain(picture(99, False), target="patch=no")


@pytest.mark.hub
def test_the_library_fits_a_non_square_model_and_names_what_it_left_out(
    unlabelled, tmp_path, capfd
):
    explainer = explainer_of(linear([-12.0, -5, 5], size=(18, 45)))
    with pytest.raises(xaidiff.InputError, match="minutes must be"):
        explainer.fit(unlabelled, minutes=0)
    editor = explainer.fit(unlabelled, minutes=0.002).bundle.editor
    assert "“c” to all of the 52 images, “b” to none of the 52" in capfd.readouterr().err
    assert (editor.header["columns"], editor.header["network"]["size"]) == ([0], [18, 45])
    more = explainer.fit(unlabelled, minutes=0.002).bundle.editor
    assert more.header["images"] > editor.header["images"]
    assert explainer.explain(picture(0, False), target="a").counterfactual.image.size == (45, 18)


@pytest.mark.hub
def test_a_state_with_another_discriminator_gives_way_to_the_editors_own_weights(cli, unlabelled):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--classifier=patchy:build"]
    cli(*line, "--out=fitted", "--images=28")
    path = unlabelled.parent / "fitted" / ".training" / "editor.safetensors"
    before, header = read_tensors(path)
    write_tensors(path, {name.replace("heads", "h"): each for name, each in before.items()}, header)
    cli(*line, "--out=fitted", "--images=42")
    after, header = read_tensors(path)
    assert header == {"images": 42, "steps": 1}
    assert 0 < (after["network/tint.weight"] - before["average/tint.weight"]).abs().max() < 1e-3


@pytest.mark.hub
def test_a_wide_editor_stays_wide_and_a_narrow_one_is_never_replaced(cli, unlabelled):
    line = ["fit", unlabelled, "--prior=digits", "--no-align", "--classifier=patchy:build"]
    cli(*line, "--out=wide", "--images=14", "--wide")
    cli(*line, "--out=wide", "--images=28")
    header = read_tensors(unlabelled.parent / "wide" / "editor.safetensors")[1]
    assert (header["images"], header["network"]["width"]) == (28, 2)
    cli(*line, "--out=narrow", "--images=14")
    assert "--wide is for a new editor" in cli(*line, "--out=narrow", "--wide", status=2)


def test_a_multiplier_rises_only_for_the_answer_whose_edits_fall_short():
    validity, signs = ValidityLoss(2, multilabel=True), torch.tensor([[1.0, 0], [-1, 0], [0, 1]])
    own, got = -signs, torch.tensor([[-0.1, 0], [-1, 0], [0, 1]])
    first, *_, last = (validity(got, own, signs, signs.abs()) for _ in range(50))
    assert last > first
    assert (validity.multipliers[:, 0] > 0).tolist() == [[True, False], [False, False]]
    for _ in range(200):
        validity(signs, own, signs, signs.abs())
    assert not validity.multipliers.any()


@pytest.mark.hub
def test_the_picture_beside_the_bundle_replaces_only_an_earlier_one(cli, unlabelled, tmp_path):
    line = ["fit", unlabelled, "--prior=digits", "--classifier=patchy:build", "--images=14"]
    picture(0, False).save(mine := tmp_path / "my bundle.editor.png")
    assert f"would overwrite {mine.name}" in cli(*line, "--out=my bundle", status=2)
    mine.unlink()
    usage = cli(*line, "--out=my bundle").partition("Use it with ")[2].splitlines()[0]
    assert shlex.split(usage) == ["--classifier", "patchy:build", "--prior", "my bundle"]


@pytest.mark.parametrize("mirror", [True, False])
@pytest.mark.hub
def test_the_priors_see_mirror_images_only_if_the_classifier_allows_them(unlabelled, mirror):
    (classifier := linear([-12.0])).mirror = mirror
    run = _FitRun(explainer_of(classifier).bundle, str(unlabelled), fit_schedule(1))
    drawn = run.train_data.draw(50, torch.Generator())[0]
    assert (drawn[..., 3:7, 9:13] == 220).any() == mirror


def test_only_the_cycle_teaches_the_editors_fixed_pattern():
    editor, x, ones = Editor((16, 16), 1, 1), torch.rand(2, 1, 16, 16), torch.ones(2, 1)
    nn.init.normal_(editor.shared.weight)
    ask = EditRequest(ones, ones, torch.randn(2, STYLE_SIZE), torch.randn_like(x))
    editor(x, ask).apply_to(x).sum().backward()
    assert editor.position.grad is None and editor.pixels.weight.grad.any()
    editor(x, ask, toward=-x).apply_to(x).sum().backward()
    assert editor.position.grad.any()


def test_the_labels_take_turns_and_each_pair_differs_in_its_own():
    log_odds = torch.randn(200, 3) + torch.tensor([0, 1.2, -1.2])
    images = torch.randint(256, (200, 1, 4, 4), dtype=torch.uint8)
    pairs = PairSampler(images, log_odds, [0, 1, 2], [0, 2], True).draw(80, torch.manual_seed(0))
    assert (pairs.levels * partners(pairs.levels) < 0)[pairs.swapped > 0].all()
    first, unshown, last = pairs.swapped.sum(0).tolist()
    assert min(first, last) >= 40 > unshown and pairs.swapped.any(1).all()


@pytest.mark.hub
def test_two_processes_fit_one_editor(unlabelled, tmp_path, digits):
    saved = xaidiff.Explainer(classifier=linear([-12.0]), prior=digits.prior).save("bundle")
    line = ["--model", saved.resolve(), "--out", saved.resolve(), "--no-align", "--images=56"]
    in_two_processes("fit", unlabelled, *line)
    editor = xaidiff.load(saved).bundle.editor
    assert editor.header["images"] == 56 and editor.network.tint.weight.any()


@pytest.mark.parametrize(
    ("biases", "count", "cause"),
    [
        ([-12.0], 12, "too few images: 10 are left"),
        pytest.param([-99.0], 64, "gives “a” to none of the 52 images", marks=pytest.mark.hub),
        pytest.param([99.0], 64, "gives “a” to all of the 52 images", marks=pytest.mark.hub),
    ],
)
def test_a_folder_that_teaches_nothing_is_refused(unlabelled, biases, count, cause):
    for index in range(count, 64):
        (unlabelled / f"{index}.png").unlink()
    with pytest.raises(xaidiff.InputError, match=cause):
        explainer_of(linear(biases)).fit(unlabelled, minutes=0.002)


def test_without_the_backbone_it_says_how_to_supply_it(unlabelled, tmp_path, monkeypatch):
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    def offline(*_, **__):
        raise OSError("no route")

    (tmp_path / "copy").mkdir()
    save_file(resnet18().state_dict(), tmp_path / "copy" / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    explainer = explainer_of(linear([-12.0]))
    with pytest.raises(xaidiff.InputError, match=r"no route.*hf download.*XAIDIFF_BACKBONE"):
        explainer.fit(unlabelled, minutes=0.002)
    monkeypatch.setenv("XAIDIFF_BACKBONE", str(tmp_path / "copy"))
    assert explainer.fit(unlabelled, minutes=0.002).bundle.editor


def test_of_hundreds_of_classes_pairs_are_drawn_from_those_that_the_folder_shows():
    labels = [str(number) for number in range(300)]
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 300))
    classifier = xaidiff.Classifier(network, labels=labels, size=4)
    classes = torch.tensor([7] * 20 + [120] * 10 + [299] * 9 + [5] * 2)
    # No class has half of the probability, as is usual with so many.
    log_odds = centre_log_odds(nn.functional.one_hot(classes, 300) * 3.0 - 5, multilabel=False)
    columns, left_out = choose_labels(classifier, log_odds, None)
    assert columns == [7, 120, 299] and left_out[0] == "“5” to 2 of the 41 images"
    images = classes.clamp(max=255).to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    answers = PairSampler(images, log_odds, columns, columns, False)
    assert answers.lowest_median_log_odds == 1.5
    pairs = answers.draw(60, torch.manual_seed(0))
    own, wanted = pairs.levels.argmax(1), partners(pairs.levels).argmax(1)
    assert (own != wanted).all() and len(set(zip(own.tolist(), wanted.tolist(), strict=True))) == 6
    assert (pairs.swapped.gather(1, wanted[:, None]) == 1).all()


@pytest.mark.hub
def test_with_no_prior_a_fit_makes_one_and_trains_it_on(unlabelled, tmp_path):
    explainer = xaidiff.Explainer(classifier=linear([-12.0])).fit(unlabelled, minutes=0.01)
    first = explainer.bundle
    saved = xaidiff.load(explainer.fit(unlabelled, minutes=0.01).save(tmp_path / "bundle"))
    second = saved.bundle
    assert second.denoiser.images > first.denoiser.images > 0
    assert second.fine.header["images"] > first.fine.header["images"]
    result = saved.explain(picture(0, False), target="a")
    assert "trained only briefly" in " ".join(result.notes)


@pytest.mark.hub
def test_a_module_that_no_bundle_can_hold_is_fitted_beside_one(cli, unlabelled, tmp_path):
    (tmp_path / "branching.py").write_text(
        "import torch, xaidiff\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        x = x / 255 if x.max() > 2 else x\n"
        "        return 9 * x.flatten(1).amax(1) - 6\n"
        "def build():\n"
        "    return xaidiff.Classifier(Net(), labels=['a'], size=16, channels=1)\n"
    )
    model = "--classifier", f"{tmp_path}/branching.py:build", "--prior=digits"
    printed = cli("fit", unlabelled, *model, "--images=14", "--out", tmp_path / "b")
    assert f"--prior {tmp_path / 'b'}" in printed
    assert xaidiff.load_prior(tmp_path / "b").own_editor


def test_a_classifier_that_fails_on_the_device_is_fitted_on_the_cpu(monkeypatch):
    def train(task, path, schedule, accelerator, device, on_start):
        if device.type != "cpu":
            raise xaidiff.InputError("The classifier failed") from NotImplementedError()

    monkeypatch.setattr(loop, "train", train)
    gpu = types.SimpleNamespace(device=torch.device("meta"), num_processes=1)
    assert loop.train_with_cpu_fallback(None, None, None, gpu).type == "cpu"
